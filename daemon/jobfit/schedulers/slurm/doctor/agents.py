"""Which nodes have an agent that keeps the promise, and so in which partitions jobs can be booked."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from jobfit.core.records.decision import Mode
from jobfit.schedulers.slurm.agents import NodeAgent, read_agents
from jobfit.schedulers.slurm.configuration import Configuration
from jobfit.schedulers.slurm.settings import SlurmSettings
from jobfit.settings import Settings
from jobfit.settings.policy import PolicySettings
from jobfit.setup.check import Check, Severity
from jobfit.units import listed

_MAX_NAMES = 5
# No site allows a job a hundred times its memory for any other reason.
_LIFTED_PERCENT = 10_000


def agent_checks(configuration: Configuration, settings: Settings) -> Iterator[Check]:
    agents = read_agents(settings.of(SlurmSettings))
    lacking = [agent for agent in agents if agent.fault]
    bookable = sorted(_partitions(agents) - _partitions(lacking))
    if bookable:
        yield Check(
            "agents", Severity.OK, f"jobs can be booked in {', '.join(bookable)}: each node has its agent"
        )

    enforcing = _enforcing(_partitions(agents), bookable, settings.policy)
    # A dead agent is a fault in any mode: its node's cgroup.conf counts on it to end a job over its request.
    groups: defaultdict[tuple[bool, str], list[NodeAgent]] = defaultdict(list)
    for agent in lacking:
        is_fault = agent.status == "dead" or not enforcing.isdisjoint(agent.partitions)
        groups[is_fault, str(agent.fault)].append(agent)
    for (is_fault, fault), group in groups.items():
        partitions = listed(sorted(_partitions(group)), _MAX_NAMES)
        text = f"jobs in {partitions} keep their full request, because of {_nodes(group)}: {fault}"
        yield Check("agents", Severity.FAULT if is_fault else Severity.NOTE, text, group[0].mend)
    yield from _lifted_limit(configuration, [agent for agent in agents if agent.status == "none"])


def _enforcing(partitions: set[str], bookable: Sequence[str], policy: PolicySettings) -> set[str]:
    """A user or an account in enforce mode needs only some partition in which to be booked."""
    if not bookable and Mode.ENFORCE in (*policy.user_modes.values(), *policy.account_modes.values()):
        return partitions
    return {name for name in partitions if policy.partition_modes.get(name, policy.mode) is Mode.ENFORCE}


def _lifted_limit(configuration: Configuration, without_agent: Sequence[NodeAgent]) -> Iterator[Check]:
    percent = float(configuration.text("AllowedRAMSpace").rstrip("%") or 100)
    if without_agent and configuration.constrains_memory and percent >= _LIFTED_PERCENT:
        yield Check(
            "cgroup_conf",
            Severity.FAULT,
            f"the controller's cgroup.conf has AllowedRAMSpace={percent:.0f}, which needs an agent: "
            f"with it, a job over its request would stall on {_nodes(without_agent)}, and not be killed",
            "Set up their agents, or put your own AllowedRAMSpace back, and lift it only beside an agent.",
        )


def _partitions(agents: Iterable[NodeAgent]) -> set[str]:
    return {name for agent in agents for name in agent.partitions}


def _nodes(agents: Sequence[NodeAgent]) -> str:
    names = listed([agent.node for agent in agents], _MAX_NAMES)
    return f"node {names}" if len(agents) == 1 else f"each of {names}"
