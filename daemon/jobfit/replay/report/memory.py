"""The replay's memory figures, by who would have to act, by rule, by user and over time."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from jobfit.replay.driver import ReplayedJob, submit_time
from jobfit.replay.score import PEERS, MemoryScore, enforced_bookings, score_memory
from jobfit.settings import Settings

_MAX_PERIODS = 16
_MIN_JOBS_IN_PERIOD = 200


@dataclass(frozen=True, slots=True)
class Gain:
    """Over one set of jobs: with every job fitted, and with only those that the policy books."""

    fitted: MemoryScore
    enforced: MemoryScore

    @property
    def enforced_gib_hours(self) -> float:
        return self.enforced.won_gib_hours

    @property
    def advised_gib_hours(self) -> float:
        """Won only if users follow advice or opt in."""
        return self.fitted.won_gib_hours - self.enforced.won_gib_hours

    def share_of_waste(self, gib_hours: float) -> float | None:
        wasted = self.fitted.wasted_gib_hours
        return gib_hours / wasted if wasted > 0 else None


@dataclass(frozen=True, slots=True)
class Exempt:
    rule: str
    text: str
    score: MemoryScore


@dataclass(frozen=True, slots=True)
class Period:
    start_time: int
    end_time: int
    score: MemoryScore
    expected_over_booking_share: float


@dataclass(frozen=True, slots=True)
class MemoryFindings:
    gain: Gain
    peers: dict[str, MemoryScore]
    exempt: list[Exempt]  # The most waste first. A job counts under each rule that it meets.
    users: dict[str, Gain]  # Who gains most first.
    periods: list[Period]


def gain_of(jobs: Sequence[ReplayedJob]) -> Gain:
    return Gain(score_memory(jobs), score_memory(jobs, enforced_bookings(jobs)))


def find_memory(jobs: Sequence[ReplayedJob], settings: Settings) -> MemoryFindings | None:
    """None where no job has both a request and a peak."""
    scored = [job for job in jobs if job.peak_bytes is not None]
    if not scored:
        return None
    by_user: defaultdict[str, list[ReplayedJob]] = defaultdict(list)
    by_rule: defaultdict[str, list[ReplayedJob]] = defaultdict(list)
    rule_texts = {}
    for job in scored:
        by_user[job.request.user].append(job)
        for reason in job.exemptions:
            by_rule[reason.rule].append(job)
            rule_texts[reason.rule] = reason.text
    exempt = [Exempt(rule, rule_texts[rule], score_memory(ruled)) for rule, ruled in by_rule.items()]
    users = {user: gain_of(own) for user, own in by_user.items()}
    return MemoryFindings(
        gain=gain_of(scored),
        peers={name: score_memory(jobs, grants(jobs, settings)) for name, grants in PEERS.items()},
        exempt=sorted(exempt, key=lambda entry: -entry.score.wasted_gib_hours),
        users=dict(sorted(users.items(), key=lambda item: -item[1].fitted.won_gib_hours)),
        periods=_periods(scored),
    )


def _periods(jobs: list[ReplayedJob]) -> list[Period]:
    """Equal in jobs and not in time, so that each share is as certain as the next."""
    count = max(1, min(_MAX_PERIODS, len(jobs) // _MIN_JOBS_IN_PERIOD))
    parts = (jobs[len(jobs) * n // count : len(jobs) * (n + 1) // count] for n in range(count))
    return [
        Period(
            submit_time(part[0].run),
            submit_time(part[-1].run),
            score_memory(part),
            sum(job.risk or 0 for job in part) / len(part),
        )
        for part in parts
    ]
