"""The runtime estimate as a soft limit, with the real daemon on a real cluster that has the flag set."""

import shutil
from pathlib import Path

import pytest

from testbed.isolation import wait_until
from testbed.past import ASKED_MIB, teach
from testbed.slurm import slurm_version
from tests.daemon.live import start_cluster, tag_of
from tests.support.tagged_jobs import needs_users

pytestmark = needs_users
CONF = (
    "SchedulerParameters=time_min_as_soft_limit,bf_interval=1,sched_interval=1,batch_sched_delay=0",
    "AccountingStorageEnforce=limits,qos",
    "PartitionName=main Nodes=ALL Default=YES MaxTime=1-0",
    "PartitionName=short Nodes=ALL MaxTime=40",
    "PartitionName=endless Nodes=ALL MaxTime=INFINITE",
)
needs_soft_limits = pytest.mark.usefixtures("soft_limits")


def has_soft_limits():
    return slurm_version() >= (23, 11)


@pytest.fixture
def soft_limits(site):
    if not has_soft_limits():
        pytest.skip("soft limits came in Slurm 23.11: run scripts/test-on-debian trixie")


@pytest.fixture(scope="module")
def site(start_slurm):
    cluster, daemon = start_cluster(start_slurm, conf=CONF)
    teach(daemon, [("alice", "brief")])
    with daemon.start():
        daemon.wait_until_cutting()
        yield cluster, daemon


def brief_job(cluster, *options):
    """Similar jobs have run for ten minutes."""
    return cluster.sbatch("-Jbrief", f"--mem={ASKED_MIB}", *options, script="sleep 300", user="alice")


def let_backfill_pass(cluster):
    cluster.wait_for(cluster.sbatch("--time=1", "--nice=100", user="bob"), "COMPLETED")


@needs_soft_limits
def test_its_owner_may_still_lower_the_limit(cluster):
    job_id = brief_job(cluster, "--time=60", "--hold")
    assert tag_of(cluster, job_id).soft_limit_minutes > 2
    cluster.scontrol("update", f"JobId={job_id}", "TimeLimit=2", user="alice")
    assert cluster.job(job_id)["TimeLimit"] == "00:02:00"


def test_a_job_backfills_earlier_and_keeps_its_limit_only_where_the_limit_is_soft(cluster):
    cluster.wait_for(cluster.sbatch("-c60", "--time=30", script="sleep 300", user="bob"), "RUNNING")
    cluster.sbatch("-c64", "--time=30", user="bob")
    opted_out = brief_job(cluster, "--time=60", "--comment=jobfit=off")
    fitted = brief_job(cluster, "--time=60")
    let_backfill_pass(cluster)

    job = cluster.job(fitted)
    assert cluster.job(opted_out)["JobState"] == "PENDING"
    assert job["TimeLimit"] == "01:00:00"
    if has_soft_limits():
        minutes = tag_of(cluster, fitted).soft_limit_minutes
        assert (job["JobState"], job["TimeMin"]) == ("RUNNING", f"00:{minutes:02}:00")
        times = cluster.run("squeue", "-hj", fitted, "-o", "%S %e", env={"SLURM_TIME_FORMAT": "%s"}).stdout
        start, end = map(int, times.split())
        assert end - start == 3600
    else:
        assert (job["JobState"], job["TimeMin"]) == ("PENDING", "N/A")
        assert tag_of(cluster, fitted).is_cut


@needs_soft_limits
@pytest.mark.parametrize("export", ["ALL", "NIL"])
def test_a_backfilled_job_and_its_steps_see_their_true_end(cluster, export):
    cluster.wait_for(cluster.sbatch("-c60", "--time=30", script="sleep 300", user="bob"), "RUNNING")
    cluster.sbatch("-c64", "--time=30", user="bob")
    show = "sh -c 'echo $((SLURM_JOB_END_TIME - SLURM_JOB_START_TIME)) $SLURM_JOBFIT_TIME_LIMIT'"
    script = f"{show}; {shutil.which('srun')} /bin/{show} 2>/dev/null"
    options = ("-Jbrief", f"--mem={ASKED_MIB}", "--time=60", f"--export={export}", "--hold")
    plain, shortened = (cluster.sbatch(*options, script=script, user="alice") for _ in range(2))
    # Its environment still has the limit that it was submitted with.
    cluster.scontrol("update", f"JobId={shortened}", "TimeLimit=5", user="alice")
    cluster.scontrol("release", f"{plain},{shortened}", user="alice")
    for job_id, seconds in ((plain, 3600), (shortened, 300)):
        job = cluster.wait_for(job_id, "COMPLETED")
        assert job["Scheduler"] == "Backfill"
        assert Path(job["StdOut"]).read_text().split() == [str(seconds)] * 2
    assert cluster.job(plain)["TimeMin"] != "N/A"


@needs_soft_limits
def test_a_job_with_no_limit_gets_none(cluster):
    job = cluster.wait_for(brief_job(cluster, "--partition=endless"), "RUNNING")
    assert (job["TimeMin"], job["TimeLimit"] in ("UNLIMITED", "365-00:00:00")) == ("N/A", True)


@needs_soft_limits
def test_a_job_that_relies_on_its_partitions_maximum_keeps_it_and_is_still_tagged(cluster):
    job_id = brief_job(cluster)
    assert cluster.wait_for(job_id, "RUNNING")["TimeLimit"] == "1-00:00:00"
    assert tag_of(cluster, job_id)


@needs_soft_limits
def test_a_job_too_long_for_its_partition_does_not_start(cluster):
    job_id = brief_job(cluster, "--time=60", "--partition=short")
    let_backfill_pass(cluster)
    job = cluster.job(job_id)
    assert (job["JobState"], job["Reason"], job["TimeMin"]) == ("PENDING", "PartitionTimeLimit", "N/A")


@needs_soft_limits
def test_nor_does_one_that_is_moved_there(cluster):
    job_id = brief_job(cluster, "--time=60", "--hold")
    assert tag_of(cluster, job_id).soft_limit_minutes
    cluster.scontrol("update", f"JobId={job_id}", "Partition=short", user="alice")
    cluster.scontrol("release", job_id, user="alice")
    let_backfill_pass(cluster)
    job = cluster.job(job_id)
    assert (job["JobState"], job["TimeMin"]) == ("PENDING", "N/A")


@needs_soft_limits
def test_the_users_own_time_min_stands(cluster):
    job_id = brief_job(cluster, "--time=60", "--time-min=45")
    assert cluster.wait_for(job_id, "RUNNING")["TimeMin"] == "00:45:00"


@needs_soft_limits
def test_no_job_runs_into_a_reservation_made_before_or_after_it_was_submitted(cluster):
    earlier = brief_job(cluster, "--time=60", "--hold")
    assert tag_of(cluster, earlier).soft_limit_minutes
    cluster.scontrol(
        "create", "reservation=bobs", "start=now+45minutes", "duration=60", "users=bob", "nodes=all"
    )
    try:
        wait_until(lambda: cluster.job(earlier)["TimeMin"] == "N/A", "its soft limit to be taken off")
        cluster.scontrol("release", earlier, user="alice")
        later = brief_job(cluster, "--time=60")
        let_backfill_pass(cluster)
        assert [cluster.job(job_id)["JobState"] for job_id in (earlier, later)] == ["PENDING"] * 2
    finally:
        cluster.scontrol("delete", "reservation=bobs")


@needs_soft_limits
def test_a_job_too_long_for_its_qos_does_not_start(cluster):
    witness = brief_job(cluster, "--time=60", "--hold")
    wait_until(lambda: cluster.job(witness)["TimeMin"] != "N/A", "a soft limit")
    cluster.run("sacctmgr", "-i", "modify", "qos", "normal", "set", "MaxWall=40")
    wait_until(lambda: cluster.job(witness)["TimeMin"] == "N/A", "its soft limit to be taken off")
    job_id = brief_job(cluster, "--time=60")
    let_backfill_pass(cluster)
    job = cluster.job(job_id)
    assert (job["JobState"], job["TimeMin"]) == ("PENDING", "N/A")
