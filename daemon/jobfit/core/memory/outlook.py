"""The chance that a job outgrows each of a ladder of sizes.

A family with peaks of its own gets a rule of ranks. Once it has enough of them, trees that were trained on
how that rule fared on this cluster correct its log-odds. A new family gets a vote of the wider circles.
"""

import math
import struct
from bisect import bisect_left
from collections.abc import Sequence
from enum import IntEnum
from statistics import median_low
from typing import NamedTuple

from jobfit.core.family import context_codes
from jobfit.core.groups import Circle, Circles, TrackRecord
from jobfit.core.memory.peaks import PeakWindow
from jobfit.core.records.request import Request, Trait
from jobfit.core.trees import Trees
from jobfit.units import MINUTE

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
_USUAL_QUANTILE = 0.75
_LATEST_PEAKS = 3
_FEWEST_SCRIPT_RUNS = 3
# Each family gives only one example of its first runs, too few to learn from: there the rule wins.
_FEWEST_RUNS_FOR_TREES = 8

# A job of which nothing is known outgrows a share x of its request with a chance of
# floor + scale * (1 - x) ** power. These are rounded from a maximum-likelihood fit.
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
_WORKFLOW_GUESSES = (0.85, 0.72)  # Shares of its request.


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
    limit_bytes: int  # The request. All sizes are counted as `family.limit_bytes` counts.
    typical_bytes: int
    highest_bytes: int
    latest_bytes: int  # The middle one of the last three peaks.
    latest_highest_bytes: int
    sizes_bytes: list[float]  # Falling. Empty where the usual peak fills the request.
    risks: list[float]  # Rising. They may stop after the first that is past all use.
    is_known: bool  # Enough of its family has ended for its risks to be more than a guess.
    evidence: bytes | None  # The trees' features as they stood, to train on once the peak is known.


class Moment(NamedTuple):
    """What is going on around a job as it is decided."""

    overdue: int  # Siblings that have run for longer than is usual.
    idle_time: int  # Since one last ended, on a scale of powers of four.


_QUIET = Moment(0, 0)


def moment_of(like: Circle | None, start_times: Sequence[float], now: float) -> Moment:
    """`start_times` are those of the job's running siblings, in order."""
    if like is None:
        return _QUIET
    idle_minutes = int(max(0, now - like.last_end_time) / MINUTE)
    return Moment(bisect_left(start_times, now - like.mean_seconds), idle_minutes.bit_length() // 2)


def memory_outlook(
    request: Request,
    limit_bytes: int,
    circles: Circles,
    record: TrackRecord,
    moment: Moment,
    model: Trees | None,
    most_risk: float,
) -> Outlook | None:
    """None where no job of this user has a known peak. Sizes with no unit in their name are logarithms."""
    closest = _closest_with_peaks(circles, record)
    if closest is None:
        return None
    basis, circle, peaks = closest
    name = record.peaks(circles.name)
    limit = math.log(limit_bytes)
    is_workflow = Trait.WORKFLOW in request.traits
    # A workflow changes a request only for a reason.
    growth = max(0.0, limit - name.mean_limit) * (1 if is_workflow else _GROWTH_POWER) if name else 0.0
    unit = limit if basis is Basis.USER else 0.0  # A user's peaks are shares of their requests.

    if is_workflow and basis > Basis.NAME:
        sizes_bytes = [share * limit_bytes for share in _WORKFLOW_GUESSES]
    else:
        usual_bytes = math.exp(
            peaks.quantile(_USUAL_QUANTILE) + unit + (growth if basis is Basis.NAME else 0)
        )
        gap_bytes = limit_bytes - usual_bytes
        sizes_bytes = [usual_bytes + share * gap_bytes for share in LADDER] if gap_bytes > 0 else []
    sizes = list(map(math.log, sizes_bytes))

    risks = [
        _STRANGER_FLOOR + _STRANGER_SCALE * (1 - size / limit_bytes) ** _STRANGER_POWER
        for size in sizes_bytes
    ]
    is_established = basis is Basis.FAMILY and peaks.seen >= _FEWEST_RUNS_FOR_TREES
    if not is_established:
        voters = [(name, _NAME_VOTES, growth)]
        if not is_workflow:
            voters.append((record.peaks(circles.user), _USER_VOTES, limit))
            voters.append((record.peaks(circles.request), _REQUEST_VOTES, 0.0))
        voted = _vote(risks, sizes, voters)
        if basis is Basis.FAMILY:  # The vote includes the family's own peaks, which a stranger ignores.
            voted = [(guess + vote) / 2 for guess, vote in zip(risks, voted, strict=True)]
        risks = voted
    if basis is Basis.FAMILY:
        risks = peaks.chances_above(sizes, moment.overdue, risks)
    evidence = None
    if is_established and sizes:
        job_row = _job_row(request, limit, circle, peaks, moment)
        risks, evidence = _corrected(risks, sizes, limit, job_row, peaks, name or peaks, model, most_risk)

    return Outlook(
        basis=basis,
        circle=circle,
        runs=len(peaks.by_size),
        limit_bytes=limit_bytes,
        typical_bytes=round(math.exp(peaks.quantile(0.5) + unit)),
        highest_bytes=round(math.exp(peaks.by_size[-1] + unit)),
        latest_bytes=round(math.exp(median_low(peaks.by_time[-_LATEST_PEAKS:]) + unit)),
        latest_highest_bytes=round(math.exp(max(peaks.by_time[-_LATEST_PEAKS:]) + unit)),
        sizes_bytes=sizes_bytes,
        risks=risks,
        is_known=is_established and moment.overdue < peaks.seen,
        evidence=evidence,
    )


def _closest_with_peaks(circles: Circles, record: TrackRecord) -> tuple[Basis, Circle, PeakWindow] | None:
    script = record.peaks(circles.family)
    # A script's first runs say less than all those of its name and request.
    is_script_new = script and script.seen < _FEWEST_SCRIPT_RUNS and record.peaks(circles.shape)
    narrowest_first = (
        (Basis.FAMILY, None if is_script_new else circles.family),
        (Basis.FAMILY, circles.shape),
        (Basis.NAME, circles.name),
        (Basis.REQUEST, circles.request),
        (Basis.USER, circles.user),
    )
    for basis, circle in narrowest_first:
        if circle and (peaks := record.peaks(circle)):
            return basis, circle, peaks
    return None


def _vote(
    guesses: list[float], sizes: list[float], voters: list[tuple[PeakWindow | None, tuple[int, int], float]]
) -> list[float]:
    """A voter is a circle's peaks, its votes, and the shift that makes its peaks this job's."""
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
        window.quantile(_USUAL_QUANTILE) - limit,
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
    highest, recent, name_highest = window.by_size[-1], max(window.by_time[-_LATEST_PEAKS:]), name.by_size[-1]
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
