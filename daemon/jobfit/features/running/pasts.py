"""The pauses that jobs came back from, which the rule needs after their samples are thinned or gone."""

from collections.abc import Iterable, Mapping

import polars as pl

from jobfit.features.running.rule import PAST_SCHEMA
from jobfit.features.running.tables import Watched, latest_ended
from jobfit.features.running.tracked import Tracked
from jobfit.store.database import Store

_MOST_FINISHED = 50_000


class Pasts:
    def __init__(self, store: Store, cluster: str) -> None:
        rows = latest_ended(store, cluster, PAST_SCHEMA.names(), _MOST_FINISHED)
        self._finished = pl.DataFrame(list(map(tuple, rows)), PAST_SCHEMA, orient="row")

    def remember(self, finished: Iterable[Watched]) -> None:
        self._finished = (
            self.including(finished).unique("id", keep="last", maintain_order=True).tail(_MOST_FINISHED)
        )

    def including(self, jobs: Iterable[Watched]) -> pl.DataFrame:
        """Those of the finished jobs, and then of these."""
        rows = [
            (job.id, job.group, job.best_cores, job.still_pause_seconds, job.trickle_pause_seconds)
            for job in jobs
        ]
        return pl.concat([self._finished, pl.DataFrame(rows, PAST_SCHEMA, orient="row")])


def note_pasts(judged: pl.DataFrame, tracked: Mapping[int, Tracked], least_seconds: float) -> set[int]:
    """Gives the jobs with a new pause of over `least_seconds`, since only those are worth a write."""
    changed = set()
    for job_id, _, best_cores, still, trickle in judged.select(PAST_SCHEMA.names()).iter_rows():
        job = tracked[job_id].watched
        is_longer_still = still > max(least_seconds, job.still_pause_seconds or 0)
        if is_longer_still or trickle > max(least_seconds, job.trickle_pause_seconds or 0):
            changed.add(job_id)
        job.best_cores, job.still_pause_seconds, job.trickle_pause_seconds = best_cores, still, trickle
    return changed
