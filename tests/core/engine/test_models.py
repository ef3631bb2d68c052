"""Retraining and snapshots."""

import json
import pickle
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jobfit.core import events
from jobfit.core.engine import engine
from jobfit.core.engine.snapshot import dump_engine, load_engine
from jobfit.core.engine.training import preload, train
from jobfit.core.records.site import Site
from jobfit.errors import JobfitError
from jobfit.settings import Settings
from jobfit.units import GIB
from tests.support.engine_story import Story, request


@pytest.fixture(scope="module")
def models():
    story, chance = Story(), random.Random(0)
    for _ in range(700):
        # Far fewer records than the rule expects of so wide a spread.
        story.teach(1, chance.choice([1, 1, 1, 8]) * GIB)
    retrain = story.retrains[-1]
    return train(pickle.loads(pickle.dumps(retrain)))


def test_a_retrain_that_is_never_answered_blocks_no_later_one():
    assert len(Story().teach(1000).retrains) >= 5


def test_trained_models_are_taken_up(models):
    story = Story().teach(700)
    before = story.submit()
    story.tell(events.Trained, models)
    status = story.engine.status()
    assert json.loads(models)["models"].keys() == {"memory", "profile", "runtime"}
    assert status.model_trained_time == story.now
    assert story.submit().risk != before.risk


def test_a_memory_model_from_before_a_change_of_measuring_is_refused(models):
    story = Story(Site(peak_method="rss"))
    story.tell(events.SiteChanged, Site(peak_method="cgroup"))
    story.tell(events.Trained, models)
    assert preload(models).texts["memory"] and story.engine.state.predictor.memory_model is None


def corruptions(models):
    texts = json.loads(models)["models"]
    yield from ("", "[]", "null", models[:-50], models.replace("leaf_value=", "leaf_value=9", 1))
    for wrong in ({"memory": texts["runtime"] or "x"}, {"memory": 5}, {"other": texts["memory"]}):
        yield json.dumps({"models": wrong, "peak_epoch": 0, "profile_version": [0, 5]})


def test_a_corrupt_model_is_refused_and_the_old_one_stays(models):
    story = Story().teach(100)
    story.tell(events.Trained, models)
    before = dump_engine(story.engine)
    for corrupt in corruptions(models):
        with pytest.raises(JobfitError):
            preload(corrupt)
        with pytest.raises(JobfitError):
            story.tell(events.Trained, corrupt)
    assert dump_engine(story.engine) == before


SNAPSHOT = dump_engine(Story().teach().engine)


@given(st.integers(0, len(SNAPSHOT) - 1), st.booleans())
def test_a_damaged_snapshot_is_refused(place, truncate):
    damaged = SNAPSHOT[:place] + (
        b"" if truncate else bytes([SNAPSHOT[place] ^ 0xFF]) + SNAPSHOT[place + 1 :]
    )
    with pytest.raises(JobfitError, match="snapshot"):
        load_engine(damaged, Settings())


def test_state_is_bounded(monkeypatch):
    monkeypatch.setattr(engine, "_MAX_OPEN", 20)
    story = Story()
    state = story.engine.state
    state.predictor.history.groups.capacity = 50
    for number in range(200):
        asked = request(user=f"user{number}")
        decision = story.teach(10, asked=asked).submit(asked)
        story.tell(events.Started, decision.decision_id, decision.resize)
    assert len(state.predictor.history.groups.entries) == 50
    assert len(state.open) == len(state.predictor.start_times) == state.policy.risk.open_jobs == 20
