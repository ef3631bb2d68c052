"""HTCondor's files, made up. test_promise.py reads those of real schedds."""

import json
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jobfit.core.records.run import PeakKind, State
from jobfit.core.tag import TagState, find_tag
from jobfit.errors import JobfitError
from jobfit.formats.run_frame import frames_of
from jobfit.schedulers.htcondor.formats.classad import Ad, BadAd
from jobfit.schedulers.htcondor.formats.runs import RUN_ATTRIBUTES, runs_of
from jobfit.schedulers.htcondor.formats.tags import decision_prefix
from jobfit.store.database import Store
from jobfit.store.runs import RunFilter, add_runs, find_runs
from jobfit.units import KIB, MIB
from testbed.htcondor_daemon import past_ads
from tests.support.history_files import read_content

JOB = {
    "ClusterId": 12,
    "ProcId": 3,
    "GlobalJobId": "ap1#12.3#1000",
    "Owner": "alice",
    "AcctGroup": "physics",
    "Cmd": "/home/alice/sim",
    "QDate": 1000,
    "JobStatus": 4,
    "ExitCode": 0,
    "ExitBySignal": False,
    "JobCurrentStartDate": 1100,
    "CompletionDate": 1200,
    "RemoteWallClockTime": 100.0,
    "RemoteUserCpu": 150.0,
    "RemoteSysCpu": 10.0,
    "NumJobStarts": 1,
    "NumJobCompletions": 1,
    "RequestCpus": 2,
    "RequestMemory": 1000,
    "MemoryProvisioned": 1024,
    "ResidentSetSize": 75000,
    "ResidentSetSize_RAW": 59472,
    "MemoryUsage": "/Expr(((ResidentSetSize + 1023) / 1024))/",
}


def as_long(ad, ending="\n"):
    def source(value):
        return value[6:-2] if str(value).startswith("/Expr(") else json.dumps(value, ensure_ascii=False)

    return "".join(f"{name} = {source(value)}\n" for name, value in ad.items() if value is not None) + ending


def read(tmp_path, text):
    found = read_content(tmp_path, text)
    return found.runs, [(problem.line, problem.cause) for problem in found.problems]


def run_of(**changes):
    return runs_of(Ad.from_json(JOB | changes))[-1]


def test_a_job_reads_the_same_in_every_form(tmp_path):
    (run,), problems = read(tmp_path, as_long(JOB, "*** Offset = 0 ClusterId = 12 ProcId = 3\n"))
    assert not problems
    assert (run.job_id, run.raw_job_id, run.partition, run.name) == ("12.3", "ap1#12.3", "ap1", "sim")
    assert (run.submit_time, run.start_time, run.end_time, run.elapsed_seconds) == (1000, 1100, 1200, 100)
    assert (run.state, run.account, run.cpus, run.cpu_seconds) == (State.COMPLETED, "physics", 2, 160)
    assert (run.requested_memory_bytes, run.provisioned_memory_bytes) == (1000 * MIB, 1024 * MIB)
    assert (run.peak_memory_bytes, run.peak_kind) == (59472 * KIB, PeakKind.MEASURED)
    saved_on_windows = ("\ufeff" + as_long(JOB, "").replace("\n", "\r\n")).encode("utf-16-le")
    headed = f"\n-- Schedd: ap1 : <127.0.0.1:9618>\n{as_long(JOB)}"
    for text in (as_long(JOB), headed, saved_on_windows, json.dumps([JOB], indent=2), json.dumps(JOB)):
        assert read(tmp_path, text) == ([run], [])


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"ExitCode": 3}, {"state": State.FAILED, "exit_code": 3}),
        ({"ExitCode": 3, "JobSuccessExitCode": 3}, {"state": State.COMPLETED}),
        ({"ExitBySignal": True, "ExitSignal": 11}, {"state": State.FAILED, "exit_code": None}),
        ({"ExitSignal": 15}, {"state": State.COMPLETED, "exit_signal": None}),
        ({"JobStatus": 3, "CompletionDate": 0, "EnteredCurrentStatus": 1300}, {"end_time": 1300}),
        ({"JobStatus": 3, "LastJobStatus": 5, "LastHoldReasonCode": 34}, {"peak_kind": PeakKind.LOWER_BOUND}),
        ({"JobStatus": 3, "LastJobStatus": 5, "LastHoldReasonCode": 47}, {"state": State.TIMEOUT}),
        ({"JobStatus": 3, "LastJobStatus": 2, "LastHoldReasonCode": 34}, {"state": State.CANCELLED}),
        ({"ResidentSetSize_RAW": 0}, {"peak_memory_bytes": None}),
        ({"ResidentSetSize_RAW": None}, {"peak_kind": PeakKind.UPPER_BOUND}),
        (
            {"NumJobStarts": 2, "RemoteWallClockTime": 900, "LastRemoteWallClockTime": 99},
            {"elapsed_seconds": 99},
        ),
        ({"RequestMemory": "/Expr(MemoryUsage ?: 2048)/"}, {"requested_memory_bytes": 2048 * MIB}),
        ({"RequestMemory": "/Expr(500 * (NumJobStarts + 1))/"}, {"requested_memory_bytes": 500 * MIB}),
        ({"RequestMemory": "/Expr(TARGET.Memory)/"}, {"requested_memory_bytes": None}),
        ({"DAGNodeName": "align7", "JobBatchName": "all.dag+5"}, {"name": "align7"}),
    ],
)
def test_what_an_ad_means(changes, expected):
    run = run_of(**changes)
    assert {name: getattr(run, name) for name in expected} == expected


def decided(cluster=12, **changes):
    """The state, the tag's state and size, and the MiB asked of the scheduler, for each of its runs."""
    decision_id = decision_prefix(Ad.from_json(JOB | {"ClusterId": cluster})) + "0123456789ab"
    runs = runs_of(
        Ad.from_json(JOB | {"JobfitDecision": {"Id": decision_id, "RequestedMemory": 4096}} | changes)
    )
    return [
        (run.state, tag and tag.state, tag and tag.held_unit_bytes // MIB, run.requested_memory_bytes // MIB)
        for run in runs
        for tag in [find_tag(run.tag)]
    ]


BOOKED = {"RequestMemory": 4096, "JobfitBooking": {"Memory": 1000, "Request": 4096}}
RERAN = {"NumJobStarts": 2, "NumShadowStarts": 2, "MemoryProvisioned": 4096, "JobStartDate": 1010}
EVICTION = {"LastHoldReasonCode": 21, "LastHoldReasonSubCode": 7102}
REQUEUED = [(State.REQUEUED, TagState.RESCUED, 4096, 1000), (State.COMPLETED, TagState.RESCUED, 4096, 4096)]
# As release 0.1.0 left its jobs.
CUT = {"JobfitGrant": {"Memory": 1000, "MemoryFrom": 4096}}


@pytest.mark.parametrize(
    ("changes", "runs"),
    [
        (BOOKED, [(State.COMPLETED, TagState.CUT, 1024, 1000)]),
        (BOOKED | {"ExitCode": 1}, [(State.FAILED, TagState.CUT, 1024, 1000)]),
        (BOOKED | {"MemoryProvisioned": 4096}, [(State.COMPLETED, TagState.KEPT, 4096, 4096)]),
        (
            BOOKED | {"RequestMemory": 5000, "MemoryProvisioned": 5120},
            [(State.COMPLETED, TagState.UNDONE, 5000, 5000)],
        ),
        (BOOKED | RERAN | {"JobfitEvicted": True}, REQUEUED),
        (BOOKED | RERAN | EVICTION, REQUEUED),
        (
            BOOKED | EVICTION | {"JobStatus": 3, "LastJobStatus": 5},
            [(State.OUT_OF_MEMORY, TagState.EVICTED, 1000, 1000)],
        ),
        # Its own max_retries ran it again.
        (BOOKED | {"NumJobStarts": 2, "NumJobCompletions": 2}, [(State.COMPLETED, TagState.CUT, 1024, 1000)]),
        (CUT, [(State.COMPLETED, TagState.CUT, 1024, 1000)]),
        (CUT | {"MemoryProvisioned": 8192}, [(State.COMPLETED, TagState.KEPT, 4096, 1000)]),
        (CUT | {"RequestMemory": 2000}, [(State.COMPLETED, TagState.UNDONE, 2000, 2000)]),
        (CUT | RERAN | {"RequestMemory": 4096, "JobfitRescued": True}, REQUEUED),
        (CUT | RERAN | {"RequestMemory": 4096, "NumJobCompletions": 2}, REQUEUED),
        (
            CUT
            | RERAN
            | {"RequestMemory": 4096, "NumHolds": 1, "NumHoldsByReason": {"JobOutOfResources": 1}},
            REQUEUED,
        ),
        # It was restored after its slot had been made.
        (
            {"RequestMemory": 4096, "JobfitGrant": {"MemoryFrom": 4096, "Left": True}},
            [(State.COMPLETED, TagState.CUT, 1024, 4096)],
        ),
    ],
)
def test_the_tag_goes_by_what_was_provisioned(changes, runs):
    assert decided(**changes) == runs


def test_another_job_s_decision_is_void():
    assert decided(cluster=13, **BOOKED) == [(State.COMPLETED, None, None, 4096)]


def test_bad_ads_are_skipped_and_named(tmp_path):
    faults = [{"Owner": None}, {"QDate": "/Expr(undefined)/"}, {"RequestMemory": "8G"}, {"ClusterId": 1.5e30}]
    text = "".join(as_long(JOB | fault, "***\n") for fault in [*faults, {}]) + as_long(JOB)[:200]
    runs, problems = read(tmp_path, text)
    assert len(runs) == 1 and [line for line, _ in problems][:2] == [1, len(JOB) + 1]
    assert [cause for _, cause in problems if "attribute" not in cause] == [
        "job 12.3 is skipped: Owner is missing or undefined",
        "job 12.3 is skipped: QDate is undefined",
        "job 12.3 is skipped: RequestMemory is not a number",
        "an ad is skipped: ClusterId is out of range",
        "job 12.3 is skipped: the file ends within it",
    ]
    with pytest.raises(JobfitError, match="no job in it could be read"):
        read(tmp_path, json.dumps([JOB | faults[0]]))


@pytest.mark.parametrize("name", ["QDate", "JobCurrentStartDate", "CompletionDate"])
def test_a_time_in_milliseconds_is_named(tmp_path, name):
    runs, problems = read(tmp_path, json.dumps([JOB | {name: 1_740_823_200_000}, JOB]))
    assert (len(runs), problems) == (1, [(1, f"job 12.3 is skipped: {name} is not in seconds since 1970")])


ANY_VALUE = st.one_of(
    st.sampled_from([None, True, [], {}, "/Expr(Owner)/", "/Expr(1 +)/", "\ud800", -1, 0, 3, 5, 2**41]),
    st.integers(),
    st.floats(),
    st.text(max_size=5),
)


@given(st.dictionaries(st.sampled_from(RUN_ATTRIBUTES), ANY_VALUE, max_size=3), st.booleans())
def test_any_ad_is_a_run_that_can_be_stored_or_is_named(changes, is_epoch):
    try:
        runs = runs_of(Ad.from_json(JOB | changes), is_epoch=is_epoch)
    except BadAd as fault:
        assert any(name in str(fault) for name in (*changes, "MemoryUsage"))
    else:
        assert sum(frame.height for frame in frames_of(runs)) == len(runs)


def test_schedds_that_use_the_same_ids_are_kept_apart(tmp_path):
    runs = [run_of(), run_of(GlobalJobId="ap2#12.3#1000"), run_of(JobCurrentStartDate=1150)]
    with Store.open(str(tmp_path / "jobfit.db"), create=True) as store:
        assert [add_runs(store, runs).new, add_runs(store, runs).new] == [3, 0]
        for job_id, count in (("12", 3), ("12.3", 3), ("12.30", 0), ("ap2#12.3", 1)):
            assert len(find_runs(store, RunFilter(job_ids=(job_id,)))) == count


def test_jobs_and_replay_need_no_bindings(tmp_path):
    path = tmp_path / "history"
    path.write_text("".join(as_long(ad, "***\n") for ad in past_ads("alice", "sim")))
    program = "import sys; sys.modules.update(htcondor2=None, classad2=None)\n"
    program += "from jobfit.cli.main import main; main()"

    def jobfit(*arguments):
        return subprocess.run(
            [sys.executable, "-c", program, *arguments], capture_output=True, check=True
        ).stdout

    assert len(json.loads(jobfit("jobs", path, "--json"))) == 40
    jobfit("replay", path, "--json", "--per-job", tmp_path / "out.csv")
    header, *_, last = (line.split(",") for line in (tmp_path / "out.csv").read_text().splitlines())
    assert int(last[header.index("memory_bytes")]) < 1024 * MIB


def test_a_rerun_within_the_same_second_is_a_run_of_its_own(tmp_path):
    first = JOB | {"JobStatus": 2, "ExitCode": 1, "EpochWriteDate": 1100}
    second = first | {"ExitCode": 0, "NumJobStarts": 2, "NumJobCompletions": 2, "EpochWriteDate": 1200}
    runs, _ = read(
        tmp_path, "".join(as_long(ad, "*** EPOCH ClusterId=12\n") for ad in (first, first, second))
    )
    with Store.open(str(tmp_path / "jobfit.db"), create=True) as store:
        add_runs(store, runs)
        assert add_runs(store, runs).new == 0
        assert [run.state for run in find_runs(store, RunFilter())] == [State.FAILED, State.COMPLETED]
