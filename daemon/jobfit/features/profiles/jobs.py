"""Finished jobs as columns: a million take about 300 MiB."""

from collections.abc import Iterable
from functools import cached_property
from typing import Self

import numpy as np
import polars as pl

from jobfit.arrays import Mask
from jobfit.core.profile.expressions import Columns
from jobfit.core.profile.job_metrics import METRICS
from jobfit.core.profile.match import TEXT_FIELDS, UNMEASURED, Labels, ProfileMatcher
from jobfit.core.records.run import Run
from jobfit.formats.run_frame import HAS_ENDED, frame_of_rows, frames_of, trusted

_c = pl.col
_KEPT = ("cluster", "job_id", "raw_job_id", "user", "comment", "state", "submit_time", *TEXT_FIELDS)
# As match.has_run.
_HAS_RUN = HAS_ENDED & (
    _c("start_time").is_not_null()
    | pl.any_horizontal(_c("elapsed_seconds", "cpu_seconds", "energy_joules").fill_null(0) != 0)
)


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
