"""The method of the University of Luxembourg's study: PCA to choose the variables, then DBSCAN on them."""

from collections.abc import Callable, Sequence

import numpy as np

from jobfit.arrays import Floats
from jobfit.core.profile.expressions import Columns
from jobfit.core.profile.job_metrics import METRICS
from jobfit.core.profile.match import NO_PROFILE, Labels, coordinates
from jobfit.core.records.profile import Anchor, Axis
from jobfit.errors import JobfitError
from jobfit.features.profiles.dbscan import Cloud, cells_of, nearest_core_group, with_borders
from jobfit.features.profiles.grouping import Grouping, Trial, ranks_by_size, renumbered
from jobfit.features.profiles.points import means_by_cell, some_of
from jobfit.features.profiles.scores import SILHOUETTE_JOBS, distances_among, silhouette
from jobfit.features.profiles.usable import nothing_varies, omissions, why_unusable
from jobfit.parallel import Runner

VARIABLES = ("elapsed", "cpus", "cpu_time", "mean_memory", "disk_read", "disk_write", "energy")
MULTIPLES = range(1, 51)  # Of epsilon: each gives one MinPts to try.
MOST_SWEPT_JOBS = 100_000  # As in the study.
_LEAST_VARIANCE_SHARE = 0.02
_MOST_ANCHORS = 2000
_MOST_PARTS = 10  # Each part of a sweep starts from nothing, so more would mostly repeat work.


def group_by_dbscan(columns: Columns, runner: Runner, advance: Callable[[float], None]) -> Grouping:
    axes, variance_shares, notes = choose_axes(columns)
    points = coordinates(axes, columns)
    swept = points[some_of(len(points), MOST_SWEPT_JOBS)]
    if len(swept) < len(points):
        notes.append(
            f"The groups were found and scored on {len(swept):,} jobs drawn at random. "
            "The others go by the nearest core job, and more of them are noise."
        )
    cloud = Cloud(swept)
    epsilon = cloud.epsilon()
    trials = _trials(swept, epsilon, runner, advance)
    scored = [trial for trial in trials if trial.silhouette is not None and trial.groups]
    if not scored:
        raise JobfitError("DBSCAN finds no groups in these jobs at any MinPts; the default method may")
    chosen = max(scored, key=lambda trial: (trial.silhouette, trial.setting))
    if chosen.silhouette is not None and chosen.silhouette < 0:
        notes.append("The silhouette is below 0, so these groups say little. Try the default method.")

    _, core_groups = next(cloud.groups(epsilon, [chosen.setting]))
    is_core = core_groups != NO_PROFILE
    labels = nearest_core_group(cloud.points[is_core], core_groups[is_core], epsilon, points)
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
    parts = [part.tolist() for part in np.array_split(MULTIPLES, min(runner.width, _MOST_PARTS))]
    by_setting = {}
    for trials in runner.map(_sweep, (points, epsilon), parts):
        by_setting.update({trial.setting: trial for trial in trials})
        advance(1 / len(parts))
    return [by_setting[setting] for setting in sorted(by_setting)]


def choose_axes(columns: Columns) -> tuple[tuple[Axis, ...], list[float], list[str]]:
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
        if shares[0] >= _LEAST_VARIANCE_SHARE:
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
    cloud = Cloud(points)
    # With a MinPts of 1, every job would be a core job.
    settings = [max(2, count) for count in cloud.min_points([n * epsilon for n in multiples])]
    scored = some_of(len(points), SILHOUETTE_JOBS)
    distances = distances_among(points[scored])
    trials = []
    for setting, core_groups in cloud.groups(epsilon, settings):
        labels = with_borders(cloud.points, core_groups, epsilon)[cloud.place_of_job]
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
    kept = kept[some_of(len(kept), MOST_SWEPT_JOBS)]
    points, labels = points[kept], labels[kept]
    # Groups are set far apart along one more axis, so that no cell holds two.
    diameter = epsilon
    while True:
        firsts, cells = cells_of(np.column_stack([points, labels * diameter]), diameter)
        if len(firsts) <= max(_MOST_ANCHORS, 2 ** points.shape[1] * (labels.max() + 1)):
            break
        diameter *= 1.5
    centres = means_by_cell(points, cells)
    reaches = np.full(len(firsts), epsilon)
    np.maximum.at(reaches, cells, np.linalg.norm(points - centres[cells], axis=1) * 1.001)
    return tuple(map(Anchor, labels[firsts].tolist(), map(tuple, centres.tolist()), reaches.tolist()))
