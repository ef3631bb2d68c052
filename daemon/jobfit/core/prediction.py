"""All that is expected of a job, before any decision on it, and how finished runs teach that."""

import math
from bisect import bisect_left, insort
from dataclasses import dataclass, field
from typing import NamedTuple

from jobfit.core import memory
from jobfit.core.family import GroupKeys, group_keys, limit_bytes
from jobfit.core.gpu import GpuHistory
from jobfit.core.groups import DiskHistory, EnergyHistory, GroupHistory, JobGroup, SimilarJobs
from jobfit.core.growth import Growth
from jobfit.core.memory import MemoryPrediction, SiblingActivity, predict_memory, sibling_activity
from jobfit.core.peaks import PeakHistory, Windows
from jobfit.core.profile.profiler import NO_PREDICTION, ProfilePrediction, Profiler, ProfilerState
from jobfit.core.recent import Rows, SiblingCache, pack
from jobfit.core.records.decision import Precedent
from jobfit.core.records.request import Request
from jobfit.core.records.run import Run
from jobfit.core.runtime import RuntimePredictor
from jobfit.trees import parse_trees
from jobfit.units import HOUR

# A family's first runs say little of its runtime, so its user's usual share of a time limit is one run more.
_MAX_WEIGHED_RUNS = 10
_WEIGHT_OF_OTHER_NAMES = 0.3
_NEW_USERS_LIMIT_SHARE = 0.2
_NEW_USERS_SECONDS = HOUR
_KEPT_MEMORY_ROWS = 12_000


@dataclass(slots=True)
class Job:
    """A request, and what was predicted at submit. The features are kept to train on once it has ended."""

    request: Request
    keys: GroupKeys
    estimate_seconds: int | None = None
    profile: ProfilePrediction = NO_PREDICTION
    runtime_features: tuple[float, ...] | None = None
    memory_features: bytes | None = None  # Those of its latest decision.


class Prediction(NamedTuple):
    """Made afresh for each decision, as a job's siblings may have ended while it waits."""

    memory: MemoryPrediction | None  # None with no request, or where too few jobs have a known peak.
    mean_seconds: float  # Its expected runtime. The estimate for the scheduler leans short instead.
    same_name: JobGroup | None
    precedents: tuple[Precedent, ...]


def _new_memory_rows() -> Rows:
    return Rows(memory.ROW_WIDTH, _KEPT_MEMORY_ROWS)


@dataclass(slots=True)
class PredictorState:
    """Plain data, for the snapshot."""

    history: GroupHistory = field(default_factory=GroupHistory)
    peaks: PeakHistory = field(default_factory=PeakHistory)
    memory_rows: Rows = field(default_factory=_new_memory_rows)
    memory_model: str | None = None
    profiler: ProfilerState = field(default_factory=ProfilerState)
    energy: EnergyHistory = field(default_factory=EnergyHistory)
    disk: DiskHistory = field(default_factory=DiskHistory)
    gpus: GpuHistory = field(default_factory=GpuHistory)
    growth: Growth = field(default_factory=Growth)
    start_times: dict[str, list[float]] = field(default_factory=dict)  # Of running jobs, in order, by shape.
    runs: int = 0
    runs_at_retrain: int = 0
    trained_time: float | None = None
    # An epoch lasts as long as the cluster measures peaks in one way.
    peak_method: str = ""
    peak_epoch: int = 0
    peaks_in_epoch: int = 0
    epoch_time: float = 0.0


class Predictor:
    def __init__(self, state: PredictorState, runtime: RuntimePredictor) -> None:
        self.state = state
        self.runtime = runtime
        self.profiler = Profiler(state.profiler)
        self.use_memory_trees(state.memory_model)

    def use_memory_trees(self, trees: str | None) -> None:
        self._memory_trees = parse_trees(trees, memory.FEATURES) if trees else None
        self.state.memory_model = trees
        self._cache: SiblingCache[Prediction] = SiblingCache()

    def new_job(self, request: Request, now: float, *, has_ended: bool = False) -> Job:
        """One that has ended without a decision is seen as at that moment, with no siblings running."""
        keys = group_keys(request)
        features = self.runtime.features(request, keys, now)
        job = Job(request, keys, self.runtime.estimate(request, features), runtime_features=features)
        job.profile = self.predict_profile(job, now, alone=has_ended)
        if has_ended and (prediction := self.predict(job, now, max_risk=0, alone=True).memory):
            job.memory_features = prediction.features
        return job

    def predict_profile(self, job: Job, now: float, *, alone: bool = False) -> ProfilePrediction:
        keys, group_of = job.keys, self.state.history.groups.entries.get
        nearest = group_of(keys.shape) or group_of(keys.name) or group_of(keys.request) or group_of(keys.user)
        start_times = () if alone else self.state.start_times.get(keys.shape, ())
        return self.profiler.predict(job.request, keys, nearest, job.estimate_seconds, start_times, now)

    def predict(self, job: Job, now: float, max_risk: float, *, alone: bool = False) -> Prediction:
        request, keys = job.request, job.keys
        groups = self.state.history.find(keys)
        start_times = () if alone else self.state.start_times.get(keys.shape, ())
        activity = sibling_activity(groups.same_name, start_times, now)
        limit = limit_bytes(request.memory, request.cpus) if request.memory else 0
        windows = self.state.peaks.find(request, keys, limit) if limit > 0 else []
        return self._cache.get(
            request,
            (keys.shape, id(groups.family), *windows, request.modules, activity, max_risk),
            lambda: self._predict(request, limit, groups, windows, activity, max_risk),
        )

    def _predict(
        self,
        request: Request,
        limit: int,
        groups: SimilarJobs,
        windows: Windows,
        activity: SiblingActivity,
        max_risk: float,
    ) -> Prediction:
        same_name, nearest, peak = groups.same_name, groups.nearest, None
        seconds = nearest.mean_seconds if nearest else _NEW_USERS_SECONDS
        if limit_seconds := request.time_limit_seconds:
            weight = (same_name and min(same_name.runs, _MAX_WEIGHED_RUNS)) or _WEIGHT_OF_OTHER_NAMES
            share = groups.user.mean_limit_share if groups.user else _NEW_USERS_LIMIT_SHARE
            seconds = min(limit_seconds, (seconds * weight + share * limit_seconds) / (weight + 1))
        if any(windows):
            peak = predict_memory(request, limit, windows, activity, seconds, self._memory_trees, max_risk)
        return Prediction(peak, max(seconds, 1.0), same_name, nearest.precedents if nearest else ())

    def note_started(self, job: Job, start_time: float) -> None:
        insort(self.state.start_times.setdefault(job.keys.shape, []), start_time)

    def note_stopped(self, job: Job, start_time: float) -> None:
        times = self.state.start_times[job.keys.shape]
        del times[bisect_left(times, start_time)]
        if not times:
            del self.state.start_times[job.keys.shape]

    def knows_later_runs(self, keys: GroupKeys, end_time: int) -> bool:
        user = self.state.history.groups.get(keys.user)
        return user is not None and user.last_end_time > end_time

    def learn_run(self, job: Job, run: Run, end_time: int, now: float, was_decided: bool) -> None:
        state, request, keys = self.state, job.request, job.keys
        self.profiler.learn_run(request, keys, run, end_time, now, job.profile.guess, was_decided)
        state.history.add_run(keys, run, end_time, now)
        if request.cpus > 1:
            state.history.add_use(keys, run, end_time)
        if request.gpus:
            state.gpus.add_run(request, keys, run, end_time)
        self.runtime.ended(request, keys, run, job.runtime_features)
        state.runs += 1
        self._cache.clear()

    def learn_peak(
        self, job: Job, run: Run, end_time: int, now: float, need_bytes: int, limit_bytes: int
    ) -> None:
        state = self.state
        state.epoch_time = min(state.epoch_time, now)  # The clock may have gone back.
        if state.peak_epoch and (run.start_time or end_time) < int(state.epoch_time):
            return  # It was measured in the old way.
        seconds = run.trusted_elapsed_seconds or 0
        number = state.peaks.add(job.request, job.keys, limit_bytes, need_bytes, seconds, end_time, int(now))
        if job.memory_features:
            outcome = number, math.log(need_bytes / limit_bytes)
            state.memory_rows.append_packed(job.memory_features + pack(outcome))
        state.peaks_in_epoch += 1
        self._cache.clear()

    def set_peak_method(self, method: str, now: float) -> None:
        """Peaks that were measured in another way are forgotten."""
        state = self.state
        if method and state.peak_method and method != state.peak_method:
            state.peak_epoch += 1
            state.peaks, state.memory_rows, state.growth = PeakHistory(), _new_memory_rows(), Growth()
            state.peaks_in_epoch = 0
            state.epoch_time = now
            self.use_memory_trees(None)
        state.peak_method = method or state.peak_method

    @property
    def peaks_since_method_changed(self) -> int | None:
        return self.state.peaks_in_epoch if self.state.peak_epoch else None
