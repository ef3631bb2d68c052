"""Reading years of a cluster's accounting, gently, and from where an earlier try stopped."""

import time
from collections.abc import Callable

from jobfit.core.records.run import Run
from jobfit.schedulers.interface import SchedulerError
from jobfit.schedulers.slurm.follow import EndedRuns, Follower
from jobfit.settings.history import HistorySettings
from jobfit.store.database import Store
from jobfit.store.run_writer import Added

_PAUSES_BEFORE_RETRIES_SECONDS = (1, 4)


def backfill(
    store: Store,
    ended_runs: EndedRuns,
    cluster: str,
    span: tuple[int, int],
    settings: HistorySettings,
    *,
    again: bool = False,
    on_progress: Callable[[int], None] = lambda seconds: None,
) -> Added:
    """Read the runs that ended within the span. What an earlier call has read is skipped, unless `again`."""
    start_time, end_time = span
    call_seconds = 0.0

    def gently(window_start: int, window_end: int) -> list[Run]:
        """Rests as long as the last call took, so that the database is ours at most half of the time."""
        nonlocal call_seconds
        time.sleep(call_seconds)
        began = time.monotonic()
        runs = list(ended_runs(window_start, window_end))
        call_seconds = time.monotonic() - began
        return runs

    follower = Follower(store, f"importing {cluster}", gently, settings.window_hours)
    position = follower.resume()
    if again or position is None or not position.first_time <= start_time <= position.read_time <= end_time:
        position = follower.begin(start_time, end_time)
    shown_time = start_time
    pauses = list(_PAUSES_BEFORE_RETRIES_SECONDS)
    while True:
        try:
            follower.read_window(position, end_time)
        except SchedulerError as error:
            if not pauses:
                raise SchedulerError(
                    f"{error}; what was read is kept, and the same command goes on from there"
                ) from None
            time.sleep(pauses.pop(0))
            continue
        pauses = list(_PAUSES_BEFORE_RETRIES_SECONDS)
        on_progress(position.read_time - shown_time)
        shown_time = position.read_time
        if position.read_time >= end_time:
            return follower.added
