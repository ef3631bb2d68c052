"""The rules that other tools use, replayed with jobfit's own delays and slow start, to compare against.

Each looks at the earlier jobs of the same user, name family and memory request.
"""

import heapq
import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial

from jobfit.policy.slow_start import Ramp
from jobfit.prediction.family import name_family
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
    ramp: Ramp = field(default_factory=Ramp)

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
    """The whole job's grant at its start, for each job."""
    delays = settings.daemon
    asked = [job.request.memory_bytes for job in jobs]
    grants = list(asked)
    by_key: defaultdict[tuple[str, str, int | None], Peaks] = defaultdict(Peaks)
    families = [
        by_key[job.request.user, name_family(job.request.name, job.request.comment), size]
        for job, size in zip(jobs, asked, strict=True)
    ]
    starts = [max(job.run.start_time or 0, submit_time(job.run)) for job in jobs]
    endings: list[tuple[float, int, bool]] = []

    def end(time: float, number: int, is_cut: bool) -> None:
        job, peaks = jobs[number], families[number]
        peaks.ramp.cuts_out -= is_cut
        if is_cut and (grants[number] or 0) < (job.need_bytes or 0):
            peaks.ramp.successes = 0
            heapq.heappush(endings, (time + (job.run.elapsed_seconds or 0), number, False))
            return
        peaks.ramp.successes += 1
        if job.need_bytes:
            peaks.add(job.need_bytes)

    moments = (
        max(submit_time(job.run), start - delays.refit_seconds)
        for job, start in zip(jobs, starts, strict=True)
    )
    for now, number in sorted((moment, number) for number, moment in enumerate(moments)):
        while endings and endings[0][0] <= now:
            end(*heapq.heappop(endings))
        peaks, most, elapsed = families[number], asked[number], jobs[number].run.elapsed_seconds
        if not most or elapsed is None:
            continue
        if peaks.count >= _FEWEST_RUNS and not peaks.ramp.hold(1, now, delays.refit_seconds):
            grants[number] = min(most, math.ceil(max(rule(peaks), _LEAST_BYTES)))
        is_cut = grants[number] != most
        peaks.ramp.cuts_out += is_cut
        heapq.heappush(endings, (starts[number] + elapsed + delays.accounting_seconds, number, is_cut))
    return grants


PEERS: dict[str, Callable[[Sequence[ReplayedJob], Settings], list[int | None]]] = {
    "peak + 15%": partial(rule_grants, peak_plus),
    "spread": partial(rule_grants, spread),
}
