"""How good a grouping is."""

import math

import numpy as np
from scipy.sparse import csr_array
from scipy.spatial.distance import cdist

from jobfit.arrays import Floats, Integers
from jobfit.core.profile.match import Labels
from jobfit.features.profiles.points import group_rows

# The silhouette takes time in the square of this. It is then within about 0.02 of the whole history's.
SILHOUETTE_JOBS = 2000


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
