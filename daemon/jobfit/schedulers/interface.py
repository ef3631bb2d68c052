"""What jobfit needs of a scheduler. A call that fails or times out raises SchedulerError.

A scheduler's folder subclasses `Scheduler`, and names the class in its `CAPABILITY`. Nothing else names it.
"""

import difflib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Literal, Protocol

from jobfit.core.records.queue import QueuedJob, Update
from jobfit.core.records.request import Trait
from jobfit.core.records.site import Site
from jobfit.errors import JobfitError
from jobfit.registry import capabilities, hooks, load, scheduler_names
from jobfit.settings import Settings
from jobfit.setup.check import Check
from jobfit.v1.fit_pb2 import FitRequest

if TYPE_CHECKING:
    from jobfit.formats.nodes import NodesByPartitions
    from jobfit.schedulers.tasks import TaskContext

    # `undo` and the process that answers Fit load neither SQLAlchemy nor polars.
    from jobfit.store.database import Store
    from jobfit.store.run_writer import Added

Stop = Literal["hold", "cancel"]
RunKey = tuple[str, str, int]  # Source, raw job id and start time.


class SchedulerError(JobfitError):
    pass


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
    qos: str | None = None
    name: str = ""
    comment: str | None = None
    decision_id: str | None = None
    traits: frozenset[Trait] = frozenset()
    cpus: int | None = None
    gpus: int = 0
    nodes: int = 1
    hosts: tuple[str, ...] = ()  # As their agents name them.
    slot: str | None = None  # Where an agent knows a job by that, and not by its id.
    submit_time: int | None = None  # Where a Run cannot be told without it.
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
    gpu_utilization: float | None = None  # 0 to 1, for each GPU.
    steps: int | None = None
    # Only agents measure the rest. Seconds, and bytes that were moved, count from the job's start.
    written_bytes: float | None = None  # A part of io_bytes.
    network_bytes: float | None = None
    cpu_stall_seconds: float | None = None
    memory_stall_seconds: float | None = None
    io_stall_seconds: float | None = None
    gpu_memory_bytes: float | None = None  # Of all its GPUs together.
    idle_gpus: float | None = None  # Since the sample before.
    spin_seconds: float | None = None  # For how long its CPUs have done nothing but wait, up to now.

    @property
    def key(self) -> RunKey:
        """A restart is another run."""
        return self.source, self.raw_job_id, self.start_time


# Gives jobs the samples that their nodes' agents have sent, and returns those that it had none for.
FromAgents = Callable[[Sequence[RunningJob]], list[RunningJob]]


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


class SamplingLimits(Protocol):
    @property
    def jobs_per_second(self) -> float: ...
    @property
    def stale_seconds(self) -> float: ...


class Sampler(Protocol):
    """Reads the use of running jobs, and stops those that hang."""

    may_be_stale: bool  # Its values lag, however quickly some have moved.

    def sweep(self, from_agents: FromAgents = list) -> Sweep:
        """Every running or suspended job."""
        ...

    def look_again(self, job: RunningJob, from_agents: FromAgents = list) -> RunningJob | None:
        """A new sample, or None if this run is over."""
        ...

    def stop(self, job: RunningJob, how: Stop) -> str | None:
        """None if it was done, else why not."""
        ...


@dataclass(frozen=True, slots=True)
class Trial:
    """Where `doctor` submits its jobs."""

    partition: str | None = None
    account: str | None = None
    qos: str | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class LiveImport:
    open_store: Callable[[], "Store"]  # Creates it, so call this once the scheduler has answered.
    span: tuple[int, int]
    cluster: str | None
    again: bool  # Also what an earlier import read.
    on_problem: Callable[[str, str], None]  # Takes the source and the cause.


@dataclass(frozen=True, slots=True)
class Role:
    is_admin: bool = False
    accounts: tuple[str, ...] = ()  # Those that the user coordinates, with the accounts below them.


@dataclass(frozen=True, slots=True)
class OverdrawnNode:
    name: str
    overdraft_bytes: int
    jobs_waiting: int  # For memory.
    is_closed: bool  # To new jobs.


class Scheduler(ABC):
    def __init__(self, settings: Settings) -> None:
        self.settings = settings

    @property
    def tag_field(self) -> str:
        """The job field in which a submit plugin is to write the tag. Empty where no plugin does."""
        return ""

    @property
    def submit_deadline_seconds(self) -> float:
        """How long that plugin waits for the daemon."""
        return 0

    @abstractmethod
    def start_tasks(self, context: "TaskContext") -> None:
        """In the daemon's worker: follow the site's configuration, its ended jobs and its queues."""

    @abstractmethod
    def queues(self) -> AbstractContextManager[Sequence[Queue]]:
        """For `undo`. It needs neither the daemon nor the store."""

    @abstractmethod
    def find_decision_id(self, job_id: str, partition: str | None) -> str | None:
        """For `explain`. None too if the scheduler does not answer."""

    @abstractmethod
    def site(self) -> Site: ...

    @abstractmethod
    def nodes(self, timeout_seconds: float) -> tuple[str, "NodesByPartitions"]:
        """For `replay`: the cluster's name, if it has one, and its nodes."""

    @abstractmethod
    def names(self, kind: str) -> set[str] | None:
        """Every partition, qos or account that it has. None where a job may name any."""

    @abstractmethod
    def steering_faults(self) -> list[str]:
        """What is wrong with the rules in profiles.steer and gpus.types."""

    @abstractmethod
    def checks(self, trial: Trial) -> list[Check]:
        """For `doctor`. A link that cannot be examined is a fault, and the others are still checked."""

    @abstractmethod
    def rehearse(self, trial: Trial, wait_seconds: float, tell: Callable[[str], None]) -> Check:
        """Runs a real job that outgrows its booking. `tell` is told what is waited for."""

    @abstractmethod
    def write_plugin(self, folder: Path, as_json: bool) -> None:
        """`jobfit plugin`: writes the files that the scheduler loads, and prints what is left to do."""

    @abstractmethod
    def import_history(self, wanted: LiveImport) -> "Added": ...

    @abstractmethod
    def sampler(self, settings: Callable[[], Settings], limits: Callable[[], SamplingLimits]) -> Sampler: ...

    def roles(self, user: str | None = None) -> dict[str, Role]:
        """Of one user, or of all. A user with no role may be left out."""
        return {}

    def overdrawn_nodes(self) -> list[OverdrawnNode] | None:
        """None where its agents do not say."""
        return None

    def is_batch_script(self, path: Path) -> bool:
        return False

    def script_request(
        self, path: Path | None, environment: Mapping[bytes, bytes], flags: Mapping[str, object]
    ) -> FitRequest | None:
        """A dry run with no user, from a script and the flags of `jobfit fit`. None if it has no scripts."""
        return None


def scheduler_of(settings: Settings, name: str | None = None) -> Scheduler:
    """The one named, else daemon.scheduler. Where that is none, commands use the default one."""
    name = name or settings.daemon.scheduler
    folder = f"schedulers.{scheduler_names()[0] if name == 'none' else name}"
    adapter = dict(capabilities()).get(folder)
    if not (adapter and adapter.scheduler):
        raise JobfitError(f"this build of jobfit has no support for {name}")
    scheduler: Scheduler = load(folder, adapter.scheduler)(settings)
    return scheduler


def script_request(
    settings: Settings, path: Path | None, environment: Mapping[bytes, bytes], flags: Mapping[str, object]
) -> FitRequest:
    """By the first scheduler that reads batch scripts."""
    for adapter in hooks(lambda each: each.scheduler):
        request: FitRequest | None = adapter(settings).script_request(path, environment, flags)
        if request is not None:
            return request
    raise JobfitError("this build of jobfit reads no batch scripts")


def is_batch_script(settings: Settings, path: Path) -> bool:
    return any(adapter(settings).is_batch_script(path) for adapter in hooks(lambda each: each.scheduler))


def check_steering(settings: Settings) -> Settings:
    """Gives the settings back, or raises."""
    is_checked = (settings.profiles.steer or settings.gpus.steered) and settings.daemon.scheduler != "none"
    if is_checked and (faults := scheduler_of(settings).steering_faults()):
        raise JobfitError("; ".join(faults))
    return settings


def unknown_names(settings: Settings) -> list[str]:
    """A fault for each partition, QOS or account in the configuration that the cluster does not have."""
    named, faults = list(_configured_names(settings)), []
    for kind in dict.fromkeys(kind for _, kind, _ in named) if settings.daemon.scheduler != "none" else ():
        with suppress(SchedulerError):  # That is a fault of its own, and other checks find it.
            if (real := scheduler_of(settings).names(kind)) is not None:
                fold = str if kind == "partition" else str.lower
                known = set(map(fold, real))
                faults += [
                    _no_such(key, kind, name, real)
                    for key, its_kind, name in named
                    if its_kind == kind and fold(name) not in known
                ]
    return faults


def _configured_names(settings: Settings) -> Iterator[tuple[str, str, str]]:
    """Each with its key and its kind."""
    for table, section in settings:
        for key, kind in section.cluster_names.items():
            yield from ((f"{table}.{key}", kind, name) for name in getattr(section, key))
    for profile, rule in settings.profiles.steer.items():
        if rule.partition:
            yield f"profiles.steer.{profile}", "partition", rule.partition


def _no_such(key: str, kind: str, name: str, real: set[str]) -> str:
    close = difflib.get_close_matches(name.lower(), real, n=1)
    hint = f" (it has {close[0]!r})" if close else ""
    return f"{key}: the cluster has no {'QOS' if kind == 'qos' else kind} {name!r}{hint}"
