"""Which nodes have a live agent, by the heartbeats in their Comments."""

import re
import time
from collections import defaultdict
from collections.abc import Container, Iterable
from dataclasses import dataclass, replace
from typing import Literal

from jobfit.agent.slurm.heartbeat import FAULTS, RESERVATION_PREFIX, Heartbeat, find_heartbeat
from jobfit.core.records.site import Site
from jobfit.schedulers.slurm.commands import Fields, show_nodes, show_records
from jobfit.schedulers.slurm.settings import SlurmSettings

# An away node takes no jobs now, and its agent will start before its slurmd does.
Status = Literal["live", "away", "dead", "faulty", "none"]

_AWAY = re.compile(r"down|drain|fail|not_responding|powering_up|reboot_issued", re.IGNORECASE)
_NONE = ("it has no agent", "Install jobfit-node on it, and run `jobfit-agent setup --apply`.")
_DEAD = ("its agent has stopped or hangs", "See `systemctl status jobfit-agent` on the node.")
_LATER_RELEASE = ("its agent reports a fault that this release does not know", "See the agent's log there.")
_MAX_NAMES = 3


@dataclass(frozen=True, slots=True, kw_only=True)
class NodeAgent:
    node: str
    partitions: tuple[str, ...]
    heartbeat: Heartbeat | None
    status: Status
    fault: str | None  # Why a job there could not use its whole request, as "it has no agent".
    fix: str | None
    is_closed: bool  # To new jobs, for a shortage of memory.


def read_agents(settings: SlurmSettings) -> list[NodeAgent]:
    """Every node that is in a partition."""
    now = time.time()  # First, so that a slow answer makes no agent look dead.
    closed = closed_nodes(show_records("reservation", "ReservationName", settings))
    return agents_of(show_nodes(settings), closed, now)


def agents_of(nodes: Iterable[Fields], closed: Container[str], now: float) -> list[NodeAgent]:
    return [_agent(fields, closed, now) for fields in nodes if fields.get("Partitions")]


def closed_nodes(reservations: Iterable[Fields]) -> set[str]:
    return {
        fields["ReservationName"].removeprefix(RESERVATION_PREFIX)
        for fields in reservations
        if fields["ReservationName"].startswith(RESERVATION_PREFIX) and fields.get("State") == "ACTIVE"
    }


def with_agent_faults(site: Site, agents: Iterable[NodeAgent]) -> Site:
    """The text changes only when a node's fault does, since each new Site is journalled."""
    found: defaultdict[str, dict[str, list[str]]] = defaultdict(dict)
    for agent in agents:
        if agent.fault:
            for name in agent.partitions:
                found[name].setdefault(agent.fault, []).append(agent.node)
    texts = {
        name: "; ".join(_show_fault(sorted(nodes), fault) for fault, nodes in sorted(faults.items()))
        for name, faults in found.items()
    }
    partitions = {name: replace(each, agent_fault=texts.get(name)) for name, each in site.partitions.items()}
    return replace(site, partitions=partitions)


def _show_fault(nodes: list[str], fault: str) -> str:
    more = f" and {len(nodes) - _MAX_NAMES} more" if len(nodes) > _MAX_NAMES else ""
    return f"{'node' if len(nodes) == 1 else 'each of'} {', '.join(nodes[:_MAX_NAMES])}{more}: {fault}"


def _agent(fields: Fields, closed: Container[str], now: float) -> NodeAgent:
    node, heartbeat = fields["NodeName"], find_heartbeat(fields["Comment"])
    boot_time = int(fields["BootTime"]) if fields.get("BootTime", "").isdecimal() else 0
    status: Status
    fault = fix = None
    if heartbeat is None:
        status, (fault, fix) = "none", _NONE
    elif not heartbeat.keeps_promise:
        status, (fault, fix) = "faulty", FAULTS.get(heartbeat.state, _LATER_RELEASE)
    # A heartbeat lasts for hours on a large cluster, and a node may have crashed and come back with no agent.
    elif heartbeat.expiry_time > now and heartbeat.sent_time >= boot_time:
        status = "live"
    elif _AWAY.search(fields.get("State", "").lower().replace("power_down", "")):  # That flag is only a wish.
        status = "away"
    else:
        status, (fault, fix) = "dead", _DEAD
    return NodeAgent(
        node=node,
        partitions=tuple(fields["Partitions"].split(",")),
        heartbeat=heartbeat,
        status=status,
        fault=fault,
        fix=fix,
        is_closed=node in closed,
    )
