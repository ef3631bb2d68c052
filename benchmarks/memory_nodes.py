"""Goals, on mason: fewer node-hours and shorter waits than as requested, with at least three quarters of the
gain that true peaks give, and at most 0.05% of runs evicted. The other traces' nodes are made up.

    python -m benchmarks.memory_nodes [TRACE...]
"""

import random
import sys
from collections import defaultdict
from dataclasses import replace

from benchmarks.memory_fit import play
from benchmarks.support.traces import SIZED_TRACES, read_trace
from jobfit.formats.nodes import parse_node_groups
from jobfit.replay.capacity import Scenario, simulate_capacity
from jobfit.replay.estimates import PERTURBATION_SECONDS
from jobfit.replay.score import PEERS
from jobfit.settings import Settings
from jobfit.units import DAY

NODES = {"mason": "18x32:512G", "lanl-first-half": "4x1024:256G"}
WORKFLOW_NODES = "4x64:256G"
MIN_GAIN_SHARE = 0.75
MAX_EVICTED_SHARE = 0.0005
PERTURBED_RUNS = 4
MEASURES = {"node-hours": "node_hours", "wait": "mean_wait_seconds", "jobs a day": "full_queue_jobs_per_day"}
COMPARED = (Scenario.REQUESTED, Scenario.ENFORCED, Scenario.TRUE_PEAKS)


def simulate(name, jobs, scenarios=COMPARED):
    cluster = parse_node_groups(NODES.get(name, WORKFLOW_NODES))
    return simulate_capacity(jobs, cluster, Settings().agent.max_wait_seconds, scenarios=scenarios).outcomes


def show(label, outcome):
    print(
        f"  {label}: {outcome.node_hours:,.1f} node-hours, wait {outcome.mean_wait_seconds:,.0f} s, "
        f"{outcome.full_queue_jobs_per_day or 0:,.1f} jobs a day, evicted {outcome.evicted_share:.3%} "
        f"({outcome.full_queue_evicted_share:.3%} with a full queue), "
        f"{outcome.memory_waits} waited for memory, closed for {outcome.closed_node_hours:,.0f} node-hours"
    )


def gain_shares(outcomes):
    """Of what true peaks gain. A measure in which they gain nothing is left out."""
    shares = {}
    for label, measure in MEASURES.items():
        today, ours, best = (getattr(outcomes[scenario], measure) for scenario in COMPARED)
        if None not in (today, ours, best) and best != today:
            shares[label] = (ours - today) / (best - today)
    return shares


def show_gains(label, outcomes):
    ours = outcomes[Scenario.ENFORCED]
    shares = ", ".join(f"{measure} {share:.3f}" for measure, share in gain_shares(outcomes).items())
    print(f"  {label}: {shares}; evicted {ours.evicted_share:.3%} ({ours.full_queue_evicted_share:.3%})")


def delayed(jobs, seed):
    """A few wide jobs make much of the mean wait, so each user's day of jobs is delayed a little."""
    chance = random.Random(seed)
    delays = defaultdict(lambda: chance.randrange(PERTURBATION_SECONDS))
    times = [job.run.submit_time + delays[job.run.user, job.run.submit_time // DAY] for job in jobs]
    moved = (replace(job, run=replace(job.run, submit_time=t)) for job, t in zip(jobs, times, strict=True))
    return sorted(moved, key=lambda job: job.run.submit_time)


def judge_mason(jobs, outcomes):
    today, ours, _ = (outcomes[scenario] for scenario in COMPARED)
    shares = gain_shares(outcomes)
    goals = {
        "node-hours": ours.node_hours < today.node_hours and shares["node-hours"] >= MIN_GAIN_SHARE,
        "waits": ours.mean_wait_seconds < today.mean_wait_seconds and shares["wait"] >= MIN_GAIN_SHARE,
        "evictions": ours.evicted_share <= MAX_EVICTED_SHARE,
    }
    print("  goals:", ", ".join(f"{goal} {'met' if is_met else 'MISSED'}" for goal, is_met in goals.items()))
    for seed in range(PERTURBED_RUNS):
        show_gains(f"perturbed {seed}", simulate("mason", delayed(jobs, seed)))


def main():
    sys.stdout.reconfigure(line_buffering=True)
    for name in sys.argv[1:] or SIZED_TRACES:
        print(f"{name} on {NODES.get(name, WORKFLOW_NODES)}")
        jobs = play(read_trace(name))
        outcomes = simulate(name, jobs)
        for scenario, outcome in outcomes.items():
            show(scenario.value, outcome)
        sizes = PEERS["peak + 15%"](jobs, Settings())
        plain = [replace(job, memory_bytes=size) for job, size in zip(jobs, sizes, strict=True)]
        show("peak + 15%", simulate(name, plain, [Scenario.ENFORCED])[Scenario.ENFORCED])
        show_gains("share of true peaks' gain", outcomes)
        if name == "mason":
            judge_mason(jobs, outcomes)


if __name__ == "__main__":
    main()
