"""The daemon, the plugin and an agent together on a real cluster."""

import signal

import pytest

from jobfit.core.tag import TagState, find_tag
from jobfit.units import MIB
from testbed.isolation import wait_until
from testbed.past import ASKED_MIB, OPTIONS, teach
from testbed.slurm import hog
from tests.daemon.live import ENFORCE, start_cluster, tag_of
from tests.support.tagged_jobs import needs_users

pytestmark = needs_users
FAMILIES = ("plain", "grows", "kinds", "burst")


@pytest.fixture(scope="module")
def site(start_slurm):
    cluster, daemon = start_cluster(
        start_slurm, {**ENFORCE, "policy.qos_modes.urgent": "off"}, users=("alice", "bob", "carol")
    )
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


def test_every_job_of_a_burst_is_booked_and_audited_and_an_opt_out_within_it_holds(site):
    cluster, daemon = site
    submit = f"sbatch --parsable --hold -Jburst {' '.join(OPTIONS)}"
    loop = f'for seed in $(seq 100 159); do {submit} --wrap "true $seed"; done'
    printed = cluster.run("sh", "-c", f"{loop}; JOBFIT=0 {submit} --wrap 'true 160'", user="alice").stdout
    *job_ids, opted_out = printed.split()
    queue = cluster.run("squeue", "-hj", ",".join(job_ids), "-O", "MinMemory: ,admin_comment:").stdout
    tags = [find_tag(line) for line in queue.splitlines() if not line.startswith(f"{ASKED_MIB}M")]
    assert len({tag.decision_id for tag in tags}) == len(job_ids)
    assert tag_of(cluster, opted_out).state is TagState.KEPT

    def audited():
        changes = daemon.json("audit")
        return {each["job_id"] for each in changes if each["action"] == "fit" and not each["detail"]}

    wait_until(lambda: audited() >= set(job_ids), "each job's own decision")
    cluster.run("scancel", *job_ids, opted_out)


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


@pytest.mark.parametrize(
    ("option", "script"),
    [
        ("--no-requeue", "true"),
        ("--deadline=now+1day", "true"),
        ("--time=20-0", "true"),
        ("--ntasks=2", "srun true"),
        ("--nice=0", 'srun --mem="$SLURM_MEM_PER_NODE" true && sbatch --version'),
        ("--nice=0", "#" * 20_000),
    ],
    ids=["no requeue", "deadline", "long", "several tasks", "sizes its steps and submits", "long script"],
)
def test_jobs_that_could_not_be_rerun_are_booked(site, option, script):
    cluster, _ = site
    job_id = cluster.sbatch("-Jkinds", *OPTIONS, option, script=script, user="alice")
    assert (cluster.wait_for(job_id)["JobState"], tag_of(cluster, job_id).state) == (
        "COMPLETED",
        TagState.CUT,
    )


def test_a_booked_job_that_fails_is_not_rerun(site):
    cluster, _ = site
    job_id = cluster.sbatch("-Jplain", *OPTIONS, "--requeue", script="exit 3", user="alice")
    job = cluster.wait_for(job_id)
    assert (job["JobState"], job["Restarts"], tag_of(cluster, job_id).state) == ("FAILED", "0", TagState.CUT)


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


def test_an_opt_out_arrives_from_deep_in_a_script_and_from_an_environment_that_is_not_exported(site):
    cluster, _ = site

    def is_booked(*options, **job):
        job_id = cluster.sbatch("--hold", "-Jplain", *OPTIONS, *options, user="alice", **job)
        cluster.run("scancel", job_id)
        return tag_of(cluster, job_id).is_cut

    assert not is_booked(script="#jobfit said 4G\n" + "true\n" * 10_000 + "# JOBFIT: no")
    assert not is_booked("--export=NONE", env={"JOBFIT": "false"})
    assert is_booked(script="#jobfit never cuts this one", env={"SLURM_JOBFIT_CHOICE": "off"})


def test_a_qos_in_mode_off_is_left_alone_at_submit_and_after_a_move(site):
    cluster, _ = site
    cluster.run("sacctmgr", "-i", "add", "qos", "urgent")
    cluster.run("sacctmgr", "-i", "modify", "user", "alice", "set", "qos+=urgent")
    submit = ("sbatch", "--test-only", "--qos=urgent", "--wrap=true")
    wait_until(lambda: not cluster.run(*submit, user="alice", check=False).returncode, "the new QOS")
    assert tag_of(cluster, held_job(cluster, "--qos=URGENT")) is None
    moved = held_job(cluster)
    assert tag_of(cluster, moved).is_cut
    cluster.scontrol("update", f"JobId={moved}", "QOS=urgent", user="alice")
    wait_until(lambda: cluster.job(moved)["MinMemoryNode"] == f"{ASKED_MIB}M", "its request to come back")
    cluster.cancel_all()


def test_pause_and_resume(site):
    cluster, daemon = site
    daemon.run("pause")
    assert not tag_of(cluster, held_job(cluster)).is_cut
    daemon.run("resume")
    assert tag_of(cluster, held_job(cluster)).is_cut
    cluster.cancel_all()


def test_a_job_that_outgrows_its_history_completes_and_its_waiting_siblings_get_more(site):
    cluster, daemon = site
    sibling = held_job(cluster, name="grows")
    job_id = cluster.sbatch("--job-name=grows", *OPTIONS, script=hog(700), user="alice")
    dependent = cluster.sbatch(f"--dependency=afterok:{job_id}", user="alice")
    assert tag_of(cluster, sibling).is_cut

    assert cluster.wait_for(dependent)["JobState"] == "COMPLETED"
    wait_until(lambda: tag_of(cluster, sibling).held_unit_bytes > 700 * MIB, "the sibling to get more")
    assert (cluster.job(job_id)["Restarts"], tag_of(cluster, job_id).state) == ("0", TagState.CUT)
    wait_until(lambda: actions(daemon, job_id) == ["fit"], "the audit log")
    cluster.cancel_all()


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
