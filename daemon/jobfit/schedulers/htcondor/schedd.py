"""One schedd. Every call times out, and one that fails raises SchedulerError."""

import contextlib
import importlib.util
import json
import os
import select
import subprocess
import sys
import threading
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

from jobfit.errors import JobfitError
from jobfit.extras import require
from jobfit.schedulers.htcondor.formats.classad import Ad
from jobfit.schedulers.htcondor.settings import HTCondorSettings
from jobfit.schedulers.interface import SchedulerError
from jobfit.units import MIB

_CHILD = Path(__file__).with_name("bindings_child.py")
_MAX_ERROR_LENGTH = 300
# Job ids such as 12.0, or a constraint.
Jobs = list[str] | str


class ScheddRefused(SchedulerError):
    """An error from the bindings. They do not say whether an edit was denied or matched nothing."""


class Schedd:
    """It makes one call at a time, so work that must not wait for other work needs a Schedd of its own."""

    def __init__(self, name: str, settings: HTCondorSettings) -> None:
        """An empty name means this host's."""
        self.label = name or "local"
        self._arguments = (name, settings.collector)
        self._timeout_seconds = settings.timeout_seconds
        self._name = name
        self._child: subprocess.Popen[bytes] | None = None
        self._calling = threading.Lock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def name(self) -> str:
        self._name = self._name or self._call("describe")["name"]
        return self._name

    def version(self) -> str:
        return str(self._call("describe")["version"])

    def parameters(self, names: Sequence[str]) -> dict[str, str]:
        """Its configuration, as it runs. What is not set is empty."""
        return dict(self._call("parameters", names))

    def users(self) -> list[str]:
        return list(self._call("users"))

    def query(self, constraint: str, projection: Sequence[str], limit: int = -1) -> list[Ad]:
        """The attributes that the projected ones refer to come along."""
        return [Ad.from_json(ad) for ad in self._call("query", constraint, projection, limit)]

    def slots(self, constraint: str, projection: Sequence[str]) -> list[Ad]:
        """From the pool's collector."""
        return [Ad.from_json(ad) for ad in self._call("slots", constraint, projection)]

    def history(self, constraint: str, projection: Sequence[str], limit: int, since: str) -> list[Ad]:
        """Newest first, down to the first ad for which `since` holds, which is left out."""
        return [Ad.from_json(ad) for ad in self._call("history", constraint, projection, limit, since)]

    def edit(self, jobs: Jobs, attribute: str, expression: str) -> int:
        """All or nothing: one id that is gone fails the call. A constraint makes it scan its whole queue."""
        return int(self._call("edit", jobs, attribute, expression))

    def act(self, action: str, jobs: Jobs, reason: str) -> int:
        """Hold, Release or Remove. Gives the number of jobs that it was done to."""
        return int(self._call("act", action, jobs, reason))

    def reschedule(self) -> None:
        self._call("reschedule")

    def submit(self, description: str) -> int:
        return int(self._call("submit", description))

    def close(self) -> None:
        """A later call starts afresh."""
        child, self._child = self._child, None
        if child:
            child.kill()
            with contextlib.suppress(OSError):
                child.communicate()

    def _call(self, method: str, *arguments: object) -> Any:
        with self._calling:
            try:
                answer = self._exchange(json.dumps([method, arguments, self._timeout_seconds]))
            except (OSError, EOFError) as error:
                self.close()
                raise SchedulerError(f"schedd {self.label}: {error}") from None
        if "error" in answer:
            raise ScheddRefused(f"schedd {self.label}: {answer['error'][:_MAX_ERROR_LENGTH]}")
        return answer["result"]

    def _exchange(self, question: str) -> Any:
        child = self._child = self._child or self._start()
        assert child.stdin and child.stdout
        child.stdin.write(f"{question}\n".encode())
        child.stdin.flush()
        deadline = time.monotonic() + self._timeout_seconds
        waiting = select.poll()
        waiting.register(child.stdout, select.POLLIN)
        pieces = [b""]
        while not pieces[-1].endswith(b"\n"):
            if not waiting.poll(max(0, deadline - time.monotonic()) * 1000):
                raise TimeoutError(f"no answer in {self._timeout_seconds:g} s")
            pieces.append(os.read(child.stdout.fileno(), MIB))
            if not pieces[-1]:
                raise EOFError("the process that calls it has ended")
        return json.loads(b"".join(pieces))

    def _start(self) -> "subprocess.Popen[bytes]":
        if importlib.util.find_spec("htcondor2") is None:
            try:
                require("htcondor2", "htcondor")
            except JobfitError as error:
                raise SchedulerError(str(error)) from None
        pipe = subprocess.PIPE
        argv = [sys.executable, "-P", str(_CHILD), *self._arguments]
        return subprocess.Popen(argv, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL)


def schedds_of(settings: HTCondorSettings) -> list[Schedd]:
    """None of them is called yet."""
    return [Schedd(name, settings) for name in dict.fromkeys(settings.schedds or [""])]


def release_of(version: str) -> tuple[int, ...]:
    return tuple(int(part) for part in version.split(".") if part.isdecimal())
