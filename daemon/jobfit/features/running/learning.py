"""Predicting zombies from the start of a job, once a site has outcomes.

After Arcara's thesis on the zombie jobs of INFN-CNAF. Its model failed a month on, so this one counts only
while its precision on fresh outcomes is no worse than the rule's.
"""

import json
import math
import zlib
from dataclasses import asdict, dataclass, field
from typing import NamedTuple, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from jobfit.arrays import Floats, Mask
from jobfit.core.records.run import State
from jobfit.features.running.usage import Usage
from jobfit.trees import fit_trees, parse_trees

STEPS = 4
_COUNTERS = ("cpu_seconds", "io_bytes")
_GAUGES = ("memory_bytes", "swap_bytes", "disk_bytes", "gpu_utilization")
CHANNELS = (*_COUNTERS, *_GAUGES)
FEATURES = (
    *(f"{channel}_{step}" for channel in CHANNELS for step in range(STEPS)),
    *("cpu_last_to_best", "memory_last_growth", "cpus", "group"),
)
Rows = NDArray[np.float32]

STOPPED_STATES = [str(State.TIMEOUT), str(State.CANCELLED), str(State.DEADLINE)]
MIN_ZOMBIES = 30
_HELD_OUT_SHARE = 0.3
_HEALTHY_FOR_A_ZOMBIE = 30
_PARAMS = {
    "objective": "binary",
    "learning_rate": 0.08,
    "max_depth": 4,
    "num_leaves": 12,
    "min_data_in_leaf": 5,
    "lambda_l2": 1,
}
_ROUNDS = 80
# Precision is that of the latest flags, so a collapse shows after a few wrong ones.
_FRESH_FLAGS = 50
_MIN_FLAGS = 10
_EVERY_GROUP = ""
_GROUP_CODES = 4096
# The F-score's beta, squared: a false flag costs more than a miss.
_RECALL_WEIGHT = 0.5**2
_PARTS_OF_A_FILE = 10


def window_features(usage: Usage, seconds: float, *, from_start: bool = True) -> tuple[Rows, Mask]:
    """A row for each job, of its first or last seconds, and whether its samples cover those."""
    first, last = usage.elapsed[usage.first], usage.elapsed[usage.last]
    start = np.zeros(len(first)) if from_start else np.maximum(last - seconds, 0)
    indices = np.stack([usage.at(start + seconds * step / STEPS) for step in range(STEPS + 1)], axis=1)
    spans = np.diff(usage.elapsed[indices])
    spans[spans <= 0] = np.nan
    unknown = np.full(spans.shape, np.nan)
    rates = [
        np.diff(usage.filled(name)[indices]) / spans if usage.has(name) else unknown for name in _COUNTERS
    ]
    levels = [usage.filled(name)[indices[:, 1:]] if usage.has(name) else unknown for name in _GAUGES]
    cores, memory = rates[0], levels[0]
    groups = [zlib.crc32((group or "").encode()) % _GROUP_CODES for group in usage.jobs["group"]]
    rows = np.column_stack(
        [
            *(np.maximum(rate, 0) for rate in rates),
            *levels,
            np.maximum(cores[:, -1], 0) / np.fmax(np.fmax.reduce(cores, axis=1), 1e-3),
            (memory[:, -1] - memory[:, -2]) / np.fmax(memory[:, -1], 1),
            usage.jobs["cpus"].to_numpy(),
            groups,
        ]
    )
    return rows.astype(np.float32), (first < start + seconds / STEPS) & (last >= start + seconds)


def was_zombie() -> pl.Expr:
    """Of a judged job with a final state: it timed out or was removed after going flat."""
    return pl.col("state").is_in(STOPPED_STATES) & pl.col("went_flat")


@dataclass(frozen=True, slots=True)
class Outcomes:
    """Finished jobs whose start was sampled, in the order in which they ended."""

    rows: Rows
    groups: NDArray[np.str_]
    is_zombie: Mask
    rule_flagged: Mask  # At any time in its life.

    def __getitem__(self, which: slice | Mask) -> "Outcomes":
        return Outcomes(self.rows[which], self.groups[which], self.is_zombie[which], self.rule_flagged[which])


@dataclass(frozen=True, slots=True)
class Model:
    """Trees and a threshold for all jobs, and for each group that has enough zombies of its own."""

    trees: dict[str, str]
    thresholds: dict[str, float]

    def margins(self, rows: Rows, groups: NDArray[np.str_]) -> Floats:
        """A job is flagged from 0 up."""
        margins = np.zeros(len(rows))
        keys = np.where(np.isin(groups, list(self.trees)), groups, _EVERY_GROUP)
        for key in np.unique(keys):
            scores = parse_trees(self.trees[key], FEATURES).predict_many(rows[keys == key])
            margins[keys == key] = scores - self.thresholds[key]
        return margins


@dataclass(slots=True)
class Learner:
    """The model, and for the latest flags of it and of the rule, whether each was right."""

    model: Model | None = None
    hits: dict[str, list[bool]] = field(default_factory=lambda: {"model": [], "rule": []})
    zombies_since_training: int = 0
    misses_since_training: int = 0

    def precision(self, method: str) -> float | None:
        hits = self.hits[method]
        return sum(hits) / len(hits) if len(hits) >= _MIN_FLAGS else None

    @property
    def model_leads(self) -> bool:
        model, rule = self.precision("model"), self.precision("rule")
        return self.model is not None and model is not None and rule is not None and model >= rule

    def note(self, fresh: Outcomes) -> None:
        """Outcomes that the model was not trained on."""
        flags = {"rule": fresh.rule_flagged}
        if self.model:
            flags["model"] = self.model.margins(fresh.rows, fresh.groups) >= 0
            self.misses_since_training += int((flags["model"] & ~fresh.is_zombie).sum())
        for method, flagged in flags.items():
            self.hits[method] = (self.hits[method] + fresh.is_zombie[flagged].tolist())[-_FRESH_FLAGS:]
        self.zombies_since_training += int(fresh.is_zombie.sum())

    @property
    def is_due(self) -> bool:
        return self.zombies_since_training + self.misses_since_training >= _MIN_FLAGS

    def retrain(self, outcomes: Outcomes) -> None:
        """The record stays: a new model must win its place back on outcomes that come after it."""
        self.model = train(outcomes) or self.model
        self.zombies_since_training = self.misses_since_training = 0

    def as_text(self) -> str:
        return json.dumps({**asdict(self), "features": FEATURES})

    @classmethod
    def of_text(cls, text: str | None) -> Self:
        """One that was saved with other features starts afresh."""
        saved = json.loads(text or "{}")
        if saved.pop("features", None) != list(FEATURES):
            return cls()
        return cls(**{**saved, "model": saved["model"] and Model(**saved["model"])})


class Quality(NamedTuple):
    threshold: float
    f_score: float


def train(outcomes: Outcomes, *, by_group: bool = True) -> Model | None:
    """None while there are too few zombies. A group keeps trees of its own only if they do better on it."""
    if outcomes.is_zombie.sum() < MIN_ZOMBIES:
        return None
    earlier, later = _split(outcomes)
    common = _fit(earlier)
    if common is None:
        return None
    # A threshold is set where zombies are as rare as they really are.
    trees, thresholds = {_EVERY_GROUP: common}, {_EVERY_GROUP: _quality(common, later).threshold}
    names, counts = np.unique(outcomes.groups[outcomes.is_zombie], return_counts=True)
    for group in names[(counts >= MIN_ZOMBIES) & (names != _EVERY_GROUP) & by_group].tolist():
        earlier, later = _split(outcomes[outcomes.groups == group])
        own = _fit(earlier)
        if own and _quality(own, later).f_score > _quality(common, later).f_score:
            trees[group], thresholds[group] = own, _quality(own, later).threshold
    return Model(trees, thresholds)


def _split(outcomes: Outcomes) -> tuple[Outcomes, Outcomes]:
    zombies = np.flatnonzero(outcomes.is_zombie)
    split = zombies[int(len(zombies) * (1 - _HELD_OUT_SHARE))]
    return outcomes[:split], outcomes[split:]


def _fit(earlier: Outcomes) -> str | None:
    # The rare class: healthy jobs are thinned at random, and zombies weighted up.
    ratio = (~earlier.is_zombie).sum() / earlier.is_zombie.sum()
    if not ratio:
        return None
    is_drawn = np.random.default_rng(0).random(len(earlier.rows)) < _HEALTHY_FOR_A_ZOMBIE / ratio
    drawn = earlier[earlier.is_zombie | is_drawn]
    weights = np.where(drawn.is_zombie, np.sqrt(min(ratio, _HEALTHY_FOR_A_ZOMBIE)), 1)
    return fit_trees(drawn.rows, drawn.is_zombie.astype(np.float32), FEATURES, _PARAMS, _ROUNDS, weights)


def _quality(trees: str, held_out: Outcomes) -> Quality:
    return best_threshold(parse_trees(trees, FEATURES).predict_many(held_out.rows), held_out.is_zombie)


def best_threshold(scores: Floats, is_zombie: Mask) -> Quality:
    """By the F-score in which precision counts twice as much as recall."""
    levels, level_of = np.unique(-scores, return_inverse=True)
    hits, flags = np.cumsum(np.bincount(level_of, is_zombie)), np.cumsum(np.bincount(level_of))
    f_scores = (1 + _RECALL_WEIGHT) * hits / (_RECALL_WEIGHT * is_zombie.sum() + flags)
    best = int(f_scores.argmax())
    return Quality(-float(levels[best : best + 2].mean()), float(f_scores[best]))


def learn_in_order(outcomes: Outcomes) -> Learner:
    """As a daemon would have, had it been told these outcomes a part at a time."""
    learner = Learner()
    size = math.ceil(len(outcomes.rows) / _PARTS_OF_A_FILE)
    for start in range(0, len(outcomes.rows), size or 1):
        learner.note(outcomes[start : start + size])
        if learner.is_due:
            learner.retrain(outcomes[: start + size])
    return learner
