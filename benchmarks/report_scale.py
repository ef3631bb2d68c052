"""Goal: with ten million jobs stored, a user's page takes under a second and a month's report under five,
while Fit is no slower.

python -m benchmarks.report_scale [--jobs N] [--days N] [--store FILE]
"""

import argparse
import os
import random
import resource
import sqlite3
import statistics
import threading
import time
from contextlib import closing
from functools import partial
from pathlib import Path

from jobfit.core.records.run import PeakKind, Run, State
from jobfit.features.web.app import ask_for_page, create_app
from jobfit.formats.run_frame import RUN_FIELDS
from jobfit.rpc.client import Client
from jobfit.settings import load_settings
from jobfit.store.database import Store
from jobfit.store.runs import add_runs
from jobfit.units import DAY, GIB, HOUR
from jobfit.v1.fit_pb2 import FitRequest
from testbed.daemon import PrivateDaemon
from testbed.isolation import free_port, isolate, wait_until
from testbed.slurm import PrivateSlurm

_USERS = 1000
_REST_SECONDS = 15  # One user who asks for slow pages without a break runs out of quota.


def _one_day(jobs: int, start_time: int) -> list[Run]:
    """All booked. root, who asks for the pages, is the busiest user but one."""
    draw = random.Random(1)
    users = draw.choices(range(_USERS), [1 / (rank + 1) for rank in range(_USERS)], k=jobs)
    runs = []
    for number, user in enumerate(users):
        end, seconds = start_time + number * DAY // jobs, draw.randrange(60, 8 * HOUR)
        peak = draw.randrange(GIB, 9 * GIB)
        run = Run(
            raw_job_id=str(number),
            job_id=str(number),
            user="root" if user == 1 else f"user{user}",
            account=f"account{user % 100}",
            partition="main",
            qos="normal",
            name=f"{draw.choice(['align', 'train', 'simulate'])}_{number}",
            state=State.COMPLETED,
            submit_time=end - seconds - 60,
            start_time=end - seconds,
            end_time=end,
            elapsed_seconds=seconds,
            time_limit_seconds=DAY,
            nodes=1,
            cpus=8,
            cpu_seconds=round(seconds * draw.uniform(1, 3), 3),
            requested_memory_bytes=8 * GIB,
            peak_memory_bytes=peak,
            peak_node_memory_bytes=peak,
            peak_kind=PeakKind.MEASURED,
        )
        runs.append(run)
    return runs


def fill(path: Path, jobs: int, days: int) -> None:
    """One day is copied to all the others. The last 120 days' jobs have claims, whose bodies are empty."""
    daily, now = jobs // days, int(time.time())
    with Store.open(str(path), create=True) as store:
        add_runs(store, _one_day(daily, now - days * DAY))
    number = f"(id + :day * {daily})"
    moved = {
        name: f"{name} + :day * {DAY}" for name in ("last_time", "submit_time", "start_time", "end_time")
    }
    moved |= dict.fromkeys(("id", "raw_job_id", "job_id"), number)
    moved["tag"] = f"printf('jobfit1:%016x:n65536:8192:t0:cut', {number} * 2654435761 * 17)"
    names = ("id", "last_time", *RUN_FIELDS)
    columns, values = (", ".join(each.get(name, f'"{name}"') for name in names) for each in ({}, moved))
    with closing(sqlite3.connect(path, isolation_level=None)) as database:
        database.executescript(
            "PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA cache_size = -500000"
        )
        indexes = database.execute(
            "SELECT name, sql FROM sqlite_master WHERE sql LIKE 'CREATE INDEX%'"
        ).fetchall()
        database.executescript("".join(f"DROP INDEX {name};" for name, _ in indexes))
        database.execute("CREATE TEMP TABLE day AS SELECT * FROM runs")
        for day in range(1, days):
            database.execute(f"INSERT INTO runs ({columns}) SELECT {values} FROM day", {"day": day})
        database.execute(
            "INSERT INTO decisions (cluster, decision_id, time, user, job_id, arm, body) SELECT '', "
            "substr(tag, 9, 16), submit_time, user, job_id, 'enforced', '' FROM runs WHERE id > ?",
            [max(1, days - 120) * daily],
        )
        database.execute("UPDATE marks SET value = (SELECT max(id) FROM runs)")
        database.executescript("".join(f"{sql};" for _, sql in indexes))


def _fit_milliseconds(daemon: PrivateDaemon) -> list[float]:
    request = FitRequest(user=b"user0", name=b"align_1", cpus=8, memory_per_node_mib=65536, dry_run=True)
    times = []
    with Client(daemon.socket) as client:
        for _ in range(200):
            started = time.perf_counter()
            client.fit(request)
            times.append((time.perf_counter() - started) * 1000)
            time.sleep(0.003)
    return times


def _cpu_seconds(daemon: PrivateDaemon) -> float:
    stats = (Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split() for pid in daemon.process_ids())
    return sum(int(stat[11]) + int(stat[12]) for stat in stats) / os.sysconf("SC_CLK_TCK")


def measure(daemon: PrivateDaemon) -> None:
    for days in (30, 60):
        before, started = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
        jobs = daemon.json("report", "-S", f"now-{days}days")["sum"]["jobs"]
        after, seconds = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter() - started
        cpu = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
        print(f"{days} days, {jobs:,} jobs: {seconds:.1f} s, {cpu:.1f} CPU-s, {after.ru_maxrss >> 10} MiB")
    daemon.start()
    wait_until(lambda: 'task="user_listener"' in daemon.metrics(), "the listener")
    settings = load_settings(daemon.config)
    pages = create_app(partial(ask_for_page, settings, settings.users.listen)).test_client()

    def page_seconds() -> float:
        started = time.perf_counter()
        assert "#SBATCH" in pages.get("/").text
        return time.perf_counter() - started

    jobs = daemon.json("report", "-u", "root")["sum"]["jobs"]
    page_seconds()  # The first loads its code.
    used_before = _cpu_seconds(daemon) + time.process_time()
    seconds = statistics.median(page_seconds() for _ in range(5))
    cpu = (_cpu_seconds(daemon) + time.process_time() - used_before) / 5
    print(f"page of a user with {jobs:,} jobs in 30 days: {seconds:.2f} s, {cpu:.2f} CPU-s")
    quiet, busy = [], []
    for _ in range(3):
        time.sleep(_REST_SECONDS)
        quiet += _fit_milliseconds(daemon)
        asker = threading.Thread(target=lambda: [page_seconds() for _ in range(3)])
        asker.start()
        busy += _fit_milliseconds(daemon)
        asker.join()
    for label, times in (("alone", quiet), ("beside pages", busy)):
        slowest = statistics.quantiles(times, n=100)[-1]
        print(f"Fit {label}: median {statistics.median(times):.2f} ms, p99 {slowest:.1f} ms")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=10_000_000)
    parser.add_argument("--days", type=int, default=730)
    parser.add_argument("--store", type=Path, help="is kept, and filled only if it does not exist")
    arguments = parser.parse_args()
    isolate()
    with closing(PrivateSlurm(accounting=False)) as cluster:
        path = arguments.store or cluster.folder / "large.db"
        if not path.exists():
            fill(path, arguments.jobs, arguments.days)
            print(
                f"filled {path.stat().st_size / GIB:.1f} GiB in {time.process_time():.0f} CPU-s", flush=True
            )
        cluster.start("munged")
        users = {
            "users.listen": f"127.0.0.1:{free_port()}",
            "users.munge_socket": f"{cluster.folder}/munge.sock",
        }
        with PrivateDaemon(
            cluster.folder, {"daemon.store": str(path), "learning.history_runs": 1000, **users}
        ) as daemon:
            measure(daemon)


if __name__ == "__main__":
    main()
