"""Trains the trees that correct the usual runtime, and keeps them unless they do clearly worse."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from jobfit.arrays import Floats
from jobfit.core.recent import Rows
from jobfit.core.runtime.features import (
    BOUNDING_RUNS,
    FAMILY_COUNT,
    FAMILY_LEAST,
    FAMILY_MOST,
    FEATURE_NAMES,
    STEADY_RANGE,
)
from jobfit.core.trees import fit_trees, parse_trees

FEWEST_ROWS = 200
_ROWS_PER_HELD_OUT = 8
_MOST_HELD_OUT = 500
# On so few jobs a fresh model often loses by this much through chance, and a stale one costs more.
_CHANCE_FACTOR = 1.05
# Jobs that agree in these were submitted in one burst, with nothing learned in between.
_BURST_COLUMNS = [FEATURE_NAMES.index(name) for name in ("usual", "limit", "user_count")]

# Below the median: a short job that is overestimated misses every gap, while a long one that is
# underestimated only runs on to its limit. Where runtimes are steady, the two hardly differ.
_QUANTILE = 0.3
_ROUNDS = 40
_PARAMS = {
    "objective": "quantile",
    "alpha": _QUANTILE,
    "num_leaves": 15,
    "learning_rate": 0.15,
    "min_data_in_leaf": 60,
    "feature_fraction": 0.6,
    "max_bin": 63,
}


@dataclass(frozen=True, slots=True)
class RuntimeTraining:
    rows: Rows  # The features, then the runtime over the usual one.
    model: str | None


def train_runtime(training: RuntimeTraining) -> str | None:
    """A new model, or None if on the latest jobs it is clearly worse than the present one, or than none."""
    table = training.rows.array()
    weights = _burst_weights(table)
    held_out = min(_MOST_HELD_OUT, len(table) // _ROWS_PER_HELD_OUT)
    model = _fit(table[:-held_out], weights[:-held_out])
    latest = table[-held_out:], weights[-held_out:]
    if _loss(model, *latest) > _loss(training.model, *latest) * (_CHANCE_FACTOR if training.model else 1):
        return None
    # The latest jobs say most about the next, so the model that is used has seen them.
    return _fit(table, weights)


def _fit(table: NDArray[np.float32], weights: Floats) -> str:
    return fit_trees(table[:, :-1], table[:, -1], FEATURE_NAMES, _PARAMS, _ROUNDS, weights)


def _loss(model: str | None, table: NDArray[np.float32], weights: Floats) -> float:
    """The quantile loss of its corrections, bounded as the predictor bounds them."""
    rows, labels = table[:, :-1], table[:, -1]
    scores = parse_trees(model, FEATURE_NAMES).predict_many(rows) if model else np.zeros(len(rows))
    least, most = rows[:, FAMILY_LEAST], rows[:, FAMILY_MOST]
    bounded = np.clip(scores, np.where(most - least < STEADY_RANGE, least, -np.inf), most)
    errors = labels - np.where(rows[:, FAMILY_COUNT] >= BOUNDING_RUNS, bounded, scores)
    return float(weights @ np.maximum(_QUANTILE * errors, (_QUANTILE - 1) * errors))


def _burst_weights(table: NDArray[np.float32]) -> Floats:
    """A hundred siblings that were decided alike and ran alike teach about as much as ten jobs apart."""
    keys = np.ascontiguousarray(table[:, _BURST_COLUMNS])
    # As bytes, so that one NaN equals another.
    as_bytes = keys.view(f"V{keys.strides[0]}").ravel()
    _, bursts, sizes = np.unique(as_bytes, return_inverse=True, return_counts=True)
    return 1 / np.sqrt(sizes[bursts], dtype=np.float64)
