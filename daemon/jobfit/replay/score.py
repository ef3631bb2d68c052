"""Waste won back, jobs over their booking, and overdraft; and the rules of other tools, to compare."""

import heapq
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from jobfit.core.family import name_family
from jobfit.replay.driver import ReplayedJob, submit_time
from jobfit.settings import Settings
from jobfit.units import GIB, HOUR, MIB

# With fewer jobs, one mistake would make anybody the worst hit.
_MIN_JOBS_OF_WORST_USER = 20
_MIN_RUNS = 3
_MIN_BYTES = 256 * MIB
# The spread rule leaves some room above even the steadiest peaks.
_MIN_FACTOR = 1.02
_MIN_SPREAD = 0.03


@dataclass(frozen=True, slots=True, kw_only=True)
class MemoryScore:
    """Over the jobs with a known peak and request. A share of nothing is None."""

    jobs: int
    cut_jobs: int  # Booked below their request.
    over_booking_jobs: int
    run_hours: float
    over_booking_run_hours: float
    worst_user: str | None
    worst_user_share: float | None

    requested_gib_hours: float
    used_gib_hours: float
    booked_gib_hours: float
    overdraft_gib_hours: float  # A peak is taken to last the whole run.

    @property
    def held_gib_hours(self) -> float:
        """A job holds its booking, or its peak if that is more."""
        return self.booked_gib_hours + self.overdraft_gib_hours

    @property
    def wasted_gib_hours(self) -> float:
        return self.requested_gib_hours - self.used_gib_hours

    @property
    def won_gib_hours(self) -> float:
        return self.requested_gib_hours - self.held_gib_hours

    @property
    def won_back_share(self) -> float | None:
        return _share(self.won_gib_hours, self.wasted_gib_hours)

    @property
    def overdraft_share(self) -> float | None:
        return _share(self.overdraft_gib_hours, self.booked_gib_hours)

    @property
    def over_booking_share(self) -> float | None:
        return _share(self.over_booking_jobs, self.jobs)

    @property
    def over_booking_share_of_cuts(self) -> float | None:
        return _share(self.over_booking_jobs, self.cut_jobs)

    @property
    def over_booking_share_of_run_hours(self) -> float | None:
        return _share(self.over_booking_run_hours, self.run_hours)


def _share(part: float, whole: float) -> float | None:
    return part / whole if whole > 0 else None


def enforced_bookings(jobs: Sequence[ReplayedJob]) -> list[int | None]:
    """What each job is booked at once the exemptions apply."""
    return [job.memory_bytes if job.enforceable else job.request.memory_bytes for job in jobs]


def score_memory(jobs: Sequence[ReplayedJob], bookings: Sequence[int | None] | None = None) -> MemoryScore:
    """`bookings` are whole jobs' bookings in bytes, one for each job, and jobfit's own by default."""
    jobs_of: Counter[str] = Counter()
    over_of: Counter[str] = Counter()
    cut_jobs = 0
    run_hours = over_hours = requested = used = booked = overdraft = 0.0
    if bookings is None:
        bookings = [job.memory_bytes for job in jobs]
    for job, booking in zip(jobs, bookings, strict=True):
        asked = job.request.memory_bytes
        if not asked or job.peak_bytes is None or job.need_bytes is None:
            continue
        booking = asked if booking is None else booking
        hours = (job.run.trusted_elapsed_seconds or 0) / HOUR
        jobs_of[job.request.user] += 1
        cut_jobs += booking < asked
        run_hours += hours
        requested += asked * hours
        used += job.peak_bytes * hours
        booked += booking * hours
        if booking < job.need_bytes:
            over_of[job.request.user] += 1
            over_hours += hours
            overdraft += max(0, job.peak_bytes - booking) * hours

    hit = [user for user in over_of if jobs_of[user] >= _MIN_JOBS_OF_WORST_USER] or list(over_of)
    worst_user = max(hit, key=lambda user: over_of[user] / jobs_of[user], default=None)
    return MemoryScore(
        jobs=jobs_of.total(),
        cut_jobs=cut_jobs,
        over_booking_jobs=over_of.total(),
        run_hours=run_hours,
        over_booking_run_hours=over_hours,
        worst_user=worst_user,
        worst_user_share=None if worst_user is None else over_of[worst_user] / jobs_of[worst_user],
        requested_gib_hours=requested / GIB,
        used_gib_hours=used / GIB,
        booked_gib_hours=booked / GIB,
        overdraft_gib_hours=overdraft / GIB,
    )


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
    return peaks.highest_bytes * (_MIN_FACTOR + width * (math.sqrt(variance) + _MIN_SPREAD) / peaks.count)


def rule_bookings(
    rule: Callable[[Peaks], float], jobs: Sequence[ReplayedJob], settings: Settings
) -> list[int | None]:
    """Each job's whole booking at its start, from earlier jobs of its user, name and memory request."""
    delays = settings.daemon
    asked = [job.request.memory_bytes for job in jobs]
    bookings = list(asked)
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
        peaks, asked_bytes, elapsed = families[number], asked[number], jobs[number].run.elapsed_seconds
        if not asked_bytes or elapsed is None:
            continue
        if peaks.count >= _MIN_RUNS:
            bookings[number] = min(asked_bytes, math.ceil(max(rule(peaks), _MIN_BYTES)))
        heapq.heappush(endings, (starts[number] + elapsed + delays.accounting_seconds, number))
    return bookings


PEERS: dict[str, Callable[[Sequence[ReplayedJob], Settings], list[int | None]]] = {
    "peak + 15%": partial(rule_bookings, peak_plus),
    "spread": partial(rule_bookings, spread),
}
