"""Retraining, which runs in another process: rows go out, and models come back as text."""

import json
from dataclasses import dataclass
from functools import lru_cache

from jobfit.errors import JobfitError
from jobfit.prediction import memory, profile
from jobfit.prediction.memory_training import train_memory
from jobfit.prediction.recent import Rows
from jobfit.prediction.runtime import RuntimeTraining, preload_runtime, train_runtime
from jobfit.prediction.trees import parse_trees


@dataclass(frozen=True, slots=True)
class Lesson:
    rows: Rows
    held_out: int  # The latest rows, which the model in use has not seen, and on which the two are compared.
    current: str | None


@dataclass(frozen=True, slots=True)
class Retrain:
    """An action: pass it to `train`, and tell the engine the result in a Trained event. It may be dropped."""

    memory: Lesson | None
    profile: Lesson | None
    runtime: RuntimeTraining | None
    peak_epoch: int


@dataclass(frozen=True, slots=True)
class Models:
    texts: dict[
        str, str | None
    ]  # By name, those that were trained. None for one that did worse than the old.
    peak_epoch: int


def train(retrain: Retrain) -> str | None:
    texts = {}
    for name, lesson, fit in (
        ("memory", retrain.memory, train_memory),
        ("profile", retrain.profile, profile.train_profile),
    ):
        if lesson:
            texts[name] = fit(lesson.rows.array(), lesson.held_out, lesson.current)
    if retrain.runtime:
        texts["runtime"] = train_runtime(retrain.runtime)
    return json.dumps({"models": texts, "peak_epoch": retrain.peak_epoch}) if texts else None


@lru_cache(maxsize=2)
def preload(models: str) -> Models:
    """Checks and parses the models, so that the engine can then take them up at once."""
    try:
        found = json.loads(models)
        parsed = Models(dict(found["models"]), int(found["peak_epoch"]))
        for name, text in parsed.texts.items():
            if text is None:
                continue
            if name == "runtime":
                preload_runtime(text)
            else:
                parse_trees(text, {"memory": memory.FEATURES, "profile": profile.FEATURES}[name])
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise JobfitError(f"the trained models are corrupt: {error!r}") from None
    return parsed
