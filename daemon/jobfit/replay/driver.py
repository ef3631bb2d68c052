"""Feeds the engine a history as the daemon would have seen it happen: to score it, or to learn from it."""

import gc
import heapq
import itertools
import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from jobfit.core import events
from jobfit.core.engine.endings import REQUEUEABLE_STATES, request_of
from jobfit.core.engine.engine import Engine
from jobfit.core.engine.training import Retrain, train
from jobfit.core.events import Ended, ProfilesAdopted, Released, Trained
from jobfit.core.family import limit_bytes, need_bytes
from jobfit.core.records.decision import Decision, Mode, Reason
from jobfit.core.records.profile import ProfileSet
from jobfit.core.records.request import Memory, Request
from jobfit.core.records.run import UNFINISHED_STATES, Run
from jobfit.core.records.site import Site
from jobfit.core.tag import Tag, TagState, find_tag
from jobfit.settings import Settings

_TRAINING_SECONDS = 5
_OBJECTS_BETWEEN_COLLECTIONS = 50_000
_PROGRESS_EVERY = 1000
# Within one second, what is learned comes before what is decided.
_LEARN, _DECIDE, _START = range(3)

# A simulated job or training. It yields when it goes on next: a time, and one of those three.
_Process = Iterator[tuple[float, int]]
_ECHO_SHARE = 0.8
_ECHO_TOLERANCE = 0.001


@dataclass(slots=True, kw_only=True)
class ReplayedJob:
    run: Run
    request: Request
    profile: str | None
    estimate_seconds: int | None  # At submit.
    # The rest is as at the start. Sizes are the whole job's.
    memory_bytes: int | None  # The fitted size before the exemptions; the request if it was left alone.
    risk: float | None = None
    enforceable: bool = False
    exemptions: tuple[Reason, ...] = ()
    # Both count only up to the request, and are None for a job that cannot be scored.
    peak_bytes: int | None = None
    need_bytes: int | None = None  # The least booking that its heaviest node fits in.

    @property
    def is_booked_lower(self) -> bool:
        return (self.memory_bytes or 0) < (self.request.memory_bytes or 0)

    @property
    def is_over_booking(self) -> bool:
        return self.need_bytes is not None and (self.memory_bytes or 0) < self.need_bytes


def replay(
    runs: Iterable[Run],
    settings: Settings,
    progress: Callable[[int], None] | None = None,
    profiles: ProfileSet | None = None,
) -> list[ReplayedJob]:
    """Every job as if enforced, exempt or not, by submit time. `progress` is told how many are submitted."""
    settings = with_mode(settings, Mode.ENFORCE)
    engine = Engine(settings)
    if profiles:
        engine.handle(events.ProfilesAdopted(0, 0, profiles))
    return Driver(engine, settings).play(runs, progress)


def with_mode(settings: Settings, mode: Mode) -> Settings:
    """One mode for every job, with no control group and no raising."""
    policy = {
        "mode": mode,
        "partition_modes": {},
        "account_modes": {},
        "user_modes": {},
        "enforce_share": 1.0,
    }
    sizing = settings.sizing.model_copy(update={"raise_memory": False})
    return settings.model_copy(update={"policy": settings.policy.model_copy(update=policy), "sizing": sizing})


@contextmanager
def _collecting_seldom() -> Iterator[None]:
    """Most of what a replay makes lasts, and looking for garbage among it would take a tenth of the time."""
    usual = gc.get_threshold()
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS, *usual[1:])
    try:
        yield
    finally:
        gc.set_threshold(*usual)


class Driver:
    """Plays the cluster: it books jobs, lets each use what it did, and reports their ends late."""

    def __init__(
        self, engine: Engine, settings: Settings, trainer: Callable[[Retrain], str | None] = train
    ) -> None:
        self._engine = engine
        self._settings = settings
        self._train = trainer
        self._enforcing = settings.policy.mode is Mode.ENFORCE
        self._agenda: list[tuple[float, int, int, _Process]] = []
        self._order = itertools.count()
        self._accounting_time = -math.inf

    @_collecting_seldom()
    def play(self, runs: Iterable[Run], progress: Callable[[int], None] | None = None) -> list[ReplayedJob]:
        ordered = sorted(runs, key=submit_time)
        distrust_peaks = peaks_repeat_requests(ordered)
        if ordered and self._enforcing:
            first = submit_time(ordered[0])
            self._engine.handle(events.SiteChanged(first, first, Site()))
        jobs: list[ReplayedJob] = []
        for number, run in enumerate(ordered):
            if progress and number % _PROGRESS_EVERY == 0:
                progress(number)
            self._advance((submit_time(run), _START))
            self._step(self._job(f"{number:016x}", without_peak(run) if distrust_peaks else run, jobs))
        self._advance((math.inf, _START))
        if progress:
            progress(len(jobs))
        return jobs

    def _advance(self, until: tuple[float, int]) -> None:
        agenda = self._agenda
        while agenda and agenda[0] < until:
            self._step(heapq.heappop(agenda)[3])

    def _step(self, process: _Process) -> None:
        if when := next(process, None):
            heapq.heappush(self._agenda, (*when, next(self._order), process))

    def _job(self, decision_id: str, run: Run, jobs: list[ReplayedJob]) -> _Process:
        handle, delays = self._engine.handle, self._settings.daemon
        request = request_of(run, find_tag(run.tag), self._settings.patterns)
        submitted = submit_time(run)
        decision = self._decide(events.Submitted(submitted, submitted, decision_id, request))
        handle(events.Claimed(submitted, submitted, decision_id, run.job_id))
        job = _as_submitted(run, decision)
        jobs.append(job)
        held = self._apply(decision, job)

        start = _start_time(run)
        if start is None:
            handle(events.Released(submitted, submitted, decision_id))
            return
        if (refit := start - delays.refit_seconds) > submitted:
            yield refit, _DECIDE
            held = self._apply(self._decide(events.Waiting(refit, refit, decision_id)), job)
        yield start, _START
        handle(events.Started(start, start, decision_id, held))
        if (end := _end_time(run, start)) is not None:
            yield from self._ending(decision_id, job, held, end)

    def _ending(self, decision_id: str, job: ReplayedJob, held: Memory | None, end: int) -> _Process:
        run, request = job.run, job.request
        handle, delay_seconds = self._engine.handle, self._settings.daemon.accounting_seconds
        yield end + delay_seconds, _LEARN
        state = TagState.KEPT if held == request.memory else TagState.CUT
        if (recorded := find_tag(run.tag)) and recorded.state is TagState.EVICTED:
            # It really was, so its peak is only a lower bound.
            state, held = recorded.state, recorded.held
        tag = Tag(decision_id, request.memory, held.unit_bytes if held else 0, 0, state)
        held_bytes = held.job_bytes(request.nodes, request.cpus) if held else None
        self._ended(end, replace(run, tag=str(tag), requested_memory_bytes=held_bytes))
        if run.state in REQUEUEABLE_STATES:
            # The history lists its next attempt as a job of its own.
            handle(events.Released(end, end + delay_seconds, decision_id))

    def _decide(self, event: events.Submitted | events.Waiting) -> Decision:
        now, settings = event.time, self._settings
        if self._enforcing and now - self._accounting_time > settings.learning.stale_accounting_seconds / 2:
            self._accounting_time = now
            self._engine.handle(events.AccountingRead(now - settings.daemon.accounting_seconds, now))
        (decision,) = self._engine.handle(event)
        assert isinstance(decision, Decision)
        return decision

    def _apply(self, decision: Decision, job: ReplayedJob) -> Memory | None:
        is_booked_lower = self._enforcing and decision.grant is not None and not decision.holds
        job.memory_bytes = decision.memory_bytes if is_booked_lower else job.request.memory_bytes
        job.risk = decision.risk if is_booked_lower else None
        job.enforceable, job.exemptions = decision.enforceable, decision.exemptions
        return decision.grant if is_booked_lower else job.request.memory

    def _ended(self, end: float, run: Run) -> None:
        learned = end + self._settings.daemon.accounting_seconds
        for action in self._engine.handle(events.Ended(end, learned, run)):
            if isinstance(action, Retrain):
                self._step(self._training(action, learned + _TRAINING_SECONDS))

    def _training(self, retrain: Retrain, done: float) -> _Process:
        yield done, _LEARN
        self._engine.handle(events.Trained(done, done, self._train(retrain)))


def _start_time(run: Run) -> int | None:
    start = run.start_time
    if start is None:
        start = run.end_time and run.end_time - (run.elapsed_seconds or 0)
    return None if start is None else max(start, submit_time(run))


def _end_time(run: Run, start: int) -> int | None:
    if run.state in UNFINISHED_STATES:
        return None
    if run.end_time is not None:
        return max(run.end_time, start)
    return None if run.elapsed_seconds is None else start + run.elapsed_seconds


def _as_submitted(run: Run, decision: Decision) -> ReplayedJob:
    request = decision.request
    job = ReplayedJob(
        run=run,
        request=request,
        profile=decision.profile,
        estimate_seconds=decision.estimate_seconds,
        memory_bytes=request.memory_bytes,
    )
    asked, asked_bytes = request.memory, request.memory_bytes
    need = need_bytes(run, asked.kind) if asked else None
    if asked and asked_bytes and need:
        job.need_bytes = min(asked_bytes, need * asked_bytes // limit_bytes(asked, request.cpus))
        job.peak_bytes = min(run.trusted_peak_memory_bytes or job.need_bytes, job.need_bytes)
    return job


def learn_history(runs: Iterable[Run], settings: Settings, profiles: ProfileSet | None = None) -> Engine:
    """Nothing is booked, so the bookings that jobs would have had calibrate the budget."""
    observing = with_mode(settings, Mode.OBSERVE)
    engine = Engine(observing)
    if profiles:
        engine.handle(ProfilesAdopted(0, 0, profiles))
    ended = [run for run in runs if run.state not in UNFINISHED_STATES]
    # Only the last models matter. The ones before stand in where those lose on the latest jobs.
    retrains: deque[Retrain] = deque(maxlen=2)
    Driver(engine, observing, retrains.append).play(ended)
    # Some histories have a run's energy and none of its times, so it could not be played.
    for run in ended:
        if run.energy_joules and run.end_time is None and run.elapsed_seconds is None:
            engine.handle(Ended(engine.state.now, engine.state.now, run))
    for retrain in retrains:
        engine.handle(Trained(engine.state.now, engine.state.now, train(retrain)))
    for decision_id in list(engine.state.open):
        engine.handle(Released(engine.state.now, engine.state.now, decision_id))
    engine.configure(settings)
    return engine


def submit_time(run: Run) -> int:
    """A run with no times at all comes first, and so is decided from nothing."""
    if run.submit_time is not None:
        return run.submit_time
    if run.start_time is not None:
        return run.start_time
    return run.end_time - (run.elapsed_seconds or 0) if run.end_time is not None else 0


def peaks_repeat_requests(runs: Iterable[Run]) -> bool:
    """Some logs fill "used memory" with the request. Nothing is then known of what jobs used."""
    compared = repeated = 0
    for run in runs:
        if run.peak_memory_bytes and run.requested_memory_bytes:
            compared += 1
            repeated += abs(run.peak_memory_bytes / run.requested_memory_bytes - 1) <= _ECHO_TOLERANCE
    return repeated > _ECHO_SHARE * compared


def without_peak(run: Run) -> Run:
    if run.peak_memory_bytes is None and run.peak_node_memory_bytes is None:
        return run
    return replace(
        run, peak_memory_bytes=None, peak_node_memory_bytes=None, peak_kind=None, peak_node_kind=None
    )
