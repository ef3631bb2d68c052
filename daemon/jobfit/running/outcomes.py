"""What became of sampled jobs, and the zombie model that the daemon learns from it."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from jobfit.errors import JobfitError
from jobfit.records.run import Run, State
from jobfit.running.learning import FEATURES, STOPPED_STATES, Learner, Outcomes, Rows
from jobfit.store.database import Store
from jobfit.store.runs import RunFilter, find_runs
from jobfit.store.watched import (
    WATCHED,
    Watched,
    find_watched,
    latest_ended,
    read_zombie_model,
    save_watched,
    write_zombie_model,
)
from jobfit.units import HOUR

_ACCOUNTING_WAIT_SECONDS = 6 * HOUR
_START_TOLERANCE_SECONDS = 2
_MOST_OUTCOMES = 200_000
_OUTCOME_FIELDS = ("early", "group", "state", "flat_seconds", "flagged_time")


def early_rows(packed: Sequence[bytes]) -> Rows:
    return np.frombuffer(b"".join(packed), "<f4").reshape(-1, len(FEATURES))


def load_learner(store: Store, cluster: str) -> Learner:
    """One that cannot be used starts afresh, and the rule goes on alone."""
    try:
        learner = Learner.of_text(read_zombie_model(store, cluster))
        if learner.model:
            learner.model.margins(np.zeros((1, len(FEATURES)), np.float32), np.array([""]))
    except (JobfitError, ValueError, TypeError, KeyError):
        return Learner()
    return learner


def settle(store: Store, cluster: str, now: float) -> list[Watched]:
    """Jobs that have left the queue take their final state from accounting. Gives those that did."""
    is_recent = WATCHED.c.end_time > now - _ACCOUNTING_WAIT_SECONDS
    waiting = find_watched(store, [cluster], is_recent, WATCHED.c.state.is_(None))
    if not waiting:
        return []
    runs: dict[tuple[str, str | None], list[Run]] = {}
    for run in find_runs(store, RunFilter(job_ids=tuple({job.raw_job_id for job in waiting}))):
        if run.has_ended and run.state and run.start_time:
            runs.setdefault((run.raw_job_id, run.user), []).append(run)
    settled = []
    for job in waiting:
        for run in runs.get((job.raw_job_id, job.user), []):
            if abs((run.start_time or 0) - job.start_time) <= _START_TOLERANCE_SECONDS:
                job.state = str(run.state)
        if job.state == State.COMPLETED and job.flat_seconds:
            # It came back from that pause, so its siblings may.
            job.still_pause_seconds = max(job.still_pause_seconds or 0, job.flat_seconds)
            job.trickle_pause_seconds = max(job.trickle_pause_seconds or 0, job.flat_seconds)
        if job.state:
            settled.append(job)
    save_watched(store, settled, now)
    return settled


def learn(store: Store, cluster: str, learner: Learner, settled: Sequence[Watched]) -> None:
    # A job that jobfit stopped would only prove jobfit right, so it is trained on and never scored.
    fresh = [
        [getattr(job, name) for name in _OUTCOME_FIELDS]
        for job in settled
        if job.early and not job.stop_result
    ]
    stopped = sum(bool(job.early and job.stop_result) for job in settled)
    if not fresh and not stopped:
        return
    learner.note(_outcomes(fresh))
    learner.zombies_since_training += stopped
    if learner.is_due:
        is_usable = (WATCHED.c.early.is_not(None), WATCHED.c.state.is_not(None))
        learner.retrain(_outcomes(latest_ended(store, cluster, _OUTCOME_FIELDS, _MOST_OUTCOMES, *is_usable)))
    write_zombie_model(store, cluster, learner.as_text())


def _outcomes(rows: Sequence[Sequence[Any]]) -> Outcomes:
    early, groups, states, flat_seconds, flagged_times = zip(*rows, strict=True) if rows else [()] * 5
    return Outcomes(
        early_rows(early),
        np.array(groups, np.str_),
        np.array(
            [s in STOPPED_STATES and flat is not None for s, flat in zip(states, flat_seconds, strict=True)],
            np.bool_,
        ),
        np.array([time is not None for time in flagged_times], np.bool_),
    )
