"""Case-based reasoning: the past jobs that behaved most like one job, and how they ended."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from jobfit.arrays import Floats
from jobfit.core.records.run import UNFINISHED_STATES
from jobfit.features.running.usage import Usage
from jobfit.units import KIB, MIB

_CASES = 5
_PARTS = 4
# Each counter's rate is compared as a logarithm. Rates well under these count as the same.
_FLOORS = {"cpu_seconds": 0.05, "io_bytes": 100 * KIB, "network_bytes": 100 * KIB}
_MEMORY_FLOOR_BYTES = 16 * MIB
# In log units: for a reading that one job has and the other lacks, and the most for any.
_UNKNOWN_DISTANCE, _MAX_DISTANCE = 1.0, 3.0


@dataclass(frozen=True, slots=True)
class Case:
    job: str
    group: str | None
    state: str | None
    elapsed_seconds: float  # At its last sample.
    peak_memory_bytes: float | None
    difference: float  # The mean factor between its readings and the job's, less 1.


def has_ended(usage: Usage, *, from_files: bool) -> pl.Series:
    """In the store a job with no state still runs. In a file it is taken to be whole."""
    state = usage.jobs["state"]
    return (~state.is_in([str(each) for each in UNFINISHED_STATES])).fill_null(from_files)


def similar_jobs(usage: Usage, place: int, is_past: pl.Series) -> list[Case]:
    """For the job at that place in `usage.jobs`, among the past jobs of its own user, nearest first.

    A running job is compared with as much of the start of those that ran as long. Names are not compared.
    """
    jobs, ends = usage.jobs, usage.elapsed[usage.last]
    is_case = (is_past & jobs["user"].eq_missing(jobs["user"][place])).to_numpy(writable=True)
    is_case[place] = False
    if is_past[place]:
        features = np.column_stack([behaviour(usage, ends), *[np.log1p(ends)] * _PARTS])
    else:
        is_case &= ends >= ends[place]
        features = behaviour(usage, np.full(len(ends), ends[place]))
    cases = np.flatnonzero(is_case)
    found = distances(features[place], features[cases])
    peaks = usage.highest(usage.column("memory_bytes"))
    return [
        Case(
            jobs["job"][case],
            jobs["group"][case],
            jobs["state"][case],
            float(ends[case]),
            None if np.isnan(peaks[case]) else float(peaks[case]),
            float(np.expm1(distance)),
        )
        for distance, case in sorted(zip(found.tolist(), cases.tolist(), strict=True))[:_CASES]
        if np.isfinite(distance)
    ]


def behaviour(usage: Usage, until_seconds: Floats) -> Floats:
    """A row for each job: its rates and its memory in each quarter of that time. NaN is unknown."""
    marks = np.column_stack([usage.at(until_seconds * part / _PARTS) for part in range(_PARTS + 1)])
    seconds = np.diff(usage.elapsed[marks])
    seconds[seconds == 0] = np.nan
    columns = [
        np.log(np.maximum(np.diff(usage.filled(name)[marks]), 0) / seconds + floor)
        for name, floor in _FLOORS.items()
    ]
    memory = usage.filled("memory_bytes")[marks[:, 1:]]
    # A sample from after that time would be a look into the job's future.
    memory[usage.elapsed[marks[:, 1:]] > until_seconds[:, None] + 1] = np.nan
    return np.hstack([*columns, np.log(memory + _MEMORY_FLOOR_BYTES)])


def distances(own: Floats, others: Floats) -> Floats:
    """Over the readings that `own` has. Infinite where the two have none in common."""
    is_known = ~np.isnan(own)
    gaps = np.minimum(np.abs(others[:, is_known] - own[is_known]), _MAX_DISTANCE)
    means = np.nan_to_num(gaps, nan=_UNKNOWN_DISTANCE).sum(axis=1) / max(1, is_known.sum())
    return np.where(np.isnan(gaps).all(axis=1), np.inf, means)
