"""`jobfit doctor` on a real cluster with the real daemon, broken in one place at a time."""

import contextlib
import json

import pytest

from jobfit.errors import JobfitError
from jobfit.rpc.client import Client
from jobfit.settings import Settings
from jobfit.setup.checks.daemon import daemon_checks
from jobfit.v1.admin_pb2 import StatusResponse
from testbed.daemon import QUICK, PrivateDaemon
from testbed.isolation import wait_until
from testbed.slurm import slurm_version
from testbed.slurm_conf import PLUGIN_CONF
from tests.support.tagged_jobs import needs_users, with_plugin


@pytest.fixture(scope="module")
def cluster(start_slurm):
    return with_plugin(start_slurm)


@pytest.fixture(scope="module")
def daemon(cluster):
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


@contextlib.contextmanager
def configured(cluster, conf):
    cluster.configure(conf)
    try:
        yield
    finally:
        cluster.configure(PLUGIN_CONF)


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


def test_a_sound_chain_has_no_fault_and_rescues_a_real_job(cluster, daemon):
    found = examine(daemon, "--rehearse")
    assert found["fault"] == {}
    assert {"socket", "slurm_rights", "luaposix", "plugin", "epilog", "rehearsal"} <= found["ok"].keys()
    assert found["note"].keys() == {"whole_step", "soft_limit", "sampling"}
    job_id = found["ok"]["rehearsal"].split()[1]
    wait_until(lambda: len(cluster.sacct(job_id, "State", "-X")) == 2, "both attempts in accounting")
    assert not daemon.status().holds

    printed = daemon.run("doctor").stdout
    assert "-> Set KillOnBadExit=1" in printed
    assert printed.endswith("No faults.\n")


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
        "JobRequeue=0",
        "SchedulerParameters=time_min_as_soft_limit,sched_interval=1,batch_sched_delay=0",
    ]
    with configured(cluster, conf):
        found = examine(daemon, "--rehearse")
    assert found["fault"].keys() >= {"plugin", "epilog", "memory_accounting", "memory_scheduling"}
    assert "never rerun" in found["fault"]["rehearsal"]
    assert found["note"].keys() >= {"requeue", "memory_enforcement"}
    if slurm_version() < (23, 11):
        assert "ignores time_min_as_soft_limit" in found["note"]["soft_limit"]
    else:
        assert "soft_limit" in found["ok"]


def test_a_rehearsal_that_cannot_finish_leaves_no_job(cluster, daemon):
    assert "Invalid partition" in examine(daemon, "--rehearse", "-r", "absent")["fault"]["rehearsal"]
    assert "ran out of time" in examine(daemon, "--rehearse", "--wait", "0")["fault"]["rehearsal"]
    wait_until(lambda: not cluster.run("squeue", "--noheader").stdout, "the rehearsal's jobs to go")


def test_jobstats_is_noticed(cluster, daemon):
    job_id = cluster.sbatch()
    wait_until(lambda: cluster.sacct(job_id, "State", "-X") == [{"State": "COMPLETED"}], "the job to end")
    for value, verdict in (("paid", "note"), ("JS1:Short", "fault")):
        cluster.run(
            "sacctmgr", "-i", "update", "job", "where", f"jobid={job_id}", "set", f"AdminComment={value}"
        )
        assert "tag_field" in examine(daemon)[verdict]


@pytest.fixture
def unserved(tmp_path):
    return Settings.model_validate({"daemon": {"socket": tmp_path / "jobfit.sock"}})


def test_the_daemons_own_advice_keeps_its_capitals(monkeypatch, unserved):
    def refuse(_):
        raise JobfitError("no right to use /run/a; b.sock; join SlurmUser's group")

    monkeypatch.setattr(Client, "status", refuse)
    (check,) = daemon_checks(unserved, is_rest_sound=True, tell=print)
    assert (check.text, check.mend) == ("no right to use /run/a; b.sock", "Join SlurmUser's group.")


@pytest.mark.parametrize("is_rest_sound", [True, False])
def test_a_fault_that_only_the_daemon_sees_gets_time_to_pass(monkeypatch, unserved, is_rest_sound):
    holds = iter([[{"rule": "no_rescue", "text": "as before the restart"}], []])
    monkeypatch.setattr(
        Client, "status", lambda _: StatusResponse(tag_field="admin_comment", holds=next(holds))
    )
    checks = daemon_checks(unserved, is_rest_sound=is_rest_sound, tell=print)
    assert any(check.is_fault for check in checks) != is_rest_sound


def test_a_failing_task_that_does_not_read_the_scheduler_is_not_waited_for(monkeypatch, unserved):
    tasks = iter([[{"name": "module_listener", "error": "the port is taken"}], []])
    monkeypatch.setattr(Client, "status", lambda _: StatusResponse(tasks=next(tasks)))
    checks = daemon_checks(unserved, is_rest_sound=True, tell=print)
    assert "the port is taken" in checks[-1].text


@pytest.mark.parametrize("socket", ["other.sock", "x" * 110], ids=["unserved", "too long"])
def test_a_plugin_is_not_blamed_for_a_daemon_that_doctor_cannot_ask(cluster, daemon, tmp_path, socket):
    assert "no telling" in examine(daemon, "--socket", tmp_path / socket)["fault"]["plugin"]


def test_links_that_are_down_are_named_and_the_rest_is_still_checked(cluster, daemon):
    daemon.stop()
    cluster.stop("slurmdbd")
    found = examine(daemon)
    assert found["fault"].keys() == {"daemon", "plugin", "slurmdbd"}
    assert {"epilog", "memory_scheduling"} <= found["ok"].keys()

    daemon.configure({"slurm.timeout_seconds": 2})
    cluster.stop("slurmctld")
    assert examine(daemon)["fault"].keys() == {"controller", "daemon"}
