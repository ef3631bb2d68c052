"""How long will this job run? A model corrects the recent runtimes of the job's closest kin.

Runtimes span six orders of magnitude, so all of them are handled as logarithms.
"""

import math
from dataclasses import dataclass, field
from typing import Any, Self

from jobfit.prediction.family import Kinship
from jobfit.prediction.recent import Recent, Rows
from jobfit.prediction.trees import Trees, fit_trees, parse_trees
from jobfit.records.request import Request
from jobfit.records.run import Run

_CIRCLES = ("family", "request", "name", "user")
_CIRCLE_FEATURES = ("median", "last", "second_last", "least", "most", "age", "count")
FEATURE_NAMES = (
    "usual",
    "headroom",
    "limit",
    "cpus",
    *(f"{circle}_{feature}" for circle in _CIRCLES for feature in _CIRCLE_FEATURES),
)
_NO_CIRCLE = (math.nan,) * len(_CIRCLE_FEATURES)
_KEPT_RUNS = 7
_KEPT_CIRCLES = 100_000
_KEPT_ROWS = 20_000
_FEWEST_ROWS = 200
_QUANTILE = 0.5
_PARAMS = {"objective": "quantile", "alpha": _QUANTILE, "num_leaves": 15, "learning_rate": 0.2, "max_bin": 63}
_ROUNDS = 40


@dataclass(slots=True)
class _Circle:
    runtimes: list[float] = field(default_factory=list)
    last_end_time: float = 0
    count: int = 0


@dataclass(frozen=True, slots=True)
class RuntimeTraining:
    rows: Rows  # The features, then the runtime over the usual one.
    model: str | None


def _log(seconds: float) -> float:
    return math.log(seconds) if seconds > 1 else 0.0


class RuntimePredictor:
    def __init__(self) -> None:
        self._circles: Recent[_Circle] = Recent(_KEPT_CIRCLES)
        self._rows = Rows(len(FEATURE_NAMES) + 1, _KEPT_ROWS)
        self._model: str | None = None
        self._trees: Trees | None = None

    def features(self, request: Request, kin: Kinship, now: float) -> tuple[float, ...]:
        get = self._circles.get
        circles = (get(kin.family) or get(kin.shape), get(kin.request), get(kin.name), get(kin.user))
        closest = circles[0] or circles[2] or circles[1] or circles[3]
        if closest is None:
            return (math.nan,) * len(FEATURE_NAMES)
        limit = _log(request.time_limit_seconds) if request.time_limit_seconds else math.nan
        usual = min(sorted(closest.runtimes)[len(closest.runtimes) // 2], limit)
        row = [usual, limit - usual, limit, request.cpus]
        for circle in circles:
            if circle is None:
                row += _NO_CIRCLE
                continue
            runtimes = circle.runtimes
            ordered = sorted(runtimes)
            row += (
                ordered[len(ordered) // 2] - usual,
                runtimes[-1] - usual,
                runtimes[-2:][0] - usual,
                ordered[0] - usual,
                ordered[-1] - usual,
                now - circle.last_end_time,
                circle.count,
            )
        return tuple(row)

    def estimate(self, request: Request, features: tuple[float, ...]) -> int | None:
        usual = features[0]
        if math.isnan(usual):
            return None
        seconds = math.exp(usual + (self._trees.predict_one(features) if self._trees else 0))
        return max(1, round(min(seconds, request.time_limit_seconds or math.inf)))

    def submitted(self, request: Request, kin: Kinship, now: float) -> None:
        pass

    def ended(self, request: Request, kin: Kinship, run: Run, features: tuple[float, ...] | None) -> None:
        if run.elapsed_seconds is None or "elapsed_seconds" in run.doubted:
            return
        runtime = _log(min(run.elapsed_seconds, request.time_limit_seconds or math.inf))
        if features is not None and not math.isnan(features[0]):
            self._rows.append((*features, runtime - features[0]))
        for key in dict.fromkeys(kin):
            circle = self._circles.touch(key, _Circle)
            circle.runtimes = [*circle.runtimes[1 - _KEPT_RUNS :], runtime]
            circle.last_end_time = run.end_time or circle.last_end_time
            circle.count += 1

    def training_set(self) -> RuntimeTraining | None:
        return RuntimeTraining(self._rows.copy(), self._model) if len(self._rows) >= _FEWEST_ROWS else None

    def use_model(self, model: str) -> None:
        self._trees = parse_trees(model, FEATURE_NAMES)
        self._model = model

    def dump(self) -> dict[str, Any]:
        circles = [[key, c.runtimes, c.last_end_time, c.count] for key, c in self._circles.entries.items()]
        return {"circles": circles, "rows": self._rows.dump(), "model": self._model}

    @classmethod
    def load(cls, state: dict[str, Any]) -> Self:
        predictor = cls()
        for key, *values in state["circles"]:
            predictor._circles.put(key, _Circle(*values))
        predictor._rows.load(state["rows"])
        if state["model"] is not None:
            predictor.use_model(state["model"])
        return predictor


def train_runtime(training: RuntimeTraining) -> str | None:
    """A new model, or None if it is worse than the present one on the latest jobs, which neither has seen."""
    table = training.rows.array()
    rows, labels = table[:, :-1], table[:, -1]
    held = min(500, len(rows) // 8)
    model = fit_trees(rows[:-held], labels[:-held], FEATURE_NAMES, _PARAMS, _ROUNDS)

    def loss(candidate: str | None) -> float:
        scores = parse_trees(candidate, FEATURE_NAMES).predict_many(rows[-held:]) if candidate else 0
        return float(abs(labels[-held:] - scores).mean())

    return model if loss(model) <= loss(training.model) else None


def preload_runtime(model: str) -> None:
    parse_trees(model, FEATURE_NAMES)
