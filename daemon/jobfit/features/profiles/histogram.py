"""How the values of an expression are spread over jobs."""

import math
from dataclasses import dataclass

import numpy as np

from jobfit.arrays import Floats
from jobfit.core.profile.expressions import Columns, Expression
from jobfit.core.profile.job_metrics import METRICS, NO_UNIT, Unit
from jobfit.errors import JobfitError
from jobfit.features.profiles.bins import Binning, are_whole_numbers, edges_between
from jobfit.features.profiles.usable import lacking

_LARGEST = 1e100  # Beyond this, the arithmetic of edges and axes may overflow.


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
    if max(abs(low), abs(high)) > _LARGEST or (binning.is_log and low < 1 / _LARGEST):
        raise JobfitError(f"the values of {expression.title} are too far apart to draw; give --min and --max")
    is_whole = are_whole_numbers(values, binning, unit)
    edges = edges_between(low, high, binning, unit, is_whole)
    # Rounding must not put a value that lies on an edge into the bin below.
    nudged = values + np.abs(values) * 1e-12
    places = np.clip(np.searchsorted(edges, nudged, side="right") - 1, 0, len(edges) - 2)
    return Histogram(
        title=expression.title[0].upper() + expression.title[1:],
        unit=unit,
        edges=edges.tolist(),
        counts=np.bincount(places, minlength=len(edges) - 1).tolist(),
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
