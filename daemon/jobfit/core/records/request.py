"""A request: all that is known of a job at submit, with the cluster's defaults filled in."""

from dataclasses import dataclass
from enum import StrEnum


class MemoryKind(StrEnum):
    PER_NODE = "per_node"
    PER_CPU = "per_cpu"


@dataclass(frozen=True, slots=True)
class Memory:
    """Memory in the form in which a job asks for it. A resize keeps the kind."""

    kind: MemoryKind
    unit_bytes: int

    def job_bytes(self, nodes: int, cpus: int) -> int:
        return self.unit_bytes * (nodes if self.kind is MemoryKind.PER_NODE else cpus)

    def node_bytes(self, node_cpus: float) -> float:
        return self.unit_bytes * (node_cpus if self.kind is MemoryKind.PER_CPU else 1)


class Trait(StrEnum):
    """A fact about a job that the policy cares about. Scripts are reduced to these, and never kept."""

    INTERACTIVE = "interactive"
    DEADLINE = "deadline"
    RESERVATION = "reservation"
    SCRONTAB = "scrontab"
    FEDERATED = "federated"
    HETEROGENEOUS = "heterogeneous"
    NOTEBOOK = "notebook"
    PILOT = "pilot"
    SUBMITS_JOBS = "submits_jobs"
    WORKFLOW = "workflow"
    MEMORY_PER_GPU = "memory_per_gpu"
    READS_LIMIT = "reads_limit"  # It goes by the size of its slot, which would be its booking.
    EXCLUSIVE = "exclusive"
    OWN_TIME_MIN = "own_time_min"
    OWN_PARTITION = "own_partition"
    OWN_PLACEMENT = "own_placement"  # It names nodes, features or hardware, or has a rank of its own.
    ANY_GPU = "any_gpu"  # It asks for one GPU of no type, and the plugin could name one.
    ANY_SHARD = "any_shard"  # Shards could stand in for that GPU too.
    UNWATCHED = "unwatched"  # Its schedd could not keep the promise, or would not tell how it ended.
    OPTED_OUT = "opted_out"
    OLD_PLUGIN = "old_plugin"  # Its environment does not carry its request to the node.
    SEES_SOFT_LIMIT = "sees_soft_limit"  # It would take one for its real time limit.
    UNKNOWN = "unknown"  # In a decision that another release stored.

    @classmethod
    def _missing_(cls, value: object) -> "Trait":
        return cls.UNKNOWN


@dataclass(slots=True, kw_only=True)
class Request:
    user: str
    account: str | None = None
    partition: str | None = None  # Several are joined by commas.
    qos: str | None = None
    name: str = ""
    comment: str | None = None

    nodes: int = 1  # The least that it may get.
    max_nodes: int | None = None  # Only where it may get more.
    cpus: int = 1  # The whole job's.
    tasks: int = 1
    gpus: int = 0
    gpu_type: str | None = None  # As its user named it.
    memory: Memory | None = None  # None where the job gets whole nodes, or nothing says.
    disk_bytes: int | None = None  # Scratch space, where the scheduler allots it.
    time_limit_seconds: int | None = None
    array_tasks: int | None = None  # None where the job is no array.
    array_throttle: int | None = None

    script_digest: str | None = None
    arguments_digest: str | None = None  # Of what its script is given, numbers included.
    modules: tuple[str, ...] = ()  # Loaded at submit.
    script_modules: tuple[str, ...] = ()  # Those that its script says it will load.
    traits: frozenset[Trait] = frozenset()

    @property
    def may_spread(self) -> bool:
        return self.max_nodes is not None

    @property
    def min_node_cpus(self) -> float:
        """The least that one node must give it."""
        return self.cpus / (max(self.tasks, self.nodes) if self.may_spread else self.nodes)

    @property
    def memory_bytes(self) -> int | None:
        return self.memory.job_bytes(self.nodes, self.cpus) if self.memory else None
