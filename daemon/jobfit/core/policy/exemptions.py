"""The jobs that keep their full request, and those that get no soft time limit.

Each exemption has a name, which `explain` prints.
"""

import math
from collections.abc import Iterator

from jobfit.core.records.decision import Reason
from jobfit.core.records.request import Memory, MemoryKind, Request, Trait
from jobfit.core.records.site import JobLimits, Partition, Site, partition_names, partitions_of
from jobfit.settings.policy import PolicySettings
from jobfit.units import GIB, MINUTE

_EXEMPT_TRAITS = {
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
    Trait.READS_LIMIT: "it needs a slot as large as its request",
    Trait.MEMORY_PER_GPU: "its memory is set per GPU",
    # There is nothing to gain.
    Trait.EXCLUSIVE: "it has its nodes to itself",
}

_WHOLE_NODE = Reason("whole_node", "it takes whole nodes")
_MAX_MEMORY_PER_CPU = Reason("max_memory_per_cpu", "under MaxMemPerCPU, less memory would mean fewer CPUs")
_INVALID_REQUEST = Reason("invalid_request", "its request cannot be met as it stands")

# With a deadline, Slurm lowers the real limit towards time_min. The others cannot be undone by an update.
_NO_SOFT_LIMIT = frozenset(
    {
        Trait.OWN_TIME_MIN,
        Trait.OPTED_OUT,
        Trait.DEADLINE,
        Trait.RESERVATION,
        Trait.SCRONTAB,
        Trait.HETEROGENEOUS,
        Trait.FEDERATED,
        Trait.SEES_SOFT_LIMIT,
    }
)


def exemptions(request: Request, site: Site, settings: PolicySettings) -> tuple[Reason, ...]:
    traits = request.traits
    if site.federated:
        traits |= {Trait.FEDERATED}
    if settings.book_notebooks:
        traits -= {Trait.NOTEBOOK}
    found = [
        Reason(trait.value, _EXEMPT_TRAITS[trait]) for trait in sorted(traits) if trait in _EXEMPT_TRAITS
    ]
    found += _partition_exemptions(request, site)
    if _INVALID_REQUEST not in found and (limit := limit_exemption(request, site)):
        found.append(limit)
    return tuple(dict.fromkeys(found))


def soft_limit_seconds(request: Request, estimate_seconds: int | None, site: Site, now: float) -> int | None:
    """The estimate, where it may go into time_min. The time limit itself is never lowered."""
    limit = request.time_limit_seconds
    if not site.time_min_is_soft or site.federated or request.traits & _NO_SOFT_LIMIT:
        return None
    if estimate_seconds is None or limit is None or not _limit_is_allowed(limit, request, site):
        return None
    # Slurm plans by the soft limit, so the job could run on into a reservation.
    if any(held.start_time < now + limit and held.end_time > now for held in site.reservations):
        return None
    soft_limit = max(1, math.ceil(estimate_seconds / MINUTE)) * MINUTE
    return soft_limit if soft_limit < limit else None


def _limit_is_allowed(limit_seconds: int, request: Request, site: Site) -> bool:
    """Slurm checks time_min in place of the limit, so ours must not carry a job past a maximum."""
    partitions = partitions_of(request, site)
    if not partitions or None in partitions:
        return False
    maxima = [partition.max_time_seconds for partition in partitions if partition]
    return all(most is None or limit_seconds <= most for most in (*maxima, site.shortest_wall_limit_seconds))


def _partition_exemptions(request: Request, site: Site) -> Iterator[Reason]:
    memory = request.memory
    if memory is None or not site.schedules_memory:
        if Trait.MEMORY_PER_GPU not in request.traits:
            yield _WHOLE_NODE
        return
    node_cpus = request.min_node_cpus
    node_bytes = memory.node_bytes(node_cpus)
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


def limit_exemption(request: Request, site: Site) -> Reason | None:
    """The scheduler checks its limits against the booking, but those per job must hold for the request.

    A job whose request may break one keeps that request, and so gets the scheduler's own answer.
    """
    limit = _broken_limit(request, site)
    return Reason("memory_limit", f"{limit} goes by its request, and not by a booking") if limit else None


def _broken_limit(request: Request, site: Site) -> str | None:
    """The name of a per-job limit that Slurm might judge otherwise if the job were booked."""
    memory = request.memory
    if memory is None:
        return None
    for name in partition_names(request, site):
        if partition := site.partitions.get(name):
            destination = site.destinations.get(name)
            nodes = sum(kind.count for kind in destination.nodes) if destination else 0
            sizes = _largest_sizes(request, memory, partition, nodes or math.inf)
            most = partition.max_memory
            if most and most.kind is MemoryKind.PER_NODE and sizes["MaxTRESPerNode mem"] > most.unit_bytes:
                return "its partition's MaxMemPerNode"
            for limits in _limits_in_force(request, partition, site):
                for limit, value in limits.items():
                    # Any booking might fall below a minimum.
                    if limit in sizes and (limit.startswith("Min") or sizes[limit] > value):
                        return f"the limit {limit}"
    return None


def _largest_sizes(request: Request, memory: Memory, partition: Partition, nodes: float) -> dict[str, float]:
    """What each limit would be checked against, however the request were laid out on nodes."""
    tasks = max(request.tasks, request.nodes)
    nodes = min(nodes, request.max_nodes or request.nodes)
    # A task gets whole cores, and memory for each of their threads.
    threads = partition.threads_per_core
    cpus = max(tasks, nodes) * math.ceil(request.cpus / tasks / threads) * threads
    node_cpus = min(
        cpus - (request.nodes - 1) * cpus / max(tasks, nodes), partition.largest_node_cpus or cpus
    )
    is_per_cpu = memory.kind is MemoryKind.PER_CPU
    job_bytes = memory.unit_bytes * (cpus if is_per_cpu else nodes)
    node_bytes = memory.unit_bytes * (node_cpus if is_per_cpu else 1)
    # Slurm works out the time limit of a job that has none from MaxTRESMins.
    minutes = (request.time_limit_seconds or math.inf) / MINUTE
    sizes = {"mem": (job_bytes, node_bytes)}
    if partition.billing_per_gib:
        others = cpus * partition.billing_per_cpu + request.gpus * partition.billing_per_gpu
        billing = others + job_bytes / GIB * partition.billing_per_gib
        sizes["billing"] = (billing, billing / request.nodes)
    return {
        f"{limit} {resource}": size
        for resource, (whole, on_node) in sizes.items()
        for limit, size in (
            ("MaxTRES", whole),
            ("MinTRES", whole),
            ("MaxTRESPerNode", on_node),
            ("MaxTRESMins", whole * minutes),
        )
    }


def _limits_in_force(request: Request, partition: Partition, site: Site) -> Iterator[JobLimits]:
    """A QOS's limit takes the place of the association's. Both QOS of a job are obeyed."""
    of_partition = site.qos_limits.get(partition.qos or "", {})
    yield of_partition
    associations = _association_limits(request, site)
    for name in _qos_names(request, site):
        of_job = site.qos_limits.get(name, {})
        yield of_job
        for limits in associations:
            yield {key: limits[key] for key in limits if key not in of_job and key not in of_partition}


def _qos_names(job: Request, site: Site) -> list[str]:
    return job.qos.lower().split(",") if job.qos else sorted(site.fallback_qos) or [""]


def _association_limits(job: Request, site: Site) -> list[JobLimits]:
    """Of each limited association that the job may be charged to."""
    own = site.user_limits.get(job.user, {})
    if job.account is None:
        return [*site.account_limits.values(), *own.values()]
    account = job.account.lower()
    limits = own.get(account, site.account_limits.get(account))
    return [] if limits is None else [limits]
