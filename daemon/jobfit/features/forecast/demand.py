"""A history as series by the hour: what was submitted, as it was known at a given time."""

from collections.abc import Callable
from dataclasses import dataclass, fields
from datetime import tzinfo
from enum import StrEnum
from typing import Any, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from jobfit.arrays import Floats, Integers, Mask
from jobfit.formats.local_time import FROM_MONDAY_SECONDS, WEEK, wall_seconds
from jobfit.formats.run_frame import IS_UNFINISHED, trusted
from jobfit.units import DAY, HOUR

WEEK_HOURS = 168
# Older history says little, and this bounds the work.
HISTORY_SECONDS = 52 * WEEK

_c = pl.col
_HALF_LIFE_HOURS = 26 * WEEK_HOURS
# A silence is an outage if it took the place of this many hours that would have had a job,
_MIN_HOURS_MISSED = 8
# and of so many times more than nine in ten of this history's silences did.
_TIMES_USUAL_SILENCE = 4
_MIN_SILENCES = 10  # With fewer, none is usual.
_USER_BITS = 32  # Of the hash that stands for a user, so that it and an hour fit in one integer.


class Measure(StrEnum):
    SUBMISSIONS = "submissions"
    CORE_HOURS = "core_hours"  # What the jobs submitted in the hour go on to hold.


def arrival_columns(runs: pl.DataFrame) -> pl.DataFrame:
    """All that a forecast needs of a frame of runs, small enough to keep for millions."""
    start = pl.coalesce("start_time", pl.when(~IS_UNFINISHED).then("submit_time"))
    elapsed = pl.when(~IS_UNFINISHED).then(trusted("elapsed_seconds"))
    # A job cancelled in the queue has an end and no run.
    end = pl.coalesce(pl.when(_c("start_time").is_null()).then("end_time"), start + elapsed)
    return runs.filter(_c("submit_time").is_not_null()).select(
        "submit_time",
        _c("partition").cast(pl.Categorical),
        user=_c("user").hash() % 2**_USER_BITS,
        start_time=start,
        end_time=end,
        elapsed_seconds=elapsed,
        time_limit_seconds="time_limit_seconds",
        cpus="cpus",
    )


@dataclass(frozen=True, slots=True)
class Arrivals:
    """Jobs by submit time. Unknown is NaN."""

    submit_time: Integers
    user: Integers
    start_time: Floats
    end_time: Floats
    elapsed_seconds: Floats
    time_limit_seconds: Floats
    cpus: Floats

    @classmethod
    def of(cls, columns: pl.DataFrame) -> Self:
        columns = columns.sort("submit_time", maintain_order=True)
        exact = {name: columns[name].cast(pl.Int64).to_numpy() for name in ("submit_time", "user")}
        rest = (field.name for field in fields(cls) if field.name not in exact)
        arrays: dict[str, Any] = exact | {name: columns[name].cast(pl.Float64).to_numpy() for name in rest}
        return cls(**arrays)

    def between(self, start_time: int, end_time: int) -> Self:
        part = slice(*np.searchsorted(self.submit_time, [start_time, end_time]))
        return type(self)(*(getattr(self, field.name)[part] for field in fields(self)))

    def core_hours(self, now: float) -> Floats:
        """A job that was not over by `now` is taken to use as much of its limit as others have."""
        is_over = (self.end_time <= now) & ~np.isnan(self.elapsed_seconds)
        cpus = np.nan_to_num(self.cpus)
        used = np.where(is_over, self.elapsed_seconds, 0) * cpus
        allowed = np.nan_to_num(self.time_limit_seconds) * cpus * is_over
        share_of_limit = used[allowed > 0].sum() / allowed.sum() if allowed.any() else np.nan
        usual_seconds = self.elapsed_seconds[is_over].mean() if is_over.any() else 0
        guess = np.nan_to_num(self.time_limit_seconds * share_of_limit, nan=usual_seconds)
        # The limit bounds a job whose end was never recorded.
        so_far = np.fmin(
            np.nan_to_num(np.fmin(self.end_time, now) - self.start_time), self.time_limit_seconds
        )
        return np.where(is_over, used, np.fmax(guess, so_far) * cpus) / HOUR


@dataclass(frozen=True, slots=True)
class Series:
    """A value for each hour of the wall clock since a Monday began, so that daylight saving moves no habit.

    NaN is an hour that says nothing: before the history, in an outage, or skipped by the clock.
    """

    first_hour: int  # Since the wall clock read 1970.
    end_time: int
    values: Floats
    users: Floats  # How many submitted. One user's flood moves this little.
    # Jobs that ended in the hour, and those waiting and running at its end. People submit as results come in.
    queue: Floats

    def examples(self, leads_an_hour: int = 6) -> tuple[Integers, Integers]:
        """Past forecasts to learn from, as origins and leads. Lead 0 is the hour from the origin."""
        known = np.flatnonzero(~np.isnan(self.values))
        targets = np.repeat(known, leads_an_hour)
        is_near = np.arange(len(targets)) % 3 > 0  # The next day matters most.
        leads = np.random.default_rng(0).integers(np.where(is_near, 0, 24), np.where(is_near, 24, WEEK_HOURS))
        has_a_week = targets - leads >= known[0] + WEEK_HOURS
        return (targets - leads)[has_a_week], leads[has_a_week]

    def weights(self, hours: Integers) -> Floats:
        return 0.5 ** ((len(self.values) - hours) / _HALF_LIFE_HOURS)


# A trained model: its value for each pair of origin and lead, from the hours before that origin alone.
Predict = Callable[[Series, Integers, Integers], Floats]
Learn = Callable[[Series], Predict]


def hour_start(time: int, zone: tzinfo | None) -> int:
    """Some zones are off by half an hour."""
    return time - int(wall_seconds(np.array([time]), zone)[0]) % HOUR


class Timeline:
    """The hours of a history up to `end_time`, and which of them to learn from."""

    def __init__(self, jobs: Arrivals, end_time: int, zone: tzinfo | None) -> None:
        jobs = jobs.between(end_time - HISTORY_SECONDS, end_time)
        first_time = int(jobs.submit_time[0]) if len(jobs.submit_time) else end_time - HOUR
        # `sacct -S` also gives the few older jobs that were not over by then. Their days were not that quiet.
        first_end = jobs.end_time[jobs.end_time < end_time].min(initial=end_time)
        if first_time + DAY < first_end < end_time:
            first_time = int(first_end)
        self.end_time = end_time
        self.zone = zone
        self.times = np.arange(end_time - HOUR, first_time - HOUR, -HOUR)[::-1]  # The start of each hour.
        walls = wall_seconds(np.append(self.times, end_time), zone) // HOUR
        self.first_hour = int(walls[0] - (walls[0] + FROM_MONDAY_SECONDS // HOUR) % WEEK_HOURS)
        self._indices = walls[:-1] - self.first_hour
        self._length = int(walls[-1]) - self.first_hour
        self.is_outage = _outages(self._counts(jobs.submit_time) > 0, self._indices % WEEK_HOURS)

    @property
    def observed_hours(self) -> int:
        return int((~self.is_outage).sum())

    def indices(self, times: Integers) -> Integers:
        """Where in a series these instants fall."""
        return wall_seconds(times, self.zone) // HOUR - self.first_hour

    def series(self, jobs: Arrivals, measure: Measure) -> Series:
        jobs = jobs.between(int(self.times[0]), self.end_time)
        hours = (jobs.submit_time - self.times[0]) // HOUR
        weights = jobs.core_hours(self.end_time) if measure is Measure.CORE_HOURS else None
        user_hours = np.unique(hours << _USER_BITS | jobs.user) >> _USER_BITS  # Once for each user in it.
        left_queue = np.fmin(jobs.start_time, jobs.end_time)
        submitted, started, ended = map(self._counts, (jobs.submit_time, left_queue, jobs.end_time))
        queue = ended, np.cumsum(submitted - started), np.cumsum(started - ended)
        return Series(
            self.first_hour,
            self.end_time,
            values=self._on_wall(np.bincount(hours, weights, len(self.times))),
            users=self._on_wall(np.bincount(user_hours, minlength=len(self.times))),
            queue=np.column_stack([self._on_wall(counts.clip(0)) for counts in queue]),
        )

    def _counts(self, times: NDArray[Any]) -> Integers:
        """By hour. Earlier times count in the first, so that running totals hold."""
        hours = (times[times < self.end_time].astype(np.int64) - self.times[0]) // HOUR
        return np.bincount(hours.clip(0), minlength=len(self.times))

    def _on_wall(self, hourly: NDArray[Any]) -> Floats:
        """The hour that autumn repeats gets the mean of the two."""
        totals, indices = hourly[~self.is_outage], self._indices[~self.is_outage]
        sums, counts = (np.bincount(indices, part, self._length)[: self._length] for part in (totals, None))
        return np.where(counts > 0, sums / np.maximum(counts, 1), np.nan)


def _outages(has_jobs: Mask, hours_of_week: Integers) -> Mask:
    """Silences far longer than this history's nights and weekends explain."""
    silence = np.cumsum(has_jobs)  # Silent hours in a row share a number.
    # Very long silences are left out of what is usual, or they would excuse themselves.
    is_usual = has_jobs | (np.bincount(silence)[silence] <= WEEK_HOURS)
    seen, active = (np.bincount(hours_of_week, part, WEEK_HOURS) for part in (is_usual, has_jobs))
    chance_of_a_job = (active / np.maximum(seen, 1))[hours_of_week]
    missed = np.bincount(silence, chance_of_a_job * ~has_jobs)
    misses = missed[missed > 0]
    usual = np.quantile(misses, 0.9, method="lower") if len(misses) >= _MIN_SILENCES else 0
    is_outage: Mask = missed > max(_MIN_HOURS_MISSED, _TIMES_USUAL_SILENCE * usual)
    return is_outage[silence] & ~has_jobs
