"""Goal: one daemon takes the samples of 10,000 nodes and 200,000 jobs in under one core and 2 GiB.

The daemon and munge are real. Each made-up agent has an address of its own on loopback, and speaks the real
protocol. A script stands in for squeue, and every job has a day of samples. The daemon's CPU time is taken
for one report from each node and for its first round, and given as a share of a core at the default pace.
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

from jobfit.agent.sampling import reports
from jobfit.features.running.tables import WatchedJob, add_round, add_watched, is_kept, pack
from jobfit.features.running.usage import SAMPLE_SCHEMA
from jobfit.rpc.munge import Munge
from jobfit.schedulers.slurm import sampling
from jobfit.settings import Settings
from jobfit.store.database import Store
from jobfit.units import DAY, GIB, MIB
from testbed.daemon import PrivateDaemon
from testbed.isolation import free_port, isolate, wait_until
from testbed.slurm import PrivateSlurm

JOBS_ON_A_NODE = 20
ROUND_SECONDS, REPORT_SECONDS = Settings().running.sample_seconds, Settings().agent.sample_seconds
START_TIME = int(time.time()) - DAY
# It lists the running jobs once FOLDER/go exists.
SQUEUE = """#!/bin/bash
[[ $* == *--states=running,suspended,stopped* ]] || exec {real} "$@"
touch {folder}/asked
until rm {folder}/go 2>/dev/null; do sleep 0.2; done
between=${{@: -1}}; between=${{between#*:}}
exec sed "s/|/${{between%%,*}}/g" {folder}/queue
"""


def readings(elapsed, noise):
    return {
        **dict.fromkeys(("cpu_seconds", "cpu_stall_seconds"), 0.1 * elapsed + noise),
        **dict.fromkeys(("memory_stall_seconds", "io_stall_seconds"), 0.01 * elapsed + noise),
        **dict.fromkeys(("io_bytes", "written_bytes", "network_bytes"), (1e5 * (elapsed + noise)) // 1),
        **dict.fromkeys(("memory_bytes", "gpu_memory_bytes"), (GIB * (1 + noise)) // 1),
        **dict.fromkeys(("swap_bytes", "spin_seconds", "steps"), 0 * noise),
    }


def lay_out(folder, store_path, jobs):
    fields = dict.fromkeys(sampling._JOB_FIELDS, "(null)") | {
        "Cluster": "c",
        "State": "RUNNING",
        "BatchFlag": "1",
    }
    fields |= {"StartTime": str(START_TIME), "TimeUsed": "1-00:00:00", "TimeLimit": "2-00:00:00"}
    fields |= {"tres-alloc": "cpu=4,mem=8G,node=1,gres/gpu=1", "MinMemory": "8G", "Partition": "main"}
    watched = []
    with (folder / "queue").open("w") as queue:
        for number in range(jobs):
            job, host, user = str(number + 1), f"n{number // JOBS_ON_A_NODE}", f"user{number % 500}"
            own = {"JobID": job, "JobArrayID": job, "NodeList": host, "UserName": user, "Name": "train"}
            print(*(fields | own).values(), job, ".", sep="|", file=queue)
            unknown = dict.fromkeys(
                ("account", "partition", "cpus", "memory_limit_bytes", "time_limit_seconds")
            )
            names = {"source": "c", "raw_job_id": job, "job": job, "user": user, "group": user, "hosts": host}
            watched.append(WatchedJob(time=0, start_time=START_TIME, gpus=1, **names, **unknown))
    with Store.open(store_path, create=True) as store:
        add_watched(store, "", watched)
        last = int(DAY / ROUND_SECONDS) - 1
        for number in (number for number in range(last + 1) if is_kept(number, last, jobs)):
            elapsed, noise = number * ROUND_SECONDS, np.random.default_rng(number).random(jobs)
            given = {"id": [job.id for job in watched], "round": number, "elapsed_seconds": elapsed}
            given |= readings(elapsed, noise) | {"suspended": False, "gpu_utilization": 0.5, "idle_gpus": 0}
            samples = pl.DataFrame(dict.fromkeys(SAMPLE_SCHEMA) | given).cast(SAMPLE_SCHEMA)
            add_round(store, "", number, time.time(), pack(samples), [])


def report(munge, port, node):
    own = readings(time.time() - START_TIME, node % 97 / 97) | {"first_time": START_TIME}
    own |= {"peak_memory_bytes": 2 * GIB, "page_cache_bytes": GIB, "peak_gpu_memory_bytes": 2 * GIB}
    own |= {"gpus_in_use": 0.5, "mean_gpus_in_use": 0.5, "seconds_since_gpus_busy": [0]}
    jobs = {str(node * JOBS_ON_A_NODE + number + 1): own for number in range(JOBS_ON_A_NODE)}
    records = reports.record(time.time(), False, jobs)
    source = (f"127.1.{node // 250}.{node % 250 + 1}", 0)
    with socket.create_connection(("127.0.0.1", port), 60, source) as daemon:
        daemon.sendall(munge.seal(reports.payload(f"n{node}", records), os.getuid()) + b"\n" + records)
        assert daemon.recv(64) == reports.TAKEN


def cost(daemon):
    """Of all its processes: CPU seconds, and the sum of their peaks in MiB."""
    ticks = kib = 0
    for pid in daemon.process_ids():
        with contextlib.suppress(OSError):
            stat, status = (Path(f"/proc/{pid}/{name}").read_text() for name in ("stat", "status"))
            ticks += sum(map(int, stat.rpartition(")")[2].split()[11:13]))
            kib += sum(map(int, re.findall(r"VmHWM:\s+(\d+)", status)))
    return ticks / os.sysconf("SC_CLK_TCK"), kib * 1024 / MIB


def measure(cluster, nodes):
    folder, port, jobs = cluster.make_folder(f"daemon{nodes}"), free_port(), nodes * JOBS_ON_A_NODE
    (folder / "squeue").write_text(SQUEUE.format(real=shutil.which("squeue"), folder=folder))
    (folder / "squeue").chmod(0o755)
    settings = {"running.enabled": True, "agent.listen": f"127.0.0.1:{port}", "agent.sample_seconds": 1}
    settings |= {"users.munge_socket": str(cluster.folder / "munge.sock"), "slurm.timeout_seconds": 600}
    daemon = PrivateDaemon(folder, settings, cluster.env | {"PATH": f"{folder}:{cluster.env['PATH']}"})
    child = multiprocessing.get_context("spawn").Process(target=lay_out, args=(folder, daemon.store, jobs))
    child.start()
    child.join()
    with daemon.start():
        wait_until((folder / "asked").exists, "the first round to begin")
        for pid in daemon.process_ids():  # Or on a busy machine, a round would never get its turn.
            for thread in Path(f"/proc/{pid}/task").glob("*"):
                with contextlib.suppress(OSError):
                    os.setpriority(os.PRIO_PROCESS, int(thread.name), 0)
        daemon.configure({"agent.sample_seconds": 600})  # A sample stays fresh, however slow this machine is.
        daemon.send(signal.SIGHUP)
        munge, before = Munge(cluster.folder / "munge.sock"), cost(daemon)[0]
        for node in range(nodes):
            report(munge, port, node)
        between = cost(daemon)[0]
        (folder / "go").touch()
        wait_until(lambda: time.sleep(1) or "\njobfit_running_jobs " in daemon.metrics(), "a round", 600)
        after, peak_mib = cost(daemon)
        assert f"\njobfit_running_jobs_from_agents {jobs}" in daemon.metrics(), daemon.log()
    return {
        "nodes": nodes,
        "reports_cpu_seconds": between - before,
        "round_cpu_seconds": after - between,
        "core_share": (between - before) / REPORT_SECONDS + (after - between) / ROUND_SECONDS,
        "peak_mib": peak_mib,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("nodes", nargs="*", type=int, default=[1000, 10_000])
    sizes = parser.parse_args().nodes
    isolate()
    with PrivateSlurm(accounting=False) as cluster:
        for nodes in sizes:
            print(
                json.dumps({name: round(value, 3) for name, value in measure(cluster, nodes).items()}),
                flush=True,
            )


if __name__ == "__main__":
    main()
