"""The chance that a job outgrows each of a ladder of sizes.

A family with peaks of its own gets a rule of ranks. Once it has enough of them, trees that were trained on
how that rule fared on this cluster correct its log-odds. A new family gets a vote of the wider circles.
"""

import math
import struct
from enum import IntEnum
from typing import NamedTuple

from jobfit.prediction.circles import Circle, Circles, TrackRecord
from jobfit.prediction.family import context_codes
from jobfit.prediction.memory.peaks import PeakWindow
from jobfit.prediction.trees import Trees
from jobfit.records.request import Request, Trait

# Each rung keeps this share of the gap between the usual peak and the request.
LADDER = (0.85, 0.7, 0.56, 0.44, 0.32, 0.21, 0.13, 0.07, 0.035, 0.015)

JOB_FEATURES = (
    *("limit", "time_limit", "cpus", "account", "partition", "modules"),
    *("runs", "step", "usual_share", "idle_time", "overdue", "elapsed_share", "success_share"),
)
RUNG_FEATURES = ("size_share", "rule_log_odds", "over_highest", "over_recent", "over_name_highest")
FEATURES = JOB_FEATURES + RUNG_FEATURES
EVIDENCE_WIDTH = len(JOB_FEATURES) + len(LADDER) * len(RUNG_FEATURES)

_JOB_ROW = struct.Struct(f"{len(JOB_FEATURES)}f")
_RUNG_ROW = struct.Struct(f"{len(RUNG_FEATURES)}f")
_FEWEST_SCRIPT_RUNS = 3
# Each family gives only one example of its first runs, too few to learn from: there the rule wins.
_FEWEST_RUNS_FOR_TREES = 8

# A job of which nothing is known outgrows a share x of its request with a chance of
# floor + scale * (1 - x) ** power. These too are rounded from a maximum-likelihood fit.
_STRANGER_FLOOR = 0.03
_STRANGER_SCALE = 0.47
_STRANGER_POWER = 2.7
# Against that guess, which has one vote: each circle's most votes, and the runs at which it has half of them.
_USER_VOTES = (10, 25)
_REQUEST_VOTES = (20, 10)
_NAME_VOTES = (8, 1)
_VOTING_MARGIN = 0.05
# Someone who asks for more than before may know why, so old peaks grow by this power of the request's growth.
_GROWTH_POWER = 0.3
# A workflow's new process is another program. Its first tasks all stand or fall on one guess, so it is mild.
_MILDEST_WORKFLOW_GUESS = 0.72


class Basis(IntEnum):
    """The narrowest circle that has peaks."""

    FAMILY = 0
    NAME = 1
    REQUEST = 2
    USER = 3


class Outlook(NamedTuple):
    basis: Basis
    circle: Circle
    runs: int
    typical_bytes: int
    highest_bytes: int
    latest_bytes: int  # The middle one of the last three peaks.
    sizes_bytes: list[float]  # Falling. Empty where the usual peak fills the request.
    risks: list[float]  # Rising. They may stop after the first that is past all use.
    is_known: bool  # Enough of its family has ended for its risks to be more than a guess.
    evidence: bytes | None  # The trees' features as they stood, to train on once the peak is known.


class Moment(NamedTuple):
    """What is going on around a job as it is decided."""

    overdue: int  # Siblings that have run for longer than is usual.
    idle_time: int  # Since one last ended, on a scale of powers of four.


def outlook(
    request: Request,
    limit_bytes: int,
    circles: Circles,
    record: TrackRecord,
    moment: Moment,
    model: Trees | None,
    most_risk: float,
) -> Outlook | None:
    """None where no job of this user has a known peak."""
    script, shape, name, user, same_request = map(record.peaks, circles)
    if script and (script.seen >= _FEWEST_SCRIPT_RUNS or not shape):
        basis, near, circle = Basis.FAMILY, script, circles.family
    elif shape:
        basis, near, circle = Basis.FAMILY, shape, circles.shape
    elif name:
        basis, near, circle = Basis.NAME, name, circles.name
    elif same_request:
        basis, near, circle = Basis.REQUEST, same_request, circles.request
    elif user:
        basis, near, circle = Basis.USER, user, circles.user
    else:
        return None
    assert circle is not None

    limit = math.log(limit_bytes)
    is_workflow = Trait.WORKFLOW in request.traits
    # A workflow changes a request only for a reason.
    growth = max(0.0, limit - name.mean_limit) * (1 if is_workflow else _GROWTH_POWER) if name else 0.0
    unit = limit if basis is Basis.USER else 0.0
    usual_bytes = math.exp(near.quantile(0.75) + unit + (growth if basis is Basis.NAME else 0))
    gap_bytes = limit_bytes - usual_bytes
    sizes_bytes = [usual_bytes + share * gap_bytes for share in LADDER] if gap_bytes > 0 else []
    if is_workflow and basis > Basis.NAME:
        sizes_bytes = [0.85 * limit_bytes, _MILDEST_WORKFLOW_GUESS * limit_bytes]
    sizes = list(map(math.log, sizes_bytes))

    evidence = None
    risks = [
        _STRANGER_FLOOR + _STRANGER_SCALE * (1 - size / limit_bytes) ** _STRANGER_POWER
        for size in sizes_bytes
    ]
    has_runs = basis is Basis.FAMILY and near.seen >= _FEWEST_RUNS_FOR_TREES
    if not has_runs:
        voters = [(name, _NAME_VOTES, growth)]
        if not is_workflow:
            voters += [(user, _USER_VOTES, limit), (same_request, _REQUEST_VOTES, 0.0)]
        voted = _vote(risks, sizes, voters)
        # The vote includes the family's own peaks, which a stranger ignores.
        risks = [(a + b) / 2 for a, b in zip(risks, voted, strict=True)] if basis is Basis.FAMILY else voted
    if basis is Basis.FAMILY:
        risks = near.chances_above(sizes, moment.overdue, risks)
    if has_runs and sizes:
        job_row = _job_row(request, limit, circle, near, moment)
        risks, evidence = _corrected(risks, sizes, limit, job_row, near, name or near, model, most_risk)

    last_three = sorted(near.by_time[-3:])
    return Outlook(
        basis,
        circle,
        len(near.by_size),
        round(math.exp(near.quantile(0.5) + unit)),
        round(math.exp(near.by_size[-1] + unit)),
        round(math.exp(last_three[(len(last_three) - 1) // 2] + unit)),
        sizes_bytes,
        risks,
        has_runs and moment.overdue < near.seen,
        evidence,
    )


def _vote(
    guesses: list[float], sizes: list[float], voters: list[tuple[PeakWindow | None, tuple[int, int], float]]
) -> list[float]:
    sums, all_votes = guesses, 1.0
    for window, (most_votes, half_runs), shift in voters:
        if window:
            votes = most_votes * window.seen / (window.seen + half_runs)
            shares = window.shares_above(sizes, shift + _VOTING_MARGIN)
            sums = [so_far + votes * share for so_far, share in zip(sums, shares, strict=True)]
            all_votes += votes
    return [total / all_votes for total in sums]


def _job_row(request: Request, limit: float, circle: Circle, window: PeakWindow, moment: Moment) -> bytes:
    return _JOB_ROW.pack(
        limit,
        request.time_limit_seconds or math.nan,
        request.cpus,
        *context_codes(request.account, request.partition, request.modules),
        window.seen,
        window.step(),
        window.quantile(0.75) - limit,
        moment.idle_time,
        moment.overdue,
        circle.mean_limit_share,
        circle.success_share,
    )


def _corrected(
    chances: list[float],
    sizes: list[float],
    limit: float,
    job_row: bytes,
    window: PeakWindow,
    name: PeakWindow,
    model: Trees | None,
    most_risk: float,
) -> tuple[list[float], bytes]:
    highest, recent, name_highest = window.by_size[-1], max(window.by_time[-3:]), name.by_size[-1]
    log_odds = [math.log(chance / (1 - chance)) for chance in chances]
    rows = [
        _RUNG_ROW.pack(size - limit, odds, size - highest, size - recent, size - name_highest)
        for size, odds in zip(sizes, log_odds, strict=True)
    ]
    evidence = job_row + b"".join(rows)
    if model is None:
        return chances, evidence
    risks: list[float] = []
    risk = 0.0
    for odds, row in zip(log_odds, rows, strict=True):
        risk = max(risk, 1 / (1 + math.exp(-odds - model.predict_packed(job_row + row))))
        risks.append(risk)
        if risk > most_risk:
            break
    return risks, evidence
