"""The jobs that keep their full request. Each rule has a name that `explain` prints."""

import math
from collections.abc import Iterator

from jobfit.core.policy.limits import limit_exemption, partition_names
from jobfit.core.records.decision import Reason
from jobfit.core.records.request import Memory, MemoryKind, Request, Trait
from jobfit.core.records.site import Partition, Site
from jobfit.settings.policy import PolicySettings


def _named_after_traits(texts: dict[Trait, str]) -> dict[Trait, Reason]:
    return {trait: Reason(trait.value, text) for trait, text in texts.items()}


_ALWAYS = _named_after_traits(
    {
        Trait.OPTED_OUT: "its user opted out",
        # A person is working in it.
        Trait.INTERACTIVE: "it is an interactive job",
        Trait.NOTEBOOK: "it looks like a notebook or desktop",
        # It could not be given its request back, or be sure of it on every node.
        Trait.SCRONTAB: "a scrontab job cannot be changed once it is queued",
        Trait.FEDERATED: "a federated job may run on another cluster's nodes",
        Trait.HETEROGENEOUS: "it is a heterogeneous job",
        Trait.OLD_PLUGIN: "the submit plugin is too old to pass its request on (run `jobfit plugin`)",
        Trait.UNWATCHED: "its schedd is not set up for bookings (`jobfit doctor` says why)",
        # The booking would change something else.
        Trait.MEMORY_PER_GPU: "its memory is set per GPU",
        # There is nothing to gain.
        Trait.EXCLUSIVE: "it has its nodes to itself",
    }
)

_WHOLE_NODE = Reason("whole_node", "it takes whole nodes")
_MAX_MEMORY_PER_CPU = Reason("max_memory_per_cpu", "under MaxMemPerCPU, less memory would mean fewer CPUs")
_INVALID_REQUEST = Reason("invalid_request", "its request cannot be met as it stands")


def exemptions(request: Request, site: Site, settings: PolicySettings) -> tuple[Reason, ...]:
    traits = request.traits
    if site.federated:
        traits |= {Trait.FEDERATED}
    if settings.book_notebooks:
        traits -= {Trait.NOTEBOOK}
    found = [_ALWAYS[trait] for trait in sorted(traits) if trait in _ALWAYS]
    found += _partition_exemptions(request, site)
    if _INVALID_REQUEST not in found and (limit := limit_exemption(request, site)):
        found.append(limit)
    return tuple(dict.fromkeys(found))


def _partition_exemptions(request: Request, site: Site) -> Iterator[Reason]:
    memory = request.memory
    if memory is None or not site.schedules_memory:
        if Trait.MEMORY_PER_GPU not in request.traits:
            yield _WHOLE_NODE
        return
    # The least that one node must give it.
    node_cpus = request.cpus / (max(request.tasks, request.nodes) if request.may_spread else request.nodes)
    node_bytes = memory.unit_bytes * (node_cpus if memory.kind is MemoryKind.PER_CPU else 1)
    for name in partition_names(request, site):
        partition = site.partitions.get(name)
        if partition is None or _exceeds_node(node_bytes, partition) or _lacks_nodes(request, site, name):
            yield _INVALID_REQUEST
        elif partition.exclusive or node_cpus >= (partition.largest_node_cpus or math.inf):
            yield _WHOLE_NODE
        elif _above(partition.max_memory, MemoryKind.PER_CPU, node_bytes / node_cpus):
            yield _MAX_MEMORY_PER_CPU


def _exceeds_node(node_bytes: float, partition: Partition) -> bool:
    too_large = partition.largest_node_bytes is not None and node_bytes > partition.largest_node_bytes
    return too_large or _above(partition.max_memory, MemoryKind.PER_NODE, node_bytes)


def _lacks_nodes(request: Request, site: Site, partition_name: str) -> bool:
    """The partition's nodes together could not hold the request, so Slurm would refuse it."""
    memory, destination = request.memory, site.destinations.get(partition_name)
    if memory is None or destination is None or not destination.nodes:
        return False
    if memory.kind is MemoryKind.PER_NODE:
        large = [kind for kind in destination.nodes if kind.memory_bytes >= memory.unit_bytes]
        nodes, cpus = sum(kind.count for kind in large), sum(kind.count * kind.cpus for kind in large)
        return nodes < request.nodes or cpus < request.cpus
    return request.cpus > sum(
        kind.count * min(kind.cpus, kind.memory_bytes // memory.unit_bytes) for kind in destination.nodes
    )


def _above(limit: Memory | None, kind: MemoryKind, unit_bytes: float) -> bool:
    return limit is not None and limit.kind is kind and unit_bytes > limit.unit_bytes
