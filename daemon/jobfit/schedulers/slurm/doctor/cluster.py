"""All that `doctor` checks of Slurm, in order, with the checks of its agents and its accounting."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence

from jobfit.core.policy.modes import enforces
from jobfit.core.policy.steering import unreal_targets
from jobfit.core.records.decision import Mode
from jobfit.core.tag import find_tag
from jobfit.errors import JobfitError
from jobfit.schedulers.interface import SchedulerError
from jobfit.schedulers.slurm.agents import NodeAgent, read_agents
from jobfit.schedulers.slurm.checks import promise_checks
from jobfit.schedulers.slurm.commands import run_command
from jobfit.schedulers.slurm.configuration import Configuration
from jobfit.schedulers.slurm.doctor.controller import configuration_checks
from jobfit.schedulers.slurm.doctor.plugin import plugin_checks
from jobfit.schedulers.slurm.settings import SlurmSettings
from jobfit.schedulers.slurm.setup.plugin_files import plugin_texts
from jobfit.schedulers.slurm.site import read_site
from jobfit.settings import Settings
from jobfit.settings.policy import PolicySettings
from jobfit.setup.check import Check, Severity
from jobfit.setup.files import read_text
from jobfit.setup.upgrade_checks import upgrade_checks
from jobfit.units import listed

_CONTROLLER_FIX = "Run doctor on the controller's host, with slurmctld up (`scontrol ping`)."
_SLURMDBD_FIX = "Start slurmdbd."
_MAX_NAMES = 5
# No site allows a job a hundred times its memory for any other reason.
_LIFTED_PERCENT = 10_000
# A busy cluster has enough jobs in the first span, and is spared the longer ones.
_RECENT_SPANS = ("now-1hours", "now-1days", "now-14days")


def slurm_checks(settings: Settings, job_options: Sequence[str]) -> list[Check]:
    try:
        configuration = Configuration.read(settings.of(SlurmSettings))
    except SchedulerError as error:
        return [Check("controller", Severity.FAULT, str(error), _CONTROLLER_FIX)]
    cluster = f"{configuration.text('ClusterName')} runs Slurm {configuration.text('SLURM_VERSION')}"
    checks = [
        Check("controller", Severity.OK, cluster),
        *_guarded("plugin", _CONTROLLER_FIX, lambda: plugin_checks(configuration, settings, job_options)),
        *_guarded(
            "slurmdbd", _SLURMDBD_FIX, lambda: promise_checks(configuration, settings.of(SlurmSettings))
        ),
        *_guarded("agents", _CONTROLLER_FIX, lambda: agent_checks(configuration, settings)),
        *_guarded("client", _CONTROLLER_FIX, lambda: configuration_checks(configuration, settings)),
        *_guarded("slurmdbd", _SLURMDBD_FIX, lambda: accounting_checks(configuration, settings)),
        *_upgrade_checks(configuration, settings),
    ]
    return list(dict.fromkeys(checks))  # A slurmdbd that is down is met twice.


def _guarded(name: str, fix: str, checks: Callable[[], Iterable[Check]]) -> Iterator[Check]:
    try:
        yield from checks()
    except SchedulerError as error:
        yield Check(name, Severity.FAULT, str(error), fix)


def _upgrade_checks(configuration: Configuration, settings: Settings) -> list[Check]:
    """Slurm loads copies of our files, which an upgrade of the package leaves as they were."""
    checks = upgrade_checks(configuration.text("SLURM_VERSION"), settings)
    if not checks:
        return []
    folder = configuration.folder
    try:
        if all(read_text(file.path) == file.text for file in plugin_texts(folder, settings)):
            return checks
        cause = f"the files in {folder}/jobfit are not those of this jobfit and its settings"
    except JobfitError as error:
        cause = str(error)
    return [*checks, Check("upgrade", Severity.NOTE, cause, "Run `jobfit setup slurm --apply`.")]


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
        yield Check("agents", Severity.FAULT if is_fault else Severity.NOTE, text, group[0].fix)
    yield from _lifted_limit(configuration, [agent for agent in agents if agent.status == "none"])


def _enforcing(partitions: set[str], bookable: Sequence[str], policy: PolicySettings) -> set[str]:
    """A QOS, an account or a user in enforce mode needs only some partition in which to be booked."""
    if not bookable:
        return {name for name in partitions if enforces(policy, name)}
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


def accounting_checks(configuration: Configuration, settings: Settings) -> Iterator[Check]:
    site = read_site(settings.of(SlurmSettings))
    if site.federated:
        text = "in a federation a job may run on another cluster's nodes, so none is booked"
        yield Check("federation", Severity.NOTE, text)
    for fault in unreal_targets(settings, site):
        yield Check("steering", Severity.FAULT, fault, "Fix that rule, and reload the daemon.")
    if configuration.has_accounting:
        yield tag_field_check(settings.of(SlurmSettings))


def tag_field_check(settings: SlurmSettings) -> Check:
    """Looks at what else has written the tag's field lately."""
    if settings.tag_field == "comment":
        return Check("tag_field", Severity.OK, "the tag is in Comment, where the plugin guards it")
    values = _recent_admin_comments(settings)
    # The sacctmgr of 22.05 stores what it is given in lower case.
    if any(value.upper().startswith("JS1:") for value in values):
        return Check(
            "tag_field",
            Severity.FAULT,
            "Jobstats writes AdminComment too: it erases our tag in accounting, "
            "and skips tagged jobs when it fills gaps",
            'Set slurm.tag_field = "comment" and AccountingStoreFlags=job_comment, '
            "then run `jobfit setup slurm --apply`.",
        )
    if others := sum(bool(value) and find_tag(value) is None for value in values):
        return Check(
            "tag_field",
            Severity.NOTE,
            f"something else wrote AdminComment on {others} of {len(values)} recent jobs, which have no tag",
            "Text written at submit is kept beside the tag. "
            'If it is written later, set slurm.tag_field = "comment".',
        )
    return Check("tag_field", Severity.OK, "nothing else has overwritten AdminComment on recent jobs")


def _recent_admin_comments(settings: SlurmSettings) -> list[str]:
    argv = ["sacct", "--allusers", "--allocations", "--noheader", "--parsable2", "--format=AdminComment"]
    argv += ["--endtime=now", "--state=COMPLETED,FAILED,TIMEOUT,OUT_OF_MEMORY"]
    for span in _RECENT_SPANS:
        if values := run_command([*argv, f"--starttime={span}"], settings).splitlines():
            return values
    return []
