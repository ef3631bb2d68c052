"""The rows of a file of samples, put in order."""

from itertools import pairwise

import numpy as np
import polars as pl

from jobfit.core.records.run import State
from jobfit.features.running.sample_files import JOB_NUMBERS, JOB_TEXTS, READINGS
from jobfit.features.running.usage import GAP_INTERVALS, JOB_SCHEMA, SAMPLE_SCHEMA, Usage

# A job whose time steps back more often than once in so many rows is shuffled, not restarted.
_ROWS_FOR_A_RESTART = 10


def usage_of_rows(rows: pl.DataFrame) -> Usage:
    """From a file's rows: repeats go, the rest is sorted, and a job that began again keeps its last run."""
    names = rows.select("job").unique(maintain_order=True).with_row_index("id").cast({"id": pl.Int64})
    rows = rows.join(names, "job", maintain_order="left").sort("id", maintain_order=True)
    if rows.select(((pl.col("elapsed_seconds").diff() <= 0) & (pl.col("id").diff() == 0)).any()).item():
        rows = _last_runs(rows.unique(maintain_order=True, keep="first"))
        rows = rows.sort("id", "elapsed_seconds", maintain_order=True)
    jobs = rows.group_by("id", maintain_order=True).agg(pl.col(*JOB_TEXTS, *JOB_NUMBERS).drop_nulls().last())
    samples = rows.select(
        "id",
        *READINGS,
        round=0,
        steps=None,
        suspended=pl.col("state").is_in([str(State.SUSPENDED), str(State.PENDING)]).fill_null(False),
    )
    # Of rows for one moment the last stands, and a suspension in any of them.
    is_repeat = (pl.col("id").diff() == 0) & (pl.col("elapsed_seconds").diff() == 0)
    if samples.select(is_repeat.any()).item():
        samples = samples.group_by("id", "elapsed_seconds", maintain_order=True).agg(
            pl.exclude("suspended").drop_nulls().last(), pl.col("suspended").any()
        )
    return Usage(jobs.select(JOB_SCHEMA.names()), samples.select(SAMPLE_SCHEMA.names()).cast(SAMPLE_SCHEMA))


def _last_runs(rows: pl.DataFrame) -> pl.DataFrame:
    """Time that steps back is disorder if the rows fit together once sorted, and else a restart."""
    elapsed, cpu = rows["elapsed_seconds"].to_numpy(), rows["cpu_seconds"].to_numpy()
    bounds = np.flatnonzero(np.diff(rows["id"].to_numpy(), prepend=-1, append=-1))
    keep = np.ones(rows.height, np.bool_)
    for start, end in pairwise(bounds):
        steps = np.diff(elapsed[start:end])
        backs = np.flatnonzero(steps < 0)
        if not 0 < len(backs) <= max(1, len(steps) // _ROWS_FOR_A_RESTART):
            continue
        split = start + backs[-1] + 1
        in_order = cpu[start:end][np.lexsort((-cpu[start:end], elapsed[start:end]))]
        conflicts = (np.diff(in_order[~np.isnan(in_order)]) < 0).any()
        distance = elapsed[start:split].min() - elapsed[end - 1]
        if conflicts or distance > GAP_INTERVALS * np.median(np.abs(steps)):
            keep[start:split] = False
    return rows.filter(keep)
