"""How good a grouping is."""

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array
from scipy.spatial.distance import cdist

from jobfit.prediction.profile.expressions import Values
from jobfit.prediction.profile.match import Labels

# The silhouette takes time in the square of this. It is then within about 0.02 of the whole history's.
SILHOUETTE_JOBS = 2000


def some_of(count: int, most: int) -> NDArray[np.intp]:
    """Places drawn at random, the same each time."""
    if count <= most:
        return np.arange(count)
    return np.sort(np.random.default_rng(0).choice(count, most, replace=False))


def distances_among(points: Values) -> Values:
    distances: Values = cdist(points, points)
    return distances


def silhouette(distances: Values, labels: Labels, weights: Values | None = None) -> float | None:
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


def _overlaps(one: Labels, other: Labels) -> Values:
    """Jobs that have each pair of labels, with the labels in rising order."""
    rows, columns = (np.unique(labels, return_inverse=True)[1] for labels in (one, other))
    table: Values = csr_array((np.ones(len(rows)), (rows, columns))).toarray()
    return table


def agreement(one: Labels, other: Labels) -> float:
    """The adjusted Rand index: 1 for the same groups, whatever they are called, and 0 by chance."""

    def pairs(counts: Values) -> float:
        return float((counts * (counts - 1)).sum() / 2)

    table = _overlaps(one, other)
    in_one, in_other = pairs(table.sum(axis=1)), pairs(table.sum(axis=0))
    by_chance = in_one * in_other / max(pairs(np.array([float(len(one))])), 1)
    at_best = (in_one + in_other) / 2
    return 1.0 if at_best == by_chance else (pairs(table) - by_chance) / (at_best - by_chance)


def macro_f1(truth: Labels, guesses: Labels) -> float:
    scores = [
        2
        * np.sum((truth == label) & (guesses == label))
        / (np.sum(truth == label) + np.sum(guesses == label))
        for label in np.unique(truth)
    ]
    return float(np.mean(scores))
