"""Child processes. They are spawned, because gRPC's threads do not survive a fork."""

import contextlib
import logging
import multiprocessing
import os
import signal
import threading
from collections.abc import Callable
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from typing import Any, TypeVar, cast

from jobfit.errors import JobfitError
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
        raise ChildProcessError(f"the process for {function.__name__} died") from None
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
    threading.Thread(target=_die_with_parent, daemon=True).start()
    work(*arguments)
    os._exit(0)  # Without waiting for children or threads, which may hang on a dead service.


def _die_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        threading.Event().wait(_ORPHAN_GRACE_SECONDS)
        os._exit(1)
