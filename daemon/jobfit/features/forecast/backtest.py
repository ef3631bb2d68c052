"""How each model would have done: forecasts from rolling origins, each from what was known by then."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import tzinfo

import numpy as np

from jobfit.arrays import Floats
from jobfit.features.forecast.demand import HISTORY_SECONDS, WEEK_HOURS, Arrivals, Measure, Timeline
from jobfit.features.forecast.forecast import MIN_DAYS, ShortHistoryError
from jobfit.features.forecast.models import MODELS, Band, Forecaster, Model
from jobfit.formats.local_time import WEEK
from jobfit.units import DAY, HOUR

BASELINE = "last-week"

_MAX_WEEKS = 40
_TRAINING_WEEKS = 8
_MIN_WEEKS = 4
# So that origins fall on every hour of the day in turn.
_STEP_SECONDS = 23 * HOUR


@dataclass(frozen=True, slots=True)
class Score:
    model: str
    measure: Measure
    hours_ahead: int  # Every hour up to this far counts.
    forecasts: int
    mean_absolute_error: float
    gain_over_last_week: float | None
    coverage: float
    mean_over_actual: float | None


def rolling_origins(jobs: Arrivals, end_time: int) -> range:
    span_seconds = end_time - int(jobs.submit_time[0])
    if span_seconds < _MIN_WEEKS * WEEK:
        raise ShortHistoryError(
            f"a backtest needs {_MIN_WEEKS * 7} days of history, and this has {span_seconds // DAY}"
        )
    # All but the first weeks are tested, or half of a short history.
    tested_seconds = min(_MAX_WEEKS * WEEK, max(span_seconds - _TRAINING_WEEKS * WEEK, span_seconds // 2))
    return range(end_time - tested_seconds // HOUR * HOUR, end_time - DAY + 1, _STEP_SECONDS)


def backtest(
    jobs: Arrivals,
    zone: tzinfo | None,
    origins: range,
    models: Mapping[str, Model],
    measures: Sequence[Measure],
    *,
    retrain_seconds: int = 4 * WEEK,
    advance: Callable[[int], None] = lambda origins: None,
) -> list[Score]:
    """Outages are scored like any other hours. Hours after the last submission are not."""
    models = {BASELINE: MODELS[BASELINE], **models}
    trained: dict[tuple[str, Measure], Forecaster] = {}
    bands: dict[tuple[str, Measure], list[Band]] = defaultdict(list)
    scored_origins, trained_time = [], origins[0]
    for origin in origins:
        advance(1)
        timeline = Timeline(jobs, origin, zone)
        if timeline.observed_hours < MIN_DAYS * 24:
            continue
        if origin - trained_time >= retrain_seconds:
            trained, trained_time = {}, origin
        scored_origins.append(origin)
        indices = timeline.indices(origin + HOUR * np.arange(WEEK_HOURS))
        for measure in measures:
            series = timeline.series(jobs, measure)
            for name, model in models.items():
                if (name, measure) not in trained:
                    trained[name, measure] = Forecaster(model, series, measure)
                bands[name, measure].append(trained[name, measure].band(series, indices))
    if not scored_origins:
        raise ShortHistoryError(f"a backtest needs {MIN_DAYS} days of history before a test, outages aside")

    actual = {measure: _weeks_after(scored_origins, jobs, measure) for measure in measures}
    return [
        _score(name, measure, actual[measure][:, :ahead], bands[name, measure], bands[BASELINE, measure])
        for measure in measures
        for ahead in (24, WEEK_HOURS)
        for name in models
    ]


def _weeks_after(origins: Sequence[int], jobs: Arrivals, measure: Measure) -> Floats:
    """What came, by origin and hour. It is unknown after the last submission."""
    hindsight_time = jobs.submit_time[-1] + HISTORY_SECONDS
    weights = jobs.core_hours(hindsight_time) if measure is Measure.CORE_HOURS else None
    hours = (jobs.submit_time - origins[0]) // HOUR
    totals = np.bincount(hours.clip(-1) + 1, weights)[1:]  # The first bin takes all earlier jobs.
    first_hours = (np.array(origins) - origins[0]) // HOUR
    actual = np.full(max(len(totals), first_hours[-1] + WEEK_HOURS), np.nan)
    actual[: len(totals)] = totals
    weeks: Floats = actual[np.add.outer(first_hours, np.arange(WEEK_HOURS))]
    return weeks


def _score(model: str, measure: Measure, actual: Floats, bands: list[Band], baseline: list[Band]) -> Score:
    forecasts, hours = actual.shape
    is_known = ~np.isnan(actual)

    def in_known_hours(by_origin: list[Band]) -> Band:
        return Band(*(np.array(column)[:, :hours][is_known] for column in zip(*by_origin, strict=True)))

    ours, theirs, observed = in_known_hours(bands), in_known_hours(baseline), actual[is_known]
    error, their_error = (float(np.abs(band.value - observed).mean()) for band in (ours, theirs))
    return Score(
        model,
        measure,
        hours,
        forecasts,
        mean_absolute_error=error,
        gain_over_last_week=1 - error / their_error if their_error else None,
        coverage=float(((ours.low <= observed) & (observed <= ours.high)).mean()),
        mean_over_actual=float(ours.mean.sum() / observed.sum()) if observed.any() else None,
    )
