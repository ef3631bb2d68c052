"""A real shortage, with the plugin's guard and the daemon both at work on the evicted job."""

from jobfit.core.tag import TagState
from testbed.past import teach
from testbed.slurm_conf import NODE
from tests.daemon.live import ENFORCE, start_cluster, tag_of
from tests.support.booked_jobs import ended, go, grow, log_of, reached, wait
from tests.support.tagged_jobs import needs_users


@needs_users
def test_a_job_that_asked_for_it_is_requeued_in_full_and_keeps_its_first_log(start_slurm):
    node = f"NodeName={NODE} NodeAddr=127.0.0.1 CPUs=16 RealMemory=1000"
    cluster, daemon = start_cluster(start_slurm, ENFORCE | {"agent.max_wait_seconds": 3}, [node])
    teach(daemon, [("alice", "sim")], asked_mib=900)
    with daemon.start():
        daemon.wait_for(lambda status: status.ready and not status.holds, "nothing to hold bookings back")
        lender = cluster.sbatch("--mem=600", script=grow("lender", 550), user="bob")
        reached(cluster, "lender.550")
        script = f"echo run ${{SLURM_RESTART_COUNT:-0}}; {grow('sim', 700)}"
        job_id = cluster.sbatch("-Jsim", "--mem=900", "--time=60", "--requeue", script=script, user="alice")
        wait(lambda: cluster.job(job_id)["StdOut"].endswith(".rerun"), "the job to be requeued")
        go(cluster, "lender.550", "sim.700")
        job = ended(cluster, job_id)
        wait(lambda: "evict" in daemon.run("audit").stdout, "the daemon to hear of it")

    assert (job["JobState"], job["Restarts"], job["MinMemoryNode"]) == ("COMPLETED", "1", "900M")
    assert tag_of(cluster, job_id).state is TagState.RESCUED
    first_log = log_of(cluster, job_id)
    assert first_log.startswith("run 0\n") and "jobfit: out of memory: evicted" in first_log
    assert (cluster.work / f"slurm-{job_id}.out.rerun").read_text() == "run 1\n"
    assert ended(cluster, lender)["JobState"] == "COMPLETED"
