"""A run: one attempt of one job or array task, as accounting saw it."""

from dataclasses import dataclass
from enum import StrEnum

from jobfit.core.records.request import MemoryKind
from jobfit.core.tag import REHEARSAL_ID, REHEARSAL_NAME


class State(StrEnum):
    PENDING = "pending"
    RUNNING = "running"
    SUSPENDED = "suspended"
    COMPLETED = "completed"
    CANCELLED = "cancelled"
    FAILED = "failed"
    TIMEOUT = "timeout"
    OUT_OF_MEMORY = "out_of_memory"
    NODE_FAIL = "node_fail"
    BOOT_FAIL = "boot_fail"
    PREEMPTED = "preempted"
    DEADLINE = "deadline"
    REQUEUED = "requeued"
    RESIZING = "resizing"
    REVOKED = "revoked"


UNFINISHED_STATES = frozenset({State.PENDING, State.RUNNING, State.SUSPENDED})
FAILED_STATES = frozenset({State.FAILED, State.TIMEOUT, State.OUT_OF_MEMORY})


class PeakKind(StrEnum):
    MEASURED = "measured"
    UPPER_BOUND = "upper_bound"
    LOWER_BOUND = "lower_bound"  # The job ran out of memory, or only some of its tasks were counted.


@dataclass(slots=True, kw_only=True)
class Run:
    """Keyed by cluster, raw job id and submit time. Not frozen only because frozen is slow to build."""

    cluster: str = ""  # Empty where the source names none.
    raw_job_id: str
    submit_time: int | None = None
    job_id: str  # As people write it: 60, 60_1, 70+0.
    array_job_id: str | None = None
    attempt: int | None = None  # 0 for the first.

    user: str | None = None
    account: str | None = None
    partition: str | None = None
    qos: str | None = None
    name: str | None = None
    comment: str | None = None
    tag: str | None = None  # Ours alone, cut out of its field.

    state: State | None = None
    exit_code: int | None = None
    exit_signal: int | None = None
    start_time: int | None = None
    end_time: int | None = None
    elapsed_seconds: int | None = None
    resized_seconds: int | None = None  # Of those, after its last resize. Its sizes are its first ones.
    time_limit_seconds: int | None = None

    nodes: int | None = None
    cpus: int | None = None
    tasks: int | None = None
    gpus: int | None = None
    billing: float | None = None
    # The whole job's, as the scheduler held it. For a booked job, the user's own request is in the tag.
    requested_memory_bytes: int | None = None
    memory_kind: MemoryKind | None = None

    peak_memory_bytes: int | None = None
    peak_node_memory_bytes: int | None = None  # The heaviest node's.
    peak_kind: PeakKind | None = None
    peak_node_kind: PeakKind | None = None
    page_cache_bytes: int | None = (
        None  # At its most. Known where an agent has measured the peaks without it.
    )
    mean_memory_bytes: int | None = None  # The heaviest step's AveRSS, times its tasks.
    cpu_seconds: float | None = None
    disk_read_bytes: int | None = None
    disk_write_bytes: int | None = None
    energy_joules: float | None = None
    gpu_utilization: float | None = None  # 0 to 1, for each GPU.
    peak_gpu_memory_bytes: int | None = None  # Of all its GPUs together.

    # HTCondor alone records these.
    provisioned_memory_bytes: int | None = None  # What its slot had, which may be more than was requested.
    requested_disk_bytes: int | None = None  # The user's own request.
    peak_disk_bytes: int | None = None

    # Names of fields that hold an impossible value: shown, and never learned from.
    doubted: frozenset[str] = frozenset()

    @property
    def has_ended(self) -> bool:
        return self.end_time is not None if self.state is None else self.state not in UNFINISHED_STATES

    @property
    def has_started(self) -> bool:
        return self.start_time is not None or bool(self.elapsed_seconds)

    @property
    def hit_memory_limit(self) -> bool:
        return self.state is State.OUT_OF_MEMORY or PeakKind.LOWER_BOUND in (
            self.peak_kind,
            self.peak_node_kind,
        )

    @property
    def is_from_pool(self) -> bool:
        """A pool has several queues, which use the same job ids. So its raw ids are QUEUE#ID."""
        return "#" in self.raw_job_id

    @property
    def is_rehearsal(self) -> bool:
        """One of `jobfit doctor`'s own jobs. A dump may have no column for the tag."""
        return REHEARSAL_ID in self.tag if self.tag else self.name == REHEARSAL_NAME

    @property
    def trusted_elapsed_seconds(self) -> int | None:
        return None if "elapsed_seconds" in self.doubted else self.elapsed_seconds

    @property
    def trusted_peak_memory_bytes(self) -> int | None:
        return None if "peak_memory_bytes" in self.doubted else self.peak_memory_bytes

    @property
    def trusted_cpu_seconds(self) -> float | None:
        return None if "cpu_seconds" in self.doubted else self.cpu_seconds

    @property
    def trusted_energy_joules(self) -> float | None:
        return None if "energy_joules" in self.doubted else self.energy_joules
