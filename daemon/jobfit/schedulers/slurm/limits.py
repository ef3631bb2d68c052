"""The QOS and association limits that a change to a job could get round."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from jobfit.formats.slurm.values import parse_duration_seconds
from jobfit.schedulers.interface import SchedulerError
from jobfit.schedulers.slurm.commands import run_command
from jobfit.schedulers.slurm.configuration import Configuration
from jobfit.settings.slurm import SlurmSettings

_COMMON = ("MaxWall", "GrpTRES", "GrpTRESMins", "GrpTRESRunMins", "MaxTRES", "MaxTRESPerNode", "MaxTRESMins")
_QOS_ONLY = ("MaxTRESPU", "MaxTRESPA", "MaxTRESRunMinsPU", "MaxTRESRunMinsPA", "MinTRES")
_MEMORY = re.compile(r"(^|,)mem=")

_Row = dict[str, str]


@dataclass(frozen=True, slots=True, kw_only=True)
class Limits:
    memory_limited_qos: frozenset[str] = frozenset()
    memory_limited_accounts: frozenset[str] = frozenset()
    memory_limited_users: frozenset[str] = frozenset()
    unnamed_qos_may_be_limited: bool = False
    shortest_wall_seconds: int | None = None


def read_limits(configuration: Configuration, settings: SlurmSettings) -> Limits:
    if not configuration.has_accounting:
        return Limits()
    # Asked even where limits are not enforced: with slurmdbd away, nothing about the site is certain.
    qos = show_rows("qos", ("Name", *_COMMON, *_QOS_ONLY), settings)
    if not configuration.enforces_limits:
        return Limits()
    cluster = f"cluster={configuration.text('ClusterName')}"
    where = (cluster, "WOPLimits")
    limited_qos = frozenset(row["Name"] for row in qos if _limits_memory(row))
    associations = show_rows("association", ("Account", "User", "ParentName", *_COMMON), settings, where)
    walls = [parse_duration_seconds(row["MaxWall"]) for row in (*qos, *associations) if row["MaxWall"]]
    return Limits(
        memory_limited_qos=limited_qos,
        unnamed_qos_may_be_limited=bool(limited_qos and limited_qos & _fallback_qos(cluster, settings)),
        memory_limited_accounts=_limited_accounts([row for row in associations if not row["User"]]),
        memory_limited_users=frozenset(r["User"] for r in associations if r["User"] and _limits_memory(r)),
        shortest_wall_seconds=min((int(wall) for wall in walls if wall is not None), default=None),
    )


def show_rows(
    entity: str, fields: tuple[str, ...], settings: SlurmSettings, where: Iterable[str] = ()
) -> list[_Row]:
    argv = ["sacctmgr", "--noheader", "--parsable2", "show", entity, *where, f"format={','.join(fields)}"]
    lines = run_command(argv, settings).splitlines()
    try:
        return [dict(zip(fields, line.split("|"), strict=True)) for line in lines]
    except ValueError:
        raise SchedulerError(f"`sacctmgr show {entity}` did not print {', '.join(fields)}") from None


def _fallback_qos(cluster: str, settings: SlurmSettings) -> set[str]:
    """What a job may get when the submit hook sees neither a QOS nor a default one."""
    found = {"normal"}
    for row in show_rows(
        "association", ("Account", "User", "Partition", "QOS", "DefaultQOS"), settings, [cluster]
    ):
        if row["User"] and not row["DefaultQOS"] and "," not in row["QOS"]:
            found.add(row["QOS"])
        if row["Partition"] or row["Account"] == "root":
            found.add(row["DefaultQOS"])
    return found


def _limits_memory(row: _Row) -> bool:
    return any(_MEMORY.search(value) for field, value in row.items() if "TRES" in field)


def _limited_accounts(accounts: list[_Row]) -> frozenset[str]:
    """An account's limits bind every account below it."""
    limited = {row["Account"] for row in accounts if _limits_memory(row)}
    while heirs := {row["Account"] for row in accounts if row["ParentName"] in limited} - limited:
        limited |= heirs
    return frozenset(limited)
