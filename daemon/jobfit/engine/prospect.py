"""What is expected of a job, before any policy. Siblings share one until something is learned."""

from typing import NamedTuple

from jobfit.engine import reasons
from jobfit.policy import shortfall
from jobfit.policy.idle import idle_advice
from jobfit.prediction.circles import Circles, TrackRecord
from jobfit.prediction.family import limit_bytes
from jobfit.prediction.memory.outlook import Basis, Moment, Outlook, outlook
from jobfit.prediction.trees import Trees
from jobfit.records.decision import Precedent, Reason
from jobfit.records.request import Request


class Forecast(NamedTuple):
    outlook: Outlook | None
    limit_bytes: int  # 0 where the job names no amount.
    stake: float  # The byte-seconds that it is likely to hold as requested.
    success_share: float
    failed_time_share: float
    runs_short: bool  # Of memory.
    basis: Reason
    warnings: tuple[Reason, ...]
    advice: tuple[Reason, ...]
    precedents: tuple[Precedent, ...]


def forecast(
    request: Request,
    circles: Circles,
    record: TrackRecord,
    moment: Moment,
    memory_model: Trees | None,
    most_risk: float,
) -> Forecast:
    like, user = circles.like, circles.user
    limit = max(0, limit_bytes(request.memory, request.cpus)) if request.memory else 0
    found = outlook(request, limit, circles, record, moment, memory_model, most_risk) if limit else None
    nearest = found.circle if found else circles.nearest

    short_of_memory = None
    if found is None:
        basis = reasons.TOO_LITTLE_HISTORY if limit else reasons.NO_REQUEST
    else:
        basis = reasons.history(found.basis, found.runs, found.typical_bytes, found.highest_bytes)
        if found.basis <= Basis.NAME:
            short_of_memory = shortfall.memory_warning(found.latest_bytes, limit)
    short_of_time = shortfall.time_warning(like.latest, request.time_limit_seconds) if like else None
    warnings = tuple(filter(None, (short_of_memory, short_of_time)))
    # Those two say why it would fail.
    if (
        like
        and not warnings
        and (fails := shortfall.failure_warning(like.runs, like.success_share, like.latest))
    ):
        warnings = (fails,)

    # A family's first runs say little of its runtime and failures, so its user's habits weigh in.
    runs = min(like.runs, 10) if like else 0
    seconds = nearest.mean_seconds if nearest else 0.0
    failed_time_share = like.failed_time_share if like else 0.0
    if user:
        failed_time_share = (failed_time_share * runs + user.failed_time_share) / (runs + 1)
        if limit_seconds := request.time_limit_seconds:
            weight = runs or 0.3
            seconds = min(
                limit_seconds, (seconds * weight + user.mean_limit_share * limit_seconds) / (weight + 1)
            )
    return Forecast(
        found,
        limit,
        max(seconds, 1.0) * (request.memory_bytes or 1),
        like.success_share if like else 1.0,
        failed_time_share,
        short_of_memory is not None,
        basis,
        warnings,
        idle_advice(request, like.busy_cpus, like.busy_gpus) if like else (),
        nearest.precedents if nearest else (),
    )
