"""All that the engine has learned about jobs, the forecasts that come of it, and when to retrain."""

import math
from dataclasses import dataclass, field

from jobfit.engine.training import Lesson, Retrain, preload
from jobfit.prediction import memory, memory_training, profile
from jobfit.prediction.circles import Circle, TrackRecord
from jobfit.prediction.family import Kinship, limit_bytes
from jobfit.prediction.memory import Outlook
from jobfit.prediction.recent import Rows, pack
from jobfit.prediction.runtime import RuntimePredictor
from jobfit.prediction.trees import Trees, parse_trees
from jobfit.records.request import Request
from jobfit.records.run import Run, State

_KEPT_ROWS = 12_000
# Retrain when the history has grown by this share, within these counts of new runs.
_GROWTH = 0.25
_FEWEST_NEW_RUNS = 100
_MOST_NEW_RUNS = 5000
_MOST_HELD_OUT = 400


@dataclass(slots=True)
class Course:
    """One model's training rows, and the model in use."""

    rows: Rows
    new_rows: int = 0
    model: str | None = None

    def add(self, features: bytes, label: float) -> None:
        self.rows.append_packed(features + pack((label,)))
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
    runs: int = 0
    runs_at_retrain: int = 0
    peaks_in_epoch: int = 0
    epoch_time: float = 0.0
    trained_time: float | None = None
    models_accepted: int = 0
    models_rejected: int = 0


@dataclass(frozen=True, slots=True)
class Forecast:
    outlook: Outlook | None
    profile: str | None
    profile_features: bytes | None
    like: Circle | None
    nearest: Circle | None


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
        self, request: Request, kin: Kinship, now: float, open_siblings: int, most_risk: float
    ) -> Forecast:
        record = self.learned.record
        circles = record.find(kin)
        like = circles.like
        nearest = like or circles.request or circles.user
        # Both go by powers of four, so that they seldom change.
        idle_time = int(max(0, now - nearest.last_end_time) / 60).bit_length() // 2 if nearest else 0
        siblings = (open_siblings.bit_length() + 1) // 2
        asked = request.memory
        key = (
            kin.family if circles.family else kin.shape,
            *(asked and asked.unit_bytes, request.nodes, request.time_limit_seconds),
            *(request.account, request.partition, request.modules, idle_time, siblings, most_risk),
        )
        found = self._forecasts.get(key)
        if found is None:
            outlook = None
            if asked and asked.unit_bytes > 0:
                limit = limit_bytes(asked, request.cpus)
                outlook = memory.outlook(
                    request, limit, circles, record, self._memory_trees, siblings, idle_time, most_risk
                )
            found = Forecast(
                outlook, *profile.predict_profile(request, circles, self._profile_trees), like, nearest
            )
            if len(self._forecasts) >= 1000:
                self._forecasts.clear()
            self._forecasts[key] = found
        return found

    def learn_run(
        self,
        request: Request,
        kin: Kinship,
        run: Run,
        end_time: int,
        profile_features: bytes | None,
        runtime_features: tuple[float, ...] | None,
    ) -> None:
        learned = self.learned
        place = profile.profile_of(run)
        if place is not None and profile_features:
            learned.profile.add(profile_features, place)
        shares = None if place is None else [float(other == place) for other in range(len(profile.PROFILES))]
        learned.record.add_run(kin, run, end_time, shares)
        self.runtime.ended(request, kin, run, runtime_features)
        learned.runs += 1
        self._forecasts.clear()

    def learn_peak(
        self, kin: Kinship, run: Run, end_time: int, need_bytes: int, limit: int, evidence: bytes | None
    ) -> None:
        learned = self.learned
        if learned.record.peak_epoch and (run.start_time or end_time) < learned.epoch_time:
            return
        if evidence:
            learned.memory.add(evidence, math.log(need_bytes / limit))
        learned.record.add_peak(kin, end_time, need_bytes, limit, run.state in (State.COMPLETED, None))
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
