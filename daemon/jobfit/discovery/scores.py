"""How good a grouping is."""

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array
from scipy.spatial.distance import cdist

from jobfit.prediction.expressions import Values
from jobfit.prediction.profile_match import Labels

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


def silhouette(distances: Values, labels: Labels) -> float | None:
    """Rousseeuw's, from -1 to 1. Every label is a group. None with fewer than two."""
    names, groups, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    if len(names) < 2:
        return None
    rows = np.arange(len(labels))
    members = csr_array((np.ones(len(rows)), (groups, rows)))
    totals = (members @ distances).T
    within = totals[rows, groups] / np.maximum(sizes[groups] - 1, 1)
    totals[rows, groups] = np.inf
    beyond = (totals / sizes).min(axis=1)
    widest = np.maximum(within, beyond)
    is_scored = (sizes[groups] > 1) & (widest > 0)
    return float(((beyond - within)[is_scored] / widest[is_scored]).sum() / len(rows))


def overlaps(one: Labels, other: Labels) -> Values:
    """Jobs that have each pair of labels, with the labels in rising order."""
    rows, columns = (np.unique(labels, return_inverse=True)[1] for labels in (one, other))
    table: Values = csr_array((np.ones(len(rows)), (rows, columns))).toarray()
    return table


def agreement(one: Labels, other: Labels) -> float:
    """The adjusted Rand index: 1 for the same groups, whatever they are called, and 0 by chance."""

    def pairs(counts: Values) -> float:
        return float((counts * (counts - 1)).sum() / 2)

    table = overlaps(one, other)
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
