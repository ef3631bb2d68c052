"""Keeps the engine's stored state: learns it from the history, and folds the journal into it."""

import threading
import time

from jobfit.daemon.children import BACKGROUND_NICENESS, run_in_child
from jobfit.errors import JobfitError
from jobfit.settings import Settings
from jobfit.store import journal
from jobfit.store.database import Store
from jobfit.store.profiles import adopted_profiles
from jobfit.store.runs import latest_ended

_SETTLING_SECONDS = 5
# More than a cluster ends in that time, and fewer than an import adds.
_MAX_RUNS_WHILE_SETTLED = 1000


class StoredEngine:
    def __init__(self, store: Store, cluster: str) -> None:
        self._store = store
        self._cluster = cluster
        self._replacing = threading.Lock()

    def load_or_learn(self, settings: Settings) -> journal.StoredState:
        while (state := journal.load_state(self._store, self._cluster)) is None:
            snapshot, head = run_in_child(0, _learn, settings)
            journal.start_state(self._store, self._cluster, snapshot, head)
        return state

    def learn_afresh(self, settings: Settings) -> None:
        """Once an import has ended. The daemon goes on deciding with the engine that it has."""
        earlier, latest = None, self._last_run()
        while earlier is None or latest - earlier > _MAX_RUNS_WHILE_SETTLED:
            time.sleep(_SETTLING_SECONDS)
            earlier, latest = latest, self._last_run()
        snapshot, head = run_in_child(BACKGROUND_NICENESS, _learn, settings)
        with self._replacing:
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
        if length >= max_entries and (state := journal.load_state(self._store, self._cluster)):
            try:
                snapshot, head = run_in_child(BACKGROUND_NICENESS, _fold, state.snapshot, state.lines)
            except JobfitError:
                self.forget()
                return False
            journal.advance_state(self._store, self._cluster, state, snapshot, head)
        return True


# These import the models' libraries in the child alone, which keeps the worker small.


def _learn(settings: Settings) -> tuple[bytes, list[str]]:
    from jobfit.daemon.host import Resumed, stored_form
    from jobfit.replay.driver import learn_history

    with Store.open(settings.daemon.store, create=False) as store:
        runs, cursor = latest_ended(store, settings.daemon.cluster or None, settings.learning.history_runs)
        adopted = adopted_profiles(store, settings.daemon.cluster)
    engine = learn_history(runs, settings, adopted)
    if engine.state.predictor.trained_time is not None:  # Its clock stood at the history's last event.
        engine.state.predictor.trained_time = time.time()
    return stored_form(Resumed(engine, settings, cursor))


def _fold(snapshot: bytes, lines: list[str]) -> tuple[bytes, list[str]]:
    from jobfit.daemon.host import resume, stored_form

    return stored_form(resume(snapshot, lines))
