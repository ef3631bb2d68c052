"""Waste won back, jobs over their booking, and overdraft."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from jobfit.replay.driver import ReplayedJob
from jobfit.units import GIB, HOUR

# With fewer jobs, one mistake would make anybody the worst hit.
_FEWEST_JOBS_OF_WORST_USER = 20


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


def enforced_grants(jobs: Sequence[ReplayedJob]) -> list[int | None]:
    """What each job is booked at once the exemptions apply."""
    return [job.memory_bytes if job.enforceable else job.request.memory_bytes for job in jobs]


def score_memory(jobs: Sequence[ReplayedJob], grants: Sequence[int | None] | None = None) -> MemoryScore:
    """`grants` are whole jobs' bookings in bytes, one for each job, and jobfit's own by default."""
    jobs_of: Counter[str] = Counter()
    over_of: Counter[str] = Counter()
    cut_jobs = 0
    run_hours = over_hours = requested = used = booked = overdraft = 0.0
    if grants is None:
        grants = [job.memory_bytes for job in jobs]
    for job, grant in zip(jobs, grants, strict=True):
        asked = job.request.memory_bytes
        if not asked or job.peak_bytes is None or job.need_bytes is None:
            continue
        grant = asked if grant is None else grant
        hours = (job.run.trusted_elapsed_seconds or 0) / HOUR
        jobs_of[job.request.user] += 1
        cut_jobs += grant < asked
        run_hours += hours
        requested += asked * hours
        used += job.peak_bytes * hours
        booked += grant * hours
        if grant < job.need_bytes:
            over_of[job.request.user] += 1
            over_hours += hours
            overdraft += max(0, job.peak_bytes - grant) * hours

    hit = [user for user in over_of if jobs_of[user] >= _FEWEST_JOBS_OF_WORST_USER] or list(over_of)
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
