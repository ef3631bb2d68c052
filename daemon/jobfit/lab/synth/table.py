"""The table that generators learn from and give back: a row for each finished job, by submit time."""

from collections.abc import Iterable

import numpy as np
import polars as pl

from jobfit.arrays import Floats, Integers
from jobfit.core.family import name_family
from jobfit.core.records.run import State
from jobfit.errors import JobfitError
from jobfit.formats.run_frame import IS_UNFINISHED, frame_of_rows, trusted
from jobfit.units import HOUR, MINUTE

LEAST_JOBS = 200
NAMES = ("user", "account", "partition", "name")
# Fewer jobs than this are no crowd to hide in.
CROWD = 5

_c = pl.col
# A scheduler kills a job only some time after its limit.
_GRACE_SECONDS = 5 * MINUTE
_GRACE_SHARE = 0.05


def job_table(frames: Iterable[pl.DataFrame]) -> pl.DataFrame:
    """A doubted value is unknown. `name` is the job's family: its name without serial numbers."""
    jobs = pl.concat([_columns(frame_of_rows([])), *map(_columns, frames)], rechunk=True)
    # Jobs that lack one of these are left out, unless the history as a whole lacks it.
    for name in ("cpus", "elapsed_seconds"):
        if jobs[name].null_count() * 2 < jobs.height:
            jobs = jobs.drop_nulls(name)
    if jobs.height < LEAST_JOBS:
        raise JobfitError(
            f"learning a history needs {LEAST_JOBS} finished jobs with submit times; this has {jobs.height}"
        )
    return jobs.sort("submit_time", maintain_order=True)


def _columns(runs: pl.DataFrame) -> pl.DataFrame:
    runs = runs.filter(_c("submit_time").is_not_null() & ~IS_UNFINISHED)
    families = [
        name and name_family(name, comment) for name, comment in runs.select("name", "comment").rows()
    ]
    held_seconds = _c("cpus") * trusted("elapsed_seconds")
    return runs.with_columns(name=pl.Series(families, dtype=pl.String)).select(
        "submit_time",
        _c(*NAMES, "state", "memory_kind").cast(pl.Categorical),
        _c("cpus", "nodes").clip(1),  # An HTCondor job may ask for no CPU.
        _c("gpus", "time_limit_seconds"),
        *map(trusted, ("requested_memory_bytes", "elapsed_seconds", "peak_memory_bytes")),
        wait_seconds=(trusted("start_time") - _c("submit_time")).clip(0),
        cpu_share=pl.when(held_seconds > 0).then(trusted("cpu_seconds") / held_seconds).clip(0, 1),
    )


def floats(column: pl.Series) -> Floats:
    """Unknown is NaN."""
    return column.cast(pl.Float64).to_numpy()


def as_column(like: pl.Series, values: Floats) -> pl.Series:
    values = values.round() if like.dtype.is_integer() else values
    return pl.Series(like.name, values, nan_to_null=True).cast(like.dtype)


def core_hours(jobs: pl.DataFrame) -> Floats:
    return np.nan_to_num(floats(jobs["cpus"]) * floats(jobs["elapsed_seconds"])) / HOUR


def group_numbers(jobs: pl.DataFrame, *keys: str) -> Integers:
    """Rows that agree in these columns share a number: that of the first of them."""
    first = jobs.with_row_index().select(_c("index").first().over(keys))
    return first.to_series().cast(pl.Int64).to_numpy()


def within_limits(jobs: pl.DataFrame) -> pl.DataFrame:
    """A job that was killed a little late ends at its limit. One that ran far longer gets a longer limit."""
    elapsed, limit = _c("elapsed_seconds"), _c("time_limit_seconds")
    is_far_over = elapsed > limit * (1 + _GRACE_SHARE) + _GRACE_SECONDS
    jobs = jobs.with_columns(
        time_limit_seconds=pl.when(is_far_over).then((elapsed // HOUR + 1) * HOUR).otherwise(limit)
    )
    return jobs.with_columns(elapsed_seconds=pl.when(elapsed > limit).then(limit).otherwise(elapsed))


def without_rare_requests(jobs: pl.DataFrame) -> pl.DataFrame:
    """An odd limit or amount of memory would point at its job, so it is rounded up to a usual one."""
    for name in ("time_limit_seconds", "requested_memory_bytes"):
        asked = floats(jobs[name])
        values, counts = np.unique(asked[~np.isnan(asked)], return_counts=True)
        usual = np.append(values[counts >= CROWD], np.inf)
        above = usual[np.searchsorted(usual, np.nan_to_num(asked))]
        # With no usual value near, the next power of two of hours or bytes, if the site allows as much.
        unit = HOUR if name == "time_limit_seconds" else 1
        power_of_two = unit * 2 ** np.ceil(np.log2(np.maximum(asked / unit, 1)))
        round_value = power_of_two.clip(max=values.max(initial=0))
        jobs = jobs.with_columns(as_column(jobs[name], np.where(above <= 2 * asked, above, round_value)))
    # A timeout that no longer reaches its limit would be no timeout.
    return failing_early(jobs)


def failing_early(jobs: pl.DataFrame) -> pl.DataFrame:
    is_early = _c("elapsed_seconds") < _c("time_limit_seconds") * (1 - _GRACE_SHARE)
    failed = pl.lit(State.FAILED.value, pl.Categorical)
    return jobs.with_columns(
        state=pl.when((_c("state") == State.TIMEOUT.value) & is_early).then(failed).otherwise("state")
    )
