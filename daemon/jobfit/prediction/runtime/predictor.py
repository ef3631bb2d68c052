"""How long will this job run? A model corrects the median runtime of the job's closest kin.

Runtimes span six orders of magnitude, so all of them are handled as logarithms.
"""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from jobfit.prediction.family import Kinship
from jobfit.prediction.recent import Recent, Rows
from jobfit.prediction.trees import Trees, fit_trees, parse_trees
from jobfit.records.request import Request, Trait
from jobfit.records.run import Run
from jobfit.units import DAY

_CIRCLE_FEATURES = ("median", "mean", "last", "least", "most", "age", "count")
_WIDTH_FEATURES = ("width_median", "width_last", "width_count")
# Someone who has just changed a request, or submits one job at a time, is often trying things out.
_SUBMIT_FEATURES = ("submit_gap", "limit_change", "cpus_change", "cpus_over_usual", "streak", "user_open")
FEATURE_NAMES = (
    *("usual", "headroom", "limit", "cpus", "time_of_day", "time_of_week"),
    *("user_last_headroom", "user_mean_headroom", "user_brief_share"),
    *(f"{circle}_{name}" for circle in ("family", "name", "limit", "user") for name in _CIRCLE_FEATURES),
    *_WIDTH_FEATURES,
    *_SUBMIT_FEATURES,
    *("family_open", "family_brief_share", "user_last_but_one", "cluster_brief_share"),
)
_FAMILY_LEAST, _FAMILY_MOST, _FAMILY_COUNT, _NAME_COUNT = map(
    FEATURE_NAMES.index, ("family_least", "family_most", "family_count", "name_count")
)
_UNKNOWN_JOB = (math.nan,) * len(FEATURE_NAMES)
_UNKNOWN_CIRCLE = (math.nan,) * len(_CIRCLE_FEATURES)

_KEPT_RUNS = 7
_KEPT_CIRCLES = 60_000
_KEPT_ROWS = 20_000
_FEWEST_ROWS = 200
# With this many runs of its family known, an estimate is no longer than their longest. Only a steady
# family also sets a floor: any other may well have a run that fails at once.
_BOUNDING_RUNS = 3
_STEADY = math.log(1.25)
_BRIEF = math.log(100)
# A run that ended this long before its kin's latest is old history, imported late.
_LATE_SECONDS = 7 * DAY
_CLUSTER_RUNS = 50
# A job that is cancelled while it waits is never seen to end, so a count of open jobs lapses.
_OPEN_SECONDS = 14 * DAY
_MOST_HELD_OUT_ROWS = 500
# On so few jobs a fresh model often loses by this much through chance, and a stale one costs more.
_CHANCE_FACTOR = 1.05
# Jobs that agree in these were submitted in one burst, with nothing learned in between.
_BURST_COLUMNS = [FEATURE_NAMES.index(name) for name in ("usual", "limit", "user_count")]

# Below the median: a short job that is overestimated misses every gap, while a long one that is
# underestimated only runs on to its limit. Where runtimes are steady, the two hardly differ.
_QUANTILE = 0.3
_ROUNDS = 40
_PARAMS = {
    "objective": "quantile",
    "alpha": _QUANTILE,
    "num_leaves": 15,
    "learning_rate": 0.15,
    "min_data_in_leaf": 60,
    "feature_fraction": 0.6,
    "max_bin": 63,
}


class _Circle(NamedTuple):
    """The latest runs of a group of one user's jobs. Means fade, and headroom is limit over runtime."""

    runtimes: tuple[float, ...]
    median: float
    mean: float
    least: float
    most: float
    end_time: float
    runs: int
    last_headroom: float
    mean_headroom: float
    brief_share: float

    def after(self, runtime: float, headroom: float, end_time: float) -> "_Circle":
        runtimes = (*self.runtimes[1 - _KEPT_RUNS :], runtime)
        ordered = sorted(runtimes)
        mean_headroom = headroom if math.isnan(self.mean_headroom) else self.mean_headroom
        return _Circle(
            runtimes,
            ordered[len(ordered) // 2],
            0.7 * self.mean + 0.3 * runtime if self.runs else runtime,
            ordered[0],
            ordered[-1],
            end_time,
            self.runs + 1,
            headroom,
            mean_headroom if math.isnan(headroom) else 0.9 * mean_headroom + 0.1 * headroom,
            0.8 * self.brief_share + 0.2 * (runtime < _BRIEF),
        )


_EMPTY = _Circle((), 0, 0, 0, 0, -math.inf, 0, math.nan, math.nan, 0)


class _Submits(NamedTuple):
    """The latest submission of a user, or of a name and request. CPUs and limit are logarithms."""

    time: float
    open_jobs: int
    limit: float = 0
    cpus: float = 0
    usual_cpus: float = 0
    shape: str = ""
    streak: int = 0  # Submissions of this shape just before it.

    def open_at(self, now: float) -> int:
        return self.open_jobs if abs(now - self.time) < _OPEN_SECONDS else 0

    def streak_of(self, kin: Kinship) -> int:
        return self.streak + 1 if self.shape == kin.shape else 0


@dataclass(frozen=True, slots=True)
class RuntimeTraining:
    rows: Rows  # The features, then the runtime over the usual one.
    model: str | None


def _log(seconds: float) -> float:
    return math.log(seconds) if seconds > 1 else 0.0


def _limit(request: Request) -> float:
    return _log(request.time_limit_seconds) if request.time_limit_seconds else math.nan


def _limit_key(request: Request, kin: Kinship) -> str:
    return f"{kin.user}|{request.time_limit_seconds}s"


def _width_key(request: Request, kin: Kinship) -> str:
    return f"{kin.user}|{request.cpus}c"


class RuntimePredictor:
    def __init__(self) -> None:
        self._circles: Recent[_Circle] = Recent(_KEPT_CIRCLES)
        self._submits: Recent[_Submits] = Recent(_KEPT_CIRCLES)
        self._brief_share = 0.0
        self._rows = Rows(len(FEATURE_NAMES) + 1, _KEPT_ROWS)
        self._submit_time = math.inf
        self._model: str | None = None
        self._trees: Trees | None = None

    def features(self, request: Request, kin: Kinship, now: float) -> tuple[float, ...]:
        get = self._circles.entries.get
        user = get(kin.user)
        if user is None:
            return _UNKNOWN_JOB
        family, name, alike = get(kin.family) or get(kin.shape), get(kin.name), get(_limit_key(request, kin))
        limit, usual = _limit(request), (family or name or alike or user).median
        if usual > limit:
            usual = limit
        row = [usual, limit - usual, limit, request.cpus, now % DAY, now % (7 * DAY)]
        row += (user.last_headroom, user.mean_headroom, user.brief_share)
        for circle in (family, name, alike, user):
            if circle is None:
                row += _UNKNOWN_CIRCLE
            else:
                runtimes, median, mean, least, most, end_time, runs, _, _, _ = circle
                row += (median - usual, mean - usual, runtimes[-1] - usual, least - usual, most - usual)
                row += (now - end_time, runs)
        if wide := get(_width_key(request, kin)):
            row += (wide.median - usual, wide.runtimes[-1] - usual, wide.runs)
        else:
            row += (math.nan,) * len(_WIDTH_FEATURES)
        if last := self._submits.entries.get(kin.user):
            cpus = _log(request.cpus)
            row += (now - last.time, limit - last.limit, cpus - last.cpus, cpus - last.usual_cpus)
            row += (last.streak_of(kin), last.open_at(now))
        else:
            row += (math.nan,) * len(_SUBMIT_FEATURES)
        siblings = self._submits.entries.get(kin.shape)
        row += (siblings.open_at(now) if siblings else 0, family.brief_share if family else math.nan)
        row += (user.runtimes[-2] - usual if user.runs > 1 else math.nan, self._brief_share)
        return tuple(row)

    def estimate(self, request: Request, features: tuple[float, ...]) -> int | None:
        """Never above the limit. It takes an ended job of this name, or a model and one of this user's."""
        usual = features[0]
        # One step of a workflow says nothing of the next, which is another program.
        needs_name = self._trees is None or Trait.WORKFLOW in request.traits
        if math.isnan(usual) or (needs_name and math.isnan(features[_NAME_COUNT])):
            return None
        correction = self._trees.predict_one(features) if self._trees else 0.0
        if features[_FAMILY_COUNT] >= _BOUNDING_RUNS:
            least, most = features[_FAMILY_LEAST], features[_FAMILY_MOST]
            correction = min(max(correction, least) if most - least < _STEADY else correction, most)
        return max(1, round(min(math.exp(usual + correction), request.time_limit_seconds or math.inf)))

    def submitted(self, request: Request, kin: Kinship, now: float) -> None:
        self._submit_time = now
        tasks, cpus = request.array_tasks or 1, _log(request.cpus)
        last = self._submits.get(kin.user) or _Submits(now, 0, usual_cpus=cpus)
        usual_cpus = 0.9 * last.usual_cpus + 0.1 * cpus
        latest = _Submits(
            now, last.open_at(now) + tasks, _limit(request), cpus, usual_cpus, kin.shape, last.streak_of(kin)
        )
        self._submits.put(kin.user, latest)
        siblings = self._submits.get(kin.shape)
        self._submits.put(kin.shape, _Submits(now, (siblings.open_at(now) if siblings else 0) + tasks))

    def ended(self, request: Request, kin: Kinship, run: Run, features: tuple[float, ...] | None) -> None:
        """`features` are as they stood at submit."""
        for key in (kin.user, kin.shape):
            if (submits := self._submits.entries.get(key)) and submits.open_jobs:
                self._submits.entries[key] = _Submits(submits.time, submits.open_jobs - 1, *submits[2:])
        if run.elapsed_seconds is None or "elapsed_seconds" in run.doubted:
            return
        runtime = _log(min(run.elapsed_seconds, request.time_limit_seconds or math.inf))
        headroom = _limit(request) - runtime
        end_time = (run.start_time or 0) + run.elapsed_seconds if run.end_time is None else run.end_time
        is_late = False
        keys = (kin.family, kin.shape, kin.name, _limit_key(request, kin), _width_key(request, kin), kin.user)
        for key in dict.fromkeys(keys):
            circle = self._circles.get(key) or _EMPTY
            # A time from a clock that had jumped ahead must not make all that follows look old.
            if end_time + _LATE_SECONDS < min(circle.end_time, self._submit_time):
                is_late = True
            else:
                self._circles.put(key, circle.after(runtime, headroom, end_time))
        if is_late:
            return
        self._brief_share += ((runtime < _BRIEF) - self._brief_share) / _CLUSTER_RUNS
        if features is not None and not math.isnan(features[0]):
            self._rows.append((*features, runtime - features[0]))

    def training_set(self) -> RuntimeTraining | None:
        return RuntimeTraining(self._rows.copy(), self._model) if len(self._rows) >= _FEWEST_ROWS else None

    def use_model(self, model: str) -> None:
        self._trees = parse_trees(model, FEATURE_NAMES)
        self._model = model

    def dump(self) -> dict[str, Any]:
        return {
            "circles": dict(self._circles.entries),
            "submits": dict(self._submits.entries),
            "brief_share": self._brief_share,
            "rows": self._rows.dump(),
            "submit_time": self._submit_time,
            "model": self._model,
        }

    @classmethod
    def load(cls, state: dict[str, Any]) -> Self:
        predictor = cls()
        for key, (runtimes, *rest) in state["circles"].items():
            predictor._circles.put(key, _Circle(tuple(runtimes), *rest))
        for key, submits in state["submits"].items():
            predictor._submits.put(key, _Submits(*submits))
        predictor._brief_share = state["brief_share"]
        predictor._rows.load(state["rows"])
        predictor._submit_time = state["submit_time"]
        if state["model"] is not None:
            predictor.use_model(state["model"])
        return predictor


def train_runtime(training: RuntimeTraining) -> str | None:
    """A new model, or None if on the latest jobs it is clearly worse than the present one, or than none."""
    table = training.rows.array()
    rows, labels = table[:, :-1], table[:, -1]
    held = min(_MOST_HELD_OUT_ROWS, len(rows) // 8)
    weights = _burst_weights(rows)
    model = fit_trees(rows[:-held], labels[:-held], FEATURE_NAMES, _PARAMS, _ROUNDS, weights[:-held])
    latest = rows[-held:]
    least, most = latest[:, _FAMILY_LEAST], latest[:, _FAMILY_MOST]
    least = np.where(most - least < _STEADY, least, -np.inf)
    is_bounded = latest[:, _FAMILY_COUNT] >= _BOUNDING_RUNS

    def loss(candidate: str | None) -> float:
        scores = parse_trees(candidate, FEATURE_NAMES).predict_many(latest) if candidate else np.zeros(held)
        bounded = np.clip(scores, least, most)
        errors = labels[-held:] - np.where(is_bounded, bounded, scores)
        return float(weights[-held:] @ np.maximum(_QUANTILE * errors, (_QUANTILE - 1) * errors))

    if loss(model) > loss(training.model) * (_CHANCE_FACTOR if training.model else 1):
        return None
    # The latest jobs say most about the next, so the model that is used has seen them.
    return fit_trees(rows, labels, FEATURE_NAMES, _PARAMS, _ROUNDS, weights)


def _burst_weights(rows: NDArray[np.float32]) -> NDArray[np.float64]:
    """A hundred siblings that were decided alike and ran alike teach about as much as ten jobs apart."""
    keys = np.ascontiguousarray(rows[:, _BURST_COLUMNS])
    _, bursts, sizes = np.unique(
        keys.view(f"V{keys.strides[0]}").ravel(), return_inverse=True, return_counts=True
    )
    return 1 / np.sqrt(sizes[bursts], dtype=np.float64)


def preload_runtime(model: str) -> None:
    parse_trees(model, FEATURE_NAMES)
