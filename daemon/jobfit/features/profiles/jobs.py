"""Finished jobs as columns (a million take about 300 MiB), and who and what is in each profile."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import polars as pl

from jobfit.arrays import Mask
from jobfit.core.profile.built_in import PROFILES, profile_of
from jobfit.core.profile.expressions import Columns
from jobfit.core.profile.job_metrics import METRICS
from jobfit.core.profile.match import NO_PROFILE, TEXT_FIELDS, UNMEASURED, Labels, ProfileMatcher
from jobfit.core.records.profile import Profile
from jobfit.core.records.run import Run
from jobfit.formats.run_frame import HAS_ENDED, frame_of_rows, frames_of, runs_in, trusted
from jobfit.history.options import Sources
from jobfit.history.selection import open_frames
from jobfit.options.terminal import progress_bar, tell
from jobfit.replay.driver import peaks_repeat_requests
from jobfit.store.runs import RunFilter
from jobfit.units import HOUR

_c = pl.col
_KEPT = ("cluster", "job_id", "raw_job_id", "user", "comment", "state", "submit_time", *TEXT_FIELDS)
# As match.has_run.
_HAS_RUN = HAS_ENDED & (
    _c("start_time").is_not_null()
    | pl.any_horizontal(_c("elapsed_seconds", "cpu_seconds", "energy_joules").fill_null(0) != 0)
)
# A sample is enough to tell whether a history's peaks are real.
_RUNS_SEEN_OF_A_FRAME = 200
_MAX_LISTED = 10
_BUILT_IN = {
    "cpu_bound": "keeps at least one core busy",
    "memory_heavy": "uses more memory for each CPU than a usual node has",
    "io_heavy": "works, but mostly moves data or waits for it",
    "idle": "does almost nothing",
    "short": "is over within two minutes",
}
BUILT_IN_PROFILES = tuple(Profile(name, _BUILT_IN[name]) for name in PROFILES)


def whole_job_id() -> pl.Expr:
    """An array's id for its tasks, and a heterogeneous job's for its parts."""
    return _c("job_id").str.replace(r"[_+].*", "")


class Jobs:
    """The frame has a column for each metric, null where it is unknown or doubted, and `has_run`."""

    def __init__(self, frame: pl.DataFrame) -> None:
        self.frame = frame

    @classmethod
    def of_frames(cls, frames: Iterable[pl.DataFrame]) -> Self:
        return cls(pl.concat([_slim(frame_of_rows([])), *map(_slim, frames)], rechunk=True))

    @classmethod
    def of_runs(cls, runs: Iterable[Run]) -> Self:
        return cls.of_frames(frames_of(runs))

    def __len__(self) -> int:
        return self.frame.height

    def where(self, is_kept: pl.Expr | Mask) -> Self:
        return type(self)(self.frame.filter(is_kept))

    def without(self, *metrics: str) -> Self:
        return type(self)(self.frame.with_columns(pl.lit(None, pl.Float64).alias(name) for name in metrics))

    @cached_property
    def columns(self) -> Columns:
        return {name: self.frame[name].to_numpy() for name in METRICS}

    @cached_property
    def has_run(self) -> Mask:
        return self.frame["has_run"].to_numpy()

    def labels(self, matcher: ProfileMatcher) -> Labels:
        needs_texts = matcher.profiles.rules or matcher.profiles.learned
        texts = {field: self.frame[field].to_list() for field in TEXT_FIELDS if needs_texts}
        return np.where(self.has_run, matcher.labels(self.columns, texts, len(self)), UNMEASURED)


def _slim(runs: pl.DataFrame) -> pl.DataFrame:
    metrics = {name: trusted(metric.field).cast(pl.Float64) for name, metric in METRICS.items()}
    return runs.select(*_KEPT, has_run=_HAS_RUN, **metrics)


def load_jobs(sources: Sources, wanted: RunFilter) -> Jobs:
    seen: list[Run] = []

    def watched(frames: Iterator[pl.DataFrame]) -> Iterator[pl.DataFrame]:
        with progress_bar("Loading", None) as advance:
            for frame in frames:
                seen.extend(runs_in(frame.gather_every(1 + frame.height // _RUNS_SEEN_OF_A_FRAME)))
                advance(frame.height)
                yield frame

    with open_frames(sources, wanted) as frames:
        jobs = Jobs.of_frames(watched(frames))
    if not peaks_repeat_requests(seen):
        return jobs
    tell("this history's used memory only repeats the request, so peak memory counts as unknown")
    return jobs.without("peak_memory")


@dataclass(frozen=True, slots=True, kw_only=True)
class ProfileStats:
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
    members: list[ProfileStats]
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
            ProfileStats(
                profile=profile,
                jobs=sizes.get(label, 0),
                cpu_hours=hours.get(label, 0.0) if knows_hours else None,
                user_count=len(users.get(label, [])),
                users=users.get(label, [])[:_MAX_LISTED],
                partitions=partitions.get(label, [])[:_MAX_LISTED],
                modules=loaded.get(label, [])[:_MAX_LISTED],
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
