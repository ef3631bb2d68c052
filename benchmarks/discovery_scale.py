"""Goal: discovery on a million jobs in under 4 GiB, as a whole command with its page and its CSV.

    python -m benchmarks.discovery_scale [--jobs N] [--method dbscan]

The jobs are synthetic and come from a pipe.
"""

import argparse
import subprocess
import sys
import tempfile

from benchmarks.support.cost import cost_of
from testbed.daemon import JOBFIT

MAX_BYTES = 4 * 2**30


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=1_000_000)
    parser.add_argument("--method", default="kmeans")
    arguments = parser.parse_args()
    dump = [sys.executable, "-m", "benchmarks.synthetic_dump", str(arguments.jobs)]
    with tempfile.TemporaryDirectory() as folder, subprocess.Popen(dump, stdout=subprocess.PIPE) as generator:
        command = [JOBFIT, "profiles", "discover", "-", "--time-zone", "UTC", "--method", arguments.method]
        outputs = ["--html", f"{folder}/page.html", "--per-job", f"{folder}/jobs.csv"]
        cost = cost_of([*command, *outputs], stdin=generator.stdout)
    print(
        f"{arguments.jobs:,} jobs by {arguments.method}: {cost.cpu_seconds:.0f} s of CPU, "
        f"{cost.peak_bytes / 2**30:.2f} GiB at the peak"
    )
    sys.exit(cost.peak_bytes >= MAX_BYTES)


if __name__ == "__main__":
    main()
