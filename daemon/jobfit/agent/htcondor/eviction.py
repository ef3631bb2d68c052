"""Evicting a job, so that HTCondor logs our reason and requeues it.

Only the startd can have it requeued, and on a node that is out of memory it may not answer for minutes.
So the job is killed first, and its end is kept from the starter until the startd has vacated it: the kernel
tells a traced process's parent of its death only once the tracer has waited for it.
If any of this fails, the starter finds a job that was killed as out of memory, and holds it.
"""

import asyncio
import contextlib
import logging
import os
from collections.abc import Callable, Mapping
from pathlib import Path

from jobfit.agent import cgroup
from jobfit.agent.commands import run_command
from jobfit.agent.errors import AgentError
from jobfit.agent.htcondor import startd
from jobfit.agent.kernel import PTRACE_SEIZE, WAIT_ALL, User, ptrace, read_process, user_of

log = logging.getLogger(__name__)

_VACATE_SECONDS = 120  # For the startd to take up an eviction. It takes one or two.
_NOTICE_SECONDS = 10  # For the starter to pass the reason on.
_PAUSE_SECONDS = 0.5
_SANDBOX_OUTPUTS = ("_condor_stdout", "_condor_stderr")


class Eviction:
    def __init__(self, name: str, folder: str, kill: Callable[[], None]) -> None:
        """`name` and `folder` are those of the job's cgroup."""
        self._name = name
        self._kill = kill
        self._folder = folder

    async def carry_out(self, why: str, settings: Mapping[str, str], advertised: dict[str, str]) -> None:
        """`advertised` has the reasons that the startd is shown, by its name for the run."""
        pid = _first_process(self._folder)
        if pid is None:
            self._kill_now()
            return
        outputs = _Outputs(pid)
        # One that a debugger is tracing has to live until it is vacated.
        is_traced = ptrace(PTRACE_SEIZE, pid)
        try:
            if is_traced:
                self._kill_now()
            await outputs.keep()
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._vacate(pid, why, settings, advertised), _VACATE_SECONDS)
            self._kill_now()
            while is_traced and not _has_ended(pid):
                await asyncio.sleep(_PAUSE_SECONDS)
                self._kill_now()
        except asyncio.CancelledError:
            if is_traced:
                _has_ended(pid)  # An agent that starts again in place would stay its tracer.
            raise

    async def _vacate(
        self, pid: int, why: str, settings: Mapping[str, str], advertised: dict[str, str]
    ) -> None:
        run = None
        try:
            while True:
                slot = await self._find_slot(settings)
                if not Path(f"/proc/{pid}").exists():
                    return  # It has ended by itself, and its slot may have another job by now.
                if slot and run and slot.state == "Preempting":
                    await asyncio.sleep(_NOTICE_SECONDS)
                    return
                if slot and slot.run and not run:
                    run = slot.run
                    advertised[run] = why
                await asyncio.sleep(_PAUSE_SECONDS)
        finally:
            advertised.pop(run or "", None)

    def _kill_now(self) -> None:
        with contextlib.suppress(OSError):
            self._kill()

    async def _find_slot(self, settings: Mapping[str, str]) -> startd.Slot | None:
        try:
            return startd.slot_of(self._name, await startd.read_slots(settings))
        except AgentError as error:
            log.warning("job %s: the startd has not been told of its eviction yet: %s", self._name, error)
            return None


class _Outputs:
    """A job's output and error files, which its next run would write over."""

    def __init__(self, pid: int) -> None:
        self._paths: set[str] = set()
        self._user, self._starter = User(0, 0, []), 0
        with contextlib.suppress(OSError):
            self._user, self._starter = user_of(pid), read_process(pid).parent
            self._paths = {os.readlink(f"/proc/{pid}/fd/{number}") for number in (1, 2)}  # noqa: PTH115

    async def keep(self) -> None:
        """With their owner's rights, and by the starter's view of the files, since ours is read-only."""
        script = '[ ! -f "$1" ] || [ ! -s "$1" ] || exec cp -- "$1" "$1.evicted"'
        for path in self._paths:
            if self._user.uid and path.startswith("/") and not path.endswith(_SANDBOX_OUTPUTS):
                copy = ("sh", "-c", script, "sh", f".{path}")
                try:
                    await run_command(copy, {"PATH": os.defpath}, self._user, f"/proc/{self._starter}/root")
                except AgentError as error:
                    log.warning("the output %r of an evicted job was not kept: %s", path, error)


def _first_process(folder: str) -> int | None:
    """The one that the starter waits for."""
    pids = set(cgroup.pids(folder))
    for pid in sorted(pids):
        with contextlib.suppress(OSError):
            parent = read_process(pid).parent
            if parent not in pids and read_process(parent).name == "condor_starter":
                return pid
    return None


def _has_ended(traced_pid: int) -> bool:
    """Once this is true, its parent has been told."""
    try:
        waited, status = os.waitpid(traced_pid, os.WNOHANG | WAIT_ALL)
    except ChildProcessError:
        return True
    return bool(waited) and not os.WIFSTOPPED(status)
