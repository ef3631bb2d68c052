"""What jobfit needs of a scheduler. A call that fails or times out raises SchedulerError.

          slurm/          htcondor/
Queue     Slurm           HTCondor           scheduler.py: change waiting jobs
Sampler   SlurmSampler    HTCondorSampler    sampling.py: watch running jobs, stop hung ones
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal, Protocol

from jobfit.core.records.decision import Decision
from jobfit.core.records.request import Memory, Trait
from jobfit.core.records.run import Run, State
from jobfit.core.records.site import Site
from jobfit.core.tag import Tag
from jobfit.errors import JobfitError

Stop = Literal["hold", "cancel"]
RunKey = tuple[str, str, int]  # Source, raw job id and start time.


class SchedulerError(JobfitError):
    pass


@dataclass(frozen=True, slots=True, kw_only=True)
class QueuedJob:
    """One record of the controller: a job, an array task, or an array's waiting remainder."""

    job_id: str  # In the form that an update must use to reach this record and no other.
    array_job_id: str | None
    tasks: int  # Array tasks in this record; 1 for a job.
    user: str
    state: State
    priority: int
    memory: Memory | None
    time_min_minutes: int
    tag_field: str  # The whole field, ours and others'.
    tag: Tag | None
    # As they stand now: a user may change each of them while the job waits.
    account: str | None = None
    qos: str | None = None
    partition: str | None = None  # Several are joined by commas.
    time_limit_minutes: int | None = None
    cpus: int | None = None
    nodes: int | None = None
    traits: frozenset[Trait] = frozenset()  # Those that the queue shows.
    cut_disk_bytes: int | None = None  # Our size of its disk, which is not in the tag.

    @property
    def bears_a_change(self) -> bool:
        return self.tag is not None and (self.tag.bears_a_change or self.cut_disk_bytes is not None)

    @property
    def memory_was_changed(self) -> bool:
        """Someone other than jobfit has set its memory since the tag was written."""
        return self.tag is not None and self.tag.held is not None and self.memory != self.tag.held

    @property
    def time_min_was_changed(self) -> bool:
        """Its time_min is not the one that jobfit set, so it is the user's or an admin's."""
        return self.tag is not None and self.time_min_minutes != self.tag.soft_limit_minutes


@dataclass(frozen=True, slots=True)
class Update:
    """Make a waiting job what the new tag says: its memory, its time_min and the tag itself.

    Memory or a time_min that someone else has set stands. Only a final tag is written over such memory.
    """

    job: QueuedJob
    tag: Tag
    disk_bytes: int | None = None  # None is what its user asked for.
    decision: Decision | None = None  # For a scheduler whose jobs show our estimates.


@dataclass(slots=True, kw_only=True)
class RunningJob:
    """One run, and one sample of it. A reading that the scheduler does not report is None."""

    source: str  # The cluster or schedd that told of it.
    raw_job_id: str  # Both ids are as its Run will have them.
    job: str
    start_time: int
    user: str
    account: str | None = None
    partition: str | None = None
    name: str = ""
    comment: str | None = None
    decision_id: str | None = None
    is_cut: bool = False  # Its limit was lowered by jobfit, which happens only on HTCondor.
    traits: frozenset[Trait] = frozenset()
    cpus: int | None = None
    gpus: int = 0
    nodes: int = 1
    memory_limit_bytes: int | None = None
    time_limit_seconds: float | None = None

    elapsed_seconds: float  # Since its start, with any time suspended.
    suspended: bool = False
    nodes_seen: int | None = None
    cpu_seconds: float | None = None
    memory_bytes: float | None = None
    swap_bytes: float | None = None
    disk_bytes: float | None = None
    io_bytes: float | None = None
    gpu_utilization: float | None = None
    steps: int | None = None

    @property
    def key(self) -> RunKey:
        """A restart is another run."""
        return self.source, self.raw_job_id, self.start_time


@dataclass(slots=True)
class Sweep:
    """One look at every running job."""

    jobs: list[RunningJob] = field(default_factory=list)
    unreachable: set[str] = field(default_factory=set)  # Sources whose jobs may well still run.
    faults: list[str] = field(default_factory=list)


class Queue(Protocol):
    """A Slurm controller's jobs, or a schedd's."""

    def queue(self) -> list[QueuedJob]:
        """At least every tagged job that has not ended."""
        ...

    def update(self, updates: Sequence[Update]) -> list[str | None]:
        """For each update, None if it was made, else why not. A refused update changes nothing."""
        ...


class Scheduler(Queue, Protocol):
    """With a database of ended runs, which can be asked by time. HTCondor's is read by position instead."""

    def site(self) -> Site: ...

    def ended_runs(self, start_time: int, end_time: int) -> Iterator[Run]: ...


class Sampler(Protocol):
    """Reads the use of running jobs, and stops those that hang."""

    may_be_stale: bool  # Its values lag, however quickly some have moved.

    def sweep(self) -> Sweep:
        """Every running or suspended job."""
        ...

    def look_again(self, job: RunningJob) -> RunningJob | None:
        """A new sample, or None if this run is over."""
        ...

    def stop(self, job: RunningJob, how: Stop) -> str | None:
        """None if it was done, else why not."""
        ...
