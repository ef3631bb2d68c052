"""What the pool's execute nodes advertise of their agents."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass

from jobfit.agent.htcondor.config import FAULTS, KEEPS_PROMISE
from jobfit.formats.nodes import Node, NodesByPartitions, grouped
from jobfit.schedulers.htcondor.formats.classad import Ad, BadAd
from jobfit.schedulers.htcondor.schedd import Schedd
from jobfit.schedulers.tasks import NodesRead
from jobfit.setup.check import Check, Severity
from jobfit.units import MIB, listed

_ATTRIBUTES = ("Machine", "PartitionableSlot", "JobfitAgent", "JobfitSchedds")
_NOT_SET_UP, _DEAD, _STATIC = "not set up", "dead", "static"
_SETUP = "Install jobfit-node there, and run `jobfit-agent setup --apply`."
_FAULTS = FAULTS | {_DEAD: ("its agent does not run", "See `journalctl -u jobfit-agent` on the node.")}
_NOTES = {
    _NOT_SET_UP: ("it has no agent", _SETUP),
    _STATIC: ("its slots are static", "Give it a partitionable slot."),
}
_MAX_NAMED = 10


@dataclass(frozen=True, slots=True)
class ExecuteNode:
    name: str
    state: str  # Its agent's, or why it has none.
    schedds: Collection[object] = ()  # Whose bookings it takes.
    is_closed: bool = False
    overdraft_mib: int = 0
    waiting_jobs: int = 0


def read_nodes(schedd: Schedd) -> list[ExecuteNode]:
    nodes: dict[str, ExecuteNode] = {}
    for ad in schedd.slots("DynamicSlot isnt true", _ATTRIBUTES):
        try:
            node = _node(ad)
        except BadAd:
            continue  # A glidein may advertise anything.
        if node.name not in nodes or node.state != _STATIC:
            nodes[node.name] = node
    return list(nodes.values())


def read_sizes(schedd: Schedd, partitions: frozenset[str]) -> NodesByPartitions:
    machines: dict[str | None, Node] = {}
    for ad in schedd.slots("DynamicSlot isnt true", ("Machine", "TotalCpus", "TotalMemory")):
        with suppress(BadAd):
            if (cpus := ad.number("TotalCpus")) and (memory_mib := ad.number("TotalMemory")):
                machines[ad.text("Machine")] = partitions, cpus, memory_mib * MIB
    return grouped(Counter(machines.values()))


def _node(ad: Ad) -> ExecuteNode:
    name, agent, schedds = ad.text("Machine") or "", ad.record("JobfitAgent"), ad.value("JobfitSchedds")
    if not isinstance(schedds, list | tuple):
        return ExecuteNode(name, _NOT_SET_UP)
    state = agent.text("State") or _DEAD
    if state == KEEPS_PROMISE and not ad.flag("PartitionableSlot"):
        state = _STATIC
    counts = (agent.number("OverdraftMiB") or 0, agent.number("WaitingJobs") or 0)
    return ExecuteNode(name, state, schedds, agent.flag("Closed"), *counts)


def count_nodes(nodes: list[ExecuteNode]) -> NodesRead:
    kinds = {KEEPS_PROMISE: "live", _STATIC: "live", _DEAD: "dead", _NOT_SET_UP: "none"}
    agents = Counter(kinds.get(node.state, "faulty") for node in nodes)
    return NodesRead(
        agents={kind: agents[kind] for kind in ("live", "dead", "faulty", "none")},
        closed_nodes=sum(node.is_closed for node in nodes),
        overdraft_bytes=sum(node.overdraft_mib for node in nodes) * MIB,
        waiting_jobs=sum(node.waiting_jobs for node in nodes),
    )


def node_checks(nodes: list[ExecuteNode], schedds: Collection[str]) -> Iterator[Check]:
    """No fault of a node harms a job: it gets its whole request there."""
    by_state: defaultdict[str, list[ExecuteNode]] = defaultdict(list)
    for node in nodes:
        by_state[node.state].append(node)
    guarded = by_state.pop(KEEPS_PROMISE, [])
    if guarded:
        yield Check("agents", Severity.OK, f"{len(guarded)} of {len(nodes)} execute nodes keep the promise")
    elif not nodes:
        yield Check("agents", Severity.NOTE, "the collector knows no execute node", _SETUP)
    for state, found in sorted(by_state.items()):
        cause, fix = _NOTES.get(state) or _FAULTS.get(state) or (f"its agent says {state[:40]!r}", _SETUP)
        severity = Severity.NOTE if state in _NOTES else Severity.FAULT
        yield Check("agents", severity, f"no job is booked on {_names(found)}: {cause}", fix)
    for schedd in schedds:
        if unaware := [node for node in guarded if schedd not in node.schedds]:
            text = f"no job of {schedd} is booked on {_names(unaware)}, set up before that schedd was"
            yield Check("agents", Severity.FAULT, text, "Run `jobfit-agent setup --apply` there again.")


def _names(nodes: list[ExecuteNode]) -> str:
    return listed(sorted(node.name for node in nodes), _MAX_NAMED)
