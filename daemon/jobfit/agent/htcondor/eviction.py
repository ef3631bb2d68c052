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
from jobfit.agent.errors import AgentError
from jobfit.agent.htcondor import startd
from jobfit.agent.kernel import PTRACE_SEIZE, WAIT_ALL, ptrace
from jobfit.agent.outputs import STDERR, STDOUT, Outputs, first_process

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
        pid = first_process(cgroup.pids(self._folder), "condor_starter")
        if pid is None:
            self._kill_now()
            return
        outputs = Outputs(pid, STDOUT, STDERR)
        # One that a debugger is tracing has to live until it is vacated.
        is_traced = ptrace(PTRACE_SEIZE, pid)
        if is_traced:
            self._kill_now()
        await outputs.keep(*_SANDBOX_OUTPUTS)
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._vacate(pid, why, settings, advertised), _VACATE_SECONDS)
        self._kill_now()
        while is_traced and not _has_ended(pid):
            await asyncio.sleep(_PAUSE_SECONDS)
            self._kill_now()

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


def _has_ended(traced_pid: int) -> bool:
    """Once this is true, its parent has been told."""
    try:
        waited, status = os.waitpid(traced_pid, os.WNOHANG | WAIT_ALL)
    except ChildProcessError:
        return True
    return bool(waited) and not os.WIFSTOPPED(status)
