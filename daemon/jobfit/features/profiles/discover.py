"""From finished jobs to a named set of profiles, and the two methods compared."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from enum import StrEnum
from itertools import pairwise

import numpy as np
import polars as pl
from numpy.typing import NDArray

from jobfit.arrays import Floats
from jobfit.core.profile.expressions import Columns, parse_expression
from jobfit.core.profile.match import NO_PROFILE, UNMEASURED, Labels, ProfileMatcher, coordinates
from jobfit.core.records.profile import Origin, Profile, ProfileSet
from jobfit.errors import JobfitError
from jobfit.features.profiles.clustering import (
    SILHOUETTE_JOBS,
    Grouping,
    agreement,
    distances_among,
    most_complete,
    overlaps,
    silhouette,
)
from jobfit.features.profiles.dbscan import dbscan_axes, group_by_dbscan
from jobfit.features.profiles.jobs import Jobs
from jobfit.features.profiles.kmeans import group_by_kmeans, kmeans_axes
from jobfit.features.profiles.traits import Trait, traits_of
from jobfit.parallel import HERE, Runner
from jobfit.units import listed

MIN_JOBS = 50
_NAMES_SHOWN = 12
# Of the jobs that are in the old profile or the new, the share that must be in both.
_MIN_OVERLAP = 0.4
# A name has the two most marked words, a third if it is this marked, and more only to tell groups apart.
_MARKED_DEVIATIONS = 0.75
_MAX_WORDS = 4
_NO_WORD = ""
_MAX_MONTHS = 7
_MIN_JOBS_IN_A_MONTH = 300


class Method(StrEnum):
    KMEANS = "kmeans"
    DBSCAN = "dbscan"


@dataclass(frozen=True, slots=True, kw_only=True)
class Discovery:
    profiles: ProfileSet
    labels: Labels  # Of every job, also of those that never ran.
    grouping: Grouping
    # Against the previous set, if there was one.
    kept_names: tuple[str, ...] = ()
    gone_names: tuple[str, ...] = ()

    @property
    def notes(self) -> list[str]:
        notes = list(self.grouping.notes)
        if self.kept_names or self.gone_names:
            new_names = _without(self.profiles.names, self.kept_names)
            changes = {"Kept": self.kept_names, "New": new_names, "Gone": self.gone_names}
            notes += [
                f"{word} since the previous set: {listed(names, _NAMES_SHOWN)}."
                for word, names in changes.items()
                if names
            ]
        return notes


def discover(
    jobs: Jobs,
    method: Method = Method.KMEANS,
    *,
    count: int | None = None,
    previous: ProfileSet | None = None,
    runner: Runner = HERE,
    advance: Callable[[float], None] = lambda share: None,
) -> Discovery:
    """`jobs` are by submit time. `advance` is told each share of the sweep that is done."""
    finished = jobs if jobs.has_run.all() else jobs.where(jobs.has_run)
    if len(finished) < MIN_JOBS:
        raise JobfitError(
            f"too few jobs: discovery needs {MIN_JOBS} that have run, and there are {len(finished)}"
        )
    before = finished.labels(ProfileMatcher(previous)) if previous else None
    if method is Method.DBSCAN:
        grouping = group_by_dbscan(finished.columns, runner, advance)
    else:
        # A site's own classes are not groups that k-means would keep.
        reused = before if previous and previous.origin is Origin.KMEANS else None
        grouping = group_by_kmeans(finished.columns, count, reused, runner, advance)
    if grouping.labels.max() < 0:
        raise JobfitError("these jobs form no groups")
    previous_names = previous.names if previous else ()
    inherited = inherited_names(grouping.labels, before, previous_names) if before is not None else {}
    traits = traits_of(finished.columns)[0]
    labels = np.full(len(jobs), UNMEASURED, np.intp)
    labels[jobs.has_run] = grouping.labels
    return Discovery(
        profiles=ProfileSet(
            origin=Origin(method),
            profiles=name_groups(traits, finished.columns, grouping.labels, inherited, previous_names),
            axes=grouping.axes,
            anchors=grouping.anchors,
        ),
        labels=labels,
        grouping=grouping,
        kept_names=tuple(inherited.values()),
        gone_names=_without(previous_names, inherited.values()),
    )


def _without(names: Sequence[str], others: Iterable[str]) -> tuple[str, ...]:
    left_out = set(others)
    return tuple(name for name in names if name not in left_out)


def inherited_names(labels: Labels, previous: Labels, previous_names: Sequence[str]) -> dict[int, str]:
    """Both label the same jobs. Each old name goes to at most one group, the closest matches first."""
    new, old, shared = overlaps(labels, previous)
    new_sizes, old_sizes = Counter(labels.tolist()), Counter(previous.tolist())
    matches = [
        (jobs / (new_sizes[group] + old_sizes[profile] - jobs), group, profile)
        for group, profile, jobs in zip(new.tolist(), old.tolist(), shared.tolist(), strict=True)
        if group >= 0 and profile >= 0
    ]
    names: dict[int, str] = {}
    given = set()
    for overlap, group, profile in sorted(matches, key=lambda match: -match[0]):
        if overlap >= _MIN_OVERLAP and group not in names and profile not in given:
            names[group] = previous_names[profile]
            given.add(profile)
    return dict(sorted(names.items()))


def _medians_by_group(values: Floats, labels: Labels, groups: int) -> Floats:
    """NaN for a group of which most jobs lack the value."""
    found = (
        pl.DataFrame({"label": labels, "value": pl.Series(values, nan_to_null=True)})
        .filter(pl.col("label") >= 0)
        .group_by("label")
        .agg(pl.when(pl.col("value").count() * 2 >= pl.len()).then(pl.col("value").quantile(0.5, "lower")))
    )
    medians = np.full(groups, np.nan)
    medians[found["label"].to_numpy()] = found["value"].to_numpy()
    return medians


def name_groups(
    traits: Sequence[Trait],
    columns: Columns,
    labels: Labels,
    inherited: Mapping[int, str],
    previous_names: Sequence[str],
) -> tuple[Profile, ...]:
    """A previous name is not given to another group, since a steering rule may still name it."""
    groups = int(labels.max()) + 1
    values = (parse_expression(trait.axis.expression).values(columns) for trait in traits)
    medians = np.column_stack([_medians_by_group(some, labels, groups) for some in values])
    deviations = np.column_stack([_deviations(trait, columns, labels, groups) for trait in traits])
    words = np.array([_words(traits, of_group) for of_group in medians])
    # DBSCAN may find ten thousand groups, but they have few wordings among them.
    wordings = np.unique(words, axis=0)
    taken, last_numbers, profiles = set(previous_names), Counter[str](), []
    for group in range(groups):
        name = inherited.get(group)
        if name is None:
            name = stem = _name(words[group], deviations[group], wordings, taken)
            while name in taken:
                last_numbers[stem] += 1
                name = f"{stem}_{last_numbers[stem] + 1}"
        taken.add(name)
        profiles.append(Profile(name, _description(traits, medians[group])))
    return tuple(profiles)


def _deviations(trait: Trait, columns: Columns, labels: Labels, groups: int) -> Floats:
    """How far each group's median job lies from the mean of all, in standard deviations."""
    along = coordinates([trait.axis], columns)[:, 0]
    apart: Floats = np.abs(_medians_by_group(along, labels, groups) - np.nanmean(along))
    return apart / (float(np.nanstd(along)) or 1)


def _words(traits: Sequence[Trait], medians: Floats) -> list[str]:
    pairs = zip(traits, medians.tolist(), strict=True)
    return [_NO_WORD if math.isnan(median) else trait.word(median) for trait, median in pairs]


def _description(traits: Sequence[Trait], medians: Floats) -> str:
    pairs = zip(traits, medians.tolist(), strict=True)
    typical = [f"{trait.title} {trait.show(median)}" for trait, median in pairs if not math.isnan(median)]
    return f"typically {', '.join(typical)}" if typical else ""


def _name(words: NDArray[np.str_], deviations: Floats, wordings: NDArray[np.str_], taken: set[str]) -> str:
    """The two or three most marked words, and more while they would also be true of another group."""
    differs = wordings != words  # By wording and trait.
    known = np.flatnonzero(words != _NO_WORD).tolist()
    telling = [index for index in known if differs[:, index].any()]
    ranked = sorted(telling or known, key=lambda index: -deviations[index])
    chosen = ranked[:2] + [index for index in ranked[2:3] if deviations[index] >= _MARKED_DEVIATIONS]

    def spelled() -> str:
        return "_".join(words[sorted(chosen)]) or "group"

    for index in ranked[len(chosen) :]:
        is_alike = ~differs[:, chosen].any(axis=1)
        if len(chosen) < _MAX_WORDS and (spelled() in taken or differs[is_alike, index].any()):
            chosen.append(index)
    return spelled()


@dataclass(frozen=True, slots=True, kw_only=True)
class MethodScore:
    method: Method
    profiles: int
    noise_share: float
    # Of the jobs that have a profile: on the default's axes, and on the study's standardised raw values.
    log_silhouette: float | None
    raw_silhouette: float | None
    # How alike a month's jobs are grouped by its own profiles and by those of the month before.
    month_pairs: int
    agreement_afresh: float | None
    agreement_carried_on: float | None  # Each discovery is given the one before, as it is once adopted.
    names_kept_share: float | None


def score_method(
    jobs: Jobs,
    found: Discovery,
    runner: Runner,
    advance: Callable[[float], None] = lambda share: None,
) -> MethodScore:
    method, labels = Method(found.profiles.origin), found.labels[jobs.has_run]
    jobs = jobs.where(jobs.has_run)
    log_points = coordinates(kmeans_axes(jobs.columns)[0], jobs.columns)
    raw_points = coordinates(dbscan_axes(jobs.columns)[0], jobs.columns)
    scored = most_complete(log_points, SILHOUETTE_JOBS)
    scored = scored[labels[scored] >= 0]

    def separation(points: Floats) -> float | None:
        return silhouette(distances_among(np.nan_to_num(points[scored])), labels[scored])

    months = _last_months(jobs)
    alone = list(zip(months, runner.map(_discover_alone, method, months), strict=True))
    afresh, carried_on, kept = [], [], []
    chained = None
    for (_, before), (month, own) in pairwise(alone):
        if before and own:
            afresh.append(_agreement(month, before, own.labels))
            previous = chained or before
            chained = discover(month, method, previous=previous.profiles)
            carried_on.append(_agreement(month, previous, chained.labels))
            kept.append(len(chained.kept_names) / len(previous.profiles.names))
        advance(1 / (len(months) - 1))
    return MethodScore(
        method=method,
        profiles=len(found.profiles.names),
        noise_share=float(np.mean(labels == NO_PROFILE)),
        log_silhouette=separation(log_points),
        raw_silhouette=separation(raw_points),
        month_pairs=len(afresh),
        agreement_afresh=_mean(afresh),
        agreement_carried_on=_mean(carried_on),
        names_kept_share=_mean(kept),
    )


def _last_months(jobs: Jobs) -> list[Jobs]:
    month = pl.from_epoch("submit_time").dt.truncate("1mo")
    sizes = jobs.frame.group_by(month).len().drop_nulls().filter(pl.col("len") >= _MIN_JOBS_IN_A_MONTH)
    return [jobs.where(month == first) for first in sizes["submit_time"].sort().tail(_MAX_MONTHS)]


def _discover_alone(method: Method, month: Jobs) -> Discovery | None:
    with suppress(JobfitError):  # A month may hold nothing but one array of equal jobs.
        return discover(month, method)
    return None


def _agreement(month: Jobs, before: Discovery, labels: Labels) -> float:
    return agreement(month.labels(ProfileMatcher(before.profiles)), labels)


def _mean(values: list[float]) -> float | None:
    return float(np.mean(values)) if values else None
