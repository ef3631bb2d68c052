"""A real schedd's history and configuration, without a daemon."""

import json
import os
import signal
from collections import defaultdict
from unittest import mock

import pytest

from jobfit.schedulers.htcondor.configuration import promise_faults, requeue_notes
from jobfit.schedulers.htcondor.doctor import pool_checks
from jobfit.schedulers.htcondor.groups import grouped
from jobfit.schedulers.htcondor.history import follow, last_gap_time
from jobfit.schedulers.htcondor.plugin import FILE_NAME, plugin_text
from jobfit.schedulers.htcondor.schedd import Schedd
from jobfit.schedulers.htcondor.settings import HTCondorSettings
from jobfit.schedulers.interface import SchedulerError
from jobfit.settings import Settings
from jobfit.store.database import Store
from jobfit.store.runs import RunFilter, find_runs
from testbed.daemon import JOBFIT
from testbed.isolation import wait_until
from tests.support.htcondor_pools import KINDS, needs_users, private_pool

pytestmark = [pytest.mark.htcondor, needs_users]

# About five ads to a file.
ROTATING = ["MAX_HISTORY_LOG = 12000", "MAX_HISTORY_ROTATIONS = 2"]


@pytest.fixture(scope="module", params=KINDS)
def pool(request):
    with (
        private_pool(ROTATING, kind=request.param, execute=False) as pool,
        mock.patch.dict(os.environ, pool.env),
    ):
        yield pool


def end_jobs(pool, count, *lines):
    cluster = pool.submit(*lines, count=count).partition(".")[0]
    pool.run("condor_rm", cluster)
    wait_until(lambda: not pool.ads(cluster), "the jobs to leave the queue")
    return cluster


def rotated(pool):
    return sorted(path.name for path in (pool.folder / "ap1").glob("history.*"))


def end_jobs_until_rotated(pool):
    """One at a time: files are named by the second, so two rotations within one would lose a file."""
    before, ended = rotated(pool), []
    wait_until(lambda: ended.append(end_jobs(pool, 1)) or rotated(pool) != before, "a rotation")
    return ended


def test_history_is_followed_across_rotation_and_a_gap_is_noticed(pool, tmp_path):
    bad = []
    with (
        Store.open(str(tmp_path / "jobfit.db"), create=True) as store,
        Schedd("", HTCondorSettings()) as schedd,
    ):

        def read():
            found = follow(store, schedd, "", 0, 77, lambda _, fault: bad.append(str(fault)))
            return found.added.new, found.added.unchanged, found.has_gap

        assert read() == (0, 0, False)
        end_jobs(pool, 1)
        assert [read(), read()] == [(1, 0, False), (0, 0, False)]
        end_jobs(pool, 1, '+RequestGPUs = "many"')
        assert (read(), bad) == ((0, 0, False), ["RequestGPUs is not a number"])
        ended = end_jobs_until_rotated(pool)
        assert read() == (len(ended), 0, False)
        assert (len(find_runs(store, RunFilter())), last_gap_time(store, schedd)) == (1 + len(ended), None)

        last = end_jobs(pool, 40)
        new, _, has_gap = read()
        assert 0 < new < 40 and has_gap and last_gap_time(store, schedd) == 77
        assert read() == (0, 0, False)
        assert find_runs(store, RunFilter(job_ids=(last,)))[0].partition == "ap1@localhost"

    printed = pool.run(JOBFIT, "import", "--htcondor", "--store", tmp_path / "jobfit.db", "--json").stdout
    assert (json.loads(printed)["new"], json.loads(printed)["unchanged"]) == (0, new)


def test_an_edit_of_scattered_jobs_keeps_to_its_condition(pool):
    cluster = pool.submit("request_cpus = $INT(Cpus)", "Cpus = 1 + $(Process) % 2", count=210).partition(".")[
        0
    ]
    with Schedd("", HTCondorSettings()) as schedd:
        even, odd = grouped(schedd.query(f"ClusterId == {cluster}", ["ClusterId", "ProcId", "RequestCpus"]))
    selection = odd.selection("ProcId != 7")
    selected = pool.run("condor_q", "-allusers", "-constraint", selection, "-af", "ProcId").stdout.split()
    assert (even.procs, sorted(map(int, selected))) == (
        list(range(0, 210, 2)),
        [proc for proc in range(1, 210, 2) if proc != 7],
    )
    pool.remove_all()


def test_a_call_to_a_frozen_schedd_or_an_unknown_one_fails_in_time(pool):
    with Schedd("", HTCondorSettings(timeout_seconds=1)) as impatient:
        pool.send("ap1", signal.SIGSTOP)
        try:
            with pytest.raises(SchedulerError, match="schedd local: no answer in 1 s"):
                impatient.query("true", ["ProcId"])
        finally:
            pool.send("ap1", signal.SIGCONT)
    with (
        Schedd("nowhere@localhost", HTCondorSettings()) as unknown,
        pytest.raises(SchedulerError, match="nowhere"),
    ):
        unknown.version()


@pytest.mark.parametrize(
    ("policy", "faults", "notes"),
    [
        ("JobStatus == 5 && HoldReasonCode == 34", 0, 1),
        ("NumJobStarts > 1", 0, 1),
        ("NumJobStarts > 10 || JobStatus == 5 && time() - EnteredCurrentStatus > 86400", 0, 0),
        ("MemoryUsage > RequestMemory", 0, 0),
        ("MemoryUsage > MemoryProvisioned", 1, 0),
    ],
)
def test_a_policy_that_goes_by_the_slot_is_a_fault(policy, faults, notes):
    configuration = defaultdict(lambda: "JOBFIT JOBFIT_FIT JobfitBooking _condor_RequestMemory")
    configuration["SYSTEM_PERIODIC_REMOVE"] = policy
    assert [len(list(find(configuration))) for find in (promise_faults, requeue_notes)] == [faults, notes]


def test_doctor_names_what_a_schedd_lacks(pool):
    settings = Settings.model_validate(
        {"daemon": {"scheduler": "htcondor", "store": "/nonexistent/jobfit.db"}}
    )

    def faults(settings=settings):
        return [check.text.removeprefix("local: ") for check in pool_checks(settings) if check.is_fault]

    assert faults() == [f"it has not read {FILE_NAME}", "jobfit is not in its QUEUE_SUPER_USERS"]
    pool.write(f"config.d/{FILE_NAME}", plugin_text(settings))
    later = pool.write(
        "config.d/99-site.conf",
        "SYSTEM_PERIODIC_RELEASE_NAMES = OURS\n"
        "SYSTEM_PERIODIC_HOLD_NAMES = BIG\nSYSTEM_PERIODIC_HOLD_BIG = MemoryUsage > MemoryProvisioned\n",
    )
    pool.restart("ap1")
    lacks, holds, refuses = faults()
    assert lacks == "its SYSTEM_PERIODIC_RELEASE_NAMES lacks JOBFIT"
    assert "SYSTEM_PERIODIC_HOLD_BIG goes by the size of a job's slot" in holds
    assert "no record of the user jobfit" in refuses
    later.unlink()
    pool.restart("ap1")
    pool.enrol("jobfit")
    assert faults() == []
    (stale,) = faults(Settings.model_validate({"policy": {"mode": "enforce"}, "daemon": settings.daemon}))
    assert "written for other modes" in stale

    # A job as release 0.1.0 left it, and the upgrade step that doctor prints.
    request = "JobfitGrant.Memory ?: JobfitOriginalMemory"
    cut = ("+JobfitOriginalMemory = 4096", "+JobfitGrant = [Memory = 128; MemoryFrom = 4096]")
    job_id = pool.submit(f"request_memory = {request}", *cut)
    assert pool.value(job_id, "RequestMemory") == "128"
    (waiting,) = (check for check in pool_checks(settings) if check.is_fault)
    pool.run("sh", "-c", waiting.mend.partition("run: ")[2])
    assert (pool.value(job_id, "RequestMemory"), faults()) == ("4096", [])
