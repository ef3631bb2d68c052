"""The running jobs' samples, round by round, in memory and in the store."""

from collections.abc import Sequence

import polars as pl

from jobfit.features.running.tables import (
    TrackedJob,
    add_round,
    is_kept,
    pack,
    read_samples_of,
)
from jobfit.features.running.usage import JOB_SCHEMA, SAMPLE_SCHEMA, Usage, by_job
from jobfit.store.database import Store

_MIN_STEP_SECONDS = 0.01


class Rounds:
    def __init__(self, store: Store, cluster: str, open_ids: Sequence[int]) -> None:
        self._store = store
        self._cluster = cluster
        self._numbers, self._samples = read_samples_of(store, [cluster], open_ids)

    def samples_of(self, ids: Sequence[int]) -> pl.DataFrame:
        return self._samples.filter(pl.col("id").is_in(ids))

    def add(self, jobs: Sequence[TrackedJob], now: float, also_ids: Sequence[int] = ()) -> Usage:
        """`jobs` are sorted by id. Only their samples and those of `also_ids` stay, thinned with age."""
        number = self._numbers[-1] + 1 if self._numbers else 0
        ids = [each.watched.id for each in jobs]
        new = self._after_the_last(_frame(jobs, SAMPLE_SCHEMA, id=ids, round=[number] * len(jobs)))
        thinned = [earlier for earlier in self._numbers if not is_kept(earlier, number, len(jobs))]
        add_round(self._store, self._cluster, number, now, pack(new), thinned)
        self._numbers = [earlier for earlier in self._numbers if earlier not in thinned] + [number]
        keep = pl.col("id").is_in(pl.Series([*ids, *also_ids], dtype=pl.Int64).implode()) & ~pl.col(
            "round"
        ).is_in(thinned)
        # Only the list may hold the old samples, or `by_job` could not free them as it goes.
        frames, self._samples = [self._samples, new], new
        self._samples = by_job(frames, keep)
        groups = [each.watched.group for each in jobs]
        return Usage(_frame(jobs, JOB_SCHEMA, id=ids, group=groups, state=[None] * len(jobs)), self._samples)

    def _after_the_last(self, new: pl.DataFrame) -> pl.DataFrame:
        """A clock that is set back must not put samples out of order."""
        is_last = pl.col("id").ne_missing(pl.col("id").shift(-1))
        last = self._samples.select("id", before="elapsed_seconds").filter(is_last)
        elapsed = pl.max_horizontal("elapsed_seconds", pl.col("before") + _MIN_STEP_SECONDS)
        return new.join(last, "id", "left", maintain_order="left").with_columns(elapsed).drop("before")


def _frame(jobs: Sequence[TrackedJob], schema: pl.Schema, **given: Sequence[object]) -> pl.DataFrame:
    """A column that is not given is the samples' field of that name."""
    columns = {
        name: given[name] if name in given else [getattr(each.job, name) for each in jobs] for name in schema
    }
    return pl.DataFrame(columns, schema, strict=False)
