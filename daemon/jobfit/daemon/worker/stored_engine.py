"""Keeps the engine's stored state: learns it from the history, and folds the journal into it."""

import logging
import threading
import time

from jobfit.daemon.children import BACKGROUND_NICENESS, run_in_child
from jobfit.errors import JobfitError
from jobfit.settings import Settings
from jobfit.store import journal
from jobfit.store.database import Store
from jobfit.store.marks import read_marks, write_marks
from jobfit.store.profiles import adopted_profiles
from jobfit.store.runs import latest_ended

log = logging.getLogger(__name__)

_SETTLING_SECONDS = 5
# More than a cluster ends in that time, and fewer than an import adds.
_MAX_RUNS_WHILE_SETTLED = 1000
# A first start decides from so many runs, while it learns from more.
_FIRST_RUNS = 5000
_UNLEARNED = "unlearned:"  # A mark, by cluster: the cursor of a snapshot that lacks older runs, or 0.
_BUSY_ENTRIES = 250  # From one check to the next.
_MAX_ENTRIES_WHILE_BUSY = 15_000


class StoredEngine:
    def __init__(self, store: Store, cluster: str) -> None:
        self._store = store
        self._cluster = cluster
        self._replacing = threading.Lock()
        self._journal_length = 0  # At the last check.

    def load_or_learn(self, settings: Settings) -> journal.StoredState:
        while (state := journal.load_state(self._store, self._cluster)) is None:
            snapshot, head, unlearned_up_to = run_in_child(0, _learn, settings, _FIRST_RUNS)
            if unlearned_up_to:
                log.info("starting from the latest %d runs; older ones are learned meanwhile", _FIRST_RUNS)
            write_marks(self._store, _UNLEARNED, {self._cluster: unlearned_up_to})
            journal.start_state(self._store, self._cluster, snapshot, head)
        return state

    def learn_older_runs(self, settings: Settings) -> bool:
        """True if the first snapshot lacked some. The journal stays, so no decision is forgotten."""
        with self._replacing:
            cursor = read_marks(self._store, _UNLEARNED).get(self._cluster)
            if not cursor:
                return False
            try:
                snapshot, head, _ = run_in_child(BACKGROUND_NICENESS, _learn, settings, None, cursor)
                journal.advance_state(self._store, self._cluster, 0, snapshot, head)
            finally:
                # Also if it failed, as for want of memory: trying for ever would leave the journal unfolded.
                write_marks(self._store, _UNLEARNED, {self._cluster: 0})
            return True

    def learn_afresh(self, settings: Settings) -> None:
        """Once an import has ended. The daemon goes on deciding with the engine that it has."""
        earlier, latest = None, self._last_run()
        while earlier is None or latest - earlier > _MAX_RUNS_WHILE_SETTLED:
            time.sleep(_SETTLING_SECONDS)
            earlier, latest = latest, self._last_run()
        snapshot, head, _ = run_in_child(BACKGROUND_NICENESS, _learn, settings)
        with self._replacing:
            write_marks(self._store, _UNLEARNED, {self._cluster: 0})
            journal.start_state(self._store, self._cluster, snapshot, head)

    def _last_run(self) -> int:
        return latest_ended(self._store, None, 1)[1]

    def forget(self) -> None:
        journal.drop_state(self._store, self._cluster)

    def checkpoint(self, max_entries: int) -> bool:
        """False if the state is gone or unsound, so that the engine must be learned afresh."""
        with self._replacing:
            return self._checkpoint(max_entries)

    def _checkpoint(self, max_entries: int) -> bool:
        length = journal.journal_length(self._store, self._cluster)
        if length is None:
            return False
        # A burst of submissions has better use for the CPU.
        is_busy, self._journal_length = length - self._journal_length > _BUSY_ENTRIES, length
        is_due = length >= (max(max_entries, _MAX_ENTRIES_WHILE_BUSY) if is_busy else max_entries)
        if is_due and (state := journal.load_state(self._store, self._cluster)):
            try:
                snapshot, head = run_in_child(BACKGROUND_NICENESS, _fold, state.snapshot, state.lines)
            except JobfitError:
                self.forget()
                return False
            journal.advance_state(self._store, self._cluster, state.last_line_id, snapshot, head)
        return True


# These import the models' libraries in the child alone, which keeps the worker small.


def _learn(settings: Settings, max_runs: int | None = None, cursor: int = 0) -> tuple[bytes, list[str], int]:
    """The snapshot, the head of its journal, and its cursor if `max_runs` left some runs out."""
    from jobfit.daemon.host import Resumed, stored_form
    from jobfit.replay.driver import learn_history

    wanted = settings.learning.history_runs
    limit = min(max_runs or wanted, wanted)
    with Store.open(settings.daemon.store, create=False) as store:
        runs, cursor = latest_ended(store, settings.daemon.cluster or None, limit, cursor)
        adopted = adopted_profiles(store, settings.daemon.cluster)
    engine = learn_history(runs, settings, adopted)
    if engine.state.predictor.trained_time is not None:  # Its clock stood at the history's last event.
        engine.state.predictor.trained_time = time.time()
    # A few of the runs that were read may have been rehearsals.
    is_partial = limit < wanted and len(runs) > 0.9 * limit
    return *stored_form(Resumed(engine, settings, cursor)), cursor if is_partial else 0


def _fold(snapshot: bytes, lines: list[str]) -> tuple[bytes, list[str]]:
    from jobfit.daemon.host import resume, stored_form

    return stored_form(resume(snapshot, lines))
