"""Goal: import at least 15 times as fast as slurm2sql, on the same dump.

    python -m benchmarks.import_speed --peer-python PYTHON_THAT_HAS_SLURM2SQL

slurm2sql reads only its own columns, so the dump has those. It gets the file from a script named sacct
that prints it, and needs --update to survive requeued jobs.
Both are timed as whole commands, from start-up to a finished SQLite file with indexes.
"""

import argparse
import os
import shlex
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.support.cost import Cost, cost_of
from benchmarks.synthetic_dump import write_dump
from testbed.daemon import JOBFIT

GOAL = 15
_PRINT_COLUMNS = "import slurm2sql as s; print(*(c for c in [*s.COLUMNS, *s.COLUMNS_EXTRA] if c[0] != '_'))"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer-python", default=sys.executable)
    parser.add_argument("--jobs", type=int, default=200_000)
    arguments = parser.parse_args()
    asked = subprocess.run([arguments.peer_python, "-c", _PRINT_COLUMNS], capture_output=True, text=True)
    if asked.returncode:
        print(
            f"Skipped: {arguments.peer_python} cannot import slurm2sql. Name one that can with --peer-python."
        )
        return
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        dump, sacct = folder / "dump", folder / "sacct"
        with dump.open("wb") as file:
            write_dump(file, arguments.jobs, asked.stdout.split(), ";|;")
        sacct.write_text(f"#!/bin/sh\nexec cat {shlex.quote(str(dump))}\n")
        sacct.chmod(0o755)
        print(f"{arguments.jobs:,} synthetic jobs, {dump.stat().st_size / 2**20:.0f} MiB")

        def ours(turn: int) -> Cost:
            return cost_of([JOBFIT, "import", dump, "--store", folder / f"{turn}.db"])

        # Ours is short, so it runs before and after the peer's, under the same load.
        costs = [ours(0), ours(1)]
        environment = os.environ | {"PATH": f"{folder}:{os.environ['PATH']}"}
        peer = cost_of(
            [arguments.peer_python, "-m", "slurm2sql", "--update", folder / "peer.db"], env=environment
        )
        costs += [ours(2), ours(3)]
    for measure in ("wall_seconds", "cpu_seconds"):
        own, theirs = statistics.median(getattr(cost, measure) for cost in costs), getattr(peer, measure)
        verdict = f"goal {GOAL}: {'met' if theirs / own >= GOAL else 'MISSED'}"
        print(f"{measure}: jobfit {own:.1f}, slurm2sql {theirs:.1f}: {theirs / own:.1f} times ({verdict})")


if __name__ == "__main__":
    main()
