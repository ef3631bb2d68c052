"""Waste won back, and jobs cut too far."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from jobfit.records.run import FAILED_STATES
from jobfit.replay.driver import ReplayedJob
from jobfit.units import GIB, HOUR

# With fewer jobs, one mistake would make anybody the worst hit.
_FEWEST_JOBS_OF_WORST_USER = 20


@dataclass(frozen=True, slots=True, kw_only=True)
class MemoryScore:
    """Over the jobs with a known peak and request. A share of nothing is None."""

    jobs: int
    cut_jobs: int
    too_far_jobs: int
    run_hours: float
    too_far_run_hours: float
    worst_user: str | None
    worst_user_share: float | None

    requested_gib_hours: float
    used_gib_hours: float
    held_gib_hours: float  # A job cut too far holds its grant for a whole run, and then its request.
    # Cut jobs that fail for reasons of their own are rerun too. This is not part of `held_gib_hours`.
    needless_reruns: int
    needless_rerun_gib_hours: float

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
    def too_far_share(self) -> float | None:
        return _share(self.too_far_jobs, self.jobs)

    @property
    def too_far_share_of_cuts(self) -> float | None:
        return _share(self.too_far_jobs, self.cut_jobs)

    @property
    def too_far_share_of_run_hours(self) -> float | None:
        return _share(self.too_far_run_hours, self.run_hours)


def _share(part: float, whole: float) -> float | None:
    return part / whole if whole > 0 else None


def enforced_grants(jobs: Sequence[ReplayedJob]) -> list[int | None]:
    """What each job gets once the exemptions apply."""
    return [job.memory_bytes if job.enforceable else job.request.memory_bytes for job in jobs]


def score_memory(jobs: Sequence[ReplayedJob], grants: Sequence[int | None] | None = None) -> MemoryScore:
    """`grants` are whole jobs' bytes, one for each job, and jobfit's own by default."""
    jobs_of: Counter[str] = Counter()
    too_far_of: Counter[str] = Counter()
    cut_jobs = needless_reruns = 0
    run_hours = too_far_hours = requested = used = held = needless = 0.0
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
        held += grant * hours
        if grant < job.need_bytes:
            too_far_of[job.request.user] += 1
            too_far_hours += hours
            held += asked * hours
        elif grant < asked and job.run.state in FAILED_STATES:
            needless_reruns += 1
            needless += asked * hours

    hit = [user for user in too_far_of if jobs_of[user] >= _FEWEST_JOBS_OF_WORST_USER] or list(too_far_of)
    worst_user = max(hit, key=lambda user: too_far_of[user] / jobs_of[user], default=None)
    return MemoryScore(
        jobs=jobs_of.total(),
        cut_jobs=cut_jobs,
        too_far_jobs=too_far_of.total(),
        run_hours=run_hours,
        too_far_run_hours=too_far_hours,
        worst_user=worst_user,
        worst_user_share=None if worst_user is None else too_far_of[worst_user] / jobs_of[worst_user],
        requested_gib_hours=requested / GIB,
        used_gib_hours=used / GIB,
        held_gib_hours=held / GIB,
        needless_reruns=needless_reruns,
        needless_rerun_gib_hours=needless / GIB,
    )
