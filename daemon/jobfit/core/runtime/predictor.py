"""A model corrects the median runtime of the job's closest kin. Runtimes and limits are logarithms."""

import json
import math
from typing import Self

from jobfit.core.family import Kinship
from jobfit.core.recent import Recent, Rows
from jobfit.core.records.request import Request, Trait
from jobfit.core.records.run import Run
from jobfit.core.runtime.features import (
    BOUNDING_RUNS,
    BRIEF_RUNTIME,
    CIRCLE_FEATURES,
    FAMILY_COUNT,
    FAMILY_LEAST,
    FAMILY_MOST,
    FEATURE_NAMES,
    NAME_COUNT,
    STEADY_RANGE,
    SUBMIT_FEATURES,
    USUAL,
    WIDTH_FEATURES,
    LatestRuns,
    LatestSubmission,
)
from jobfit.core.runtime.training import FEWEST_ROWS, RuntimeTraining
from jobfit.core.trees import Trees, parse_trees
from jobfit.units import DAY

_UNKNOWN_JOB = (math.nan,) * len(FEATURE_NAMES)
_UNKNOWN_CIRCLE = (math.nan,) * len(CIRCLE_FEATURES)
_NO_RUNS = LatestRuns()

_KEPT_CIRCLES = 60_000
_KEPT_ROWS = 20_000
# A run that ended this long before its kin's latest is old history, imported late.
_LATE_SECONDS = 7 * DAY
_AVERAGED_CLUSTER_RUNS = 50
_CPUS_WEIGHT = 0.1  # Of the latest submission, in a user's usual CPUs.


class RuntimePredictor:
    def __init__(self) -> None:
        self._circles: Recent[LatestRuns] = Recent(_KEPT_CIRCLES)
        self._submits: Recent[LatestSubmission] = Recent(_KEPT_CIRCLES)
        self._brief_share = 0.0
        self._rows = Rows(len(FEATURE_NAMES) + 1, _KEPT_ROWS)
        self._submit_time = math.inf
        self._model: str | None = None
        self._trees: Trees | None = None

    def features(self, request: Request, kin: Kinship, now: float) -> tuple[float, ...]:
        """In the order of FEATURE_NAMES."""
        runs_of, submission_of = self._circles.entries.get, self._submits.entries.get
        user = runs_of(kin.user)
        if user is None:
            return _UNKNOWN_JOB
        family, name = runs_of(kin.family) or runs_of(kin.shape), runs_of(kin.name)
        same_limit = runs_of(_limit_key(request))
        limit, usual = _limit(request), (family or name or same_limit or user).median
        if usual > limit:
            usual = limit
        row = [usual, limit - usual, limit, request.cpus, now % DAY, now % (7 * DAY)]
        row += (user.last_headroom, user.mean_headroom, user.brief_share)
        for circle in (family, name, same_limit, user):
            if circle is None:
                row += _UNKNOWN_CIRCLE
            else:
                runtimes, median, mean, least, most, end_time, runs, _, _, _ = circle
                row += (median - usual, mean - usual, runtimes[-1] - usual, least - usual, most - usual)
                row += (now - end_time, runs)
        if same_width := runs_of(_width_key(request)):
            row += (same_width.median - usual, same_width.runtimes[-1] - usual, same_width.runs)
        else:
            row += (math.nan,) * len(WIDTH_FEATURES)
        if last := submission_of(kin.user):
            cpus = _log(request.cpus)
            row += (now - last.time, limit - last.limit, cpus - last.cpus, cpus - last.usual_cpus)
            row += (last.streak_of(kin.shape), last.open_at(now))
        else:
            row += (math.nan,) * len(SUBMIT_FEATURES)
        sibling = submission_of(kin.shape)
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
        if features[FAMILY_COUNT] >= BOUNDING_RUNS:
            least, most = features[FAMILY_LEAST], features[FAMILY_MOST]
            if most - least < STEADY_RANGE:
                correction = max(correction, least)
            correction = min(correction, most)
        return max(1, round(min(math.exp(usual + correction), request.time_limit_seconds or math.inf)))

    def submitted(self, request: Request, kin: Kinship, now: float) -> None:
        self._submit_time = now
        submits, tasks, cpus = self._submits, request.array_tasks or 1, _log(request.cpus)
        last = submits.get(kin.user) or LatestSubmission(now, 0, usual_cpus=cpus)
        usual_cpus = (1 - _CPUS_WEIGHT) * last.usual_cpus + _CPUS_WEIGHT * cpus
        open_jobs, streak = last.open_at(now) + tasks, last.streak_of(kin.shape)
        submits.put(
            kin.user, LatestSubmission(now, open_jobs, _limit(request), cpus, usual_cpus, kin.shape, streak)
        )
        sibling = submits.get(kin.shape)
        submits.put(kin.shape, LatestSubmission(now, (sibling.open_at(now) if sibling else 0) + tasks))

    def ended(self, request: Request, kin: Kinship, run: Run, features: tuple[float, ...] | None) -> None:
        """`features` are as they stood at submit."""
        for key in (kin.user, kin.shape):
            if (last := self._submits.get(key)) and last.open_jobs:
                self._submits.entries[key] = LatestSubmission(last.time, last.open_jobs - 1, *last[2:])
        elapsed_seconds = run.trusted_elapsed_seconds
        if elapsed_seconds is None:
            return
        runtime = _log(min(elapsed_seconds, request.time_limit_seconds or math.inf))
        headroom = _limit(request) - runtime
        end_time = (run.start_time or 0) + elapsed_seconds if run.end_time is None else run.end_time
        is_late = False
        keys = (kin.family, kin.shape, kin.name, _limit_key(request), _width_key(request), kin.user)
        for key in dict.fromkeys(keys):
            circle = self._circles.get(key) or _NO_RUNS
            # A time from a clock that had jumped ahead must not make all that follows look old.
            if end_time + _LATE_SECONDS < min(circle.end_time, self._submit_time):
                is_late = True
            else:
                self._circles.put(key, circle.after(runtime, headroom, end_time))
        if is_late:
            return
        self._brief_share += ((runtime < BRIEF_RUNTIME) - self._brief_share) / _AVERAGED_CLUSTER_RUNS
        if features is not None and not math.isnan(features[USUAL]):
            self._rows.append((*features, runtime - features[USUAL]))

    def training_set(self) -> RuntimeTraining | None:
        return RuntimeTraining(self._rows.copy(), self._model) if len(self._rows) >= FEWEST_ROWS else None

    def use_model(self, model: str) -> None:
        self._trees = parse_trees(model, FEATURE_NAMES)
        self._model = model

    def to_json(self) -> str:
        return json.dumps(
            {
                "circles": self._circles.entries,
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
        for key, (runtimes, *rest) in state["circles"].items():
            predictor._circles.put(key, LatestRuns(tuple(runtimes), *rest))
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
