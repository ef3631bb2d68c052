"""Weighted k-means on points with gaps: a distance leaves out what is unknown."""

from typing import NamedTuple

import numpy as np

from jobfit.arrays import Floats
from jobfit.core.profile.match import Labels, squared_distances
from jobfit.features.profiles.points import group_rows, means_by_cell, some_of

_CELL_WIDTH = 0.25  # In standard deviations.
_MOST_CELLS = 10_000
_MOST_STEPS = 50
_SEEDS_TRIED = 3


class Cells(NamedTuple):
    points: Floats
    weights: Floats


def condensed(points: Floats) -> Cells:
    """A point for each cell of a grid, weighted by the root of its count of jobs.

    One user's burst of 10,000 like jobs then pulls as 100 would, and does not move the groups of that month.
    """
    cells = _cell_numbers(points)
    counts = np.bincount(cells)
    means = means_by_cell(points, cells)
    weights = np.sqrt(counts)
    if len(counts) <= _MOST_CELLS:
        return Cells(means, weights)
    # The heaviest stay, and a sample stands for the rest.
    heavy, light = np.split(np.argsort(-counts, kind="stable"), [_MOST_CELLS // 2])
    drawn = light[some_of(len(light), _MOST_CELLS // 2)]
    weights[drawn] *= len(light) / len(drawn)
    kept = np.concatenate([heavy, drawn])
    return Cells(means[kept], weights[kept])


def damped_weights(points: Floats) -> Floats:
    """Each job's part of its cell's weight."""
    cells = _cell_numbers(points)
    weights: Floats = 1 / np.sqrt(np.bincount(cells)[cells])
    return weights


def _cell_numbers(points: Floats) -> Labels:
    return group_rows(np.nan_to_num(np.round(points / _CELL_WIDTH), nan=np.inf))[1]


def nearest(points: Floats, centres: Floats) -> Labels:
    labels: Labels = squared_distances(points, centres).argmin(axis=1)
    return labels


def best_centres(cells: Cells, count: int, starts: int) -> Floats:
    """The same each time. Fewer than `count` where the cells are fewer."""
    random = np.random.default_rng(count)
    found = [_settled(cells, _seeds(cells, count, random)) for _ in range(starts)]
    return min(
        found, key=lambda centres: squared_distances(cells.points, centres).min(axis=1) @ cells.weights
    )


def _settled(cells: Cells, centres: Floats) -> Floats:
    """Lloyd's steps. On an axis that none of its points has, a centre stays where it was."""
    known = (~np.isnan(cells.points)).astype(float)
    filled = np.nan_to_num(cells.points)
    both = np.hstack([filled, known])
    weighted = (both * cells.weights[:, None]).T.copy()
    labels = None
    for _ in range(_MOST_STEPS):
        # The squared distance, less the part that is the same for every centre.
        before, labels = labels, (both @ np.hstack([-2 * centres, centres**2]).T).argmin(axis=1)
        if before is not None and np.array_equal(before, labels):
            break
        totals = np.column_stack([np.bincount(labels, values, len(centres)) for values in weighted])
        sums, weights = np.hsplit(totals, 2)
        centres = np.divide(sums, weights, out=centres.copy(), where=weights > 0)
    return centres


def _seeds(cells: Cells, count: int, random: np.random.Generator) -> Floats:
    """Greedy k-means++."""
    filled = np.nan_to_num(cells.points)
    chosen = [random.choice(len(filled), p=cells.weights / cells.weights.sum())]
    squares = squared_distances(cells.points, filled[chosen])[:, 0]
    while len(chosen) < count and (total := squares @ cells.weights) > 1e-9:
        tried = random.choice(len(filled), _SEEDS_TRIED, p=squares * cells.weights / total)
        after = np.minimum(squared_distances(cells.points, filled[tried]), squares[:, None])
        best = int((cells.weights @ after).argmin())
        chosen.append(tried[best])
        squares = after[:, best]
    return filled[chosen]
