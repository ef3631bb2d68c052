from jobfit.core.disk import DiskRecord
from jobfit.core.family import kinship
from jobfit.core.records.request import Request
from jobfit.core.records.run import Run, State
from jobfit.units import GIB

REQUEST = Request(user="alice", name="sim", disk_bytes=100 * GIB)
KIN = kinship(REQUEST)


def after(*peaks_gib, state=State.COMPLETED, record=None):
    record = record or DiskRecord()
    for gib in peaks_gib:
        record.add_run(
            KIN, REQUEST, Run(raw_job_id="1", job_id="1", state=state, peak_disk_bytes=gib and gib * GIB)
        )
    return record


def test_the_size_is_at_least_twice_the_highest_peak():
    assert after(*[1] * 9, 3).fit(KIN, 100 * GIB)[0] == 8 * GIB


def test_nothing_is_cut_on_little_evidence_or_for_little_gain():
    assert after(*[1] * 9).fit(KIN, 100 * GIB) is None
    assert after(*[None] * 20).fit(KIN, 100 * GIB) is None
    assert after(*[20] * 10).fit(KIN, 100 * GIB) is None
    assert after(*[1] * 10).fit(KIN, 200 * GIB) is None


def test_a_large_cluster_needs_more_successes():
    record = after(*[1] * 10)
    assert record.fit(KIN, 100 * GIB, tasks=20) and not record.fit(KIN, 100 * GIB, tasks=21)


def test_a_failure_starts_the_count_again_and_its_peak_is_kept():
    record = after(5, state=State.REQUEUED, record=after(*[1] * 50))
    assert record.fit(KIN, 100 * GIB) is None
    assert after(*[1] * 10, record=record).fit(KIN, 100 * GIB)[0] == 16 * GIB
