"""Timed Fit calls from the plugin's own Lua client, beside calls to a server that answers at once."""

import multiprocessing
import subprocess
import time
from pathlib import Path

import numpy as np

from benchmarks.synthetic_dump import write_dump
from jobfit.daemon.listener import new_server
from jobfit.store.database import Store
from jobfit.store.runs import latest_ended
from jobfit.units import MIB, MINUTE
from jobfit.v1 import fit_pb2, fit_pb2_grpc

HERE = Path(__file__).resolve().parent
SCRIPT = (
    b"#!/bin/bash\n#SBATCH --mail-type=END\nmodule load gcc openmpi\ncd $SLURM_SUBMIT_DIR\n%s --seed %d\n"
)


class Empty(fit_pb2_grpc.FitterServicer):
    def Fit(self, request, context):
        return fit_pb2.FitResponse()


def serve_empty(path):
    server = new_server()
    fit_pb2_grpc.add_FitterServicer_to_server(Empty(), server)
    server.add_insecure_port(f"unix:{path}")
    server.start()
    server.wait_for_termination()


def write_requests(location, path, count=3000):
    """The history's latest jobs, in their order. No two scripts are the same."""
    with Store.open(location, create=False) as store:
        runs, _ = latest_ended(store, None, count)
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
    command = ["lua5.1", HERE / "fit_client.lua", HERE.parents[1] / "plugins/lua", requests, *sockets]
    table = np.loadtxt(
        subprocess.run(command, check=True, capture_output=True, text=True).stdout.splitlines()
    )
    return [(table[:, column] * 1000, table[:, column + 1]) for column in range(0, table.shape[1], 2)]


def import_dump(daemon, jobs, end_time):
    dump = daemon.folder / "dump"
    with dump.open("wb") as file:
        write_dump(file, jobs, end_time=end_time)
    daemon.run("import", dump)


def compare_with_empty_call(daemon, requests):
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
