"""From a prospect to a decision. Nothing here changes the engine's state."""

import math

from jobfit.core.disk import DiskRecord
from jobfit.core.engine import reasons
from jobfit.core.engine.knowledge import Knowledge
from jobfit.core.engine.ledger import OpenDecision, ramp_key
from jobfit.core.engine.prospect import Prospect
from jobfit.core.engine.state import EngineState
from jobfit.core.family import limit_bytes
from jobfit.core.memory.outlook import Basis, Outlook
from jobfit.core.policy import shortfall
from jobfit.core.policy.holds import node_holds, stopping_hold
from jobfit.core.policy.modes import in_control_group, mode_for
from jobfit.core.policy.rules import exemptions
from jobfit.core.policy.sizing import (
    MOST_RISK_IN_BUDGETS,
    cheapest_cut,
    min_booking_share,
    risk_cap,
)
from jobfit.core.policy.slow_start import Ramp
from jobfit.core.policy.time_limit import soft_limit_seconds
from jobfit.core.records.decision import Decision, Mode, Reason
from jobfit.core.records.request import Memory
from jobfit.core.records.site import Site
from jobfit.settings import Settings
from jobfit.settings.engine import SizingSettings
from jobfit.units import MIB

STOCK_SITE = Site()
_NEW_RAMP = Ramp()
_ABOVE_LATEST_PEAKS = 1.01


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
    request, kin, policy = opened.request, opened.kin, settings.policy
    most_risk = MOST_RISK_IN_BUDGETS * state.risk_budget(settings)
    prospect = knowledge.prospect(request, kin, now, state.ledger.running_siblings(kin), most_risk)
    outlook, verdict = prospect.outlook, opened.features.profile
    mode = mode_for(request, policy)
    is_enforced = mode is Mode.ENFORCE
    # A dry run has no id to draw its group from.
    in_control = is_enforced and bool(decision_id) and in_control_group(decision_id, policy)
    exempt = exemptions(request, site or STOCK_SITE, policy)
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
        is_booking=True,
        reasons=(prospect.basis,),
        exemptions=exempt,
        warnings=prospect.warnings,
        advice=prospect.advice,
        precedents=prospect.precedents,
    )
    opened.enforcing = is_enforced and not in_control
    opened.features.memory = outlook.evidence if outlook else None
    opened.cut, opened.risk, opened.admitted = None, 0.0, False
    if opened.enforcing:
        decision.holds = state.cluster_holds(site, settings, now)
        if site:
            decision.holds += node_holds(request, site)
        if site and not stopping_hold(decision.holds):
            decision.soft_limit_seconds = soft_limit_seconds(request, opened.estimate_seconds, site, now)
    asked = request.memory
    if asked is None or outlook is None:
        return decision, None

    asked_bytes = asked.job_bytes(request.nodes, request.cpus)
    decision.expected_peak_bytes = outlook.typical_bytes * asked_bytes // outlook.limit_bytes
    if not prospect.runs_short:
        _size(decision, opened, asked, prospect, outlook, state, settings)
    elif settings.sizing.raise_memory:
        _raise(decision, opened, asked, outlook.latest_bytes / outlook.limit_bytes, site or STOCK_SITE)
    return decision, prospect.stake_byte_seconds


def fit_disk(decision: Decision, opened: OpenDecision, disk: DiskRecord) -> None:
    """Disk is only advised on."""
    asked_bytes = opened.request.disk_bytes
    if asked_bytes and (fit := disk.fit(opened.kin, asked_bytes, opened.tasks_at_once)):
        decision.disk_grant_bytes, reason = fit
        decision.reasons += (reason,)


def _may_change(decision: Decision, opened: OpenDecision) -> bool:
    return opened.enforcing and decision.enforceable and not decision.holds


def _size(
    decision: Decision,
    opened: OpenDecision,
    asked: Memory,
    prospect: Prospect,
    outlook: Outlook,
    state: EngineState,
    settings: Settings,
) -> None:
    kin, now, sizing, ledger = opened.kin, decision.time, settings.sizing, state.ledger
    # Jobs that are sized from the same evidence fail together, whatever their names.
    circle = kin.name if outlook.basis <= Basis.NAME else kin.request
    if state.evictions.may_be_next_try(opened.request, kin, now):
        decision.reasons += (reasons.AFTER_EVICTION,)
        return
    budget = state.risk_budget(settings)
    most_risk = risk_cap(budget, outlook.is_known)
    price = ledger.budget.price(prospect.stake_byte_seconds, budget)
    share = min_booking_share(opened.request, asked, state.site or STOCK_SITE)
    floor_bytes, floor_reason = math.ceil(share * outlook.limit_bytes), reasons.SMALL_NODES
    min_bytes = floor_bytes
    if outlook.basis is Basis.FAMILY:
        # So an overdraft raises the next booking, however rare it is.
        min_bytes = max(min_bytes, math.ceil(_ABOVE_LATEST_PEAKS * outlook.latest_highest_bytes))
    cut = cheapest_cut(
        asked, outlook.limit_bytes, outlook.sizes_bytes, outlook.risks, most_risk, price, min_bytes, sizing
    )
    if cut is None:
        decision.reasons += (floor_reason if floor_bytes else _refusal(outlook, sizing),)
        return
    grant, risk = cut
    opened.cut = decision.grant = grant
    opened.risk = decision.risk = risk
    decision.reasons += (reasons.fit(limit_bytes(grant, opened.request.cpus), risk),)
    if floor_bytes > outlook.highest_bytes:
        decision.reasons += (floor_reason,)
    _admit(decision, opened, circle, outlook, state)


def _refusal(outlook: Outlook, sizing: SizingSettings) -> Reason:
    least_bytes = max(outlook.highest_bytes, sizing.least_memory_mib * MIB)
    is_full = least_bytes > outlook.limit_bytes * (1 - sizing.least_saving)
    return reasons.FILLS_REQUEST if is_full else reasons.TOO_RISKY


def _admit(
    decision: Decision, opened: OpenDecision, circle: str, outlook: Outlook, state: EngineState
) -> None:
    """Sets the size, unless slow start holds it back. One that is only scored queues too."""
    is_real = _may_change(decision, opened)
    opened.ramp_key = ramp_key(circle, is_real)
    ramp = state.ledger.ramps.get(opened.ramp_key) or _NEW_RAMP
    own_peaks = outlook.runs if outlook.basis <= Basis.NAME else 0
    slowed = ramp.booking_hold(opened.tasks_at_once, own_peaks, (opened.cut_bytes or 0) / outlook.limit_bytes)
    opened.admitted = not slowed
    if slowed and opened.enforcing:
        decision.holds += (slowed,)
    elif is_real:
        decision.resize = decision.grant


def _raise(decision: Decision, opened: OpenDecision, asked: Memory, need_share: float, site: Site) -> None:
    decision.grant = shortfall.raised(opened.request, asked, need_share, site)
    if decision.grant is None:
        return
    decision.reasons += (reasons.raising(limit_bytes(decision.grant, opened.request.cpus)),)
    if _may_change(decision, opened):
        decision.resize = decision.grant
