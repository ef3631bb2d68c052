"""The real daemon under QOS and association limits. Only aggregate ones count bookings."""

import pytest

from jobfit.core.tag import TagState
from testbed.isolation import wait_until
from testbed.past import ASKED_MIB, OPTIONS, teach
from testbed.slurm import slurm_version
from tests.daemon.live import start_cluster, tag_of
from tests.support.tagged_jobs import needs_users, stopped

pytestmark = needs_users
CONF = (
    "AccountingStorageEnforce=limits,qos",
    "PartitionName=main Nodes=ALL Default=YES MaxTime=30-0",
    "PartitionName=narrow Nodes=ALL MaxTime=30-0 QOS=small",
)
QOS = {
    "capped": "GrpTRES=mem=4100",
    "roomy": "MaxTRES=mem=4000",
    "small": "MaxTRES=mem=3000",
    "thin": "MaxTRESPerNode=mem=3000",
    "brief": "MaxTRESMins=mem=100000",
    "large": "MinTRES=mem=3000",
    "strict": "MaxTRES=mem=3000 Flags=DenyOnLimit",
}
ASKED = f"{ASKED_MIB}M"


@pytest.fixture(scope="module")
def site(start_slurm):
    cluster, daemon = start_cluster(start_slurm, conf=CONF[:-1])
    for line in (
        *(f"add qos {name} {limit}" for name, limit in QOS.items()),
        f"modify user alice,bob set qos+={','.join(QOS)} defaultqos=normal",
        "modify user bob set MaxTRES=mem=3000",
    ):
        cluster.run("sacctmgr", "-i", *line.split())
    cluster.configure([*cluster.conf, CONF[-1]])  # Its QOS had to exist first.
    teach(daemon, [("alice", "sim"), ("bob", "sim")])
    with daemon.start():
        daemon.wait_until_cutting()
        yield cluster, daemon


def submit(cluster, *options, user="alice"):
    return cluster.sbatch("-Jsim", *OPTIONS, *options, script="sleep 300", user=user)


def wait_for_reason(cluster, job_id, reason):
    wait_until(lambda: cluster.job(job_id)["Reason"] == reason, f"job {job_id} to wait for {reason}")


def test_an_aggregate_limit_counts_bookings_and_holds_for_a_job_that_is_restored(cluster):
    for job_id in [submit(cluster, "--qos=capped") for _ in range(3)]:
        cluster.wait_for(job_id, "RUNNING")
    restored = submit(cluster, "--qos=capped", "--hold")
    assert tag_of(cluster, restored).is_cut
    cluster.scontrol("update", f"JobId={restored}", "Comment=jobfit=off", user="alice")
    wait_until(lambda: tag_of(cluster, restored).is_final, "the job to be restored")
    cluster.scontrol("release", restored, user="alice")
    wait_for_reason(cluster, restored, "QOSGrpMemLimit")


@pytest.mark.parametrize(
    ("option", "user", "reason"),
    [
        ("--qos=small", "alice", "QOSMaxMemoryPerJob"),
        ("--qos=thin", "alice", "QOSMaxMemoryPerNode"),
        ("--partition=narrow", "alice", "QOSMaxMemoryPerJob"),
        ("--qos=normal", "bob", "AssocMaxMemPerJob"),
    ],
)
def test_a_request_over_a_per_job_limit_waits_as_it_always_did(cluster, option, user, reason):
    job_id = submit(cluster, option, user=user)
    wait_for_reason(cluster, job_id, reason)
    assert cluster.job(job_id)["MinMemoryNode"] == ASKED


def test_a_request_that_slurm_would_deny_is_denied(cluster):
    denied = cluster.run(
        "sbatch", "-Jsim", *OPTIONS, "--qos=strict", "--wrap=true", user="alice", check=False
    )
    assert (denied.returncode, "QOSMaxMemoryPerJob" in denied.stderr) == (1, True)


def test_no_booking_falls_below_a_minimum_or_gets_under_a_limit_on_memory_minutes(site, cluster):
    large, brief = (submit(cluster, f"--qos={qos}", "--hold") for qos in ("large", "brief"))
    assert [cluster.job(job_id)["MinMemoryNode"] for job_id in (large, brief)] == [ASKED] * 2
    wait_until(lambda: "MinTRES mem" in site[1].run("explain", large, check=False).stdout, "the reason")
    cluster.scontrol("release", large)
    cluster.wait_for(large, "RUNNING")


def test_a_request_within_its_limit_is_booked_also_where_a_qos_lifts_the_associations(cluster):
    for user in ("alice", "bob"):
        job_id = submit(cluster, "--qos=roomy", user=user)
        assert cluster.wait_for(job_id, "RUNNING")["MinMemoryNode"] != ASKED


def test_each_qos_of_a_list_counts(cluster):
    if slurm_version() < (24, 11):
        pytest.skip("--qos takes a list from Slurm 24.11: run scripts/test-on-debian trixie")
    assert tag_of(cluster, submit(cluster, "--qos=normal,roomy", "--hold")).is_cut
    assert not tag_of(cluster, submit(cluster, "--qos=roomy,small", "--hold")).is_cut


@pytest.mark.parametrize("change", ["QOS=small", "Partition=narrow"])
def test_its_owner_cannot_move_a_booked_job_past_a_limit_even_with_the_daemon_stopped(site, cluster, change):
    job_id = submit(cluster, "--hold")
    tag = tag_of(cluster, job_id)
    assert tag.is_cut
    update, booking = ("scontrol", "update", f"JobId={job_id}"), f"MinMemoryNode={tag.held_unit_bytes >> 20}"
    with stopped(site[1].process):
        assert cluster.run(*update, change, booking, user="alice", check=False).returncode
        cluster.run(*update, change, user="alice")
        assert cluster.run(*update, booking, user="alice", check=False).returncode
        cluster.scontrol("release", job_id, user="alice")
        wait_for_reason(cluster, job_id, "QOSMaxMemoryPerJob")
    wait_until(lambda: tag_of(cluster, job_id).state is TagState.UNDONE, "the job to be left alone")


def test_nor_grow_it_past_one(cluster):
    job_id = cluster.sbatch("-Jsim", "--mem-per-cpu=4000", "--time=60", "--qos=roomy", "--hold", user="alice")
    assert tag_of(cluster, job_id).is_cut
    cluster.scontrol("update", f"JobId={job_id}", "NumCPUs=2", "NumTasks=2", user="alice")
    cluster.scontrol("release", job_id, user="alice")
    wait_for_reason(cluster, job_id, "QOSMaxMemoryPerJob")


def test_a_waiting_job_is_booked_later_under_an_aggregate_limit_and_restored_under_a_new_one(site, cluster):
    site[1].run("pause")
    job_id = submit(cluster, "--qos=capped", "--hold")
    assert cluster.job(job_id)["MinMemoryNode"] == ASKED
    site[1].run("resume")
    wait_until(lambda: cluster.job(job_id)["MinMemoryNode"] != ASKED, "the booking")
    assert tag_of(cluster, job_id).is_cut
    cluster.run("sacctmgr", "-i", "modify", "qos", "capped", "set", "MaxTRES=mem=3000")
    wait_until(lambda: not tag_of(cluster, job_id).is_cut, "the job to be restored")
    cluster.scontrol("release", job_id, user="alice")
    wait_for_reason(cluster, job_id, "QOSMaxMemoryPerJob")
