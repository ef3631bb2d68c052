"""Goals: one daemon follows 10,000 agents' heartbeats and 200,000 running jobs in under one core and 2 GiB,
with Fit no slower.

    python -m benchmarks.cluster_scale [--share 0.1] [--seconds N]

The daemon is real, and so is the cluster but for its size: `scontrol show node` and `squeue` print made-up
nodes and jobs, in Slurm's form. An agent's heartbeat is a word in its node's Comment, so that is all that the
daemon sees of it. The jobs neither start nor end, and the CPU time of Slurm's commands is left out.
"""

import argparse
import json
import os
import shutil
import time
from pathlib import Path

import numpy as np

from benchmarks.support.fit_calls import call, write_requests
from jobfit.agent.slurm.heartbeat import BY_CGROUPS, Heartbeat
from jobfit.units import DAY, MIB
from testbed.daemon import PrivateDaemon
from testbed.isolation import isolate
from testbed.past import teach
from testbed.slurm import PrivateSlurm
from testbed.slurm_conf import BOOKING_CONF, NODE

NODES, JOBS = 10_000, 200_000
SCONTROL = '#!/bin/sh\ncase "$*" in *"show node") exec cat {folder}/nodes ;; esac\nexec {real} "$@"\n'
# The daemon draws new separators for each call. They are the first and the last that its format names.
SQUEUE = """#!/bin/sh
for format; do :; done
case $format in --Format=*) ;; *) exec {real} "$@" ;; esac
first=${{format%%,*}}
exec sed "s/@/${{first#*:}}/g; s/\\$/${{format##*:}}/" {folder}/jobs
"""
JOB = (
    "N/A@{id}@{id}@user{user}@RUNNING@1000@500M@cpu=1,mem=500M,node=1,billing=1@0:00@2-00:00:00@science@normal"
    "@main@N/A@(null)@(null)@OK@jobfit1:{id:016x}:n4000:500:t0:cut\n"
)


def simulate(cluster, real_node, nodes, jobs):
    comment = f" Comment={Heartbeat(int(time.time()) + DAY, BY_CGROUPS)}\n"
    texts = {
        "nodes": "".join(real_node.replace(NODE, f"node{number + 1}") + comment for number in range(nodes)),
        "jobs": "".join(JOB.format(id=number + 1, user=number % 1000) for number in range(jobs)),
    }
    for name, text in texts.items():
        cluster.write("new", text).replace(cluster.folder / name)


def own_cpu_seconds(daemon):
    """Of its lasting processes, without the commands that they run."""
    stats = (Path(f"/proc/{each}/stat") for each in daemon.lasting_ids)
    ticks = sum(int(field) for stat in stats for field in stat.read_text().rpartition(")")[2].split()[11:13])
    return ticks / os.sysconf("SC_CLK_TCK")


def fit_figures(daemon, requests, seconds):
    """Calls come in short runs, so that they add little to the load."""
    end, rounds, peak_bytes = time.monotonic() + seconds, [], 0
    while time.monotonic() < end:
        rounds += call(requests, daemon.socket)
        peak_bytes = max(peak_bytes, daemon.resident_bytes())
        time.sleep(0.5)
    times, sizes = (np.concatenate(column) for column in zip(*rounds, strict=True))
    return {
        "fit_median_ms": round(np.median(times), 2),
        "fit_p99_ms": round(np.percentile(times, 99), 2),
        "decided": round(np.mean(sizes > 0), 4),
        "peak_mib": round(peak_bytes / MIB),
    }


def phase(daemon, requests, seconds):
    started, cpu_seconds = time.monotonic(), own_cpu_seconds(daemon)
    figures = fit_figures(daemon, requests, seconds)
    return figures | {
        "cores": round((own_cpu_seconds(daemon) - cpu_seconds) / (time.monotonic() - started), 2)
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--share", type=float, default=1, help="of the full size")
    parser.add_argument("--seconds", type=float, default=60, help="of the steady state")
    arguments = parser.parse_args()
    isolate()
    nodes, jobs = round(NODES * arguments.share), round(JOBS * arguments.share)
    cluster = PrivateSlurm(BOOKING_CONF)
    daemon = PrivateDaemon.beside(cluster, {"policy.mode": "enforce"})
    daemon.env["PATH"] = f"{cluster.make_folder('bin')}:{daemon.env['PATH']}"
    for name, script in (("scontrol", SCONTROL), ("squeue", SQUEUE)):
        cluster.write(f"bin/{name}", script.format(folder=cluster.folder, real=shutil.which(name)), 0o755)
    teach(daemon, [("alice", "sim")], count=200)
    requests = cluster.folder / "requests"
    write_requests(daemon.store, requests, 10)
    with cluster, daemon:
        real_node = cluster.scontrol("--oneliner", "show", "node").strip()
        simulate(cluster, real_node, 1, 0)
        daemon.start(prefix=["setsid"]).wait_until_cutting()
        daemon.lasting_ids = daemon.process_ids()[:3]  # Itself, Python's resource tracker, and the worker.
        found = {"nodes": nodes, "jobs": jobs, "empty": phase(daemon, requests, 20)}
        simulate(cluster, real_node, nodes, jobs)
        # It meets every job at once, as after a restart.
        started, looks, meeting = time.time(), set(), []
        while len(looks) < 2:
            meeting.append(phase(daemon, requests, 5))
            tasks = daemon.status().tasks
            assert not [task.error for task in tasks if task.error], tasks
            looks |= {
                t.last_success_time for t in tasks if t.name == "queue" and t.last_success_time > started
            }
        found["first_looks"] = {
            "seconds": round(time.time() - started),
            "decided": round(np.mean([each["decided"] for each in meeting]), 4),
            "peak_mib": max(each["peak_mib"] for each in meeting),
        }
        found["steady"] = phase(daemon, requests, arguments.seconds)
        assert daemon.status().nodes.live_agents == nodes
    print(json.dumps(found, indent=2))


if __name__ == "__main__":
    main()
