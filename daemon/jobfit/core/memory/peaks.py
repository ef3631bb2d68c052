"""The latest peaks of one circle of jobs, and what they alone say about the next."""

import math
from bisect import bisect_right, insort
from dataclasses import dataclass, field

from jobfit.core.records.request import MemoryKind
from jobfit.core.records.run import PeakKind, Run, State

_WINDOW = 100
_AVERAGED_LIMITS = 12

# How far a new record passes the old one, in log units. The least step covers the creep of a steady family.
_LEAST_STEP = 0.015
_LONE_RUN_STEP = 0.1
_STEP_PER_REACH = 2.3
_STEP_PER_RANGE = 0.02
# The chance of a new record, where that of any other rank is 1.
_RECORD_RANKS = 0.9
# Small jobs end first. While most siblings are overdue, the peaks so far are likely to be the low ones.
_OVERDUE_FACTOR = 3.0
_OVERDUE_STEP = 0.3
# Some runs owe nothing to their family's past, because the input or the program has changed.
_STRANGERS_IN_WINDOW = 0.2


def need_bytes(run: Run, kind: MemoryKind | None) -> int | None:
    """The least limit, as `family.limit_bytes` counts it, under which the run's heaviest node fits."""
    if run.peak_node_memory_bytes and "peak_node_memory_bytes" not in run.doubted:
        return run.peak_node_memory_bytes * ((run.nodes or 1) if kind is MemoryKind.PER_CPU else 1)
    return run.trusted_peak_memory_bytes or None


def hit_limit(run: Run) -> bool:
    return run.state is State.OUT_OF_MEMORY or PeakKind.LOWER_BOUND in (run.peak_kind, run.peak_node_kind)


@dataclass(slots=True)
class PeakWindow:
    """Peaks and sizes are natural logarithms, so that a margin is a difference."""

    end_times: list[int] = field(default_factory=list)
    by_time: list[float] = field(default_factory=list)
    by_size: list[float] = field(default_factory=list)
    seen: int = 0
    mean_limit: float = 0.0

    def add(self, end_time: int, peak: float, limit: float) -> None:
        """Old history that arrives late takes its place in time, and displaces nothing newer."""
        place = bisect_right(self.end_times, end_time)
        self.end_times.insert(place, end_time)
        self.by_time.insert(place, peak)
        insort(self.by_size, peak)
        self.seen += 1
        self.mean_limit += (limit - self.mean_limit) / min(self.seen, _AVERAGED_LIMITS)
        if len(self.by_time) > _WINDOW:
            del self.end_times[0]
            del self.by_size[bisect_right(self.by_size, self.by_time.pop(0)) - 1]

    def rewind(self, now: int) -> None:
        """After the clock has gone back, or new peaks would for ever count as older than these."""
        if self.end_times[-1] > now:
            self.end_times = [min(time, now) for time in self.end_times]

    def quantile(self, share: float) -> float:
        return self.by_size[int(share * len(self.by_size))]

    def step(self) -> float:
        """The usual step from one record to the next. It rests mostly on the upper half of the peaks."""
        peaks = self.by_size
        count = len(peaks)
        reach = (peaks[-1] - peaks[(count - 1) // 2]) / math.log2(count + 1)
        whole_range = (peaks[-1] - peaks[0]) / math.sqrt(count)
        return (
            _LEAST_STEP + _LONE_RUN_STEP / count**2 + _STEP_PER_REACH * reach + _STEP_PER_RANGE * whole_range
        )

    def chances_above(self, sizes: list[float], overdue: int, stranger_chances: list[float]) -> list[float]:
        """The next run is as likely to take any rank among these, so it sets a record once in count + 1."""
        peaks = self.by_size
        count, highest = len(peaks), peaks[-1]
        unseen = overdue / (count + overdue)
        step = self.step() * (1 + _OVERDUE_FACTOR * unseen) + _OVERDUE_STEP * unseen**2
        strange = _STRANGERS_IN_WINDOW / (count + 1)
        per_rank = (1 - strange) / (count + 1)
        return [
            per_rank * (_RECORD_RANKS * math.exp((highest - size) / step)) + strange * stranger
            if size >= highest
            else per_rank * (count - bisect_right(peaks, size) + _RECORD_RANKS) + strange * stranger
            for size, stranger in zip(sizes, stranger_chances, strict=True)
        ]

    def shares_above(self, sizes: list[float], shift: float) -> list[float]:
        """For each size, the share of the peaks that lie above it once raised by `shift`."""
        peaks = self.by_size
        count = len(peaks)
        return [1 - bisect_right(peaks, size - shift) / count for size in sizes]
