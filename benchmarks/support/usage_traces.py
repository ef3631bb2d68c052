"""The real samples, read in place from $JOBFIT_SHARED/data/usage, and hangs planted in them."""

import sys

import numpy as np
import polars as pl

from benchmarks.support.traces import HISTORY
from jobfit.features.running.sample_files import read_samples

USAGE = HISTORY.with_name("usage")
TRACES = ("cnaf", "genomics", "surf")


def read_rows(name):
    path = USAGE / f"{name}.csv.gz"
    if not path.exists():
        print(f"skipped: there is no {path}, and real data is not part of the project")
        sys.exit(0)
    return read_samples(path, print)


def plant_hang(rows, hang_elapsed, end_elapsed, trickle_share=0.0):
    """One job's rows, as if it had hung and been watched until `end_elapsed`.

    What it showed at the hang stays, but for a share of its mean CPU rate, counted in whole seconds.
    """
    before = rows.filter(pl.col("elapsed_seconds") <= hang_elapsed)
    last = before.row(-1, named=True)
    interval = rows["elapsed_seconds"].diff().median()
    later = np.arange(last["elapsed_seconds"] + interval, end_elapsed + 1e-6, interval)
    cores = trickle_share * min(1, last["cpu_seconds"] / max(1, last["elapsed_seconds"]))
    after = before[[before.height - 1] * len(later)].with_columns(
        elapsed_seconds=later,
        cpu_seconds=last["cpu_seconds"] + np.floor(cores * (later - last["elapsed_seconds"])),
    )
    return pl.concat([before, after])
