"""Retrains in another process or on a Dask cluster, and hands the result to the engine."""

import logging
import threading
import time
from collections.abc import Callable

from jobfit.core.engine.training import Retrain, preload, train
from jobfit.core.events import Event, Trained
from jobfit.daemon.children import BACKGROUND_NICENESS, attempt, run_in_child
from jobfit.daemon.messages import TaskReport
from jobfit.errors import JobfitError
from jobfit.parallel import open_runner
from jobfit.settings.dask import DaskSettings

log = logging.getLogger(__name__)


class Trainer:
    def __init__(
        self,
        tell: Callable[[Event], object],
        report: Callable[[TaskReport], None],
        dask: Callable[[], DaskSettings],
    ) -> None:
        self._tell = tell
        self._report = report
        self._dask = dask
        self._busy = threading.Lock()

    def start(self, retrain: Retrain) -> None:
        # The engine asks again if it gets no answer.
        if self._busy.acquire(blocking=False):
            threading.Thread(target=self._run, args=(retrain,), daemon=True).start()

    def _run(self, retrain: Retrain) -> None:
        accepted = None

        def learn() -> None:
            nonlocal accepted
            if models := run_in_child(BACKGROUND_NICENESS, train_with, self._dask(), retrain):
                preload(models)
                accepted = models

        self._report(attempt("training", learn))
        self._busy.release()
        now = time.time()
        self._tell(Trained(now, now, accepted))


def train_with(dask: DaskSettings, retrain: Retrain) -> str | None:
    """A Dask cluster that fails must not leave the models to grow stale."""
    if dask.scheduler:
        try:
            with open_runner(dask.scheduler, dask.wait_seconds) as runner:
                return next(runner.map(_train, retrain, [None]))
        except JobfitError as error:
            log.warning("training on this machine instead: %s", error)
    return train(retrain)


def _train(retrain: Retrain, _: None) -> str | None:
    return train(retrain)
