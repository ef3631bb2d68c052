"""The runtime model: trees correct the median runtime of the most similar jobs.

Runtimes span six orders of magnitude, so they and time limits are handled as logarithms.
"""

import json
import math
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from jobfit.arrays import Floats
from jobfit.core.family import GroupKeys
from jobfit.core.recent import Recent, Rows
from jobfit.core.records.request import Request, Trait
from jobfit.core.records.run import Run
from jobfit.trees import Trees, fit_trees, parse_trees
from jobfit.units import DAY

GROUP_FEATURES = ("median", "mean", "last", "least", "most", "age", "count")
WIDTH_FEATURES = ("width_median", "width_last", "width_count")
# Someone who has just changed a request, or submits one job at a time, is often trying things out.
SUBMIT_FEATURES = ("submit_gap", "limit_change", "cpus_change", "cpus_over_usual", "streak", "user_open")
FEATURE_NAMES = (
    *("usual", "headroom", "limit", "cpus", "time_of_day", "time_of_week"),
    *("user_last_headroom", "user_mean_headroom", "user_brief_share"),
    *(f"{group}_{name}" for group in ("family", "name", "limit", "user") for name in GROUP_FEATURES),
    *WIDTH_FEATURES,
    *SUBMIT_FEATURES,
    *("family_open", "family_brief_share", "user_last_but_one", "cluster_brief_share"),
)
USUAL, FAMILY_LEAST, FAMILY_MOST, FAMILY_COUNT, NAME_COUNT = map(
    FEATURE_NAMES.index, ("usual", "family_least", "family_most", "family_count", "name_count")
)

# With this many runs of its family known, an estimate is no longer than their longest. Only a steady
# family also sets a floor: any other may well have a run that fails at once.
_BOUNDING_RUNS = 3
_STEADY_RANGE = math.log(1.25)
_BRIEF_RUNTIME = math.log(100)

_KEPT_RUNS = 7
# The weight of the latest run in each fading mean.
_RUNTIME_WEIGHT = 0.3
_HEADROOM_WEIGHT = 0.1
_BRIEF_WEIGHT = 0.2
# A job that is cancelled while it waits is never seen to end, so a count of open jobs lapses.
_OPEN_SECONDS = 14 * DAY

_UNKNOWN_JOB = (math.nan,) * len(FEATURE_NAMES)
_UNKNOWN_GROUP = (math.nan,) * len(GROUP_FEATURES)

_KEPT_GROUPS = 60_000
_KEPT_ROWS = 20_000
# A run that ended this long before its group's latest is old history, imported late.
_LATE_SECONDS = 7 * DAY
_AVERAGED_CLUSTER_RUNS = 50
_CPUS_WEIGHT = 0.1  # Of the latest submission, in a user's usual CPUs.

_MIN_ROWS = 200
_ROWS_PER_HELD_OUT = 8
_MAX_HELD_OUT = 500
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


class LatestRuns(NamedTuple):
    """Of one group of a user's jobs. Headroom is the limit over the runtime."""

    runtimes: tuple[float, ...] = ()
    median: float = 0
    mean: float = 0
    least: float = 0
    most: float = 0
    end_time: float = -math.inf
    runs: int = 0
    last_headroom: float = math.nan
    mean_headroom: float = math.nan
    brief_share: float = 0

    def after(self, runtime: float, headroom: float, end_time: float) -> "LatestRuns":
        runtimes = (*self.runtimes[1 - _KEPT_RUNS :], runtime)
        ordered = sorted(runtimes)
        mean_headroom = headroom if math.isnan(self.mean_headroom) else self.mean_headroom
        if not math.isnan(headroom):
            mean_headroom = (1 - _HEADROOM_WEIGHT) * mean_headroom + _HEADROOM_WEIGHT * headroom
        return LatestRuns(
            runtimes,
            ordered[len(ordered) // 2],
            (1 - _RUNTIME_WEIGHT) * self.mean + _RUNTIME_WEIGHT * runtime if self.runs else runtime,
            ordered[0],
            ordered[-1],
            end_time,
            self.runs + 1,
            headroom,
            mean_headroom,
            (1 - _BRIEF_WEIGHT) * self.brief_share + _BRIEF_WEIGHT * (runtime < _BRIEF_RUNTIME),
        )


_NO_RUNS = LatestRuns()


class LatestSubmission(NamedTuple):
    """Of a user, or of a name and request. CPUs and limit are logarithms."""

    time: float
    open_jobs: int
    limit: float = 0
    cpus: float = 0
    usual_cpus: float = 0
    shape: str = ""
    streak: int = 0  # Submissions of this shape just before it.

    def open_at(self, now: float) -> int:
        return self.open_jobs if abs(now - self.time) < _OPEN_SECONDS else 0

    def streak_of(self, shape: str) -> int:
        return self.streak + 1 if self.shape == shape else 0


@dataclass(frozen=True, slots=True)
class RuntimeTraining:
    rows: Rows  # The features, then the runtime over the usual one.
    model: str | None


class RuntimePredictor:
    def __init__(self) -> None:
        self._groups: Recent[LatestRuns] = Recent(_KEPT_GROUPS)
        self._submits: Recent[LatestSubmission] = Recent(_KEPT_GROUPS)
        self._brief_share = 0.0
        self._rows = Rows(len(FEATURE_NAMES) + 1, _KEPT_ROWS)
        self._submit_time = math.inf
        self._model: str | None = None
        self._trees: Trees | None = None

    def features(self, request: Request, keys: GroupKeys, now: float) -> tuple[float, ...]:
        """In the order of FEATURE_NAMES."""
        runs_of, submission_of = self._groups.entries.get, self._submits.entries.get
        user = runs_of(keys.user)
        if user is None:
            return _UNKNOWN_JOB
        family, name = runs_of(keys.family) or runs_of(keys.shape), runs_of(keys.name)
        same_limit = runs_of(_limit_key(request))
        limit, usual = _limit(request), (family or name or same_limit or user).median
        if usual > limit:
            usual = limit
        row = [usual, limit - usual, limit, request.cpus, now % DAY, now % (7 * DAY)]
        row += (user.last_headroom, user.mean_headroom, user.brief_share)
        for group in (family, name, same_limit, user):
            if group is None:
                row += _UNKNOWN_GROUP
            else:
                runtimes, median, mean, least, most, end_time, runs, _, _, _ = group
                row += (median - usual, mean - usual, runtimes[-1] - usual, least - usual, most - usual)
                row += (now - end_time, runs)
        if same_width := runs_of(_width_key(request)):
            row += (same_width.median - usual, same_width.runtimes[-1] - usual, same_width.runs)
        else:
            row += (math.nan,) * len(WIDTH_FEATURES)
        if last := submission_of(keys.user):
            cpus = _log(request.cpus)
            row += (now - last.time, limit - last.limit, cpus - last.cpus, cpus - last.usual_cpus)
            row += (last.streak_of(keys.shape), last.open_at(now))
        else:
            row += (math.nan,) * len(SUBMIT_FEATURES)
        sibling = submission_of(keys.shape)
        row += (sibling.open_at(now) if sibling else 0, family.brief_share if family else math.nan)
        row += (user.runtimes[-2] - usual if user.runs > 1 else math.nan, self._brief_share)
        return tuple(row)

    def estimate(self, request: Request, features: tuple[float, ...]) -> int | None:
        """Never above the limit. It takes an ended job of this name, or a model and one of this user's."""
        usual = features[USUAL]
        if math.isnan(usual):
            return None
        # One step of a workflow says nothing of the next, which is another program.
        if math.isnan(features[NAME_COUNT]) and (self._trees is None or Trait.WORKFLOW in request.traits):
            return None
        correction = self._trees.predict_one(features) if self._trees else 0.0
        if features[FAMILY_COUNT] >= _BOUNDING_RUNS:
            least, most = features[FAMILY_LEAST], features[FAMILY_MOST]
            if most - least < _STEADY_RANGE:
                correction = max(correction, least)
            correction = min(correction, most)
        return max(1, round(min(math.exp(usual + correction), request.time_limit_seconds or math.inf)))

    def submitted(self, request: Request, keys: GroupKeys, now: float) -> None:
        self._submit_time = now
        submits, tasks, cpus = self._submits, request.array_tasks or 1, _log(request.cpus)
        last = submits.get(keys.user) or LatestSubmission(now, 0, usual_cpus=cpus)
        usual_cpus = (1 - _CPUS_WEIGHT) * last.usual_cpus + _CPUS_WEIGHT * cpus
        open_jobs, streak = last.open_at(now) + tasks, last.streak_of(keys.shape)
        submits.put(
            keys.user, LatestSubmission(now, open_jobs, _limit(request), cpus, usual_cpus, keys.shape, streak)
        )
        sibling = submits.get(keys.shape)
        submits.put(keys.shape, LatestSubmission(now, (sibling.open_at(now) if sibling else 0) + tasks))

    def ended(self, request: Request, keys: GroupKeys, run: Run, features: tuple[float, ...] | None) -> None:
        """`features` are as they stood at submit."""
        for key in (keys.user, keys.shape):
            if (last := self._submits.get(key)) and last.open_jobs:
                self._submits.entries[key] = LatestSubmission(last.time, last.open_jobs - 1, *last[2:])
        elapsed_seconds = run.trusted_elapsed_seconds
        if elapsed_seconds is None:
            return
        runtime = _log(min(elapsed_seconds, request.time_limit_seconds or math.inf))
        headroom = _limit(request) - runtime
        end_time = (run.start_time or 0) + elapsed_seconds if run.end_time is None else run.end_time
        is_late = False
        all_keys = (keys.family, keys.shape, keys.name, _limit_key(request), _width_key(request), keys.user)
        for key in dict.fromkeys(all_keys):
            group = self._groups.get(key) or _NO_RUNS
            # A time from a clock that had jumped ahead must not make all that follows look old.
            if end_time + _LATE_SECONDS < min(group.end_time, self._submit_time):
                is_late = True
            else:
                self._groups.put(key, group.after(runtime, headroom, end_time))
        if is_late:
            return
        self._brief_share += ((runtime < _BRIEF_RUNTIME) - self._brief_share) / _AVERAGED_CLUSTER_RUNS
        if features is not None and not math.isnan(features[USUAL]):
            self._rows.append((*features, runtime - features[USUAL]))

    def training_set(self) -> RuntimeTraining | None:
        return RuntimeTraining(self._rows.copy(), self._model) if len(self._rows) >= _MIN_ROWS else None

    def use_model(self, model: str) -> None:
        self._trees = parse_trees(model, FEATURE_NAMES)
        self._model = model

    def to_json(self) -> str:
        return json.dumps(
            {
                "groups": self._groups.entries,
                "submits": self._submits.entries,
                "brief_share": self._brief_share,
                "rows": self._rows.dump(),
                "submit_time": self._submit_time,
                "model": self._model,
            }
        )

    @classmethod
    def from_json(cls, text: str) -> Self:
        state, predictor = json.loads(text), cls()
        for key, (runtimes, *rest) in state["groups"].items():
            predictor._groups.put(key, LatestRuns(tuple(runtimes), *rest))
        for key, fields in state["submits"].items():
            predictor._submits.put(key, LatestSubmission(*fields))
        predictor._brief_share = state["brief_share"]
        predictor._rows.load(state["rows"])
        predictor._submit_time = state["submit_time"]
        if state["model"] is not None:
            predictor.use_model(state["model"])
        return predictor


def _log(amount: float) -> float:
    return math.log(amount) if amount > 1 else 0.0


def _limit(request: Request) -> float:
    return _log(request.time_limit_seconds) if request.time_limit_seconds else math.nan


def _limit_key(request: Request) -> str:
    return f"{request.user}|{request.time_limit_seconds}s"


def _width_key(request: Request) -> str:
    return f"{request.user}|{request.cpus}c"


def train_runtime(training: RuntimeTraining) -> str | None:
    """A new model, or None if on the latest jobs it is clearly worse than the present one, or than none."""
    table = training.rows.array()
    weights = _burst_weights(table)
    held_out = min(_MAX_HELD_OUT, len(table) // _ROWS_PER_HELD_OUT)
    model = _fit(table[:-held_out], weights[:-held_out])
    latest = table[-held_out:], weights[-held_out:]
    if _loss(model, *latest) > _loss(training.model, *latest) * (_CHANCE_FACTOR if training.model else 1):
        return None
    # The latest jobs say most about the next, so the model that is used has seen them.
    return _fit(table, weights)


def _fit(table: NDArray[np.float32], weights: Floats) -> str:
    return fit_trees(table[:, :-1], table[:, -1], FEATURE_NAMES, _PARAMS, _ROUNDS, weights)


def _loss(model: str | None, table: NDArray[np.float32], weights: Floats) -> float:
    """The quantile loss of its corrections, bounded as the predictor bounds them."""
    rows, labels = table[:, :-1], table[:, -1]
    scores = parse_trees(model, FEATURE_NAMES).predict_many(rows) if model else np.zeros(len(rows))
    least, most = rows[:, FAMILY_LEAST], rows[:, FAMILY_MOST]
    bounded = np.clip(scores, np.where(most - least < _STEADY_RANGE, least, -np.inf), most)
    errors = labels - np.where(rows[:, FAMILY_COUNT] >= _BOUNDING_RUNS, bounded, scores)
    return float(weights @ np.maximum(_QUANTILE * errors, (_QUANTILE - 1) * errors))


def _burst_weights(table: NDArray[np.float32]) -> Floats:
    """A hundred siblings that were decided alike and ran alike teach about as much as ten jobs apart."""
    keys = np.ascontiguousarray(table[:, _BURST_COLUMNS])
    # As bytes, so that one NaN equals another.
    as_bytes = keys.view(f"V{keys.strides[0]}").ravel()
    _, bursts, sizes = np.unique(as_bytes, return_inverse=True, return_counts=True)
    return 1 / np.sqrt(sizes[bursts], dtype=np.float64)
