"""One decision on one job, at submit or while it waits: predict, size, exempt, admit.

jobfit can do four things to a job, and only in enforce mode:

- book less memory than it asked for. It may still use its whole request. `rebooking` does so while it runs
- raise its memory, if the site sets `sizing.raise_memory`
- give the scheduler its runtime estimate as a soft limit. The time limit is never lowered
- steer it, at submit, to other nodes or a smaller GPU, by a rule of the site's own
"""

from dataclasses import dataclass, field

from jobfit.core.family import limit_bytes
from jobfit.core.growth import MeasuredRun
from jobfit.core.peaks import Basis
from jobfit.core.policy import admission, advice, sizing
from jobfit.core.policy.admission import PolicyState
from jobfit.core.policy.exemptions import exemptions, soft_limit_seconds
from jobfit.core.policy.gpus import decide_gpus
from jobfit.core.policy.modes import in_control_group, mode_for
from jobfit.core.policy.sizing import Prices, Size
from jobfit.core.policy.steering import steer
from jobfit.core.prediction import Job, Prediction, Predictor
from jobfit.core.profile.classifier import Source
from jobfit.core.records.decision import Decision, Mode, Placement, Reason
from jobfit.core.records.request import Trait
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
    mean_seconds: float | None = None  # Only where its memory was predicted.
    booking_bytes: int | None = None  # Also where it is only scored and not set.
    risk: float = 0.0
    model_risk: float = 0.0  # Before it was calibrated.
    sibling_key: str = ""  # Of the jobs that are sized from the same peaks.

    booked_tasks: int = 0  # Those that count against the risk budget, and as siblings.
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
    prediction = predictor.predict(job, now, sizing.MAX_RISK_IN_BUDGETS * settings.sizing.risk_budget)
    _describe(decision, opened, prediction)

    # Size: the booking of least expected cost. It is worked out in every mode, as advice.
    decision.grant, decision.risk, decision.reasons = _size(
        opened, prediction, state, known_site, settings, now
    )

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
        if decision.enforceable and not decision.holds:
            decision.resize = decision.grant

    _add_disk_and_profile_reasons(decision, job, predictor)
    if is_new and settings.profiles.steer:
        opened.placement, reason = steer(decision, known_site, settings)
        decision.reasons += (reason,) if reason else ()
    if request.gpus and (gpus := predictor.state.gpus.predict(request, job.keys)):
        opened.placement = (
            decide_gpus(decision, gpus, known_site, settings.gpus, is_new=is_new) or opened.placement
        )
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
    job.memory_features = opened.mean_seconds = None
    if memory:
        decision.expected_peak_bytes = (
            memory.typical_bytes * (request.memory_bytes or 0) // memory.limit_bytes
        )
        job.memory_features, opened.mean_seconds = memory.features, prediction.mean_seconds


def _size(
    opened: OpenDecision,
    prediction: Prediction,
    state: PolicyState,
    site: Site,
    settings: Settings,
    now: float,
) -> Size:
    job, request, peak = opened.job, opened.job.request, prediction.memory
    prices = Prices(0, 0)
    if peak:
        own_peaks = peak.runs if peak.basis <= Basis.NAME else 0
        # Jobs that are sized by one guess count together, whatever their names. A workflow's steps differ.
        is_own_kind = own_peaks or Trait.WORKFLOW in request.traits
        opened.sibling_key = job.keys.name if is_own_kind else job.keys.request
        siblings = state.booked_tasks.get(opened.sibling_key, 0) + opened.tasks_at_once - 1
        prices = state.prices(
            request,
            request.memory_bytes or 1,
            prediction.mean_seconds,
            siblings / (own_peaks + 1),
            site,
            settings,
        )
    is_next_try = state.next_tries.includes(job, now)
    size, opened.model_risk = sizing.choose(
        request, peak, is_next_try, prices, state.risk, site, settings.sizing
    )
    opened.risk = size.risk or 0.0
    opened.booking_bytes = limit_bytes(size.memory, request.cpus) if size.memory and size.risk else None
    return size


def _add_disk_and_profile_reasons(decision: Decision, job: Job, predictor: Predictor) -> None:
    if disk := advice.disk_advice(job.request, predictor.state.disk.find(job.request, job.keys)):
        decision.disk_grant_bytes, reason = disk
        decision.reasons += (reason,)
    if decision.profile and job.profile.guess and job.profile.guess.source is Source.MODULES:
        decision.reasons += (_BY_MODULES,)
