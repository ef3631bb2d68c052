"""How the values of an expression are spread over jobs, in bins with round edges."""

import math
from dataclasses import dataclass

import numpy as np

from jobfit.arrays import Floats
from jobfit.core.profile.expressions import Columns, Expression
from jobfit.core.profile.job_metrics import BYTES, METRICS, NO_UNIT, SECONDS, Unit
from jobfit.errors import JobfitError
from jobfit.features.profiles.traits import lacking
from jobfit.units import DAY, HOUR, KIB, MINUTE

MAX_BINS = 2000
_USUAL_BINS = 25
_MAX_SINGLE_VALUES = 64
# Edges that are round on a clock are too coarse for times that span less than this factor.
_MIN_CLOCK_SPAN = 100
_MAX_CLOCK_SECONDS = 1000 * DAY
_MAX_VALUE = 1e100  # Beyond this, the arithmetic of edges and axes may overflow.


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
    suits_clock = unit == SECONDS and 1 <= low < high / _MIN_CLOCK_SPAN and high < _MAX_CLOCK_SECONDS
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
    elif is_whole and high - low < _MAX_SINGLE_VALUES:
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
    if widths > MAX_BINS:
        raise JobfitError(
            f"that makes {widths:,.0f} bins, and the most is {MAX_BINS:,}; "
            "widen --bin-width, or give --min and --max"
        )
    return max(1, math.ceil(widths - 1e-9))


@dataclass(frozen=True, slots=True, kw_only=True)
class Histogram:
    """A bin holds its lower edge and not its upper one, except that the last may hold both."""

    title: str
    unit: Unit
    edges: list[float]
    counts: list[int]
    is_log: bool
    is_whole_numbers: bool  # Its values and its edges are, and every bin lacks its upper edge.
    median: float
    mean: float
    left_out: dict[str, int]  # By cause: unknown, division_by_zero, not_positive, below, above.


def histogram_of(expression: Expression, columns: Columns, binning: Binning) -> Histogram:
    if absent := lacking(expression.metrics, columns):
        present = [name for name in METRICS if not lacking([name], columns)]
        raise JobfitError(f"these jobs have {absent}; they have {', '.join(present) or 'none'}")
    values, left_out = _values_to_draw(expression, columns, binning)
    if not len(values):
        raise JobfitError(f"no job is left to draw for {expression.title}: {why_left_out(left_out)}")
    unit = expression.unit or NO_UNIT
    low = float(values.min()) if binning.low is None else binning.low
    high = float(values.max()) if binning.high is None else binning.high
    if max(abs(low), abs(high)) > _MAX_VALUE or (binning.is_log and low < 1 / _MAX_VALUE):
        raise JobfitError(f"the values of {expression.title} are too far apart to draw; give --min and --max")
    is_whole = are_whole_numbers(values, binning, unit)
    edges = edges_between(low, high, binning, unit, is_whole)
    # Rounding must not put a value that lies on an edge into the bin below.
    nudged = values + np.abs(values) * 1e-12
    indices = np.clip(np.searchsorted(edges, nudged, side="right") - 1, 0, len(edges) - 2)
    return Histogram(
        title=expression.title[0].upper() + expression.title[1:],
        unit=unit,
        edges=edges.tolist(),
        counts=np.bincount(indices, minlength=len(edges) - 1).tolist(),
        is_log=binning.is_log,
        is_whole_numbers=is_whole,
        median=float(np.median(values)),
        mean=float(values.mean()),
        left_out=left_out,
    )


def _values_to_draw(
    expression: Expression, columns: Columns, binning: Binning
) -> tuple[Floats, dict[str, int]]:
    """And by cause, how many jobs have none."""
    values = expression.values(columns)
    is_unknown = np.any([np.isnan(columns[name]) for name in expression.metrics], axis=0)
    is_below = values < (-math.inf if binning.low is None else binning.low)
    is_above = values > (math.inf if binning.high is None else binning.high)
    causes = {
        "unknown": is_unknown,
        "division_by_zero": np.isnan(values) & ~is_unknown,
        "below": is_below,
        "above": is_above,
        "not_positive": (values <= 0) & binning.is_log & ~is_below & ~is_above,
    }
    is_out = np.any(list(causes.values()), axis=0)
    return values[~is_out], {cause: int(holds.sum()) for cause, holds in causes.items()}


def why_left_out(left_out: dict[str, int]) -> str:
    causes = {
        "not_completed": "that did not complete (see --state)",
        "too_short": "shorter than --min-elapsed",
        "unknown": "with a metric unknown or doubted",
        "division_by_zero": "with a division by zero",
        "below": "below --min",
        "above": "above --max",
        "not_positive": "at zero or less, which a log scale cannot show",
    }
    return ", ".join(f"{left_out[cause]:,} {words}" for cause, words in causes.items() if left_out.get(cause))
