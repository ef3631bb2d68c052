"""The latest peaks of one circle of jobs, and what they alone say about the next."""

import math
from bisect import bisect_right, insort
from dataclasses import dataclass, field

from jobfit.records.request import MemoryKind
from jobfit.records.run import PeakKind, Run, State

WINDOW = 100

# Until a circle shows its own spread, it is taken as this (in log units), at the weight of so many runs.
_PRIOR_SPREAD = 0.5
_PRIOR_RUNS = 1.0
_LEAST_SPREAD = 0.02
_TAIL_POWER = 2.0


def need_bytes(run: Run, kind: MemoryKind | None) -> int | None:
    """The least limit, as `family.limit_bytes` counts it, under which the run's heaviest node fits."""
    if run.peak_node_memory_bytes and "peak_node_memory_bytes" not in run.doubted:
        return run.peak_node_memory_bytes * ((run.nodes or 1) if kind is MemoryKind.PER_CPU else 1)
    if run.peak_memory_bytes and "peak_memory_bytes" not in run.doubted:
        return run.peak_memory_bytes
    return None


def hit_limit(run: Run) -> bool:
    return run.state is State.OUT_OF_MEMORY or PeakKind.LOWER_BOUND in (run.peak_kind, run.peak_node_kind)


@dataclass(slots=True)
class PeakWindow:
    """Peaks are natural logarithms, so that a margin is a difference."""

    end_times: list[int] = field(default_factory=list)
    by_time: list[float] = field(default_factory=list)
    by_size: list[float] = field(default_factory=list)
    seen: int = 0

    def add(self, end_time: int, peak: float) -> None:
        """Old history that arrives late takes its place in time, and displaces nothing newer."""
        place = bisect_right(self.end_times, end_time)
        self.end_times.insert(place, end_time)
        self.by_time.insert(place, peak)
        insort(self.by_size, peak)
        self.seen += 1
        if len(self.by_time) > WINDOW:
            del self.end_times[0]
            del self.by_size[bisect_right(self.by_size, self.by_time.pop(0)) - 1]

    def quantile(self, share: float) -> float:
        return self.by_size[int(share * len(self.by_size))]

    def spread(self) -> float:
        """How far the upper half reaches above the median."""
        peaks = self.by_size
        count = len(peaks)
        reach = (peaks[-1] - peaks[(count - 1) // 2]) / math.log2(count + 1)
        return _LEAST_SPREAD + (_PRIOR_SPREAD * _PRIOR_RUNS + reach * (count - 1)) / (_PRIOR_RUNS + count - 1)

    def chances_above(self, sizes: list[float]) -> list[float]:
        """The next run is as likely to take any rank among these. Past the highest, its tail is Pareto."""
        peaks = self.by_size
        count, highest, scale = len(peaks), peaks[-1], self.spread() * _TAIL_POWER
        return [
            (1 + (size - highest) / scale) ** -_TAIL_POWER / (count + 1)
            if size >= highest
            else (count - bisect_right(peaks, size) + 0.9) / (count + 1)
            for size in sizes
        ]
