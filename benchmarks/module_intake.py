"""Goals: the daemon takes 5,000 loads a second while Fit's median stays within 1.3 times an empty call's and
its 99th percentile under the deadline; and a 10,000-task array does not cost 10,000 times the rows.

    python -m benchmarks.module_intake

A command loads five modules. Over gRPC each has its own connection and credential, and the senders and munged
share this machine with the daemon. The collector's log is written directly.
"""

import multiprocessing
import os
import subprocess
import threading
import time
from pathlib import Path

import numpy as np
from sqlalchemy import func, select

from benchmarks.module_hook import listening_daemon, loads_taken, start
from benchmarks.support import fit_calls
from jobfit.features.modules.tables import LOADS, SETS
from jobfit.store.database import Store
from testbed.isolation import isolate, wait_until
from testbed.lmod import PrivateLmod

MODULES = 5
COMMANDS_A_SECOND = 1000
SECONDS = 8
_FIELDS = " ".join(f"pulled=lib{number},1.0,/apps/lib{number}/1.0.lua" for number in range(MODULES))


def append(log, tasks, is_array=True):
    now = time.time()
    with log.open("a") as file:
        file.writelines(
            f"{now:.0f} n uid=0 v=1 user=u job={task} array={task - task % 10_000 if is_array else ''} "
            f"host=node{task % 100} time={now * 1e6:.0f} pid={task} part=0 {_FIELDS} end\n"
            for task in tasks
        )


def totals(daemon):
    """The commands that are stored, and the rows that they take."""
    with Store.open(daemon.store, create=False) as store, store.engine.connect() as connection:
        rows = sum(connection.scalar(select(func.count()).select_from(table)) for table in (LOADS, SETS))
        return connection.scalar(select(func.sum(LOADS.c.loads))) or 0, rows


def cpu_seconds(daemon):
    stats = (
        Path(f"/proc/{each}/stat").read_text().rpartition(")")[2].split() for each in daemon.process_ids()
    )
    return sum(int(stat[11]) + int(stat[12]) for stat in stats) / os.sysconf("SC_CLK_TCK")


def measure(daemon, what, send):
    """`send` returns once all that it sent is stored."""
    (commands, rows), cpu, started = totals(daemon), cpu_seconds(daemon), time.monotonic()
    send()
    seconds, cpu = time.monotonic() - started, cpu_seconds(daemon) - cpu
    time.sleep(1)
    commands, rows = np.subtract(totals(daemon), (commands, rows))
    loads = commands * MODULES
    print(
        f"{what}: {commands:,} commands in {rows:,} rows; {loads / seconds:,.0f} loads/s, "
        f"and {loads / cpu:,.0f} for each CPU second of the daemon's"
    )


def backlog(daemon, log, tasks, is_array):
    before = totals(daemon)[0]
    append(log, tasks, is_array)
    wait_until(lambda: totals(daemon)[0] == before + len(tasks), "the log to be read")


def over_grpc(hook, rate, seconds):
    command = ["lua5.3", fit_calls.HERE / "module_sender.lua", hook.hook, str(rate / 4), str(seconds)]
    for sender in [subprocess.Popen(command) for _ in range(4)]:
        assert sender.wait() == 0


def paced_log(log, first_task):
    started, step = time.monotonic(), COMMANDS_A_SECOND // 10
    for tenth in range(SECONDS * 10):
        append(log, range(first_task + tenth * step, first_task + (tenth + 1) * step))
        time.sleep(max(0, started + (tenth + 1) / 10 - time.monotonic()))


def fit_during(daemon, requests, empty, via, send):
    before, rounds = loads_taken(daemon, via), []
    sender = threading.Thread(target=send)
    sender.start()
    while sender.is_alive():
        rounds.append(fit_calls.call(requests, daemon.socket, empty))
    time.sleep(1.5)
    fit, nothing = (np.concatenate([each[side][0] for each in rounds]) for side in (0, 1))
    print(
        f"Fit at {(loads_taken(daemon, via) - before) / SECONDS:,.0f} loads/s by {via}: "
        f"p50 {np.median(fit):.2f} ms, {np.median(fit) / np.median(nothing):.2f} of empty (goal 1.3); "
        f"p99 {np.percentile(fit, 99):.1f} ms (deadline 20)"
    )


def main():
    isolate()
    with listening_daemon() as (daemon, direct):
        log, requests, empty = (daemon.folder / name for name in ("modules.log", "requests", "empty.sock"))
        daemon.configure({"modules.log": str(log), "policy.mode": "enforce"})
        hook = PrivateLmod(daemon.folder / "lmod", *direct)
        fit_calls.import_dump(daemon, 3000, int(time.time()))
        fit_calls.write_requests(daemon.store, requests, 100)
        context = multiprocessing.get_context("spawn")
        context.Process(target=fit_calls.serve_empty, args=(empty,), daemon=True).start()
        start(daemon)
        wait_until(empty.exists, "the empty server")
        measure(daemon, "log, one array", lambda: backlog(daemon, log, range(10_000, 20_000), True))
        measure(daemon, "log, single jobs", lambda: backlog(daemon, log, range(20_000, 40_000), False))
        measure(daemon, "gRPC, flat out", lambda: over_grpc(hook, 10**6, 4))
        fit_during(daemon, requests, empty, "neither", lambda: time.sleep(SECONDS / 2))
        fit_during(daemon, requests, empty, "syslog", lambda: paced_log(log, 100_000))
        fit_during(daemon, requests, empty, "grpc", lambda: over_grpc(hook, COMMANDS_A_SECOND, SECONDS))


if __name__ == "__main__":
    main()
