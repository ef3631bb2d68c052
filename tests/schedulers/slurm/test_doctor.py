"""`jobfit doctor` on a real cluster with the real daemon, broken in one place at a time."""

import contextlib
import json
import subprocess

import pytest

from testbed.agent import PrivateAgent
from testbed.daemon import QUICK, PrivateDaemon
from testbed.isolation import wait_until
from testbed.slurm import slurm_version
from testbed.slurm_conf import BOOKING_CONF
from tests.support.tagged_jobs import needs_users


@pytest.fixture(scope="module")
def cluster(start_slurm):
    return start_slurm(BOOKING_CONF, prepare=PrivateDaemon.beside)


@pytest.fixture(scope="module")
def agent(cluster):
    with PrivateAgent(cluster).start() as agent:
        yield agent


@pytest.fixture(scope="module")
def daemon(cluster, agent):
    settings = {**QUICK, "policy.mode": "enforce", "plugin.deadline_milliseconds": 3000}
    with PrivateDaemon.beside(cluster, settings) as daemon:
        daemon.start().wait_until_cutting()
        yield daemon


def examine(daemon, *options):
    """The checks that found something, by name."""
    result = daemon.run("doctor", "--json", *options, check=False)
    report = json.loads(result.stdout)
    faults = [check for check in report["checks"] if check["verdict"] == "fault"]
    assert (result.returncode, report["faults"]) == (1 if faults else 0, len(faults))
    assert all(fault["mend"] for fault in faults)
    return {
        verdict: {check["name"]: check["text"] for check in report["checks"] if check["verdict"] == verdict}
        for verdict in ("ok", "note", "fault")
    }


def may_raise_limits():
    """As an agent must, for `ulimit -m`. Root in a container often may not."""
    script = "ulimit -m 1000 && ulimit -m 2000"
    return subprocess.run(["sh", "-c", script], capture_output=True).returncode == 0


@contextlib.contextmanager
def configured(cluster, conf):
    cluster.configure(conf)
    try:
        yield
    finally:
        cluster.configure(BOOKING_CONF)


@contextlib.contextmanager
def submit_script(cluster, edit):
    path = cluster.folder / "job_submit.lua"
    original = path.read_text()
    path.write_text(edit(original))
    cluster.restart("slurmctld")
    try:
        yield
    finally:
        path.write_text(original)
        cluster.restart("slurmctld")


def test_a_sound_chain_has_no_fault_and_runs_a_real_job_over_its_booking(cluster, daemon):
    found = examine(daemon, "--rehearse")
    assert found["fault"] == {}
    sound = {"socket", "slurm_rights", "luaposix", "plugin", "task_prolog", "cli_filter", "agents"}
    assert sound <= found["ok"].keys()
    rehearsal = found["ok" if may_raise_limits() else "note"].pop("rehearsal")
    assert "on node1 was booked at 64 MiB, saw its 512, and used 128 in one run" in rehearsal
    by_release = "newer_slurm" if slurm_version() < (26, 5) else "rebooking"
    assert found["note"].keys() == {"memory_enforcement", "soft_limit", "sampling", by_release}
    job = cluster.job(rehearsal.split()[1])
    assert (job["MinMemoryNode"], job["Restarts"]) == ("64M", "0")
    assert not daemon.status().holds

    printed = daemon.run("doctor").stdout
    assert "-> Set TaskPlugin=task/cgroup" in printed
    assert printed.endswith("No faults.\n")


def test_a_rehearsal_finds_a_node_whose_srun_lacks_the_filter(cluster, daemon):
    path = cluster.folder / "jobfit/srun.lua"
    original = path.read_text()
    path.write_text("")
    try:
        faults = examine(daemon, "--rehearse")["fault"]
    finally:
        path.write_text(original)
    assert "on node1 could not go over its booking under `srun --mem=384`" in faults["rehearsal"]


def test_a_dead_agent_is_named_and_fails_the_rehearsal(daemon, agent):
    agent.stop()
    try:
        faults = examine(daemon, "--rehearse")["fault"]
    finally:
        agent.start()
    assert "node node1: its agent has stopped" in faults["agents"]
    assert "nothing to guard that node" in faults["rehearsal"]


def test_a_rehearsal_finds_that_the_job_sees_its_booking(cluster, daemon):
    with configured(cluster, [line for line in BOOKING_CONF if "TaskProlog" not in line]):
        assert "its request in $SLURM_MEM_PER_NODE" in examine(daemon, "--rehearse")["fault"]["rehearsal"]


@needs_users
def test_a_socket_that_slurmctld_may_not_use(cluster, daemon):
    mode = daemon.socket.stat().st_mode
    daemon.socket.chmod(0o600)
    cluster.restart("slurmctld")  # It had a connection.
    try:
        faults = examine(daemon)["fault"]
    finally:
        daemon.socket.chmod(mode)
    assert "may not write" in faults["socket"]
    assert "Permission denied" in faults["plugin"]


def test_a_lua_without_luaposix(cluster, daemon):
    with submit_script(cluster, lambda script: f'package.path, package.cpath = "", ""\n{script}'):
        assert "Lua 5." in examine(daemon)["fault"]["luaposix"]


def test_a_site_script_that_does_not_call_the_plugin(cluster, daemon):
    with submit_script(cluster, lambda script: script.partition("local jobfit_loaded")[0]):
        assert "did not reach" in examine(daemon)["fault"]["plugin"]


def test_a_cluster_that_is_not_set_up(cluster, daemon):
    conf = [
        "JobAcctGatherType=jobacct_gather/none",
        "JobAcctGatherParams=NoShared",
        "SelectTypeParameters=CR_Core",
        "SchedulerParameters=time_min_as_soft_limit,sched_interval=1,batch_sched_delay=0",
    ]
    with configured(cluster, conf):
        found = examine(daemon, "--rehearse")
    assert found["fault"].keys() >= {"plugin", "task_prolog", "memory_accounting", "memory_scheduling"}
    assert "was not tagged" in found["fault"]["rehearsal"]
    if slurm_version() < (23, 11):
        assert "ignores time_min_as_soft_limit" in found["note"]["soft_limit"]
    else:
        assert "false SLURM_JOB_END_TIME" in found["note"]["soft_limit"]


def test_a_rehearsal_that_cannot_finish_leaves_no_job(cluster, daemon):
    assert "Invalid partition" in examine(daemon, "--rehearse", "-r", "absent")["fault"]["rehearsal"]
    assert "ran out of time" in examine(daemon, "--rehearse", "--wait", "0")["fault"]["rehearsal"]
    wait_until(lambda: not cluster.run("squeue", "--noheader").stdout, "the rehearsal's job to go")


def test_jobstats_is_noticed(cluster, daemon):
    job_id = cluster.sbatch()
    wait_until(lambda: cluster.sacct(job_id, "State", "-X") == [{"State": "COMPLETED"}], "the job to end")
    for value, verdict in (("paid", "note"), ("JS1:Short", "fault")):
        cluster.run(
            "sacctmgr", "-i", "update", "job", "where", f"jobid={job_id}", "set", f"AdminComment={value}"
        )
        assert "tag_field" in examine(daemon)[verdict]


@pytest.mark.parametrize("socket", ["other.sock", "x" * 110], ids=["unserved", "too long"])
def test_a_plugin_is_not_blamed_for_a_daemon_that_doctor_cannot_ask(cluster, daemon, tmp_path, socket):
    assert "no telling" in examine(daemon, "--socket", tmp_path / socket)["fault"]["plugin"]


def test_links_that_are_down_are_named_and_the_rest_is_still_checked(cluster, daemon):
    daemon.stop()
    cluster.stop("slurmdbd")
    found = examine(daemon)
    assert found["fault"].keys() == {"daemon", "plugin", "slurmdbd"}
    assert {"task_prolog", "agents", "memory_scheduling"} <= found["ok"].keys()

    daemon.configure({"slurm.timeout_seconds": 2})
    cluster.stop("slurmctld")
    assert examine(daemon)["fault"].keys() == {"controller", "daemon"}
