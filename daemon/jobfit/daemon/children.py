"""Child processes: starting them, keeping them running, the pipes to them, and their background tasks.

Children are spawned, because gRPC's threads do not survive a fork.
"""

import contextlib
import faulthandler
import logging
import multiprocessing
import os
import signal
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from typing import Any, Generic, Self, TypeVar, cast

from jobfit.daemon import messages
from jobfit.daemon.messages import TaskReport
from jobfit.errors import JobfitError
from jobfit.settings import Settings
from jobfit.units import printable

Result = TypeVar("Result")

# Behind slurmctld and the daemon, yet not starved on a busy machine.
BACKGROUND_NICENESS = 10

_CONTEXT = multiprocessing.get_context("spawn")
# Time for an orphan to store what it was last sent.
_ORPHAN_GRACE_SECONDS = 2


class _OneLine(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        return printable(super().formatMessage(record))


def start_logging() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_OneLine("%(asctime)s %(levelname)s %(message)s"))
    logging.basicConfig(level=logging.INFO, handlers=[handler])


def spawn(work: Callable[..., None], *arguments: object) -> tuple[BaseProcess, "Connection[Any, Any]"]:
    """Run `work(connection, *arguments)` in a child that never outlives us for long."""
    ours, theirs = _CONTEXT.Pipe()
    process = _CONTEXT.Process(target=_child_main, args=(work, theirs, *arguments))
    process.start()
    theirs.close()
    return process, ours


def run_in_child(niceness: int, function: Callable[..., Result], *arguments: object) -> Result:
    """For heavy work: it takes no time from this interpreter, and its memory is given back."""
    process, connection = spawn(_answer, niceness, function, *arguments)
    try:
        error, result = connection.recv()
    except (EOFError, OSError):
        process.join()
        code = process.exitcode or 0
        how = signal.strsignal(-code) if code < 0 else f"exit code {code}"
        raise ChildProcessError(f"the process for {function.__name__} died: {how}") from None
    finally:
        connection.close()
        process.join()
    if error:
        raise JobfitError(error)
    return cast(Result, result)


def _answer(
    connection: "Connection[Any, Any]", niceness: int, function: Callable[..., object], *arguments: object
) -> None:
    os.nice(niceness)
    with contextlib.suppress(BrokenPipeError):  # Whoever asked has stopped.
        try:
            connection.send((None, function(*arguments)))
        except JobfitError as error:
            connection.send((str(error), None))


def _child_main(work: Callable[..., None], *arguments: object) -> None:
    # A terminal or systemd signals the whole group. The daemon alone decides when its children stop.
    # A handler, unlike SIG_IGN, is not inherited by the commands that a child runs.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: None)
    start_logging()
    faulthandler.enable()  # So that the log says where a library crashed.
    threading.Thread(target=_die_with_parent, daemon=True).start()
    work(*arguments)
    os._exit(0)  # Without waiting for children or threads, which may hang on a dead service.


def _die_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        threading.Event().wait(_ORPHAN_GRACE_SECONDS)
        os._exit(1)


Outgoing = TypeVar("Outgoing")
Incoming = TypeVar("Incoming")

# Pickling holds the interpreter, so batches are small enough not to delay a Fit call.
_BATCH = 20
_FLUSH_SECONDS = 0.2


class Link(Generic[Outgoing, Incoming]):
    """One end of the pipe between the daemon and a child. Sending never blocks."""

    def __init__(self, connection: "Connection[Any, Any]") -> None:
        self._connection = connection
        self._outbox: deque[Outgoing] = deque()
        self._wake = threading.Event()
        self._closing = False
        self._sender = threading.Thread(target=self._send_batches, daemon=True)
        self._sender.start()

    def send(self, message: Outgoing) -> None:
        """Queues it for the next batch. A sender that could flood the other end watches `backlog`."""
        self._outbox.append(message)

    def send_now(self, message: Outgoing) -> None:
        self.send(message)
        self.flush()

    def flush(self) -> None:
        self._wake.set()

    @property
    def backlog(self) -> int:
        return len(self._outbox)

    def receive(self) -> Iterator[Incoming]:
        """Messages until the other end goes."""
        while True:
            try:
                batch = self._connection.recv()
            except (EOFError, OSError):
                return
            yield from batch

    def finish(self, timeout_seconds: float) -> None:
        """Send what is queued, and no more."""
        self._closing = True
        self._wake.set()
        self._sender.join(timeout_seconds)

    def _send_batches(self) -> None:
        while self._outbox or not self._closing:
            if not self._outbox:
                self._wake.wait(_FLUSH_SECONDS)
                self._wake.clear()
            batch = [self._outbox.popleft() for _ in range(min(_BATCH, len(self._outbox)))]
            try:
                if batch:
                    self._connection.send(batch)
            except OSError:
                return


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
    """Each has a thread, so one that hangs holds up no other."""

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


_MIN_PAUSE_SECONDS = 0.5
_MAX_PAUSE_SECONDS = 30
_HEALTHY_AFTER_SECONDS = 60


@dataclass(frozen=True, slots=True)
class Exit:
    code: int | None
    error: str | None  # It could not be started, or a message of its could not be handled.


class Supervisor:
    """Keeps one child running for as long as it is wanted: the worker, or a feature's process.

    The child runs `main(connection, settings)`. The callbacks are called in the supervisor's thread.
    """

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
