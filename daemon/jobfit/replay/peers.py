"""The rules that other tools use, replayed with jobfit's own delays and slow start, to compare against.

Each looks at the earlier jobs of the same user, name family and request.
"""

import heapq
import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial

from jobfit.policy.slow_start import Ramp
from jobfit.prediction.family import kinship
from jobfit.replay.driver import ReplayedJob
from jobfit.replay.history import submit_time
from jobfit.settings import Settings

_FEWEST_RUNS = 3


@dataclass(slots=True)
class Peaks:
    count: int = 0
    highest: int = 0
    log_sum: float = 0.0
    log_square_sum: float = 0.0
    ramp: Ramp = field(default_factory=Ramp)

    def add(self, peak_bytes: int) -> None:
        self.count += 1
        self.highest = max(self.highest, peak_bytes)
        self.log_sum += math.log(peak_bytes)
        self.log_square_sum += math.log(peak_bytes) ** 2


def peak_plus(peaks: Peaks, margin: float = 0.15) -> float:
    """The rule of Robusta KRR."""
    return peaks.highest * (1 + margin)


def spread(peaks: Peaks, width: float = 3.0) -> float:
    """The peak, with a margin that grows with the spread and shrinks with the count."""
    variance = max(0.0, peaks.log_square_sum / peaks.count - (peaks.log_sum / peaks.count) ** 2)
    return peaks.highest * (1.05 + width * (math.sqrt(variance) + 0.05) / math.sqrt(peaks.count))


def rule_grants(
    rule: Callable[[Peaks], float], jobs: Sequence[ReplayedJob], settings: Settings
) -> list[int | None]:
    """The whole job's grant at its start, for each job."""
    grants = [job.request.memory_bytes for job in jobs]
    families: defaultdict[str, Peaks] = defaultdict(Peaks)
    delays = settings.daemon
    endings: list[tuple[float, int, bool]] = []

    def start_of(job: ReplayedJob) -> int:
        return max(job.run.start_time or 0, submit_time(job.run))

    decisions = sorted(
        (max(submit_time(job.run), start_of(job) - delays.refit_seconds), number)
        for number, job in enumerate(jobs)
    )
    for now, number in decisions:
        while endings and endings[0][0] <= now:
            time, ended, is_rerun = heapq.heappop(endings)
            job, grant = jobs[ended], grants[ended] or 0
            peaks = families[kinship(job.request).shape]
            was_cut = not is_rerun and grant < (job.request.memory_bytes or 0)
            peaks.ramp.cuts_out -= was_cut
            if was_cut and grant < (job.need_bytes or 0):
                peaks.ramp.successes = 0
                heapq.heappush(endings, (time + (job.run.elapsed_seconds or 0), ended, True))
                continue
            peaks.ramp.successes += was_cut
            if job.need_bytes:
                peaks.add(job.need_bytes)

        job, asked = jobs[number], grants[number]
        if not asked or job.run.elapsed_seconds is None:
            continue
        peaks = families[kinship(job.request).shape]
        if (
            peaks.count >= _FEWEST_RUNS
            and not peaks.ramp.hold(1, now, delays.refit_seconds)
            and (size := math.ceil(rule(peaks))) < asked
        ):
            grants[number] = size
            peaks.ramp.cuts_out += 1
        heapq.heappush(
            endings, (start_of(job) + job.run.elapsed_seconds + delays.accounting_seconds, number, False)
        )
    return grants


PEERS: dict[str, Callable[[Sequence[ReplayedJob], Settings], list[int | None]]] = {
    "peak + 15%": partial(rule_grants, peak_plus),
    "spread": partial(rule_grants, spread),
}
