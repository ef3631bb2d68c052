"""Evictions: each is counted once, and its next try is booked in full."""

from dataclasses import dataclass, field

from jobfit.core.family import Kinship
from jobfit.core.policy.budget import EvictionBudget
from jobfit.core.recent import Recent
from jobfit.core.records.request import Request
from jobfit.units import DAY

_MAX_KEPT = 20_000
_MAX_KEY_LENGTH = 300  # Keys are kept for long, so a user cannot make them large.
_NEXT_TRY_SECONDS = 7 * DAY  # A job that is not tried again by then is taken to be given up.
_SAME_PEAK_SHARE = 0.9  # Two runs of one job are sampled differently.


@dataclass(slots=True)
class Killed:
    time: float
    reached_bytes: int  # Its next try will use at least this much. Counted as `family.limit_bytes` counts.


@dataclass(slots=True)
class Evictions:
    budget: EvictionBudget = field(default_factory=EvictionBudget)
    counted: Recent[bool] = field(default_factory=lambda: Recent(_MAX_KEPT))
    # By family, and by the job's exact name, which outlasts a sibling's true peak.
    killed: Recent[Killed] = field(default_factory=lambda: Recent(_MAX_KEPT))

    def is_new(self, decision_id: str, job_id: str) -> bool:
        """True only once for a job, since the queue and accounting both tell of its eviction."""
        key = f"{decision_id}/{job_id}"
        if self.counted.get(key):
            return False
        self.counted.put(key, True)
        return True

    def await_next_try(self, request: Request, kin: Kinship, time: float, reached_bytes: int) -> None:
        for key in _keys(request, kin):
            earlier = self._killed(key, time)
            self.killed.put(key, Killed(time, max(reached_bytes, earlier.reached_bytes if earlier else 0)))

    def may_be_next_try(self, request: Request, kin: Kinship, now: float) -> bool:
        return bool(self.killed.entries) and any(self._killed(key, now) for key in _keys(request, kin))

    def peak_measured(self, request: Request, kin: Kinship, submit_time: float, peak_bytes: int) -> None:
        """A sibling that was submitted before the eviction, or that stayed smaller, was not the next try."""
        for key in _keys(request, kin) if self.killed.entries else ():
            killed = self.killed.get(key)
            if (
                killed
                and submit_time >= killed.time
                and peak_bytes >= _SAME_PEAK_SHARE * killed.reached_bytes
            ):
                del self.killed.entries[key]

    def requeued_job_ended(self, request: Request, kin: Kinship) -> None:
        for key in _keys(request, kin):
            self.killed.entries.pop(key, None)

    def _killed(self, key: str, now: float) -> Killed | None:
        killed = self.killed.get(key)
        return killed if killed and abs(now - killed.time) < _NEXT_TRY_SECONDS else None


def _keys(request: Request, kin: Kinship) -> tuple[str, str]:
    """Neither has the request in it, as people raise that after running out of memory."""
    name, comment = request.name[:_MAX_KEY_LENGTH], (request.comment or "")[:_MAX_KEY_LENGTH]
    return kin.name, f"{kin.name}|{name}|{comment}"
