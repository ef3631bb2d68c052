"""Rebooking a running job: to its peak so far, times a margin for how such jobs went on to grow.

A job is measured each time its age doubles, and rebooked at most once, since its memory cannot be raised
again. Sizes are one node's.
"""

import math
from dataclasses import replace

from jobfit.core.events import Measured
from jobfit.core.memory import MemoryPrediction
from jobfit.core.peaks import Basis
from jobfit.core.policy import admission, sizing
from jobfit.core.policy.admission import PolicyState
from jobfit.core.policy.exemptions import exemptions
from jobfit.core.policy.modes import in_control_group, mode_for
from jobfit.core.policy.pipeline import OpenDecision
from jobfit.core.policy.sizing import Size
from jobfit.core.prediction import Job, Predictor
from jobfit.core.records.decision import Decision, Mode, Reason
from jobfit.core.records.site import STOCK_SITE, Site
from jobfit.settings import Settings
from jobfit.units import show_bytes, show_seconds

_MAX_SETTLED_GROWTH = 1.10  # Of its peak, in the second half of its life so far.
_MAX_RISK = 0.05  # It is judged from other families, so a loose budget does not loosen it.
_MIN_SAVING = 0.25  # A smaller gain is not worth the job's one chance.
_MIN_MARGIN = 1.05  # The agent and accounting take their samples at different moments.
_MIN_REMAINING_SHARE = 0.25  # Of its age, until its time limit.
_MIN_OWN_RUNS = 3  # Until so many of its family were watched to their end, their peaks are its floor.
# Siblings grow together, so a family has only this many more rebooked at once than were watched to their end.
_MAX_UNPROVEN_RUNS = 10

_UNSETTLED = Reason("unsettled", "its memory is still growing")
_ENDS_SOON = Reason("ends_soon", "it is near its time limit")
_GROWTH_UNKNOWN = Reason("growth_unknown", "too few jobs of its age have ended to tell how they grow")
_MAY_GROW = Reason("may_grow", "similar jobs went on to use too much for a lower booking to be worth it")
_SLOW_START = Reason("slow_start", "no more of its family are rebooked until some have ended")


def has_settled(measured: Measured) -> bool:
    return 0 < measured.peak_bytes <= _MAX_SETTLED_GROWTH * measured.earlier_peak_bytes


def decide_running(
    opened: OpenDecision,
    measured: Measured,
    predictor: Predictor,
    state: PolicyState,
    site: Site | None,
    settings: Settings,
    now: float,
) -> Decision:
    """As `pipeline.decide`: size, exempt, admit. The run must not yet count as rebooked in `state`."""
    job, known_site = opened.job, site or STOCK_SITE
    # Its owner may have moved it, or opted out, since it was submitted.
    request = replace(
        job.request,
        account=measured.account or job.request.account,
        qos=measured.qos or job.request.qos,
        partition=measured.partition or job.request.partition,
        traits=job.request.traits | measured.new_traits,
    )
    mode = mode_for(request, settings.policy)
    size = _size(replace(job, request=request), measured, predictor, state, known_site, settings, now)
    used = f"it had used at most {show_bytes(measured.peak_bytes)} after {show_seconds(measured.age_seconds)}"
    decision = Decision(
        decision_id=opened.decision_id,
        time=now,
        request=request,
        mode=mode,
        family=job.keys.family,
        control_group=mode is Mode.ENFORCE and in_control_group(opened.decision_id, settings.policy),
        running_job_id=measured.job_id,
        is_booking=True,
        grant=size.memory,
        risk=size.risk,
        reasons=(Reason("running_peak", used), *size.reasons),
        exemptions=exemptions(request, known_site, settings.policy),
    )
    decision.enforceable = not decision.exemptions
    if mode is Mode.ENFORCE and not decision.control_group:
        decision.holds = state.pauses(site, predictor.peaks_since_method_changed, settings, now)
        decision.holds += admission.node_pauses(request, known_site)
        proven_runs = predictor.state.growth.of_family(job.keys.name).ended_runs
        if state.rebooked_runs.get(job.keys.name, 0) >= proven_runs + _MAX_UNPROVEN_RUNS:
            decision.holds += (_SLOW_START,)
        if decision.enforceable and not decision.holds:
            decision.resize = decision.grant
    return decision


def _size(
    job: Job,
    measured: Measured,
    predictor: Predictor,
    state: PolicyState,
    site: Site,
    settings: Settings,
    now: float,
) -> Size:
    asked, age_seconds, budget = job.request.memory, measured.age_seconds, settings.sizing.risk_budget
    # A job is taken to run as long again.
    remaining_seconds = min(age_seconds, (measured.time_limit_seconds or math.inf) - age_seconds)
    factors, risks = predictor.state.growth.factors_and_risks(age_seconds)
    max_risk = min(sizing.MAX_RISK_IN_BUDGETS * budget, _MAX_RISK)
    if asked is None or not has_settled(measured):
        return Size(None, None, (_UNSETTLED,))
    if remaining_seconds < _MIN_REMAINING_SHARE * age_seconds:
        return Size(None, None, (_ENDS_SOON,))
    if state.next_tries.includes(job, now):
        return Size(None, None, (sizing.AFTER_EVICTION,))
    if not risks or risks[0] > max_risk:
        return Size(None, None, (_GROWTH_UNKNOWN,))

    # A requeue keeps the booking until the daemon has seen it, so it must not fit too small a node.
    min_share = sizing.min_booking_share(job.request, asked, site)
    family = predictor.state.growth.of_family(job.keys.name)
    if family.ended_runs < _MIN_OWN_RUNS:
        min_share = max(min_share, _family_peak_share(predictor.predict(job, now, max_risk).memory))
    request_bytes = measured.booked_bytes * asked.unit_bytes / measured.held.unit_bytes
    base_bytes = _MIN_MARGIN * measured.peak_bytes
    # However rare such growth is elsewhere, it is to be expected of a family that has shown it.
    min_bytes = math.ceil(max(min_share * request_bytes, base_bytes * max(family.factors, default=1.0)))

    job_bytes = measured.booked_bytes * job.request.nodes
    prices = state.prices(job.request, job_bytes, remaining_seconds, 0, site, settings)
    sizes_bytes = [base_bytes * factor for factor in factors]
    cheapest = sizing.cheapest_booking(
        measured.held, measured.booked_bytes, sizes_bytes, risks, max_risk, prices, min_bytes, settings.sizing
    )
    if cheapest is None or cheapest[0].unit_bytes > (1 - _MIN_SAVING) * measured.held.unit_bytes:
        return Size(None, None, (_MAY_GROW,))
    booking, risk = cheapest
    booked_bytes = measured.booked_bytes * booking.unit_bytes // measured.held.unit_bytes
    text = (
        f"{show_bytes(booked_bytes)} fits, by how {len(factors)} jobs of that age grew:"
        f" the chance that it needs more is {risk:.1%}"
    )
    return Size(booking, risk, (Reason("growth", text),))


def _family_peak_share(peak: MemoryPrediction | None) -> float:
    """Of its request. Other users' runs of its program say less, so only the lowest of those counts."""
    if peak and peak.basis is Basis.PROGRAM:
        return peak.latest_bytes[0] / peak.limit_bytes
    return peak.latest_bytes[-1] / peak.limit_bytes if peak and peak.basis <= Basis.NAME else 0.0
