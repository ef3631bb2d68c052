"""Goals, with a million jobs of history: Fit's median within 1.3 times an empty call's, its 99th percentile
under 5 ms during imports, retraining and reports, under 1 GiB, and an answer within 15 s of a first start and
5 s of a restart.

    python -m benchmarks.daemon_speed [--jobs N | --store COPY_OF_A_STORE]

Calls come from the plugin's own Lua client. The empty call carries the same request to a server whose
handler returns at once, and the two take turns. The store is written to.
"""

import argparse
import signal
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from benchmarks.support.fit_calls import call, compare_with_empty_call, import_dump, write_requests
from benchmarks.synthetic_dump import END_TIME
from jobfit.settings import Settings
from jobfit.store.database import Store
from jobfit.store.journal import journal_length
from jobfit.units import MIB
from testbed.daemon import PrivateDaemon
from testbed.isolation import wait_until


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
                daemon.run("report", "-S", "now-1day", "--json")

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
        f"during imports, reports and {len(trainings)} retrains: p99 {np.percentile(times, 99):.1f} ms "
        f"(goal 5), slowest {times.max():.0f} ms; "
        f"{np.mean(sizes > 0):.1%} of {len(times):,} calls decided"
    )


def timed_start(daemon):
    started = time.monotonic()
    daemon.start()
    return time.monotonic() - started


def journalled_events(daemon):
    with Store.open(daemon.store, create=False) as store:
        return journal_length(store, "")


def restart(daemon, stop):
    daemon.stop(stop)
    events = journalled_events(daemon)
    print(f"after {stop.name}, with {events:,} events to replay: {timed_start(daemon):.1f} s (goal 5)")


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
        started = time.monotonic()
        print(f"first start: decides after {timed_start(daemon):.1f} s (goal 15)")
        print(f"    and {daemon.cpu_seconds():.1f} s of CPU")
        daemon.wait_until_learned()
        print(f"    has learned the rest after {time.monotonic() - started:.0f} s")
        compare_with_empty_call(daemon, requests)
        measure_busy(daemon, requests)
        restart(daemon, signal.SIGKILL)
        wait_until(lambda: journalled_events(daemon) < Settings().daemon.snapshot_events, "a snapshot")
        restart(daemon, signal.SIGTERM)
        print(f"peak memory of all its processes: {max(peaks) / MIB:.0f} MiB (goal 1024)")


if __name__ == "__main__":
    main()
