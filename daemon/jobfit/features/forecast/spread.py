"""From a model's value to a median, a mean and an interval: what really came when it said as much before."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from jobfit.arrays import Floats

COVERAGE = 0.8

_POINTS = 41
# Each point sums up the examples this near it in rank: more of them where history is short.
_HALF_WIDTHS = (0.04, 0.1)
_HOURS_A_POINT = 100
# Hours that are surely idle are covered more often than asked, so the others may have to aim lower.
_AIMS = np.linspace(0.66, 0.86, 21)


class Band(NamedTuple):
    value: Floats
    low: Floats
    high: Floats
    mean: Floats


@dataclass(frozen=True, slots=True)
class Spread:
    said: Floats
    came: Band
    is_count: bool

    @classmethod
    def of(cls, said: Floats, came: Floats, weights: Floats, hours: int, is_count: bool) -> Self:
        """The examples are of so many distinct hours."""
        half_width = float(np.clip(_HOURS_A_POINT / 2 / hours, *_HALF_WIDTHS))
        order = np.argsort(said, kind="stable")
        said, came, weights = said[order], came[order], weights[order]
        centres, rows = [], []
        for share in np.linspace(0, 1, _POINTS):
            ranks = np.clip([share - half_width, share + half_width], 0, 1) * (len(said) - 1)
            first, last = said[ranks.astype(int)]
            like = slice(np.searchsorted(said, first), np.searchsorted(said, last, "right"))
            centres.append(said[like].mean())
            rows.append(_summary(came[like], weights[like]))
        # Sorting irons out the noise of neighbouring points.
        median, mean, lows, highs = (np.sort(column, axis=0) for column in zip(*rows, strict=True))
        spreads = [
            cls(np.array(centres), Band(median, low, high, mean), is_count)
            for low, high in zip(lows.T, highs.T, strict=True)
        ]
        bands = (spread.band(said) for spread in spreads)
        covered = np.array(
            [np.average((band.low <= came) & (came <= band.high), weights=weights) for band in bands]
        )
        # A range made from n values holds a new one less often than its own, by about 1 in n.
        return spreads[np.abs(covered - 1 / (2 * half_width * hours) - COVERAGE).argmin()]

    def band(self, said: Floats) -> Band:
        """Above all that was said before, it grows in proportion."""
        growth = np.maximum(1, said / self.said[-1]) if self.said[-1] > 0 else 1
        value, low, high, mean = (np.interp(said, self.said, column) * growth for column in self.came)
        if self.is_count:
            value, low, high = value.round(), low.round(), high.round()
        return Band(value, low, high, mean)


def _summary(came: Floats, weights: Floats) -> tuple[float, float, Floats, Floats]:
    """The median, the mean, and for each aim the interval that comes nearest to it."""
    values, places = np.unique(came, return_inverse=True)
    shares = np.bincount(places, weights) / weights.sum()
    up_to = np.cumsum(shares)
    middle = np.searchsorted(up_to, 0.5)
    low = np.searchsorted(up_to, (1 - _AIMS) / 2)
    covered = up_to - (up_to - shares)[low, None]
    high = np.maximum(middle, np.abs(covered - _AIMS[:, None]).argmin(axis=1))
    return float(values[middle]), float(values @ shares), values[low], values[high]
