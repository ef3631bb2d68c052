"""From a forecast to a decision. Nothing here changes the engine's state."""

from jobfit.engine import reasons
from jobfit.engine.knowledge import Forecast, Knowledge
from jobfit.engine.ledger import OpenDecision, ramp_key
from jobfit.engine.state import EngineState
from jobfit.policy import shortfall
from jobfit.policy.modes import in_control_group, mode_for
from jobfit.policy.rules import exemptions, site_holds
from jobfit.policy.sizing import MOST_RISK_IN_BUDGETS, cheapest_cut
from jobfit.policy.slow_start import Ramp
from jobfit.policy.time_limit import soft_limit_seconds
from jobfit.prediction.family import limit_bytes
from jobfit.prediction.memory import Basis, Outlook
from jobfit.records.decision import Decision, Mode, Reason
from jobfit.records.request import Memory
from jobfit.records.site import Site
from jobfit.settings import Settings
from jobfit.units import HOUR, show_seconds

STOCK_SITE = Site()
_NEW_RAMP = Ramp()
_LEAST_SUCCESS_SHARE = 0.7
_PEAKS_AFTER_CHANGE = 20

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
            holds.append(Reason("accounting_stale", text))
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
    siblings = state.ledger.open_by_name.get(kin.name, 0) - (decision_id in state.ledger.open)
    forecast = knowledge.forecast(
        request, kin, now, siblings, MOST_RISK_IN_BUDGETS * settings.sizing.risk_budget
    )
    outlook, like = forecast.outlook, forecast.like
    mode = mode_for(request, settings.policy)
    in_control = mode is Mode.ENFORCE and bool(decision_id) and in_control_group(decision_id, settings.policy)
    exempt = exemptions(request, site or STOCK_SITE, settings.policy, opened.estimate_seconds)
    if like and like.success_share < _LEAST_SUCCESS_SHARE:
        exempt += (reasons.USUALLY_FAILS,)
    decision = Decision(
        decision_id=decision_id,
        time=now,
        request=request,
        mode=mode,
        family=kin.family,
        control_group=in_control,
        profile=forecast.profile,
        estimate_seconds=opened.estimate_seconds,
        enforceable=not exempt,
        exemptions=exempt,
        precedents=forecast.nearest.precedents if forecast.nearest else (),
    )
    opened.enforcing = mode is Mode.ENFORCE and not in_control
    opened.profile_features = forecast.profile_features
    opened.memory_features = outlook.evidence if outlook else None
    opened.cut, opened.risk, opened.admitted, opened.guarded = None, 0.0, False, False

    if opened.enforcing:
        decision.holds = tuple(cluster_holds(state, site, settings, now))
        if site and not state.paused:
            decision.soft_limit_seconds = soft_limit_seconds(request, opened.estimate_seconds, site, now)
    if like and (warning := shortfall.time_warning(like.precedents, request.time_limit_seconds)):
        decision.warnings = (warning,)
    if request.memory is None or outlook is None:
        decision.reasons = (reasons.TOO_LITTLE_HISTORY if request.memory else reasons.NO_REQUEST,)
        return decision, None

    limit = limit_bytes(request.memory, request.cpus)
    decision.expected_peak_bytes = outlook.typical_bytes * (request.memory_bytes or limit) // limit
    decision.reasons = (
        reasons.history(outlook.basis, outlook.runs, outlook.typical_bytes, outlook.highest_bytes),
    )
    stake = _stake(decision, forecast)
    if outlook.basis <= Basis.NAME and (warning := shortfall.memory_warning(outlook.latest_bytes, limit)):
        decision.warnings += (warning,)
        if settings.sizing.raise_memory:
            _raise(decision, opened, request.memory, outlook.latest_bytes / limit, site or STOCK_SITE)
    else:
        _cut(decision, opened, request.memory, outlook, stake, state, settings)
    return decision, stake


def _stake(decision: Decision, forecast: Forecast) -> float:
    request, nearest = decision.request, forecast.nearest
    limit_seconds = request.time_limit_seconds
    seconds = nearest.mean_elapsed_seconds if nearest else HOUR
    if limit_seconds:
        # Short runs end first, so a short history understates.
        runs = min(forecast.like.runs, 10) if forecast.like else 0.3
        seconds = min(limit_seconds, (seconds * runs + 0.1 * limit_seconds) / (runs + 0.5))
    return max(seconds, 1.0) * (request.memory_bytes or 1)


def _cut(
    decision: Decision,
    opened: OpenDecision,
    asked: Memory,
    outlook: Outlook,
    stake: float,
    state: EngineState,
    settings: Settings,
) -> None:
    kin, now, budget, cpus = opened.kin, decision.time, settings.sizing.risk_budget, opened.request.cpus
    is_real = opened.enforcing and decision.enforceable and not decision.holds
    # Jobs that are sized from the same evidence fail together, whatever their names.
    opened.ramp_key = ramp_key(kin.name if outlook.basis <= Basis.NAME else kin.request, is_real)
    ramp = state.ledger.ramps.get(opened.ramp_key) or _NEW_RAMP
    price = state.ledger.budget.price(stake, budget)
    limit = limit_bytes(asked, cpus)
    cut = cheapest_cut(
        asked, limit, outlook.sizes_bytes, outlook.risks, price, ramp.floor(now), settings.sizing
    )
    if cut is None:
        is_full = outlook.highest_bytes > limit * (1 - settings.sizing.least_saving)
        decision.reasons += (reasons.FILLS_REQUEST if is_full else reasons.TOO_RISKY,)
        return
    opened.cut, opened.risk = decision.grant, decision.risk = cut
    decision.reasons += (reasons.fit(limit_bytes(cut[0], cpus), cut[1]),)

    holds = state.outcomes.holds(kin, budget, now) if opened.enforcing else []
    opened.guarded = bool(holds)
    if slowed := ramp.hold(opened.tasks_at_once):
        holds.append(slowed)
    opened.admitted = not holds
    if holds and opened.enforcing:
        decision.holds += tuple(holds)
    elif is_real:
        decision.resize = decision.grant


def _raise(decision: Decision, opened: OpenDecision, asked: Memory, need_share: float, site: Site) -> None:
    decision.grant = shortfall.raised(opened.request, asked, need_share, site)
    if decision.grant is None:
        return
    decision.reasons += (reasons.raising(limit_bytes(decision.grant, opened.request.cpus)),)
    # That its like fail is the very reason to raise it.
    decision.exemptions = tuple(rule for rule in decision.exemptions if rule is not reasons.USUALLY_FAILS)
    decision.enforceable = not decision.exemptions
    if opened.enforcing and decision.enforceable and not decision.holds:
        decision.resize = decision.grant
