"""Goals: the Lmod hook adds at most 3% to a `module load` over gRPC and 2% over syslog, and at most 50 ms
with the daemon or rsyslogd hung.

    python -m benchmarks.module_hook [--rounds N]

The command loads one module, which pulls in four more, from a tree of 200. The cases take turns in a
shuffled order, and each is set against the same round's load with no hook. On a busy machine that
difference drowns in noise, so the hook is also timed from inside Lmod, against the CPU time of the rest.
"""

import argparse
import contextlib
import os
import random
import signal
import socket
import subprocess
import time

import numpy as np

from testbed.daemon import PrivateDaemon
from testbed.isolation import free_port, isolate, wait_until
from testbed.lmod import LMOD, PrivateLmod, PrivateSyslog
from testbed.slurm import PrivateSlurm

TIMED_SITE_PACKAGE = """
local time, spent, spent_cpu = require("posix.time"), 0, 0
local function mark(sign)
    local now = time.clock_gettime(time.CLOCK_MONOTONIC)
    spent, spent_cpu = spent + sign * (now.tv_sec + now.tv_nsec * 1e-9), spent_cpu + sign * os.clock()
end
local function at_exit(name, action) -- These run in the opposite order.
    package.loaded[name] = setmetatable({}, { __gc = action })
end
ExitHookA.register(function()
    at_exit("after", function() mark(1) io.stderr:write(spent, " ", os.clock() - spent_cpu) end)
    mark(-1)
end)
mark(-1)
pcall(dofile, os.getenv("LMOD_PACKAGE_PATH") .. "/hook.lua")
mark(1)
ExitHookA.register(function()
    mark(1)
    at_exit("before", function() mark(-1) end)
end)
"""


@contextlib.contextmanager
def listening_daemon(settings=None):
    """Gives the daemon, not yet started, and the options that point the hook at it."""
    cluster = PrivateSlurm(accounting=False)  # For its munged.
    address, munge = f"127.0.0.1:{free_port()}", str(cluster.folder / "munge.sock")
    settings = {"modules.listen": address, "modules.munge_socket": munge, **(settings or {})}
    try:
        cluster.start("munged")
        with PrivateDaemon(cluster.folder, settings) as daemon:
            yield daemon, ("--daemon", address, "--munge-socket", munge)
    finally:
        cluster.close()


def start(daemon):
    daemon.start()
    wait_until(lambda: 'task="module_listener"' in daemon.metrics(), "the listener")


def loads_taken(daemon, via):
    name = f'jobfit_module_loads_total{{via="{via}"}}'
    return sum(float(line.split()[1]) for line in daemon.metrics().splitlines() if line.startswith(name))


def compare(envs, rounds):
    """Prints the milliseconds that each case adds to the first."""
    times = {name: [] for name in envs}
    inside = {name: [] for name in envs}
    order = random.Random(1)
    for _ in range(rounds):
        for name in order.sample(list(envs), len(envs)):
            started = time.perf_counter()
            done = subprocess.run(
                [LMOD, "sh", "load", "app"], env=envs[name], capture_output=True, check=True
            )
            times[name].append((time.perf_counter() - started) * 1000)
            inside[name].append([float(seconds) * 1000 for seconds in done.stderr.split()])
    plain, *others = times
    base = np.array(times[plain])
    for name in others:
        low, middle, high = np.percentile(times[name] - base, (25, 50, 75))
        added = f"{middle:+.1f} ms on {np.median(base):.0f} ({middle / np.median(base):+.1%})"
        print(f"{name}: {added}; quartiles {low:+.1f} to {high:+.1f}")
        own, rest = np.median(inside[name], axis=0)
        print(f"    from inside: {own:.2f} ms on {rest:.0f} ms of CPU ({own / rest:.1%})")


def fill(path):
    with contextlib.suppress(BlockingIOError):
        while True:
            with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK) as filler:
                filler.sendto(b"x", str(path))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=150)
    rounds = parser.parse_args().rounds
    isolate()
    with listening_daemon() as (daemon, direct), PrivateSyslog(daemon.folder / "rsyslog") as syslog:
        by_syslog = ("--syslog-socket", syslog.socket)
        ways = {"grpc": (*direct, "--no-syslog"), "syslog": by_syslog, "both": (*direct, *by_syslog)}
        hooks = {way: PrivateLmod(daemon.folder / way, *options) for way, options in ways.items()}
        for hook in hooks.values():
            (hook.hook / "SitePackage.lua").write_text(TIMED_SITE_PACKAGE)
        tree = hooks["grpc"]
        for number in range(199):
            tree.add(f"lib{number}/1.0", f'prepend_path("PATH", "/apps/lib{number}/bin")')
        tree.add("app/1.0", 'depends_on("lib0", "lib1", "lib2", "lib3")')
        envs = {way: tree.env | {"LMOD_PACKAGE_PATH": str(hook.hook)} for way, hook in hooks.items()}
        plain = {"no hook": tree.env | {"LMOD_PACKAGE_PATH": ""}}
        syslog.start("collector")
        syslog.start("node")
        start(daemon)
        compare(plain | {"gRPC (goal 3%)": envs["grpc"], "syslog (goal 2%)": envs["syslog"]}, rounds)
        time.sleep(2)
        by_grpc = loads_taken(daemon, "grpc") / 5
        print(f"arrived of {rounds}: {by_grpc:.0f} by gRPC, {len(syslog.lines())} by syslog")

        stopped = [*daemon.process_ids(), syslog.processes["node"].pid]
        try:
            for process_id in stopped:
                os.kill(process_id, signal.SIGSTOP)
            fill(syslog.socket)
            hung = {"daemon": "grpc", "rsyslogd": "syslog", "both": "both"}
            compare(
                plain | {f"{what} hung (goal 50 ms)": envs[way] for what, way in hung.items()},
                max(rounds // 10, 5),
            )
        finally:
            for process_id in stopped:
                os.kill(process_id, signal.SIGCONT)


if __name__ == "__main__":
    main()
