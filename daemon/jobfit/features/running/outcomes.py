"""How sampled jobs ended, from accounting."""

from jobfit.core.records.run import Run, State
from jobfit.features.running.tables import WATCHED, Watched, find_watched, save_watched
from jobfit.store.database import Store
from jobfit.store.runs import RunFilter, find_runs
from jobfit.units import HOUR

_ACCOUNTING_WAIT_SECONDS = 6 * HOUR
_START_TOLERANCE_SECONDS = 2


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
