"""Goal: ten million jobs import in under 1 GiB and in linear time, and a user's month is listed at once.

    python -m benchmarks.import_scale [--jobs N] [--keep FOLDER]

It imports a synthetic dump of a tenth of the jobs, then one of all, each from a pipe. It needs 4 GB of disk.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

from benchmarks.support.cost import Cost, cost_of
from jobfit.store.database import Store
from jobfit.store.marks import write_marks
from testbed.daemon import JOBFIT

MAX_BYTES = 2**30
MAX_GROWTH = 12


def import_synthetic(jobs: int, store: Path) -> Cost:
    argv = [sys.executable, "-m", "benchmarks.synthetic_dump", str(jobs)]
    with subprocess.Popen(argv, stdout=subprocess.PIPE) as generator:
        cost = cost_of(
            [JOBFIT, "import", "-", "--time-zone", "UTC", "--store", store], stdin=generator.stdout
        )
    print(
        f"{jobs:,} jobs: {cost.cpu_seconds:.0f} s of CPU, {cost.peak_bytes / 2**20:.0f} MiB at the peak, "
        f"a store of {store.stat().st_size / 2**20:.0f} MiB",
        flush=True,
    )
    return cost


def longest_wait_to_write(jobs: int, store: Path) -> float:
    """What the daemon would suffer while these jobs are imported, once as new and once again."""
    waits = []
    with Store.open(str(store), create=True) as opened, ThreadPoolExecutor(1) as pool:
        imports = pool.submit(lambda: [import_synthetic(jobs, store) for _ in range(2)])
        while not wait([imports], timeout=0.1).done:
            began = time.monotonic()
            write_marks(opened, "benchmark ", {"writes": len(waits)})
            waits.append(time.monotonic() - began)
        imports.result()
    return max(waits)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=10_000_000)
    parser.add_argument("--keep", type=Path, help="Leave the two stores in this folder.")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        sizes = (arguments.jobs // 10, arguments.jobs)
        stores = [Path(arguments.keep or scratch, f"{jobs}.db") for jobs in sizes]
        if any(map(Path.exists, stores)):
            sys.exit(f"{arguments.keep} holds the stores of an earlier run")
        small, large = map(import_synthetic, sizes, stores)
        wait_seconds = longest_wait_to_write(arguments.jobs // 50, Path(scratch, "shared.db"))
        month = ["-u", "user007", "-S", "2025-12-01", "-E", "2026-01-01"]
        listing = cost_of([JOBFIT, "jobs", "--store", stores[1], *month])
        one_job = cost_of([JOBFIT, "jobs", "--store", stores[1], "-j", "1000"])
    print(f"Another writer waited at most {wait_seconds:.2f} s")
    growth = large.cpu_seconds / small.cpu_seconds
    print(f"Memory under 1 GiB: {'met' if large.peak_bytes < MAX_BYTES else 'MISSED'}")
    print(f"Ten times the jobs: {growth:.1f} times the time ({'met' if growth <= MAX_GROWTH else 'MISSED'})")
    print(f"One user's month: {listing.cpu_seconds:.2f} s of CPU; one job takes {one_job.cpu_seconds:.2f}")


if __name__ == "__main__":
    main()
