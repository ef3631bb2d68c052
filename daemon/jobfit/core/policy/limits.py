"""Slurm checks its limits against the booking. Those that are per job must hold for the request.

A job whose request may break one keeps that request, and so gets Slurm's own answer.
"""

import math
from collections.abc import Iterator
from typing import Protocol

from jobfit.core.records.decision import Reason
from jobfit.core.records.request import Memory, MemoryKind, Request
from jobfit.core.records.site import JobLimits, Partition, Site
from jobfit.units import GIB, MINUTE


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


def limit_exemption(request: Request, site: Site) -> Reason | None:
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
