"""The default model: the week's usual shape, moved by how the last hours and days have differed from it."""

from functools import partial

import numpy as np
from scipy.linalg import solve_banded

from jobfit.forecast.demand import WEEK_HOURS, Floats, Integers, Predict, Series

# The shrinkage is as strong as this many examples that show no effect: about six weeks' worth.
_PRIOR_EXAMPLES = 6000
# The usual shape: half-life in days, the weight of like weekdays, and that of the hours either side.
_SHAPE = (90, 0.6, 0.25)
# Recent, sharp (jobs that cron submits), and particular to the weekday.
_OTHER_SHAPES = ((14, 1.0, 0.25), (45, 1.0, 0.0), (90, 0.0, 0.7))
_LEVEL_HALF_LIVES_HOURS = (0.7, 4, 24, 120)
_FADING_HOURS = (2, 12, 2 * WEEK_HOURS)
_UNSHRUNK_FEATURES = 3
_TINY = 1e-9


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
        weighted.T @ _tamed(series.values / unit)[origins + leads],
    )
    return partial(_predict, unit, effects)


def _predict(unit: float, effects: Floats, series: Series, origins: Integers, leads: Integers) -> Floats:
    values: Floats = unit * np.expm1(_features(series, unit, origins, leads) @ effects)
    return values


def _tamed(values: Floats) -> Floats:
    """The cap makes room for a site that has lately grown, and for one that is nearly always idle."""
    known = values[~np.isnan(values)]
    busy = np.median(known[known > 0]) if known.any() else 0
    cap = max(np.quantile(known, 0.95), np.quantile(known[-WEEK_HOURS:], 0.75), busy)
    tamed: Floats = np.log1p(np.minimum(values, cap))
    return tamed


def _features(series: Series, unit: float, origins: Integers, leads: Integers) -> Floats:
    targets = origins + leads
    cell = origins // 24, targets % WEEK_HOURS
    hours = np.arange(len(series.values))
    usual, corrections, levels = [], [], []
    for values in (_tamed(series.values / unit), _tamed(series.users)):
        weekdays = _by_weekday(values)
        shapes = _shapes(weekdays, *_SHAPE)
        expected = shapes[hours // 24, hours % WEEK_HOURS]
        surprise = np.where(hours >= np.argmax(~np.isnan(values)) + 24, values - expected, np.nan)
        usual.append(shapes[cell])
        corrections += [_shapes(weekdays, *other)[cell] - usual[-1] for other in _OTHER_SHAPES]
        corrections.append(_recent_mean(_by_day(surprise), 3).ravel()[targets - 24 * (leads // 24 + 1)])
        levels += [_recent_mean(surprise, half_life)[origins - 1] for half_life in _LEVEL_HALF_LIVES_HOURS]
        # A holiday shows in the hours that are usually busy.
        spread = _recent_mean(expected**2, 12) + 0.1 * _recent_mean(values, WEEK_HOURS) ** 2 + _TINY
        levels.append((_recent_mean(surprise * expected, 12) / spread)[origins - 1])
    queue = np.log1p(series.queue)
    level = np.column_stack([*levels, np.nan_to_num(queue - _recent_mean(queue, 200))[origins - 1]])
    soon, later, lasting = (level * np.exp(-leads / fading)[:, None] for fading in _FADING_HOURS)
    busyness = usual[1][:, None]
    return np.column_stack(
        [np.ones(len(leads)), *usual, *corrections, soon, later * busyness, lasting * busyness]
    )


def _by_day(values: Floats) -> Floats:
    return np.append(values, np.full(24 - len(values) % 24, np.nan)).reshape(-1, 24)


def _by_weekday(values: Floats) -> Floats:
    """Day, weekday, hour. Each day is put a row late, so that a row sums up only the days before it."""
    days = _by_day(values)
    numbers = np.arange(len(days))
    weekdays = np.full((len(days) + 1, 7, 24), np.nan)
    weekdays[numbers + 1, numbers % 7] = days
    return weekdays


def _shapes(weekdays: Floats, half_life_days: float, pooling: float, smoothing: float) -> Floats:
    """The usual week as it stood at the start of each day."""
    sums, weights = _fading_sums(weekdays, half_life_days)
    # Weekdays are alike where they are about as busy: the weekend is not the same days everywhere.
    level = sums.sum(axis=2) / (weights.sum(axis=2) + _TINY)
    apart = (level[:, :, None] - level[:, None, :]) / (level.std(axis=1)[:, None, None] + _TINY)
    likeness = pooling * np.exp(-(apart**2) / 2) + (1 - pooling) * np.eye(7) + 1e-3

    def pooled(table: Floats) -> Floats:
        weeks = table.reshape(-1, WEEK_HOURS)
        weeks = weeks + smoothing * (np.roll(weeks, 1, axis=1) + np.roll(weeks, -1, axis=1))
        mixed: Floats = likeness @ weeks.reshape(table.shape)
        return mixed.reshape(-1, WEEK_HOURS)

    shapes: Floats = pooled(sums) / (pooled(weights) + _TINY)
    return shapes


def _recent_mean(values: Floats, half_life: float) -> Floats:
    """It falls to zero through an outage, so that old news is not taken for the latest."""
    sums, weights = _fading_sums(values, half_life)
    means: Floats = sums / (weights + 0.3)
    return means


def _fading_sums(values: Floats, half_life: float) -> tuple[Floats, Floats]:
    """Along the first axis, of the known values and of their weights."""
    # s[t] - decay * s[t - 1] = x[t]. scipy.signal's filter does the same, and takes a second to import.
    bands = np.repeat([[1.0], [-(0.5 ** (1 / half_life))]], len(values), axis=1)
    both = np.stack([np.nan_to_num(values), ~np.isnan(values)], axis=1)
    sums = solve_banded((1, 0), bands, both.reshape(len(values), -1), check_finite=False).reshape(both.shape)
    return sums[:, 0], sums[:, 1]
