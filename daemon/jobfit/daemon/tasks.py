"""Background work. Each task has a thread, so one that hangs holds up no other."""

import logging
import threading
import time
from collections.abc import Callable
from typing import Self

from jobfit.daemon.messages import TaskReport
from jobfit.errors import JobfitError

log = logging.getLogger(__name__)


def attempt(name: str, work: Callable[[], object]) -> TaskReport:
    started = time.monotonic()
    error = None
    try:
        work()
    except (JobfitError, OSError) as failure:
        error = str(failure)
    except Exception as failure:  # A bug in one task must not take the others with it.
        log.exception("%s failed", name)
        error = f"internal error: {failure!r}"
    return TaskReport(name, time.time(), time.monotonic() - started, error)


class PeriodicTask:
    def __init__(
        self,
        name: str,
        work: Callable[[], object],
        interval_seconds: Callable[[], float],
        report: Callable[[TaskReport], None],
    ) -> None:
        self._wake = threading.Event()
        self._name = name
        self._work = work
        self._interval_seconds = interval_seconds
        self._report = report

    def start(self) -> Self:
        threading.Thread(target=self._repeat, name=self._name, daemon=True).start()
        return self

    def wake(self) -> None:
        self._wake.set()

    def _repeat(self) -> None:
        while True:
            self._wake.clear()
            self._report(attempt(self._name, self._work))
            self._wake.wait(self._interval_seconds())
