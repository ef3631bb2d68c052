"""The engine: events in, actions out. It does no I/O and reads no clock, so it can be replayed."""

from collections import OrderedDict
from dataclasses import dataclass, field, replace

from jobfit.core import events
from jobfit.core.engine import endings
from jobfit.core.engine.training import Retrain, retrain_if_due, use_models
from jobfit.core.growth import MeasuredRun
from jobfit.core.policy.admission import EvictionBudget, PolicyState
from jobfit.core.policy.pipeline import OpenDecision, decide
from jobfit.core.policy.rebooking import decide_running, has_settled
from jobfit.core.prediction import Predictor, PredictorState
from jobfit.core.profile.profiler import NO_PREDICTION, ProfileModel
from jobfit.core.records.decision import Decision, Reason
from jobfit.core.records.profile import ProfileSet
from jobfit.core.records.request import Request
from jobfit.core.records.run import UNFINISHED_STATES, State
from jobfit.core.records.site import STOCK_SITE, Site
from jobfit.core.runtime import RuntimePredictor
from jobfit.core.tag import find_tag
from jobfit.settings import Settings
from jobfit.units import MINUTE

_MAX_OPEN = 50_000
# Many looks at the queue fit into this, and a job that ends unseen is still known by its tag.
_UNCLAIMED_SECONDS = 15 * MINUTE
_MAX_EXPIRED_AT_ONCE = 50  # So that no one event takes long.


@dataclass(slots=True)
class EngineState:
    """Plain data, for the snapshot."""

    now: float = 0.0
    site: Site | None = None
    predictor: PredictorState = field(default_factory=PredictorState)
    policy: PolicyState = field(default_factory=PolicyState)
    # By decision id. The one that was heard of longest ago is first.
    open: OrderedDict[str, OpenDecision] = field(default_factory=OrderedDict)
    unclaimed: OrderedDict[str, float] = field(default_factory=OrderedDict)


@dataclass(frozen=True, slots=True, kw_only=True)
class EngineStatus:
    runs_learned: int
    families: int
    open_decisions: int
    model_trained_time: float | None
    paused: bool
    holds: tuple[Reason, ...]  # Why booking is paused.
    recent_risk: float | None  # The share of recent jobs over their booking, really or had we enforced.
    recent_evictions: float | None  # The share of recent runs that were evicted.


class Engine:
    """Not for two threads at once."""

    def __init__(
        self, settings: Settings, state: EngineState | None = None, runtime: RuntimePredictor | None = None
    ) -> None:
        self._settings = settings
        self.state = state or EngineState()
        self.predictor = Predictor(self.state.predictor, runtime or RuntimePredictor())

    @property
    def site(self) -> Site | None:
        return self.state.site

    @property
    def adopted_profiles(self) -> ProfileSet | None:
        return self.state.predictor.profiler.model.adopted

    def configure(self, settings: Settings) -> None:
        self._settings = settings

    def handle(self, event: events.Event) -> list[Decision | Retrain]:
        state = self.state
        self._set_clock(event.learned)
        match event:
            case events.Submitted():
                return [self._submitted(event)]
            case events.Waiting():
                opened = self._claim(event.decision_id)
                return [self._waiting(event, opened)] if opened else []
            case events.Measured():
                opened = self._claim(event.decision_id)
                return [self._measured(event, opened)] if opened else []
            case events.Ended():
                self._ended(event)
                retrain = retrain_if_due(self.predictor)
                return [retrain] if retrain else []
            case events.Repeated():
                self._repeated(event)
            case events.Claimed():
                self._claim(event.decision_id)
            case events.Started():
                self._started(event)
            case events.Evicted():
                self._evicted(event)
            case events.Released():
                self._close(event.decision_id)
            case events.ModulesLoaded():
                self.predictor.profiler.modules_loaded(event)
            case events.ProfilesAdopted():
                self.predictor.profiler.adopt(ProfileModel.adopted_in(event))
                for each in state.open.values():
                    each.job.profile = NO_PREDICTION  # It was a guess among other profiles.
            case events.AccountingRead():
                state.policy.accounting_time = min(event.time, state.now)
            case events.SiteChanged():
                state.site = event.site
                if state.policy.accounting_time is None:
                    state.policy.accounting_time = state.now
                self.predictor.set_peak_method(event.site.peak_method, state.now)
            case events.PauseChanged():
                state.policy.paused = event.paused
                if not event.paused:
                    state.policy.evictions = EvictionBudget()
            case events.Trained() if event.models is not None:
                use_models(self.predictor, event.models, state.now)
        return []

    def preview(self, request: Request, time: float) -> Decision:
        """What a submission would get. It changes nothing, and assumes a stock cluster if none is known."""
        opened, site = self._open("", request, time), self.site or STOCK_SITE
        return decide(opened, self.predictor, self.state.policy, site, self._settings, time, is_new=True)

    def has_run_before(self, decision_id: str) -> bool:
        """The job's very name and arguments have a peak of their own, which its siblings do not share."""
        job = self.state.open[decision_id].job
        return self.state.predictor.peaks.has_repeat(job.request, job.keys)

    def awaits_next_try(self, decision_id: str) -> bool:
        """A job of its family was evicted, and is to be booked in full when it comes again."""
        return self.state.policy.next_tries.includes_a_sibling_of(
            self.state.open[decision_id].job, self.state.now
        )

    def status(self) -> EngineStatus:
        state, policy, history = self.state, self.state.policy, self.state.predictor.history
        return EngineStatus(
            runs_learned=state.predictor.runs,
            families=min(history.families, len(history.groups.entries)),
            open_decisions=len(state.open),
            model_trained_time=state.predictor.trained_time,
            paused=policy.paused,
            holds=policy.pauses(
                state.site, self.predictor.peaks_since_method_changed, self._settings, state.now
            ),
            recent_risk=policy.risk.recent_risk,
            recent_evictions=policy.evictions.recent_share,
        )

    def _submitted(self, event: events.Submitted) -> Decision:
        self._close(event.decision_id)  # It may be told twice.
        opened = self._open(event.decision_id, event.request, self.state.now)
        decision = self._decide(opened, is_new=True)
        self._keep_open(opened)
        return decision

    def _repeated(self, event: events.Repeated) -> None:
        """It counts against the budgets with the first job's booking, whatever it would get by now."""
        first = self.state.open.get(event.first_decision_id)
        if first is None:
            self._submitted(events.Submitted(event.time, event.learned, event.decision_id, event.request))
            return
        self._close(event.decision_id)
        opened = replace(
            first,
            decision_id=event.decision_id,
            job=replace(first.job, request=event.request),
            tasks_left=event.request.array_tasks or 1,
            start_time=None,
            booked_tasks=0,
            measured_runs={},
        )
        if opened.booking_bytes:
            self._set_booked_tasks(opened, opened.tasks_at_once)
        self._keep_open(opened)

    def _keep_open(self, opened: OpenDecision) -> None:
        state, request = self.state, opened.job.request
        state.open[opened.decision_id] = opened
        state.unclaimed[opened.decision_id] = state.now
        if len(state.open) > _MAX_OPEN:
            self._close(next(iter(state.open)))
        if opened.mean_seconds:
            state.policy.risk.weigh(request.memory_bytes or 1, opened.mean_seconds)
        self.predictor.runtime.submitted(request, opened.job.keys, state.now)

    def _waiting(self, event: events.Waiting, opened: OpenDecision) -> Decision:
        job = opened.job
        self._set_booked_tasks(opened, 0)
        self._set_start(opened, None)
        opened.tasks_left = max(opened.tasks_left, event.waiting_tasks)
        if not event.new_traits <= job.request.traits:
            job.request = replace(job.request, traits=job.request.traits | event.new_traits)
        if job.profile.guess is None:
            job.profile = self.predictor.predict_profile(job, event.time)
        return self._decide(opened, is_new=False)

    def _decide(self, opened: OpenDecision, *, is_new: bool) -> Decision:
        state = self.state
        decision = decide(
            opened, self.predictor, state.policy, state.site, self._settings, state.now, is_new=is_new
        )
        if opened.booking_bytes:
            self._set_booked_tasks(opened, opened.tasks_at_once)
        return decision

    def _started(self, event: events.Started) -> None:
        opened = self._claim(event.decision_id)
        if opened is None:
            return
        self._set_start(opened, event.time)
        asked = opened.job.request.memory
        if asked and event.held and event.held.unit_bytes < asked.unit_bytes:
            # It started with a booking, whatever we decided last.
            self._set_booked_tasks(opened, opened.tasks_at_once)

    def _measured(self, event: events.Measured, opened: OpenDecision) -> Decision:
        state, family = self.state, opened.job.keys.name
        run = opened.measured_runs.setdefault(event.job_id, MeasuredRun())
        state.policy.set_rebooked(family, run, False)
        decision = decide_running(
            opened, event, self.predictor, state.policy, state.site, self._settings, state.now
        )
        state.policy.set_rebooked(family, run, decision.resize is not None)
        if has_settled(event) and decision.enforceable:  # A notebook says nothing of how batch jobs grow.
            run.settled_peaks_bytes[event.age_seconds] = event.peak_bytes
        return decision

    def _evicted(self, event: events.Evicted) -> None:
        policy = self.state.policy
        opened = self._claim(event.decision_id)  # With none, the run's own tag will tell.
        if opened and policy.count_eviction(event.decision_id, event.job_id, self._settings, self.state.now):
            policy.next_tries.expect(opened.job, event.time, opened.booking_bytes or 0)

    def _ended(self, event: events.Ended) -> None:
        run, now = event.run, self.state.now
        if run.state in UNFINISHED_STATES:
            return
        tag = find_tag(run.tag)
        opened = self._claim(tag.decision_id) if tag else None
        ending = endings.read_ending(run, tag, opened, event.time, now)
        endings.score(ending, self.state.policy, self._settings, now)
        endings.learn(ending, self.predictor, now)
        if (
            opened
            and run.state is not State.RESIZING
            and (measured := opened.measured_runs.pop(run.job_id, None))
        ):
            self.state.policy.set_rebooked(opened.job.keys.name, measured, False)
            endings.learn_growth(ending, measured, self.predictor)
        if opened and run.state not in endings.REQUEUEABLE_STATES:
            opened.tasks_left -= 1
            if opened.tasks_left <= 0:
                self._close(opened.decision_id)
            elif opened.booked_tasks > opened.tasks_left:
                self._set_booked_tasks(opened, opened.tasks_left)

    def _set_clock(self, now: float) -> None:
        """The clock may go back: one that only went forward would be stuck for good after a wrong jump."""
        state = self.state
        state.now = now
        if state.policy.accounting_time is not None and state.policy.accounting_time > now:
            state.policy.accounting_time = now
        if state.unclaimed:
            self._expire_unclaimed(now)

    def _expire_unclaimed(self, now: float) -> None:
        unclaimed = self.state.unclaimed
        for _ in range(min(len(unclaimed), _MAX_EXPIRED_AT_ONCE)):
            decision_id, time = next(iter(unclaimed.items()))
            if abs(now - time) <= _UNCLAIMED_SECONDS:
                return
            self._close(decision_id)

    def _open(self, decision_id: str, request: Request, now: float) -> OpenDecision:
        return OpenDecision(decision_id, self.predictor.new_job(request, now), request.array_tasks or 1)

    def _claim(self, decision_id: str) -> OpenDecision | None:
        opened = self.state.open.get(decision_id)
        if opened:
            self.state.unclaimed.pop(decision_id, None)
            self.state.open.move_to_end(decision_id)
        return opened

    def _close(self, decision_id: str) -> None:
        if opened := self.state.open.pop(decision_id, None):
            self.state.unclaimed.pop(decision_id, None)
            self._set_booked_tasks(opened, 0)
            self._set_start(opened, None)
            for run in opened.measured_runs.values():
                self.state.policy.set_rebooked(opened.job.keys.name, run, False)

    def _set_booked_tasks(self, opened: OpenDecision, tasks: int) -> None:
        if tasks != opened.booked_tasks:
            self.state.policy.add_booked_tasks(opened.sibling_key, opened.risk, tasks - opened.booked_tasks)
            opened.booked_tasks = tasks

    def _set_start(self, opened: OpenDecision, time: float | None) -> None:
        if opened.start_time is not None:
            self.predictor.note_stopped(opened.job, opened.start_time)
        if time is not None:
            self.predictor.note_started(opened.job, time)
        opened.start_time = time
