"""The daemon's zombie model: it notes how each job began, predicts from that, and learns from the outcome."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from jobfit.errors import JobfitError
from jobfit.features.running.acting import STOPPED
from jobfit.features.running.learning import (
    FEATURES,
    STOPPED_STATES,
    Learner,
    Outcomes,
    Rows,
    window_features,
)
from jobfit.features.running.tables import (
    WATCHED,
    TrackedJob,
    WatchedJob,
    latest_ended,
    read_zombie_model,
    write_zombie_model,
)
from jobfit.features.running.usage import UsageInParts
from jobfit.store.database import Store

_MAX_OUTCOMES = 200_000
# Past this many times `early_seconds`, a job whose start was missed is not looked at again.
_MAX_START_NOTE = 3


class _Outcome(NamedTuple):
    """The columns of a watched job that are learned from."""

    early: bytes
    group: str
    state: str
    flat_seconds: float | None
    flagged_time: float | None
    stop_result: str | None

    @property
    def is_zombie(self) -> bool:
        # Accounting shows a job that we held on Slurm as requeued.
        return self.flat_seconds is not None and (self.state in STOPPED_STATES or self.stop_result in STOPPED)


class Predictor:
    def __init__(self, store: Store, cluster: str) -> None:
        self._store = store
        self._cluster = cluster
        self._margins: dict[int, float] = {}
        self.learner = load_learner(store, cluster)

    def flagged_ids(self, jobs: Iterable[WatchedJob]) -> pl.Series:
        """Empty while the model is less precise than the rule."""
        if not (self.learner.model and self.learner.model_leads):
            return pl.Series(dtype=pl.Int64)
        if new := [job for job in jobs if job.early and job.id not in self._margins]:
            rows = _early_rows([job.early or b"" for job in new])
            margins = self.learner.model.margins(rows, np.array([job.group for job in new]))
            self._margins.update(zip((job.id for job in new), margins, strict=True))
        return pl.Series([job_id for job_id, margin in self._margins.items() if margin >= 0], dtype=pl.Int64)

    def forget(self, job_id: int) -> None:
        self._margins.pop(job_id, None)

    def learn(self, finished: Sequence[WatchedJob]) -> None:
        ended = [
            _Outcome(*(getattr(job, name) for name in _Outcome._fields)) for job in finished if job.early
        ]
        if not ended:
            return
        # A job that jobfit stopped would only prove jobfit right, so it is trained on and never scored.
        self.learner.note(_as_arrays([outcome for outcome in ended if not outcome.stop_result]))
        self.learner.zombies_since_training += sum(bool(outcome.stop_result) for outcome in ended)
        if self.learner.is_due:
            is_usable = (WATCHED.c.early.is_not(None), WATCHED.c.state.is_not(None))
            rows = latest_ended(self._store, self._cluster, _Outcome._fields, _MAX_OUTCOMES, *is_usable)
            self.learner.retrain(_as_arrays([_Outcome(*row) for row in rows]))
            self._margins = {}
        write_zombie_model(self._store, self._cluster, self.learner.as_text())


def load_learner(store: Store, cluster: str) -> Learner:
    """One that cannot be used starts afresh, and the rule goes on alone."""
    try:
        learner = Learner.of_text(read_zombie_model(store, cluster))
        if learner.model:
            learner.model.margins(np.zeros((1, len(FEATURES)), np.float32), np.array([""]))
    except (JobfitError, ValueError, TypeError, KeyError):
        return Learner()
    return learner


def note_starts(usage: UsageInParts, tracked: Mapping[int, TrackedJob], early_seconds: float) -> set[int]:
    """Keeps the features of the jobs that have just passed `early_seconds`, and gives their ids."""
    due = [
        job_id
        for job_id, each in tracked.items()
        if not each.watched.early and 1 <= each.job.elapsed_seconds / early_seconds < _MAX_START_NOTE
    ]
    if not due:
        return set()
    young = usage.only(pl.Series(due))
    rows, is_covered = window_features(young, early_seconds)
    ids = young.jobs["id"].filter(is_covered)
    for job_id, row in zip(ids, rows[is_covered], strict=True):
        tracked[job_id].watched.early = row.astype("<f4").tobytes()
    return set(ids)


def _early_rows(packed: Sequence[bytes]) -> Rows:
    return np.frombuffer(b"".join(packed), "<f4").reshape(-1, len(FEATURES))


def _as_arrays(outcomes: Sequence[_Outcome]) -> Outcomes:
    return Outcomes(
        _early_rows([outcome.early for outcome in outcomes]),
        np.array([outcome.group for outcome in outcomes], np.str_),
        np.array([outcome.is_zombie for outcome in outcomes], np.bool_),
        np.array([outcome.flagged_time is not None for outcome in outcomes], np.bool_),
    )
