"""What a cluster's own configuration says. The defaults are a stock Slurm's, which a replay assumes."""

from dataclasses import dataclass, field
from typing import Protocol

from jobfit.core.records.request import Memory

# Such as {"MaxTRES mem": bytes, "MaxTRESMins mem": bytes times minutes, "MaxTRES billing": units}.
JobLimits = dict[str, int]


@dataclass(frozen=True, slots=True, kw_only=True)
class Partition:
    """Cluster-wide values are folded in where the partition sets none."""

    default_memory: Memory | None = None
    defaults_to_memory_per_gpu: bool = False
    defaults_to_cpus_per_gpu: bool = False
    max_memory: Memory | None = None
    default_time_seconds: int | None = None
    max_time_seconds: int | None = None
    smallest_node_bytes: int | None = None
    largest_node_bytes: int | None = None
    largest_node_cpus: int | None = None
    threads_per_core: int = 1  # The most of any node.
    exclusive: bool = False
    agent_fault: str | None = None  # Why some node of it would not let a job use its whole request.
    qos: str | None = None
    billing_per_cpu: float = 1.0
    billing_per_gib: float = 0.0
    billing_per_gpu: float = 0.0


@dataclass(frozen=True, slots=True)
class NodeKind:
    cpus: int
    memory_bytes: int
    features: frozenset[str]
    usable: int  # Those that are neither down, drained nor reserved.
    count: int  # All of them.
    gres: tuple[tuple[str, int], ...] = ()  # Each one's GPUs by type, as "gpu:a100", and its "shard".


@dataclass(frozen=True, slots=True, kw_only=True)
class Destination:
    """What a partition takes, as steering must know it. A list of those allowed is None where all are."""

    nodes: tuple[NodeKind, ...] = ()
    closed: str | None = None  # Why no job may be sent here, in plain words.
    users: frozenset[str] | None = None
    accounts: frozenset[str] | None = None
    denied_accounts: frozenset[str] = frozenset()
    qos: frozenset[str] | None = None
    denied_qos: frozenset[str] = frozenset()
    # Their associations differ from one partition to the next, and with them what they may run.
    bound_users: frozenset[str] = frozenset()
    least_nodes: int = 0
    most_nodes: int | None = None
    most_cpus_per_node: int | None = None
    is_preemptible: bool = False


@dataclass(frozen=True, slots=True)
class Reservation:
    start_time: int
    end_time: int


@dataclass(frozen=True, slots=True, kw_only=True)
class Site:
    cluster: str = ""
    version: str = ""
    partitions: dict[str, Partition] = field(default_factory=dict)
    destinations: dict[str, Destination] = field(default_factory=dict)  # By partition.
    default_partition: str | None = None
    reservations: tuple[Reservation, ...] = ()

    federated: bool = False
    schedules_memory: bool = True
    time_min_is_soft: bool = False
    billing_is_max: bool = False  # A job is billed for its dearest resource, and not for their sum.

    # Each QOS, account and user's association that limits memory. One with only aggregate limits has {}.
    qos_limits: dict[str, JobLimits] = field(default_factory=dict)
    account_limits: dict[str, JobLimits] = field(default_factory=dict)
    user_limits: dict[str, dict[str, JobLimits]] = field(default_factory=dict)  # By user, then account.
    # What a job may get that names no QOS, and whose user has no default one.
    fallback_qos: frozenset[str] = frozenset()
    # A time_min is checked against wall limits in place of the real limit, so it could get round them.
    shortest_wall_limit_seconds: int | None = None

    # Names the way in which peaks are measured. Peaks taken in two ways do not compare.
    peak_method: str = ""
    peaks_include_cache: bool = False
    # Why no job here could be sure of its whole request, in plain words. Empty where all is well.
    promise_faults: tuple[str, ...] = ()


STOCK_SITE = Site()


class Placed(Protocol):
    """A request, or a job as it stands in the queue."""

    @property
    def partition(self) -> str | None: ...


def partition_names(job: Placed, site: Site) -> list[str]:
    """Those in which the job may start. There are none on a site without partitions."""
    return (job.partition or site.default_partition or "").split(",") if site.partitions else []


def partitions_of(job: Placed, site: Site) -> list[Partition | None]:
    """None stands for a name that the site does not have."""
    return [site.partitions.get(name) for name in partition_names(job, site)]
