import math
import random

import numpy as np
import pytest

from jobfit.core.groups import PeakWindow
from jobfit.core.memory import (
    FEATURES,
    JOB_FEATURES,
    LADDER,
    chances_above,
    examples_of,
    log_loss,
    train_memory,
)
from jobfit.trees import parse_trees


@pytest.mark.parametrize("count", [5, 20, 80])
def test_the_rule_is_about_as_often_wrong_as_it_says(count):
    chance, said, wrong = random.Random(count), 0.0, 0
    for _ in range(3000):
        window = PeakWindow()
        for time in range(count):
            window.add(time, chance.gauss(0, 0.3), 0)
        size = window.by_size[-1] + 0.02
        said += chances_above(window, [size], 0, [0.1])[0]
        wrong += chance.gauss(0, 0.3) > size
    assert 0.7 < wrong / said < 1.4


def test_overdue_siblings_widen_the_tail():
    window = PeakWindow()
    for time in range(3):
        window.add(time, 1.0, 0)
    assert chances_above(window, [1.3], 30, [0.1])[0] > 5 * chances_above(window, [1.3], 0, [0.1])[0]


def rows(count, outgrows, seed=0):
    """The rule gives every rung 10%. Jobs with `outgrows` CPUs outgrow them all, and the others none."""
    chance, table = random.Random(seed), []
    for _ in range(count):
        cpus = chance.choice([1, 2])
        job = [cpus if name == "cpus" else 0 for name in JOB_FEATURES]
        rungs = [value for share in LADDER for value in (math.log(share), math.log(1 / 9), 0, 0, 0)]
        table.append([*job, *rungs, 10, 0 if cpus == outgrows else -9])
    return np.array(table, dtype=np.float32)


def test_the_trees_learn_what_the_rule_misses_and_one_row_scores_as_many():
    model = train_memory(rows(600, 1), 100, None)
    unseen = examples_of(rows(100, 1, seed=1))
    assert log_loss(model, unseen) < log_loss(None, unseen) / 3
    trees = parse_trees(model, FEATURES)
    assert [trees.predict_one(row) for row in unseen.features] == pytest.approx(
        trees.predict_many(unseen.features)
    )


def test_a_model_that_does_worse_on_recent_jobs_is_rejected():
    current = train_memory(rows(600, 1), 100, None)
    misleading = np.vstack([rows(500, 2), rows(100, 1)])
    assert train_memory(misleading, 100, current) is None
    assert train_memory(misleading, 100, None) is None
