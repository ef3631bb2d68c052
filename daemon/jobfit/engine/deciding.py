"""From a forecast to a decision. Nothing here changes the engine's state."""

from jobfit.engine import reasons
from jobfit.engine.knowledge import Knowledge
from jobfit.engine.ledger import OpenDecision, ramp_key
from jobfit.engine.prospect import Forecast
from jobfit.engine.state import EngineState
from jobfit.policy import shortfall
from jobfit.policy.modes import in_control_group, mode_for
from jobfit.policy.rules import exemptions, site_holds
from jobfit.policy.sizing import MOST_RISK_IN_BUDGETS, cheapest_cut, fails_too_often, risk_cap
from jobfit.policy.slow_start import Ramp
from jobfit.policy.time_limit import soft_limit_seconds
from jobfit.prediction.disk import DiskRecord
from jobfit.prediction.family import limit_bytes
from jobfit.prediction.memory.outlook import Basis, Outlook
from jobfit.records.decision import Decision, Mode, Reason
from jobfit.records.request import Memory
from jobfit.records.site import Site
from jobfit.settings import Settings
from jobfit.units import MIB, show_seconds

STOCK_SITE = Site()
_NEW_RAMP = Ramp()
_PEAKS_AFTER_CHANGE = 20

_STALE_RULE = "accounting_stale"
_PAUSED = Reason("paused", "an admin has paused jobfit")
_NEW_PEAK_METHOD = Reason(
    "peak_method_changed", "peaks are now measured in another way, and too few have come in"
)


def cluster_holds(state: EngineState, site: Site | None, settings: Settings, now: float) -> list[Reason]:
    """Why nothing at all is cut, guards aside."""
    holds = list(site_holds(site))
    if state.paused:
        holds.append(_PAUSED)
    if state.accounting_time is not None:
        behind_seconds = now - state.accounting_time
        if behind_seconds > settings.learning.stale_accounting_seconds + settings.daemon.accounting_seconds:
            text = f"accounting is {show_seconds(behind_seconds)} behind, so a wrong cut would go unseen"
            holds.append(Reason(_STALE_RULE, text))
    learned = state.learned
    if learned.record.peak_epoch and learned.peaks_in_epoch < _PEAKS_AFTER_CHANGE:
        holds.append(_NEW_PEAK_METHOD)
    return holds


def decide(
    decision_id: str,
    opened: OpenDecision,
    state: EngineState,
    knowledge: Knowledge,
    site: Site | None,
    settings: Settings,
    now: float,
) -> tuple[Decision, float | None]:
    """Fills in `opened`, which must hold no slots. Also gives the byte-seconds at stake, if known."""
    request, kin = opened.request, opened.kin
    siblings = state.ledger.start_times.get(kin.shape, ())
    forecast = knowledge.forecast(
        request, kin, now, siblings, MOST_RISK_IN_BUDGETS * settings.sizing.risk_budget
    )
    outlook, verdict = forecast.outlook, opened.features.profile
    mode = mode_for(request, settings.policy)
    # A dry run has no id to draw its group from.
    in_control = mode is Mode.ENFORCE and bool(decision_id) and in_control_group(decision_id, settings.policy)
    exempt = exemptions(request, site or STOCK_SITE, settings.policy, opened.estimate_seconds)
    decision = Decision(
        decision_id=decision_id,
        time=now,
        request=request,
        mode=mode,
        family=kin.family,
        control_group=in_control,
        profile=verdict.profile,
        profile_confidence=verdict.confidence,
        estimate_seconds=opened.estimate_seconds,
        enforceable=not exempt,
        reasons=(forecast.basis,),
        exemptions=exempt,
        warnings=forecast.warnings,
        advice=forecast.advice,
        precedents=forecast.precedents,
    )
    opened.enforcing = mode is Mode.ENFORCE and not in_control
    opened.features.memory = outlook.evidence if outlook else None
    opened.cut, opened.risk, opened.admitted, opened.guarded = None, 0.0, False, False
    if opened.enforcing:
        decision.holds = tuple(cluster_holds(state, site, settings, now))
        # While the scheduler cannot be read, we may not know of a new reservation.
        if site and not any(hold.rule in (_PAUSED.rule, _STALE_RULE) for hold in decision.holds):
            decision.soft_limit_seconds = soft_limit_seconds(request, opened.estimate_seconds, site, now)
    if request.memory is None or outlook is None:
        return decision, None

    decision.expected_peak_bytes = outlook.typical_bytes * (request.memory_bytes or 0) // forecast.limit_bytes
    if not forecast.runs_short:
        _cut(decision, opened, request.memory, forecast, outlook, state, settings)
    elif settings.sizing.raise_memory:
        _raise(
            decision, opened, request.memory, outlook.latest_bytes / forecast.limit_bytes, site or STOCK_SITE
        )
    return decision, forecast.stake


def fit_disk(decision: Decision, opened: OpenDecision, disk: DiskRecord) -> None:
    """It is cut only where memory could be, as it has the same rescue."""
    asked_bytes = opened.request.disk_bytes
    if asked_bytes and (fit := disk.fit(opened.kin, asked_bytes, opened.tasks_at_once)):
        decision.disk_grant_bytes, reason = fit
        decision.reasons += (reason,)
        if opened.enforcing and decision.enforceable and not decision.holds:
            decision.disk_resize_bytes = decision.disk_grant_bytes


def _cut(
    decision: Decision,
    opened: OpenDecision,
    asked: Memory,
    forecast: Forecast,
    outlook: Outlook,
    state: EngineState,
    settings: Settings,
) -> None:
    kin, now, sizing, ramps = opened.kin, decision.time, settings.sizing, state.ledger.ramps
    limit = forecast.limit_bytes
    # Jobs that are sized from the same evidence fail together, whatever their names.
    circle = kin.name if outlook.basis <= Basis.NAME else kin.request
    real_key = ramp_key(circle, is_real=True)
    real_ramp = ramps.get(real_key) or _NEW_RAMP
    price = state.ledger.budget.price(forecast.stake, sizing.risk_budget)
    dry_key = ramp_key(circle, is_real=False)
    dry_ramp = ramps.get(dry_key) or _NEW_RAMP
    floor = max(real_ramp.floor(now), dry_ramp.floor(now))
    cap = risk_cap(sizing.risk_budget, outlook.is_known)
    cut = cheapest_cut(asked, limit, outlook.sizes_bytes, outlook.risks, cap, price, floor, sizing)
    if cut is None:
        if floor:
            decision.reasons += (reasons.FAILED_AFTER_CUT,)
        elif max(outlook.highest_bytes, sizing.least_memory_mib * MIB) > limit * (1 - sizing.least_saving):
            decision.reasons += (reasons.FILLS_REQUEST,)
        else:
            decision.reasons += (reasons.TOO_RISKY,)
        return
    grant, risk = opened.cut, opened.risk = decision.grant, decision.risk = cut
    decision.reasons += (reasons.fit(limit_bytes(grant, opened.request.cpus), risk),)
    if fails_too_often(
        forecast.success_share, forecast.failed_time_share, 1 - grant.unit_bytes / asked.unit_bytes
    ):
        decision.exemptions += (reasons.USUALLY_FAILS,)
        decision.enforceable = False

    is_real = opened.enforcing and decision.enforceable and not decision.holds
    opened.ramp_key, ramp = (real_key, real_ramp) if is_real else (dry_key, dry_ramp)
    holds = state.outcomes.holds(kin, opened.ramp_key, sizing.risk_budget, now) if opened.enforcing else []
    opened.guarded = bool(holds)
    if slowed := ramp.hold(opened.tasks_at_once, now, settings.daemon.refit_seconds):
        holds.append(slowed)
    opened.admitted = not holds
    if holds and opened.enforcing:
        decision.holds += tuple(holds)
    elif is_real:
        decision.resize = grant


def _raise(decision: Decision, opened: OpenDecision, asked: Memory, need_share: float, site: Site) -> None:
    decision.grant = shortfall.raised(opened.request, asked, need_share, site)
    if decision.grant is None:
        return
    decision.reasons += (reasons.raising(limit_bytes(decision.grant, opened.request.cpus)),)
    if opened.enforcing and decision.enforceable and not decision.holds:
        decision.resize = decision.grant
