"""`jobfit undo` on a real cluster, with no daemon and no store unless a test starts them."""

import json

import pytest

from jobfit.core.tag import TagState
from jobfit.schedulers.slurm.scheduler import Slurm
from jobfit.schedulers.slurm.settings import SlurmSettings
from testbed.daemon import PrivateDaemon
from tests.support.tagged_jobs import (
    needs_users,
    new_tag,
    per_cpu,
    per_node,
    record_of,
    records_of,
    submit_tagged,
    with_plugin,
)

pytestmark = needs_users
SITE_RULES = """
local ours = slurm_job_modify
function slurm_job_modify(update, job, partitions, uid)
    if job.name == "frozen" and job.admin_comment then return slurm.ESLURM_ACCESS_DENIED end
    return ours(update, job, partitions, uid)
end
"""


@pytest.fixture(scope="module")
def cluster(start_slurm):
    return with_plugin(start_slurm, site_rules=SITE_RULES)


@pytest.fixture
def scheduler(cluster, monkeypatch):
    monkeypatch.setenv("SLURM_CONF", cluster.env["SLURM_CONF"])
    yield Slurm(SlurmSettings())
    cluster.cancel_all()


@pytest.fixture
def jobfit(cluster, tmp_path_factory):
    with PrivateDaemon(tmp_path_factory.mktemp("undo"), {"daemon.scheduler": "none"}, cluster.env) as daemon:
        yield daemon


def test_every_waiting_job_is_restored_from_its_tag_alone(cluster, scheduler, jobfit):
    tags = {
        "cut": new_tag(minutes=10),
        "per_cpu": new_tag(per_cpu(3000)),
        "retry": new_tag(state=TagState.RETRY),
        "raised": new_tag(held_mib=6000, state=TagState.KEPT),
        "time_only": new_tag(held_mib=4000, minutes=10, state=TagState.KEPT),
    }
    ids = {name: submit_tagged(cluster, tag, "-c2") for name, tag in tags.items()}
    tags["array"] = new_tag()
    ids["array"] = submit_tagged(cluster, tags["array"], "--array=1-500")
    running = submit_tagged(cluster, new_tag(), script="sleep 100")
    cluster.scontrol("release", running)
    cluster.wait_for(running, "RUNNING")
    cluster.sbatch("--hold")
    submit_tagged(cluster, new_tag(held_mib=4000, state=TagState.KEPT))
    before = scheduler.queue()

    assert "Would restore 505 waiting jobs" in jobfit.run("undo", "--dry-run").stdout
    assert scheduler.queue() == before

    result = jobfit.run("undo")
    assert "500 MiB -> 3.9 GiB per node, time_min cleared" in result.stdout
    assert "Restored 505 waiting jobs" in result.stdout
    assert len(jobfit.json("audit")) == len(tags)
    for name, tag in tags.items():
        job = record_of(scheduler, ids[name])
        assert (job.memory, job.time_min_minutes, job.tag) == (tag.original, 0, tag.restored(TagState.UNDONE))
    changed = set(scheduler.queue()) - set(before)
    assert {job.array_job_id or job.job_id for job in changed} == set(ids.values())
    assert jobfit.json("undo")["jobs"] == []
    assert jobfit.start().status().paused


def test_what_a_user_changed_stands(cluster, scheduler, jobfit):
    memory, kind, time_min = (submit_tagged(cluster, new_tag(minutes=10), "-c2") for _ in range(3))
    for job_id, change in (
        (memory, "MinMemoryNode=900"),
        (kind, "MinMemoryCPU=500"),
        (time_min, "TimeMin=20"),
    ):
        cluster.scontrol("update", f"JobId={job_id}", change, user="alice")
    jobfit.run("undo")
    jobs = [record_of(scheduler, job_id) for job_id in (memory, kind, time_min)]
    assert [(job.memory, job.time_min_minutes) for job in jobs] == [
        (per_node(900), 0),
        (per_cpu(500), 0),
        (per_node(4000), 20),
    ]
    assert {job.tag.state for job in jobs} == {TagState.UNDONE}
    assert jobs[0].tag.held == per_node(900)


def test_filters(cluster, scheduler, jobfit):
    alices, bobs = submit_tagged(cluster, new_tag()), submit_tagged(cluster, new_tag(), user="bob")
    array = submit_tagged(cluster, new_tag(), "--array=1-4")

    def chosen(*options):
        return {job["job_id"] for job in jobfit.json("undo", "--dry-run", *options)["jobs"]}

    assert chosen("-u", "bob,carol", "-A", "science", "-r", "main") == {bobs}
    assert chosen("-j", f"{alices},{array}") == {alices, f"{array}_[1-4]"}
    assert chosen("-r", "gpu") == chosen("-q", "urgent") == set()
    assert chosen("-q", "normal", "-u", "bob") == {bobs}
    jobfit.run("undo", "-j", f"{array}_3")
    found = {key: job.memory for key, job in records_of(scheduler, array).items()}
    assert found == {f"{array}_3": per_node(4000), f"{array}_[1-2,4]": per_node(500)}


@pytest.mark.parametrize(("options", "cause"), [(["-u", ""], "no names"), (["-j", "12x"], "not a job id")])
def test_a_bad_filter_restores_nothing(cluster, scheduler, jobfit, options, cause):
    job_id = submit_tagged(cluster, new_tag())
    result = jobfit.run("undo", *options, check=False)
    assert (result.returncode, cause in result.stderr) == (1, True)
    assert record_of(scheduler, job_id).memory == per_node(500)


def test_a_refusal_is_reported_and_the_rest_are_restored(cluster, scheduler, jobfit):
    frozen, other = submit_tagged(cluster, new_tag(), "--job-name=frozen"), submit_tagged(cluster, new_tag())
    result = jobfit.run("undo", "--json", check=False)
    errors = {job["job_id"]: job["error"] for job in json.loads(result.stdout)["jobs"]}
    assert (result.returncode, errors[other]) == (1, None)
    assert "denied" in errors[frozen]
    assert record_of(scheduler, frozen).tag.state is TagState.CUT


def test_it_works_with_slurmdbd_down_and_a_corrupt_store(cluster, scheduler, jobfit):
    job_id = submit_tagged(cluster, new_tag())
    (jobfit.folder / "jobfit.db").write_bytes(b"garbage" * 1000)
    cluster.stop("slurmdbd")
    try:
        complaints = jobfit.run("undo").stderr
        assert "not in the audit log" in complaints and "NOT paused" in complaints
    finally:
        cluster.start("slurmdbd")
    job = record_of(scheduler, job_id)
    assert (job.memory, job.tag.state) == (per_node(4000), TagState.UNDONE)


def test_the_pause_is_stored_before_the_queue_is_read(jobfit, tmp_path, monkeypatch):
    (tmp_path / "squeue").write_text("#!/bin/sh\nkill -KILL $PPID\n")
    (tmp_path / "squeue").chmod(0o755)
    with monkeypatch.context() as patch:
        patch.setitem(jobfit.env, "PATH", f"{tmp_path}:{jobfit.env['PATH']}")
        assert jobfit.run("undo", check=False).returncode == -9
    assert jobfit.start().status().paused


def test_a_live_daemon_is_paused_and_the_audit_log_is_written(cluster, scheduler, jobfit):
    jobfit.start()
    job_id = submit_tagged(cluster, new_tag())
    assert not jobfit.json("undo", "--dry-run")["paused"]
    assert not jobfit.json("undo", "--no-pause", "-u", "nobody")["paused"]
    unbooked = submit_tagged(cluster, new_tag(held_mib=4000, state=TagState.KEPT))
    assert not jobfit.json("undo", "-j", unbooked)["paused"]
    assert record_of(scheduler, unbooked).tag.state is TagState.UNDONE
    assert not jobfit.status().paused
    assert jobfit.json("undo")["paused"]
    assert jobfit.status().paused
    assert [(entry["action"], entry["job_id"]) for entry in jobfit.json("audit")] == [
        ("undo", unbooked),
        ("undo", job_id),
    ]


def test_a_name_that_the_cluster_lacks_is_a_fault_in_doctor_and_status(jobfit):
    modes = {"partition_modes.main": "advise", "partition_modes.mainn": "off", "qos_modes.Normal": "observe"}
    modes |= {"qos_modes.urgent": "off", "account_modes.science": "advise", "account_modes.arts": "off"}
    jobfit.configure({"daemon.scheduler": "slurm", **{f"policy.{key}": mode for key, mode in modes.items()}})
    faults = [
        "policy.partition_modes: the cluster has no partition 'mainn' (it has 'main')",
        "policy.qos_modes: the cluster has no QOS 'urgent'",
        "policy.account_modes: the cluster has no account 'arts'",
    ]
    status = jobfit.start().wait_for(lambda status: status.faults, "the names to be checked")
    assert [fault.text for fault in status.faults] == faults
    assert faults[0] in jobfit.run("status").stdout
    jobfit.stop()
    checks = json.loads(jobfit.run("doctor", "--json", check=False).stdout)["checks"]
    assert [
        each["text"] for each in checks if (each["name"], each["verdict"]) == ("settings", "fault")
    ] == faults
