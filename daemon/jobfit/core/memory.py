"""The memory model: the chance that a job outgrows each of a ladder of sizes.

A family with peaks of its own gets a rule of ranks. Once it has enough of them, trees that were trained on
how that rule fared on this cluster correct its log-odds. A new family gets a vote of the wider groups.

The rest of jobfit uses `predict_memory` and `train_memory`, and policy/sizing.py picks one of the sizes.
"""

import math
import struct
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from enum import IntEnum
from statistics import median_low
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from jobfit.arrays import Floats, Mask
from jobfit.core.family import context_codes
from jobfit.core.groups import GroupHistory, JobGroup, PeakWindow, SimilarJobs
from jobfit.core.records.request import Request, Trait
from jobfit.trees import Trees, fit_trees, parse_trees
from jobfit.units import MINUTE

# Each rung keeps this share of the gap between the usual peak and the request.
LADDER = (0.85, 0.7, 0.56, 0.44, 0.32, 0.21, 0.13, 0.07, 0.035, 0.015)

JOB_FEATURES = (
    *("limit", "time_limit", "cpus", "account", "partition", "modules"),
    *("runs", "step", "usual_share", "idle_time", "overdue", "elapsed_share", "success_share"),
)
RUNG_FEATURES = ("size_share", "rule_log_odds", "over_highest", "over_recent", "over_name_highest")
FEATURES = JOB_FEATURES + RUNG_FEATURES
FEATURES_WIDTH = len(JOB_FEATURES) + len(LADDER) * len(RUNG_FEATURES)

_JOB_ROW = struct.Struct(f"{len(JOB_FEATURES)}f")
_RUNG_ROW = struct.Struct(f"{len(RUNG_FEATURES)}f")
_USUAL_QUANTILE = 0.75
_LATEST_PEAKS = 3
_MIN_SCRIPT_RUNS = 3
# Each family gives only one example of its first runs, too few to learn from: there the rule wins.
_MIN_RUNS_FOR_TREES = 8

# A job of which nothing is known outgrows a share x of its request with a chance of
# floor + scale * (1 - x) ** power. These are rounded from a maximum-likelihood fit.
_PRIOR_FLOOR = 0.03
_PRIOR_SCALE = 0.47
_PRIOR_POWER = 2.7
# Against that guess, which has one vote: each group's most votes, and the runs at which it has half of them.
_USER_VOTES = (10, 25)
_REQUEST_VOTES = (20, 10)
_NAME_VOTES = (8, 1)
_VOTING_MARGIN = 0.05
# Someone who asks for more than before may know why, so old peaks grow by this power of the request's growth.
_GROWTH_POWER = 0.3
# A workflow's new process is another program. Its first tasks all stand or fall on one guess, so it is mild.
_WORKFLOW_GUESSES = (0.85, 0.72)  # Shares of its request.

# How far a new record passes the old one, in log units. The least step covers the creep of a steady family.
_MIN_STEP = 0.015
_LONE_RUN_STEP = 0.1
_STEP_PER_REACH = 2.3
_STEP_PER_RANGE = 0.02
# The chance of a new record, where that of any other rank is 1.
_RECORD_RANKS = 0.9
# Small jobs end first. While most siblings are overdue, the peaks so far are likely to be the low ones.
_OVERDUE_FACTOR = 3.0
_OVERDUE_STEP = 0.3
# Some runs owe nothing to their family's past, because the input or the program has changed.
_UNRELATED_RUNS = 0.2

# After the features: the job's number in its family, and the log of the share of its request that it used.
ROW_WIDTH = FEATURES_WIDTH + 2
_NUMBER, _USED_SHARE = -2, -1
MIN_ROWS = 300

_SIZE = FEATURES.index("size_share")
_RULE = FEATURES.index("rule_log_odds")
_MORE_ROOM = ("size_share", "over_highest", "over_recent", "over_name_highest")
_PARAMS = {
    "objective": "binary",
    "learning_rate": 0.2,
    "num_leaves": 8,
    "max_bin": 31,
    "min_data_in_leaf": 100,
    "lambda_l2": 60,
    "feature_fraction": 0.6,
    "monotone_constraints": [-(name in _MORE_ROOM) for name in FEATURES],
}
_ROUNDS = 25
_MAX_EXAMPLES = 20_000


class Basis(IntEnum):
    """The narrowest group that has peaks."""

    FAMILY = 0
    NAME = 1
    REQUEST = 2
    USER = 3


class MemoryPrediction(NamedTuple):
    """All that sizing is told of a job's memory."""

    basis: Basis
    group: JobGroup
    runs: int
    limit_bytes: int  # The request. All sizes are counted as `family.limit_bytes` counts.
    typical_bytes: int
    highest_bytes: int
    latest_bytes: int  # The middle one of the last three peaks.
    latest_highest_bytes: int
    sizes_bytes: list[float]  # Falling. Empty where the usual peak fills the request.
    risks: list[float]  # The chance that it needs more than each. They stop after the first above `max_risk`.
    is_known: bool  # Enough of its family has ended for its risks to be more than a guess.
    features: bytes | None  # The trees' features as they stood, to train on once the peak is known.


class SiblingActivity(NamedTuple):
    """What a job's siblings are doing as it is decided."""

    overdue: int  # Siblings that have run for longer than is usual.
    idle_time: int  # Since one last ended, on a scale of powers of four.


_QUIET = SiblingActivity(0, 0)


def sibling_activity(group: JobGroup | None, start_times: Sequence[float], now: float) -> SiblingActivity:
    """`start_times` are those of the job's running siblings, in order."""
    if group is None:
        return _QUIET
    idle_minutes = int(max(0, now - group.last_end_time) / MINUTE)
    return SiblingActivity(bisect_left(start_times, now - group.mean_seconds), idle_minutes.bit_length() // 2)


def predict_memory(
    request: Request,
    limit_bytes: int,
    groups: SimilarJobs,
    history: GroupHistory,
    activity: SiblingActivity,
    model: Trees | None,
    max_risk: float,
) -> MemoryPrediction | None:
    """None where no job of this user has a known peak. Sizes with no unit in their name are logarithms."""
    closest = _closest_with_peaks(groups, history)
    if closest is None:
        return None
    basis, group, peaks = closest
    name = history.peaks(groups.name)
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

    risks = [_PRIOR_FLOOR + _PRIOR_SCALE * (1 - size / limit_bytes) ** _PRIOR_POWER for size in sizes_bytes]
    is_established = basis is Basis.FAMILY and peaks.seen >= _MIN_RUNS_FOR_TREES
    if not is_established:
        voters = [(name, _NAME_VOTES, growth)]
        if not is_workflow:
            voters.append((history.peaks(groups.user), _USER_VOTES, limit))
            voters.append((history.peaks(groups.request), _REQUEST_VOTES, 0.0))
        voted = _vote(risks, sizes, voters)
        if basis is Basis.FAMILY:  # The vote includes the family's own peaks, which the prior ignores.
            voted = [(guess + vote) / 2 for guess, vote in zip(risks, voted, strict=True)]
        risks = voted
    if basis is Basis.FAMILY:
        risks = chances_above(peaks, sizes, activity.overdue, risks)
    features = None
    if is_established and sizes:
        job_row = _job_row(request, limit, group, peaks, activity)
        risks, features = _corrected(risks, sizes, limit, job_row, peaks, name or peaks, model, max_risk)

    return MemoryPrediction(
        basis=basis,
        group=group,
        runs=len(peaks.by_size),
        limit_bytes=limit_bytes,
        typical_bytes=round(math.exp(peaks.quantile(0.5) + unit)),
        highest_bytes=round(math.exp(peaks.by_size[-1] + unit)),
        latest_bytes=round(math.exp(median_low(peaks.by_time[-_LATEST_PEAKS:]) + unit)),
        latest_highest_bytes=round(math.exp(max(peaks.by_time[-_LATEST_PEAKS:]) + unit)),
        sizes_bytes=sizes_bytes,
        risks=risks,
        is_known=is_established and activity.overdue < peaks.seen,
        features=features,
    )


def _closest_with_peaks(
    groups: SimilarJobs, history: GroupHistory
) -> tuple[Basis, JobGroup, PeakWindow] | None:
    script = history.peaks(groups.family)
    # A script's first runs say less than all those of its name and request.
    is_script_new = script and script.seen < _MIN_SCRIPT_RUNS and history.peaks(groups.shape)
    narrowest_first = (
        (Basis.FAMILY, None if is_script_new else groups.family),
        (Basis.FAMILY, groups.shape),
        (Basis.NAME, groups.name),
        (Basis.REQUEST, groups.request),
        (Basis.USER, groups.user),
    )
    for basis, group in narrowest_first:
        if group and (peaks := history.peaks(group)):
            return basis, group, peaks
    return None


def _record_step(window: PeakWindow) -> float:
    """The usual step from one record to the next. It rests mostly on the upper half of the peaks."""
    peaks = window.by_size
    count = len(peaks)
    reach = (peaks[-1] - peaks[(count - 1) // 2]) / math.log2(count + 1)
    whole_range = (peaks[-1] - peaks[0]) / math.sqrt(count)
    return _MIN_STEP + _LONE_RUN_STEP / count**2 + _STEP_PER_REACH * reach + _STEP_PER_RANGE * whole_range


def chances_above(
    window: PeakWindow, sizes: list[float], overdue: int, prior_chances: list[float]
) -> list[float]:
    """The next run is as likely to take any rank among these, so it sets a record once in count + 1."""
    peaks = window.by_size
    count, highest = len(peaks), peaks[-1]
    unseen = overdue / (count + overdue)
    step = _record_step(window) * (1 + _OVERDUE_FACTOR * unseen) + _OVERDUE_STEP * unseen**2
    unrelated = _UNRELATED_RUNS / (count + 1)
    per_rank = (1 - unrelated) / (count + 1)
    return [
        per_rank * (_RECORD_RANKS * math.exp((highest - size) / step)) + unrelated * prior
        if size >= highest
        else per_rank * (count - bisect_right(peaks, size) + _RECORD_RANKS) + unrelated * prior
        for size, prior in zip(sizes, prior_chances, strict=True)
    ]


def _shares_above(window: PeakWindow, sizes: list[float], shift: float) -> list[float]:
    """For each size, the share of the peaks that lie above it once raised by `shift`."""
    peaks = window.by_size
    count = len(peaks)
    return [1 - bisect_right(peaks, size - shift) / count for size in sizes]


def _vote(
    guesses: list[float], sizes: list[float], voters: list[tuple[PeakWindow | None, tuple[int, int], float]]
) -> list[float]:
    """A voter is a group's peaks, its votes, and the shift that makes its peaks this job's."""
    sums, all_votes = guesses, 1.0
    for window, (max_votes, half_runs), shift in voters:
        if window:
            votes = max_votes * window.seen / (window.seen + half_runs)
            shares = _shares_above(window, sizes, shift + _VOTING_MARGIN)
            sums = [so_far + votes * share for so_far, share in zip(sums, shares, strict=True)]
            all_votes += votes
    return [total / all_votes for total in sums]


def _job_row(
    request: Request, limit: float, group: JobGroup, window: PeakWindow, activity: SiblingActivity
) -> bytes:
    return _JOB_ROW.pack(
        limit,
        request.time_limit_seconds or math.nan,
        request.cpus,
        *context_codes(request.account, request.partition, request.modules),
        window.seen,
        _record_step(window),
        window.quantile(_USUAL_QUANTILE) - limit,
        activity.idle_time,
        activity.overdue,
        group.mean_limit_share,
        group.success_share,
    )


def _corrected(
    chances: list[float],
    sizes: list[float],
    limit: float,
    job_row: bytes,
    window: PeakWindow,
    name: PeakWindow,
    model: Trees | None,
    max_risk: float,
) -> tuple[list[float], bytes]:
    highest, recent, name_highest = window.by_size[-1], max(window.by_time[-_LATEST_PEAKS:]), name.by_size[-1]
    log_odds = [math.log(chance / (1 - chance)) for chance in chances]
    rows = [
        _RUNG_ROW.pack(size - limit, odds, size - highest, size - recent, size - name_highest)
        for size, odds in zip(sizes, log_odds, strict=True)
    ]
    features = job_row + b"".join(rows)
    if model is None:
        return chances, features
    risks: list[float] = []
    risk = 0.0
    for odds, row in zip(log_odds, rows, strict=True):
        risk = max(risk, 1 / (1 + math.exp(-odds - model.predict_packed(job_row + row))))
        risks.append(risk)
        if risk > max_risk:
            break
    return risks, features


class Examples(NamedTuple):
    """One for each job and rung."""

    features: NDArray[np.float32]
    outgrew: Mask
    weights: Floats


def train_memory(rows: NDArray[np.float32], held_out: int, current: str | None) -> str | None:
    """Neither model has seen the last `held_out` jobs. The first model must match the bare rule."""
    features, outgrew, weights = examples_of(rows[:-held_out])
    if len(features) > _MAX_EXAMPLES:
        # The many easy examples are thinned out, and those that stay stand in for the rest.
        chances = np.where(outgrew, 1, np.minimum(1, weights * _MAX_EXAMPLES / weights.sum()))
        kept = np.random.default_rng(0).random(len(features)) < chances
        features, outgrew, weights = features[kept], outgrew[kept], weights[kept] / chances[kept]
    model = fit_trees(features, outgrew, FEATURES, _PARAMS, _ROUNDS, weights, features[:, _RULE])
    recent = examples_of(rows[-held_out:])
    return model if log_loss(model, recent) <= log_loss(current, recent) else None


def examples_of(rows: NDArray[np.float32]) -> Examples:
    jobs = np.repeat(rows[:, : len(JOB_FEATURES)], len(LADDER), axis=0)
    rungs = rows[:, len(JOB_FEATURES) : FEATURES_WIDTH].reshape(-1, len(RUNG_FEATURES))
    features = np.hstack([jobs, rungs])
    # A family's thousandth run says less that is new than its tenth.
    weights = np.repeat((rows[:, _NUMBER] / 10) ** -0.5, len(LADDER))
    return Examples(features, np.repeat(rows[:, _USED_SHARE], len(LADDER)) > features[:, _SIZE], weights)


def log_loss(model: str | None, examples: Examples) -> float:
    features, outgrew, weights = examples
    log_odds = features[:, _RULE] + (parse_trees(model, FEATURES).predict_many(features) if model else 0)
    return float(np.average(np.logaddexp(0, np.where(outgrew, -log_odds, log_odds)), weights=weights))
