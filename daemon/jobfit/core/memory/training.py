"""Trains the trees that correct the memory rule, and keeps them only if they do no worse."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from jobfit.arrays import Floats, Mask
from jobfit.core.memory.outlook import EVIDENCE_WIDTH, FEATURES, JOB_FEATURES, LADDER, RUNG_FEATURES
from jobfit.core.trees import fit_trees, parse_trees

# After the evidence: the job's place in its family, and the log of the share of its request that it used.
ROW_WIDTH = EVIDENCE_WIDTH + 2
_PLACE, _USED_SHARE = -2, -1
FEWEST_ROWS = 300

_SIZE = FEATURES.index("size_share")
_RULE = FEATURES.index("rule_log_odds")
_MORE_ROOM = ("size_share", "over_highest", "over_recent", "over_name_highest")
_PARAMS = {
    "objective": "binary",
    "learning_rate": 0.2,
    "num_leaves": 8,
    "max_bin": 31,
    "min_data_in_leaf": 100,
    "lambda_l2": 60,
    "feature_fraction": 0.6,
    "monotone_constraints": [-(name in _MORE_ROOM) for name in FEATURES],
}
_ROUNDS = 25
_MOST_EXAMPLES = 20_000


class Examples(NamedTuple):
    """One for each job and rung."""

    features: NDArray[np.float32]
    outgrew: Mask
    weights: Floats


def train_memory(rows: NDArray[np.float32], held_out: int, current: str | None) -> str | None:
    """Neither model has seen the last `held_out` jobs. The first model must match the bare rule."""
    features, outgrew, weights = examples_of(rows[:-held_out])
    if len(features) > _MOST_EXAMPLES:
        # The many easy examples are thinned out, and those that stay stand in for the rest.
        chances = np.where(outgrew, 1, np.minimum(1, weights * _MOST_EXAMPLES / weights.sum()))
        kept = np.random.default_rng(0).random(len(features)) < chances
        features, outgrew, weights = features[kept], outgrew[kept], weights[kept] / chances[kept]
    model = fit_trees(features, outgrew, FEATURES, _PARAMS, _ROUNDS, weights, features[:, _RULE])
    recent = examples_of(rows[-held_out:])
    return model if log_loss(model, recent) <= log_loss(current, recent) else None


def examples_of(rows: NDArray[np.float32]) -> Examples:
    jobs = np.repeat(rows[:, : len(JOB_FEATURES)], len(LADDER), axis=0)
    rungs = rows[:, len(JOB_FEATURES) : EVIDENCE_WIDTH].reshape(-1, len(RUNG_FEATURES))
    features = np.hstack([jobs, rungs])
    # A family's thousandth run says less that is new than its tenth.
    weights = np.repeat((rows[:, _PLACE] / 10) ** -0.5, len(LADDER))
    return Examples(features, np.repeat(rows[:, _USED_SHARE], len(LADDER)) > features[:, _SIZE], weights)


def log_loss(model: str | None, examples: Examples) -> float:
    features, outgrew, weights = examples
    log_odds = features[:, _RULE] + (parse_trees(model, FEATURES).predict_many(features) if model else 0)
    return float(np.average(np.logaddexp(0, np.where(outgrew, -log_odds, log_odds)), weights=weights))
