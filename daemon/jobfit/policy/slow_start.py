"""Siblings fail together, so a family has only a few unproven cuts out at a time."""

from dataclasses import dataclass, field

from jobfit.records.decision import Reason
from jobfit.units import DAY

FIRST_CUTS = 10
_FLOOR_SECONDS = 30 * DAY

_AWAITING_RERUN = Reason("awaiting_rerun", "a cut job of this family failed, and its rerun has not ended")


@dataclass(slots=True)
class Ramp:
    successes: int = 0  # Since the last cut that went too far.
    cuts_out: int = 0
    suspects: int = 0  # Failed cuts whose reruns have not yet told whose fault it was.
    waiting: dict[str, int] = field(default_factory=dict)  # The part of `cuts_out` that has not started.
    # A job can fail for want of memory that it never touches, as a JVM does. No peak shows this floor.
    floor_bytes: int = 0
    floor_time: float = 0.0

    def floor(self, now: float) -> int:
        return self.floor_bytes if abs(now - self.floor_time) < _FLOOR_SECONDS else 0

    def hold(self, tasks: int) -> Reason | None:
        """Why so many more tasks may not be cut now."""
        if self.suspects:
            return _AWAITING_RERUN
        allowed = FIRST_CUTS + self.successes
        if self.cuts_out + tasks > allowed:
            return Reason("slow_start", f"its family may have {allowed} cuts out until more have succeeded")
        return None
