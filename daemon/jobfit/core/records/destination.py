"""What a partition takes, as far as steering must know it."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class NodeKind:
    cpus: int
    memory_bytes: int
    features: frozenset[str]
    usable: int  # Those that are neither down, drained nor reserved.
    count: int  # All of them.


@dataclass(frozen=True, slots=True, kw_only=True)
class Destination:
    """A list of those allowed is None where all are."""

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
