"""The forecast from the store, as metrics. They are few, since the daemon itself answers each scrape."""

from contextlib import closing
from itertools import islice

import polars as pl

from jobfit.features.forecast.demand import HISTORY_SECONDS, WEEK_HOURS, Arrivals, Measure, arrival_columns
from jobfit.features.forecast.forecast import (
    Forecast,
    ShortHistoryError,
    by_partition,
    forecast_start,
    make_forecast,
    timeline_of,
)
from jobfit.features.forecast.models import DEFAULT_MODEL, MODELS
from jobfit.features.forecast.settings import ForecastSettings
from jobfit.formats.local_time import zone_named
from jobfit.formats.run_frame import frame_of_rows
from jobfit.metrics import Metric
from jobfit.settings import Settings
from jobfit.store.database import Store
from jobfit.store.runs import RunFilter, find_frames, last_submit_time
from jobfit.units import HOUR

_MAX_PARTITIONS = 10
_STATISTICS = ("median", "low", "high", "mean")
_NOUNS = {Measure.SUBMISSIONS: "Jobs", Measure.CORE_HOURS: "Core-hours of the jobs"}


def forecast_figures(settings: Settings, now: int) -> tuple[int, list[Metric]] | str:
    """The forecast's start and its metrics, or why there are none yet."""
    table, zone = _last_year(settings, now), zone_named(settings.history.time_zone)
    jobs, model = Arrivals.of(table), MODELS[DEFAULT_MODEL]
    try:
        timeline = timeline_of(jobs, forecast_start(table, zone, now), zone)
    except ShortHistoryError as error:
        return str(error)
    overall = make_forecast(timeline, jobs, WEEK_HOURS, model)
    named = ((name, part) for name, part in by_partition(table, timeline).items() if name)
    partitions = {
        name: make_forecast(timeline, part, WEEK_HOURS, model)
        for name, part in islice(named, _MAX_PARTITIONS)
    }
    window = overall.times[overall.quietest(settings.of(ForecastSettings).window_hours)]
    figures = [
        Metric(
            "forecast_start_timestamp_seconds", "When the forecast's first hour starts.", timeline.end_time
        ),
        Metric(
            "forecast_quietest_window_timestamp_seconds",
            "The quietest window for maintenance in the week ahead.",
            {"start": int(window[0]), "end": int(window[-1]) + HOUR},
            ("edge",),
        ),
    ]
    for measure, noun in _NOUNS.items():
        figures += [
            Metric(
                f"forecast_{measure}",
                f"{noun} submitted in an hour: the median, the mean and the 80% range.",
                _hourly(overall, measure),
                ("hours_ahead", "statistic"),
            ),
            Metric(
                f"forecast_daily_{measure}",
                f"{noun} expected to be submitted in 24 hours.",
                _daily(overall, measure),
                ("days_ahead",),
            ),
            Metric(
                f"forecast_partition_daily_{measure}",
                f"{noun} expected to be submitted to a partition in 24 hours.",
                {
                    (name, day): total
                    for name, each in partitions.items()
                    for day, total in _daily(each, measure).items()
                },
                ("partition", "days_ahead"),
            ),
        ]
    return timeline.end_time, figures


def _last_year(settings: Settings, now: int) -> pl.DataFrame:
    clusters = ("", settings.daemon.cluster) if settings.daemon.cluster else ()
    with Store.open(settings.daemon.store, create=False) as store:
        last_time = last_submit_time(store, clusters, now) or now
        wanted = RunFilter(start_time=last_time - HISTORY_SECONDS, end_time=now, clusters=clusters)
        with closing(find_frames(store, wanted)) as frames:
            return pl.concat([arrival_columns(frame_of_rows([])), *map(arrival_columns, frames)])


def _hourly(found: Forecast, measure: Measure) -> dict[tuple[int, str], float]:
    columns = zip(_STATISTICS, found.bands.get(measure, ()), strict=False)
    return {(hour, name): round(float(column[hour]), 2) for name, column in columns for hour in range(24)}


def _daily(found: Forecast, measure: Measure) -> dict[int, float]:
    band = found.bands.get(measure)
    return dict(enumerate(band.mean.reshape(-1, 24).sum(axis=1).round(2).tolist())) if band else {}
