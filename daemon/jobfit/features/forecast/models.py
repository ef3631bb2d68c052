"""The models, and how a model's value becomes a median, a mean and an interval."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from jobfit.arrays import Floats, Integers
from jobfit.features.forecast.demand import (
    WEEK_HOURS,
    Learn,
    Measure,
    Predict,
    Series,
)
from jobfit.features.forecast.habits import learn_habits
from jobfit.trees import Trees, fit_trees

_MEAN_WEEKS = 8
_FEATURES = (
    "lead",
    "hour",
    "weekday",
    "day_before",
    "week_before",
    "week_mean",
    "last_hour",
    "last_day",
    "last_week",
)
_PARAMS = {"objective": "l1", "num_leaves": 15, "learning_rate": 0.1, "min_data_in_leaf": 100}
_ROUNDS = 60
COVERAGE = 0.8

_POINTS = 41
# Each point sums up the examples this near it in rank: more of them where history is short.
_HALF_WIDTHS = (0.04, 0.1)
_HOURS_A_POINT = 100
# Hours that are surely idle are covered more often than asked, so the others may have to aim lower.
_TARGET_COVERAGES = np.linspace(0.66, 0.86, 21)


def _earlier(series: Series, origins: Integers, leads: Integers, period: int, count: int) -> Floats:
    """The last `count` values that lie whole periods before each target, and before its origin."""
    hours = (origins + leads % period)[:, None] - period * np.arange(1, count + 1)
    return np.where(hours >= 0, series.values[hours.clip(0)], np.nan)


def last_week(series: Series, origins: Integers, leads: Integers) -> Floats:
    return np.nan_to_num(_earlier(series, origins, leads, WEEK_HOURS, 1)[:, 0])


def week_mean(series: Series, origins: Integers, leads: Integers) -> Floats:
    weeks = _earlier(series, origins, leads, WEEK_HOURS, _MEAN_WEEKS)
    means: Floats = np.nansum(weeks, axis=1) / np.maximum(1, (~np.isnan(weeks)).sum(axis=1))
    return means


def learn_lightgbm(series: Series) -> Predict:
    origins, leads = series.examples(leads_an_hour=3)
    rows, labels = _features(series, origins, leads), series.values[origins + leads]
    trees = Trees(fit_trees(rows, labels, _FEATURES, _PARAMS, _ROUNDS), _FEATURES)
    return lambda series, origins, leads: trees.predict_many(_features(series, origins, leads)).clip(0)


def _features(series: Series, origins: Integers, leads: Integers) -> Floats:
    targets = origins + leads
    totals = np.append(0, np.nancumsum(series.values))
    return np.column_stack(
        [
            leads,
            targets % 24,
            targets // 24 % 7,
            *(_earlier(series, origins, leads, period, 1) for period in (24, WEEK_HOURS)),
            week_mean(series, origins, leads),
            *(totals[origins] - totals[(origins - hours).clip(0)] for hours in (1, 24, WEEK_HOURS)),
        ]
    )


class Band(NamedTuple):
    value: Floats
    low: Floats
    high: Floats
    mean: Floats


@dataclass(frozen=True, slots=True)
class Calibration:
    """For each level of prediction, the distribution of what really followed such predictions."""

    predicted: Floats
    actual: Band
    is_count: bool

    @classmethod
    def of(cls, predicted: Floats, actual: Floats, weights: Floats, hours: int, is_count: bool) -> Self:
        """The examples are of so many distinct hours."""
        half_width = float(np.clip(_HOURS_A_POINT / 2 / hours, *_HALF_WIDTHS))
        order = np.argsort(predicted, kind="stable")
        predicted, actual, weights = predicted[order], actual[order], weights[order]
        centres, rows = [], []
        for share in np.linspace(0, 1, _POINTS):
            ranks = np.clip([share - half_width, share + half_width], 0, 1) * (len(predicted) - 1)
            first, last = predicted[ranks.astype(int)]
            like = slice(np.searchsorted(predicted, first), np.searchsorted(predicted, last, "right"))
            centres.append(predicted[like].mean())
            rows.append(_summary(actual[like], weights[like]))
        # Sorting irons out the noise of neighbouring points.
        median, mean, lows, highs = (np.sort(column, axis=0) for column in zip(*rows, strict=True))
        candidates = [
            cls(np.array(centres), Band(median, low, high, mean), is_count)
            for low, high in zip(lows.T, highs.T, strict=True)
        ]
        bands = (spread.band(predicted) for spread in candidates)
        covered = np.array(
            [np.average((band.low <= actual) & (actual <= band.high), weights=weights) for band in bands]
        )
        # A range made from n values holds a new one less often than its own, by about 1 in n.
        return candidates[np.abs(covered - 1 / (2 * half_width * hours) - COVERAGE).argmin()]

    def band(self, predicted: Floats) -> Band:
        """Above all earlier predictions, it grows in proportion."""
        growth = np.maximum(1, predicted / self.predicted[-1]) if self.predicted[-1] > 0 else 1
        value, low, high, mean = (
            np.interp(predicted, self.predicted, column) * growth for column in self.actual
        )
        if self.is_count:
            value, low, high = value.round(), low.round(), high.round()
        return Band(value, low, high, mean)


def _summary(actual: Floats, weights: Floats) -> tuple[float, float, Floats, Floats]:
    """The median, the mean, and for each aim the interval that comes nearest to it."""
    values, indices = np.unique(actual, return_inverse=True)
    shares = np.bincount(indices, weights) / weights.sum()
    up_to = np.cumsum(shares)
    middle = np.searchsorted(up_to, 0.5)
    low = np.searchsorted(up_to, (1 - _TARGET_COVERAGES) / 2)
    covered = up_to - (up_to - shares)[low, None]
    high = np.maximum(middle, np.abs(covered - _TARGET_COVERAGES[:, None]).argmin(axis=1))
    return float(values[middle]), float(values @ shares), values[low], values[high]


class Model(NamedTuple):
    learn: Learn
    gives_own_value: bool = (
        True  # Or else only a score, and the value is the median of what followed such scores.
    )


DEFAULT_MODEL = "habits"


MODELS = {
    DEFAULT_MODEL: Model(learn_habits, gives_own_value=False),
    "last-week": Model(lambda series: last_week),
    "week-mean": Model(lambda series: week_mean),
    "lightgbm": Model(learn_lightgbm),
}


class Forecaster:
    """A model trained on one measure, with the spread of its past errors."""

    def __init__(self, model: Model, series: Series, measure: Measure) -> None:
        self._model = model
        self._predict = model.learn(series)
        origins, leads = series.examples()
        targets = origins + leads
        predicted = self._predict(series, origins, leads)
        actual, weights = series.values[targets], series.weights(targets)
        self._calibration = Calibration.of(
            predicted, actual, weights, len(np.unique(targets)), measure is Measure.SUBMISSIONS
        )

    def band(self, series: Series, indices: Integers) -> Band:
        origins = np.full(len(indices), len(series.values))
        predicted = self._predict(series, origins, (indices - origins).clip(0))
        value, low, high, mean = self._calibration.band(predicted)
        value = predicted if self._model.gives_own_value else value
        return Band(value, np.minimum(low, value), np.maximum(high, value), mean)
