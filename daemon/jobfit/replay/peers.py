"""The rules that other tools use, replayed with jobfit's own delays, to compare against.

Each looks at the earlier jobs of the same user, name family and memory request.
"""

import heapq
import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from jobfit.core.family import name_family
from jobfit.replay.driver import ReplayedJob
from jobfit.replay.history import submit_time
from jobfit.settings import Settings
from jobfit.units import MIB

_FEWEST_RUNS = 3
_LEAST_BYTES = 256 * MIB
# The spread rule leaves some room above even the steadiest peaks.
_LEAST_FACTOR = 1.02
_LEAST_SPREAD = 0.03


@dataclass(slots=True)
class Peaks:
    count: int = 0
    highest_bytes: int = 0
    log_sum: float = 0.0
    log_square_sum: float = 0.0

    def add(self, peak_bytes: int) -> None:
        self.count += 1
        self.highest_bytes = max(self.highest_bytes, peak_bytes)
        self.log_sum += math.log(peak_bytes)
        self.log_square_sum += math.log(peak_bytes) ** 2


def peak_plus(peaks: Peaks, margin: float = 0.15) -> float:
    """The rule of Robusta KRR."""
    return peaks.highest_bytes * (1 + margin)


def spread(peaks: Peaks, width: float = 15.0) -> float:
    """The peak, with a margin that grows with the spread and shrinks with the count."""
    variance = max(0.0, peaks.log_square_sum / peaks.count - (peaks.log_sum / peaks.count) ** 2)
    return peaks.highest_bytes * (_LEAST_FACTOR + width * (math.sqrt(variance) + _LEAST_SPREAD) / peaks.count)


def rule_grants(
    rule: Callable[[Peaks], float], jobs: Sequence[ReplayedJob], settings: Settings
) -> list[int | None]:
    """The whole job's booking at its start, for each job."""
    delays = settings.daemon
    asked = [job.request.memory_bytes for job in jobs]
    grants = list(asked)
    by_key: defaultdict[tuple[str, str, int | None], Peaks] = defaultdict(Peaks)
    families = [
        by_key[job.request.user, name_family(job.request.name, job.request.comment), size]
        for job, size in zip(jobs, asked, strict=True)
    ]
    starts = [max(job.run.start_time or 0, submit_time(job.run)) for job in jobs]
    endings: list[tuple[float, int]] = []
    moments = (
        max(submit_time(job.run), start - delays.refit_seconds)
        for job, start in zip(jobs, starts, strict=True)
    )
    for now, number in sorted((moment, number) for number, moment in enumerate(moments)):
        while endings and endings[0][0] <= now:
            _, ended = heapq.heappop(endings)
            if need_bytes := jobs[ended].need_bytes:
                families[ended].add(need_bytes)
        peaks, most, elapsed = families[number], asked[number], jobs[number].run.elapsed_seconds
        if not most or elapsed is None:
            continue
        if peaks.count >= _FEWEST_RUNS:
            grants[number] = min(most, math.ceil(max(rule(peaks), _LEAST_BYTES)))
        heapq.heappush(endings, (starts[number] + elapsed + delays.accounting_seconds, number))
    return grants


PEERS: dict[str, Callable[[Sequence[ReplayedJob], Settings], list[int | None]]] = {
    "peak + 15%": partial(rule_grants, peak_plus),
    "spread": partial(rule_grants, spread),
}
