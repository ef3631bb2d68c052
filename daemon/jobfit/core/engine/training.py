"""Retraining, which runs in another process: rows go out, and models come back as text."""

import json
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from jobfit.core.memory import outlook
from jobfit.core.memory.training import train_memory
from jobfit.core.profile.built_in import PROFILES
from jobfit.core.profile.model import feature_names, train_profile
from jobfit.core.recent import Rows, pack
from jobfit.core.runtime.features import FEATURE_NAMES
from jobfit.core.runtime.training import RuntimeTraining, train_runtime
from jobfit.core.trees import parse_trees
from jobfit.errors import JobfitError

FEWEST_NEW_RUNS = 100
_KEPT_ROWS = 12_000
_NEW_ROWS_PER_HELD_OUT = 3
_MOST_HELD_OUT = 400


@dataclass(frozen=True, slots=True)
class Lesson:
    rows: Rows
    held_out: int  # The latest rows, which the model in use has not seen, and on which the two are compared.
    current: str | None


@dataclass(slots=True)
class Course:
    """One model's training rows, and the model in use."""

    rows: Rows
    new_rows: int = 0
    model: str | None = None

    @staticmethod
    def of(row_width: int) -> "Course":
        return Course(Rows(row_width, _KEPT_ROWS))

    def add(self, features: bytes, *outcome: float) -> None:
        self.rows.append_packed(features + pack(outcome))
        self.new_rows += 1

    def lesson(self, fewest_rows: int) -> Lesson | None:
        if len(self.rows) < fewest_rows or self.new_rows < FEWEST_NEW_RUNS // 2:
            return None
        held_out = min(self.new_rows // _NEW_ROWS_PER_HELD_OUT, _MOST_HELD_OUT)
        self.new_rows = 0
        return Lesson(self.rows.copy(), held_out, self.model)


class Edition(NamedTuple):
    """Tells which set of profiles a model is for."""

    checksum: int = 0
    classes: int = len(PROFILES)


@dataclass(frozen=True, slots=True)
class Retrain:
    """An action: pass it to `train`, and tell the engine the result in a Trained event. It may be dropped."""

    memory: Lesson | None
    profile: Lesson | None
    runtime: RuntimeTraining | None
    peak_epoch: int
    edition: Edition


@dataclass(frozen=True, slots=True)
class Models:
    # By name, those that were trained. None for one that did worse than the old.
    texts: dict[str, str | None]
    peak_epoch: int
    edition: Edition


def train(retrain: Retrain) -> str | None:
    texts = {}
    if lesson := retrain.memory:
        texts["memory"] = train_memory(lesson.rows.array(), lesson.held_out, lesson.current)
    if lesson := retrain.profile:
        texts["profile"] = train_profile(lesson.rows.array(), lesson.held_out, lesson.current)
    if retrain.runtime:
        texts["runtime"] = train_runtime(retrain.runtime)
    found = {"models": texts, "peak_epoch": retrain.peak_epoch, "edition": retrain.edition}
    return json.dumps(found) if texts else None


@lru_cache(maxsize=2)
def preload(models: str) -> Models:
    """Checks and parses the models, so that the engine can then take them up at once."""
    try:
        found = json.loads(models)
        parsed = Models(dict(found["models"]), int(found["peak_epoch"]), Edition(*found.get("edition", ())))
        features = {
            "memory": outlook.FEATURES,
            "profile": feature_names(parsed.edition.classes),
            "runtime": FEATURE_NAMES,
        }
        for name, text in parsed.texts.items():
            if text is not None:
                parse_trees(text, features[name])
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise JobfitError(f"the trained models are corrupt: {error!r}") from None
    return parsed
