"""Turns a classifier's own odds into the chance that it is right, by how such odds have lately turned out."""

from dataclasses import dataclass, field

_BINS = 10
_AVERAGED_GUESSES = 400
# The classifier's own odds count for this many outcomes, so that the first few do not swing a bin.
_TRUSTED_GUESSES = 10
_SUREST = 0.99


@dataclass(slots=True)
class Calibration:
    guesses: list[int] = field(default_factory=lambda: [0] * _BINS)
    errors: list[float] = field(default_factory=lambda: [0.0] * _BINS)  # Outcome less odds, on average.

    def confidence(self, odds: float) -> float:
        return min(max(odds + self.errors[_bin(odds)], 1 - _SUREST), _SUREST)

    def add(self, odds: float, was_right: bool) -> None:
        place = _bin(odds)
        self.guesses[place] = count = min(self.guesses[place] + 1, _AVERAGED_GUESSES)
        self.errors[place] += (was_right - odds - self.errors[place]) / (count + _TRUSTED_GUESSES)


def _bin(odds: float) -> int:
    return min(int(odds * _BINS), _BINS - 1)
