"""What every source of samples is given, and gives."""

import contextlib
import time
from collections.abc import Sequence
from dataclasses import dataclass, field

from jobfit.agent import cgroup
from jobfit.agent.kernel import read_file

# By the names of the daemon's samples. What cannot be measured is left out.
Readings = dict[str, float | list[float]]


@dataclass(eq=False)
class SampledJob:
    name: str  # Its id, or its slot.
    run_id: int
    cgroup: str | None  # Its folder, under cgroup v2.
    descendants: list[int] = field(default_factory=list)  # Of the processes that started it.
    members: list[int] = field(default_factory=list)  # Of its cgroup, which also has orphans.
    steps: frozenset[str] = frozenset()
    first_time: float = field(default_factory=time.time)

    def read_members(self) -> None:
        """Once for a sample, as it takes a while. Slurm's own processes are beside `user`."""
        if self.cgroup:
            folders = [f"{self.cgroup}/step_{step}/user" for step in self.steps] or [self.cgroup]
            self.members = [pid for folder in folders for pid in cgroup.pids(folder)]

    def pids(self) -> list[int]:
        return list({*self.descendants, *self.members})

    def read_each(self, name: str) -> list[bytes]:
        """That file under /proc, of each process that still lives."""
        texts = []
        for pid in self.pids():
            with contextlib.suppress(ProcessLookupError, FileNotFoundError):
                texts.append(read_file(f"/proc/{pid}/{name}"))
        return texts


class Source:
    """It has a thread of its own. If it hangs or raises, only its own readings are missing."""

    is_frequent = False  # It is read between samples too, for what a counter would not remember.

    def prepare(self, jobs: Sequence[SampledJob]) -> None:
        """Once before the jobs are read, for what is best asked about all of them together."""

    def read(self, job: SampledJob) -> Readings:
        """It may raise OSError, as a job can end at any moment."""
        raise NotImplementedError


@dataclass(slots=True)
class Counter:
    """Makes a counter of a sum over processes, which falls when one that nobody waits for ends."""

    total: float = 0
    _last: float = 0

    def add(self, now: float) -> float:
        self.total, self._last = self.total + max(0, now - self._last), now
        return self.total
