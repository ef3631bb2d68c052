"""What a method of discovery finds, before its groups have names."""

from dataclasses import dataclass, field

import numpy as np

from jobfit.arrays import Indices
from jobfit.core.profile.match import Labels
from jobfit.core.records.profile import Anchor, Axis


@dataclass(frozen=True, slots=True, kw_only=True)
class Trial:
    """One step of a sweep."""

    setting: int  # MinPts, or the number of groups asked for.
    groups: int
    noise_share: float
    silhouette: float | None
    damped_silhouette: float | None = None  # With bursts of like jobs weighing less.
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
