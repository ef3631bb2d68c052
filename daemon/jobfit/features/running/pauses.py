"""The pauses that jobs have recovered from. The rule needs them after the samples are gone."""

from collections.abc import Iterable, Mapping
from operator import attrgetter

import polars as pl

from jobfit.features.running.rule import PAUSE_SCHEMA
from jobfit.features.running.tables import (
    TrackedJob,
    WatchedJob,
    latest_ended,
)
from jobfit.store.database import Store

_MAX_FINISHED = 50_000


class PauseHistory:
    """Of finished jobs."""

    def __init__(self, store: Store, cluster: str) -> None:
        rows = latest_ended(store, cluster, PAUSE_SCHEMA.names(), _MAX_FINISHED)
        self._finished = pl.DataFrame(list(map(tuple, rows)), PAUSE_SCHEMA, orient="row")

    def remember(self, finished: Iterable[WatchedJob]) -> None:
        self._finished = (
            self.including(finished).unique("id", keep="last", maintain_order=True).tail(_MAX_FINISHED)
        )

    def including(self, jobs: Iterable[WatchedJob]) -> pl.DataFrame:
        """Those of the finished jobs, and then of these."""
        rows = list(map(attrgetter(*PAUSE_SCHEMA), jobs))
        return pl.concat([self._finished, pl.DataFrame(rows, PAUSE_SCHEMA, orient="row")])


def note_pauses(assessed: pl.DataFrame, tracked: Mapping[int, TrackedJob], min_seconds: float) -> set[int]:
    """Gives the jobs with a new pause of over `min_seconds`, since only those are worth a write."""
    changed = set()
    for job_id, _, best_cores, still, trickle, gpu in assessed.select(PAUSE_SCHEMA.names()).iter_rows():
        job = tracked[job_id].watched
        is_longer_still = still > max(min_seconds, job.still_pause_seconds or 0)
        is_longer_gpu = gpu > max(min_seconds, job.gpu_pause_seconds or 0)
        if is_longer_still or is_longer_gpu or trickle > max(min_seconds, job.trickle_pause_seconds or 0):
            changed.add(job_id)
        job.best_cores, job.still_pause_seconds, job.trickle_pause_seconds = best_cores, still, trickle
        job.gpu_pause_seconds = gpu
    return changed
