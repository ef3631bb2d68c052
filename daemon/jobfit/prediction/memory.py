"""The chance that a job outgrows each of a ladder of sizes.

A rule gives a first chance from the peaks of the job's nearest circle. Trees, trained on how such chances
turned out on this cluster, then correct its log-odds from the wider circles and the request.
"""

import math
import struct
from bisect import bisect_right
from dataclasses import dataclass
from enum import IntEnum

from jobfit.prediction.circles import Circles, TrackRecord
from jobfit.prediction.peaks import PeakWindow
from jobfit.prediction.trees import Trees
from jobfit.records.request import Request

# Each rung keeps this share of the gap between the usual peak and the request.
LADDER = (0.8, 0.6, 0.42, 0.28, 0.18, 0.11, 0.06, 0.03, 0.012)

JOB_FEATURES = (
    "limit",
    "time_limit",
    "cpus",
    "basis",
    "runs",
    "name_runs",
    "request_runs",
    "user_runs",
    "spread",
    "usual_share",
    "limit_growth",
    "idle_time",
    "open_siblings",
    "elapsed_share",
    "success_share",
)
RUNG_FEATURES = (
    "size_share",
    "rule_log_odds",
    "over_highest",
    "over_recent",
    "over_name_highest",
    "over_request_highest",
    "name_chance",
    "request_chance",
    "user_chance",
)
FEATURES = JOB_FEATURES + RUNG_FEATURES
EVIDENCE_WIDTH = len(JOB_FEATURES) + len(LADDER) * len(RUNG_FEATURES)

_JOB_ROW = struct.Struct(f"{len(JOB_FEATURES)}f")
_RUNG_ROW = struct.Struct(f"{len(RUNG_FEATURES)}f")
_NO_CHANCES = [math.nan] * len(LADDER)
_FEWEST_USER_RUNS = 3
_FEWEST_SCRIPT_RUNS = 3


class Basis(IntEnum):
    """The circle that the rule rests on."""

    FAMILY = 0
    NAME = 1
    REQUEST = 2
    USER = 3


@dataclass(frozen=True, slots=True)
class Outlook:
    basis: Basis
    runs: int
    typical_bytes: int
    highest_bytes: int
    latest_bytes: int  # The middle one of the last three peaks, as they were.
    sizes_bytes: list[float]  # Falling. Empty where the usual peak fills the request.
    risks: list[float]  # Rising. It stops at the first that is past all use.
    evidence: bytes | None  # The features as they stood, to train on once the peak is known.


def outlook(
    request: Request,
    limit_bytes: int,
    circles: Circles,
    record: TrackRecord,
    model: Trees | None,
    open_siblings: int,
    idle_time: int,
    most_risk: float,
) -> Outlook | None:
    """None where the user has too little history."""
    limit = math.log(limit_bytes)
    script, shape, name, user, same_request = map(record.peaks, circles)
    growth = limit - circles.name.mean_log_limit if name and circles.name else math.nan
    # A user who asks for more than before may know why, so the old peaks grow with the request.
    name_shift = growth if growth > 0 else 0.0
    if script and (script.seen >= _FEWEST_SCRIPT_RUNS or not shape):
        basis, near, circle, shift = Basis.FAMILY, script, circles.family, 0.0
    elif shape:
        basis, near, circle, shift = Basis.FAMILY, shape, circles.shape, 0.0
    elif name:
        basis, near, circle, shift = Basis.NAME, name, circles.name, name_shift
    elif same_request:
        basis, near, circle, shift = Basis.REQUEST, same_request, circles.request, 0.0
    elif user:
        basis, near, circle, shift = Basis.USER, user, circles.user, limit
    else:
        return None
    if circle is None or user is None or user.seen < _FEWEST_USER_RUNS:
        return None

    highest = near.by_size[-1] + shift
    last_three = sorted(near.by_time[-3:])
    unit = limit if basis is Basis.USER else 0.0
    seen_bytes = [
        round(math.exp(peak + unit))
        for peak in (near.quantile(0.5), near.by_size[-1], last_three[(len(last_three) - 1) // 2])
    ]
    usual = near.quantile(0.75 if basis is Basis.FAMILY else 0.5) + shift
    if usual >= limit:
        return Outlook(basis, len(near.by_size), seen_bytes[0], seen_bytes[1], seen_bytes[2], [], [], None)
    usual_bytes = math.exp(usual)
    sizes_bytes = [usual_bytes + share * (limit_bytes - usual_bytes) for share in LADDER]
    sizes = list(map(math.log, sizes_bytes))

    chances = near.chances_above([size - shift for size in sizes])
    if basis >= Basis.REQUEST:
        # Jobs of other names say little, however many they are.
        chances = [0.1 + 0.9 * chance for chance in chances]
    time_limit = request.time_limit_seconds or math.nan
    job_row = _JOB_ROW.pack(
        limit,
        time_limit,
        request.cpus,
        basis,
        near.seen,
        name.seen if name else 0,
        same_request.seen if same_request else 0,
        user.seen,
        near.spread(),
        usual - limit,
        growth,
        idle_time,
        open_siblings,
        circle.mean_elapsed_seconds / time_limit,
        circle.success_share,
    )
    recent = last_three[-1] + shift
    name_highest = name.by_size[-1] if name else math.nan
    request_highest = same_request.by_size[-1] if same_request else math.nan
    log_odds = [math.log(chance / (1 - chance)) for chance in chances]
    rung_rows = [
        _RUNG_ROW.pack(
            size - limit,
            odds,
            size - highest,
            size - recent,
            size - name_highest,
            size - request_highest,
            name_chance,
            request_chance,
            user_chance,
        )
        for size, odds, name_chance, request_chance, user_chance in zip(
            sizes,
            log_odds,
            _shares_above(name, sizes, 0),
            _shares_above(same_request, sizes, 0),
            _shares_above(user, sizes, limit),
            strict=True,
        )
    ]

    risks: list[float] = []
    risk = 0.0
    for odds, rung_row in zip(log_odds, rung_rows, strict=True):
        correction = model.predict_packed(job_row + rung_row) if model else 0.0
        risk = max(risk, 1 / (1 + math.exp(-odds - correction)))
        risks.append(risk)
        if risk > most_risk:
            break
    evidence = job_row + b"".join(rung_rows)
    return Outlook(
        basis, len(near.by_size), seen_bytes[0], seen_bytes[1], seen_bytes[2], sizes_bytes, risks, evidence
    )


def _shares_above(window: PeakWindow | None, sizes: list[float], shift: float) -> list[float]:
    if window is None:
        return _NO_CHANCES
    peaks = window.by_size
    count = len(peaks)
    return [(count + 0.5 - bisect_right(peaks, size - shift)) / (count + 1) for size in sizes]
