"""What is expected of a job, before any decision on it."""

from typing import NamedTuple

from jobfit.core.engine import reasons
from jobfit.core.family import limit_bytes
from jobfit.core.groups import Circle, Circles, TrackRecord
from jobfit.core.memory.outlook import Basis, Moment, Outlook, memory_outlook
from jobfit.core.policy import shortfall
from jobfit.core.policy.idle import idle_advice
from jobfit.core.records.decision import Precedent, Reason
from jobfit.core.records.request import Request
from jobfit.core.trees import Trees

# A family's first runs say little of its runtime and failures, so its user's habits count as one run more.
_MOST_WEIGHED_RUNS = 10
_WEIGHT_OF_UNLIKE_RUNS = 0.3


class Prospect(NamedTuple):
    outlook: Outlook | None
    stake_byte_seconds: float  # What it is likely to hold as requested.
    runs_short: bool  # Of memory.
    basis: Reason
    warnings: tuple[Reason, ...]
    advice: tuple[Reason, ...]
    precedents: tuple[Precedent, ...]


def prospect_of(
    request: Request,
    circles: Circles,
    record: TrackRecord,
    moment: Moment,
    memory_model: Trees | None,
    most_risk: float,
) -> Prospect:
    like, user = circles.like, circles.user
    outlook, basis, short_of_memory = None, reasons.NO_REQUEST, None
    if request.memory and (limit := limit_bytes(request.memory, request.cpus)) > 0:
        outlook = memory_outlook(request, limit, circles, record, moment, memory_model, most_risk)
        basis = reasons.TOO_LITTLE_HISTORY
    if outlook:
        basis = reasons.history(outlook.basis, outlook.runs, outlook.typical_bytes, outlook.highest_bytes)
        if outlook.basis <= Basis.NAME:
            short_of_memory = shortfall.memory_warning(outlook.latest_bytes, outlook.limit_bytes)
    nearest = outlook.circle if outlook else circles.nearest

    like_runs = min(like.runs, _MOST_WEIGHED_RUNS) if like else 0
    seconds = nearest.mean_seconds if nearest else 0.0
    if user and (limit_seconds := request.time_limit_seconds):
        weight = like_runs or _WEIGHT_OF_UNLIKE_RUNS
        by_habit = user.mean_limit_share * limit_seconds
        seconds = min(limit_seconds, (seconds * weight + by_habit) / (weight + 1))
    return Prospect(
        outlook=outlook,
        stake_byte_seconds=max(seconds, 1.0) * (request.memory_bytes or 1),
        runs_short=short_of_memory is not None,
        basis=basis,
        warnings=_warnings(request, like, short_of_memory),
        advice=idle_advice(request, like.busy_cpus, like.busy_gpus) if like else (),
        precedents=nearest.precedents if nearest else (),
    )


def _warnings(request: Request, like: Circle | None, short_of_memory: Reason | None) -> tuple[Reason, ...]:
    """Running short says why it would fail, so that needs no warning of its own."""
    short_of_time = shortfall.time_warning(like.latest, request.time_limit_seconds) if like else None
    if short_of_memory or short_of_time:
        return tuple(filter(None, (short_of_memory, short_of_time)))
    fails = shortfall.failure_warning(like.runs, like.success_share, like.latest) if like else None
    return (fails,) if fails else ()
