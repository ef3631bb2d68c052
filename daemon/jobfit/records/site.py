"""What a cluster's own configuration says. The defaults are a stock Slurm's, which a replay assumes."""

from dataclasses import dataclass, field

from jobfit.records.destination import Destination
from jobfit.records.request import Memory


@dataclass(frozen=True, slots=True, kw_only=True)
class Partition:
    """Cluster-wide values are folded in where the partition sets none."""

    default_memory: Memory | None = None
    defaults_to_memory_per_gpu: bool = False
    max_memory: Memory | None = None
    default_time_seconds: int | None = None
    max_time_seconds: int | None = None
    smallest_node_bytes: int | None = None
    largest_node_bytes: int | None = None
    largest_node_cpus: int | None = None
    exclusive: bool = False
    agent_fault: str | None = None  # Why some node of it would not let a job use its whole request.
    qos: str | None = None
    billing_per_cpu: float = 1.0
    billing_per_gib: float = 0.0
    billing_per_gpu: float = 0.0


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

    # A job cannot use more than it is given, so one that fails after a cut is rerun. So far only HTCondor.
    cuts_hard: bool = False
    requeues_by_default: bool = True
    federated: bool = False
    schedules_memory: bool = True
    kills_whole_step: bool = False
    time_min_is_soft: bool = False
    billing_is_max: bool = False  # A job is billed for its dearest resource, and not for their sum.

    # An operator's update exempts a job from memory limits, so jobs under one are never cut.
    memory_limited_qos: frozenset[str] = frozenset()
    memory_limited_accounts: frozenset[str] = frozenset()
    memory_limited_users: frozenset[str] = frozenset()
    # False where a job that names no QOS, and whose user has no default one, cannot land in a limited QOS.
    unnamed_qos_may_be_limited: bool = True
    # A time_min is checked against wall limits in place of the real limit, so it could get round them.
    shortest_wall_limit_seconds: int | None = None

    # Names the way in which peaks are measured. Peaks taken in two ways do not compare.
    peak_method: str = ""
    peaks_include_cache: bool = False
    # Why a cut job could not be rescued here, in plain words. Empty where it can.
    rescue_faults: tuple[str, ...] = ()
