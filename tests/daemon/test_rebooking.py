"""Rebooking on a real Slurm, from the daemon's learning to the room that is won."""

import pytest

from jobfit.core.tag import TagState
from jobfit.units import MIB
from testbed.slurm_conf import NODE
from tests.daemon.live import ENFORCE, start_cluster, tag_of
from tests.support.booked_jobs import ended, go, grow, log_of, reached, wait
from tests.support.rebooked_jobs import SKIP_REASON, can_shrink_jobs, notes_of

CONF = ("PrologFlags=Contain", f"NodeName={NODE} NodeAddr=127.0.0.1 CPUs=64 RealMemory=4000")
EARLIER_JOBS = 22  # The fewest of which the largest growth leaves a risk under 5%, and a few more.


@pytest.fixture(scope="module")
def site(start_slurm):
    """Its daemon has watched some of carol's jobs to their end, and has seen none of alice's or bob's."""
    if not can_shrink_jobs():
        pytest.skip(SKIP_REASON)
    settings = ENFORCE | {"agent.rebook_after_seconds": 8}
    cluster, daemon = start_cluster(start_slurm, settings, CONF, users=("alice", "bob", "carol"))
    start_slurm.keep(daemon).start().wait_until_cutting()
    array = cluster.sbatch(f"--array=1-{EARLIER_JOBS}", "--mem=150", script=grow("earlier", 40), user="carol")
    last = f"{array}_{EARLIER_JOBS}"
    wait(lambda: (peak := notes_of(cluster, last).peak) and peak.age_seconds >= 64, "the jobs to age", 300)
    go(cluster, "earlier.40")
    daemon.wait_for(lambda status: status.runs_learned >= EARLIER_JOBS, "their ends to be learned")
    return cluster, daemon


@pytest.fixture(autouse=True)
def logs(site):
    cluster, daemon = site
    yield
    print(cluster.agents[NODE].log()[-2000:], daemon.log()[-2000:], cluster.log()[-4000:])
    cluster.cancel_all()


def await_rebooking(cluster, job_id):
    return wait(lambda: (tag := tag_of(cluster, job_id)).is_cut and tag, "the rebooking")


def test_a_waiting_job_starts_in_the_room_of_a_running_one_which_then_grows_and_completes(site):
    cluster, daemon = site
    script = f"set -e; {grow('long', 200, 900)}; srun --mem=3000 printenv SLURM_MEM_PER_NODE; sleep 2"
    long = cluster.sbatch("--mem=3000", "--time=60", script=script, user="alice")
    reached(cluster, "long.200")
    assert tag_of(cluster, long).state is TagState.KEPT
    waiting = cluster.sbatch("--mem=2000", "--comment=jobfit=off", script=grow("waiting", 10), user="bob")

    reached(cluster, "waiting.10")
    booked_mib = await_rebooking(cluster, long).held_unit_bytes // MIB
    assert 200 < booked_mib < 600
    assert cluster.job(long)["MinMemoryNode"] == f"{booked_mib}M"
    go(cluster, "long.200")
    reached(cluster, "long.900")
    wait(lambda: "rebook" in [change["action"] for change in daemon.json("audit")], "the audit")
    go(cluster, "long.900")
    job = ended(cluster, long)
    assert (job["JobState"], job["Restarts"], log_of(cluster, long)) == ("COMPLETED", "0", "3000\n")
    assert cluster.job(waiting)["JobState"] == "RUNNING"

    explanation = wait(
        lambda: "How it went" in (text := daemon.run("explain", long).stdout) and text, "its end"
    )
    print(explanation)
    assert f"rebooked while it ran; memory 2.9 GiB to {booked_mib} MiB" in explanation
    assert "[growth]" in explanation
    assert f"over its booking of {booked_mib} MiB" in explanation
    assert "Rebooked while running: 1 job" in daemon.run("report").stdout
    wait(lambda: 'jobfit_booked_runs_total{peak="over"} 1.0' in daemon.metrics(), "the metrics")
    assert 'jobfit_job_changes_total{action="rebook"} 1.0' in daemon.metrics()
    assert daemon.status().recent_risk > 0


def test_a_requeue_gives_a_rebooked_job_its_request_back_as_it_was_made(site):
    cluster, _ = site
    options = ("--job-name=per-cpu", "-n4", "--mem-per-cpu=700", "--time=60")
    job_id = cluster.sbatch(*options, script=grow("requeued", 100), user="bob")
    await_rebooking(cluster, job_id)
    assert "MinMemoryNode" in cluster.job(job_id)
    cluster.scontrol("requeuehold", job_id)
    wait(lambda: tag_of(cluster, job_id).state is TagState.UNDONE, "its request")
    cluster.scontrol("release", job_id)
    job = cluster.wait_for(job_id, "RUNNING")
    assert job["MinMemoryCPU"] == "700M"
    assert "mem=2800M" in job["AllocTRES"]
