"""The QOS and association limits that a change to a job could get round."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from jobfit.core.records.site import JobLimits
from jobfit.formats.values import (
    parse_count,
    parse_duration_seconds,
    parse_size_bytes,
    parse_tres,
)
from jobfit.schedulers.interface import SchedulerError
from jobfit.schedulers.slurm.commands import run_command
from jobfit.schedulers.slurm.configuration import Configuration
from jobfit.schedulers.slurm.settings import SlurmSettings

_PER_JOB = ("MaxTRES", "MaxTRESPerNode", "MaxTRESMins", "MinTRES")
_COMMON = ("MaxWall", "GrpTRES", "GrpTRESMins", "GrpTRESRunMins", "MaxTRES", "MaxTRESPerNode", "MaxTRESMins")
_QOS_ONLY = ("MaxTRESPU", "MaxTRESPA", "MaxTRESRunMinsPU", "MaxTRESRunMinsPA", "MinTRES")

_Row = dict[str, str]


@dataclass(frozen=True, slots=True, kw_only=True)
class Limits:
    """As the fields of Site."""

    qos: dict[str, JobLimits] = field(default_factory=dict)
    accounts: dict[str, JobLimits] = field(default_factory=dict)
    users: dict[str, dict[str, JobLimits]] = field(default_factory=dict)
    fallback_qos: frozenset[str] = frozenset()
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
    associations = show_rows("association", ("Account", "User", "ParentName", *_COMMON), settings, where)
    walls = [parse_duration_seconds(row["MaxWall"]) for row in (*qos, *associations) if row["MaxWall"]]
    qos_limits = {row["Name"]: _job_limits(row) for row in qos if _limits_memory(row)}
    accounts = _account_limits([row for row in associations if not row["User"]])
    return Limits(
        qos=qos_limits,
        accounts=accounts,
        users=_user_limits([row for row in associations if row["User"]], accounts),
        fallback_qos=_fallback_qos(cluster, settings) if qos_limits else frozenset(),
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


def _fallback_qos(cluster: str, settings: SlurmSettings) -> frozenset[str]:
    """What a job may get when the submit hook sees neither a QOS nor a default one."""
    found = {"normal"}
    for row in show_rows(
        "association", ("Account", "User", "Partition", "QOS", "DefaultQOS"), settings, [cluster]
    ):
        if row["User"] and not row["DefaultQOS"] and "," not in row["QOS"]:
            found.add(row["QOS"])
        if row["Partition"] or row["Account"] == "root":
            found.add(row["DefaultQOS"])
    return frozenset(found - {""})


def _limits_memory(row: _Row) -> bool:
    has_aggregate = any("mem" in parse_tres(value) for name, value in row.items() if "TRES" in name)
    return has_aggregate or bool(_job_limits(row))


def _job_limits(row: _Row) -> JobLimits:
    """On memory, and on billing, which may count memory."""
    limits = {}
    for name in _PER_JOB:
        for resource, text in parse_tres(row.get(name, "")).items():
            if resource in ("mem", "billing"):
                try:
                    value = parse_size_bytes(text) if resource == "mem" else parse_count(text)
                except ValueError:
                    raise SchedulerError(f"cannot read the limit {name}={row[name]}") from None
                limits[f"{name} {resource}"] = value or 0
    return limits


def _account_limits(accounts: list[_Row]) -> dict[str, JobLimits]:
    """An account has its parent's limits, where it sets none of its own."""
    children: defaultdict[str, list[_Row]] = defaultdict(list)
    for row in accounts:
        children[row["ParentName"]].append(row)
    found: dict[str, JobLimits] = {}
    rows = children.pop("", [])
    while rows:
        row = rows.pop()
        if _limits_memory(row) or row["ParentName"] in found:
            found[row["Account"]] = found.get(row["ParentName"], {}) | _job_limits(row)
        rows += children.pop(row["Account"], [])
    return found


def _user_limits(users: list[_Row], accounts: dict[str, JobLimits]) -> dict[str, dict[str, JobLimits]]:
    """A user with an association for each partition gets the tightest of them."""
    limited = {(row["User"], row["Account"]) for row in users if _limits_memory(row)}
    found: dict[str, dict[str, JobLimits]] = {}
    for row in users:
        if (row["User"], row["Account"]) in limited:
            limits = found.setdefault(row["User"], {}).setdefault(row["Account"], {})
            for name, value in (accounts.get(row["Account"], {}) | _job_limits(row)).items():
                limits[name] = min(value, limits.get(name, value))
    return found
