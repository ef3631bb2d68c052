"""All that the engine has learned about jobs, the forecasts that come of it, and when to retrain."""

import math
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, field

from jobfit.engine.forecast import Forecast, forecast
from jobfit.engine.training import Lesson, Retrain, preload
from jobfit.prediction import memory, memory_training, profile
from jobfit.prediction.circles import TrackRecord
from jobfit.prediction.family import Kinship
from jobfit.prediction.memory import Moment
from jobfit.prediction.recent import Rows, pack
from jobfit.prediction.runtime import RuntimePredictor
from jobfit.prediction.trees import Trees, parse_trees
from jobfit.records.request import Request
from jobfit.records.run import Run
from jobfit.units import MINUTE

_QUIET = Moment(0, 0)
_KEPT_FORECASTS = 1000
_KEPT_ROWS = 12_000
# Retrain when the history has grown by this share, within these counts of new runs.
_GROWTH = 0.25
_FEWEST_NEW_RUNS = 100
_MOST_NEW_RUNS = 5000
_MOST_HELD_OUT = 400


@dataclass(slots=True)
class Features:
    """As they stood when a job was decided, to train on once it has ended."""

    runtime: tuple[float, ...] | None = None
    profile: bytes | None = None
    memory: bytes | None = None


@dataclass(slots=True)
class Course:
    """One model's training rows, and the model in use."""

    rows: Rows
    new_rows: int = 0
    model: str | None = None

    def add(self, features: bytes, *outcome: float) -> None:
        self.rows.append_packed(features + pack(outcome))
        self.new_rows += 1

    def lesson(self, fewest_rows: int) -> Lesson | None:
        if len(self.rows) < fewest_rows or self.new_rows < _FEWEST_NEW_RUNS // 2:
            return None
        held_out = min(self.new_rows // 3, _MOST_HELD_OUT)
        self.new_rows = 0
        return Lesson(self.rows.copy(), held_out, self.model)


def _memory_course() -> Course:
    return Course(Rows(memory_training.ROW_WIDTH, _KEPT_ROWS))


@dataclass(slots=True)
class Learned:
    """Plain data, for the snapshot."""

    record: TrackRecord = field(default_factory=TrackRecord)
    memory: Course = field(default_factory=_memory_course)
    profile: Course = field(default_factory=lambda: Course(Rows(profile.ROW_WIDTH, _KEPT_ROWS)))
    profile_lead: float = 0.0
    runs: int = 0
    runs_at_retrain: int = 0
    peaks_in_epoch: int = 0
    epoch_time: float = 0.0
    trained_time: float | None = None
    models_accepted: int = 0
    models_rejected: int = 0


class Knowledge:
    def __init__(self, learned: Learned, runtime: RuntimePredictor) -> None:
        self.learned = learned
        self.runtime = runtime
        self._take_up_models()

    def _take_up_models(self) -> None:
        memory_text, profile_text = self.learned.memory.model, self.learned.profile.model
        self._memory_trees: Trees | None = parse_trees(memory_text, memory.FEATURES) if memory_text else None
        self._profile_trees: Trees | None = (
            parse_trees(profile_text, profile.FEATURES) if profile_text else None
        )
        # Siblings come in bursts, and get the same forecast until something is learned.
        self._forecasts: dict[tuple[object, ...], Forecast] = {}

    def forecast(
        self, request: Request, kin: Kinship, now: float, start_times: Sequence[float], most_risk: float
    ) -> Forecast:
        """`start_times` are those of its running siblings, in order."""
        record = self.learned.record
        circles = record.find(kin)
        moment = _QUIET
        if like := circles.like:
            idle_minutes = int(max(0, now - like.last_end_time) / MINUTE)
            moment = Moment(bisect_left(start_times, now - like.mean_seconds), idle_minutes.bit_length() // 2)
        key = (
            *(kin.family if circles.family else kin.shape, request.memory, request.nodes),
            *(request.time_limit_seconds, request.account, request.partition, request.modules),
            *(request.traits, moment, most_risk),
        )
        found = self._forecasts.get(key)
        if found is None:
            if len(self._forecasts) >= _KEPT_FORECASTS:
                self._forecasts.clear()
            guess = profile.predict_profile(
                request, circles, self._profile_trees, self.learned.profile_lead > 0
            )
            found = forecast(request, circles, record, moment, self._memory_trees, guess, most_risk)
            self._forecasts[key] = found
        return found

    def learn_run(
        self, request: Request, kin: Kinship, run: Run, end_time: int, now: float, features: Features
    ) -> None:
        learned = self.learned
        place = profile.profile_of(run)
        if place is not None and features.profile:
            learned.profile.add(features.profile, place)
            if trees := self._profile_trees:
                learned.profile_lead = profile.lead_after(
                    learned.profile_lead, trees, features.profile, place
                )
        learned.record.add_run(kin, run, end_time, now, place)
        self.runtime.ended(request, kin, run, features.runtime)
        learned.runs += 1
        self._forecasts.clear()

    def learn_peak(
        self, kin: Kinship, run: Run, end_time: int, now: float, need: int, limit: int, evidence: bytes | None
    ) -> None:
        learned = self.learned
        learned.epoch_time = min(learned.epoch_time, now)
        if learned.record.peak_epoch and (run.start_time or end_time) < int(learned.epoch_time):
            return
        place = learned.record.add_peak(kin, run, end_time, now, need, limit)
        if evidence:
            learned.memory.add(evidence, place, math.log(need / limit))
        learned.peaks_in_epoch += 1
        self._forecasts.clear()

    def forget_peaks(self, now: float) -> None:
        learned = self.learned
        learned.record.peak_epoch += 1
        learned.memory = _memory_course()
        learned.peaks_in_epoch = 0
        learned.epoch_time = now
        self._take_up_models()

    def retrain_if_due(self) -> Retrain | None:
        """The schedule never waits for an answer, so a lost one delays nothing but its own models."""
        learned = self.learned
        wanted = min(max(learned.runs_at_retrain * _GROWTH, _FEWEST_NEW_RUNS), _MOST_NEW_RUNS)
        if learned.runs - learned.runs_at_retrain < wanted:
            return None
        learned.runs_at_retrain = learned.runs
        lessons = (
            learned.memory.lesson(memory_training.FEWEST_ROWS),
            learned.profile.lesson(profile.FEWEST_ROWS),
            self.runtime.training_set(),
        )
        return Retrain(*lessons, learned.record.peak_epoch) if any(lessons) else None

    def use_models(self, text: str, now: float) -> None:
        models, learned = preload(text), self.learned
        for name, model in models.texts.items():
            if model is None or (name == "memory" and models.peak_epoch != learned.record.peak_epoch):
                learned.models_rejected += 1
                continue
            learned.models_accepted += 1
            learned.trained_time = now
            if name == "runtime":
                self.runtime.use_model(model)
            else:
                (learned.memory if name == "memory" else learned.profile).model = model
        self._take_up_models()
