"""Many jobs' samples, in order and end to end, so that all are worked on at once."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from jobfit.arrays import Floats, Indices, Integers, Mask
from jobfit.core.records.run import State
from jobfit.features.running.sample_files import JOB_NUMBERS, JOB_TEXTS, READINGS

JOB_SCHEMA = pl.Schema(
    {"id": pl.Int64(), **dict.fromkeys(JOB_TEXTS, pl.String()), **dict.fromkeys(JOB_NUMBERS, pl.Float64())}
)
# Small gains must show in these, however large they have grown.
_EXACT = ("elapsed_seconds", "cpu_seconds", "io_bytes", "written_bytes", "network_bytes")
# `id` is the job's. `round` counts the times of sampling, so that thinning is not taken for a gap.
# `steps` counts the job's steps that were seen to start or end.
SAMPLE_SCHEMA = pl.Schema(
    {
        "id": pl.Int64(),
        "round": pl.Int32(),
        **{name: pl.Float64() if name in _EXACT else pl.Float32() for name in READINGS},
        "steps": pl.Float32(),
        "suspended": pl.Boolean(),
    }
)
# A longer time between two samples, in usual intervals, is a gap.
GAP_INTERVALS = 3.5
_MIN_OWN_INTERVALS = 8
_MIN_JOBS_FOR_A_CADENCE = 3
# Most jobs' values move at least this often. The rest may just be idle.
_CADENCE_QUANTILE = 0.75
SAMPLES_IN_A_PART = 64_000
# A job whose time steps back more often than once in so many rows is shuffled, not restarted.
_ROWS_FOR_A_RESTART = 10


class UsageInParts(ABC):
    """Jobs whose samples may be too many to hold at once."""

    jobs: pl.DataFrame

    @abstractmethod
    def only(self, ids: pl.Series) -> "Usage": ...

    @abstractmethod
    def _split(self) -> Iterator[tuple[slice, "Usage"]]:
        """Each part, with its place in `jobs`."""

    def parts(self) -> Iterator["Usage"]:
        """Some jobs at a time, to bound the memory that work on them takes. They keep the whole's cadence."""
        for jobs, part in self._split():
            part.interval_seconds = self.interval_seconds[jobs]
            part.cadence_seconds = self.cadence_seconds[jobs]
            yield part

    @cached_property
    def interval_seconds(self) -> Floats:
        """For each job, the usual time between two samples. That of all jobs where it has few."""
        own, counts = np.hstack(
            [[part._own_intervals(), part.last - part.first] for _, part in self._split()]
        )
        has_enough = counts >= _MIN_OWN_INTERVALS
        known = own[has_enough] if has_enough.any() else own[~np.isnan(own)]
        return np.where(has_enough, own, np.median(known) if known.size else np.nan)

    @cached_property
    def cadence_seconds(self) -> Floats:
        """For each job, how often values really move, which may be far less often than they are sampled.

        It is the slower of its group's and all jobs', and NaN if no value was seen to move twice.
        """
        own = pl.Series(np.concatenate([part._own_cadences() for _, part in self._split()]), nan_to_null=True)
        usual = pl.col("own").quantile(_CADENCE_QUANTILE, "lower")
        of_group = pl.when(pl.col("own").count().over("group") >= _MIN_JOBS_FOR_A_CADENCE).then(
            usual.over("group")
        )
        cadence = self.jobs.with_columns(own=own).select(pl.max_horizontal(usual, of_group)).to_series()
        return np.asarray(np.maximum(cadence.to_numpy(), self.interval_seconds))


class Usage(UsageInParts):
    """Arrays named for a reading have a value for each sample, with NaN for unknown."""

    def __init__(self, jobs: pl.DataFrame, samples: pl.DataFrame) -> None:
        """Both are sorted by id, and a job's samples by time. Every job has one."""
        self.jobs = jobs
        self.samples = samples
        self.elapsed = self.column("elapsed_seconds")
        self.is_first: Mask = np.diff(samples["id"].to_numpy(), prepend=-1) != 0
        self.first: Indices = np.flatnonzero(self.is_first)
        self.last: Indices = np.append(self.first, samples.height)[1:] - 1

    def only(self, ids: pl.Series) -> "Usage":
        is_wanted = pl.col("id").is_in(ids.implode())
        return Usage(self.jobs.filter(is_wanted), self.samples.filter(is_wanted))

    def has(self, name: str) -> bool:
        return self.samples[name].null_count() < self.samples.height

    def column(self, name: str) -> Floats:
        return self.samples[name].cast(pl.Float64).to_numpy()

    def filled(self, name: str) -> Floats:
        """An unknown value is the job's last known one."""
        values = self.column(name)
        return values[self.latest(~np.isnan(values))] if self.samples[name].has_nulls() else values

    def spread(self, per_job: NDArray[Any]) -> NDArray[Any]:
        return np.repeat(per_job, self.last - self.first + 1)

    def changes(self, values: Floats) -> Floats:
        """Since the job's sample before. 0 for its first, and where either is unknown."""
        changes = np.diff(values, prepend=0)
        changes[self.is_first | np.isnan(changes)] = 0
        return changes

    def latest(self, marks: Mask) -> Indices:
        """For each sample, the index of its job's last marked one up to it, or else of the job's first."""
        return np.maximum.accumulate(np.where(marks | self.is_first, np.arange(len(marks)), 0))

    def since_previous(self, marks: Mask, clock: Floats) -> Floats:
        """For each sample, the time since its job's last marked one before it."""
        return np.where(self.is_first, 0, clock - clock[np.roll(self.latest(marks), 1)])

    def highest(self, values: NDArray[Any]) -> Floats:
        return np.fmax.reduceat(values, self.first).astype(np.float64)

    def count(self, marks: Mask) -> Integers:
        return np.add.reduceat(marks, self.first, dtype=np.int64)

    def _medians(self, values: Floats, marks: Mask) -> Floats:
        """For each job, of its marked values."""
        marked = pl.DataFrame({"id": self.samples["id"].filter(marks), "value": values[marks]})
        medians = marked.set_sorted("id").group_by("id").median()
        return self.jobs.select("id").join(medians, "id", "left", maintain_order="left")["value"].to_numpy()

    def before(self, seconds: float) -> Indices:
        """For each sample, its job's last one that is at least so much earlier, or else the job's first."""
        indices = np.searchsorted(self._clock, self._clock - seconds, "right") - 1
        return np.asarray(np.maximum(indices, self.spread(self.first)))

    def at(self, elapsed: Floats) -> Indices:
        """For each job, its last sample up to that time, or else its first."""
        clock = self._clock[self.first] + elapsed - self.elapsed[self.first]
        return np.clip(np.searchsorted(self._clock, clock + 1e-3, "right") - 1, self.first, self.last)

    @cached_property
    def _clock(self) -> Floats:
        """It runs on from each job to the next, so that one search serves all jobs."""
        return np.cumsum(self.changes(self.elapsed) + self.is_first)

    @cached_property
    def rounds(self) -> Floats:
        """How many samples each one stands for."""
        return np.maximum(self.changes(self.column("round")), 1)

    def _split(self) -> Iterator[tuple[slice, "Usage"]]:
        starts = np.flatnonzero(np.diff(self.first // SAMPLES_IN_A_PART, prepend=-1)).tolist() or [0]
        bounds = np.append(self.first, self.samples.height).tolist()
        for start, end in pairwise([*starts, self.jobs.height]):
            yield slice(start, end), Usage(self.jobs[start:end], self.samples[bounds[start] : bounds[end]])

    def _own_intervals(self) -> Floats:
        return self._medians(self.changes(self.elapsed) / self.rounds, ~self.is_first)

    def _own_cadences(self) -> Floats:
        moved = self.changes(self.filled("cpu_seconds")) != 0
        was_seen_to_move = moved[np.roll(self.latest(moved), 1)]
        return self._medians(
            self.since_previous(moved, self.elapsed), moved & was_seen_to_move & (self.rounds == 1)
        )


def by_job(frames: Iterable[pl.DataFrame]) -> pl.DataFrame:
    """Samples put in order, from frames that are in order of time."""
    return pl.concat(frames).sort("id", maintain_order=True)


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
    # Of rows for one time the last stands, and a suspension in any of them.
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
