"""The engine: events in, actions out. It does no I/O and reads no clock, so it can be replayed."""

from dataclasses import replace

from jobfit.core import events
from jobfit.core.engine import reasons
from jobfit.core.engine.deciding import STOCK_SITE, decide, fit_disk
from jobfit.core.engine.endings import count_eviction, run_ended
from jobfit.core.engine.knowledge import Features, Knowledge
from jobfit.core.engine.ledger import OpenDecision, cut_ramp_key
from jobfit.core.engine.profiling import UNSURE, Profiles, Verdict
from jobfit.core.engine.state import EngineState, EngineStatus
from jobfit.core.engine.training import Retrain
from jobfit.core.family import Kinship, kinship
from jobfit.core.policy.budget import EvictionBudget
from jobfit.core.policy.steering import steer
from jobfit.core.profile.classifier import Source
from jobfit.core.records.decision import Decision
from jobfit.core.records.profile import ProfileSet
from jobfit.core.records.request import Request
from jobfit.core.records.site import Site
from jobfit.core.runtime.predictor import RuntimePredictor
from jobfit.settings import Settings


class Engine:
    """Not for two threads at once."""

    def __init__(
        self, settings: Settings, state: EngineState | None = None, runtime: RuntimePredictor | None = None
    ) -> None:
        self._settings = settings
        self.state = state or EngineState()
        self.knowledge = Knowledge(self.state.learned, runtime or RuntimePredictor())

    @property
    def site(self) -> Site | None:
        return self.state.site

    @property
    def adopted_profiles(self) -> ProfileSet | None:
        return self.state.learned.profiling.profiles.adopted

    def configure(self, settings: Settings) -> None:
        self._settings = settings

    def handle(self, event: events.Event) -> list[Decision | Retrain]:
        state = self.state
        self._set_clock(event.learned)
        match event:
            case events.Submitted():
                return [self._submitted(event)]
            case events.Waiting():
                opened = state.ledger.claim(event.decision_id)
                return [self._waiting(event, opened)] if opened else []
            case events.Ended():
                run_ended(event.run, event.time, state, self.knowledge, self._settings)
                retrain = self.knowledge.retrain_if_due()
                return [retrain] if retrain else []
            case events.Claimed():
                state.ledger.claim(event.decision_id)
            case events.Started():
                self._started(event)
            case events.Evicted():
                self._evicted(event)
            case events.Released():
                state.ledger.close(event.decision_id)
            case events.ModulesLoaded():
                self.knowledge.profiler.modules_loaded(event)
            case events.ProfilesAdopted():
                self._adopt(Profiles.adopted_in(event))
            case events.AccountingRead():
                state.accounting_time = min(event.time, state.now)
            case events.SiteChanged():
                self._site_changed(event.site)
            case events.PauseChanged():
                state.paused = event.paused
                if not event.paused:
                    state.evictions.budget = EvictionBudget()
            case events.Trained() if event.models is not None:
                self.knowledge.use_models(event.models, state.now)
        return []

    def preview(self, request: Request, time: float) -> Decision:
        """What a submission would get. It changes nothing, and assumes a stock cluster if none is known."""
        opened = self._open(request, time)
        decision, _ = decide(
            "", opened, self.state, self.knowledge, self.site or STOCK_SITE, self._settings, time
        )
        self._complete(decision, opened, is_new=True)
        return decision

    def status(self) -> EngineStatus:
        state = self.state
        learned, counts = state.learned, state.counts
        holds = state.cluster_holds(state.site, self._settings, state.now)
        return EngineStatus(
            runs_learned=learned.runs,
            families=min(learned.record.families, len(learned.record.circles.entries)),
            open_decisions=len(state.ledger.open),
            model_trained_time=learned.trained_time,
            models_accepted=learned.models_accepted,
            models_rejected=learned.models_rejected,
            paused=state.paused,
            holds=holds,
            recent_risk=state.ledger.budget.recent_risk,
            recent_evictions=state.evictions.budget.recent_share,
            cuts=counts.cuts,
            cuts_too_far=counts.cuts_too_far,
            would_be_cuts=counts.would_be_cuts,
            would_be_too_far=counts.would_be_too_far,
        )

    def _set_clock(self, now: float) -> None:
        """The clock may go back: one that only went forward would be stuck for good after a wrong jump."""
        state = self.state
        state.now = now
        if state.accounting_time is not None and state.accounting_time > now:
            state.accounting_time = now
        if state.ledger.unclaimed:
            state.ledger.expire(now)

    def _open(self, request: Request, now: float) -> OpenDecision:
        kin, runtime = kinship(request), self.knowledge.runtime
        features = runtime.features(request, kin, now)
        estimate_seconds = runtime.estimate(request, features)
        return OpenDecision(
            request=request,
            kin=kin,
            tasks_left=request.array_tasks or 1,
            features=Features(features, self._classify(request, kin, estimate_seconds, now)),
            estimate_seconds=estimate_seconds,
        )

    def _classify(self, request: Request, kin: Kinship, estimate_seconds: int | None, now: float) -> Verdict:
        siblings = self.state.ledger.running_siblings(kin)
        return self.knowledge.classify(request, kin, estimate_seconds, siblings, now)

    def _complete(self, decision: Decision, opened: OpenDecision, *, is_new: bool) -> None:
        """All but memory and time: a job's disk, where it is steered if it is new, and its energy there."""
        learned = self.state.learned
        fit_disk(decision, opened, learned.disk)
        guess = opened.features.profile.guess
        if guess and guess.source is Source.MODULES and decision.profile:
            decision.reasons += (reasons.BY_MODULES,)
        if is_new and self._settings.profiles.steer:
            opened.placement, reason = steer(decision, self.site or STOCK_SITE, self._settings)
            decision.reasons += (reason,) if reason else ()
        decision.placement = opened.placement
        decision.energy_joules = learned.energy.joules(
            opened.request, opened.kin, decision.partition, opened.estimate_seconds
        )

    def _decide(self, decision_id: str, opened: OpenDecision) -> tuple[Decision, float | None]:
        state = self.state
        decision, stake = decide(
            decision_id, opened, state, self.knowledge, state.site, self._settings, state.now
        )
        if opened.admitted:
            state.ledger.set_slots(decision_id, opened, opened.tasks_at_once)
            opened.was_resized |= decision.resize is not None
        return decision, stake

    def _submitted(self, event: events.Submitted) -> Decision:
        ledger, now = self.state.ledger, self.state.now
        ledger.close(event.decision_id)  # It may be told twice.
        opened = self._open(event.request, now)
        decision, stake = self._decide(event.decision_id, opened)
        self._complete(decision, opened, is_new=True)
        ledger.add(event.decision_id, opened, now)
        if stake:
            ledger.budget.weigh(stake)
        self.knowledge.runtime.submitted(opened.request, opened.kin, now)
        return decision

    def _waiting(self, event: events.Waiting, opened: OpenDecision) -> Decision:
        self.state.ledger.set_slots(event.decision_id, opened, 0)
        opened.tasks_left = max(opened.tasks_left, event.waiting_tasks)
        self.state.ledger.set_start(opened, None)
        if not event.new_traits <= opened.request.traits:
            opened.request = replace(opened.request, traits=opened.request.traits | event.new_traits)
        if opened.features.profile.guess is None:
            opened.features.profile = self._classify(
                opened.request, opened.kin, opened.estimate_seconds, event.time
            )
        decision, _ = self._decide(event.decision_id, opened)
        self._complete(decision, opened, is_new=False)
        return decision

    def _started(self, event: events.Started) -> None:
        ledger = self.state.ledger
        opened = ledger.claim(event.decision_id)
        if opened is None:
            return
        ledger.set_start(opened, event.time)
        asked, slots = opened.request.memory, opened.slots
        if asked and event.held and event.held.unit_bytes < asked.unit_bytes:
            # It started cut, whatever we decided last.
            ledger.set_slots(event.decision_id, opened, 0)
            opened.ramp_key, slots = cut_ramp_key(opened.kin, opened), opened.tasks_at_once
        ledger.set_slots(event.decision_id, opened, slots)

    def _evicted(self, event: events.Evicted) -> None:
        state = self.state
        opened = state.ledger.claim(event.decision_id)  # With none, the run's own tag will tell.
        if opened and count_eviction(event.decision_id, event.job_id, state, self._settings):
            state.evictions.await_next_try(opened.request, opened.kin, event.time, opened.cut_bytes or 0)

    def _adopt(self, profiles: Profiles) -> None:
        self.knowledge.profiler.adopt(profiles)
        for opened in self.state.ledger.open.values():
            opened.features.profile = UNSURE  # It was a guess among other profiles.

    def _site_changed(self, site: Site) -> None:
        state = self.state
        state.site = site
        if state.accounting_time is None:
            state.accounting_time = state.now
        if site.peak_method and state.peak_method and site.peak_method != state.peak_method:
            self.knowledge.forget_peaks(state.now)
        state.peak_method = site.peak_method or state.peak_method
