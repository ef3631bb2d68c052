"""Who and what is in each profile."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from jobfit.core.profile.built_in import PROFILES, profile_of
from jobfit.core.profile.job_metrics import METRICS
from jobfit.core.profile.match import NO_PROFILE, UNMEASURED, Labels
from jobfit.core.records.profile import Profile
from jobfit.core.records.run import Run
from jobfit.features.profiles.jobs import Jobs, whole_job_id
from jobfit.units import HOUR

_MOST_LISTED = 10
_BUILT_IN = {
    "cpu_bound": "keeps at least one core busy",
    "memory_heavy": "uses more memory for each CPU than a usual node has",
    "io_heavy": "works, but mostly moves data or waits for it",
    "idle": "does almost nothing",
    "short": "is over within two minutes",
}
BUILT_IN_PROFILES = tuple(Profile(name, _BUILT_IN[name]) for name in PROFILES)
_c = pl.col


@dataclass(frozen=True, slots=True, kw_only=True)
class Members:
    """The lists have counts of jobs, the most first."""

    profile: Profile
    jobs: int
    cpu_hours: float | None  # Held, not used.
    user_count: int
    users: list[tuple[str, int]]
    partitions: list[tuple[str, int]]
    modules: list[tuple[str, int]]


@dataclass(frozen=True, slots=True, kw_only=True)
class Census:
    members: list[Members]
    jobs: int  # That ran.
    cpu_hours: float | None
    noise_jobs: int
    noise_cpu_hours: float | None
    unmeasured_jobs: int


def built_in_labels(jobs: Jobs) -> Labels:
    fields = [metric.field for metric in METRICS.values()]
    rows = jobs.frame.select(list(METRICS)).iter_rows()
    found = (profile_of(Run(raw_job_id="", job_id="", **dict(zip(fields, row, strict=True)))) for row in rows)
    labels = np.fromiter((UNMEASURED if label is None else label for label in found), np.intp, len(jobs))
    return np.where(jobs.has_run, labels, UNMEASURED)


def take_census(
    jobs: Jobs, labels: Labels, profiles: Sequence[Profile], modules: pl.DataFrame | None
) -> Census:
    """`modules` has a row for each module of each job or array: job_id, user and module."""
    frame = jobs.frame.select(
        "user",
        "partition",
        "has_run",
        job_id=pl.when(_c("job_id").str.contains("_")).then(whole_job_id()).otherwise("raw_job_id"),
        label=labels,
        held_seconds=_c("cpus") * _c("elapsed"),  # Whole numbers, so the order of a sum does not matter.
    ).filter("has_run")

    users, partitions = _commonest(frame, "user"), _commonest(frame, "partition")
    loaded = _commonest(frame.join(modules, on=["job_id", "user"]), "module") if modules is not None else {}
    sizes = dict(frame.group_by("label").len().iter_rows())
    hours = dict(frame.group_by("label").agg(_c("held_seconds").sum() / HOUR).iter_rows())
    knows_hours = frame["held_seconds"].count() > 0
    return Census(
        members=[
            Members(
                profile=profile,
                jobs=sizes.get(label, 0),
                cpu_hours=hours.get(label, 0.0) if knows_hours else None,
                user_count=len(users.get(label, [])),
                users=users.get(label, [])[:_MOST_LISTED],
                partitions=partitions.get(label, [])[:_MOST_LISTED],
                modules=loaded.get(label, [])[:_MOST_LISTED],
            )
            for label, profile in enumerate(profiles)
        ],
        jobs=frame.height,
        cpu_hours=float(frame["held_seconds"].sum()) / HOUR if knows_hours else None,
        noise_jobs=sizes.get(NO_PROFILE, 0),
        noise_cpu_hours=hours.get(NO_PROFILE) if knows_hours else None,
        unmeasured_jobs=sizes.get(UNMEASURED, 0),
    )


def _commonest(rows: pl.DataFrame, column: str) -> dict[int, list[tuple[str, int]]]:
    """By label, each value of the column with its count of jobs."""
    counts = (
        rows.drop_nulls(column).group_by("label", column).len().sort("len", column, descending=[True, False])
    )
    found: dict[int, list[tuple[str, int]]] = {}
    for label, name, count in counts.iter_rows():
        found.setdefault(label, []).append((name, count))
    return found
