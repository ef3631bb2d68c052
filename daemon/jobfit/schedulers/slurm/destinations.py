"""Who may use each partition, and which nodes it has."""

import grp
import re
from collections import Counter, defaultdict
from contextlib import suppress

from jobfit.core.records.site import Destination, NodeKind
from jobfit.schedulers.slurm.configuration import Configuration
from jobfit.schedulers.slurm.limits import show_rows
from jobfit.schedulers.slurm.settings import SlurmSettings
from jobfit.units import MIB

Fields = dict[str, str]  # One line of `scontrol show`.
_OUT_OF_USE = re.compile(r"\bDOWN|DRAIN|FAIL|FUTURE|MAINT|RESERVED|INVAL|NOT_RESP|\*")
_NONE = ("", "(null)")


def read_destinations(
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
            least_nodes=count_in(fields, "MinNodes") or 0,
            most_nodes=count_in(fields, "MaxNodes"),
            most_cpus_per_node=count_in(fields, "MaxCPUsPerNode"),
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
    if fields.get("MaxNodes") == "0" or count_in(fields, "MaxCPUsPerSocket") is not None:
        return "the partition limits nodes or sockets in a way that cannot be checked"
    return None


def count_in(fields: Fields, key: str) -> int | None:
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


def _kinds_by_partition(nodes: list[Fields]) -> dict[str, tuple[NodeKind, ...]]:
    found: defaultdict[str, Counter[tuple[int, int, frozenset[str]]]] = defaultdict(Counter)
    counts: Counter[tuple[str, tuple[int, int, frozenset[str]]]] = Counter()
    for fields in nodes:
        # What is set aside for the system cannot be given to a job.
        memory_mib = (count_in(fields, "RealMemory") or 0) - (count_in(fields, "MemSpecLimit") or 0)
        cpus = count_in(fields, "CPUEfctv") or count_in(fields, "CPUTot") or 0
        # A feature that is available and not active would take a reboot.
        kind = (cpus, memory_mib * MIB, _names(fields, "ActiveFeatures"))
        for name in _names(fields, "Partitions"):
            counts[name, kind] += 1
            found[name][kind] += not _OUT_OF_USE.search(fields.get("State", ""))
    return {
        name: tuple(NodeKind(*kind, usable, counts[name, kind]) for kind, usable in kinds.items())
        for name, kinds in found.items()
    }
