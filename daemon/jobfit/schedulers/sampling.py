"""What watching running jobs needs of a scheduler. A call that fails raises SchedulerError."""

from dataclasses import dataclass, field
from typing import Literal, Protocol

from jobfit.records.request import Trait

Stop = Literal["hold", "cancel"]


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
    is_cut: bool = False  # By jobfit.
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
    def key(self) -> tuple[str, str, int]:
        """A restart is another run."""
        return self.source, self.raw_job_id, self.start_time


@dataclass(slots=True)
class Sweep:
    jobs: list[RunningJob] = field(default_factory=list)
    unreachable: set[str] = field(default_factory=set)  # Sources whose jobs may well still run.
    faults: list[str] = field(default_factory=list)


class Sampler(Protocol):
    may_be_stale: bool

    def sweep(self) -> Sweep:
        """Every running or suspended job."""
        ...

    def look_again(self, job: RunningJob) -> RunningJob | None:
        """A new sample, or None if this run is over."""
        ...

    def stop(self, job: RunningJob, how: Stop) -> str | None:
        """None if it was done, else why not."""
        ...
