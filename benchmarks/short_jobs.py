"""Goal: 2,000 jobs of a few seconds take, from the first submit to the last end, at most 1 / 0.97 of the time
that they take without jobfit.

    python -m benchmarks.short_jobs [--jobs N] [--rounds N]

Two real clusters of one node take turns. One has the plugin, the TaskProlog, the cli_filter, the agent and an
enforcing daemon. CPUs are what limits the node, so bookings win nothing back.
"""

import argparse
import json
import subprocess
import time

from benchmarks.support.ratios import throughput_ratio
from testbed.agent import PrivateAgent
from testbed.daemon import PrivateDaemon
from testbed.isolation import as_user, isolate
from testbed.past import OPTIONS, teach
from testbed.slurm import PrivateSlurm
from testbed.slurm_conf import BOOKING_CONF

# Slurm's own sampling, at its default pace.
SAMPLING = ("JobAcctGatherFrequency=task=30",)
LOOP = 'for job in $(seq {}); do sbatch {} -o /dev/null -J "sim_$job" --wrap "sleep 3" || exit; done'


def seconds_for(cluster, jobs):
    started = time.monotonic()
    loop = [*as_user("alice"), "sh", "-c", LOOP.format(jobs, " ".join(OPTIONS))]
    subprocess.run(loop, cwd=cluster.work, env=cluster.env, check=True, capture_output=True)
    while cluster.run("squeue", "-h", "-o", "%i").stdout:
        time.sleep(0.25)
    return time.monotonic() - started


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=2000)
    parser.add_argument("--rounds", type=int, default=1)
    arguments = parser.parse_args()
    isolate()
    cluster = PrivateSlurm((*BOOKING_CONF, *SAMPLING))
    daemon = PrivateDaemon.beside(cluster, {"policy.mode": "enforce"})
    teach(daemon, [("alice", "sim_0")], count=200)
    with PrivateSlurm((BOOKING_CONF[-1], *SAMPLING)) as plain, cluster, PrivateAgent(cluster).start(), daemon:
        daemon.start(prefix=["setsid"]).wait_until_cutting()
        rounds = [
            [seconds_for(each, arguments.jobs) for each in (plain, cluster)] for _ in range(arguments.rounds)
        ]
        rows = cluster.run("sacct", "-aXnP", "-o", "State,AdminComment").stdout.splitlines()
    without, with_jobfit = zip(*rounds, strict=True)
    found = throughput_ratio(without, with_jobfit)
    figures = {
        **(found if len(rounds) > 2 else {"ratio": found["ratio"]}),
        "seconds": round(sum(with_jobfit), 1),
        "seconds_without": round(sum(without), 1),
        "completed": sum(row.startswith("COMPLETED") for row in rows),
        "booked": sum(":cut" in row for row in rows),
    }
    print(json.dumps(figures, indent=2))


if __name__ == "__main__":
    main()
