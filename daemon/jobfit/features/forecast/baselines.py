"""The simple forecasts that the default must beat."""

import numpy as np

from jobfit.arrays import Floats, Integers
from jobfit.core.trees import Trees, fit_trees
from jobfit.features.forecast.demand import WEEK_HOURS, Predict, Series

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
