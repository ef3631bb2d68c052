"""Siblings outgrow a size together, so a family has only a few unproven ones out at a time.

A booking is unproven only while it is a guess.
"""

from dataclasses import dataclass

from jobfit.core.records.decision import Reason

_FIRST_CUTS = 10
_MIN_OWN_PEAKS = 3  # With fewer, a booking is a guess.
_MILD_SHARE = 0.5  # Of the request. A job that keeps this much can borrow no more than it has booked.

_GUESSED = Reason(
    "slow_start",
    f"only {_FIRST_CUTS} jobs of a new family are booked this low until {_MIN_OWN_PEAKS} have ended",
)


@dataclass(slots=True)
class Ramp:
    cuts_out: int = 0

    def booking_hold(self, tasks: int, own_peaks: int, booked_share: float) -> Reason | None:
        """`own_peaks` are those of its user and name, from any mode or from imported history."""
        is_bold_guess = own_peaks < _MIN_OWN_PEAKS and booked_share < _MILD_SHARE
        return _GUESSED if is_bold_guess and self.cuts_out + tasks > _FIRST_CUTS else None
