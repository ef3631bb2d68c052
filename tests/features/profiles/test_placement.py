import random
from dataclasses import replace

import numpy as np
import pytest

from jobfit.core.records.run import State
from jobfit.features.profiles.jobs import Jobs
from jobfit.features.profiles.placement import Strength, suggest_partitions
from tests.support.made_up_jobs import made_up_runs

RUN = made_up_runs(1)[0]


def history(users, slowness, watts=None, seed=0, **fields):
    """Each user runs one kind of job of their own length, ten times in each partition."""
    chance = random.Random(seed)
    return [
        replace(
            RUN,
            **{"user": f"user{user}", "name": f"step{number}", "partition": partition} | fields,
            elapsed_seconds=(elapsed := round(600 * (1 + user) * factor * chance.lognormvariate(0, 0.15))),
            energy_joules=watts and watts[partition] * elapsed,
        )
        for user in range(users)
        for partition, factor in slowness.items()
        for number in range(10)
    ]


def suggested(runs):
    return suggest_partitions(Jobs.of_runs(runs), np.zeros(len(runs), np.intp))


@pytest.mark.parametrize(("users", "strength"), [(8, Strength.STRONG), (1, Strength.MODERATE)])
def test_the_fastest_partition_is_suggested_with_its_gain(users, strength):
    (one,) = suggested(history(users, {"old": 1, "new": 0.5, "middling": 0.8}))
    ratio = one.ratios["elapsed"]
    assert (one.partition, one.instead_of, one.strength, ratio.kinds) == ("new", "old", strength, users)
    assert ratio.low < 0.5 < ratio.high < 0.7


def test_energy_decides_where_runtime_does_not_and_never_at_its_cost():
    watts = {"old": 300, "new": 100}
    (one,) = suggested(history(8, {"old": 1, "new": 1}, watts))
    assert (one.partition, one.measure, one.strength) == ("new", "energy", Strength.STRONG)
    (one,) = suggested(history(8, {"old": 1, "new": 1.5}, watts))
    assert (one.partition, one.measure) == ("old", "elapsed")
    assert one.ratios["energy"].value == pytest.approx(2, rel=0.1)


def test_equal_partitions_seldom_pass_for_evidence():
    found = [
        one
        for seed in range(20)
        for one in suggested(history(1 + seed % 6, dict.fromkeys("abc", 1), seed=seed))
    ]
    assert found and sum(one.strength > Strength.WEAK for one in found) <= 2


def test_small_tests_and_early_failures_do_not_make_a_partition_look_fast():
    real = history(8, {"main": 1})
    assert suggested(real + history(8, {"debug": 0.01}, time_limit_seconds=600)) == []
    assert suggested(real + history(8, {"broken": 0.01}, state=State.FAILED)) == []


def test_without_users_nothing_says_that_jobs_are_alike():
    (one,) = suggested(history(1, {"old": 1, "new": 0.3}, user=None))
    assert one.strength is Strength.WEAK
