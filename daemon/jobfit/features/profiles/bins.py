"""Where a histogram's bins begin and end: on round values, unless the user says otherwise."""

import math
from dataclasses import dataclass

import numpy as np

from jobfit.arrays import Floats
from jobfit.core.profile.job_metrics import BYTES, NO_UNIT, SECONDS, Unit
from jobfit.errors import JobfitError
from jobfit.units import DAY, HOUR, KIB, MINUTE

MOST_BINS = 2000
_USUAL_BINS = 25
_MOST_SINGLE_VALUES = 64
# Edges that are round on a clock are too coarse for times that span less than this factor.
_LEAST_CLOCK_SPAN = 100
_LONGEST_CLOCK_SECONDS = 1000 * DAY


@dataclass(frozen=True, slots=True, kw_only=True)
class Binning:
    low: float | None = None
    high: float | None = None
    width: float | None = None  # On a log scale, a factor.
    count: int | None = None
    is_log: bool = False


def scale_for(size: float, unit: Unit) -> tuple[float, str]:
    """The multiple of the unit in which a value of this size reads best, and its symbol."""
    symbol = unit.symbol
    if unit == SECONDS:
        steps = [(2 * DAY, DAY, "d"), (2 * HOUR, HOUR, "h"), (2 * MINUTE, MINUTE, "min")]
    elif unit._replace(seconds=0) == BYTES:
        steps = [(KIB**n, KIB**n, f"{prefix}i{symbol}") for n, prefix in enumerate("KMGTP", start=1)][::-1]
    elif unit.joules == 1:
        steps = [(1000**n, 1000**n, prefix + symbol) for n, prefix in enumerate("kMG", start=1)][::-1]
    else:
        steps = []
    return next(((scale, name) for least, scale, name in steps if abs(size) >= least), (1, symbol))


def edges_between(low: float, high: float, binning: Binning, unit: Unit, is_whole: bool) -> Floats:
    suits_clock = unit == SECONDS and 1 <= low < high / _LEAST_CLOCK_SPAN and high < _LONGEST_CLOCK_SECONDS
    if binning == Binning(is_log=True) and suits_clock:
        return _clock_edges(low, high)
    if binning.is_log:
        return _log_edges(low, high, binning)
    return _linear_edges(low, high, binning, scale_for(max(-low, high), unit)[0], is_whole)


def are_whole_numbers(values: Floats, binning: Binning, unit: Unit) -> bool:
    """Whether these are counts, and their bins can be too."""
    if unit != NO_UNIT or binning.is_log or binning.count:
        return False
    given = [value for value in (binning.low, binning.high, binning.width) if value is not None]
    return bool((np.append(values, given) % 1 == 0).all())


def _linear_edges(low: float, high: float, binning: Binning, scale: float, is_whole: bool) -> Floats:
    if binning.count and high > low:
        return np.linspace(low, high, binning.count + 1)
    if binning.width:
        width = binning.width
    elif is_whole and high - low < _MOST_SINGLE_VALUES:
        width = 1
    else:
        rough = (high - low or abs(high) or 1) / scale / _USUAL_BINS
        power = 10.0 ** math.floor(math.log10(rough))
        width = scale * next(power * factor for factor in (1, 2, 5, 10) if power * factor >= rough * 0.999)
    first = low if binning.low is not None else math.floor(low / width) * width
    return first + width * np.arange(_bins((high + is_whole - first) / width) + 1)


def _log_edges(low: float, high: float, binning: Binning) -> Floats:
    if binning.count and high > low:
        return np.geomspace(low, high, binning.count + 1)
    doublings = math.log2(high / low)
    doublings_a_bin = 2.0 ** math.ceil(math.log2(max(doublings, 2) / _USUAL_BINS))
    factor = binning.width or 2.0**doublings_a_bin
    first = low if binning.low is not None else factor ** math.floor(math.log(low, factor) + 1e-9)
    return first * factor ** np.arange(_bins(math.log(high / first, factor)) + 1.0)


def _clock_edges(low: float, high: float) -> Floats:
    """Each about twice the last, and round on a clock."""
    steps = np.array([1.0, 2, 4, 8, 15, 30])
    edges = np.concatenate([steps, steps * MINUTE, HOUR * 2.0 ** np.arange(20)])
    return edges[np.searchsorted(edges, low, side="right") - 1 : np.searchsorted(edges, high) + 1]


def _bins(widths: float) -> int:
    if widths > MOST_BINS:
        raise JobfitError(
            f"that makes {widths:,.0f} bins, and the most is {MOST_BINS:,}; "
            "widen --bin-width, or give --min and --max"
        )
    return max(1, math.ceil(widths - 1e-9))
