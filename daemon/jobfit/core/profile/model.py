"""Trees that correct the odds which a job's habits give each profile."""

from functools import cache

import numpy as np
from numpy.typing import NDArray

from jobfit.arrays import Floats
from jobfit.core.trees import fit_trees, parse_trees

CONTEXT = (
    *("cpus", "gpus", "memory", "time_limit", "account", "partition", "modules"),
    *("estimate", "running_siblings", "oldest_sibling", "kin_mean_seconds", "kin_idle"),
    *("like_runs", "like_last", "like_streak", "name_runs", "name_last"),
    *("request_runs", "request_last", "user_last"),
    *("module_profile", "module_odds"),
)
FEWEST_ROWS = 300

_PARAMS = {
    "objective": "multiclass",
    "learning_rate": 0.3,
    "num_leaves": 8,
    "max_bin": 31,
    "min_data_in_leaf": 60,
    "lambda_l2": 30,
    "feature_fraction": 0.6,
}
_ROUNDS = 10


@cache
def feature_names(classes: int) -> tuple[str, ...]:
    return (*CONTEXT, *(f"odds_{place}" for place in range(classes)))


def train_profile(rows: NDArray[np.float32], held_out: int, current: str | None) -> str | None:
    """None unless the new model does as well as what it would replace, on jobs that neither has seen.

    A row is the features, and then the profile that the job turned out to have.
    """
    earlier, recent = rows[:-held_out], rows[-held_out:]
    model = _fit(earlier)
    return model if _log_loss(model, recent) <= _log_loss(current, recent) else None


def _fit(rows: NDArray[np.float32]) -> str:
    scores = _prior_scores(rows)
    classes = scores.shape[1]
    params = {**_PARAMS, "num_class": classes}
    return fit_trees(
        rows[:, :-1], rows[:, -1], feature_names(classes), params, _ROUNDS, _weights(scores), scores
    )


def _prior_scores(rows: NDArray[np.float32]) -> Floats:
    return np.log(rows[:, len(CONTEXT) : -1], dtype=np.float64)


def _weights(prior_scores: Floats) -> Floats:
    """Jobs with the very same odds were submitted in one burst, and count as one."""
    _, burst, sizes = np.unique(prior_scores.sum(axis=1), return_inverse=True, return_counts=True)
    return np.asarray(1 / sizes[burst], np.float64)


def _log_loss(model: str | None, rows: NDArray[np.float32]) -> float:
    scores = _prior_scores(rows)
    weights = _weights(scores)
    if model:
        scores += parse_trees(model, feature_names(scores.shape[1])).predict_many(rows[:, :-1])
    right = scores[np.arange(len(rows)), rows[:, -1].astype(int)]
    return float(np.average(np.logaddexp.reduce(scores, axis=1) - right, weights=weights))
