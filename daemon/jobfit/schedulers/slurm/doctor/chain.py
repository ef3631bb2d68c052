"""All that `doctor` checks of Slurm, in order."""

from collections.abc import Callable, Iterable, Iterator, Sequence

from jobfit.errors import JobfitError
from jobfit.schedulers.interface import SchedulerError
from jobfit.schedulers.slurm.checks import promise_checks
from jobfit.schedulers.slurm.configuration import Configuration
from jobfit.schedulers.slurm.doctor.accounting import accounting_checks
from jobfit.schedulers.slurm.doctor.agents import agent_checks
from jobfit.schedulers.slurm.doctor.controller import configuration_checks
from jobfit.schedulers.slurm.doctor.plugin import plugin_checks
from jobfit.schedulers.slurm.settings import SlurmSettings
from jobfit.schedulers.slurm.setup.plugin_texts import plugin_texts
from jobfit.settings import Settings
from jobfit.setup.check import Check, Severity
from jobfit.setup.files import read_text
from jobfit.setup.upgrade_checks import upgrade_checks

_CONTROLLER_MEND = "Run doctor on the controller's host, with slurmctld up (`scontrol ping`)."
_SLURMDBD_MEND = "Start slurmdbd."


def slurm_checks(settings: Settings, job_options: Sequence[str]) -> list[Check]:
    try:
        configuration = Configuration.read(settings.of(SlurmSettings))
    except SchedulerError as error:
        return [Check("controller", Severity.FAULT, str(error), _CONTROLLER_MEND)]
    cluster = f"{configuration.text('ClusterName')} runs Slurm {configuration.text('SLURM_VERSION')}"
    checks = [
        Check("controller", Severity.OK, cluster),
        *_guarded("plugin", _CONTROLLER_MEND, lambda: plugin_checks(configuration, settings, job_options)),
        *_guarded(
            "slurmdbd", _SLURMDBD_MEND, lambda: promise_checks(configuration, settings.of(SlurmSettings))
        ),
        *_guarded("agents", _CONTROLLER_MEND, lambda: agent_checks(configuration, settings)),
        *_guarded("client", _CONTROLLER_MEND, lambda: configuration_checks(configuration, settings)),
        *_guarded("slurmdbd", _SLURMDBD_MEND, lambda: accounting_checks(configuration, settings)),
        *_upgrade_checks(configuration, settings),
    ]
    return list(dict.fromkeys(checks))  # A slurmdbd that is down is met twice.


def _guarded(name: str, mend: str, checks: Callable[[], Iterable[Check]]) -> Iterator[Check]:
    try:
        yield from checks()
    except SchedulerError as error:
        yield Check(name, Severity.FAULT, str(error), mend)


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
