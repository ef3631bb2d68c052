"""Goals: one daemon serves 10,000 agents and 200,000 running jobs in under one core and 2 GiB, with Fit no
slower, and an agent that floods or stalls costs only its own reports.

    python -m benchmarks.cluster_scale [NODES]... [--seconds N]

The daemon and munge are real, and so is the cluster but for its size: `scontrol show node` and `squeue` print
made-up nodes and jobs. Every job has a day of samples, and none starts or ends. Each made-up agent has a
heartbeat, and reports by the real protocol from an address of its own on loopback.

`cores` adds up the steady state, one report from each node, and one round of judging, the last two at their
default pace. It leaves out Slurm's commands. Run it as root.
"""

import argparse
import contextlib
import json
import multiprocessing
import os
import re
import shutil
import signal
import socket
import time
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.support.fit_calls import call, write_requests
from jobfit.agent.sampling import reports
from jobfit.agent.slurm.heartbeat import BY_CGROUPS, Heartbeat
from jobfit.features.running.tables import WatchedJob, add_round, add_watched, is_kept, pack
from jobfit.features.running.usage import SAMPLE_SCHEMA
from jobfit.rpc.munge import Munge
from jobfit.schedulers.slurm import sampling
from jobfit.settings import Settings
from jobfit.store.database import Store
from jobfit.units import DAY, GIB, MIB
from testbed.daemon import PrivateDaemon
from testbed.isolation import free_port, isolate, wait_until
from testbed.past import teach
from testbed.slurm import PrivateSlurm
from testbed.slurm_conf import BOOKING_CONF, NODE

JOBS_ON_A_NODE = 20
ROUND_SECONDS, REPORT_SECONDS = Settings().running.sample_seconds, Settings().agent.sample_seconds
START_TIME = int(time.time()) - DAY
SCONTROL = '#!/bin/sh\ncase "$*" in *"show node") exec cat {folder}/nodes ;; esac\nexec {real} "$@"\n'
# The daemon draws new separators for each call. They are the first and the last that its format names.
# A round of judging gets its list once FOLDER/go exists.
SQUEUE = """#!/bin/sh
for format; do :; done
case $format in --Format=*) ;; *) exec {real} "$@" ;; esac
first=${{format%%,*}} list=queue
case $* in *--states=running,*) list=running; : >{folder}/asked
    until rm {folder}/go 2>/dev/null; do kill -0 $PPID && sleep 0.2 || exit; done ;; esac
exec sed "s/@/${{first#*:}}/g; s/\\$/${{format##*:}}/" {folder}/$list
"""
TAG, TRES = "jobfit1:{id:016x}:n4000:500:t0:cut", "cpu=1,mem=500M,node=1,billing=1,gres/gpu=1"
QUEUED = (
    f"N/A@{{id}}@{{id}}@user{{user}}@RUNNING@1000@500M@{TRES}@0:00@2-00:00:00@science@normal"
    f"@main@N/A@(null)@(null)@OK@{TAG}\n"
)
RUNNING = dict.fromkeys(sampling._JOB_FIELDS, "(null)") | {
    "Cluster": "c",
    "JobID": "{id}",
    "JobArrayID": "{id}",
    "State": "RUNNING",
    "StartTime": "{start}",
    "TimeUsed": "1-00:00:00",
    "TimeLimit": "2-00:00:00",
    "tres-alloc": TRES,
    "UserName": "user{user}",
    "Account": "science",
    "Partition": "main",
    "QOS": "normal",
    "BatchFlag": "1",
    "NodeList": "{host}",
    "MinMemory": "500M",
    "Name": "train",
    "admin_comment": TAG,
}
SPAWN = multiprocessing.get_context("spawn")


def names_of(nodes):
    for number in range(nodes * JOBS_ON_A_NODE):
        yield {"id": number + 1, "user": number % 1000, "host": f"n{number // JOBS_ON_A_NODE}"}


def simulate(folder, real_node, nodes, jobs):
    comment = f" Comment={Heartbeat(int(time.time()) + DAY, BY_CGROUPS)}\n"
    running = "@".join([*RUNNING.values(), "{id}\n"])
    texts = {
        "nodes": (real_node.replace(NODE, f"n{number}") + comment for number in range(nodes)),
        "queue": (QUEUED.format(**names) for names in jobs),
        "running": (running.format(**names, start=START_TIME) for names in jobs),
    }
    for name, lines in texts.items():
        (folder / "new").write_text("".join(lines))
        (folder / "new").replace(folder / name)


def readings(elapsed, noise):
    return {
        **dict.fromkeys(("cpu_seconds", "cpu_stall_seconds"), 0.1 * elapsed + noise),
        **dict.fromkeys(("memory_stall_seconds", "io_stall_seconds"), 0.01 * elapsed + noise),
        **dict.fromkeys(("io_bytes", "written_bytes", "network_bytes"), (1e5 * (elapsed + noise)) // 1),
        **dict.fromkeys(("memory_bytes", "gpu_memory_bytes"), (GIB * (1 + noise)) // 1),
        **dict.fromkeys(("swap_bytes", "spin_seconds", "steps"), 0 * noise),
    }


def store_samples(location, jobs):
    same = {"time": 0, "source": "c", "start_time": START_TIME, "account": "science", "partition": "main"}
    same |= {"cpus": 1, "gpus": 1, "memory_limit_bytes": 4000 * MIB, "time_limit_seconds": 2 * DAY}
    watched = []
    for names in jobs:
        job, user = str(names["id"]), f"user{names['user']}"
        watched.append(
            WatchedJob(raw_job_id=job, job=job, user=user, group=user, hosts=names["host"], **same)
        )
    with Store.open(location, create=True) as store:
        add_watched(store, "", watched)
        last = int(DAY / ROUND_SECONDS) - 1
        for number in (number for number in range(last + 1) if is_kept(number, last, len(jobs))):
            elapsed, noise = number * ROUND_SECONDS, np.random.default_rng(number).random(len(jobs))
            given = {"id": [job.id for job in watched], "round": number, "elapsed_seconds": elapsed}
            given |= readings(elapsed, noise) | {"suspended": False, "gpu_utilization": 0.5, "idle_gpus": 0}
            samples = pl.DataFrame(dict.fromkeys(SAMPLE_SCHEMA) | given).cast(SAMPLE_SCHEMA)
            add_round(store, "", number, time.time() + DAY, pack(samples), [])  # So that none is made up.


def send(munge_socket, port, source, node, records):
    token = Munge(munge_socket).seal(reports.payload(node, records), os.getuid())
    with socket.create_connection(("127.0.0.1", port), reports.TIMEOUT_SECONDS, (source, 0)) as daemon:
        daemon.sendall(token + b"\n" + records)
        return daemon.recv(64)


def report(munge_socket, port, nodes):
    """Once for each. Gives the share that was taken."""
    taken = 0
    for node in range(nodes):
        own = readings(time.time() - START_TIME, node % 97 / 97) | {"first_time": START_TIME}
        own |= {"peak_memory_bytes": 2 * GIB, "page_cache_bytes": GIB, "peak_gpu_memory_bytes": 2 * GIB}
        own |= {"gpus_in_use": 0.5, "mean_gpus_in_use": 0.5, "seconds_since_gpus_busy": [0]}
        jobs = {str(node * JOBS_ON_A_NODE + number + 1): own for number in range(JOBS_ON_A_NODE)}
        source, records = f"127.1.{node // 250}.{node % 250 + 1}", reports.record(time.time(), False, jobs)
        with contextlib.suppress(OSError):
            taken += send(munge_socket, port, source, f"n{node}", records) == reports.TAKEN
    return taken / nodes


def misbehave(munge_socket, port, has_begun):
    """A hundred agents connect and say nothing. Another sends the largest reports with no pause."""
    stalled = [
        socket.create_connection(("127.0.0.1", port), None, (f"127.2.0.{n % 100 + 1}", 0)) for n in range(800)
    ]
    record = reports.record(time.time(), True, {f"job{number}": readings(0, 0) for number in range(1000)})
    while stalled:
        with contextlib.suppress(OSError):
            send(munge_socket, port, "127.3.0.1", "flood", record * (reports.MAX_REPORT_BYTES // len(record)))
        has_begun.set()


def cost(daemon):
    """Of its own processes, without the commands that they run: CPU seconds, and each one's peak in MiB."""
    ticks, peaks = 0, []
    for pid in daemon.process_ids():
        with contextlib.suppress(OSError, TypeError):
            stat, status = (Path(f"/proc/{pid}/{name}").read_text() for name in ("stat", "status"))
            if Path(f"/proc/{pid}/exe").resolve().name.startswith("python"):
                ticks += sum(map(int, stat.rpartition(")")[2].split()[11:13]))
                peaks.append(int(re.search(r"VmHWM:\s+(\d+)", status)[1]) // 1024)
    return ticks / os.sysconf("SC_CLK_TCK"), peaks


def phase(daemon, is_over):
    """Calls to Fit come in short runs, so that they add little to the load."""
    started, cpu_seconds, calls, peak_bytes = time.monotonic(), cost(daemon)[0], [], 0
    while not (calls and is_over()):
        calls += call(daemon.folder / "requests", daemon.socket)
        peak_bytes = max(peak_bytes, daemon.resident_bytes())
        time.sleep(0.5)
    times, sizes = (np.concatenate(column) for column in zip(*calls, strict=True))
    return {
        "seconds": round(time.monotonic() - started, 1),
        "cpu_seconds": round(cost(daemon)[0] - cpu_seconds, 2),
        "fit_median_ms": round(np.median(times), 2),
        "fit_p99_ms": round(np.percentile(times, 99), 2),
        "decided": round(np.mean(sizes > 0), 4),
        "peak_mib": round(peak_bytes / MIB),
    }


def lasting(seconds):
    end = time.monotonic() + seconds
    return lambda: time.monotonic() > end


def until_run(daemon, name, times):
    """Until that task of the daemon's has ended so often."""
    started, ends = time.time(), set()

    def is_over():
        tasks = daemon.status().tasks
        assert not [task.error for task in tasks if task.error], tasks
        ends.update(t.last_success_time for t in tasks if t.name == name and t.last_success_time > started)
        return len(ends) >= times

    return is_over


def reports_phase(daemon, pool, *arguments):
    taken = pool.apply_async(report, arguments)
    return phase(daemon, taken.ready) | {"taken": taken.get()}


def round_phase(daemon, jobs):
    is_over = until_run(daemon, "sampling", 1)
    (daemon.folder / "go").touch()
    figures = phase(daemon, is_over)
    assert f"\njobfit_running_jobs_from_agents {len(jobs)}" in daemon.metrics(), daemon.log()
    return figures


def measure(nodes, seconds):
    cluster, port, jobs = PrivateSlurm(BOOKING_CONF), free_port(), list(names_of(nodes))
    folder, munge_socket = cluster.folder, cluster.folder / "munge.sock"
    settings = {
        "policy.mode": "enforce",
        "slurm.timeout_seconds": 3600,
        "users.munge_socket": str(munge_socket),
    }
    settings |= {"running.enabled": True, "running.sample_seconds": 1}  # FOLDER/go sets the pace.
    daemon = PrivateDaemon.beside(
        cluster, settings | {"agent.listen": f"127.0.0.1:{port}", "agent.sample_seconds": 1}
    )
    daemon.env["PATH"] = f"{cluster.make_folder('bin')}:{daemon.env['PATH']}"
    for name, script in (("scontrol", SCONTROL), ("squeue", SQUEUE)):
        cluster.write(f"bin/{name}", script.format(folder=folder, real=shutil.which(name)), 0o755)
    teach(daemon, [("alice", "sim")], count=200)
    write_requests(daemon.store, folder / "requests", 10)
    store_samples(daemon.store, jobs)
    with cluster, daemon, SPAWN.Pool(1) as agents:
        real_node = cluster.scontrol("--oneliner", "show", "node").strip()
        simulate(folder, real_node, 1, [])
        daemon.start(prefix=["setsid", "setpriv", "--pdeathsig=TERM"]).wait_until_cutting()
        wait_until((folder / "asked").exists, "the first round to begin")
        daemon.configure({"agent.sample_seconds": 600})  # A sample stays fresh, however slow this machine is.
        daemon.send(signal.SIGHUP)
        found = {"empty": phase(daemon, lasting(seconds / 3))}
        simulate(folder, real_node, nodes, jobs)
        # It meets every job at once, as after a restart.
        found["first_looks"] = phase(daemon, until_run(daemon, "queue", 2))
        found["reports"] = reports_phase(daemon, agents, munge_socket, port, nodes)
        found["first_round"] = round_phase(daemon, jobs)
        has_begun = SPAWN.Event()
        rogue = SPAWN.Process(target=misbehave, args=(munge_socket, port, has_begun), daemon=True)
        rogue.start()
        assert has_begun.wait(60)
        found["reports_in_a_flood"] = reports_phase(daemon, agents, munge_socket, port, nodes)
        assert rogue.is_alive()
        rogue.kill()
        found["round"] = round_phase(daemon, jobs)
        found["steady"] = phase(daemon, lasting(seconds))
        assert daemon.status().nodes.live_agents == nodes
        peaks = cost(daemon)[1]
    steady = found["steady"]["cpu_seconds"] / found["steady"]["seconds"]
    periodic = (("reports", REPORT_SECONDS), ("round", ROUND_SECONDS))
    more = (
        max(0, found[name]["cpu_seconds"] - steady * found[name]["seconds"]) / every
        for name, every in periodic
    )
    return {
        "nodes": nodes,
        "cores": round(steady + sum(more), 2),
        "peak_mib": max(each["peak_mib"] for each in found.values()),
        "each_process_s_peak_mib": peaks,
        **found,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("nodes", nargs="*", type=int, default=[1000, 10_000])
    parser.add_argument("--seconds", type=float, default=60, help="of the steady state")
    arguments = parser.parse_args()
    isolate()
    for nodes in arguments.nodes:
        print(json.dumps(measure(nodes, arguments.seconds)), flush=True)


if __name__ == "__main__":
    main()
