"""One decision on one job, at submit or while it waits: predict, size, exempt, admit.

jobfit can do four things to a job, and only in enforce mode:

- book less memory than it asked for. It may still use its whole request. `rebooking` does so while it runs
- raise its memory, if the site sets `sizing.raise_memory`
- give the scheduler its runtime estimate as a soft limit. The time limit is never lowered
- steer it, at submit, by a rule of the site's own
"""

from dataclasses import dataclass, field

from jobfit.core.family import limit_bytes
from jobfit.core.growth import MeasuredRun
from jobfit.core.policy import admission, advice, sizing
from jobfit.core.policy.admission import PolicyState
from jobfit.core.policy.exemptions import exemptions, soft_limit_seconds
from jobfit.core.policy.modes import in_control_group, mode_for
from jobfit.core.policy.steering import steer
from jobfit.core.prediction import Job, Prediction, Predictor
from jobfit.core.profile.classifier import Source
from jobfit.core.records.decision import Decision, Mode, Placement, Reason
from jobfit.core.records.site import STOCK_SITE, Site
from jobfit.settings import Settings

_BY_MODULES = Reason("profile", "no similar job has run, so its profile is that of jobs with its modules")


@dataclass(slots=True)
class OpenDecision:
    """A job or an array whose outcome is still to come, and what that will be scored against."""

    decision_id: str  # Empty for a dry run.
    job: Job
    tasks_left: int
    start_time: float | None = None
    placement: Placement | None = None

    # As of its latest decision.
    is_enforced: bool = False
    stake_byte_seconds: float | None = None
    booking_bytes: int | None = None  # Once admitted, also where it is only scored and not set.
    risk: float = 0.0
    slow_start_key: str = ""

    was_resized: bool = False  # By any decision so far.
    booked_tasks: int = 0  # Those that count against the risk budget and slow start.
    measured_runs: dict[str, MeasuredRun] = field(default_factory=dict)  # By job id.

    @property
    def tasks_at_once(self) -> int:
        return min(self.tasks_left, self.job.request.array_throttle or self.tasks_left)


def decide(
    opened: OpenDecision,
    predictor: Predictor,
    state: PolicyState,
    site: Site | None,
    settings: Settings,
    now: float,
    *,
    is_new: bool,
) -> Decision:
    """It changes only `opened`, which must have no booked tasks. `site` is None until it has been read."""
    job, request, known_site = opened.job, opened.job.request, site or STOCK_SITE
    mode = mode_for(request, settings.policy)
    decision = Decision(
        decision_id=opened.decision_id,
        time=now,
        request=request,
        mode=mode,
        family=job.keys.family,
        is_booking=True,
    )

    # Predict: the chance that it outgrows each size.
    risk_budget = state.risk_budget(settings)
    prediction = predictor.predict(job, now, sizing.MAX_RISK_IN_BUDGETS * risk_budget)
    _describe(decision, opened, prediction)

    # Size: the booking of least expected cost. It is worked out in every mode, as advice.
    is_next_try = state.next_tries.includes(job, now)
    size = sizing.choose(
        request, prediction, is_next_try, state.risk, risk_budget, known_site, settings.sizing
    )
    decision.grant, decision.risk, decision.reasons = size

    # Exempt: some jobs always keep their full request.
    decision.exemptions = exemptions(request, known_site, settings.policy)
    decision.enforceable = not decision.exemptions

    # Admit: a job is changed only in enforce mode, outside the control group, while nothing pauses booking.
    if mode is Mode.ENFORCE and opened.decision_id:
        decision.control_group = in_control_group(opened.decision_id, settings.policy)
    opened.is_enforced = mode is Mode.ENFORCE and not decision.control_group
    if opened.is_enforced:
        decision.holds = state.pauses(site, predictor.peaks_since_method_changed, settings, now)
        decision.holds += admission.node_pauses(request, known_site)
        if not admission.full_pause(decision.holds):
            decision.soft_limit_seconds = soft_limit_seconds(request, job.estimate_seconds, known_site, now)
    _admit_size(decision, opened, prediction, state)

    _add_disk_and_profile_reasons(decision, job, predictor)
    if is_new and settings.profiles.steer:
        opened.placement, reason = steer(decision, known_site, settings)
        decision.reasons += (reason,) if reason else ()
    decision.placement = opened.placement
    energy = predictor.state.energy
    decision.energy_joules = energy.joules(request, job.keys, decision.partition, job.estimate_seconds)
    return decision


def _describe(decision: Decision, opened: OpenDecision, prediction: Prediction) -> None:
    job, request, memory = opened.job, opened.job.request, prediction.memory
    decision.profile, decision.profile_confidence, _ = job.profile
    decision.estimate_seconds = job.estimate_seconds
    decision.precedents = prediction.precedents
    decision.warnings = advice.warnings(request, prediction)
    decision.advice = advice.idle_advice(request, prediction.same_name)
    job.memory_features = opened.stake_byte_seconds = None
    if memory:
        decision.expected_peak_bytes = (
            memory.typical_bytes * (request.memory_bytes or 0) // memory.limit_bytes
        )
        job.memory_features, opened.stake_byte_seconds = memory.features, prediction.stake_byte_seconds


def _admit_size(decision: Decision, opened: OpenDecision, prediction: Prediction, state: PolicyState) -> None:
    """A booking that is only scored goes through slow start too, so that observing predicts enforcing."""
    may_change = opened.is_enforced and decision.enforceable and not decision.holds
    opened.booking_bytes, opened.risk = None, decision.risk or 0.0
    if decision.grant and prediction.memory and decision.risk is not None:  # A raise has no risk.
        booking_bytes = limit_bytes(decision.grant, decision.request.cpus)
        opened.slow_start_key = admission.slow_start_key(opened.job, prediction.memory, is_real=may_change)
        tasks = state.booked_tasks.get(opened.slow_start_key, 0) + opened.tasks_at_once
        if pause := admission.slow_start_pause(prediction.memory, booking_bytes, tasks):
            decision.holds += (pause,) if opened.is_enforced else ()
            return
        opened.booking_bytes = booking_bytes
    if may_change:
        decision.resize = decision.grant


def _add_disk_and_profile_reasons(decision: Decision, job: Job, predictor: Predictor) -> None:
    if disk := advice.disk_advice(job.request, predictor.state.disk.find(job.request, job.keys)):
        decision.disk_grant_bytes, reason = disk
        decision.reasons += (reason,)
    if decision.profile and job.profile.guess and job.profile.guess.source is Source.MODULES:
        decision.reasons += (_BY_MODULES,)
