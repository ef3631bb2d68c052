"""Runs in the guest, on a Slurm that can shrink a running job. The tests answer in the daemon's place."""

import pytest

from testbed import guest
from testbed.agent import PrivateAgent
from testbed.slurm import PrivateSlurm, hog
from testbed.slurm_conf import BOOKING_CONF, CGROUP_CONF_TEXT, CGROUPS_CONF, NODE
from tests.support.booked_jobs import ended, go, grow, log_of, reached, wait, write_node_files
from tests.support.rebooked_jobs import keep, pause, rebook

NODES = f"NodeName={NODE} NodeAddr=127.0.0.1 CPUs=16 RealMemory=1200"
HERE = f"--nodelist={NODE}"


@pytest.fixture(scope="module")
def cluster():
    guest.prepare_cgroups()
    more_nodes = {"node2": "CPUs=16 RealMemory=1200"}
    cluster = PrivateSlurm((*BOOKING_CONF, *CGROUPS_CONF, NODES), accounting=False, more_nodes=more_nodes)
    cluster.write("cgroup.conf", f"{CGROUP_CONF_TEXT}AllowedRAMSpace=105\nAllowedSwapSpace=20\n")
    write_node_files(cluster, heartbeat_seconds=30, rebook_after_seconds=30)
    cluster.agents = [PrivateAgent(cluster, node) for node in (NODE, "node2")]
    with cluster:
        cluster.agents[0].run("setup", "--apply")
        for slurmd in ("slurmd", "slurmd-node2"):
            cluster.restart(slurmd)
        with cluster.agents[0].start(), cluster.agents[1].start():
            yield cluster


@pytest.fixture(autouse=True)
def logs(cluster):
    yield
    print(*(agent.log()[-2000:] for agent in cluster.agents), cluster.log()[-3000:])
    cluster.cancel_all()


def views(cluster, job_id):
    """What the job saw of its memory before its rebooking, and after."""
    assert ended(cluster, job_id)["JobState"] == "COMPLETED", log_of(cluster, job_id)
    return log_of(cluster, job_id).split("---\n")


def test_a_waiting_job_starts_and_the_rebooked_one_grows_and_starts_steps_as_before(cluster):
    view = cluster.folder / "view"
    look = f"{view}; srun {view}; srun --mem=700 {view}"
    script = f"set -e; {look}; echo ---; {grow('long', 50, 450)}; {look}; srun {hog(400, 0)}"
    long = keep(cluster, script, "n900", HERE)
    reached(cluster, "long.50")
    waiting = cluster.sbatch("--mem=800", HERE, script=grow("waiting", 20), user="bob")
    assert cluster.job(waiting)["JobState"] == "PENDING"
    rebook(cluster, long, 150, seconds=500)
    reached(cluster, "waiting.20")
    go(cluster, "long.50")
    reached(cluster, "long.450")
    go(cluster, "long.450")
    before, after = views(cluster, long)
    assert after == before
    assert (cluster.job(long)["MinMemoryNode"], cluster.job(waiting)["JobState"]) == ("150M", "RUNNING")


def test_a_step_on_two_nodes_with_memory_per_cpu_grows_after_its_rebooking(cluster):
    look = f"srun -l {cluster.folder / 'view'} | sort -s -k1,1"
    step = grow("wide$SLURM_NODEID", 20, 300)
    cluster.write("step", f"#!/bin/sh\n{step}\n", 0o755)
    script = f"set -e; {look}; echo ---; srun {cluster.folder / 'step'}; {look}"
    job_id = keep(cluster, script, "c400", "--nodes=2", "--cpus-per-task=2")
    for node in "01":
        reached(cluster, f"wide{node}.20")
    rebook(cluster, job_id, 50, 100, seconds=500)
    for node in "01":
        go(cluster, f"wide{node}.20", f"wide{node}.300")
    before, after = views(cluster, job_id)
    assert after == before


def test_a_size_that_its_owner_lowers_becomes_its_limit(cluster):
    job_id = keep(cluster, f"{pause('own')}; exec {hog(400, 0)}", "n900", HERE)
    reached(cluster, "own")
    cluster.scontrol("update", f"JobId={job_id}", "MinMemoryNode=200", user="alice")
    wait(lambda: cluster.job(job_id)["JobState"] == "RUNNING", "the resize")
    go(cluster, "own")
    assert ended(cluster, job_id)["JobState"] == "OUT_OF_MEMORY"
