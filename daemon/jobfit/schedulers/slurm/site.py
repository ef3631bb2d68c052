"""Reading a Site from the controller and the accounting database."""

import re
from collections.abc import Sequence

from jobfit.formats.slurm.values import parse_duration_seconds
from jobfit.records.destination import NodeKind
from jobfit.records.request import Memory, MemoryKind
from jobfit.records.site import Partition, Reservation, Site
from jobfit.schedulers.interface import SchedulerError
from jobfit.schedulers.slurm.checks import rescue_checks
from jobfit.schedulers.slurm.commands import run_command
from jobfit.schedulers.slurm.configuration import Configuration
from jobfit.schedulers.slurm.destinations import Fields, count_in, read_destinations
from jobfit.schedulers.slurm.limits import read_limits
from jobfit.settings.slurm import SlurmSettings
from jobfit.units import GIB, KIB, MIB, TIB

_PAIR = re.compile(r"(?:^| )(\w+)=(\S*)")
_WEIGHT = re.compile(r"([\w/:.-]+)=(-?(?:\d+\.?\d*|\.\d+)(?:e-?\d+)?)([kmgtp]?)")
_UNITS = {"k": KIB, "m": MIB, "g": GIB, "t": TIB, "p": TIB * KIB}
_KINDS = {"CPU": MemoryKind.PER_CPU, "Node": MemoryKind.PER_NODE}


def read_site(settings: SlurmSettings) -> Site:
    configuration = Configuration.read(settings)
    limits = read_limits(configuration, settings)
    partitions = _show("partition", "PartitionName", settings)
    destinations = read_destinations(partitions, _show("node", "NodeName", settings), configuration, settings)
    names = [fields["PartitionName"] for fields in partitions]
    checks = rescue_checks(configuration, settings)
    return Site(
        cluster=configuration.text("ClusterName"),
        version=configuration.text("SLURM_VERSION"),
        partitions={
            name: _partition(fields, destinations[name].nodes, configuration)
            for name, fields in zip(names, partitions, strict=True)
        },
        destinations=destinations,
        default_partition=next((p["PartitionName"] for p in partitions if p.get("Default") == "YES"), None),
        reservations=tuple(map(_reservation, _show("reservation", "ReservationName", settings))),
        requeues_by_default=configuration.text("JobRequeue").lower() in ("1", "yes"),
        federated="Federation:" in run_command(["scontrol", "show", "federation"], settings),
        schedules_memory=configuration.schedules_memory,
        kills_whole_step=configuration.kills_whole_step,
        time_min_is_soft=configuration.time_min_is_soft,
        billing_is_max=any(flag.startswith("max_tres") for flag in configuration.options("PriorityFlags")),
        memory_limited_qos=limits.memory_limited_qos,
        memory_limited_accounts=limits.memory_limited_accounts,
        memory_limited_users=limits.memory_limited_users,
        unnamed_qos_may_be_limited=limits.unnamed_qos_may_be_limited,
        shortest_wall_limit_seconds=limits.shortest_wall_seconds,
        peak_method=configuration.peak_method,
        peaks_include_cache=configuration.peaks_include_cache,
        rescue_faults=tuple(check.text for check in checks if check.is_fault),
    )


def _show(entity: str, first_key: str, settings: SlurmSettings) -> list[Fields]:
    lines = run_command(["scontrol", "--all", "--oneliner", "show", entity], settings).splitlines()
    # Free text, such as a node's Reason, comes last. So of two values for a key, the first is Slurm's.
    return [dict(reversed(_PAIR.findall(line))) for line in lines if line.startswith(f"{first_key}=")]


def _partition(fields: Fields, nodes: Sequence[NodeKind], configuration: Configuration) -> Partition:
    def memory(prefix: str) -> Memory | None:
        cluster_wide = {prefix + unit: configuration.text(prefix + unit) for unit in _KINDS}
        for source in (fields, cluster_wide):
            for unit, kind in _KINDS.items():
                if mib := count_in(source, prefix + unit):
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
        max_memory=memory("MaxMemPer"),
        default_time_seconds=seconds("DefaultTime"),
        max_time_seconds=seconds("MaxTime"),
        smallest_node_bytes=min((node.memory_bytes for node in nodes), default=None),
        largest_node_bytes=max((node.memory_bytes for node in nodes), default=None),
        largest_node_cpus=max((node.cpus for node in nodes), default=None),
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
