"""Keeps one child process running for as long as it is wanted: the worker, or a feature's process."""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass

from jobfit.daemon import messages
from jobfit.daemon.children import Link, attempt, spawn
from jobfit.settings import Settings

_MIN_PAUSE_SECONDS = 0.5
_MAX_PAUSE_SECONDS = 30
_HEALTHY_AFTER_SECONDS = 60


@dataclass(frozen=True, slots=True)
class Exit:
    code: int | None
    error: str | None  # It could not be started, or a message of its could not be handled.


class Supervisor:
    """The child runs `main(connection, settings)`. The callbacks are called in the supervisor's thread."""

    def __init__(
        self,
        main: Callable[..., None],
        on_message: Callable[[messages.FromChild], None],
        on_disconnect: Callable[[], None],
        on_exit: Callable[[Exit], None],
    ) -> None:
        self.was_healthy = False  # Set this to have a child that ends replaced without a long pause.
        self._main = main
        self._on_message = on_message
        self._on_disconnect = on_disconnect
        self._on_exit = on_exit
        self._changed = threading.Condition()
        self._settings: Settings | None = None
        self._link: Link[messages.ToChild, messages.FromChild] | None = None
        self._is_idle = threading.Event()
        self._is_idle.set()
        self._exit_code: int | None = None
        threading.Thread(target=self._supervise, daemon=True).start()

    def configure(self, settings: Settings | None) -> None:
        """Starts the child, or gives it new settings. None stops it."""
        with self._changed:
            self._settings = settings
            self.send_now(settings or messages.Stop())
            self._changed.notify()

    def send(self, message: messages.ToChild) -> None:
        """With no child, it goes nowhere."""
        if link := self._link:
            link.send(message)

    def send_now(self, message: messages.ToChild) -> None:
        if link := self._link:
            link.send_now(message)

    @property
    def backlog(self) -> int:
        link = self._link
        return link.backlog if link else 0

    def wait_until_stopped(self, deadline: float) -> None:
        self._is_idle.wait(max(0, deadline - time.monotonic()))

    def _supervise(self) -> None:
        pause_seconds = 0.0
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._settings is not None)
            self.was_healthy, self._exit_code = False, None
            report = attempt("supervision", self._run_child)
            self._on_exit(Exit(self._exit_code, report.error))
            self._is_idle.set()
            # A fault that lasts, such as a database that is down, must not keep a core busy.
            is_sound = self.was_healthy or report.duration_seconds > _HEALTHY_AFTER_SECONDS
            pause_seconds = _MIN_PAUSE_SECONDS if is_sound else min(2 * pause_seconds + 1, _MAX_PAUSE_SECONDS)
            with self._changed:
                self._changed.wait(pause_seconds)

    def _run_child(self) -> None:
        with self._changed:
            if self._settings is None:
                return
            self._is_idle.clear()
            process, connection = spawn(self._main, self._settings)
            self._link = link = Link[messages.ToChild, messages.FromChild](connection)
        try:
            for message in link.receive():
                self._on_message(message)
        finally:
            self._link = None
            self._on_disconnect()
            link.finish(1)
            connection.close()
            process.join()
            self._exit_code = process.exitcode
