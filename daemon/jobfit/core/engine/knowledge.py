"""All that the engine has learned about jobs, what it expects of one, and when to retrain."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from jobfit.core.disk import DiskRecord
from jobfit.core.energy import EnergyRecord
from jobfit.core.engine.memo import SiblingMemo
from jobfit.core.engine.profiling import UNSURE, Profiler, Profiling, Verdict
from jobfit.core.engine.prospect import Prospect, prospect_of
from jobfit.core.engine.training import FEWEST_NEW_RUNS, Course, Retrain, preload
from jobfit.core.family import Kinship
from jobfit.core.groups import TrackRecord
from jobfit.core.memory import outlook
from jobfit.core.memory import training as memory_training
from jobfit.core.memory.outlook import moment_of
from jobfit.core.profile import model as profile_model
from jobfit.core.records.request import Request
from jobfit.core.records.run import Run
from jobfit.core.runtime.predictor import RuntimePredictor
from jobfit.core.trees import Trees, parse_trees

# Retrain when the history has grown by this share, within these counts of new runs.
_GROWTH = 0.25
_MOST_NEW_RUNS = 5000


@dataclass(slots=True)
class Features:
    """As they stood when a job was decided, to train on once it has ended."""

    runtime: tuple[float, ...] | None = None
    profile: Verdict = UNSURE
    memory: bytes | None = None


def _memory_course() -> Course:
    return Course.of(memory_training.ROW_WIDTH)


@dataclass(slots=True)
class Learned:
    """Plain data, for the snapshot."""

    record: TrackRecord = field(default_factory=TrackRecord)
    memory: Course = field(default_factory=_memory_course)
    profiling: Profiling = field(default_factory=Profiling)
    energy: EnergyRecord = field(default_factory=EnergyRecord)
    disk: DiskRecord = field(default_factory=DiskRecord)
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
        self.profiler = Profiler(learned.profiling)
        self._take_up_models()

    def _take_up_models(self) -> None:
        memory_text = self.learned.memory.model
        self._memory_trees: Trees | None = parse_trees(memory_text, outlook.FEATURES) if memory_text else None
        self._prospects: SiblingMemo[Prospect] = SiblingMemo()

    def prospect(
        self, request: Request, kin: Kinship, now: float, start_times: Sequence[float], most_risk: float
    ) -> Prospect:
        """`start_times` are those of its running siblings, in order."""
        record = self.learned.record
        circles = record.find(kin)
        moment = moment_of(circles.like, start_times, now)
        return self._prospects.recall(
            request,
            (kin.family if circles.family else kin.shape, request.modules, moment, most_risk),
            lambda: prospect_of(request, circles, record, moment, self._memory_trees, most_risk),
        )

    def classify(
        self,
        request: Request,
        kin: Kinship,
        estimate_seconds: int | None,
        start_times: Sequence[float],
        now: float,
    ) -> Verdict:
        circle_of = self.learned.record.circles.entries.get
        nearest = circle_of(kin.shape) or circle_of(kin.name) or circle_of(kin.request) or circle_of(kin.user)
        return self.profiler.classify(request, kin, nearest, estimate_seconds, start_times, now)

    def learn_run(
        self,
        request: Request,
        kin: Kinship,
        run: Run,
        end_time: int,
        now: float,
        features: Features,
        was_decided: bool,
    ) -> None:
        learned = self.learned
        self.profiler.learn_run(request, kin, run, end_time, now, features.profile.guess, was_decided)
        learned.record.add_run(kin, run, end_time, now)
        if request.cpus > 1 or request.gpus:
            learned.record.add_use(kin, run, end_time)
        self.runtime.ended(request, kin, run, features.runtime)
        learned.runs += 1
        self._prospects.forget()

    def learn_peak(
        self,
        kin: Kinship,
        run: Run,
        end_time: int,
        now: float,
        need_bytes: int,
        limit_bytes: int,
        evidence: bytes | None,
    ) -> None:
        learned = self.learned
        learned.epoch_time = min(learned.epoch_time, now)  # The clock may have gone back.
        if learned.record.peak_epoch and (run.start_time or end_time) < int(learned.epoch_time):
            return  # It was measured in the old way.
        peaks_of_shape = learned.record.add_peak(kin, run, end_time, now, need_bytes, limit_bytes)
        if evidence:
            learned.memory.add(evidence, peaks_of_shape, math.log(need_bytes / limit_bytes))
        learned.peaks_in_epoch += 1
        self._prospects.forget()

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
        wanted = min(max(learned.runs_at_retrain * _GROWTH, FEWEST_NEW_RUNS), _MOST_NEW_RUNS)
        if learned.runs - learned.runs_at_retrain < wanted:
            return None
        learned.runs_at_retrain = learned.runs
        lessons = (
            learned.memory.lesson(memory_training.FEWEST_ROWS),
            learned.profiling.profiles.course.lesson(profile_model.FEWEST_ROWS),
            self.runtime.training_set(),
        )
        return Retrain(*lessons, learned.record.peak_epoch, self.profiler.edition) if any(lessons) else None

    def use_models(self, text: str, now: float) -> None:
        models, learned = preload(text), self.learned
        is_outdated = {
            "memory": models.peak_epoch != learned.record.peak_epoch,
            "profile": models.edition != self.profiler.edition,
        }
        for name, model in models.texts.items():
            if model is None or is_outdated.get(name):
                learned.models_rejected += 1
                continue
            learned.models_accepted += 1
            learned.trained_time = now
            if name == "runtime":
                self.runtime.use_model(model)
            elif name == "profile":
                self.profiler.use_model(model)
            else:
                learned.memory.model = model
        self._take_up_models()
