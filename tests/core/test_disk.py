from dataclasses import replace

from jobfit.core.family import group_keys
from jobfit.core.groups import DiskHistory
from jobfit.core.policy.advice import disk_advice
from jobfit.core.records.request import Request
from jobfit.core.records.run import Run, State
from jobfit.units import GIB

REQUEST = Request(user="alice", name="sim", disk_bytes=100 * GIB)
KEYS = group_keys(REQUEST)


def after(*peaks_gib, state=State.COMPLETED, history=None):
    history = history or DiskHistory()
    for gib in peaks_gib:
        history.add_run(
            REQUEST, KEYS, Run(raw_job_id="1", job_id="1", state=state, peak_disk_bytes=gib and gib * GIB)
        )
    return history


def advised(history, asked_gib=100):
    request = replace(REQUEST, disk_bytes=asked_gib * GIB)
    return disk_advice(request, history.find(request, KEYS))


def test_the_size_is_at_least_twice_the_highest_peak():
    assert advised(after(*[1] * 9, 3))[0] == 8 * GIB


def test_nothing_is_advised_on_little_evidence_or_for_little_gain():
    assert advised(after(*[1] * 9)) is None
    assert advised(after(*[None] * 20)) is None
    assert advised(after(*[20] * 10)) is None
    assert advised(after(*[1] * 10), 200) is None


def test_a_failure_starts_the_count_again_and_its_peak_is_kept():
    history = after(5, state=State.REQUEUED, history=after(*[1] * 50))
    assert advised(history) is None
    assert advised(after(*[1] * 10, history=history))[0] == 16 * GIB
