"""Jobs as points, a row each: samples of them, and the cells of a grid."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from jobfit.arrays import Floats, Indices


def some_of(count: int, most: int) -> Indices:
    """Places drawn at random, the same each time."""
    if count <= most:
        return np.arange(count)
    return np.sort(np.random.default_rng(0).choice(count, most, replace=False))


def fullest(points: Floats, most: int) -> Indices:
    """Places of some jobs on which to judge separation: those with no gap, where there are enough."""
    is_usually_known = np.isnan(points).mean(axis=0) < 0.5
    gaps = np.isnan(points[:, is_usually_known]).sum(axis=1)
    places = np.flatnonzero(gaps <= np.median(gaps))
    return places[some_of(len(places), most)]


def group_rows(rows: NDArray[Any]) -> tuple[Indices, Indices]:
    """The first of each run of equal rows, and for each row the number of its run."""
    order = np.lexsort(rows.T)
    ordered = rows[order]
    is_first = np.ones(len(rows), bool)
    is_first[1:] = (ordered[1:] != ordered[:-1]).any(axis=1)
    numbers = np.empty(len(rows), np.intp)
    numbers[order] = np.cumsum(is_first) - 1
    return order[is_first], numbers


def means_by_cell(points: Floats, cells: Indices) -> Floats:
    means: Floats = (
        np.column_stack([np.bincount(cells, values) for values in points.T]) / np.bincount(cells)[:, None]
    )
    return means
