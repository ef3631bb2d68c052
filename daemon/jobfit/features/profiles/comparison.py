"""The methods side by side, on one history and by the same measures."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import polars as pl

from jobfit.arrays import Floats
from jobfit.core.profile.match import NO_PROFILE, Labels, ProfileMatcher, coordinates
from jobfit.errors import JobfitError
from jobfit.features.profiles import dbscan_method, kmeans_method
from jobfit.features.profiles.discover import Discovery, Method, discover
from jobfit.features.profiles.jobs import Jobs
from jobfit.features.profiles.points import fullest
from jobfit.features.profiles.scores import SILHOUETTE_JOBS, agreement, distances_among, silhouette
from jobfit.parallel import Runner

_MOST_MONTHS = 7
_FEWEST_JOBS_IN_A_MONTH = 300


@dataclass(frozen=True, slots=True, kw_only=True)
class Standing:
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


def standing_of(
    jobs: Jobs,
    found: Discovery,
    runner: Runner,
    advance: Callable[[float], None] = lambda share: None,
) -> Standing:
    method, labels = Method(found.profiles.origin), found.labels[jobs.has_run]
    jobs = jobs.where(jobs.has_run)
    log_points = coordinates(kmeans_method.choose_axes(jobs.columns)[0], jobs.columns)
    raw_points = coordinates(dbscan_method.choose_axes(jobs.columns)[0], jobs.columns)
    scored = fullest(log_points, SILHOUETTE_JOBS)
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
    return Standing(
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
    sizes = jobs.frame.group_by(month).len().drop_nulls().filter(pl.col("len") >= _FEWEST_JOBS_IN_A_MONTH)
    return [jobs.where(month == first) for first in sizes["submit_time"].sort().tail(_MOST_MONTHS)]


def _discover_alone(method: Method, month: Jobs) -> Discovery | None:
    with suppress(JobfitError):  # A month may hold nothing but one array of equal jobs.
        return discover(month, method)
    return None


def _agreement(month: Jobs, before: Discovery, labels: Labels) -> float:
    return agreement(month.labels(ProfileMatcher(before.profiles)), labels)


def _mean(values: list[float]) -> float | None:
    return float(np.mean(values)) if values else None
