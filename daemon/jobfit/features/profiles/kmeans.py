"""The default method: weighted k-means on log scales and ratios. Distances leave out unknown metrics.

It takes the number of groups that stay well apart and stable over time.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from jobfit.arrays import Floats
from jobfit.core.profile.expressions import Columns
from jobfit.core.profile.match import (
    NO_PROFILE,
    UNMEASURED,
    Labels,
    coordinates,
    is_known_enough,
    nearest_anchors,
    squared_distances,
)
from jobfit.core.records.profile import Anchor, Axis
from jobfit.errors import JobfitError
from jobfit.features.profiles.clustering import (
    SILHOUETTE_JOBS,
    Grouping,
    Trial,
    agreement,
    distances_among,
    group_rows,
    means_by_cell,
    most_complete,
    ranks_by_size,
    renumbered,
    sample_indices,
    silhouette,
)
from jobfit.features.profiles.traits import nothing_varies, omissions, scaled, traits_of
from jobfit.parallel import Runner

GROUP_COUNTS = range(2, 11)
_PERIODS = 4
_SAMPLE_JOBS = 20_000
_STARTS, _STARTS_IN_A_PERIOD = 10, 3
_REACH_IN_RADII, _MIN_REACH = 1.8, 1.0
_MIN_SHARE = 0.002  # A smaller group is noise.
_STABILITY_WEIGHT = 0.25
# Any history falls into short, long and wide jobs, which says little. So few groups must lie well apart.
_MIN_SILHOUETTE_OF_FEW = {2: 0.7, 3: 0.55}
# Where the jobs favour no count, about this many groups are the most useful to a reader.
_PREFERRED_COUNT, _COUNT_PENALTY = 5, 0.02
# The groups in use stay unless fresh ones are better by more than this.
_LESS_SILHOUETTE_THAN_FRESH = 0.12
_MORE_NOISE_THAN_FRESH = 0.05
_CELL_WIDTH = 0.25  # In standard deviations.
_MAX_CELLS = 10_000
_MAX_STEPS = 50
_SEEDS_TRIED = 3


class Cells(NamedTuple):
    points: Floats
    weights: Floats


class _Candidate(NamedTuple):
    trial: Trial
    anchors: tuple[Anchor, ...]


@dataclass(frozen=True, slots=True)
class _TrialData:
    """All that one trial needs."""

    cells: Cells
    periods: list[Cells]
    sample: Floats  # Jobs, for noise and stability.
    scored: Floats  # Jobs with the fewest gaps, for the silhouette.
    scored_weights: Floats


def group_by_kmeans(
    columns: Columns,
    count: int | None,
    previous: Labels | None,
    runner: Runner,
    advance: Callable[[float], None],
) -> Grouping:
    """`columns` are by submit time. `previous` is how the profiles in use label the same jobs."""
    axes, notes = kmeans_axes(columns)
    points = coordinates(axes, columns)
    data = _trial_data(points[is_known_enough(points)])
    counts = [count] if count else GROUP_COUNTS
    fresh = []
    for found in runner.map(_try_count, data, counts):
        fresh.append(found)
        advance(1 / len(counts))
    chosen, anchors = max(fresh, key=lambda found: _rank(found.trial))
    if previous is not None and (reused := _from_previous(data, points, previous, chosen, count)):
        chosen, anchors = reused
        notes.append("The previous profiles still fit, so each has only moved to the middle of its jobs.")
    labels = nearest_anchors(anchors, points)
    ranks = ranks_by_size(labels, len(anchors))
    anchors = tuple(
        replace(one, profile=int(rank)) for one, rank in zip(anchors, ranks, strict=True) if rank >= 0
    )
    if gaps := int((np.isnan(points).any(axis=1) & (labels != UNMEASURED)).sum()):
        notes.append(f"{gaps:,} jobs lack a metric, and are placed by those that they have.")
    return Grouping(
        axes=axes,
        anchors=anchors,
        labels=renumbered(labels, ranks),
        trials=[found.trial for found in fresh],
        chosen=chosen,
        notes=notes,
    )


def kmeans_axes(columns: Columns) -> tuple[tuple[Axis, ...], list[str]]:
    traits, reasons = traits_of(columns)
    if not traits:
        raise nothing_varies(reasons)
    return tuple(scaled(trait.axis, columns) for trait in traits), omissions(reasons)


def _trial_data(points: Floats) -> _TrialData:
    if len(points) < _PERIODS:
        raise JobfitError("too few of these jobs have two of the metrics, which it takes to place a job")
    scored = most_complete(points, SILHOUETTE_JOBS)
    return _TrialData(
        cells=condensed(points),
        periods=[condensed(part) for part in np.array_split(points, _PERIODS)],
        sample=points[sample_indices(len(points), _SAMPLE_JOBS)],
        scored=points[scored],
        scored_weights=damped_weights(points)[scored],
    )


def _from_previous(
    data: _TrialData, points: Floats, previous: Labels, fresh: Trial, count: int | None
) -> _Candidate | None:
    """None where a new kind of job has come, or fresh groups are far better."""
    members = [points[previous == label] for label in np.unique(previous[previous >= 0])]
    is_noisier = np.mean(previous == NO_PROFILE) > fresh.noise_share + _MORE_NOISE_THAN_FRESH
    if len(members) < 2 or count not in (None, len(members)) or is_noisier:
        return None
    centres = [np.nansum(some, axis=0) / np.maximum((~np.isnan(some)).sum(axis=0), 1) for some in members]
    found = _scored(data, np.array(centres))
    return found if _separation(found.trial) >= _separation(fresh) - _LESS_SILHOUETTE_THAN_FRESH else None


def _try_count(data: _TrialData, count: int) -> _Candidate:
    """Its stability is how alike the groups of each period are to those of the whole."""
    centres = best_centres(data.cells, count, _STARTS)
    whole = nearest(data.sample, centres)
    agreements = [
        agreement(whole, nearest(data.sample, best_centres(cells, count, _STARTS_IN_A_PERIOD)))
        for cells in data.periods
    ]
    trial, anchors = _scored(data, centres)
    return _Candidate(replace(trial, setting=count, stability=float(np.mean(agreements))), anchors)


def _scored(data: _TrialData, centres: Floats) -> _Candidate:
    sizes = np.bincount(nearest(data.sample, centres), minlength=len(centres))
    anchors = _anchors(data.cells, centres[sizes >= _MIN_SHARE * len(data.sample)])
    labels = nearest_anchors(anchors, data.scored)
    is_placed = labels >= 0
    distances = distances_among(np.nan_to_num(data.scored[is_placed]))
    trial = Trial(
        setting=len(centres),
        groups=len(anchors),
        noise_share=float(np.mean(nearest_anchors(anchors, data.sample) == NO_PROFILE)),
        silhouette=silhouette(distances, labels[is_placed]),
        damped_silhouette=silhouette(distances, labels[is_placed], data.scored_weights[is_placed]),
    )
    return _Candidate(trial, anchors)


def _anchors(cells: Cells, centres: Floats) -> tuple[Anchor, ...]:
    squares = squared_distances(cells.points, centres)
    labels, weights = squares.argmin(axis=1), cells.weights
    totals = np.bincount(labels, squares.min(axis=1) * weights, len(centres))
    radii = np.sqrt(totals / np.maximum(np.bincount(labels, weights, len(centres)), 1))
    reaches = np.maximum(_REACH_IN_RADII * radii, _MIN_REACH)
    # Rounded, so that processors that add in another order still give the same set.
    points = map(tuple, centres.round(6).tolist())
    return tuple(map(Anchor, range(len(centres)), points, reaches.round(6).tolist()))


def _separation(trial: Trial) -> float:
    """With the plain silhouette, each burst would win a group of its own, and next month lose it."""
    return -1 if trial.damped_silhouette is None else trial.damped_silhouette


def _rank(trial: Trial) -> tuple[bool, float]:
    """Whether its groups lie far enough apart for so few, and then a score."""
    separation = _separation(trial)
    if separation <= _MIN_SILHOUETTE_OF_FEW.get(trial.groups, -1):
        return False, separation
    steps_away = abs(trial.groups - _PREFERRED_COUNT)
    return True, separation + _STABILITY_WEIGHT * (trial.stability or 0) - _COUNT_PENALTY * steps_away


def condensed(points: Floats) -> Cells:
    """A point for each cell of a grid, weighted by the root of its count of jobs.

    One user's burst of 10,000 similar jobs then weighs as 100 would, and does not move the groups.
    """
    cells = _cell_numbers(points)
    counts = np.bincount(cells)
    means = means_by_cell(points, cells)
    weights = np.sqrt(counts)
    if len(counts) <= _MAX_CELLS:
        return Cells(means, weights)
    # The heaviest stay, and a sample stands for the rest.
    heavy, light = np.split(np.argsort(-counts, kind="stable"), [_MAX_CELLS // 2])
    drawn = light[sample_indices(len(light), _MAX_CELLS // 2)]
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
    found = [_lloyd(cells, _seeds(cells, count, random)) for _ in range(starts)]
    return min(
        found, key=lambda centres: squared_distances(cells.points, centres).min(axis=1) @ cells.weights
    )


def _lloyd(cells: Cells, centres: Floats) -> Floats:
    """Lloyd's steps. On an axis that none of its points has, a centre stays where it was."""
    known = (~np.isnan(cells.points)).astype(float)
    filled = np.nan_to_num(cells.points)
    both = np.hstack([filled, known])
    weighted = (both * cells.weights[:, None]).T.copy()
    labels = None
    for _ in range(_MAX_STEPS):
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
