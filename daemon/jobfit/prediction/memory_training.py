"""Trains the trees that correct the memory rule, and keeps them only if they do no worse."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from jobfit.prediction.memory import EVIDENCE_WIDTH, FEATURES, JOB_FEATURES, LADDER, RUNG_FEATURES
from jobfit.prediction.trees import fit_trees, parse_trees

# After the evidence: the logarithm of the share of its request that the job needed.
ROW_WIDTH = EVIDENCE_WIDTH + 1
FEWEST_ROWS = 150

_SIZE = FEATURES.index("size_share")
_RULE = FEATURES.index("rule_log_odds")
# More room never adds risk, and more peaks above a size never lessen it.
_DIRECTIONS = {
    **dict.fromkeys(("size_share", "over_highest", "over_recent"), -1),
    **dict.fromkeys(("over_name_highest", "over_request_highest"), -1),
    **dict.fromkeys(("name_chance", "request_chance", "user_chance"), 1),
}
_PARAMS = {
    "objective": "binary",
    "learning_rate": 0.15,
    "num_leaves": 8,
    "max_bin": 63,
    "min_data_in_leaf": 100,
    "lambda_l2": 20,
    "feature_fraction": 0.6,
    "monotone_constraints": [_DIRECTIONS.get(name, 0) for name in FEATURES],
}
_ROUNDS = 40
_MOST_EXAMPLES = 40_000


def train_memory(rows: NDArray[np.float32], held_out: int, current: str | None) -> str | None:
    """Neither model has seen the last `held_out` jobs. The first model must match the bare rule."""
    examples, outgrew = rung_examples(rows[:-held_out])
    step = -(-len(examples) // _MOST_EXAMPLES)
    step += step % 3 == 0  # A step that shares a factor with the ladder would always pick the same rungs.
    examples, outgrew = examples[::step], outgrew[::step]
    model = fit_trees(examples, outgrew, FEATURES, _PARAMS, _ROUNDS, prior_scores=examples[:, _RULE])
    recent = rung_examples(rows[-held_out:])
    return model if log_loss(model, *recent) <= log_loss(current, *recent) else None


def rung_examples(rows: NDArray[np.float32]) -> tuple[NDArray[np.float32], NDArray[np.bool_]]:
    """One example for each job and rung, and whether the job outgrew that rung."""
    jobs = np.repeat(rows[:, : len(JOB_FEATURES)], len(LADDER), axis=0)
    rungs = rows[:, len(JOB_FEATURES) : EVIDENCE_WIDTH].reshape(-1, len(RUNG_FEATURES))
    examples = np.hstack([jobs, rungs])
    return examples, np.repeat(rows[:, -1], len(LADDER)) > examples[:, _SIZE]


def log_loss(model: str | None, examples: NDArray[Any], outgrew: NDArray[np.bool_]) -> float:
    log_odds = examples[:, _RULE] + (parse_trees(model, FEATURES).predict_many(examples) if model else 0)
    return float(np.mean(np.logaddexp(0, np.where(outgrew, -log_odds, log_odds))))
