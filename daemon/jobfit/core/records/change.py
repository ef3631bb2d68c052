"""A change to a job, as the audit log keeps it."""

from dataclasses import dataclass
from enum import StrEnum


class Action(StrEnum):
    FIT = "fit"  # At submit.
    REFIT = "refit"
    REBOOK = "rebook"  # While it runs.
    LEAVE = "leave"  # Restored where need be, and left alone from now on.
    UNDO = "undo"
    MEMORY_WAIT = "memory_wait"  # Its detail is the run's total so far.
    EVICT = "evict"
    # Only release 0.1.0 wrote these three, and its stores hold them.
    RESCUE = "rescue"
    RESCUE_MISSED = "rescue_missed"
    RESCUE_LATE = "rescue_late"  # By the daemon, after a miss.
    ZOMBIE_NOTIFY = "zombie_notify"
    ZOMBIE_HOLD = "zombie_hold"
    ZOMBIE_CANCEL = "zombie_cancel"
    MEMORY_WARNING = "memory_warning"


@dataclass(frozen=True, slots=True, kw_only=True)
class Change:
    time: float
    action: Action
    job_id: str
    decision_id: str
    user: str  # The job's.
    tag_before: str | None = None
    tag_after: str | None = None
    detail: str = ""


def show_wait(seconds: int) -> str:
    """The detail of Action.MEMORY_WAIT."""
    return f"waited {seconds} s for memory"
