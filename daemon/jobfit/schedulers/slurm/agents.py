"""Which nodes have a live agent, by the heartbeats in their Comments."""

import re
import time
from collections import defaultdict
from collections.abc import Container, Iterable
from dataclasses import dataclass, replace
from typing import Literal

from jobfit.agent.slurm.heartbeat import FAULTS, RESERVATION_PREFIX, Heartbeat, find_heartbeat
from jobfit.core.records.site import Site
from jobfit.schedulers.interface import SchedulerError
from jobfit.schedulers.slurm.commands import new_separator, run_command, show_records
from jobfit.schedulers.slurm.settings import SlurmSettings

# An away node takes no jobs now, and its agent will start before its slurmd does.
Status = Literal["live", "away", "dead", "faulty", "none"]

_AWAY = re.compile(r"down|drain|fail|not_responding|powering_up|reboot_issued", re.IGNORECASE)
_NONE = ("it has no agent", "Install jobfit-node on it, and run `jobfit-agent setup --apply`.")
_DEAD = ("its agent has stopped or hangs", "See `systemctl status jobfit-agent` on the node.")
_LATER_RELEASE = ("its agent reports a fault that this release does not know", "See the agent's log there.")
_NODES_NAMED = 3


@dataclass(frozen=True, slots=True, kw_only=True)
class NodeAgent:
    node: str
    partitions: tuple[str, ...]
    heartbeat: Heartbeat | None
    status: Status
    fault: str | None  # Why a job there could not use its whole request, as "it has no agent".
    mend: str | None
    is_closed: bool  # To new jobs, for a shortage of memory.


def read_agents(settings: SlurmSettings) -> list[NodeAgent]:
    """Every node that is in a partition."""
    between, after = new_separator(), new_separator()
    columns = f"NodeList:{between},PartitionName:{between},StateComplete:{between},Comment:{after}"
    argv = ["sinfo", "--noheader", "--all", "--local", "--Node", f"--Format={columns}"]
    # The time is taken first, so that a slow answer makes no agent look dead.
    now = time.time()
    *lines, rest = run_command(argv, settings).split(f"{after}\n")
    rows = [line.split(between) for line in lines]
    if rest.strip() or any(len(row) != 4 for row in rows):
        raise SchedulerError("sinfo did not print each node's name, partition, state and comment")
    partitions: defaultdict[str, list[str]] = defaultdict(list)
    for node, partition, _, _ in rows:
        partitions[node].append(partition)
    closed = closed_nodes(show_records("reservation", "ReservationName", settings))
    boot_times = {
        fields["NodeName"]: int(fields["BootTime"])
        for fields in show_records("node", "NodeName", settings)
        if fields.get("BootTime", "").isdecimal()
    }
    return [
        _judge(node, tuple(partitions[node]), state, comment, closed, now, boot_times.get(node, 0))
        for node, (state, comment) in {row[0]: row[2:] for row in rows if row[0]}.items()
    ]


def closed_nodes(reservations: Iterable[dict[str, str]]) -> set[str]:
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
    more = f" and {len(nodes) - _NODES_NAMED} more" if len(nodes) > _NODES_NAMED else ""
    return f"{'node' if len(nodes) == 1 else 'each of'} {', '.join(nodes[:_NODES_NAMED])}{more}: {fault}"


def _judge(
    node: str,
    partitions: tuple[str, ...],
    state: str,
    comment: str,
    closed: Container[str],
    now: float,
    boot_time: int,
) -> NodeAgent:
    heartbeat = find_heartbeat(comment)
    status: Status
    fault = mend = None
    if heartbeat is None:
        status, (fault, mend) = "none", _NONE
    elif not heartbeat.keeps_promise:
        status, (fault, mend) = "faulty", FAULTS.get(heartbeat.state, _LATER_RELEASE)
    # A word lasts for hours on a large cluster, and a node may have crashed and come back with no agent.
    elif heartbeat.expiry_time > now and heartbeat.sent_time >= boot_time:
        status = "live"
    elif _AWAY.search(state.lower().replace("power_down", "")):  # That flag is only a wish.
        status = "away"
    else:
        status, (fault, mend) = "dead", _DEAD
    return NodeAgent(
        node=node,
        partitions=partitions,
        heartbeat=heartbeat,
        status=status,
        fault=fault,
        mend=mend,
        is_closed=node in closed,
    )
