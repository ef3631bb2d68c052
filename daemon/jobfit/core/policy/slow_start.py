"""Siblings outgrow a size together, so a family has only a few unproven ones out at a time.

A booking is unproven only while it is a guess. A hard cut is until others have succeeded under it.
"""

from dataclasses import dataclass, field

from jobfit.core.records.decision import Reason
from jobfit.units import DAY

_FIRST_CUTS = 10
_MIN_OWN_PEAKS = 3  # With fewer, a booking is a guess.
_MILD_SHARE = 0.5  # Of the request. A job that keeps this much can borrow no more than it has booked.

# The rest is for hard cuts.
_MORE_PER_SUCCESS = 2
# After a failure, nothing is cut for the longer of these two, so that waiting jobs are restored.
_RESTORING_REFITS = 2
_RESTORING_SECONDS = 60
# After that, siblings get this much more than the job that failed had, until its rerun shows its true peak.
_DOUBT_FACTOR = 1.5
# A job can fail for want of memory that it never touches, as a JVM does. No peak shows that, so a floor does.
_FLOOR_FACTOR = 2
_FLOOR_SECONDS = 30 * DAY

_GUESSED = Reason(
    "slow_start",
    f"only {_FIRST_CUTS} jobs of a new family are booked this low until {_MIN_OWN_PEAKS} have ended",
)
_AWAITING_RERUN = Reason("awaiting_rerun", "a cut job of this family has just failed, and is being rerun")


@dataclass(slots=True)
class Ramp:
    successes: int = 0  # Since the last failure.
    cuts_out: int = 0
    waiting: dict[str, int] = field(default_factory=dict)  # The part of `cuts_out` that has not started.

    suspects: int = 0  # Failed cuts whose reruns have not yet told whose fault it was.
    doubted_successes: int = 0  # Given back if no failure was ours.
    failed_bytes: int = 0  # The most that any of them held.
    failure_time: float = 0.0
    floor_bytes: int = 0
    floor_time: float = 0.0

    def booking_hold(self, tasks: int, own_peaks: int, booked_share: float) -> Reason | None:
        """`own_peaks` are those of its user and name, from any mode or from imported history."""
        is_bold_guess = own_peaks < _MIN_OWN_PEAKS and booked_share < _MILD_SHARE
        return _GUESSED if is_bold_guess and self.cuts_out + tasks > _FIRST_CUTS else None

    def hold(self, tasks: int, now: float, refit_seconds: float) -> Reason | None:
        """Why so many more tasks may not be cut hard now."""
        if self.suspects:
            restoring_seconds = max(_RESTORING_SECONDS, _RESTORING_REFITS * refit_seconds)
            if abs(now - self.failure_time) < restoring_seconds:
                return _AWAITING_RERUN
        allowed = _FIRST_CUTS + _MORE_PER_SUCCESS * self.successes
        if self.cuts_out + tasks > allowed:
            return Reason("slow_start", f"its family may have {allowed} cuts out until more have succeeded")
        return None

    def floor(self, now: float) -> int:
        proven = self._proven_floor(now)
        return max(proven, int(_DOUBT_FACTOR * self.failed_bytes)) if self.suspects else proven

    def suspect(self, held_bytes: int | None, now: float) -> None:
        self.failed_bytes = max(self.failed_bytes if self.suspects else 0, held_bytes or 0)
        self.failure_time = now
        self.suspects += 1
        self.doubted_successes += self.successes
        self.successes = 0

    def judge(self, is_ours: bool, held_bytes: int | None, need_bytes: int | None, now: float) -> None:
        self.suspects = max(0, self.suspects - 1)
        if not is_ours:
            if not self.suspects:
                self.successes += self.doubted_successes
                self.doubted_successes = 0
            return
        self.doubted_successes = 0
        if held_bytes and (need_bytes is None or need_bytes <= held_bytes):
            self.floor_bytes, self.floor_time = max(self._proven_floor(now), _FLOOR_FACTOR * held_bytes), now

    def _proven_floor(self, now: float) -> int:
        return self.floor_bytes if abs(now - self.floor_time) < _FLOOR_SECONDS else 0
