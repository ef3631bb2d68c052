"""The forecast of the hours after a history, and the quietest window in them."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import tzinfo

import numpy as np
import polars as pl

from jobfit.arrays import Floats, Integers
from jobfit.errors import JobfitError
from jobfit.features.forecast.demand import WEEK_HOURS, Arrivals, Measure, Timeline, hour_start
from jobfit.features.forecast.models import (
    Band,
    Forecaster,
    Model,
)
from jobfit.formats.local_time import WEEK, local_datetime
from jobfit.units import HOUR

MIN_DAYS = 14

_CURRENT_SECONDS = 4 * WEEK  # A store that has been silent for longer is an archive.


class ShortHistoryError(JobfitError):
    pass


@dataclass(frozen=True, slots=True)
class Forecast:
    times: Integers  # The start of each hour.
    bands: Mapping[Measure, Band]  # Without core-hours where no job's runtime is known.
    past: Mapping[Measure, Floats]  # The hours just before, up to a week of them.

    def quietest(self, window_hours: int) -> slice:
        """The hours in a row with the least of the demand expected, each measure counting alike."""
        shares = np.sum([band.mean / (band.mean.sum() or 1) for band in self.bands.values()], axis=0)
        first = int(np.convolve(shares, np.ones(window_hours), "valid").argmin())
        return slice(first, first + window_hours)


def forecast_start(jobs: pl.DataFrame, zone: tzinfo | None, now: int | None = None) -> int:
    """The hour of `now` if the history is current, and else the one after its last submission."""
    if jobs.is_empty():
        raise ShortHistoryError(f"no job has a submit time, and a forecast needs {MIN_DAYS} days of them")
    last = int(jobs["submit_time"].to_numpy().max())
    if now is not None and now - last < _CURRENT_SECONDS:
        return hour_start(now, zone)
    return hour_start(last, zone) + HOUR


def timeline_of(jobs: Arrivals, end_time: int, zone: tzinfo | None) -> Timeline:
    timeline = Timeline(jobs, end_time, zone)
    if timeline.observed_hours < MIN_DAYS * 24:
        days = timeline.observed_hours * 10 // 24 / 10  # Rounded down, so that it never reads as enough.
        outages = ", outages aside" if timeline.is_outage.any() else ""
        raise ShortHistoryError(
            f"a forecast needs {MIN_DAYS} days of history. The year before "
            f"{local_datetime(end_time, zone):%Y-%m-%d %H:%M} has {days:g}{outages}"
        )
    return timeline


def measures_of(jobs: Arrivals) -> list[Measure]:
    has_work = not np.isnan(jobs.elapsed_seconds * jobs.cpus).all()
    return list(Measure) if has_work else [Measure.SUBMISSIONS]


def make_forecast(timeline: Timeline, jobs: Arrivals, hours: int, model: Model) -> Forecast:
    """`jobs` may be a part of the timeline's: a partition that falls silent is no outage."""
    times = timeline.end_time + HOUR * np.arange(hours)
    bands, past = {}, {}
    for measure in measures_of(jobs):
        series = timeline.series(jobs, measure)
        bands[measure] = Forecaster(model, series, measure).band(series, timeline.indices(times))
        # If the forecast starts in the hour that autumn repeats, the hour before it has no place of its own.
        recent = timeline.indices(timeline.times[-WEEK_HOURS:]).clip(max=len(series.values) - 1)
        past[measure] = series.values[recent]
    return Forecast(times, bands, past)


def by_partition(jobs: pl.DataFrame, timeline: Timeline) -> dict[str | None, Arrivals]:
    """The partitions that had a job in the timeline, the busiest first."""
    jobs = jobs.filter(pl.col("submit_time").is_between(int(timeline.times[0]), timeline.end_time - 1))
    parts = jobs.partition_by("partition", as_dict=True).items()
    return {name: Arrivals.of(part) for (name,), part in sorted(parts, key=lambda pair: -pair[1].height)}
