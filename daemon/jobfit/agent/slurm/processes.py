"""Jobs on a node where Slurm sets no limit. There is nothing to raise, so they are only guarded.

A job is the descendants of its slurmstepds. It waits by SIGSTOP, and is evicted by SIGKILL.
"""

import contextlib
import os
import re
import signal
import time
from collections import defaultdict
from pathlib import Path

from jobfit.agent.jobs import Job
from jobfit.agent.kernel import read_file, read_process

_PAGE_BYTES = os.sysconf("SC_PAGE_SIZE")
_STEP_NAMES = {"4294967291": "batch", "4294967292": "extern"}
# A slurmstepd that has no socket in our spool after this long serves another slurmd.
_STARTING_SECONDS = 30


class Processes:
    is_held_by_kernel = False

    def __init__(self, node: str, spool: Path, stopped_jobs: set[str]) -> None:
        self._socket = re.compile(rf"(\d+) {re.escape(f'{spool}/{node}')}_(\d+)\.(\d+)\S*$", re.MULTILINE)
        # The job and step of every process, or None. It is kept, so that one that is orphaned is not lost.
        self._steps: dict[int, tuple[str, str] | None] = {}
        self._stepds: dict[int, tuple[str, str]] = {}
        self._starting: dict[int, float] = {}
        self._pids: dict[str, dict[str, list[int]]] = {}
        self._run_ids: dict[str, int] = {}
        self._stopped: dict[str, set[int]] = {name: set() for name in stopped_jobs}

    def find_jobs(self) -> dict[str, int]:
        alive = {int(name) for name in os.listdir("/proc") if name.isdecimal()}  # noqa: PTH208
        if alive != self._steps.keys() or self._starting:
            self._sort_out(alive)
        return self._run_ids

    def _sort_out(self, alive: set[int]) -> None:
        now = time.monotonic()
        for pid in self._steps.keys() - alive:
            del self._steps[pid]
            self._stepds.pop(pid, None)
        new = {}
        for pid in alive - self._steps.keys():
            with contextlib.suppress(OSError, ValueError):
                new[pid] = read_process(pid)
        stepds = {pid for pid, process in new.items() if process.name == "slurmstepd"}
        self._starting = {pid: since for pid, since in self._starting.items() if pid in alive}
        self._starting |= {pid: now for pid in stepds if new[pid].parent not in {*stepds, *self._stepds}}
        self._identify_stepds(now)

        def step_of(pid: int) -> tuple[str, str] | None:
            while pid in new and pid not in self._stepds:
                pid = new[pid].parent
            return self._stepds.get(pid) or self._steps.get(pid)

        self._steps |= {pid: step_of(pid) for pid in new} | self._stepds
        pids: defaultdict[str, dict[str, list[int]]] = defaultdict(dict)
        for pid, found in self._steps.items():
            if found and pid not in self._stepds:
                pids[found[0]].setdefault(found[1], []).append(pid)
        self._pids = pids
        # A run keeps its id while its steps come and go.
        lowest = {job: pid for pid, (job, _) in sorted(self._stepds.items(), reverse=True)}
        self._run_ids = {job: self._run_ids.get(job, pid) for job, pid in lowest.items()}

    def _identify_stepds(self, now: float) -> None:
        """By the socket that it holds in slurmd's spool. Anybody can give a process the name."""
        if not self._starting:
            return
        listed = self._socket.findall(Path("/proc/net/unix").read_text(errors="replace"))
        sockets = {f"socket:[{inode}]": (job, _STEP_NAMES.get(step, step)) for inode, job, step in listed}
        unowned = set(sockets.values()) - set(self._stepds.values())
        # A task waits for this, so the newest come first, and no more are read than there are steps.
        for pid, since in reversed(list(self._starting.items())):
            if unowned and (step := _step_of_socket(pid, sockets)):
                self._stepds[pid] = step
                unowned.discard(step)
            if pid in self._stepds or now - since > _STARTING_SECONDS:
                del self._starting[pid]

    def locate(self, pid: int) -> tuple[str, str] | None:
        self.find_jobs()
        return self._steps.get(pid)

    def has_batch_step(self, job: Job) -> bool:
        return (job.name, "batch") in self._stepds.values()

    def read_allocations(self, job: Job) -> None:
        """Only the controller knows them."""

    def apply(self, job: Job) -> bool:
        if job.is_waiting:
            # Each is stopped only once, so that Slurm can wake a job to cancel it.
            stopped = self._stopped.setdefault(job.name, set())
            self._signal(self._all_pids(job) - stopped, signal.SIGSTOP)
            stopped |= self._all_pids(job)
        else:
            self._wake(job)
        return True

    def used_bytes(self, job: Job) -> int:
        pages = 0
        for pid in self._all_pids(job):
            try:
                _, resident, shared, _ = read_file(f"/proc/{pid}/statm").split(b" ", 3)
            except (OSError, ValueError):
                continue
            pages += int(resident) - int(shared)
        return pages * _PAGE_BYTES

    def pids(self, job: Job) -> dict[str, list[int]]:
        return self.pids_by_step(job.name)

    def pids_by_step(self, name: str) -> dict[str, list[int]]:
        return self._pids.get(name, {})

    def was_killed_by_kernel(self, job: Job) -> bool:
        return False

    def kill(self, job: Job) -> None:
        # All are stopped first, so that no script sees its child die and carries on.
        for signal_number in (signal.SIGSTOP, signal.SIGKILL):
            self.find_jobs()
            self._signal(self._all_pids(job), signal_number)

    def forget(self, job: Job) -> None:
        """It may still run: a restarted agent takes a job whose first step has ended for a new one."""
        self._wake(job)

    def _wake(self, job: Job) -> None:
        if self._stopped.pop(job.name, None) is not None:
            self._signal(self._all_pids(job), signal.SIGCONT)

    def _all_pids(self, job: Job) -> set[int]:
        return {pid for pids in self.pids(job).values() for pid in pids}

    def _signal(self, pids: set[int], signal_number: int) -> None:
        for pid in pids:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal_number)


def _step_of_socket(pid: int, steps: dict[str, tuple[str, str]]) -> tuple[str, str] | None:
    with contextlib.suppress(OSError), os.scandir(f"/proc/{pid}/fd") as descriptors:
        for descriptor in descriptors:
            with contextlib.suppress(FileNotFoundError, KeyError):
                return steps[os.readlink(descriptor)]  # noqa: PTH115
    return None
