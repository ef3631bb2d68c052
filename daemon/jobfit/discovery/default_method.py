"""The default: k-means on log scales and ratios, with as many groups as stay apart and stay put over time."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from jobfit.discovery.grouping import Grouping, Trial, nothing_varies, omissions, ranks_by_size
from jobfit.discovery.kmeans import Cells, best_centres, condensed, nearest, settled
from jobfit.discovery.scores import SILHOUETTE_JOBS, agreement, distances_among, silhouette, some_of
from jobfit.discovery.traits import traits_of
from jobfit.errors import JobfitError
from jobfit.parallel import Runner
from jobfit.prediction.expressions import Columns, Values
from jobfit.prediction.profile_match import (
    NO_PROFILE,
    UNMEASURED,
    Labels,
    coordinates,
    is_known_enough,
    nearest_anchors,
    squared_distances,
)
from jobfit.records.profile import Anchor, Axis

GROUP_COUNTS = range(2, 11)
_PERIODS = 4
_STARTS, _STARTS_IN_A_PERIOD = 10, 3
_LEAST_SCALE = 0.2  # So that a metric that hardly varies is not blown up to part jobs that are alike.
_REACH_IN_RADII, _LEAST_REACH = 1.6, 1.0
_LEAST_SHARE = 0.002  # A smaller group is noise.
_STABILITY_WEIGHT = 0.25
# Any history falls into short jobs and long ones, which says little. Two groups must lie well apart.
_LEAST_SILHOUETTE_OF_TWO = 0.7
# Where the jobs favour no count, about this many groups say the most and can still be held in mind.
_HANDIEST_COUNT, _COST_OF_A_STEP_AWAY = 6, 0.012
# The groups in use stay unless fresh ones are better by more than this.
_LESS_SILHOUETTE_THAN_FRESH = 0.06
_MORE_NOISE_THAN_FRESH = 0.03


@dataclass(frozen=True, slots=True)
class _Field:
    """All that one trial needs."""

    cells: Cells
    periods: list[Cells]
    sample: Values  # Jobs, for noise and stability.
    scored: Values  # Jobs with the fewest gaps, for the silhouette.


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
    starts: list[int | Values] = [count] if count else list(GROUP_COUNTS)
    carried = _centres_of(points, previous) if previous is not None else []
    if carries_on := len(carried) > 1 and count in (None, len(carried)):
        starts.append(np.array(carried))
    results = []
    for result in runner.map(_try, field, starts):
        results.append(result)
        advance(1 / len(starts))
    fresh = results[:-1] if carries_on else results
    chosen, anchors = max(fresh, key=lambda result: _score(result[0]))
    if carries_on and _holds_up(results[-1][0], chosen):
        chosen, anchors = results[-1]
        notes.append("The groups carry on from the previous profiles, which still fit these jobs.")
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
        labels=np.append(ranks, [UNMEASURED, NO_PROFILE])[labels],
        trials=[trial for trial, _ in fresh],
        chosen=chosen,
        notes=notes,
    )


def choose_axes(columns: Columns) -> tuple[tuple[Axis, ...], list[str]]:
    traits, reasons = traits_of(columns)
    if not traits:
        raise nothing_varies(reasons)
    return tuple(scaled(trait.axis, columns) for trait in traits), omissions(reasons)


def scaled(axis: Axis, columns: Columns) -> Axis:
    values = coordinates([axis], columns)
    return replace(axis, centre=float(np.nanmean(values)), scale=max(float(np.nanstd(values)), _LEAST_SCALE))


def fullest(points: Values, most: int) -> Labels:
    """Places of some jobs on which to judge separation: those with no gap, where there are enough."""
    gaps = np.isnan(points[:, np.isnan(points).mean(axis=0) < 0.5]).sum(axis=1)
    places = np.flatnonzero(gaps <= np.median(gaps))
    return places[some_of(len(places), most)]


def _field_of(points: Values) -> _Field:
    if len(points) < _PERIODS:
        raise JobfitError("too few of these jobs have two of the metrics, which it takes to place a job")
    return _Field(
        cells=condensed(points),
        periods=[condensed(part) for part in np.array_split(points, _PERIODS)],
        sample=points[some_of(len(points), 20_000)],
        scored=points[fullest(points, SILHOUETTE_JOBS)],
    )


def _centres_of(points: Values, labels: Labels) -> list[Values]:
    members = (points[labels == label] for label in np.unique(labels[labels >= 0]))
    return [np.nansum(some, axis=0) / np.maximum((~np.isnan(some)).sum(axis=0), 1) for some in members]


def _try(field: _Field, start: "int | Values") -> tuple[Trial, tuple[Anchor, ...]]:
    """From a count of groups, or from the centres of those in use."""
    is_fresh = isinstance(start, int)
    centres = (
        best_centres(field.cells, start, _STARTS) if isinstance(start, int) else settled(field.cells, start)
    )
    count = start if isinstance(start, int) else len(start)
    whole = nearest(field.sample, centres)
    agreements = [
        agreement(whole, nearest(field.sample, best_centres(cells, count, _STARTS_IN_A_PERIOD)))
        for cells in field.periods
        if is_fresh
    ]
    anchors = _anchors(
        field.cells, centres[np.bincount(whole, minlength=len(centres)) >= _LEAST_SHARE * len(whole)]
    )
    labels = nearest_anchors(anchors, field.scored)
    is_placed = labels >= 0
    trial = Trial(
        setting=count,
        groups=len(anchors),
        noise_share=float(np.mean(nearest_anchors(anchors, field.sample) == NO_PROFILE)),
        silhouette=silhouette(distances_among(np.nan_to_num(field.scored[is_placed])), labels[is_placed]),
        stability=float(np.mean(agreements)) if agreements else None,
    )
    return trial, anchors


def _anchors(cells: Cells, centres: Values) -> tuple[Anchor, ...]:
    squares = squared_distances(cells.points, centres)
    labels, weights = squares.argmin(axis=1), cells.weights
    totals = np.bincount(labels, squares.min(axis=1) * weights, len(centres))
    radii = np.sqrt(totals / np.maximum(np.bincount(labels, weights, len(centres)), 1))
    reaches = np.maximum(_REACH_IN_RADII * radii, _LEAST_REACH)
    # Rounded, so that processors that add in another order still give the same set.
    points = map(tuple, centres.round(6).tolist())
    return tuple(map(Anchor, range(len(centres)), points, reaches.round(6).tolist()))


def _score(trial: Trial) -> float:
    if trial.silhouette is None or (trial.groups == 2 and trial.silhouette < _LEAST_SILHOUETTE_OF_TWO):
        return (trial.silhouette or -1) - 2
    steps_away = abs(trial.groups - _HANDIEST_COUNT)
    return trial.silhouette + _STABILITY_WEIGHT * (trial.stability or 0) - _COST_OF_A_STEP_AWAY * steps_away


def _holds_up(carried: Trial, fresh: Trial) -> bool:
    return (carried.silhouette or -1) >= (
        fresh.silhouette or -1
    ) - _LESS_SILHOUETTE_THAN_FRESH and carried.noise_share <= fresh.noise_share + _MORE_NOISE_THAN_FRESH
