"""Runs in the guest. The site tries jobfit on two partitions, and node2 has no agent."""

import json
import re
import shutil
from pathlib import Path

import pytest

from jobfit.core.tag import TagState, find_tag
from jobfit.schedulers.slurm.setup.plugin_files import write_plugin_files
from jobfit.settings import load_settings
from jobfit.units import MIB
from testbed import guest
from testbed.agent import PrivateAgent
from testbed.daemon import PrivateDaemon
from testbed.past import ASKED_MIB, OPTIONS, teach
from testbed.slurm import PrivateSlurm, hog
from testbed.slurm_conf import BOOKING_CONF, CGROUP_CONF_TEXT, CGROUPS_CONF, NODE
from tests.support.booked_jobs import ended, go, grow, has_waited, is_closed, log_of, reached, tag_state, wait

CASES = sorted(path.name for path in Path(__file__).with_name("cases").glob("*.sh"))
# Filling memory is slow under emulation, so what must fill a node or a request has a small one.
SMALL_MIB = 1000
SMALL = (f"--mem={SMALL_MIB}", "--partition=small")
CONF = (
    *BOOKING_CONF,
    *CGROUPS_CONF,
    f"NodeName={NODE} NodeAddr=127.0.0.1 CPUs=16 RealMemory={ASKED_MIB}",
    f"PartitionName=main Nodes={NODE} Default=YES",
    "PartitionName=other Nodes=node2",
    "PartitionName=small Nodes=node3",
)
SETTINGS = {
    "policy.mode": "enforce",
    "plugin.deadline_milliseconds": 5000,
    "daemon.accounting_seconds": 20,
    "daemon.refit_seconds": 20,
    "agent.heartbeat_seconds": 30,
}


@pytest.fixture(scope="module")
def cluster():
    guest.prepare_cgroups()
    sizes = {"node2": ASKED_MIB, "node3": SMALL_MIB}
    cluster = PrivateSlurm(
        CONF, more_nodes={node: f"CPUs=16 RealMemory={mib}" for node, mib in sizes.items()}
    )
    cluster.write("cgroup.conf", CGROUP_CONF_TEXT)
    cluster.jobfit = daemon = PrivateDaemon.beside(cluster, SETTINGS)
    cluster.agents = agents = [PrivateAgent(cluster, node) for node in (NODE, "node3")]
    teach(daemon, [("alice", name) for name in (*CASES, "side", "over")])
    small = [("alice", name) for name in ("beyond", "patient", "steady", "grower", "evicted")]
    teach(daemon, small, first_id=2_000_000, asked_mib=SMALL_MIB)
    with cluster:
        give_own_files(cluster, "slurmd-node2")
        agents[0].run("setup", "--apply")
        for slurmd in ("slurmd", "slurmd-node3"):
            cluster.restart(slurmd)
        with agents[0].start(), agents[1].start(), daemon.start(wait=False):
            wait(lambda: would_book(daemon), "the daemon to book", 1000)
            yield cluster


@pytest.fixture(autouse=True)
def logs(cluster):
    yield
    print(*(agent.log()[-2000:] for agent in cluster.agents), cluster.jobfit.log()[-2000:])
    cluster.cancel_all()


def give_own_files(cluster, slurmd):
    """The nodes share one folder here, and this one is to keep the site's cgroup.conf."""
    folder, shared_env = cluster.make_folder(slurmd), cluster.env
    for name in ("slurm.conf", "cgroup.conf", "cli_filter.lua"):
        shutil.copy(cluster.folder / name, folder)
    cluster.env = shared_env | {"SLURM_CONF": str(folder / "slurm.conf")}
    cluster.restart(slurmd)
    cluster.env = shared_env


def would_book(daemon):
    status = daemon.wait_for(lambda _: True, "the daemon to answer") if daemon.socket.exists() else None
    return status and status.ready and all(hold.rule == "no_agent" for hold in status.holds)


def submit(cluster, name, script, *options):
    return cluster.sbatch(*OPTIONS, f"--job-name={name}", *options, script=script, user="alice")


def booked_mib(job):
    return find_tag(job["AdminComment"]).held_unit_bytes // MIB


def outcome(job):
    return job["JobState"], job["Restarts"]


def test_jobs_whose_requests_sum_to_twice_the_node_run_side_by_side(cluster):
    jobs = [submit(cluster, "side", grow(f"side{number}", 80)) for number in (1, 2)]
    for number in (1, 2):
        reached(cluster, f"side{number}.80")
    go(cluster, "side1.80", "side2.80")
    assert [outcome(ended(cluster, job_id)) for job_id in jobs] == [("COMPLETED", "0")] * 2


def test_a_job_goes_over_its_booking_and_completes_in_one_run(cluster):
    job_id = submit(cluster, "over", f"{hog(900, 0)} && echo $SLURM_MEM_PER_NODE")
    job = ended(cluster, job_id)
    assert booked_mib(job) < 600
    assert (*outcome(job), log_of(cluster, job_id)) == ("COMPLETED", "0", f"{ASKED_MIB}\n")


def test_a_job_over_its_request_is_killed(cluster):
    job = ended(cluster, submit(cluster, "beyond", f"exec {hog(SMALL_MIB + 100, 0)}", *SMALL))
    assert booked_mib(job) < 600
    assert (*outcome(job), tag_state(job)) == ("OUT_OF_MEMORY", "0", TagState.CUT)


def test_a_partition_with_no_agent_keeps_its_requests_and_slurms_own_limits(cluster):
    job = ended(cluster, submit(cluster, "side", "true", "--partition=other"))
    assert (job["MinMemoryNode"], job["JobState"]) == (f"{ASKED_MIB}M", "COMPLETED")
    job = ended(cluster, cluster.sbatch("--mem=100", "-pother", script=f"exec {hog(300, 0)}", user="bob"))
    assert job["JobState"] == "OUT_OF_MEMORY"


def test_the_doctor_rehearses_a_job_over_its_booking(cluster):
    checks = json.loads(cluster.jobfit.run("doctor", "--rehearse", "--json", check=False).stdout)["checks"]
    (rehearsal,) = (check for check in checks if check["name"] == "rehearsal")
    assert rehearsal["verdict"] == "ok", rehearsal


def case_folder(cluster, name):
    folder = cluster.work / name
    shutil.copytree(Path(__file__).with_name("cases"), folder)
    (folder / "inbox").mkdir()
    for path in (folder / "inbox/item", folder / "task.input"):
        path.touch()
    cluster.run("chown", "-R", "alice", folder)
    return folder


def test_every_case_ends_as_it_does_with_jobfit_off(cluster):
    def run(case, suffix, *options):
        folder = case_folder(cluster, f"{case}-{suffix}")
        argv = ("env", "-C", folder, "sbatch", "--parsable", *OPTIONS, "--output=log", *options, case)
        return folder, cluster.run(*argv, user="alice").stdout.strip()

    def result(folder, job_id):
        job = ended(cluster, job_id)
        files = {
            str(path.relative_to(folder)).replace(f"_{job_id}", "_ID"): path.is_file() and path.read_text()
            for path in folder.rglob("*")
        }
        # Slurm's own lines tell of the killed step in an order and number of their own.
        files["log"] = re.sub(r"(?m)^(srun|slurmstepd|\[[\d:T.-]+\]).*\n", "", files["log"])
        return *outcome(job), job["ExitCode"], files

    booked = {}
    for some in (CASES[:4], CASES[4:]):  # So that the node has memory to spare.
        jobs = {case: run(case, "booked") for case in some}
        booked |= {case: result(*job) for case, job in jobs.items()}
        assert all(booked_mib(cluster.job(job_id)) < 600 for _, job_id in jobs.values())
    jobs = {case: run(case, "off", "--comment=jobfit=off", "--partition=other") for case in CASES}
    assert booked == {case: result(*job) for case, job in jobs.items()}
    assert booked["skip.sh"][-1]["skip.result"] == "row1\nrow2\nrow3\n"
    assert booked["called.sh"][-1]["log"] == f"told {ASKED_MIB} MiB\nstep done\n"
    assert booked["moved.sh"][:3] == ("FAILED", "0", "3:0")


def shortage(cluster, name):
    """bob's job fills most of the node. Then alice's, booked low, wants more than is left."""
    options = ("--mem=650", "-psmall", "--comment=jobfit=off")
    lender = cluster.sbatch(*options, script=grow(f"{name}-lender", 600), user="bob")
    reached(cluster, f"{name}-lender.600")
    borrower = submit(cluster, name, f"{hog(700, 0)}; echo finished", *SMALL)
    wait(lambda: has_waited(cluster, borrower), "the borrower to wait")
    return lender, borrower


def test_a_shortage_is_resolved_by_waiting(cluster):
    lender, borrower = shortage(cluster, "patient")
    wait(lambda: is_closed(cluster, "node3"), "the node to close")
    go(cluster, "patient-lender.600")
    assert [outcome(ended(cluster, job_id)) for job_id in (lender, borrower)] == [("COMPLETED", "0")] * 2
    assert log_of(cluster, borrower) == "finished\n"
    assert cluster.job(borrower)["TimeLimit"] > "01:00:00"
    wait(lambda: not is_closed(cluster, "node3"), "the node to open")


def test_a_job_waits_for_a_steady_one_that_is_overdrawn_too(cluster):
    grower = submit(cluster, "grower", grow("grower", 10, 700), *SMALL)
    reached(cluster, "grower.10")
    steady = submit(cluster, "steady", grow("steady", 600), *SMALL)
    reached(cluster, "steady.600")
    go(cluster, "grower.10", "grower.700")
    wait(lambda: has_waited(cluster, grower), "the growing job to wait")
    go(cluster, "steady.600")
    jobs = [ended(cluster, job_id) for job_id in (steady, grower)]
    assert [outcome(job) for job in jobs] == [("COMPLETED", "0")] * 2
    assert all(booked_mib(job) < 400 for job in jobs)


def shorten_waits(cluster):
    """Only now, since on a slow machine the job that is to wait might otherwise be evicted."""
    agent = cluster.agents[1]
    starts = agent.log().count("guarding")
    cluster.jobfit.configure({"agent.max_wait_seconds": 10})
    write_plugin_files(cluster.folder, load_settings(cluster.jobfit.config))
    wait(lambda: agent.log().count("guarding") > starts, "the agent to read its settings")


def test_a_shortage_is_resolved_by_an_eviction_that_touches_no_other_job(cluster):
    shorten_waits(cluster)
    lender, borrower = shortage(cluster, "evicted")
    job = ended(cluster, borrower)
    assert (*outcome(job), tag_state(job)) == ("OUT_OF_MEMORY", "0", TagState.EVICTED)
    assert "jobfit: out of memory: evicted" in log_of(cluster, borrower)
    assert "finished" not in log_of(cluster, borrower)
    go(cluster, "evicted-lender.600")
    assert (*outcome(ended(cluster, lender)), log_of(cluster, lender)) == ("COMPLETED", "0", "")

    wait(lambda: "evicted" in cluster.jobfit.run("audit").stdout.lower(), "the daemon to hear of it")
    next_try = submit(cluster, "evicted", "true", *SMALL)
    assert ended(cluster, next_try)["MinMemoryNode"] == f"{SMALL_MIB}M"
    explained = cluster.jobfit.run("explain", borrower).stdout.lower()
    assert "evicted" in explained and "for memory" in explained
