"""A job's timeline of phases, and the Markov model of one job's or a group's.

Phases are detected on two planes: CPU and memory, and disk and network. A phase is the first's number + 9 *
the second's.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from jobfit.arrays import Integers
from jobfit.features.running.phases_detectors import LEVELS, PHASE_COUNT, Detector, phase_of
from jobfit.features.running.phases_series import Series
from jobfit.units import HOUR


def levels_of(phases: Integers) -> Integers:
    """Of CPU, memory, disk and network, along a last axis."""
    io, own = np.divmod(phases, PHASE_COUNT)
    return np.stack([*np.divmod(own, len(LEVELS)), *np.divmod(io, len(LEVELS))], axis=-1)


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
