"""A job's samples as a series in equal steps, which is what a detector takes."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl

from jobfit.arrays import Floats
from jobfit.features.running.phases_detectors import LEVELS
from jobfit.features.running.usage import GAP_INTERVALS, Usage
from jobfit.units import MIB

# A longer series is averaged down to this, which bounds the time that a detector takes.
_MAX_POINTS = 1000
_PEAK_QUANTILE = 0.99
# Values that move less often than once in so many samples are stale in between.
_LAGGING_INTERVALS = 1.5
# Nobody is allotted a rate of I/O, so its levels are fixed: medium starts here, and high 100 times above.
_MEDIUM_RATE, _RATE_STEP = MIB, 100


@dataclass(frozen=True, slots=True)
class Series:
    """A job's use in equal steps, none shorter than the time in which its values really move."""

    id: int
    job: str
    group: str | None
    partition: str | None
    edges_seconds: Floats  # One more than there are steps.
    cores: Floats
    memory_bytes: Floats  # This and the next two are NaN where they are not reported.
    disk_rates: Floats  # In bytes a second.
    network_rates: Floats
    # What counts as all of each: what it holds or, where that is not known, its group's peak.
    full_cores: float
    full_memory_bytes: float

    @property
    def has_memory(self) -> bool:
        return not np.isnan(self.memory_bytes).all()

    @property
    def known(self) -> list[bool]:
        """Of CPU, memory, disk and network."""
        return [
            not np.isnan(each).all()
            for each in (self.cores, self.memory_bytes, self.disk_rates, self.network_rates)
        ]

    @property
    def io_points(self) -> Floats:
        rates = np.maximum(np.nan_to_num(np.column_stack([self.disk_rates, self.network_rates])), 1)
        return np.asarray(
            np.clip((1 + np.log(rates / _MEDIUM_RATE) / math.log(_RATE_STEP)) / len(LEVELS), 0, 1)
        )

    @property
    def points(self) -> Floats:
        shares = np.column_stack([self.cores / self.full_cores, self.memory_bytes / self.full_memory_bytes])
        return np.clip(np.nan_to_num(shares), 0, 1)


def series_of(usage: Usage, wanted: pl.Series | None = None) -> Iterator[Series]:
    """Of the jobs with these ids, or of all. A job with under two known CPU times has none."""
    if not usage.jobs.height:
        return
    cpu, memory = usage.column("cpu_seconds"), usage.filled("memory_bytes")
    counters = usage.column("io_bytes"), usage.column("network_bytes")
    gains = np.maximum(usage.changes(usage.filled("cpu_seconds")), 0)
    cadence = np.nan_to_num(usage.cadence_seconds)
    since = np.maximum(usage.since_previous(gains > 0, usage.elapsed), usage.spread(cadence))
    peaks = usage.jobs.with_row_index("place").with_columns(
        cores=usage.highest(gains / np.maximum(since, 1e-3)),
        memory=pl.Series(usage.highest(memory), nan_to_null=True),
        cadence=cadence,
    )

    def full(held: str, used: str) -> pl.Expr:
        peak = pl.col(used).quantile(_PEAK_QUANTILE, "higher").over(pl.coalesce("group", "job"))
        return pl.when(pl.col(held) > 0).then(held).otherwise(peak).fill_null(1).clip(1).alias(used)

    jobs = peaks.select(
        "id",
        "place",
        "job",
        "group",
        "partition",
        "cadence",
        full("cpus", "cores"),
        full("memory_limit_bytes", "memory"),
    )
    if wanted is not None:
        jobs = jobs.filter(pl.col("id").is_in(wanted.implode()))
    intervals = usage.interval_seconds
    for job_id, place, job, group, partition, cadence_seconds, full_cores, full_memory in jobs.iter_rows():
        own = np.arange(usage.first[place], usage.last[place] + 1)
        own = own[~np.isnan(cpu[own])]
        if len(own) < 2:
            continue
        lag_seconds = cadence_seconds if cadence_seconds > _LAGGING_INTERVALS * intervals[place] else 0
        times, used = _fresh(usage.elapsed[own], gains[own], lag_seconds)
        steps = min(_MAX_POINTS, max(1, round((times[-1] - times[0]) / (cadence_seconds or math.inf))))
        edges = np.linspace(times[0], times[-1], steps + 1)
        cores = np.diff(np.interp(edges, times, used)) / np.diff(edges)
        held = _step_means(edges, usage.elapsed[own], memory[own])
        disk, network = (_step_rates(edges, usage.elapsed[own], each[own]) for each in counters)
        yield Series(
            job_id, job, group, partition, edges, cores, held, disk, network, full_cores, full_memory
        )


def _fresh(elapsed: Floats, gains: Floats, lag_seconds: float) -> tuple[Floats, Floats]:
    """Times and CPU seconds, without the samples that only repeat a stale value."""
    used = np.cumsum(gains)
    updates = elapsed[gains > 0]
    if not lag_seconds or not len(updates):
        return elapsed, used
    after = np.searchsorted(updates, elapsed)
    before_next = np.append(updates, elapsed[-1])[after] - elapsed
    after_last = elapsed - np.append(elapsed[0], updates)[after]
    # Far from any update, a repeated value is news: the job did nothing.
    is_idle = (after_last >= lag_seconds) & ((before_next >= lag_seconds) | (after == len(updates)))
    keep = (gains > 0) | is_idle
    keep[0] = updates[0] - elapsed[0] > GAP_INTERVALS / 2 * lag_seconds
    return (elapsed[keep], used[keep]) if keep.sum() >= 2 else (elapsed, used)


def _step_means(edges: Floats, times: Floats, values: Floats) -> Floats:
    is_known = ~np.isnan(values)
    if not is_known.any():
        return np.full(len(edges) - 1, np.nan)
    values = np.interp(times, times[is_known], values[is_known])
    area = np.cumsum(np.diff(times, prepend=times[0]) * values)
    return np.asarray(np.diff(np.interp(edges, times, area)) / np.diff(edges))


def _step_rates(edges: Floats, times: Floats, counts: Floats) -> Floats:
    """A counter falls when a step of the job ends."""
    is_known = ~np.isnan(counts)
    if is_known.sum() < 2:
        return np.full(len(edges) - 1, np.nan)
    moved = np.cumsum(np.maximum(np.diff(counts[is_known], prepend=counts[is_known][0]), 0))
    return np.asarray(np.diff(np.interp(edges, times[is_known], moved)) / np.diff(edges))
