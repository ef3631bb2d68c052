"""Decides the submissions that the worker finds in a queue, as Fit decides those that a hook sends."""

import logging
import time
from collections.abc import Callable

from jobfit.events import Submitted
from jobfit.records.decision import Decision
from jobfit.records.request import Trait
from jobfit.server.activity import Activity
from jobfit.server.host import EngineHost
from jobfit.server.messages import Arrival, Arrived, Decided

log = logging.getLogger(__name__)


def decide_arrivals(
    arrived: Arrived, host: EngineHost, activity: Activity, observe_seconds: Callable[[float], None]
) -> Decided:
    decisions = []
    for arrival in arrived.arrivals:
        activity.submissions += 1
        activity.last_submission_time = time.time()
        # One that waited out a stall must not use up a family's cuts. It is asked about again.
        if time.time() > arrived.deadline:
            activity.passed_through["abandoned"] += 1
            continue
        started = time.perf_counter()
        try:
            decision = _decide(arrival, host)
        except Exception:  # Whatever goes wrong, the answer is to leave the job alone.
            log.exception("a job went through unchanged")
            activity.passed_through["error"] += 1
            continue
        observe_seconds(time.perf_counter() - started)
        if decision is None:
            activity.passed_through["not_ready"] += 1
        else:
            activity.count(decision)
            decisions.append(decision)
    return Decided(arrived.ticket, decisions)


def _decide(arrival: Arrival, host: EngineHost) -> Decision | None:
    request = arrival.request
    if arrival.user_word in ("never", "on"):
        host.set_opted_out(request.user, arrival.user_word == "never")
    if request.user in host.opted_out_users:
        request.traits |= {Trait.OPTED_OUT}
    now = time.time()
    return host.tell(Submitted(now, now, arrival.decision_id, request))
