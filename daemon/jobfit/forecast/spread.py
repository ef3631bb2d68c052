"""From a model's value to a median, a mean and an interval: what really came when it said as much before."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from jobfit.forecast.demand import Floats

COVERAGE = 0.8

_POINTS = 41
_HALF_WIDTH = 0.04
# Hours that are surely idle are covered more often than asked, so the others aim a little lower.
_AIMS = np.linspace(0.7, 0.82, 13)


class Band(NamedTuple):
    value: Floats
    low: Floats
    high: Floats
    mean: Floats


@dataclass(frozen=True, slots=True)
class Spread:
    said: Floats
    came: Band

    @classmethod
    def of(cls, said: Floats, came: Floats, weights: Floats) -> Self:
        order = np.argsort(said, kind="stable")
        said, came, weights = said[order], came[order], weights[order]
        centres, rows = [], []
        for share in np.linspace(0, 1, _POINTS):
            first, last = (
                said[round(np.clip(share + side, 0, 1) * (len(said) - 1))]
                for side in (-_HALF_WIDTH, _HALF_WIDTH)
            )
            like = slice(np.searchsorted(said, first), np.searchsorted(said, last, "right"))
            centres.append(said[like].mean())
            rows.append(_summary(came[like], weights[like]))
        median, mean, low, high, covered = map(np.array, zip(*rows, strict=True))
        aim = np.abs(covered.mean(axis=0) - COVERAGE).argmin()
        # Sorting irons out the noise of neighbouring points.
        return cls(np.array(centres), Band(*map(np.sort, (median, low[:, aim], high[:, aim], mean))))

    def band(self, said: Floats) -> Band:
        """Above all that was said before, it grows in proportion."""
        growth = np.maximum(1, said / self.said[-1]) if self.said[-1] > 0 else 1
        return Band(*(np.interp(said, self.said, column) * growth for column in self.came))


def _summary(came: Floats, weights: Floats) -> tuple[float, float, Floats, Floats, Floats]:
    """The median, the mean, and for each aim the interval that comes nearest to it and what that covers."""
    values, places = np.unique(came, return_inverse=True)
    shares = np.bincount(places, weights) / weights.sum()
    up_to = np.cumsum(shares)
    middle = np.searchsorted(up_to, 0.5)
    low = np.searchsorted(up_to, (1 - _AIMS) / 2)
    covered = up_to - (up_to - shares)[low, None]
    high = np.maximum(middle, np.abs(covered - _AIMS[:, None]).argmin(axis=1))
    return values[middle], values @ shares, values[low], values[high], covered[np.arange(len(_AIMS)), high]
