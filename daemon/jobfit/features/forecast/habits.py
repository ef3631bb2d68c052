"""The default model: the week's usual shape, moved by how the last hours and days have differed from it."""

from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_banded

from jobfit.arrays import Floats, Integers
from jobfit.features.forecast.demand import WEEK_HOURS, Predict, Series

# The shrinkage is as strong as this many examples that show no effect: about six weeks' worth.
_PRIOR_EXAMPLES = 6000
_UNSHRUNK_FEATURES = 3  # The constant, and the usual shapes of jobs and of users.
_LEVEL_HALF_LIVES_HOURS = (0.7, 4, 24, 120)
_SAME_HOUR_HALF_LIFE_DAYS = 3
_HOLIDAY_HALF_LIFE_HOURS = 12
_QUEUE_HALF_LIFE_HOURS = 200
# How far ahead a residual still matters. The regression weighs the three.
_FADING_HOURS = (2, 12, 2 * WEEK_HOURS)
_PRIOR_WEIGHT = 0.3
_TINY = 1e-9


class _Averaging(NamedTuple):
    """One way to average past weeks into a usual one."""

    half_life_days: float
    pooling: float  # The weight of like weekdays.
    smoothing: float  # The weight of the hours either side.


_USUAL = _Averaging(90, pooling=0.6, smoothing=0.25)
_OTHER_AVERAGINGS = (
    _Averaging(14, pooling=1.0, smoothing=0.25),  # Recent.
    _Averaging(45, pooling=1.0, smoothing=0.0),  # Sharp, for jobs that cron submits.
    _Averaging(90, pooling=0.0, smoothing=0.7),  # Particular to the weekday.
)


class _Signals(NamedTuple):
    """What one hourly series says of each forecast hour."""

    usual: Floats
    corrections: list[Floats]  # To the shape of the week.
    levels: list[Floats]  # How far above the usual it ran just before the origin.


def learn_habits(series: Series) -> Predict:
    """Ridge regression on logarithms, in which no single flood of jobs counts for much."""
    positive = series.values[series.values > 0]
    # Below about this much, differences count in full and no longer in proportion.
    unit = float(max(np.quantile(positive, 0.1), np.median(positive) / 4)) if len(positive) else 1.0
    origins, leads = series.examples()
    rows = _features(series, unit, origins, leads)
    weighted = rows * series.weights(origins + leads)[:, None]
    penalties = _PRIOR_EXAMPLES * rows.var(axis=0)
    penalties[:_UNSHRUNK_FEATURES] = 0
    effects = np.linalg.solve(
        weighted.T @ rows + np.diag(penalties + 1e-3),
        weighted.T @ _capped_log(series.values / unit)[origins + leads],
    )
    return partial(_predict, unit, effects)


def _predict(unit: float, effects: Floats, series: Series, origins: Integers, leads: Integers) -> Floats:
    values: Floats = unit * np.expm1(_features(series, unit, origins, leads) @ effects)
    return values


def _capped_log(values: Floats) -> Floats:
    """The cap makes room for a site that has lately grown, and for one that is nearly always idle."""
    known = values[~np.isnan(values)]
    busy = np.median(known[known > 0]) if known.any() else 0
    cap = max(np.quantile(known, 0.95), np.quantile(known[-WEEK_HOURS:], 0.75), busy)
    logs: Floats = np.log1p(np.minimum(values, cap))
    return logs


def _features(series: Series, unit: float, origins: Integers, leads: Integers) -> Floats:
    demand = _signals(_capped_log(series.values / unit), origins, leads)
    users = _signals(_capped_log(series.users), origins, leads)
    queue = np.log1p(series.queue)
    queue_levels = np.nan_to_num(queue - _recent_mean(queue, _QUEUE_HALF_LIFE_HOURS))[origins - 1]
    levels = np.column_stack([*demand.levels, *users.levels, queue_levels])
    soon, later, lasting = (levels * np.exp(-leads / fading)[:, None] for fading in _FADING_HOURS)
    busyness = users.usual[:, None]
    return np.column_stack(
        [
            np.ones(len(leads)),
            demand.usual,
            users.usual,
            *demand.corrections,
            *users.corrections,
            soon,
            later * busyness,
            lasting * busyness,
        ]
    )


def _signals(values: Floats, origins: Integers, leads: Integers) -> _Signals:
    hours, targets = np.arange(len(values)), origins + leads
    weekdays = _by_weekday(values)
    shapes = _shapes(weekdays, _USUAL)
    expected = shapes[hours // 24, hours % WEEK_HOURS]
    first_known = np.argmax(~np.isnan(values))
    residual = np.where(hours >= first_known + 24, values - expected, np.nan)

    cell = origins // 24, targets % WEEK_HOURS
    corrections = [_shapes(weekdays, other)[cell] - shapes[cell] for other in _OTHER_AVERAGINGS]
    same_hour_before_origin = targets - 24 * (leads // 24 + 1)
    daily_residual = _recent_mean(_by_day(residual), _SAME_HOUR_HALF_LIFE_DAYS).ravel()
    corrections.append(daily_residual[same_hour_before_origin])

    levels = [_recent_mean(residual, half_life) for half_life in _LEVEL_HALF_LIVES_HOURS]
    # A holiday shows in the hours that are usually busy: this is the slope of the residual on the usual.
    spread = _recent_mean(expected**2, _HOLIDAY_HALF_LIFE_HOURS) + 0.1 * _recent_mean(values, WEEK_HOURS) ** 2
    levels.append(_recent_mean(residual * expected, _HOLIDAY_HALF_LIFE_HOURS) / (spread + _TINY))
    return _Signals(shapes[cell], corrections, [level[origins - 1] for level in levels])


def _by_day(values: Floats) -> Floats:
    return np.append(values, np.full(24 - len(values) % 24, np.nan)).reshape(-1, 24)


def _by_weekday(values: Floats) -> Floats:
    """Day, weekday, hour. Each day is put a row late, so that a row sums up only the days before it."""
    days = _by_day(values)
    numbers = np.arange(len(days))
    weekdays = np.full((len(days) + 1, 7, 24), np.nan)
    weekdays[numbers + 1, numbers % 7] = days
    return weekdays


def _shapes(weekdays: Floats, averaging: _Averaging) -> Floats:
    """The usual week as it stood at the start of each day."""
    half_life_days, pooling, smoothing = averaging
    sums, weights = _fading_sums(weekdays, half_life_days)
    # Weekdays are alike where they are about as busy: the weekend is not the same days everywhere.
    level = sums.sum(axis=2) / (weights.sum(axis=2) + _TINY)
    apart = (level[:, :, None] - level[:, None, :]) / (level.std(axis=1)[:, None, None] + _TINY)
    similarity = pooling * np.exp(-(apart**2) / 2) + (1 - pooling) * np.eye(7) + 1e-3

    def pooled(table: Floats) -> Floats:
        weeks = table.reshape(-1, WEEK_HOURS)
        weeks = weeks + smoothing * (np.roll(weeks, 1, axis=1) + np.roll(weeks, -1, axis=1))
        mixed: Floats = similarity @ weeks.reshape(table.shape)
        return mixed.reshape(-1, WEEK_HOURS)

    shapes: Floats = pooled(sums) / (pooled(weights) + _TINY)
    return shapes


def _recent_mean(values: Floats, half_life: float) -> Floats:
    """It falls to zero through an outage, so that old values are not taken for recent ones."""
    sums, weights = _fading_sums(values, half_life)
    means: Floats = sums / (weights + _PRIOR_WEIGHT)
    return means


def _fading_sums(values: Floats, half_life: float) -> tuple[Floats, Floats]:
    """Along the first axis, of the known values and of their weights."""
    # s[t] - decay * s[t - 1] = x[t]. scipy.signal's filter does the same, and takes a second to import.
    bands = np.repeat([[1.0], [-(0.5 ** (1 / half_life))]], len(values), axis=1)
    both = np.stack([np.nan_to_num(values), ~np.isnan(values)], axis=1)
    sums = solve_banded((1, 0), bands, both.reshape(len(values), -1), check_finite=False).reshape(both.shape)
    return sums[:, 0], sums[:, 1]
