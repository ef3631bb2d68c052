"""Following a cluster's accounting in windows, with nothing lost and nothing doubled.

Records reach the database late, with their old end times, when the controller has had to queue them. So
the clock cannot say that a stretch of time is complete. A record can: the queue keeps its order, so all
that ended before the newest record has arrived. Each window therefore starts at the newest end seen.
Reading a run twice does no harm, because the store merges the two.
"""

import time
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass

from jobfit.core.records.run import Run
from jobfit.schedulers.interface import SchedulerError
from jobfit.schedulers.slurm.scheduler import Slurm
from jobfit.settings import Settings
from jobfit.settings.history import HistorySettings
from jobfit.store.database import Store
from jobfit.store.marks import read_marks, write_marks
from jobfit.store.run_writer import Added
from jobfit.store.runs import add_runs
from jobfit.units import DAY, HOUR, MINUTE

EndedRuns = Callable[[int, int], Iterable[Run]]

# The controller's threads do not queue records in quite the order of their end times.
_DISORDER_SECONDS = MINUTE
# Everything is read once more this much later, for what was added to a record after its end (as by
# Jobstats), and for jobs that ended while the controller's clock was behind.
_REREAD_AFTER_SECONDS = HOUR
_REREAD_EVERY_SECONDS = 10 * MINUTE
_REWIND_SECONDS = DAY
_MIN_WINDOW_SECONDS = 30
_MAX_EMPTY_WINDOWS = 200
_PAUSES_BEFORE_RETRIES_SECONDS = (1, 4)


@dataclass(slots=True)
class Position:
    first_time: int
    complete_time: int  # All that ended before this is in the store.
    read_time: int  # Between the two, nothing had arrived when we last looked.
    reread_time: int
    window_seconds: int


class Follower:
    """One reader's way through accounting, kept in the store under its name."""

    def __init__(self, store: Store, name: str, ended_runs: EndedRuns, window_hours: float) -> None:
        self._store = store
        self._prefix = f"{name}: "
        self._ended_runs = ended_runs
        self._max_window_seconds = int(window_hours * HOUR)
        self.added = Added()

    def resume(self) -> Position | None:
        marks = read_marks(self._store, self._prefix)
        return Position(**marks) if marks else None

    def begin(self, first_time: int, now: int) -> Position:
        first_time = max(first_time, DAY)  # The first day of 1970 reads as "never".
        reread_time = max(first_time, now - _REREAD_AFTER_SECONDS)
        return Position(first_time, first_time, first_time, reread_time, self._max_window_seconds)

    def read_window(self, position: Position, until_time: int) -> bool:
        """Advance the position by one window. Whether that held a run not looked at before."""
        window_seconds = min(position.window_seconds, self._max_window_seconds)
        start_time = max(
            position.complete_time - _DISORDER_SECONDS, min(position.first_time, position.complete_time)
        )
        end_time = min(position.read_time + window_seconds, until_time)
        try:
            runs = list(self._ended_runs(min(start_time, end_time), end_time))
        except SchedulerError:
            # It may have failed for its size, and would then fail for ever.
            position.window_seconds = max(window_seconds // 2, _MIN_WINDOW_SECONDS)
            self._save(position)
            raise
        self._add(runs)
        end_times = [run.end_time for run in runs if run.end_time is not None]
        # A record that is not whole yet must be in the next window too.
        awaited = [run.end_time for run in runs if run.end_time is not None and not run.has_ended]
        has_news = any(time > position.read_time for time in end_times)
        newest_time = max([position.complete_time, *end_times])
        position.complete_time = min([newest_time, *awaited, end_time])
        position.read_time = end_time
        position.window_seconds = min(2 * window_seconds, self._max_window_seconds)
        self._save(position)
        return has_news

    def reread(self, position: Position) -> None:
        due_time = position.read_time - _REREAD_AFTER_SECONDS
        if due_time - position.reread_time >= _REREAD_EVERY_SECONDS:
            end_time = min(due_time, position.reread_time + min(position.window_seconds, HOUR))
            self._add(self._ended_runs(position.reread_time, end_time))
            position.reread_time = end_time
            self._save(position)

    def _add(self, runs: Iterable[Run]) -> None:
        self.added.count(add_runs(self._store, (run for run in runs if run.has_ended)))

    def _save(self, position: Position) -> None:
        # After the runs, so that a crash between the two only means reading them again.
        write_marks(self._store, self._prefix, asdict(position))


def catch_up(store: Store, scheduler: Slurm, cluster: str, now: int, settings: Settings) -> int:
    """Read one window that holds news. Gives the time that accounting is read up to: `now` at best."""
    history = settings.history
    follower = Follower(store, f"following {cluster}", scheduler.ended_runs, history.window_hours)
    position = follower.resume() or follower.begin(now - int(history.first_read_days * DAY), now)
    if position.read_time > now + _DISORDER_SECONDS // 2:
        # The clock has gone back, at some time since the last call.
        position.complete_time = position.read_time = min(position.complete_time, now - _REWIND_SECONDS)
        position.reread_time = min(position.reread_time, now - _REREAD_AFTER_SECONDS)
    for _ in range(_MAX_EMPTY_WINDOWS):
        if follower.read_window(position, now) or position.read_time == now:
            break
    if position.read_time == now:
        follower.reread(position)
    return position.read_time


def import_span(
    store: Store,
    ended_runs: EndedRuns,
    cluster: str,
    span: tuple[int, int],
    settings: HistorySettings,
    *,
    again: bool = False,
    on_progress: Callable[[int], None] = lambda seconds: None,
) -> Added:
    """Reads years of accounting, gently. What an earlier call has read is skipped, unless `again`."""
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
