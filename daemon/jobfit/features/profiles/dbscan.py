"""The method of the University of Luxembourg's study: PCA to choose the variables, then DBSCAN on them.

The DBSCAN is our own: scikit-learn's lists all neighbours, which among equal jobs takes quadratic memory.
Core points, their groups and the noise are exactly DBSCAN's. A border point that two groups reach goes to
the one with the nearer core point.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from jobfit.arrays import Floats, Indices, Integers
from jobfit.core.profile.expressions import Columns
from jobfit.core.profile.job_metrics import METRICS
from jobfit.core.profile.match import NO_PROFILE, Labels, coordinates
from jobfit.core.records.profile import Anchor, Axis
from jobfit.errors import JobfitError
from jobfit.features.profiles.clustering import (
    SILHOUETTE_JOBS,
    Grouping,
    Trial,
    distances_among,
    group_rows,
    means_by_cell,
    ranks_by_size,
    renumbered,
    sample_indices,
    silhouette,
)
from jobfit.features.profiles.traits import nothing_varies, omissions, why_unusable
from jobfit.parallel import Runner

VARIABLES = ("elapsed", "cpus", "cpu_time", "mean_memory", "disk_read", "disk_write", "energy")
MULTIPLES = range(1, 51)  # Of epsilon: each gives one MinPts to try.
MAX_SWEPT_JOBS = 100_000  # As in the study.
_MIN_VARIANCE_SHARE = 0.02
_MAX_ANCHORS = 2000
_MAX_PARTS = 10  # Each part of a sweep starts from nothing, so more would mostly repeat work.
COVERED_SHARE = 0.95
_PAIRS_AT_A_TIME = 4_000_000
_FIRST_LINKS = 8  # Neighbouring cells that are linked before the exact search.
_FULL_CELL = 4  # With fewer points in a cell, a bound for all of them saves no counting.
# Where jobs are spread thin, wide radii take in most of them, and counting for all would be quadratic.
_JOBS_FOR_MIN_POINTS = 4000


def group_by_dbscan(columns: Columns, runner: Runner, advance: Callable[[float], None]) -> Grouping:
    axes, variance_shares, notes = dbscan_axes(columns)
    points = coordinates(axes, columns)
    swept = points[sample_indices(len(points), MAX_SWEPT_JOBS)]
    if len(swept) < len(points):
        notes.append(
            f"The groups were found and scored on {len(swept):,} jobs drawn at random. "
            "The others go by the nearest core job, and more of them are noise."
        )
    point_set = PointSet(swept)
    epsilon = point_set.epsilon()
    trials = _trials(swept, epsilon, runner, advance)
    scored = [trial for trial in trials if trial.silhouette is not None and trial.groups]
    if not scored:
        raise JobfitError("DBSCAN finds no groups in these jobs at any MinPts; the default method may")
    chosen = max(scored, key=lambda trial: (trial.silhouette, trial.setting))
    if chosen.silhouette is not None and chosen.silhouette < 0:
        notes.append("The silhouette is below 0, so these groups say little. Try the default method.")

    _, core_groups = next(point_set.groups(epsilon, [chosen.setting]))
    is_core = core_groups != NO_PROFILE
    labels = nearest_core_group(point_set.points[is_core], core_groups[is_core], epsilon, points)
    labels = renumbered(labels, ranks_by_size(labels, len(core_groups)))
    return Grouping(
        axes=axes,
        anchors=_anchors(points, labels, epsilon),
        labels=labels,
        trials=trials,
        chosen=chosen,
        notes=notes,
        epsilon=epsilon,
        variance_shares=variance_shares,
    )


def _trials(points: Floats, epsilon: float, runner: Runner, advance: Callable[[float], None]) -> list[Trial]:
    """One for each distinct MinPts, the lowest first."""
    parts = [part.tolist() for part in np.array_split(MULTIPLES, min(runner.width, _MAX_PARTS))]
    by_setting = {}
    for trials in runner.map(_sweep, (points, epsilon), parts):
        by_setting.update({trial.setting: trial for trial in trials})
        advance(1 / len(parts))
    return [by_setting[setting] for setting in sorted(by_setting)]


def dbscan_axes(columns: Columns) -> tuple[tuple[Axis, ...], list[float], list[str]]:
    """Standardised variables, the share of variance of each principal component, and what was left out."""
    names, notes = list(VARIABLES), []
    if why_unusable("mean_memory", columns) and not why_unusable("peak_memory", columns):
        names[names.index("mean_memory")] = "peak_memory"
        notes.append("Peak memory stands in for mean memory, which the history lacks.")
    reasons = {METRICS[name].title: why for name in names if (why := why_unusable(name, columns))}
    axes = [_standardised(name, columns[name]) for name in names if METRICS[name].title not in reasons]
    if not axes:
        raise nothing_varies(reasons)
    while True:
        variances, components = np.linalg.eigh(np.atleast_2d(np.cov(coordinates(axes, columns).T)))
        shares = np.maximum(variances, 0) / variances.sum()
        if shares[0] >= _MIN_VARIANCE_SHARE:
            break
        # The variable that weighs most in a component with no variance says what the others say already.
        weights = np.abs(components[:, 0]).round(6)
        dropped = axes.pop(int(np.flatnonzero(weights == weights.max())[-1]))
        reasons[METRICS[dropped.expression].title] = "PCA shows that the other variables explain it"
    for axis in axes:
        if unknown := int(np.isnan(columns[axis.expression]).sum()):
            notes.append(
                f"{unknown:,} jobs with no known {METRICS[axis.expression].title} count at its median."
            )
    return tuple(axes), shares[::-1].tolist(), omissions(reasons) + notes


def _standardised(name: str, values: Floats) -> Axis:
    median = float(np.nanmedian(values))
    filled = np.where(np.isnan(values), median, values)
    mean, deviation = float(filled.mean()), float(filled.std())
    return Axis(expression=name, centre=mean, scale=deviation, if_unknown=(median - mean) / deviation)


def _sweep(shared: tuple[Floats, float], multiples: Sequence[int]) -> list[Trial]:
    """As in the study, the silhouette counts the noise as one more group."""
    points, epsilon = shared
    point_set = PointSet(points)
    # With a MinPts of 1, every job would be a core job.
    settings = [max(2, count) for count in point_set.min_points([n * epsilon for n in multiples])]
    scored = sample_indices(len(points), SILHOUETTE_JOBS)
    distances = distances_among(points[scored])
    trials = []
    for setting, core_groups in point_set.groups(epsilon, settings):
        labels = with_borders(point_set.points, core_groups, epsilon)[point_set.point_of_job]
        trials.append(
            Trial(
                setting=setting,
                groups=int(np.count_nonzero(np.bincount(labels + 1)[1:])),
                noise_share=float(np.mean(labels == NO_PROFILE)),
                silhouette=silhouette(distances, labels[scored]),
            )
        )
    return trials


def _anchors(points: Floats, labels: Labels, epsilon: float) -> tuple[Anchor, ...]:
    """A group may have any shape, so it is kept as balls that cover its jobs: one for each cell of a grid."""
    kept = np.flatnonzero(labels != NO_PROFILE)
    kept = kept[sample_indices(len(kept), MAX_SWEPT_JOBS)]
    points, labels = points[kept], labels[kept]
    # Groups are set far apart along one more axis, so that no cell holds two.
    diameter = epsilon
    while True:
        firsts, cells = cells_of(np.column_stack([points, labels * diameter]), diameter)
        if len(firsts) <= max(_MAX_ANCHORS, 2 ** points.shape[1] * (labels.max() + 1)):
            break
        diameter *= 1.5
    centres = means_by_cell(points, cells)
    reaches = np.full(len(firsts), epsilon)
    np.maximum.at(reaches, cells, np.linalg.norm(points - centres[cells], axis=1) * 1.001)
    return tuple(map(Anchor, labels[firsts].tolist(), map(tuple, centres.tolist()), reaches.tolist()))


def tree_of(points: Floats) -> Any:
    # Splitting at the middle, not the median, builds faster and suits heavy tails.
    return KDTree(points, leafsize=32, balanced_tree=False)


def cells_of(points: Floats, diameter: float) -> tuple[Indices, Indices]:
    """As `group_rows`, for a grid in which any two points of a cell are neighbours."""
    return group_rows(np.floor(points / (diameter / math.sqrt(points.shape[1]) * (1 - 1e-9))))


class PointSet:
    """Jobs as points. Equal ones, which are many, are looked at once."""

    def __init__(self, points: Floats) -> None:
        firsts, self.point_of_job = group_rows(points)
        self.points = points[firsts]
        self.weights = np.bincount(self.point_of_job)
        self._all = tree_of(np.repeat(self.points, self.weights, axis=0))

    def epsilon(self) -> float:
        """Within it, 95% of jobs have a neighbour; of distinct jobs, where nearly all have twins."""
        nearest = tree_of(self.points).query(self.points, k=[2])[0][:, 0]
        with_twins = np.repeat(np.where(self.weights > 1, 0.0, nearest), self.weights)
        found = np.quantile(with_twins, COVERED_SHARE) or np.quantile(nearest, COVERED_SHARE)
        # Jobs lie on a lattice of whole seconds and CPUs. Rounding must not decide who is just in reach.
        return float(found) * (1 + 1e-9)

    def min_points(self, radii: Sequence[float]) -> list[int]:
        """For each of the rising radii, the count of other jobs that 95% of jobs have within it.

        It is read from a sample of jobs, whose neighbours are counted among all. A point's count at one
        radius bounds its count at others, so few need to be made exact.
        """
        drawn = self.point_of_job[sample_indices(len(self.point_of_job), _JOBS_FOR_MIN_POINTS)]
        found = {}

        def settle(index: int, at_least: Integers, at_most: Integers) -> tuple[Integers, Integers]:
            at_least, at_most = np.maximum(at_least, self._cell_counts(radii[index])[drawn]), at_most.copy()
            found[index] = self._low_count(drawn, radii[index], at_least, at_most) - 1
            return at_least, at_most

        def settle_between(low: int, high: int, at_least: Integers, at_most: Integers) -> None:
            if high - low > 1:
                middle = (low + high) // 2
                middle_least, middle_most = settle(middle, at_least, at_most)
                settle_between(low, middle, at_least, middle_most)
                settle_between(middle, high, middle_least, at_most)

        # Radii are settled in widening strides, and those between two strides then have both bounds.
        all_jobs = np.full(len(drawn), len(self.point_of_job))
        low, at_least = 0, settle(0, self.weights[drawn], all_jobs)[0]
        while low < len(radii) - 1:
            high = min(low + 1 + low // 2, len(radii) - 1)
            high_least, high_most = settle(high, at_least, all_jobs)
            settle_between(low, high, at_least, high_most)
            low, at_least = high, high_least
        return [found[index] for index in range(len(radii))]

    def _low_count(self, drawn: Indices, radius: float, at_least: Integers, at_most: Integers) -> int:
        """The 5th percentile of the counts, found by bisection. It tightens the bounds in place."""
        rank = int((1 - COVERED_SHARE) * len(drawn))

        def percentile(counts: Integers) -> int:
            return int(np.partition(counts, rank)[rank])

        while (low := percentile(at_least)) < (high := percentile(at_most)):
            pivot = min((low + high) // 2, low + low // 4)
            unsure = np.flatnonzero((at_least <= pivot) & (pivot < at_most))
            at_least[unsure] = np.maximum(at_least[unsure], self._inner_counts(drawn[unsure], radius))
            unsure = unsure[at_least[unsure] <= pivot]
            at_least[unsure] = at_most[unsure] = self._counts(drawn[unsure], radius)
        return low

    def groups(self, epsilon: float, min_points: Sequence[int]) -> Iterator[tuple[int, Labels]]:
        """For each MinPts, from the highest down, each distinct point's group if it is a core point.

        A lower MinPts only adds core points, so each value starts from the groups of the one before.
        """
        levels = sorted(set(min_points), reverse=True)
        counts = self._cell_counts(epsilon)
        unsure = np.flatnonzero(counts < levels[0])
        counts[unsure] = self._counts(unsure, epsilon)
        groups = np.arange(len(counts))
        is_core = counts >= levels[0]
        if is_core.any():
            groups[is_core] = np.flatnonzero(is_core)[_crowded_groups(self.points[is_core], epsilon)]
        for level in levels:
            added = np.flatnonzero((counts >= level) & ~is_core)
            is_core[added] = True
            if len(added):
                groups = self._joined(groups, added, np.flatnonzero(is_core), counts, epsilon)
            yield level, np.where(is_core, groups, NO_PROFILE)

    def _joined(
        self, groups: Labels, added: Indices, cores: Indices, counts: Integers, epsilon: float
    ) -> Labels:
        """Most new core points join the largest group, and links within it need not be listed."""
        in_largest = groups[cores] == np.bincount(groups[cores]).argmax()
        largest, others = cores[in_largest], cores[~in_largest]
        nearest = tree_of(self.points[largest]).query(self.points[added], distance_upper_bound=epsilon)[1]
        is_linked = nearest < len(largest)
        groups = _merged(groups, added[is_linked], largest[nearest[is_linked]])
        # Only new points have joined it so far, so each link that is left has a new end and an outside one.
        outside = others[groups[others] != groups[largest[0]]]
        tree = tree_of(self.points[outside])
        for part in np.array_split(added, 1 + int(counts[added].sum()) // _PAIRS_AT_A_TIME):
            pairs = tree_of(self.points[part]).sparse_distance_matrix(tree, epsilon, output_type="ndarray")
            groups = _merged(groups, part[pairs["i"]], outside[pairs["j"]])
        return groups

    def _cell_counts(self, radius: float) -> Integers:
        cells = cells_of(self.points, radius)[1]
        counts: Integers = np.bincount(cells, self.weights).astype(np.int64)[cells]
        return counts

    def _inner_counts(self, indices: Indices, radius: float) -> Integers:
        """A lower bound: a smaller ball around one point of a cell lies within the ball of each."""
        firsts, cells = cells_of(self.points[indices], radius / 3)
        is_full = np.bincount(cells) >= _FULL_CELL
        counts = np.zeros(len(firsts), np.int64)
        counts[is_full] = self._counts(indices[firsts[is_full]], radius * 2 / 3)
        return counts[cells]

    def _counts(self, indices: Indices, radius: float) -> Integers:
        counts: Integers = self._all.query_ball_point(self.points[indices], radius, return_length=True)
        return counts


def _merged(groups: Labels, these: Indices, those: Indices) -> Labels:
    """Links each of these points to one of those. A group goes by the number of one of its points."""
    these, those = groups[these], groups[those]
    is_link = these != those
    if not is_link.any():
        return groups
    links = coo_array((np.ones(is_link.sum(), bool), (these[is_link], those[is_link])), (len(groups),) * 2)
    parts = connected_components(links, directed=False)[1]
    member = np.empty(len(groups), np.intp)
    member[parts] = np.arange(len(groups))
    merged: Labels = member[parts[groups]]
    return merged


def _crowded_groups(points: Floats, epsilon: float) -> Labels:
    """The groups of points that are all core points."""
    firsts, cells = cells_of(points, epsilon)
    # Nearly all links are found between one point of each cell and the next few.
    near = tree_of(points[firsts]).query(points[firsts], _FIRST_LINKS, distance_upper_bound=epsilon)[1]
    rows, ranks = np.nonzero(near < len(firsts))
    groups = _merged(firsts[cells], firsts[rows], firsts[near[rows, ranks]])
    # The rest, exactly. Two groups' numbers differ in some bit, so one of these searches finds any link.
    while True:
        before = groups
        names, numbers = np.unique(groups, return_inverse=True)
        for bit in range((len(names) - 1).bit_length()):
            sides = (np.flatnonzero((numbers >> bit) & 1 == side) for side in (0, 1))
            few, many = sorted(sides, key=len)
            found = tree_of(points[few]).query(points[many], distance_upper_bound=epsilon)[1]
            groups = _merged(groups, many[found < len(few)], few[found[found < len(few)]])
        if groups is before:
            return groups


def nearest_core_group(cores: Floats, groups: Labels, epsilon: float, points: Floats) -> Labels:
    if not len(cores) or not len(points):
        return np.full(len(points), NO_PROFILE, np.intp)
    nearest = tree_of(cores).query(points, distance_upper_bound=epsilon)[1]
    labels: Labels = np.append(groups, NO_PROFILE)[nearest]
    return labels


def with_borders(points: Floats, core_groups: Labels, epsilon: float) -> Labels:
    is_core = core_groups != NO_PROFILE
    labels = core_groups.copy()
    labels[~is_core] = nearest_core_group(points[is_core], core_groups[is_core], epsilon, points[~is_core])
    return labels
