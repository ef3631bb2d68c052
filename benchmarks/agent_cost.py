"""Goals: the agent adds under 30 ms to a step, and with 128 jobs takes under 1% of a core and 80 MiB,
with all sources of samples on and eight stand-in GPUs. With --no-sampling, under 0.5% and 50 MiB.
The 1,000 nodes of one job do not call the controller at once.

Steps start in turns on two real clusters, one with the TaskProlog, the cli_filter and the agent. Here it
goes by processes.
"""

import argparse
import asyncio
import json
import logging
import os
import re
import statistics
import subprocess
import time
from collections import Counter
from pathlib import Path

from jobfit.agent.jobs import Booking, Job
from jobfit.agent.kernel import read_process
from jobfit.agent.slurm.config import load_config
from jobfit.agent.slurm.node import SlurmNode
from testbed.agent import PrivateAgent
from testbed.isolation import isolate
from testbed.sampling import Programs, build_nvml, set_gpus
from testbed.slurm import PrivateSlurm
from testbed.slurm_conf import NODE
from tests.support.booked_jobs import NODE_CONF, book, wait, write_node_files

JOBS = 128
# Their requests are four times the node, so each has an allowance to be kept.
FULL_NODE = f"NodeName={NODE} NodeAddr=127.0.0.1 CPUs={JOBS} RealMemory={JOBS * 250}"
# It times one step, to its first instruction, for each line that it is sent.
STEPPER = """
while read -r _; do
    before=$(date +%s%N)
    echo $(($(srun date +%s%N) - before))
done <>{0}.in >{0}.out
"""


def make_cluster(has_jobfit, has_sampling=False):
    conf = [FULL_NODE, *(NODE_CONF if has_jobfit else NODE_CONF[-1:])]
    # Slurm's own sampling would take the CPU that is being measured.
    cluster = PrivateSlurm([*conf, "JobAcctGatherFrequency=task=0"], accounting=False)
    # Nothing listens there, so the samples are signed, and kept.
    write_node_files(cluster, heartbeat_seconds=60, server="127.0.0.1:1" if has_sampling else "")
    cluster.env |= build_nvml(cluster.folder)
    set_gpus(cluster.folder, *["busy 0"] * 8)
    return cluster


def step_milliseconds(cluster, has_jobfit):
    """Gives the time of another step whenever it is asked."""
    pipes = cluster.work / "steps"
    subprocess.run(["mkfifo", "-m666", f"{pipes}.in", f"{pipes}.out"], check=True)
    script = STEPPER.format(pipes)
    _ = book(cluster, script) if has_jobfit else cluster.sbatch("--mem=1000", script=script, user="alice")
    with Path(f"{pipes}.out").open() as times, Path(f"{pipes}.in").open("w") as orders:
        while True:
            print(file=orders, flush=True)
            yield int(times.readline()) / 1e6


def steady_cost(cluster, agent, seconds):
    def cpu_seconds():
        stats = (Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split() for pid in pids)
        return sum(int(ticks) for stat in stats for ticks in stat[11:15]) / os.sysconf("SC_CLK_TCK")

    cluster.cancel_all()
    for number in range(JOBS):
        book(cluster, f"echo $$ >up{number}; sleep 9999")
    wait(lambda: len(list(cluster.work.glob("up*"))) == JOBS, "the jobs to start", 900)
    time.sleep(30)
    finder = Programs(cluster.work)
    finder.pids = {"agent": agent.process.pid}
    # The guard, the fallback and the sampler's two, but no command that has just been run.
    pids = finder()[0].descendants
    pids = [pid for pid in pids if read_process(pid).name == read_process(pids[0]).name]
    set_gpus(cluster.folder, *(f"busy 90 {int((cluster.work / f'up{n}').read_text())}:900" for n in range(8)))
    before = cpu_seconds()
    time.sleep(seconds)
    sizes = (re.search(r"Pss: +(\d+)", Path(f"/proc/{pid}/smaps_rollup").read_text()) for pid in pids)
    resident = (re.search(r"VmRSS:\s+(\d+)", Path(f"/proc/{pid}/status").read_text()) for pid in pids)
    return {
        "core_share": (cpu_seconds() - before) / seconds,
        "pss_mib": sum(int(size[1]) for size in sizes) / 1024,
        "rss_mib": sum(int(size[1]) for size in resident) / 1024,
    }


async def busiest_second(cluster, nodes):
    """The calls in the busiest second, when the same job starts on so many agents. No squeue is run."""
    logging.disable()  # Each would say that the controller does not know the job.
    os.environ["SLURM_CONF"] = cluster.env["SLURM_CONF"]
    agents, times = [SlurmNode(load_config(f"n{number}")) for number in range(nodes)], []

    async def note_call(_):
        times.append(time.monotonic())

    for node in agents:
        node.controller.job = note_call
        node.claim(
            Job(name="1", run_id=1, start_time=time.monotonic()), Booking(False, 1000, 250), nodes, True
        )
    while len(times) < nodes:
        await asyncio.sleep(0.1)
    return max(Counter(int(moment - times[0]) for moment in times).values())


def measure(steps, seconds, has_sampling):
    with make_cluster(True, has_sampling) as cluster, PrivateAgent(cluster).start() as agent:
        with make_cluster(False) as plain:
            turns = zip(step_milliseconds(cluster, True), step_milliseconds(plain, False), strict=True)
            with_jobfit, without = zip(*(next(turns) for _ in range(steps)), strict=True)
        figures = steady_cost(cluster, agent, seconds)
        figures["calls_in_busiest_second"] = asyncio.run(busiest_second(cluster, 1000))
    step, plain_step = statistics.median(with_jobfit), statistics.median(without)
    return figures | {
        "step_ms": step,
        "step_without_ms": plain_step,
        "step_added_ms": step - plain_step,
        "step_ratio": step / plain_step,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--seconds", type=int, default=120)
    parser.add_argument("--no-sampling", action="store_true", help="Measure the guard alone.")
    arguments = parser.parse_args()
    isolate()
    figures = measure(arguments.steps, arguments.seconds, not arguments.no_sampling)
    print(json.dumps({name: round(value, 4) for name, value in figures.items()}, indent=1))


if __name__ == "__main__":
    main()
