"""The jobs whose memory is never cut. Each rule has a name that `explain` prints."""

import math
from collections.abc import Iterator
from typing import Protocol

from jobfit.records.decision import Reason
from jobfit.records.request import Memory, MemoryKind, Request, Trait
from jobfit.records.site import Partition, Site
from jobfit.settings.policy import PolicySettings
from jobfit.units import HOUR

# Traits that exempt a job by themselves. The rule takes the trait's name.
_EXEMPT_TRAITS = {
    trait: Reason(trait.value, text)
    for trait, text in {
        Trait.OPTED_OUT: "its user opted out",
        # It cannot be rerun.
        Trait.INTERACTIVE: "an interactive job cannot be rerun",
        Trait.DEADLINE: "a rerun could miss its deadline",
        Trait.RESERVATION: "a rerun could miss its reservation",
        Trait.SCRONTAB: "scrontab jobs cannot be rerun",
        Trait.FEDERATED: "federated jobs cannot be rerun",
        Trait.HETEROGENEOUS: "heterogeneous jobs cannot be rerun in part",
        Trait.ARRAY_WITH_DEPENDENT: "a job waits for this whole array, and would not see a task's rerun",
        Trait.RERUN: "it is already a rerun",
        Trait.UNWATCHED: "its schedd could not rescue it, or tell how it ended (`jobfit doctor` says why)",
        # A rerun does harm.
        Trait.NOTEBOOK: "it looks like a notebook or desktop, whose work a rerun would lose",
        Trait.PILOT: "it looks like a pilot or worker, whose next task may be of any size",
        Trait.SUBMITS_JOBS: "its script submits jobs, which a rerun would submit twice",
        Trait.WORKFLOW_RETRY: "it is a workflow engine's retry",
        # The cut changes something else.
        Trait.MEMORY_PER_GPU: "its memory is set per GPU",
        Trait.SIZES_STEPS: "its script sets the memory of its own steps",
        Trait.READS_LIMIT: "its script reads its memory limit",
        Trait.SCRIPT_TOO_LONG: "its script is too long to read in full",
        # There is nothing to gain.
        Trait.EXCLUSIVE: "it has its nodes to itself",
    }.items()
}

_NO_REQUEUE = Reason("no_requeue", "it may not be requeued, so it could not be rescued")
_WORKFLOW = Reason("workflow", "a workflow engine is watching it (JOBFIT=retry opts in)")
_SEVERAL_TASKS = Reason("several_tasks", "one killed task would leave the others hanging")
_MEMORY_LIMIT = Reason("memory_limit", "a rescue would lift its QOS or association memory limit")
_WHOLE_NODE = Reason("whole_node", "it takes whole nodes")
_MAX_MEMORY_PER_CPU = Reason("max_memory_per_cpu", "under MaxMemPerCPU, less memory would mean fewer CPUs")
_INVALID_REQUEST = Reason("invalid_request", "its request cannot be met as it stands")


class Charged(Protocol):
    """What limits go by: of a request, or of a job as it stands in the queue."""

    @property
    def user(self) -> str: ...
    @property
    def account(self) -> str | None: ...
    @property
    def qos(self) -> str | None: ...
    @property
    def partition(self) -> str | None: ...


def exemptions(
    request: Request, site: Site, settings: PolicySettings, estimate_seconds: int | None = None
) -> tuple[Reason, ...]:
    found = [_EXEMPT_TRAITS[trait] for trait in sorted(request.traits) if trait in _EXEMPT_TRAITS]
    if not retries_itself(request):
        if Trait.WORKFLOW in request.traits:
            found.append(_WORKFLOW)
        if not _may_requeue(request, site):
            found.append(_NO_REQUEUE)
    if site.federated:
        found.append(_EXEMPT_TRAITS[Trait.FEDERATED])
    if (request.tasks > 1 or request.nodes > 1) and not site.kills_whole_step:
        found.append(_SEVERAL_TASKS)
    if is_memory_limited(request, site):
        found.append(_MEMORY_LIMIT)
    core_hours = request.cpus * (request.time_limit_seconds or estimate_seconds or 0) / HOUR
    if core_hours > settings.max_core_hours:
        found.append(Reason("core_hours", f"a rerun could cost {core_hours:,.0f} core-hours"))
    found += _partition_exemptions(request, site)
    return tuple(dict.fromkeys(found))


def retries_itself(request: Request) -> bool:
    """Its user has chosen the workflow engine's own retry as the rescue."""
    return Trait.WORKFLOW in request.traits and Trait.OPTED_IN_TO_RETRY in request.traits


def is_memory_limited(request: Charged, site: Site | None) -> bool:
    """While the site cannot be read, any job may be."""
    if site is None:
        return True
    limited_qos, limited_accounts = site.memory_limited_qos, site.memory_limited_accounts
    if limited_qos:
        if request.qos in limited_qos or (request.qos is None and site.unnamed_qos_may_be_limited):
            return True
        if any(partition and partition.qos in limited_qos for partition in partitions_of(request, site)):
            return True
    if limited_accounts and (request.account is None or request.account in limited_accounts):
        return True
    return request.user in site.memory_limited_users


def partitions_of(request: Charged, site: Site) -> list[Partition | None]:
    """The partitions in which the job may start; None for a name that the site does not have."""
    if not site.partitions:
        return []
    names = request.partition or site.default_partition or ""
    return [site.partitions.get(name) for name in names.split(",")]


def _may_requeue(request: Request, site: Site) -> bool:
    if Trait.NO_REQUEUE in request.traits:
        return False
    return site.requeues_by_default or Trait.ASKS_REQUEUE in request.traits


def _partition_exemptions(request: Request, site: Site) -> Iterator[Reason]:
    memory = request.memory
    if memory is None or not site.schedules_memory:
        if Trait.MEMORY_PER_GPU not in request.traits:
            yield _WHOLE_NODE
        return
    job_bytes = memory.job_bytes(request.nodes, request.cpus)
    for partition in partitions_of(request, site):
        if partition is None or _exceeds_node(job_bytes / request.nodes, partition):
            yield _INVALID_REQUEST
        elif partition.exclusive or request.cpus / request.nodes >= (partition.largest_node_cpus or math.inf):
            yield _WHOLE_NODE
        elif _above(partition.max_memory, MemoryKind.PER_CPU, job_bytes / request.cpus):
            yield _MAX_MEMORY_PER_CPU


def _exceeds_node(node_bytes: float, partition: Partition) -> bool:
    too_large = partition.largest_node_bytes is not None and node_bytes > partition.largest_node_bytes
    return too_large or _above(partition.max_memory, MemoryKind.PER_NODE, node_bytes)


def _above(limit: Memory | None, kind: MemoryKind, unit_bytes: float) -> bool:
    return limit is not None and limit.kind is kind and unit_bytes > limit.unit_bytes
