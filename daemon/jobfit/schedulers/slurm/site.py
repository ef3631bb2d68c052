"""Reading a Site: the partitions, who may use each, their nodes, and the limits in accounting."""

import grp
import re
import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from jobfit.agent.slurm.heartbeat import RESERVATION_PREFIX
from jobfit.core.records.request import Memory, MemoryKind
from jobfit.core.records.site import Destination, NodeKind, Partition, Reservation, Site
from jobfit.formats.nodes import NodesByPartitions, grouped
from jobfit.formats.values import parse_duration_seconds
from jobfit.schedulers.interface import SchedulerError
from jobfit.schedulers.slurm.agents import agents_of, closed_nodes, with_agent_faults
from jobfit.schedulers.slurm.checks import promise_checks, soft_limit_check
from jobfit.schedulers.slurm.commands import Fields, run_command, show_nodes, show_records
from jobfit.schedulers.slurm.configuration import Configuration
from jobfit.schedulers.slurm.limits import read_limits, show_rows
from jobfit.schedulers.slurm.settings import SlurmSettings
from jobfit.setup.check import Severity
from jobfit.units import GIB, KIB, MIB, TIB

_WEIGHT = re.compile(r"([\w/:.-]+)=(-?(?:\d+\.?\d*|\.\d+)(?:e-?\d+)?)([kmgtp]?)")
_UNITS = {"k": KIB, "m": MIB, "g": GIB, "t": TIB, "p": TIB * KIB}
_KINDS = {"CPU": MemoryKind.PER_CPU, "Node": MemoryKind.PER_NODE}
_OUT_OF_USE = re.compile(r"\bDOWN|DRAIN|FAIL|FUTURE|MAINT|RESERVED|INVAL|NOT_RESP|\*")
_GRES = re.compile(r"(?:^|,)(?:(gpu:[^:,(]+)|shard(?::[^:,(]+)?):([0-9]+)(K?)")
_NONE = ("", "(null)")


def read_site(settings: SlurmSettings) -> Site:
    configuration = Configuration.read(settings)
    limits = read_limits(configuration, settings)
    partitions = show_records("partition", "PartitionName", settings)
    now = time.time()
    reservations = show_records("reservation", "ReservationName", settings)
    closed = closed_nodes(reservations)
    nodes = _as_if_open(show_nodes(settings), closed)
    destinations = _destinations(partitions, nodes, configuration, settings)
    names = [fields["PartitionName"] for fields in partitions]
    checks = promise_checks(configuration, settings)
    site = Site(
        cluster=configuration.text("ClusterName"),
        version=configuration.text("SLURM_VERSION"),
        partitions={
            name: _partition(fields, destinations[name].nodes, _threads(name, nodes), configuration)
            for name, fields in zip(names, partitions, strict=True)
        },
        destinations=destinations,
        default_partition=next((p["PartitionName"] for p in partitions if p.get("Default") == "YES"), None),
        reservations=tuple(
            _reservation(fields)
            for fields in reservations
            if not fields["ReservationName"].startswith(RESERVATION_PREFIX)
        ),
        federated="Federation:" in run_command(["scontrol", "show", "federation"], settings),
        schedules_memory=configuration.schedules_memory,
        time_min_is_soft=soft_limit_check(configuration, settings).verdict is Severity.OK,
        billing_is_max=any(flag.startswith("max_tres") for flag in configuration.options("PriorityFlags")),
        qos_limits=limits.qos,
        account_limits=limits.accounts,
        user_limits=limits.users,
        fallback_qos=limits.fallback_qos,
        shortest_wall_limit_seconds=limits.shortest_wall_seconds,
        peak_method=configuration.peak_method,
        peaks_include_cache=configuration.peaks_include_cache,
        promise_faults=tuple(check.text for check in checks if check.is_fault) + _hidden_nodes(configuration),
    )
    return with_agent_faults(site, agents_of(nodes, closed, now))


def read_nodes(settings: SlurmSettings) -> tuple[str, NodesByPartitions]:
    """With the cluster's name. A node whose memory is not set has 1 MiB, and is left out."""
    cluster = Configuration.read(settings).text("ClusterName")
    nodes = [(_names(fields, "Partitions"), *_node_size(fields)) for fields in show_nodes(settings)]
    return cluster, grouped(
        Counter((names, cpus, size) for names, cpus, size in nodes if names and cpus and size > MIB)
    )


def _node_size(fields: Fields) -> tuple[int, int]:
    """Cores and bytes, less what is set aside for the system."""
    memory_mib = (_count_in(fields, "RealMemory") or 0) - (_count_in(fields, "MemSpecLimit") or 0)
    return _count_in(fields, "CPUEfctv") or _count_in(fields, "CPUTot") or 0, memory_mib * MIB


def _as_if_open(nodes: list[Fields], closed: set[str]) -> list[Fields]:
    """A shortage closes a node only for a while."""
    for fields in nodes:
        if fields["NodeName"] in closed:
            fields["State"] = re.sub(r"\+?(RESERVED|MAINTENANCE|MAINT)", "", fields.get("State", ""))
    return nodes


def _hidden_nodes(configuration: Configuration) -> tuple[str, ...]:
    shows_cloud_nodes = configuration.release >= (23, 2) or "cloud" in configuration.options("PrivateData")
    if not shows_cloud_nodes and configuration.text("ResumeProgram"):
        return ("cloud nodes that are off are hidden, so their agents are unknown: add cloud to PrivateData",)
    return ()


def _threads(partition: str, nodes: list[Fields]) -> int:
    own = (fields for fields in nodes if partition in fields.get("Partitions", "").split(","))
    return max((_count_in(fields, "ThreadsPerCore") or 1 for fields in own), default=1)


def _partition(
    fields: Fields, nodes: Sequence[NodeKind], threads: int, configuration: Configuration
) -> Partition:
    def memory(prefix: str) -> Memory | None:
        cluster_wide = {prefix + unit: configuration.text(prefix + unit) for unit in _KINDS}
        for source in (fields, cluster_wide):
            for unit, kind in _KINDS.items():
                if mib := _count_in(source, prefix + unit):
                    return Memory(kind, mib * MIB)
        return None

    def seconds(key: str) -> int | None:
        duration = parse_duration_seconds(fields.get(key, ""))
        return None if duration is None else int(duration)

    job_defaults = fields.get("JobDefaults", "") + configuration.text("JobDefaults")
    weights = _billing_weights(fields.get("TRESBillingWeights", ""))
    return Partition(
        default_memory=memory("DefMemPer"),
        defaults_to_memory_per_gpu="DefMemPerGPU" in job_defaults,
        defaults_to_cpus_per_gpu="DefCpuPerGPU" in job_defaults,
        max_memory=memory("MaxMemPer"),
        default_time_seconds=seconds("DefaultTime"),
        max_time_seconds=seconds("MaxTime"),
        smallest_node_bytes=min((node.memory_bytes for node in nodes), default=None),
        largest_node_bytes=max((node.memory_bytes for node in nodes), default=None),
        largest_node_cpus=max((node.cpus for node in nodes), default=None),
        threads_per_core=threads,
        exclusive=fields.get("OverSubscribe") == "EXCLUSIVE" or fields.get("Exclusive") in ("NODE", "TOPO"),
        qos=None if fields.get("QoS", "N/A") == "N/A" else fields["QoS"],
        billing_per_cpu=weights.get("cpu", 0.0) if weights else 1.0,
        billing_per_gib=weights.get("mem", 0.0),
        billing_per_gpu=weights.get("gres/gpu", 0.0),
    )


def _billing_weights(text: str) -> dict[str, float]:
    """By resource. Memory's is per GiB, whichever unit it was given in."""
    return {
        name: float(weight) * (GIB / _UNITS[unit or "m"] if name == "mem" else 1)
        for name, weight, unit in _WEIGHT.findall(text.lower())
    }


def _reservation(fields: Fields) -> Reservation:
    try:
        return Reservation(int(fields["StartTime"]), int(fields["EndTime"]))
    except (KeyError, ValueError):
        raise SchedulerError(f"cannot read the times of reservation {fields['ReservationName']}") from None


def _destinations(
    partitions: list[Fields], nodes: list[Fields], configuration: Configuration, settings: SlurmSettings
) -> dict[str, Destination]:
    kinds = _kinds_by_partition(nodes)
    bound_users = _bound_users(configuration, settings)
    preempts = configuration.plugin("PreemptType") != "none"
    return {
        fields["PartitionName"]: Destination(
            nodes=kinds.get(fields["PartitionName"], ()),
            closed=_why_closed(fields),
            users=_members(_allowed(fields, "AllowGroups")),
            accounts=_allowed(fields, "AllowAccounts"),
            denied_accounts=_names(fields, "DenyAccounts"),
            qos=_allowed(fields, "AllowQos"),
            denied_qos=_names(fields, "DenyQos"),
            bound_users=bound_users,
            least_nodes=_count_in(fields, "MinNodes") or 0,
            most_nodes=_count_in(fields, "MaxNodes"),
            most_cpus_per_node=_count_in(fields, "MaxCPUsPerNode"),
            is_preemptible=preempts and fields.get("PreemptMode") != "OFF",
        )
        for fields in partitions
    }


def _why_closed(fields: Fields) -> str | None:
    if fields.get("State") != "UP":
        return "the partition is not up"
    if fields.get("RootOnly") == "YES" or fields.get("ReqResv") == "YES":
        return "the partition is only for root or for reservations"
    if _allowed(fields, "AllocNodes") is not None:
        return "the partition takes jobs only from certain hosts"
    if fields.get("MaxNodes") == "0" or _count_in(fields, "MaxCPUsPerSocket") is not None:
        return "the partition limits nodes or sockets in a way that cannot be checked"
    return None


def _count_in(fields: Fields, key: str) -> int | None:
    text = fields.get(key, "")
    return int(text) if text.isdecimal() else None


def _names(fields: Fields, key: str) -> frozenset[str]:
    return frozenset(name for name in fields.get(key, "").split(",") if name not in _NONE)


def _allowed(fields: Fields, key: str) -> frozenset[str] | None:
    return None if fields.get(key, "ALL") == "ALL" else _names(fields, key)


def _members(groups: frozenset[str] | None) -> frozenset[str] | None:
    """Those that a group lists. To find the users whose first group it is would mean reading every user."""
    if groups is None:
        return None
    members: set[str] = set()
    for group in groups:
        with suppress(KeyError):
            members.update(grp.getgrnam(group).gr_mem)
    return frozenset(members)


def _bound_users(configuration: Configuration, settings: SlurmSettings) -> frozenset[str]:
    if not configuration.has_accounting or not configuration.options("AccountingStorageEnforce") - {"none"}:
        return frozenset()
    where = (f"cluster={configuration.text('ClusterName')}",)
    rows = show_rows("association", ("User", "Partition"), settings, where)
    return frozenset(row["User"] for row in rows if row["Partition"])


def _gres(fields: Fields) -> tuple[tuple[str, int], ...]:
    counts: Counter[str] = Counter()
    for gpu, count, thousands in _GRES.findall(fields.get("Gres", "")):
        counts[gpu or "shard"] += int(count) * (KIB if thousands else 1)
    return tuple(counts.items())


def _kinds_by_partition(nodes: list[Fields]) -> dict[str, tuple[NodeKind, ...]]:
    found: defaultdict[str, defaultdict[NodeKind, list[bool]]] = defaultdict(lambda: defaultdict(list))
    for fields in nodes:
        # A feature that is available and not active would take a reboot.
        kind = NodeKind(*_node_size(fields), _names(fields, "ActiveFeatures"), 0, 0, _gres(fields))
        for name in _names(fields, "Partitions"):
            found[name][kind].append(not _OUT_OF_USE.search(fields.get("State", "")))
    return {
        name: tuple(replace(kind, usable=sum(usable), count=len(usable)) for kind, usable in kinds.items())
        for name, kinds in found.items()
    }
