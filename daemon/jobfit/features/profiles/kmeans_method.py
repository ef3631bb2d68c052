"""The default: k-means on log scales and ratios, with as many groups as stay apart and stay put over time."""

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
from jobfit.features.profiles.grouping import Grouping, Trial, ranks_by_size, renumbered
from jobfit.features.profiles.kmeans import Cells, best_centres, condensed, damped_weights, nearest
from jobfit.features.profiles.points import fullest, some_of
from jobfit.features.profiles.scores import SILHOUETTE_JOBS, agreement, distances_among, silhouette
from jobfit.features.profiles.traits import scaled, traits_of
from jobfit.features.profiles.usable import nothing_varies, omissions
from jobfit.parallel import Runner

GROUP_COUNTS = range(2, 11)
_PERIODS = 4
_SAMPLE_JOBS = 20_000
_STARTS, _STARTS_IN_A_PERIOD = 10, 3
_REACH_IN_RADII, _LEAST_REACH = 1.8, 1.0
_LEAST_SHARE = 0.002  # A smaller group is noise.
_STABILITY_WEIGHT = 0.25
# Any history falls into short, long and wide jobs, which says little. So few groups must lie well apart.
_LEAST_SILHOUETTE_OF_FEW = {2: 0.7, 3: 0.55}
# Where the jobs favour no count, about this many groups say the most and can still be held in mind.
_HANDIEST_COUNT, _COST_OF_A_STEP_AWAY = 5, 0.02
# The groups in use stay unless fresh ones are better by more than this.
_LESS_SILHOUETTE_THAN_FRESH = 0.12
_MORE_NOISE_THAN_FRESH = 0.05


class _Found(NamedTuple):
    trial: Trial
    anchors: tuple[Anchor, ...]


@dataclass(frozen=True, slots=True)
class _Field:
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
    axes, notes = choose_axes(columns)
    points = coordinates(axes, columns)
    field = _field_of(points[is_known_enough(points)])
    counts = [count] if count else GROUP_COUNTS
    fresh = []
    for found in runner.map(_try_count, field, counts):
        fresh.append(found)
        advance(1 / len(counts))
    chosen, anchors = max(fresh, key=lambda found: _merit(found.trial))
    if previous is not None and (carried := _carried_on(field, points, previous, chosen, count)):
        chosen, anchors = carried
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


def choose_axes(columns: Columns) -> tuple[tuple[Axis, ...], list[str]]:
    traits, reasons = traits_of(columns)
    if not traits:
        raise nothing_varies(reasons)
    return tuple(scaled(trait.axis, columns) for trait in traits), omissions(reasons)


def _field_of(points: Floats) -> _Field:
    if len(points) < _PERIODS:
        raise JobfitError("too few of these jobs have two of the metrics, which it takes to place a job")
    scored = fullest(points, SILHOUETTE_JOBS)
    return _Field(
        cells=condensed(points),
        periods=[condensed(part) for part in np.array_split(points, _PERIODS)],
        sample=points[some_of(len(points), _SAMPLE_JOBS)],
        scored=points[scored],
        scored_weights=damped_weights(points)[scored],
    )


def _carried_on(
    field: _Field, points: Floats, previous: Labels, fresh: Trial, count: int | None
) -> _Found | None:
    """None where a new kind of job has come, or fresh groups are far better."""
    members = [points[previous == label] for label in np.unique(previous[previous >= 0])]
    is_noisier = np.mean(previous == NO_PROFILE) > fresh.noise_share + _MORE_NOISE_THAN_FRESH
    if len(members) < 2 or count not in (None, len(members)) or is_noisier:
        return None
    centres = [np.nansum(some, axis=0) / np.maximum((~np.isnan(some)).sum(axis=0), 1) for some in members]
    found = _judged(field, np.array(centres))
    return found if _separation(found.trial) >= _separation(fresh) - _LESS_SILHOUETTE_THAN_FRESH else None


def _try_count(field: _Field, count: int) -> _Found:
    """Its stability is how alike the groups of each period are to those of the whole."""
    centres = best_centres(field.cells, count, _STARTS)
    whole = nearest(field.sample, centres)
    agreements = [
        agreement(whole, nearest(field.sample, best_centres(cells, count, _STARTS_IN_A_PERIOD)))
        for cells in field.periods
    ]
    trial, anchors = _judged(field, centres)
    return _Found(replace(trial, setting=count, stability=float(np.mean(agreements))), anchors)


def _judged(field: _Field, centres: Floats) -> _Found:
    sizes = np.bincount(nearest(field.sample, centres), minlength=len(centres))
    anchors = _anchors(field.cells, centres[sizes >= _LEAST_SHARE * len(field.sample)])
    labels = nearest_anchors(anchors, field.scored)
    is_placed = labels >= 0
    distances = distances_among(np.nan_to_num(field.scored[is_placed]))
    trial = Trial(
        setting=len(centres),
        groups=len(anchors),
        noise_share=float(np.mean(nearest_anchors(anchors, field.sample) == NO_PROFILE)),
        silhouette=silhouette(distances, labels[is_placed]),
        damped_silhouette=silhouette(distances, labels[is_placed], field.scored_weights[is_placed]),
    )
    return _Found(trial, anchors)


def _anchors(cells: Cells, centres: Floats) -> tuple[Anchor, ...]:
    squares = squared_distances(cells.points, centres)
    labels, weights = squares.argmin(axis=1), cells.weights
    totals = np.bincount(labels, squares.min(axis=1) * weights, len(centres))
    radii = np.sqrt(totals / np.maximum(np.bincount(labels, weights, len(centres)), 1))
    reaches = np.maximum(_REACH_IN_RADII * radii, _LEAST_REACH)
    # Rounded, so that processors that add in another order still give the same set.
    points = map(tuple, centres.round(6).tolist())
    return tuple(map(Anchor, range(len(centres)), points, reaches.round(6).tolist()))


def _separation(trial: Trial) -> float:
    """With the plain silhouette, each burst would win a group of its own, and next month lose it."""
    return -1 if trial.damped_silhouette is None else trial.damped_silhouette


def _merit(trial: Trial) -> tuple[bool, float]:
    """Whether its groups lie far enough apart for so few, and then a score."""
    separation = _separation(trial)
    if separation <= _LEAST_SILHOUETTE_OF_FEW.get(trial.groups, -1):
        return False, separation
    steps_away = abs(trial.groups - _HANDIEST_COUNT)
    return True, separation + _STABILITY_WEIGHT * (trial.stability or 0) - _COST_OF_A_STEP_AWAY * steps_away
