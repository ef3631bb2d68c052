"""A job's phases, three ways to detect them, and the Markov model of one job's or a group's.

A detector works on a plane, whose points are two shares from 0 to 1, and gives 3 * one level + the other.
There are two planes: CPU and memory, and disk and network. A phase is the first's number + 9 * the second's.
`svm` and `naive` are after Gadaud and Duquesnay, "Caractérisation globale de l'exécution de jobs".
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import polars as pl

from jobfit.arrays import Floats, Integers
from jobfit.errors import JobfitError
from jobfit.extras import require
from jobfit.features.running.usage import GAP_INTERVALS, Usage
from jobfit.units import HOUR, MIB

LEVELS = ("low", "medium", "high")
PHASE_COUNT = len(LEVELS) ** 2

Detector = Callable[[Floats], Integers]

_PACKET = 8
_MIN_PACKET = 4
_COMPACT_DEVIATION = 0.1
# The paper's cost of a misplaced example, and the share of a domain that must lie in one phase.
_SVM_COST = 10_000
_DOMAIN_SHARE = 0.5
_RELATIVE_WEIGHT = 0.25
_DIFFERENT = 0.1
_CHANGE_PENALTY = 1.0
# In a shorter series no change could pay the whole penalty.
_FULL_PENALTY_POINTS = 50
# A longer series is averaged down to this, which bounds the time that a detector takes.
_MAX_POINTS = 1000
_PEAK_QUANTILE = 0.99
# Values that move less often than once in so many samples are stale in between.
_LAGGING_INTERVALS = 1.5
# Nobody is allotted a rate of I/O, so its levels are fixed: medium starts here, and high 100 times above.
_MEDIUM_RATE, _RATE_STEP = MIB, 100


def phase_of(points: Floats) -> Integers:
    levels = np.clip((points * len(LEVELS)).astype(np.int64), 0, len(LEVELS) - 1)
    return levels[..., 0] * len(LEVELS) + levels[..., 1]


def levels_of(phases: Integers) -> Integers:
    """Of CPU, memory, disk and network, along a last axis."""
    io, own = np.divmod(phases, PHASE_COUNT)
    return np.stack([*np.divmod(own, len(LEVELS)), *np.divmod(io, len(LEVELS))], axis=-1)


def _grid(side: int) -> Floats:
    centres = (np.arange(side) + 0.5) / side
    return np.stack(np.meshgrid(centres, centres), axis=-1).reshape(-1, 2)


_UNIFORM, _PLANE = _grid(9), _grid(24)


_PLANE_PHASES = phase_of(_PLANE)


def _packets(points: Floats, packet: int) -> Iterator[Floats]:
    return (points[start : start + packet] for start in range(0, len(points), packet))


def _by_majority(packet: Floats) -> Integers:
    return np.full(len(packet), np.bincount(phase_of(packet)).argmax())


def naive(points: Floats, packet: int = _PACKET) -> Integers:
    """A packet is halved until it is compact, and takes the phase of most of its points."""

    def label(part: Floats) -> Integers:
        if len(part) <= _MIN_PACKET or part.std(axis=0).max() <= _COMPACT_DEVIATION:
            return _by_majority(part)
        return np.concatenate([label(half) for half in np.array_split(part, 2)])

    return np.concatenate([label(part) for part in _packets(points, packet)])


def svm(points: Floats, packet: int = _PACKET) -> Integers:
    """A packet takes the phase that holds most of its domain, and is halved if none does.

    The domain is where an SVM tells the packet from uniform points. If the packet is unlike the one before,
    a share of where an SVM tells it from that one is added.
    """
    classifier = require("sklearn.svm", "analysis").SVC
    previous: Floats | None = None

    def domain(inside: Floats, outside: Floats) -> Floats:
        """Its share in each phase."""
        model = classifier(C=_SVM_COST, gamma=len(inside), tol=0.01)
        model.fit(np.vstack([inside, outside]), np.arange(len(inside) + len(outside)) < len(inside))
        areas = np.bincount(_PLANE_PHASES[model.predict(_PLANE)], minlength=PHASE_COUNT)
        return np.asarray(areas / max(1, int(areas.sum())))

    def label(part: Floats) -> Integers:
        nonlocal previous
        if len(part) <= _MIN_PACKET:
            previous = part
            return _by_majority(part)
        shares = domain(part, _UNIFORM)
        if previous is not None and _differ(part, previous):
            shares = (shares + _RELATIVE_WEIGHT * domain(part, previous)) / (1 + _RELATIVE_WEIGHT)
        if shares.max() <= _DOMAIN_SHARE:
            return np.concatenate([label(half) for half in np.array_split(part, 2)])
        previous = part
        return np.full(len(part), shares.argmax())

    return np.concatenate([label(part) for part in _packets(points, packet)])


def _differ(one: Floats, other: Floats) -> bool:
    distances = (one.mean(axis=0) - other.mean(axis=0), one.std(axis=0) - other.std(axis=0))
    return bool(np.abs(distances).max() > _DIFFERENT)


def changepoint(points: Floats, penalty: float = _CHANGE_PENALTY) -> Integers:
    """PELT finds where the mean changes, and each stretch takes the phase of its mean."""
    search = require("ruptures", "analysis").KernelCPD(kernel="linear", min_size=2)
    penalty *= min(1, len(points) / _FULL_PENALTY_POINTS)
    ends = search.fit(points).predict(pen=penalty) if len(points) >= _MIN_PACKET else [len(points)]
    stretches = (points[start:end] for start, end in pairwise([0, *ends]))
    return np.concatenate([np.full(len(part), phase_of(part.mean(axis=0))) for part in stretches])


DETECTORS: dict[str, Detector] = {"changepoint": changepoint, "svm": svm, "naive": naive}


def best_installed() -> str:
    try:
        require("ruptures", "analysis")
    except JobfitError:
        return "naive"
    return "changepoint"


@dataclass(frozen=True, slots=True)
class Series:
    """A job's use in equal steps, none shorter than the time in which its values really move."""

    id: int
    job: str
    group: str | None
    partition: str | None
    edges_seconds: Floats  # One more than there are steps.
    cores: Floats
    memory_bytes: Floats  # This and the next two are NaN where they are not reported.
    disk_rates: Floats  # In bytes a second.
    network_rates: Floats
    # What counts as all of each: what it holds or, where that is not known, its group's peak.
    full_cores: float
    full_memory_bytes: float

    @property
    def has_memory(self) -> bool:
        return not np.isnan(self.memory_bytes).all()

    @property
    def known(self) -> list[bool]:
        """Of CPU, memory, disk and network."""
        return [
            not np.isnan(each).all()
            for each in (self.cores, self.memory_bytes, self.disk_rates, self.network_rates)
        ]

    @property
    def io_points(self) -> Floats:
        rates = np.maximum(np.nan_to_num(np.column_stack([self.disk_rates, self.network_rates])), 1)
        return np.asarray(
            np.clip((1 + np.log(rates / _MEDIUM_RATE) / math.log(_RATE_STEP)) / len(LEVELS), 0, 1)
        )

    @property
    def points(self) -> Floats:
        shares = np.column_stack([self.cores / self.full_cores, self.memory_bytes / self.full_memory_bytes])
        return np.clip(np.nan_to_num(shares), 0, 1)


@dataclass(frozen=True, slots=True)
class Timeline:
    series: Series
    phases: Integers  # Of each step.

    def stretches(self) -> Iterator[tuple[int, slice]]:
        bounds = np.flatnonzero(np.diff(self.phases, prepend=-1, append=-1))
        return ((int(self.phases[start]), slice(start, end)) for start, end in pairwise(bounds))

    def name(self, phase: int) -> str:
        """Disk and network are named only above their lowest level."""
        cpu, memory, disk, network = levels_of(np.array(phase))
        shown = (
            ("cpu", cpu, True),
            ("memory", memory, self.series.has_memory),
            ("disk", disk, disk),
            ("network", network, network),
        )
        return "/".join(f"{resource}_{LEVELS[level]}" for resource, level, is_shown in shown if is_shown)

    def seconds(self, steps: slice) -> float:
        return float(self.series.edges_seconds[steps.stop] - self.series.edges_seconds[steps.start])


@dataclass(frozen=True, slots=True)
class PhaseStatistics:
    phase: str
    share: float
    seconds: float
    visits: int
    mean_visit_seconds: float
    mean_cores: float
    cores_deviation: float
    mean_memory_bytes: float | None
    memory_deviation_bytes: float | None
    mean_disk_bytes_per_second: float | None
    mean_network_bytes_per_second: float | None
    core_hours: float  # Those that its jobs held meanwhile.
    transitions: dict[str, float]  # The chance of each phase one step later, itself included.


def series_of(usage: Usage, wanted: pl.Series | None = None) -> Iterator[Series]:
    """Of the jobs with these ids, or of all. A job with under two known CPU times has none."""
    if not usage.jobs.height:
        return
    cpu, memory = usage.column("cpu_seconds"), usage.filled("memory_bytes")
    counters = usage.column("io_bytes"), usage.column("network_bytes")
    gains = np.maximum(usage.changes(usage.filled("cpu_seconds")), 0)
    cadence = np.nan_to_num(usage.cadence_seconds)
    since = np.maximum(usage.since_previous(gains > 0, usage.elapsed), usage.spread(cadence))
    peaks = usage.jobs.with_row_index("place").with_columns(
        cores=usage.highest(gains / np.maximum(since, 1e-3)),
        memory=pl.Series(usage.highest(memory), nan_to_null=True),
        cadence=cadence,
    )

    def full(held: str, used: str) -> pl.Expr:
        peak = pl.col(used).quantile(_PEAK_QUANTILE, "higher").over(pl.coalesce("group", "job"))
        return pl.when(pl.col(held) > 0).then(held).otherwise(peak).fill_null(1).clip(1).alias(used)

    jobs = peaks.select(
        "id",
        "place",
        "job",
        "group",
        "partition",
        "cadence",
        full("cpus", "cores"),
        full("memory_limit_bytes", "memory"),
    )
    if wanted is not None:
        jobs = jobs.filter(pl.col("id").is_in(wanted.implode()))
    intervals = usage.interval_seconds
    for job_id, place, job, group, partition, cadence_seconds, full_cores, full_memory in jobs.iter_rows():
        own = np.arange(usage.first[place], usage.last[place] + 1)
        own = own[~np.isnan(cpu[own])]
        if len(own) < 2:
            continue
        lag_seconds = cadence_seconds if cadence_seconds > _LAGGING_INTERVALS * intervals[place] else 0
        times, used = _fresh(usage.elapsed[own], gains[own], lag_seconds)
        steps = min(_MAX_POINTS, max(1, round((times[-1] - times[0]) / (cadence_seconds or math.inf))))
        edges = np.linspace(times[0], times[-1], steps + 1)
        cores = np.diff(np.interp(edges, times, used)) / np.diff(edges)
        held = _step_means(edges, usage.elapsed[own], memory[own])
        disk, network = (_step_rates(edges, usage.elapsed[own], each[own]) for each in counters)
        yield Series(
            job_id, job, group, partition, edges, cores, held, disk, network, full_cores, full_memory
        )


def _fresh(elapsed: Floats, gains: Floats, lag_seconds: float) -> tuple[Floats, Floats]:
    """Times and CPU seconds, without the samples that only repeat a stale value."""
    used = np.cumsum(gains)
    updates = elapsed[gains > 0]
    if not lag_seconds or not len(updates):
        return elapsed, used
    after = np.searchsorted(updates, elapsed)
    before_next = np.append(updates, elapsed[-1])[after] - elapsed
    after_last = elapsed - np.append(elapsed[0], updates)[after]
    # Far from any update, a repeated value is news: the job did nothing.
    is_idle = (after_last >= lag_seconds) & ((before_next >= lag_seconds) | (after == len(updates)))
    keep = (gains > 0) | is_idle
    keep[0] = updates[0] - elapsed[0] > GAP_INTERVALS / 2 * lag_seconds
    return (elapsed[keep], used[keep]) if keep.sum() >= 2 else (elapsed, used)


def _step_means(edges: Floats, times: Floats, values: Floats) -> Floats:
    is_known = ~np.isnan(values)
    if not is_known.any():
        return np.full(len(edges) - 1, np.nan)
    values = np.interp(times, times[is_known], values[is_known])
    area = np.cumsum(np.diff(times, prepend=times[0]) * values)
    return np.asarray(np.diff(np.interp(edges, times, area)) / np.diff(edges))


def _step_rates(edges: Floats, times: Floats, counts: Floats) -> Floats:
    """A counter falls when a step of the job ends."""
    is_known = ~np.isnan(counts)
    if is_known.sum() < 2:
        return np.full(len(edges) - 1, np.nan)
    moved = np.cumsum(np.maximum(np.diff(counts[is_known], prepend=counts[is_known][0]), 0))
    return np.asarray(np.diff(np.interp(edges, times[is_known], moved)) / np.diff(edges))


def timeline_of(series: Series, detector: Detector) -> Timeline:
    phases, io_points = detector(series.points), series.io_points
    return Timeline(
        series, phases + PHASE_COUNT * detector(io_points) if phase_of(io_points).any() else phases
    )


def markov_model(timelines: Sequence[Timeline]) -> list[PhaseStatistics]:
    """The phases that occur, longest first. No transition leads from one job to the next."""
    stays: dict[str, list[tuple[Timeline, slice]]] = {}
    moves: dict[str, dict[str, int]] = {}
    for timeline in timelines:
        previous = None
        for phase, steps in timeline.stretches():
            name = timeline.name(phase)
            stays.setdefault(name, []).append((timeline, steps))
            onward = moves.setdefault(name, {})
            onward[name] = onward.get(name, 0) + int(steps.stop - steps.start) - 1
            if previous:
                moves[previous][name] = moves[previous].get(name, 0) + 1
            previous = name
    total_seconds = sum(timeline.seconds(steps) for visits in stays.values() for timeline, steps in visits)
    model = [_statistics(name, visits, moves[name], total_seconds) for name, visits in stays.items()]
    return sorted(model, key=lambda phase: -phase.seconds)


def _statistics(
    name: str, visits: list[tuple[Timeline, slice]], moves: dict[str, int], total_seconds: float
) -> PhaseStatistics:
    weights = np.concatenate([np.diff(line.series.edges_seconds)[steps] for line, steps in visits])
    seconds = float(weights.sum())

    def mean_and_deviation(field: str) -> tuple[float, float]:
        values = np.concatenate([getattr(line.series, field)[steps] for line, steps in visits])
        mean = float(values @ weights / seconds)
        return mean, math.sqrt((values - mean) ** 2 @ weights / seconds)

    def mean_if_known(field: str) -> float | None:
        mean, _ = mean_and_deviation(field)
        return None if math.isnan(mean) else mean

    has_memory = all(line.series.has_memory for line, _ in visits)
    mean_memory, memory_deviation = mean_and_deviation("memory_bytes") if has_memory else (None, None)
    return PhaseStatistics(
        name,
        seconds / total_seconds,
        seconds,
        len(visits),
        seconds / len(visits),
        *mean_and_deviation("cores"),
        mean_memory,
        memory_deviation,
        mean_if_known("disk_rates"),
        mean_if_known("network_rates"),
        sum(line.series.full_cores * line.seconds(steps) for line, steps in visits) / HOUR,
        {onward: count / sum(moves.values()) for onward, count in moves.items() if count},
    )
