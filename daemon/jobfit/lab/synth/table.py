"""The table of jobs that generators learn from and return, and the bursts in which those jobs arrive."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import tzinfo
from typing import Self

import numpy as np
import polars as pl

from jobfit.arrays import Floats, Integers, Mask
from jobfit.core.family import name_family
from jobfit.core.records.run import State
from jobfit.errors import JobfitError
from jobfit.formats.local_time import WEEK, instants, wall_seconds
from jobfit.formats.run_frame import IS_UNFINISHED, frame_of_rows, trusted
from jobfit.units import DAY, HOUR, MINUTE

MIN_JOBS = 200
NAMES = ("user", "account", "partition", "name")
# A value that fewer jobs share could identify them.
MIN_CROWD_JOBS = 5

_c = pl.col
# A scheduler kills a job only some time after its limit.
_GRACE_SECONDS = 5 * MINUTE
_GRACE_SHARE = 0.05
_BURST_GAP_SECONDS = 30 * MINUTE
# A longer silence is a hole in the records, not part of the load.
_MAX_SILENCE_SECONDS = 8 * WEEK
_SHIFT_SECONDS = 10 * MINUTE
_GAP_NOISE = 0.4
_GOLDEN = (5**0.5 - 1) / 2


def job_table(frames: Iterable[pl.DataFrame]) -> pl.DataFrame:
    """A doubted value is unknown. `name` is the job's family: its name without serial numbers."""
    jobs = pl.concat([_columns(frame_of_rows([])), *map(_columns, frames)], rechunk=True)
    # Jobs that lack one of these are left out, unless the history as a whole lacks it.
    for name in ("cpus", "elapsed_seconds"):
        if jobs[name].null_count() * 2 < jobs.height:
            jobs = jobs.drop_nulls(name)
    if jobs.height < MIN_JOBS:
        raise JobfitError(
            f"learning a history needs {MIN_JOBS} finished jobs with submit times; this has {jobs.height}"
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
        usual = np.append(values[counts >= MIN_CROWD_JOBS], np.inf)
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


@dataclass(frozen=True, slots=True)
class Calendar:
    """Times are held as seconds on the wall clock since `start_time`, so rhythms survive daylight saving."""

    start_time: int
    span_seconds: int
    zone: tzinfo | None

    @classmethod
    def of(cls, jobs: pl.DataFrame, zone: tzinfo | None) -> Self:
        times = jobs["submit_time"].to_numpy()
        span_seconds = int(np.diff(times).clip(max=_MAX_SILENCE_SECONDS).sum())
        return cls(int(times[0]), max(DAY, span_seconds), zone)

    @property
    def period_seconds(self) -> int:
        return WEEK if self.span_seconds >= WEEK else DAY

    @property
    def _start_wall(self) -> int:
        return int(wall_seconds(np.array([self.start_time]), self.zone)[0])

    def offsets(self, jobs: pl.DataFrame) -> Integers:
        return wall_seconds(jobs["submit_time"].to_numpy(), self.zone) - self._start_wall

    def times(self, offsets: Integers) -> Integers:
        return np.maximum(self.start_time, instants(offsets + self._start_wall, self.zone))


@dataclass(frozen=True, slots=True)
class Bursts:
    """Jobs in order of user and time. A block is one user's week, and moves as one."""

    rows: Integers  # Of the table.
    offsets: Integers
    block: Integers
    burst: Integers

    @classmethod
    def of(cls, jobs: pl.DataFrame, calendar: Calendar) -> Self:
        users, offsets = group_numbers(jobs, "user"), calendar.offsets(jobs)
        rows = np.lexsort((offsets, users))
        users, offsets = users[rows], offsets[rows]
        starts_block = are_firsts(users) | are_firsts(offsets // calendar.period_seconds)
        starts_burst = starts_block | (np.diff(offsets, prepend=0) > _BURST_GAP_SECONDS)
        return cls(rows, offsets, np.cumsum(starts_block) - 1, np.cumsum(starts_burst) - 1)

    def pieces(self, max_jobs: int) -> Integers:
        """A number for each burst, or for each part of a long one."""
        indices = np.arange(len(self.rows)) - run_starts(self.burst)
        pieces: Integers = np.cumsum(indices % max_jobs == 0) - 1
        return pieces


def are_firsts(numbers: Integers) -> Mask:
    return np.append(True, numbers[1:] != numbers[:-1])


def run_starts(numbers: Integers) -> Integers:
    """For each index, where its run of equal numbers begins."""
    return np.maximum.accumulate(np.arange(len(numbers)) * are_firsts(numbers))


def submit_times(
    bursts: Bursts, work: Floats, calendar: Calendar, days: range, random: np.random.Generator
) -> Integers:
    """Submit times within these days. Each block moves by whole weeks, and each burst by some minutes."""
    burst, block = (np.cumsum(are_firsts(numbers)) - 1 for numbers in (bursts.burst, bursts.block))
    gaps = np.diff(bursts.offsets, prepend=0).clip(0, _BURST_GAP_SECONDS)
    drift = np.cumsum(gaps * random.uniform(-_GAP_NOISE, _GAP_NOISE, len(gaps)))
    shifts = random.normal(0, _SHIFT_SECONDS, burst[-1] + 1)[burst]
    offsets = bursts.offsets + (drift - drift[run_starts(burst)] + shifts).round().astype(np.int64)

    # Steps of the golden ratio keep the heavy blocks apart. Left to chance they would pile up, as real
    # users' work does not: people hold back while the queue is long.
    heaviness = np.bincount(block, work + 1) * random.lognormal(0, 0.5, block[-1] + 1)
    shares = (random.random() + _GOLDEN * heaviness.argsort().argsort()) % 1
    first, span, period = days.start * DAY, len(days) * DAY, calendar.period_seconds
    middles = np.bincount(block, offsets) / np.bincount(block)
    moves = ((first + shares * span - middles) / period).round().astype(np.int64) * period
    return calendar.times(first + (offsets + moves[block] - first) % span)
