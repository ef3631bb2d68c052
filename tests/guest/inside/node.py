"""Runs in a guest of 1,700 MiB, which the overdrafts on one node can really use up."""

import os
import shutil
import signal
import sys
import time
from pathlib import Path
from unittest import mock

import pytest

from jobfit.agent.sampling.sampler import Sampler
from jobfit.agent.slurm.config import load_config
from jobfit.agent.slurm.sampled_jobs import SampledJobs
from jobfit.core.tag import TagState
from testbed import guest
from testbed.agent import PrivateAgent
from testbed.sampling import Samples
from testbed.slurm import PrivateSlurm, hog, slurm_version
from testbed.slurm_conf import CGROUP_CONF_TEXT, CGROUPS_CONF, NODE
from tests.support.booked_jobs import (
    NODE_CONF,
    book,
    ended,
    go,
    grow,
    has_waited,
    is_closed,
    log_of,
    reached,
    tag_state,
    wait,
    write_node_files,
)

NODES = f"NodeName={NODE} NodeAddr=127.0.0.1 CPUs=16 RealMemory=1000"
# The site has allowances of its own.
SITE_CGROUP_CONF = f"{CGROUP_CONF_TEXT}AllowedRAMSpace=105\nAllowedSwapSpace=20\n"
HERE, BOTH = f"--nodelist={NODE}", "--nodes=2"
JVM = "java -Xint -Xshare:auto -XX:+UseSerialGC -XX:+PrintFlagsFinal -version 2>&1 | grep ' MaxHeapSize'"


def views(cluster):
    """Scripts, each with its request, its booking and its other options."""
    view = cluster.folder / "view"
    steps = f"{view}; srun {view}; srun --mem=700 {view}; srun --export=NONE --mem-per-cpu=333 {view}; {JVM}"
    return {
        "per node": (steps, "n900", 137, HERE),
        "per CPU": (f"{view}; srun {view}; srun --mem=555 {view}", "c400", 70, HERE, "--cpus-per-task=2"),
        "two nodes": (f"srun -l {view} | sort -s -k1,1", "n800", 150, BOTH),
    }


def as_requested(cluster, script, request, _, *options):
    memory = f"--mem{'-per-cpu' if request[0] == 'c' else ''}={request[1:]}"
    return cluster.sbatch(memory, *options, script=script, user="alice")


def seen_by(cluster, job_id):
    assert ended(cluster, job_id)["JobState"] == "COMPLETED", log_of(cluster, job_id)
    return log_of(cluster, job_id)


@pytest.fixture(scope="module")
def cluster():
    guest.prepare_cgroups()
    more_nodes = {"node2": "CPUs=16 RealMemory=1000"}
    cluster = PrivateSlurm((*NODE_CONF, *CGROUPS_CONF, NODES), accounting=False, more_nodes=more_nodes)
    cluster.write("cgroup.conf", SITE_CGROUP_CONF)
    write_node_files(cluster, heartbeat_seconds=15, max_wait_seconds=600)
    with cluster:
        jobs = {name: as_requested(cluster, *job) for name, job in views(cluster).items()}
        cluster.without_jobfit = {name: seen_by(cluster, job_id) for name, job_id in jobs.items()}
        cluster.agents = [PrivateAgent(cluster, node) for node in (NODE, "node2")]
        cluster.agents[0].run("setup", "--apply")
        cluster.agents[0].start()
        cluster.state_before_restart = cluster.agents[0].heartbeat().state
        cluster.agents[0].stop()
        for slurmd in ("slurmd", "slurmd-node2"):
            cluster.restart(slurmd)
        with cluster.agents[0].start(), cluster.agents[1].start():
            yield cluster


@pytest.fixture(autouse=True)
def agent(cluster):
    starts = [len(agent.log()) for agent in cluster.agents]
    yield cluster.agents[0]
    print(*(agent.log()[start:] for agent, start in zip(cluster.agents, starts, strict=True)))
    cluster.cancel_all()


def cgroup_of(job_id, cluster, node=NODE):
    name = f"job_{job_id}"
    if slurm_version() >= (26, 5):
        name = cluster.run("squeue", "-h", "-j", job_id, "-O", "SLUID").stdout.strip()
    return Path(f"/sys/fs/cgroup/system.slice/{node}_slurmstepd.scope/{name}")


def kernel_kills():
    return int(Path("/proc/vmstat").read_text().partition("\noom_kill ")[2].split()[0])


def test_a_node_is_not_trusted_until_slurmd_has_read_the_change(cluster, agent):
    assert (cluster.state_before_restart, agent.heartbeat().state) == ("old_slurmd", "cgroups")


def test_a_booked_job_sees_what_it_did_without_jobfit(cluster):
    jobs = {name: book(cluster, *job) for name, job in views(cluster).items()}
    assert {name: seen_by(cluster, job_id) for name, job_id in jobs.items()} == cluster.without_jobfit
    assert f"rss={700 * 1024} " in cluster.without_jobfit["per node"]
    assert f"\n{945 * 2**20} " in cluster.without_jobfit["per node"]


def test_a_job_with_no_tag_gets_the_limits_that_slurm_gave(cluster):
    jobs = {name: as_requested(cluster, *job) for name, job in views(cluster).items()}
    assert {name: seen_by(cluster, job_id) for name, job_id in jobs.items()} == cluster.without_jobfit


def test_dask_sizes_itself_by_the_request(cluster):
    # Only this one of Dask's modules, since all of them would take a minute here.
    system = next(Path(sys.prefix).glob("lib/*/site-packages/distributed/system.py"))
    program = f'import runpy; print(runpy.run_path("{system}")["MEMORY_LIMIT"] >> 20)'
    job_id = book(cluster, f"{sys.executable} -c '{program}'", "n900", 200, HERE, user=None)
    assert seen_by(cluster, job_id) == "900\n"


def test_a_step_starts_while_the_job_is_over_its_booking(cluster):
    script = f"{grow('held', 400)} & until [ -e held.400 ]; do sleep 1; done; srun {hog(300, 0)} && echo done"
    job_id = book(cluster, f"{script}; touch stepped; wait", "n900", 150, HERE)
    reached(cluster, "stepped")

    # The sampler reads the job's cgroup, and finds the step's spike although it has never seen it.
    samples = Samples()
    with mock.patch.dict(os.environ, cluster.env):
        sampler = Sampler(SampledJobs(load_config(NODE)), samples, 60)
    wait(lambda: sampler.look(True) or "io_bytes" in samples[-1][2][job_id], "a sample")
    readings = samples[-1][2][job_id]
    print(readings)
    assert 400 << 20 < readings["memory_bytes"] < 480 << 20
    assert 680 << 20 < readings["peak_memory_bytes"] < 800 << 20
    assert readings["cpu_seconds"] > 0
    assert {"page_cache_bytes", "cpu_stall_seconds", "io_stall_seconds", "spin_seconds"} <= readings.keys()
    go(cluster, "held.400")
    assert seen_by(cluster, job_id) == "done\n"


def test_a_forged_request_gets_no_memory(cluster, agent):
    forged = "SLURM_JOBFIT_BOOKING=$SLURM_JOB_ID:n900:150 srun --mem=0"
    job_id = book(cluster, f"{forged} {hog(400, 0)} || exec {hog(400, 0)}", "n900", 150, HERE, tag="")
    assert ended(cluster, job_id)["JobState"] == "OUT_OF_MEMORY"
    assert f"job {job_id} claimed" in agent.log() or "does not bear out" in agent.log()


def test_a_session_adopted_on_a_node_with_no_step_may_use_the_request(cluster):
    prefix = Path(shutil.which("slurmd")).parents[1]
    place = guest.PAM_PACKAGE if prefix == Path("/usr") else prefix
    module, library = (next(place.rglob(name)) for name in ("pam_slurm_adopt.so", "libslurm.so.*"))
    pam = cluster.make_folder("pam")
    (pam / "sshd").write_text(f"account required {module} nodename=node2\n")
    job_id = book(cluster, grow("ssh", 1), "n800", 150, BOTH)
    reached(cluster, "ssh.1")
    limit = cgroup_of(job_id, cluster, "node2") / "memory.max"
    wait(lambda: int(limit.read_text()) == 840 * 2**20, "node2 to look the job up")
    session = (
        f"{cluster.folder}/view; {hog(400, 0)} && srun --jobid={job_id} -N1 --overlap --mem=700 echo done"
    )
    argv = (sys.executable, Path(__file__).with_name("adopt.py"), pam, "alice", "/bin/sh", "-c", session)
    printed = cluster.run(*argv, env={"LD_LIBRARY_PATH": str(library.parent)})
    own, step, job, done = printed.stdout.splitlines()
    assert (step.split()[0], job.split()[0], done) == (str(840 * 2**20), str(840 * 2**20), "done")
    assert f"rss={800 * 1024} " in own or "rss=unlimited" in own  # Older releases set none.


def test_page_cache_is_no_overdraft_and_tmpfs_is(cluster, agent):
    def overdraft_mib():
        agent.stop()
        return agent.start().heartbeat().overdraft_mib

    fill = "dd if=/dev/zero bs=1M count=300 conv=fsync status=none of="
    script = f"{fill}/tmp/disk/cached; {grow('cache', 1)}; {fill}/dev/shm/held; {grow('tmpfs', 1)}"
    job_id = book(cluster, f"{script}; rm /dev/shm/held /tmp/disk/cached", "n900", 100, HERE)
    reached(cluster, "cache.1")
    assert int((cgroup_of(job_id, cluster) / "memory.current").read_text()) > 300 * 2**20
    assert overdraft_mib() == 0
    go(cluster, "cache.1")
    reached(cluster, "tmpfs.1")
    assert 200 <= overdraft_mib() < 250
    go(cluster, "tmpfs.1")
    seen_by(cluster, job_id)


def test_a_job_that_allocates_at_full_speed_is_held_with_the_agent_hung(cluster, agent):
    kills = kernel_kills()
    lender = cluster.sbatch("--mem=650", HERE, script=grow("lender", 600), user="bob")
    reached(cluster, "lender.600")
    script = f"{grow('fast', 1)}; {hog(850, 0)}; echo finished"
    borrower = book(cluster, script, "n900", 150, HERE)
    reached(cluster, "fast.1")
    high = cgroup_of(borrower, cluster) / "step_batch/user/memory.high"
    wait(lambda: 150 * 2**20 < int(high.read_text()) < 400 * 2**20, "its allowance")
    agent.send(signal.SIGSTOP)
    go(cluster, "fast.1")
    time.sleep(12)
    agent.send(signal.SIGCONT)
    wait(lambda: has_waited(cluster, borrower) and is_closed(cluster, NODE), "the borrower to wait")
    agent.stop(signal.SIGKILL)  # Nor does a restart let it loose.
    agent.start()
    assert log_of(cluster, borrower) == ""
    go(cluster, "lender.600")
    assert (seen_by(cluster, lender), seen_by(cluster, borrower)) == ("", "finished\n")
    assert kernel_kills() == kills
    wait(lambda: not is_closed(cluster, NODE), "the node to open")


def test_with_the_agent_dead_the_kernel_kills_the_borrower_and_not_the_largest(cluster, agent):
    lender = cluster.sbatch("--mem=850", HERE, script=grow("large", 1, 550), user="bob")
    borrower = book(cluster, f"exec {grow('small', 1, 250)}", "n900", 100, HERE)
    for mark in ("large.1", "small.1"):
        reached(cluster, mark)
    agent.stop(signal.SIGKILL)
    go(cluster, "small.1")
    reached(cluster, "small.250")
    go(cluster, "large.1")
    reached(cluster, "large.550")
    # This calls the OOM killer, and spares the minutes of thrashing that would come before it here.
    Path("/proc/sysrq-trigger").write_text("f")
    assert ended(cluster, borrower)["JobState"] == "OUT_OF_MEMORY"
    go(cluster, "large.550")
    seen_by(cluster, lender)
    agent.start()


def test_a_lender_takes_its_memory_back_and_only_the_borrower_ends(cluster):
    lender = cluster.sbatch("--mem=800", HERE, script=grow("owner", 1, 780), user="bob")
    modest = book(cluster, grow("modest", 20), "n500", 80, HERE)
    borrower = book(cluster, f"{grow('guest', 650)}; echo carried on", "n900", 100, HERE)
    for mark in ("owner.1", "modest.20", "guest.650"):
        reached(cluster, mark)
    go(cluster, "owner.1")
    reached(cluster, "owner.780")
    assert ended(cluster, borrower)["JobState"] == "OUT_OF_MEMORY"
    assert "carried on" not in log_of(cluster, borrower)
    assert "jobfit: out of memory" in log_of(cluster, borrower)
    go(cluster, "owner.780", "modest.20")
    assert (seen_by(cluster, lender), seen_by(cluster, modest)) == ("", "")
    wait(lambda: not is_closed(cluster, NODE), "the node to open")


def test_a_job_evicted_on_its_second_node_ends_as_out_of_memory(cluster):
    lender = cluster.sbatch("--mem=700", "--nodelist=node2", script=grow("other", 600), user="bob")
    reached(cluster, "other.600")
    borrower = book(cluster, f"srun -N1 -n1 -w node2 {hog(700, 100)}; echo carried on", "n900", 100, BOTH)
    job = ended(cluster, borrower)
    assert (job["JobState"], tag_state(job)) == ("OUT_OF_MEMORY", TagState.EVICTED)
    assert "jobfit: out of memory: evicted because node2" in log_of(cluster, borrower)
    assert "carried on" not in log_of(cluster, borrower)
    go(cluster, "other.600")
    seen_by(cluster, lender)
    wait(lambda: not is_closed(cluster, "node2"), "the node to open")


def test_removing_the_agent_puts_slurms_own_limits_back(cluster, agent):
    running = book(cluster, grow("last", 1), "n900", 100, HERE)
    reached(cluster, "last.1")
    refused = agent.run("remove", "--apply", check=False)
    assert (refused.returncode, "booked jobs still run" in refused.stderr) == (3, True)
    go(cluster, "last.1")
    seen_by(cluster, running)
    agent.stop()
    assert "restart slurmd" in agent.run("remove", "--apply").stdout
    assert (cluster.folder / "cgroup.conf").read_text() == SITE_CGROUP_CONF
    assert agent.heartbeat() is None
    cluster.restart("slurmd")
    job_id = as_requested(cluster, *views(cluster)["per node"])
    assert seen_by(cluster, job_id) == cluster.without_jobfit["per node"]
    too_large = cluster.sbatch("--mem=100", HERE, script=f"exec {hog(400, 0)}", user="alice")
    assert ended(cluster, too_large)["JobState"] == "OUT_OF_MEMORY"
