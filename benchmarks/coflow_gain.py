"""Goal: on traffic never trained on, the learned policy is within 2% of Varys at load 0.2, and at 0.8 ahead
of it and 30% ahead of fair sharing. The untrained network shows how much of that is owed to learning.

    python -m benchmarks.coflow_gain [SEEDS]
"""

import sys

import numpy as np

from jobfit.lab.coflow.comparison import Estimate
from jobfit.lab.coflow.fabric import completion_seconds
from jobfit.lab.coflow.learned import Learned, Network, load_network
from jobfit.lab.coflow.policies import Fair, Varys
from jobfit.lab.coflow.trace import draw_workload

COFLOWS = 300
POLICIES = {
    "learned": lambda: Learned(load_network(), COFLOWS),
    "untrained": lambda: Learned(Network.untrained(np.random.default_rng(0)), COFLOWS),
    "varys": Varys,
    "fair": Fair,
}
# By load and hosts: the baselines, with the least gain that meets the goal.
CASES = {
    (0.2, 32): {"varys": -0.02},
    (0.8, 32): {"varys": 0, "fair": 0.3, "untrained": 0},
    (0.8, 8): {"varys": 0},
    (0.8, 64): {"varys": 0},
}


def main():
    seeds = int(sys.argv[1]) if len(sys.argv) > 1 else 10
    for (load, hosts), goals in CASES.items():
        traces = [draw_workload(load, COFLOWS, seed, hosts=hosts) for seed in range(seeds)]
        means = {
            name: np.array([completion_seconds(trace, POLICIES[name]()).mean() for trace in traces])
            for name in ("learned", *goals)
        }
        for name, goal in goals.items():
            gain = Estimate.of(1 - means["learned"] / means[name])
            print(
                f"load {load}, {hosts} hosts: gain on {name} {gain.value:.1%} ±{gain.margin or 0:.1%} "
                f"(goal {goal:.0%})",
                flush=True,
            )


if __name__ == "__main__":
    main()
