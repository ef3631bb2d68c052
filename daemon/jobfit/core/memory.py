"""The memory model: the chance that a job outgrows each of a ladder of sizes.

It starts from a mixture, with a kernel at each landmark of each of the job's groups. Each group, from the
narrowest, takes a part of the weight that is left. Trees that are trained on how the mixture fared on this
cluster correct its log-odds. policy/sizing.py then picks one of the sizes.

A size with no unit in its name is the logarithm of a share of the request.
"""

import math
import struct
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from jobfit.arrays import Floats, Mask
from jobfit.core.family import context_codes
from jobfit.core.groups import JobGroup
from jobfit.core.peaks import IN_SHARES, LATEST_PEAKS, Basis, Windows
from jobfit.core.records.request import Request
from jobfit.trees import Trees, fit_trees
from jobfit.units import HOUR, MINUTE


@dataclass(frozen=True, slots=True, eq=False)
class Mixture:
    """What is assumed until a site has trees of its own. A pair is for the family, and for wider groups."""

    group_odds: Sequence[float]  # By basis: that the job is like this group, if it is like no narrower one.
    runs_powers: Sequence[float]  # The odds grow with the count of peaks,
    time_power: float  # and with the share of this job's time limit that the group's runs have lasted.
    landmark_weights: Sequence[float]
    landmark_powers: Sequence[float]  # Of the count: the highest of many peaks is a rare one.
    min_width: float
    lone_run_widths: Sequence[float]
    spread_widths: Sequence[float]
    gap_widths: Sequence[float]
    overdue_width: float  # Small jobs end first, so while most siblings are overdue the peaks so far are low.
    prior: Sequence[float]  # The size and width of a kernel for runs that owe nothing to any group.


# By maximum likelihood, on public traces: `python -m benchmarks.memory_constants` prints it.
MIXTURE = Mixture(
    group_odds=(0.54, 0.15, 0.15, 0.2, 0.31, 0.24, 0.21, 0.16),
    runs_powers=(1.1, 0.29),
    time_power=0.12,
    landmark_weights=(0.29, 0.23, 0.16, 0.13, 0.22),
    landmark_powers=(1.2, 0.98, 1.4, 1.1, 0.72),
    min_width=0.0015,
    lone_run_widths=(0.016, 0.097),
    spread_widths=(0.31, 0.3),
    gap_widths=(0.76, 0.24),
    overdue_width=0.077,
    prior=(-1.1, 0.78),
)
_MIN_TIME_SHARE = 0.001
_MIN_CLUSTER_PEAKS = 20
_BASES = tuple(Basis)
NARROWEST_FIRST = (Basis.REPEAT.value, *range(Basis.REPEAT))

# Shares of the gap up to the request, from the closest group's usual peak.
LADDER = (0.85, 0.7, 0.55, 0.42, 0.31, 0.22, 0.14, 0.08, 0.04, _STEP := 0.015)
_RUNGS = len(LADDER) + 3  # And a step above two of its highest peaks, and above most of this request's.
_LAST, _RECENT, _MEDIAN, _HIGH, _HIGHEST = range(5)  # Of `PeakWindow.landmarks`.

JOB_FEATURES = (
    *("limit", "time_limit", "cpus", "account", "partition", "modules"),
    *("family_runs", "name_runs", "spread", "overdue", "idle_time", "expected_seconds"),
)
# The trees see how far a size is above each of these.
_COMPARED = {
    "over_last": (Basis.FAMILY, _LAST),
    "over_recent": (Basis.FAMILY, _RECENT),
    "over_highest": (Basis.FAMILY, _HIGHEST),
    "over_width_recent": (Basis.WIDTH, _RECENT),
    "over_width_highest": (Basis.WIDTH, _HIGHEST),
    "over_name_median": (Basis.NAME, _MEDIAN),
    "over_name_highest": (Basis.NAME, _HIGHEST),
    "over_request_high": (Basis.REQUEST, _HIGH),
    "over_request_highest": (Basis.REQUEST, _HIGHEST),
    "over_user_high": (Basis.USER, _HIGH),
    "over_repeat_last": (Basis.REPEAT, _LAST),
    "over_repeat_highest": (Basis.REPEAT, _HIGHEST),
}
FEATURES = (*JOB_FEATURES, "mixture_log_odds", "size", *_COMPARED)
_LOG_ODDS, _SIZE = len(JOB_FEATURES), len(JOB_FEATURES) + 1
_JOB_ROW = struct.Struct(f"{len(JOB_FEATURES)}f")
_RUNG_WIDTH = len(FEATURES) - len(JOB_FEATURES)

# A training row: the job's features, what sizes are compared with, the sizes, their log-odds, and then
# the job's number in its family, and the size that it used.
ROW_WIDTH = len(FEATURES) + 2 * _RUNGS + 2
MIN_ROWS = 200
_PARAMS = {
    "objective": "binary",
    "learning_rate": 0.25,
    "num_leaves": 8,
    "max_bin": 31,
    "min_data_in_leaf": 100,
    "lambda_l2": 60,
    "feature_fraction": 0.6,
    "monotone_constraints": [-(index >= _SIZE) for index in range(len(FEATURES))],
}
_ROUNDS = 20
_JOB_WEIGHT = 9
_MAX_EXAMPLES = 10_000
_MAX_TRAINED_RISK = 0.5  # No job is booked at such a size, so the trees are not spent on it.


class MemoryPrediction(NamedTuple):
    """All that sizing is told of a job's memory. Sizes are counted as `family.limit_bytes` counts."""

    basis: Basis  # The closest group that has peaks. The next four describe it.
    runs: int
    typical_bytes: int
    highest_bytes: int
    latest_bytes: list[int]  # Its last three peaks, the lowest first.
    min_bytes: int  # The most that its family has needed lately, or this very job last time. Else 0.
    limit_bytes: int  # The request.
    sizes_bytes: list[float]  # Falling.
    risks: list[float]  # The chance that it needs more than each. They stop after the first above `max_risk`.
    features: bytes  # As they stood, to train on once the peak is known.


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
    windows: Windows,
    activity: SiblingActivity,
    expected_seconds: float,
    model: Trees | None,
    max_risk: float,
) -> MemoryPrediction | None:
    """None where too few jobs have a known peak."""
    closest = next(filter(None, windows), None)
    basis = _BASES[windows.index(closest)]
    if closest is None or (basis is Basis.CLUSTER and closest.seen < _MIN_CLUSTER_PEAKS):
        return None
    limit = math.log(limit_bytes)
    unit_bytes = limit_bytes if IN_SHARES[basis] else 1
    _, recent, median, high, highest = [unit_bytes * math.exp(each) for each in closest.landmarks]
    family, _, name, same_request, *_, repeat = windows
    min_bytes = max(recent, math.exp(repeat.landmarks[_LAST]) if repeat else 0) if family else 0
    usual = max(median, min_bytes)
    request_high = math.exp(same_request.landmarks[_HIGH]) if same_request else median
    sizes_bytes = [usual + step * (limit_bytes - usual) for step in LADDER]
    sizes_bytes += [peak + _STEP * (limit_bytes - peak) for peak in (high, highest, request_high)]
    sizes_bytes.sort(reverse=True)
    sizes = np.log(sizes_bytes) - limit

    groups = describe_groups(windows, limit, request.time_limit_seconds, activity.overdue)
    log_odds = mixture_log_odds(sizes, groups)
    job_row = _JOB_ROW.pack(
        limit,
        request.time_limit_seconds or math.nan,
        request.cpus,
        *context_codes(request.account, request.partition, request.modules),
        family.seen if family else 0,
        name.seen if name else 0,
        family.landmarks[_HIGHEST] - family.landmarks[_MEDIAN] if family else math.nan,
        *activity,
        expected_seconds,
    )
    compared = [0.0, 0.0]
    compared += [groups[each][mark] if each in groups else math.nan for each, mark in _COMPARED.values()]
    ladder = np.array([*compared, *sizes.tolist(), *log_odds], dtype=np.float32)
    return MemoryPrediction(
        basis,
        len(closest.by_size),
        round(median),
        round(highest),
        sorted([round(unit_bytes * math.exp(peak)) for peak in closest.by_time[-LATEST_PEAKS:]]),
        round(min_bytes),
        limit_bytes,
        sizes_bytes,
        _risks(model, job_row, ladder, log_odds, max_risk),
        job_row + ladder.tobytes(),
    )


def describe_groups(
    windows: Windows, limit: float, limit_seconds: int | None, overdue: int
) -> dict[int, tuple[float, ...]]:
    """By basis, the narrowest first: five landmarks, their gaps, and the rest of what `kernels` takes."""
    own = windows[Basis.FAMILY] or windows[Basis.NAME]
    overdue_share = overdue and overdue / (overdue + (own.seen if own else 0))
    groups: dict[int, tuple[float, ...]] = {}
    for basis in NARROWEST_FIRST:
        if window := windows[basis]:
            last, recent, median, high, highest = window.landmarks
            unit = 0 if IN_SHARES[basis] else limit
            time_share = window.seconds / (limit_seconds or HOUR) + _MIN_TIME_SHARE
            groups[basis] = (
                *(last - unit, recent - unit, median - unit, high - unit, highest - unit),
                *window.gaps,
                *(1.0 if time_share > 1 else time_share, overdue_share, len(window.by_size)),
            )
    return groups


@lru_cache(maxsize=1024)
def _by_count(basis: int, count: Any, mixture: Mixture) -> tuple[Any, ...]:
    kind = basis not in (Basis.FAMILY, Basis.REPEAT)
    powers = zip(mixture.landmark_weights, mixture.landmark_powers, strict=True)
    weights = [weight * count**power for weight, power in powers]
    return (
        mixture.group_odds[basis] * count ** mixture.runs_powers[int(kind)],
        mixture.min_width + mixture.lone_run_widths[int(kind)] / count,
        mixture.spread_widths[int(kind)] / count,
        mixture.gap_widths[int(kind)],
        *(weight / sum(weights) for weight in weights),
    )


def kernels(basis: int, group: Sequence[Any], left: Any, mixture: Mixture) -> tuple[Any, tuple[Any, ...]]:
    """The weight that is still left, and a group's five centres, widths and weights.

    The fit passes columns instead of numbers.
    """
    last, recent, median, high, highest, gap0, gap1, gap2, gap3, gap4, time_share, overdue_share, count = (
        group
    )
    odds, width, per_spread, per_gap, part0, part1, part2, part3, part4 = _by_count(basis, count, mixture)
    odds = odds * time_share**mixture.time_power
    left = left / (1 + odds)
    weight = left * odds
    width = width + per_spread * (high - median) + mixture.overdue_width * overdue_share
    return left, (
        *(last, recent, median, high, highest),
        *(width + per_gap * gap0, width + per_gap * gap1, width + per_gap * gap2),
        *(width + per_gap * gap3, width + per_gap * gap4),
        *(weight * part0, weight * part1, weight * part2, weight * part3, weight * part4),
    )


def mixture_log_odds(sizes: Floats, groups: dict[int, tuple[float, ...]]) -> list[float]:
    """Of outgrowing each size. Each kernel is Student's t with two degrees of freedom."""
    left, rows = 1.0, list[float]()
    for basis, group in groups.items():
        left, row = kernels(basis, group, left, MIXTURE)
        rows += row
    prior_size, prior_width = MIXTURE.prior
    rows += (prior_size,) * 5 + (prior_width,) * 5 + (left / 5,) * 5
    centres, widths, weights = np.array(rows).reshape(-1, 3, 5).swapaxes(0, 1).reshape(3, -1)
    distances = (sizes[:, None] - centres) / widths
    balances = (distances / np.sqrt(distances * distances + 1)).dot(weights).tolist()
    return [math.log((1 - balance) / (1 + balance)) for balance in balances]


def _risks(
    model: Trees | None, job_row: bytes, ladder: NDArray[np.float32], log_odds: list[float], max_risk: float
) -> list[float]:
    table = ladder[_RUNG_WIDTH:-_RUNGS, None] - ladder[:_RUNG_WIDTH]
    table[:, 0] = log_odds
    rows, row_bytes = table.tobytes(), table.strides[0]
    risks: list[float] = []
    risk = 0.0
    for odds in log_odds:
        correction = model.predict_packed(job_row + rows[:row_bytes]) if model else 0.0
        risk, rows = max(risk, 1 / (1 + math.exp(-odds - correction))), rows[row_bytes:]
        risks.append(risk)
        if risk > max_risk:
            break
    return risks


class Examples(NamedTuple):
    """One for each job and size."""

    features: NDArray[np.float32]
    outgrew: Mask
    weights: Floats


def train_memory(rows: NDArray[np.float32]) -> str | None:
    features, outgrew, weights = examples_of(rows, _MAX_EXAMPLES)
    if not len(features):
        return None
    return fit_trees(features, outgrew, FEATURES, _PARAMS, _ROUNDS, weights, features[:, _LOG_ODDS])


def examples_of(rows: NDArray[np.float32], max_examples: int) -> Examples:
    widths = (len(JOB_FEATURES), _RUNG_WIDTH, _RUNGS, _RUNGS, 1)
    jobs, compared, sizes, log_odds, number, used = np.split(rows, np.cumsum(widths), axis=1)
    weights = _JOB_WEIGHT / _RUNGS / np.sqrt(number, dtype=float)  # A thousandth run says less than a tenth.
    outgrew, risks = used > sizes, 1 / (1 + np.exp(-log_odds))
    # The many easy examples are thinned out, and those that stay stand in for the rest.
    surprise = weights * np.sqrt(abs(outgrew - risks) + 0.02) * ((risks < _MAX_TRAINED_RISK) & (sizes < 0))
    chances = np.minimum(1, surprise * max_examples / (surprise.sum() or 1))
    job, rung = kept = np.nonzero(np.random.default_rng(0).random(chances.shape) < chances)
    features = np.hstack([jobs[job], sizes[job, rung, None] - compared[job]])
    features[:, _LOG_ODDS] = log_odds[kept]
    return Examples(features, outgrew[kept], weights[job, 0] / chances[kept])
