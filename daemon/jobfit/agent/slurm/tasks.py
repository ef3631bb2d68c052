"""What a job's processes carry themselves: `ulimit -m`, which Slurm sets to the booking."""

import contextlib
import os
import resource
import signal
from collections.abc import Callable

from jobfit.agent.kernel import (
    PTRACE_CONT,
    PTRACE_DETACH,
    PTRACE_SEIZE,
    WAIT_ALL,
    ptrace,
    read_file,
    read_process,
)

_OPTION_TRACE_EXEC, _EVENT_EXEC = 0x10, 4
_STOP_SIGNALS = (signal.SIGSTOP, signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU)
_MAX_ANCESTORS = 8
_CAP_SYS_RESOURCE = 24


def may_raise_limits() -> bool:
    """Root in a container often may not."""
    capabilities = read_file("/proc/self/status").partition(b"CapEff:")[2].split()[0]
    return bool(int(capabilities, 16) >> _CAP_SYS_RESOURCE & 1)


def raise_rss_limit(pid: int, wanted_bytes: Callable[[int], int]) -> None:
    """Linux ignores it, but programs such as Dask size themselves by it."""
    with contextlib.suppress(OSError):
        _, hard_bytes = resource.prlimit(pid, resource.RLIMIT_RSS)
        if 0 < hard_bytes < (size_bytes := wanted_bytes(hard_bytes)):
            resource.prlimit(pid, resource.RLIMIT_RSS, (size_bytes, size_bytes))


def task_of_prolog(pid: int) -> int | None:
    """The process that becomes the task once this TaskProlog has ended: a fork of slurmstepd."""
    task = None
    for _ in range(_MAX_ANCESTORS):
        process = read_process(pid)
        if (
            process.name == "slurmstepd"
            and process.parent
            and read_process(process.parent).name == process.name
        ):
            task = pid
        if process.parent <= 1:
            break
        pid = process.parent
    return task


class ExecTracer:
    """Slurm sets `ulimit -m` after the TaskProlog, so a task is caught once more, just as its program starts.

    The kernel lets go of a traced task if the agent dies. `resume` must be called on every SIGCHLD.
    """

    def __init__(self) -> None:
        self._at_exec: dict[int, Callable[[], None]] = {}

    def catch(self, pid: int, at_exec: Callable[[], None]) -> bool:
        is_caught = ptrace(PTRACE_SEIZE, pid, _OPTION_TRACE_EXEC)
        if is_caught:
            self._at_exec[pid] = at_exec
        return is_caught

    def resume(self) -> None:
        for pid in list(self._at_exec):
            try:
                waited, status = os.waitpid(pid, os.WNOHANG | WAIT_ALL)
            except ChildProcessError:
                waited, status = pid, 0
            if not waited:
                continue
            if not os.WIFSTOPPED(status):
                del self._at_exec[pid]
                continue
            event, signal_number = status >> 16, os.WSTOPSIG(status)
            if not event and signal_number not in _STOP_SIGNALS:
                ptrace(PTRACE_CONT, pid, signal_number)
                continue
            at_exec = self._at_exec.pop(pid)
            try:
                if event == _EVENT_EXEC:
                    at_exec()
            finally:
                ptrace(PTRACE_DETACH, pid, 0 if event else signal_number)
