"""What k-means and DBSCAN share: their result, sampling, grids, and scores of a grouping."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array
from scipy.spatial.distance import cdist

from jobfit.arrays import Floats, Indices, Integers
from jobfit.core.profile.match import Labels
from jobfit.core.records.profile import Anchor, Axis

# The silhouette takes time in the square of this. It is then within about 0.02 of the whole history's.
SILHOUETTE_JOBS = 2000


@dataclass(frozen=True, slots=True, kw_only=True)
class Trial:
    """One step of a sweep."""

    setting: int  # MinPts, or the number of groups asked for.
    groups: int
    noise_share: float
    silhouette: float | None
    damped_silhouette: float | None = None  # With bursts of similar jobs weighing less.
    stability: float | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Grouping:
    axes: tuple[Axis, ...]
    anchors: tuple[Anchor, ...]
    labels: Labels  # Groups go by size, from 0 for the largest.
    trials: list[Trial]
    chosen: Trial
    notes: list[str]
    epsilon: float | None = None
    variance_shares: list[float] = field(default_factory=list)  # Of the principal components.


def ranks_by_size(labels: Labels, groups: int) -> Indices:
    """For each group its rank, the largest first; of equals, the one met first. An empty one has -1."""
    found, firsts, sizes = np.unique(labels[labels >= 0], return_index=True, return_counts=True)
    ranks = np.full(groups, -1, np.intp)
    ranks[found[np.lexsort((firsts, -sizes))]] = np.arange(len(found))
    return ranks


def renumbered(labels: Labels, ranks: Indices) -> Labels:
    """Jobs that are in no group stay as they are."""
    found = labels.copy()
    found[labels >= 0] = ranks[labels[labels >= 0]]
    return found


def sample_indices(count: int, limit: int) -> Indices:
    """Indices drawn at random, the same each time."""
    if count <= limit:
        return np.arange(count)
    return np.sort(np.random.default_rng(0).choice(count, limit, replace=False))


def most_complete(points: Floats, limit: int) -> Indices:
    """Indices of some jobs on which to judge separation: those with no gap, where there are enough."""
    is_usually_known = np.isnan(points).mean(axis=0) < 0.5
    gaps = np.isnan(points[:, is_usually_known]).sum(axis=1)
    indices = np.flatnonzero(gaps <= np.median(gaps))
    return indices[sample_indices(len(indices), limit)]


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


def distances_among(points: Floats) -> Floats:
    distances: Floats = cdist(points, points)
    return distances


def silhouette(distances: Floats, labels: Labels, weights: Floats | None = None) -> float | None:
    """Rousseeuw's, from -1 to 1. Every label is a group. None with fewer than two."""
    names, groups, counts = np.unique(labels, return_inverse=True, return_counts=True)
    if len(names) < 2:
        return None
    rows = np.arange(len(labels))
    weights = np.ones(len(rows)) if weights is None else weights
    sizes = np.bincount(groups, weights)
    totals = (csr_array((weights, (groups, rows))) @ distances).T
    has_company = counts[groups] > 1
    within = totals[rows, groups] / np.where(has_company, sizes[groups] - weights, 1)
    totals[rows, groups] = np.inf
    beyond = (totals / sizes).min(axis=1)
    widest = np.maximum(within, beyond)
    scores = np.divide(beyond - within, widest, out=np.zeros(len(rows)), where=has_company & (widest > 0))
    return float(np.average(scores, weights=weights))


def overlaps(one: Labels, other: Labels) -> tuple[Labels, Labels, Integers]:
    """Each pair of labels that some job has, and how many jobs have it.

    A table of all pairs would not do: DBSCAN may find ten thousand groups.
    """
    firsts, pair_of_job = group_rows(np.column_stack([one, other]))
    return one[firsts], other[firsts], np.bincount(pair_of_job)


def agreement(one: Labels, other: Labels) -> float:
    """The adjusted Rand index: 1 for the same groups, whatever they are called, and 0 by chance."""

    def pairs(counts: Integers) -> float:
        return float((counts * (counts - 1)).sum() / 2)

    in_both = pairs(overlaps(one, other)[2])
    in_one, in_other = (pairs(np.unique(labels, return_counts=True)[1]) for labels in (one, other))
    by_chance = in_one * in_other / max(math.comb(len(one), 2), 1)
    at_best = (in_one + in_other) / 2
    return 1.0 if at_best == by_chance else (in_both - by_chance) / (at_best - by_chance)


def macro_f1(truth: Labels, guesses: Labels) -> float:
    scores = []
    for label in np.unique(truth):
        is_true, is_guessed = truth == label, guesses == label
        scores.append(2 * (is_true & is_guessed).sum() / (is_true.sum() + is_guessed.sum()))
    return float(np.mean(scores))
