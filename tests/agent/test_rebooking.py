"""The agent's part in rebooking, on a real Slurm. tests/guest has it under cgroups."""

import signal
import time

import pytest

from jobfit.core.tag import find_tag
from testbed.agent import PrivateAgent
from testbed.slurm_conf import BOOKING_CONF, NODE
from tests.support.booked_jobs import ended, go, log_of, reached, wait, write_node_files
from tests.support.rebooked_jobs import SKIP_REASON, can_shrink_jobs, keep, notes_of, offer, pause, rebook

SHOW = """sh -c 'echo "node=${SLURM_MEM_PER_NODE-} cpu=${SLURM_MEM_PER_CPU-}"'"""


@pytest.fixture(scope="module")
def cluster(start_slurm):
    if not can_shrink_jobs():
        pytest.skip(SKIP_REASON)
    cluster = start_slurm(
        (*BOOKING_CONF, "PrologFlags=Contain"),
        accounting=False,
        more_nodes={"node2": "CPUs=16 RealMemory=8000"},
        prepare=lambda new: write_node_files(new, rebook_after_seconds=4),
    )
    cluster.agents = [start_slurm.keep(PrivateAgent(cluster, node)).start() for node in (NODE, "node2")]
    return cluster


@pytest.fixture(autouse=True)
def logs(cluster):
    yield
    print(*(agent.log()[-3000:] for agent in cluster.agents), cluster.log()[-3000:])
    cluster.cancel_all()
    for mark in cluster.work.iterdir():
        mark.unlink()


def finish(cluster, job_id, *marks):
    go(cluster, *marks)
    assert ended(cluster, job_id)["JobState"] == "COMPLETED", log_of(cluster, job_id)
    return log_of(cluster, job_id).splitlines()


@pytest.mark.parametrize("options", [(), ("--stepmgr",)])
def test_later_steps_may_ask_for_the_whole_request_and_no_more(cluster, options):
    side_by_side = " ".join(f"srun --exact -n1 --mem=500 {pause(name)} &" for name in ("left", "right"))
    script = f"""set -e
        srun -n1 {pause("whole")}
        srun -n1 {SHOW}
        srun -n1 --mem=1000 true
        srun -n1 --mem=1100 true 2>/dev/null || echo refused
        {side_by_side} wait"""
    job_id = keep(cluster, script, "n1000", "-N1", "-n2", *options)
    reached(cluster, "whole")
    rebook(cluster, job_id, 200)
    assert cluster.job(job_id)["MinMemoryNode"] == "200M"
    from_outside = ("srun", f"--jobid={job_id}", "--overlap", "-n1", "--mem=900", "true")
    cluster.run(*from_outside, user="alice")
    go(cluster, "whole")
    reached(cluster, "left")
    reached(cluster, "right")
    assert finish(cluster, job_id, "left", "right") == ["node=1000 cpu=", "refused"]


def test_a_job_with_memory_per_cpu_keeps_it_in_its_steps(cluster):
    script = (
        f"set -e; {pause('cpu')}; srun -n4 true; srun -n1 {SHOW}; srun -n1 --mem=1000 srun --overlap true"
    )
    job_id = keep(cluster, script, "c500", "-N1", "-n4")
    rebook(cluster, job_id, 125, 500)
    job = cluster.job(job_id)
    assert (job["MinMemoryNode"], str(find_tag(job["AdminComment"])).split(":")[2:4]) == (
        "500M",
        ["c500", "125"],
    )
    assert finish(cluster, job_id, "cpu") == ["node= cpu=500"]


def test_no_step_is_refused_while_the_memory_changes(cluster):
    """The job starts a step as soon as the agent has begun."""
    mark = cluster.folder / f"agent/{NODE}.rebooked/$SLURM_JOB_ID"
    script = (
        f"set -e; until [ -e {mark} ]; do sleep 0.02; done; sleep 0.3; srun true; srun true; {pause('race')}"
    )
    job_id = keep(cluster, script, "n1000", f"--nodelist={NODE}")
    rebook(cluster, job_id, 200)
    assert finish(cluster, job_id, "race") == []


def test_a_job_is_left_alone_while_a_step_has_a_part_of_its_memory(cluster):
    job_id = keep(cluster, f"srun --mem=300 {pause('part')}; {pause('after')}", "n1000", f"--nodelist={NODE}")
    reached(cluster, "part")
    wait(lambda: offer(cluster, job_id, 400) and "only a part" in cluster.agents[0].log(), "a refusal")
    assert cluster.job(job_id)["MinMemoryNode"] == "1000M"
    wait(lambda: not notes_of(cluster, job_id).rebook, "the offer to lapse")
    go(cluster, "part")
    rebook(cluster, job_id, 400)


def test_a_job_of_two_nodes_is_rebooked_only_once_both_agents_have_measured_it(cluster):
    cluster.agents[1].stop(signal.SIGKILL)
    job_id = keep(cluster, f"set -e; {pause('wide')}; srun --mem=1000 {SHOW}", "n1000", "-N2")
    assert wait(lambda: notes_of(cluster, job_id).peak, "a measurement").node_mask == 1
    cluster.scontrol("requeue", job_id)
    cluster.agents[1].start()
    rebook(cluster, job_id, 200)
    assert finish(cluster, job_id, "wide") == ["node=1000 cpu="] * 2


def test_an_agent_that_dies_between_the_memory_and_the_tag_finishes_at_its_restart(cluster):
    agent = cluster.agents[0]
    job_id = keep(cluster, f"{pause('crash')}; srun --mem=1000 {SHOW}", "n1000", f"--nodelist={NODE}")
    deadline = time.monotonic() + 300
    while offer(cluster, job_id, 200)["MinMemoryNode"] != "200M":
        assert time.monotonic() < deadline
        time.sleep(0.2)
    agent.stop(signal.SIGKILL)
    agent.start()
    rebook(cluster, job_id, 200)
    assert finish(cluster, job_id, "crash") == ["node=1000 cpu="]
