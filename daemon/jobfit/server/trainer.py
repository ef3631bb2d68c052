"""Retrains in another process, and hands the result to the engine."""

import threading
import time
from collections.abc import Callable

from jobfit.engine.training import Retrain, preload, train
from jobfit.events import Event, Trained
from jobfit.server.children import BACKGROUND_NICENESS, run_in_child
from jobfit.server.messages import TaskReport
from jobfit.server.tasks import attempt


class Trainer:
    def __init__(self, tell: Callable[[Event], object], report: Callable[[TaskReport], None]) -> None:
        self._tell = tell
        self._report = report
        self._busy = threading.Lock()

    def start(self, retrain: Retrain) -> None:
        # The engine asks again if it gets no answer.
        if self._busy.acquire(blocking=False):
            threading.Thread(target=self._run, args=(retrain,), daemon=True).start()

    def _run(self, retrain: Retrain) -> None:
        accepted = None

        def learn() -> None:
            nonlocal accepted
            if models := run_in_child(BACKGROUND_NICENESS, train, retrain):
                preload(models)
                accepted = models

        self._report(attempt("training", learn))
        self._busy.release()
        now = time.time()
        self._tell(Trained(now, now, accepted))
