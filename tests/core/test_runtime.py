import random

import pytest

from jobfit.core.family import group_keys
from jobfit.core.records.request import Request, Trait
from jobfit.core.records.run import Run
from jobfit.core.runtime import RuntimePredictor, train_runtime
from jobfit.errors import JobfitError
from jobfit.units import DAY, HOUR

NOW = 1_700_000_000


def request(name="align", limit=8 * HOUR, user="ann", **fields):
    return Request(user=user, name=name, time_limit_seconds=limit, **fields)


def estimate(predictor, asked, now=NOW):
    return predictor.estimate(asked, predictor.features(asked, group_keys(asked), now))


def finish(predictor, asked, seconds, now=NOW, **fields):
    features = predictor.features(asked, group_keys(asked), now)
    run = Run(job_id="1", raw_job_id="1", elapsed_seconds=seconds, end_time=now, **fields)
    predictor.ended(asked, group_keys(asked), run, features)


def alternate(predictor, count):
    """Short and long in turn, which a median cannot follow and a model can."""
    for number in range(count):
        finish(predictor, request(), 6000 if number % 2 else 60)


def test_a_user_with_no_history_gets_no_estimate():
    predictor = RuntimePredictor()
    finish(predictor, request(user="bo"), 100)
    finish(predictor, request(), 100, doubted=frozenset({"elapsed_seconds"}))
    assert estimate(predictor, request()) is None
    assert estimate(predictor, request("other", user="bo")) is None
    assert predictor.training_set() is None


def test_a_finished_job_informs_the_next_of_its_kind():
    predictor = RuntimePredictor()
    finish(predictor, request("align_1"), 3000)
    finish(predictor, request("plot"), 20)
    assert estimate(predictor, request("align_2")) == 3000
    assert estimate(predictor, request("align_2", script_digest="new")) == 3000
    assert estimate(predictor, request("plot", limit=None)) == 20
    assert estimate(predictor, request("align_2", limit=600)) == 600


def test_old_history_that_comes_late_displaces_nothing():
    predictor = RuntimePredictor()
    finish(predictor, request(), 3000)
    for _ in range(10):
        finish(predictor, request(), 5, now=NOW - 90 * DAY)
    assert estimate(predictor, request()) == 3000


def test_learning_goes_on_after_a_clock_has_jumped_ahead_and_back():
    predictor = RuntimePredictor()
    finish(predictor, request(), 5, now=NOW + 900 * DAY)
    predictor.submitted(request(), group_keys(request()), NOW)
    for _ in range(2):
        finish(predictor, request(), 3000)
    assert estimate(predictor, request()) == 3000


def test_the_model_learns_what_the_median_cannot():
    predictor = RuntimePredictor()
    alternate(predictor, 600)
    assert estimate(predictor, request()) == 6000
    predictor.use_model(train_runtime(predictor.training_set()))
    assert estimate(predictor, request()) == pytest.approx(60, rel=0.2)
    finish(predictor, request(), 60)
    assert estimate(predictor, request()) == pytest.approx(6000, rel=0.2)


def test_a_model_that_is_worse_on_recent_jobs_is_refused():
    suited = RuntimePredictor()
    alternate(suited, 600)
    predictor, chance = RuntimePredictor(), random.Random(0)
    predictor.use_model(train_runtime(suited.training_set()))
    for _ in range(700):
        finish(predictor, request(), chance.choice((60, 6000)))
    alternate(predictor, 100)
    assert train_runtime(predictor.training_set()) is None


def test_a_snapshot_goes_on_as_the_original():
    predictor = RuntimePredictor()
    alternate(predictor, 400)
    finish(predictor, request("open", limit=None), 77)
    predictor.use_model(train_runtime(predictor.training_set()))
    restored = RuntimePredictor.from_json(predictor.to_json())
    for each in (predictor, restored):
        alternate(each, 51)
    assert estimate(restored, request()) == estimate(predictor, request())
    assert restored.to_json() == predictor.to_json()


def test_a_corrupt_model_is_refused():
    with pytest.raises(JobfitError, match="corrupt"):
        RuntimePredictor().use_model("tree\nnonsense")


def test_a_steady_family_is_not_swayed_by_what_others_do():
    predictor = RuntimePredictor()
    alternate(predictor, 600)
    predictor.use_model(train_runtime(predictor.training_set()))
    for seconds in (990, 1000, 1010):
        finish(predictor, request("steady"), seconds)
    assert 990 <= estimate(predictor, request("steady")) <= 1010
    assert estimate(predictor, request("unseen")) is not None
    assert estimate(predictor, request("nf-UNSEEN", traits=frozenset({Trait.WORKFLOW}))) is None
