"""Goals, with a million jobs of history: Fit's median within 1.3 times an empty call's, its 99th percentile
under the deadline while a retrain and an import run, under 1 GiB, and an answer within 5 s of a restart.

    python -m benchmarks.daemon_speed [--jobs N | --store COPY_OF_A_STORE]

Calls come from the plugin's own Lua client. The empty call carries the same request to a server whose
handler returns at once, and the two take turns. The store is written to.
"""

import argparse
import multiprocessing
import signal
import subprocess
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from benchmarks.synthetic_dump import END_TIME, write_dump
from jobfit.server.daemon.listener import new_server
from jobfit.settings import Settings
from jobfit.store.database import Store
from jobfit.store.runs import latest_ended
from jobfit.units import MIB, MINUTE
from jobfit.v1 import fit_pb2, fit_pb2_grpc
from testbed.daemon import PrivateDaemon

HERE = Path(__file__).resolve().parent
SCRIPT = (
    b"#!/bin/bash\n#SBATCH --mail-type=END\nmodule load gcc openmpi\ncd $SLURM_SUBMIT_DIR\n%s --seed %d\n"
)
CALLS = 3000


class Empty(fit_pb2_grpc.FitterServicer):
    def Fit(self, request, context):
        return fit_pb2.FitResponse()


def serve_empty(path):
    server = new_server()
    fit_pb2_grpc.add_FitterServicer_to_server(Empty(), server)
    server.add_insecure_port(f"unix:{path}")
    server.start()
    server.wait_for_termination()


def write_requests(location, path):
    """The history's latest jobs, in their order. No two scripts are the same."""
    with Store.open(location, create=False) as store:
        runs, _ = latest_ended(store, None, CALLS)
    requests = (
        fit_pb2.FitRequest(
            user=(run.user or "").encode(),
            account=(run.account or "").encode(),
            name=(run.name or "").encode(),
            script=SCRIPT % ((run.name or "").encode(), number),
            modules=b"gcc/13.2:openmpi/5.0",
            cpus=run.cpus,
            memory_per_node_mib=(run.requested_memory_bytes or 0) // MIB,
            time_limit_minutes=(run.time_limit_seconds or 0) // MINUTE,
        )
        for number, run in enumerate(runs)
    )
    path.write_text("".join(f"{request.SerializeToString().hex()}\n" for request in requests))


def call(requests, *sockets):
    """For each socket: the calls' milliseconds, and their replies' sizes."""
    command = ["lua5.1", HERE / "fit_client.lua", HERE.parent / "plugins/lua", requests, *sockets]
    table = np.loadtxt(
        subprocess.run(command, check=True, capture_output=True, text=True).stdout.splitlines()
    )
    return [(table[:, column] * 1000, table[:, column + 1]) for column in range(0, table.shape[1], 2)]


def import_dump(daemon, jobs, end_time):
    dump = daemon.folder / "dump"
    with dump.open("wb") as file:
        write_dump(file, jobs, end_time=end_time)
    daemon.run("import", dump)


def measure_quiet(daemon, requests):
    empty = daemon.folder / "empty.sock"
    server = multiprocessing.get_context("spawn").Process(target=serve_empty, args=(empty,), daemon=True)
    server.start()
    while not empty.exists():
        time.sleep(0.1)
    (fit, sizes), (nothing, _) = call(requests, daemon.socket, empty)
    server.kill()
    assert sizes.all(), "some calls got no decision"
    print(
        f"Fit p50 {np.median(fit):.2f} ms, empty call {np.median(nothing):.2f} ms: "
        f"ratio {np.median(fit) / np.median(nothing):.2f} (goal 1.3); p99 {np.percentile(fit, 99):.1f} ms"
    )


def measure_busy(daemon, requests):
    """Calls go on until two retrains have ended, with one import after another."""
    done, trainings, rounds = threading.Event(), set(), []

    def keep_importing():
        for _ in range(1000):
            if not done.is_set():
                learned = daemon.status().runs_learned
                import_dump(daemon, 4000, int(time.time()))
                # Any faster, and the daemon would learn afresh in place of retraining.
                daemon.wait_for(lambda status, before=learned: status.runs_learned > before, "the import")
                time.sleep(2)

    with ThreadPoolExecutor(1) as pool:
        importer = pool.submit(keep_importing)
        started = time.time()
        while len(trainings) < 2 and len(rounds) < 40:
            rounds += call(requests, daemon.socket)
            tasks = daemon.status().tasks
            trainings |= {
                t.last_success_time for t in tasks if t.name == "training" and t.last_success_time > started
            }
        done.set()
        importer.result()
    times, sizes = (np.concatenate(column) for column in zip(*rounds, strict=True))
    print(
        f"during imports and {len(trainings)} retrains: p99 {np.percentile(times, 99):.1f} ms "
        f"(deadline {Settings().plugin.deadline_milliseconds:g}), slowest {times.max():.0f} ms; "
        f"{np.mean(sizes > 0):.1%} of {len(times):,} calls decided"
    )


def timed_start(daemon):
    started = time.monotonic()
    daemon.start()
    return time.monotonic() - started


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=1_000_000)
    parser.add_argument("--store")
    arguments = parser.parse_args()
    settings = {"policy.mode": "enforce", **({"daemon.store": arguments.store} if arguments.store else {})}
    with tempfile.TemporaryDirectory() as folder, PrivateDaemon(folder, settings) as daemon:
        if not arguments.store:
            import_dump(daemon, arguments.jobs, END_TIME)
        requests = Path(folder, "requests")
        write_requests(daemon.store, requests)
        peaks = []

        def watch_memory():
            while True:
                if daemon.process:
                    peaks.append(daemon.resident_bytes())
                time.sleep(1)

        threading.Thread(target=watch_memory, daemon=True).start()
        print(f"first start, learning the history: {timed_start(daemon):.1f} s")
        measure_quiet(daemon, requests)
        measure_busy(daemon, requests)
        for stop in (signal.SIGKILL, signal.SIGTERM):
            daemon.stop(stop)
            print(
                f"deciding again {timed_start(daemon):.1f} s after a start that follows {stop.name} (goal 5)"
            )
        print(f"peak memory of all its processes: {max(peaks) / MIB:.0f} MiB (goal 1024)")


if __name__ == "__main__":
    main()
