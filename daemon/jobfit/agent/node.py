"""The jobs on this node. Each scheduler has a subclass, which is all that the guard knows of it."""

import asyncio
import contextlib
import logging
import time
from abc import ABC, abstractmethod
from collections.abc import Coroutine
from dataclasses import dataclass
from pathlib import Path

from jobfit.agent.jobs import Enforcer, Job, JobFiles
from jobfit.agent.kernel import MAX_OOM_SCORE, node_memory

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True, kw_only=True)
class SamplingConfig:
    server: str = ""  # With none, nothing is sampled.
    sample_seconds: float = 60
    cluster: str = ""
    daemon_uid: int = 0
    munge_socket: Path = Path("/run/munge/munge.socket.2")


@dataclass(frozen=True, slots=True, kw_only=True)
class AgentConfig:
    node: str
    folder: Path
    max_wait_seconds: int
    heartbeat_seconds: int
    sampling: SamplingConfig

    def path(self, suffix: str) -> Path:
        return self.folder / f"{self.node}.{suffix}"


class Node(ABC):
    enforcer: Enforcer

    def __init__(self, config: AgentConfig) -> None:
        self.config = config
        self.memory_bytes, _ = node_memory()
        self.files = JobFiles(config.path("jobs"))
        self.jobs = self.files.load()
        self.oom_scores: dict[str, int] = {}  # Where the guard has set another than the resting one.
        self.write_failed = False
        self._background: set[asyncio.Task[None]] = set()

    @property
    @abstractmethod
    def scheduled_bytes(self) -> int:
        """The memory that the scheduler hands out."""

    @abstractmethod
    def job_started(self, job: Job) -> None: ...

    @abstractmethod
    def adjust_processes(self, job: Job) -> None:
        """Gives the job's processes its `oom_score`."""

    @abstractmethod
    def job_checked(self, job: Job) -> None:
        """Called at each look, for each booked job that runs on."""

    @abstractmethod
    async def evict(self, job: Job, why: str) -> None:
        """Tells the scheduler and the user, and ends the job, which is all but stopped already."""

    def spawn(self, work: Coroutine[None, None, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        self._background.add(task)
        task.add_done_callback(self._background.discard)
        return task

    def find_jobs(self) -> None:
        found = self.enforcer.find_jobs()
        for job in [job for name, job in self.jobs.items() if found.get(name) != job.run_id]:
            self.forget(job)
        for name in found.keys() - self.jobs.keys():
            job = self.jobs[name] = Job(name=name, run_id=found[name], start_time=time.monotonic())
            self.job_started(job)

    def running_jobs(self) -> list[Job]:
        """Those in the files that are still there. For use outside the running agent."""
        found = self.enforcer.find_jobs()
        return [job for name, job in self.jobs.items() if found.get(name) == job.run_id]

    def forget(self, job: Job) -> None:
        del self.jobs[job.name]
        self.oom_scores.pop(job.name, None)
        self.files.remove(job.name)
        self.enforcer.forget(job)

    def apply(self, job: Job) -> bool:
        try:
            is_settled = self.enforcer.apply(job)
        except OSError as error:
            if self.enforcer.find_jobs().get(job.name) != job.run_id:
                log.info("job %s: its cgroup has gone", job.name)
            elif not isinstance(error, FileNotFoundError):
                log.error("job %s: cannot set its limits: %s", job.name, error)
                self.write_failed = True
            return False
        self.write_failed = False
        return is_settled

    def oom_score(self, job: Job) -> int:
        """The kernel adds this share of the node to a process's size, and so ranks by overdraft."""
        resting = max(0, round(MAX_OOM_SCORE * (1 - job.booked_bytes / self.memory_bytes)))
        return self.oom_scores.get(job.name, resting)

    def release(self) -> None:
        """Lets every job use its whole request, since no agent guards the node any more."""
        running = self.running_jobs()
        for job in self.jobs.values():
            if job not in running:
                self.enforcer.forget(job)
            elif job.is_evicted:
                with contextlib.suppress(OSError):
                    self.enforcer.kill(job)
            else:
                job.allowance_bytes, job.unconfirmed_bytes, job.is_waiting = None, None, False
                self.apply(job)
                self.files.save(job)
