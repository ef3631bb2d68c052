"""Retraining, which runs in another process: rows go out, and models come back as text."""

import json
from dataclasses import dataclass
from functools import lru_cache

from jobfit.core import memory, runtime
from jobfit.core.prediction import Predictor
from jobfit.core.profile import classifier
from jobfit.core.profile.profiler import ProfileVersion
from jobfit.core.recent import MIN_NEW_RUNS, Rows, TrainingSet
from jobfit.core.runtime import RuntimeTraining
from jobfit.errors import JobfitError
from jobfit.trees import parse_trees

# Retrain when the history has grown by this share, or by so many runs.
_GROWTH = 0.25
_MAX_NEW_RUNS = 5000


@dataclass(frozen=True, slots=True)
class Retrain:
    """An action: pass it to `train`, and tell the engine the result in a Trained event. It may be dropped."""

    memory: Rows | None
    profile: TrainingSet | None
    runtime: RuntimeTraining | None
    peak_epoch: int
    profile_version: ProfileVersion


@dataclass(frozen=True, slots=True)
class Models:
    # By name, those that were trained. None for one that did worse than the old.
    texts: dict[str, str | None]
    peak_epoch: int
    profile_version: ProfileVersion


def retrain_if_due(predictor: Predictor) -> Retrain | None:
    """The schedule never waits for an answer, so a lost one delays nothing but its own models."""
    state = predictor.state
    wanted = min(max(state.runs_at_retrain * _GROWTH, MIN_NEW_RUNS), _MAX_NEW_RUNS)
    if state.runs - state.runs_at_retrain < wanted:
        return None
    state.runs_at_retrain = state.runs
    sets = (
        state.memory_rows.copy() if len(state.memory_rows) >= memory.MIN_ROWS else None,
        state.profiler.model.training.training_set(classifier.MIN_ROWS),
        predictor.runtime.training_set(),
    )
    return Retrain(*sets, state.peak_epoch, predictor.profiler.version) if any(sets) else None


def train(retrain: Retrain) -> str | None:
    texts = {}
    if retrain.memory:
        texts["memory"] = memory.train_memory(retrain.memory.array())
    if data := retrain.profile:
        texts["profile"] = classifier.train_profile(data.rows.array(), data.held_out, data.current)
    if retrain.runtime:
        texts["runtime"] = runtime.train_runtime(retrain.runtime)
    found = {"models": texts, "peak_epoch": retrain.peak_epoch, "profile_version": retrain.profile_version}
    return json.dumps(found) if texts else None


@lru_cache(maxsize=2)
def preload(text: str) -> Models:
    """Checks and parses the models, so that the engine can then use them at once."""
    try:
        found = json.loads(text)
        version = ProfileVersion(*found["profile_version"])
        models = Models(dict(found["models"]), int(found["peak_epoch"]), version)
        features = {
            "memory": memory.FEATURES,
            "profile": classifier.feature_names(version.classes),
            "runtime": runtime.FEATURE_NAMES,
        }
        for name, trees in models.texts.items():
            if trees is not None:
                parse_trees(trees, features[name])
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise JobfitError(f"the trained models are corrupt: {error!r}") from None
    return models


def use_models(predictor: Predictor, text: str, now: float) -> None:
    """Not one that was trained on peaks or profiles that are no longer in use."""
    models = preload(text)
    uses = {
        "memory": (predictor.use_memory_trees, models.peak_epoch == predictor.state.peak_epoch),
        "profile": (predictor.profiler.use_trees, models.profile_version == predictor.profiler.version),
        "runtime": (predictor.runtime.use_model, True),
    }
    for name, (use, is_current) in uses.items():
        if is_current and (trees := models.texts.get(name)):
            use(trees)
            predictor.state.trained_time = now
