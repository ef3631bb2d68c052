"""The schedd's and the execute node's own configuration, with no daemon and no cgroups.

An administrator writes the bookings, and the test speaks for the agent. tests/guest has the real one.
"""

import os
from unittest import mock

import pytest

from jobfit.core.records.run import State
from jobfit.core.tag import TagState, find_tag
from jobfit.schedulers.htcondor.formats.classad import Ad
from jobfit.schedulers.htcondor.formats.tags import decision_prefix
from jobfit.schedulers.htcondor.plugin import FILE_NAME, plugin_text
from jobfit.schedulers.interface import scheduler_of
from jobfit.settings import Settings
from jobfit.store.database import Store
from jobfit.store.runs import add_runs
from jobfit.units import GIB
from testbed.agent import PoolAgent
from testbed.htcondor import COMPLETED, HELD, IDLE
from testbed.htcondor_daemon import evict, set_up_node, speak_as_agent, wait_for_promise
from testbed.isolation import wait_until
from testbed.slurm import hog
from tests.support.history_files import read_path
from tests.support.htcondor_pools import KINDS, needs_users, private_pool

pytestmark = [pytest.mark.htcondor, needs_users]

CONF = [
    "JOB_EPOCH_HISTORY = $(SPOOL)/epoch_history",
    # It goes by the request, so it must not touch a job that is over its booking.
    "SYSTEM_PERIODIC_HOLD = JobStatus == 2 && MemoryUsage > RequestMemory && IsWatchedBySchedd is true",
    # The job is shown the limit that its cgroup would have.
    "STARTER_RLIMIT_AS = 10000 + MY.JobfitLimit",
]
SHOWS_LIMIT = "echo $(($(ulimit -H -v) / 1024 - 10000)); grep '^RequestMemory =' $_CONDOR_JOB_AD"
UNTIL_EVICTED = "grep -q '^Memory = 512' $_CONDOR_MACHINE_AD || sleep 900"


@pytest.fixture(scope="module", params=KINDS)
def pool(request):
    pool = private_pool(CONF, kind=request.param)
    settings = Settings.model_validate({"policy": {"mode": "enforce"}, "htcondor": {"gate_seconds": 300}})
    pool.write(f"config.d/{FILE_NAME}", plugin_text(settings))
    set_up_node(pool)
    with pool:
        wait_for_promise(pool)
        yield pool


def book(pool, name, script, *lines, schedd="ap1@localhost", before=()):
    """A job that asks for 500 MiB, booked at 100. `before` are its owner's edits while it waits."""
    job_id = pool.submit(
        "request_memory = 500", f"output = {name}.out", f"log = {name}.log", *lines, script=script, name=name
    )
    for edit in before:
        pool.run("condor_qedit", job_id, edit, user="alice")
    cluster = int(float(job_id))
    prefix = decision_prefix(Ad.from_json({"Owner": "alice", "ClusterId": cluster}))
    decision = f'JobfitDecision=[Id = "{prefix}{cluster:012}"; RequestedMemory = 500]'
    booking = f'JobfitBooking=[Memory = 100; Request = 500; Schedd = "{schedd}"]'
    pool.run("condor_qedit", job_id, decision, booking)
    return job_id


def slot_and_limit(pool, job_id, name):
    slot_mib = pool.wait_for(job_id)["MemoryProvisioned"]
    return slot_mib, int((pool.work / f"{name}.out").read_text().split()[0])


def test_a_replay_finds_the_pools_machines(pool):
    with mock.patch.dict(os.environ, pool.env):
        _, nodes = scheduler_of(Settings(), "htcondor").nodes(timeout_seconds=120)
    assert nodes == {frozenset({"ap1@localhost"}): [(1, 16, 256 * GIB)]}


def test_a_job_is_booked_only_where_it_could_have_its_request_and_no_more(pool):
    cases = {
        "booked": ({}, (128, 512)),
        "lowered": ({"before": ["RequestMemory=300"]}, (128, 384)),
        "raised": ({"before": ["RequestMemory=1000"]}, (1024, 1024)),
        "stranger": ({"schedd": "elsewhere"}, (512, 512)),
    }
    job_ids = {name: book(pool, name, SHOWS_LIMIT, **options) for name, (options, _) in cases.items()}
    for name, (_, sizes) in cases.items():
        assert slot_and_limit(pool, job_ids[name], name) == sizes, name
    assert (pool.work / "booked.out").read_text() == "512\nRequestMemory = 500\n"


def test_an_overdraft_is_not_held_and_no_failure_is_rerun(pool):
    over = book(
        pool, "over", f"{hog(200, 900)} & until [ -e over.go ]; do sleep 1; done", "+IsWatchedBySchedd = true"
    )
    fails = book(pool, "fails", "exit 3")
    too_large = book(pool, "too_large", hog(560, 900))
    wait_until(lambda: pool.value(over, "MemoryUsage >= 200") == "true", "its overdraft to be seen")
    held = pool.wait_for(too_large, HELD)
    assert (held["HoldReasonSubCode"], held["MemoryProvisioned"]) == (102, 128)
    release = pool.run("condor_config_val", "SYSTEM_PERIODIC_RELEASE_JOBFIT").stdout.strip()
    assert pool.value(too_large, f"({release}) is true") == "false"
    pool.run("condor_rm", too_large)
    (pool.work / "over.go").touch()
    for job_id, exit_code in ((over, 0), (fails, 3)):
        ad = pool.wait_for(job_id, COMPLETED)
        assert (ad["ExitCode"], ad["NumJobStarts"], ad["MemoryProvisioned"]) == (exit_code, 1, 128)


def test_an_evicted_job_says_why_and_is_requeued_in_full(pool):
    job_id = book(pool, "evicted", UNTIL_EVICTED)
    evict(pool, job_id)
    ad = pool.wait_for(job_id, COMPLETED)
    assert (ad["ExitCode"], ad["NumJobStarts"], ad["MemoryProvisioned"]) == (0, 2, 512)
    events = (pool.work / "evicted.log").read_text()
    assert "jobfit: out of memory" in events
    assert ("Job was held" in events) == (pool.release.version < (25, 2))


def test_a_closed_node_takes_no_job_and_one_with_no_agent_takes_none_booked(pool):
    speak_as_agent(pool, is_closed=True)
    wait_for_promise(pool, is_kept=False)
    job_id = book(pool, "unguarded", SHOWS_LIMIT)
    wait_until(lambda: pool.value(job_id, "LastRejMatchTime > 0") == "true", "a negotiation")
    assert pool.job(job_id)["JobStatus"] == IDLE
    speak_as_agent(pool, expiry=1)
    assert slot_and_limit(pool, job_id, "unguarded") == (512, 512)
    speak_as_agent(pool)
    wait_for_promise(pool)


def gist(run):
    return run.state, find_tag(run.tag).state, run.requested_memory_bytes >> 20


def test_every_form_of_history_tells_the_same_story(pool, tmp_path):
    fits, evicted = book(pool, "told_fits", "true"), book(pool, "told_evicted", UNTIL_EVICTED)
    evict(pool, evicted)
    for job_id in (fits, evicted):
        pool.wait_for(job_id)
    pool.remove_all()

    def read(path):
        found = read_path(path) if path.exists() else None
        runs = [run for run in found.runs if run.name.startswith("told_")] if found else []
        return sorted(runs, key=lambda run: (run.name, run.start_time or 0, run.attempt))

    def once_written(path):
        """A shadow writes a run's epoch at its own pace, which may be after the job has left the queue."""
        runs = read(path)
        return runs if sum(run.state is State.COMPLETED for run in runs) == 2 else None

    history = wait_until(lambda: once_written(pool.folder / "ap1/history"), "the history")
    epochs = wait_until(lambda: once_written(pool.folder / "ap1/epoch_history"), "the epochs")
    for form in ("long", "json", "jsonl"):
        (tmp_path / form).write_text(pool.run("condor_history", f"-{form}").stdout)
        assert read(tmp_path / form) == history and not read_path(tmp_path / form).problems
    completed = [(State.COMPLETED, TagState.RESCUED, 500), (State.COMPLETED, TagState.CUT, 100)]
    assert [gist(run) for run in history] == [(State.REQUEUED, TagState.RESCUED, 100), *completed]
    # The epochs also hold each start that a machine refused.
    assert [gist(run) for run in epochs if run.state is not State.REQUEUED] == completed
    assert (State.REQUEUED, 100) in [gist(run)[::2] for run in epochs]
    with Store.open(str(tmp_path / "jobfit.db"), create=True) as store:
        add_runs(store, epochs)
        assert add_runs(store, history).new == 0


def test_the_agent_says_why_a_node_cannot_keep_the_promise_and_is_removed(pool):
    def wait_for_state(state):
        wait_until(lambda: agent.advertised("JobfitAgent.State") == state, f"the state {state}")
        assert agent.advertised("JobfitPromise") == "false"

    with PoolAgent(pool) as agent:
        assert "99-jobfit-node.conf" not in agent.run("setup").stdout  # It is as setup would write it.
        agent.start()
        wait_for_state("no_cgroups")
        agent.stop()
        wait_for_state("undefined")
        pool.write("config.d/30-stock.conf", "use POLICY : HOLD_IF_MEMORY_EXCEEDED\n")
        assert "goes by the slot's Memory" in agent.run("setup", "--apply").stdout
        pool.restart("startd")
        agent.start()
        wait_for_state("slot_size_policy")
        assert "(PREEMPT)" in agent.log()
        agent.stop()
        agent.run("remove", "--apply")
        assert not (pool.config_dir / "99-jobfit-node.conf").exists()

        (pool.config_dir / "30-stock.conf").unlink()
        pool.restart("startd")
        wait_for_promise(pool, is_kept="undefined")
        assert "condor_restart" in agent.run("setup", "--apply").stdout
        pool.run("condor_reconfig", "-startd")
        agent.start()
        wait_for_state("old_startd" if pool.release.version >= (25,) else "no_cgroups")
