"""The daemon, the plugin and the epilog together on a real cluster."""

import signal

import pytest

from jobfit.tag import TagState
from jobfit.units import MIB
from testbed.isolation import wait_until
from testbed.past import ASKED_MIB, OPTIONS, teach
from testbed.slurm import hog
from tests.server.live import start_cluster, tag_of
from tests.support.tagged_jobs import needs_users

pytestmark = needs_users
FAMILIES = ("plain", "grows", "missed")


@pytest.fixture(scope="module")
def site(start_slurm):
    cluster, daemon = start_cluster(start_slurm, users=("alice", "bob", "carol"))
    teach(daemon, [*(("alice", name) for name in FAMILIES), ("bob", "plain"), ("carol", "plain")])
    with daemon.start():
        daemon.wait_until_cutting()
        yield cluster, daemon


def held_job(cluster, *options, user="alice", name="plain"):
    return cluster.sbatch("--hold", f"--job-name={name}", *OPTIONS, *options, user=user)


def actions(daemon, job_id):
    return [change["action"] for change in daemon.json("audit", "-j", job_id)]


def test_a_default_request_is_cut_and_stays_per_cpu(site):
    cluster, _ = site
    job_id = cluster.sbatch("--hold", "--job-name=plain", "-c4", "--time=60", user="alice")
    tag = tag_of(cluster, job_id)
    assert (tag.state, tag.original.kind, tag.original.unit_bytes) == (TagState.CUT, "per_cpu", 1000 * MIB)
    assert cluster.job(job_id)["MinMemoryCPU"] == f"{tag.held_unit_bytes // MIB}M"
    cluster.run("scancel", job_id)


@pytest.mark.parametrize("command", ["srun", "salloc"])
def test_interactive_jobs_get_advice_and_keep_their_memory(site, command):
    cluster, daemon = site
    result = cluster.run(command, "-Jplain", *OPTIONS, "printenv", "SLURM_JOB_ID", user="alice")
    job_id = result.stdout.strip()
    assert cluster.job(job_id)["MinMemoryNode"] == f"{ASKED_MIB}M"
    assert "should do" in result.stderr
    assert "[interactive]" in wait_until(
        lambda: daemon.run("explain", job_id, check=False).stdout, "a decision"
    )


def test_a_deadline_that_the_hook_cannot_see_is_found_in_the_queue(site):
    cluster, _ = site
    job_id = held_job(cluster, "--deadline=now+1day")
    wait_until(lambda: cluster.job(job_id)["MinMemoryNode"] == f"{ASKED_MIB}M", "its memory to be restored")
    assert not tag_of(cluster, job_id).is_cut
    cluster.run("scancel", job_id)


def test_a_waiting_job_that_its_owner_enlarges_is_restored(site):
    cluster, _ = site
    job_id = held_job(cluster)
    assert tag_of(cluster, job_id).is_cut
    cluster.scontrol("update", f"JobId={job_id}", "NumCPUs=4", user="alice")
    wait_until(lambda: tag_of(cluster, job_id).state is TagState.UNDONE, "the job to be left alone")
    assert cluster.job(job_id)["MinMemoryNode"] == f"{ASKED_MIB}M"
    cluster.run("scancel", job_id)


def test_a_user_opts_out_for_one_job_and_for_good(site):
    cluster, _ = site
    waiting = held_job(cluster, user="bob")
    assert tag_of(cluster, waiting).is_cut
    assert not tag_of(cluster, held_job(cluster, "--comment=jobfit=off", user="bob")).is_cut

    said = cluster.run("sbatch", "--test-only", "--comment=jobfit=never", "--wrap=true", user="bob").stderr
    assert "left alone from now on" in said
    assert not tag_of(cluster, held_job(cluster, user="bob")).is_cut
    wait_until(
        lambda: cluster.job(waiting)["MinMemoryNode"] == f"{ASKED_MIB}M", "the waiting job to be restored"
    )

    assert tag_of(cluster, held_job(cluster, "--comment=jobfit=on", user="bob")).is_cut
    cluster.cancel_all()


def test_pause_and_resume(site):
    cluster, daemon = site
    daemon.run("pause")
    assert not tag_of(cluster, held_job(cluster)).is_cut
    daemon.run("resume")
    assert tag_of(cluster, held_job(cluster)).is_cut
    cluster.cancel_all()


def test_a_job_that_outgrows_its_history_is_rescued_and_its_waiting_siblings_restored(site):
    cluster, daemon = site
    sibling = held_job(cluster, name="grows")
    job_id = cluster.sbatch("--job-name=grows", *OPTIONS, script=hog(700), user="alice")
    dependent = cluster.sbatch(f"--dependency=afterok:{job_id}", user="alice")
    assert tag_of(cluster, sibling).is_cut

    assert cluster.wait_for(dependent)["JobState"] == "COMPLETED"
    wait_until(lambda: tag_of(cluster, sibling).held_unit_bytes > 700 * MIB, "the sibling to get more")
    wait_until(lambda: actions(daemon, job_id) == ["fit", "rescue"], "the audit log")
    assert "requeued as first requested" in daemon.run("explain", job_id).stdout

    def reported():
        total = daemon.json("report", "-j", job_id)["total"]
        return total if total["rescues"] else None

    total = wait_until(reported, "the report")
    assert (total["jobs_cut"], total["rescues_failed_again"], total["enforced"]["failure_rate"]) == (1, 0, 0)
    assert total["won"]["memory_gib_hours"] == -total["rescues_charged"]["memory_gib_hours"] <= 0
    assert "alice" in daemon.run("report").stdout
    cluster.cancel_all()


def test_a_rescue_that_the_epilog_missed_is_made_by_the_daemon(site):
    cluster, daemon = site
    job_id = cluster.sbatch("--hold", "--job-name=missed", *OPTIONS, script=hog(700), user="alice")
    assert tag_of(cluster, job_id).is_cut
    daemon.stop()
    epilog = cluster.folder / "jobfit/epilog"
    working = epilog.read_text()
    epilog.write_text("#!/bin/sh\n")
    cluster.scontrol("release", job_id)
    cluster.wait_for(job_id, "FAILED", "OUT_OF_MEMORY")
    epilog.write_text(working)

    daemon.start()
    assert cluster.wait_for(job_id, "COMPLETED")["MinMemoryNode"] == f"{ASKED_MIB}M"
    wait_until(lambda: {"rescue_missed", "rescue_late"} <= set(actions(daemon, job_id)), "the audit log")
    assert daemon.wait_for(lambda status: status.missed_rescues, "the count").missed_rescues == 1
    assert f"the rescue of job {job_id} was missed" in daemon.log()


def test_the_control_group_is_decided_and_left_alone(site):
    cluster, daemon = site
    daemon.configure({"policy.enforce_share": 0.0, "sizing.risk_budget": 0.02})
    daemon.send(signal.SIGHUP)
    daemon.wait_for(lambda status: status.risk_budget == 0.02, "the reload")
    submitted = cluster.run("sbatch", "--parsable", "-Jplain", *OPTIONS, "--wrap=true", user="carol")
    job_id = submitted.stdout.strip()

    assert submitted.stderr == ""
    assert cluster.wait_for(job_id)["MinMemoryNode"] == f"{ASKED_MIB}M"
    wait_until(lambda: daemon.json("report", "-u", "carol")["total"]["control"]["jobs"] == 1, "the report")
    assert "control group" in daemon.run("explain", job_id).stdout
    assert actions(daemon, job_id) == []
