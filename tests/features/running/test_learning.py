import numpy as np

from jobfit.features.running.learning import (
    FEATURES,
    Learner,
    Outcomes,
    learn_in_order,
    train,
    window_features,
)
from jobfit.features.running.usage import usage_of_rows
from jobfit.units import HOUR
from tests.features.running.made_up import job


def outcomes(count, seed, sign=0, group="g"):
    """One job in 50 is a zombie, which shows in one feature. The rule also flags one healthy job in 200."""
    random = np.random.default_rng(seed)
    rows = random.random((count, len(FEATURES)), np.float32)
    is_zombie = random.random(count) < 0.02
    rows[is_zombie, sign] += 2
    return Outcomes(rows, np.full(count, group), is_zombie, is_zombie | (random.random(count) < 0.005))


def joined(*parts):
    return Outcomes(*(np.concatenate([getattr(part, name) for part in parts]) for name in Outcomes.__slots__))


def test_features_see_nothing_after_the_start_of_a_job():
    def features(*stages, since=0):
        return window_features(usage_of_rows(job("a", *stages)[since:]), HOUR)

    (hung,), (is_covered,) = features((30, 1), (30, 0.5), (60, 0))
    assert is_covered
    assert hung[:4].tolist() == [1, 1, 0.5, 0.5]
    np.testing.assert_array_equal(hung, features((30, 1), (30, 0.5), (60, 1))[0][0])
    assert not features((45, 1))[1][0]
    assert not features((120, 1), since=10)[1][0]


def test_there_is_no_model_before_there_are_enough_zombies():
    assert train(outcomes(1000, 0)) is None
    assert not learn_in_order(outcomes(1000, 0)).model_leads


def test_a_group_gets_its_own_trees_only_where_they_do_better():
    def odd(count, seed):
        """Its zombies show in another feature, and its healthy jobs often look like the others' zombies."""
        jobs = outcomes(count, seed, sign=1, group="odd")
        jobs.rows[::3, 0] += 2
        return jobs

    model = train(joined(outcomes(9000, 0, group="usual"), odd(2500, 1)))
    assert set(model.trees) == {"", "odd"}
    fresh = odd(5000, 2)
    flagged = model.margins(fresh.rows, fresh.groups) >= 0
    assert (flagged & fresh.is_zombie).sum() > 0.75 * (flagged | fresh.is_zombie).sum()


def test_a_model_that_collapses_gives_way_to_the_rule_and_wins_its_place_back():
    past = outcomes(6000, 0)
    learner = learn_in_order(past)
    assert learner.model_leads

    def changed(seed):
        later = outcomes(2000, seed, sign=1)
        later.rows[::10, 0] += 2  # What marked a zombie is now common among healthy jobs.
        return later

    learner.note(changed(1))
    assert learner.precision("model") < 0.2 < learner.precision("rule")
    assert not learner.model_leads
    assert learner.is_due
    learner.retrain(joined(past, changed(1), changed(2), changed(3), changed(4)))
    assert not learner.model_leads
    learner.note(joined(changed(5), changed(6)))
    assert learner.model_leads
    assert Learner.of_text(learner.as_text()) == learner
    assert Learner.of_text(learner.as_text().replace("cpu_last_to_best", "other")) == Learner()
