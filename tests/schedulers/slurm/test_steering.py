"""Steering on a real Slurm with two kinds of node. Each test leaves the shared cluster as it was."""

import signal
from dataclasses import replace

import pytest

from jobfit.store.audit import changes_of
from jobfit.store.database import Store
from jobfit.store.runs import add_runs
from jobfit.units import GIB
from testbed.isolation import wait_until
from testbed.past import past_runs
from tests.daemon.live import ENFORCE, fit, start_cluster, tag_of
from tests.support.tagged_jobs import needs_users

pytestmark = needs_users
CONF = (
    "AccountingStorageEnforce=associations",
    "PartitionName=main Nodes=node1 Default=YES MaxTime=30-0 State=UP",
    "PartitionName=fat Nodes=fat1 MaxTime=1-0 State=UP",
    "PartitionName=any Nodes=ALL MaxTime=30-0 State=UP",
    "PartitionName=private Nodes=fat1 AllowAccounts=root MaxTime=30-0 State=UP",
)
# Slurm fills the node of the lower weight first, so a job gets to this one only by our doing.
FAT_NODE = {"fat1": "CPUs=8 RealMemory=4194304 Features=ssd Weight=100"}
RULES = {
    "profiles.steer.memory_heavy.partition": "fat",
    "profiles.steer.io_heavy.prefer": "ssd",
    "profiles.steer.cpu_bound.partition": "private",
}
OPTIONS = ("--mem=200G", "--time=60")
HEAVY = {"peak_memory_bytes": 60 * GIB, "peak_node_memory_bytes": 60 * GIB}
PASTS = {
    ("alice", "assemble"): [HEAVY],
    ("alice", "copy"): [{"cpu_seconds": 100}],
    ("alice", "sim"): [{}],
    ("alice", "fickle"): [{}, HEAVY, HEAVY],
    ("bob", "assemble"): [HEAVY],
}


@pytest.fixture(scope="module")
def site(start_slurm):
    cluster, daemon = start_cluster(start_slurm, ENFORCE | RULES, CONF, more_nodes=FAT_NODE)
    cluster.run("sacctmgr", "-i", "delete", "user", "bob")
    cluster.run("sacctmgr", "-i", "add", "user", "bob", "account=science", "partition=main")
    with Store.open(daemon.store, create=True) as store:
        for index, ((user, name), kinds) in enumerate(PASTS.items(), start=1):
            runs = past_runs(user, name, first_id=1_000_000 + 100 * index)
            asked = (replace(run, requested_memory_bytes=200 * GIB) for run in runs)
            add_runs(store, (replace(run, **kinds[n % len(kinds)]) for n, run in enumerate(asked)))
    with daemon.start():
        daemon.wait_until_cutting()
        yield cluster, daemon


def submit(cluster, name, *options, user="alice"):
    """The job's id, and what its user was told. It waits, so that it teaches nothing."""
    argv = ("sbatch", "--parsable", "--hold", "-J", name, *OPTIONS, *options, "--wrap=sleep 600")
    result = cluster.run(*argv, user=user)
    return result.stdout.strip(), result.stderr


def steered_to(daemon):
    job = {"name": b"assemble", "account": b"science", "memory_per_node_mib": 200 * 1024}
    return fit(daemon, dry_run=True, **job).decision.steered_to


def test_a_memory_heavy_job_runs_on_the_large_node_and_keeps_its_booking(site):
    cluster, daemon = site
    job_id, line = submit(cluster, "assemble")
    assert "booked" in line and "steered to partition fat" in line
    with Store.open(daemon.store, create=False) as store:
        decision_id = tag_of(cluster, job_id).decision_id
        changes = wait_until(lambda: changes_of(store, decision_id), "the steering to be audited")
    assert changes[0].detail == "steered to partition fat"
    assert "the site steers memory_heavy jobs to partition fat" in daemon.run("explain", job_id).stdout
    cluster.scontrol("release", job_id)
    job = cluster.wait_for(job_id, "RUNNING")
    assert (job["Partition"], job["NodeList"]) == ("fat", "fat1")
    assert tag_of(cluster, job_id).is_cut


def test_a_preferred_feature_draws_a_job_within_the_partition_that_it_named(site):
    cluster, _ = site
    for name, node in (("copy", "fat1"), ("sim", "node1")):
        job_id, _ = submit(cluster, name, "-p", "any")
        cluster.scontrol("release", job_id)
        job = cluster.wait_for(job_id, "RUNNING")
        assert (job["Partition"], job["NodeList"]) == ("any", node)


@pytest.mark.parametrize(
    "name, options, user",
    [
        ("assemble", ["-p", "main"], "alice"),
        ("assemble", ["--nodelist=node1"], "alice"),
        ("assemble", ["--mincpus=16"], "alice"),
        ("assemble", ["-c", "16"], "alice"),
        ("assemble", ["--time=2-0"], "alice"),
        ("assemble", ["--comment=jobfit=off"], "alice"),
        ("assemble", [], "bob"),  # He has an association for main alone.
        ("fickle", [], "alice"),
        ("sim", [], "alice"),  # Its rule's partition is closed to her account.
        ("copy", [], "alice"),  # No node of main has the feature.
    ],
)
def test_a_job_that_is_unsure_tied_down_or_unwelcome_is_accepted_where_it_was(site, name, options, user):
    cluster, _ = site
    job_id, line = submit(cluster, name, *options, user=user)
    job = cluster.job(job_id)
    assert (job["Partition"], job.get("Prefer", "(null)")) == ("main", "(null)")
    assert tag_of(cluster, job_id) and "steered" not in line


def test_a_partition_that_has_just_closed_costs_nobody_a_job(site):
    cluster, daemon = site
    cluster.scontrol("update", "PartitionName=fat", "State=DRAIN")
    try:
        assert cluster.job(submit(cluster, "assemble")[0])["Partition"] == "main"
        wait_until(lambda: not steered_to(daemon), "the daemon to see it closed")
    finally:
        cluster.scontrol("update", "PartitionName=fat", "State=UP")
    wait_until(lambda: steered_to(daemon) == "partition fat", "the daemon to see it open")


def test_undo_gives_back_the_memory_leaves_the_place_and_stops_new_steering(site):
    cluster, daemon = site
    job_id, _ = submit(cluster, "assemble")
    daemon.run("undo")
    try:
        job = cluster.job(job_id)
        assert (job["Partition"], job["MinMemoryNode"]) == ("fat", "200G")
        assert cluster.job(submit(cluster, "assemble")[0])["Partition"] == "main"
    finally:
        daemon.run("resume")
    cluster.scontrol("update", f"JobId={job_id}", "Partition=main", user="alice")
    assert cluster.job(job_id)["Partition"] == "main"


@pytest.mark.parametrize("mode", ["observe", "advise"])
def test_only_enforce_steers(site, mode):
    cluster, daemon = site

    def reload(wanted):
        daemon.configure({"policy.mode": wanted})
        daemon.send(signal.SIGHUP)
        daemon.wait_for(lambda status: status.mode == wanted, f"{wanted} mode")

    reload(mode)
    try:
        job_id, _ = submit(cluster, "assemble")
        assert cluster.job(job_id)["Partition"] == "main" and tag_of(cluster, job_id)
    finally:
        reload("enforce")


def test_a_rule_that_names_no_real_partition_is_refused(site):
    cluster, daemon = site
    daemon.configure({"profiles.steer.memory_heavy.partition": "fatt"})
    try:
        for command in (["serve"], ["config", "--check", daemon.config]):
            refused = daemon.run(*command, check=False)
            assert refused.returncode and "memory_heavy.partition: there is no partition" in refused.stderr
        daemon.send(signal.SIGHUP)
        wait_until(lambda: "'fatt'" in daemon.log(), "the reload to be refused")
        assert cluster.job(submit(cluster, "assemble")[0])["Partition"] == "fat"
    finally:
        daemon.configure(RULES)
