"""Checking the whole chain. A link that cannot be examined is a fault, and the others are still checked."""

from collections.abc import Callable, Iterable, Iterator, Sequence

from jobfit.features.modules.checks import module_checks
from jobfit.schedulers.htcondor.doctor import pool_checks
from jobfit.schedulers.interface import SchedulerError
from jobfit.schedulers.slurm.checks import promise_checks
from jobfit.schedulers.slurm.configuration import Configuration
from jobfit.schedulers.slurm.doctor.accounting import accounting_checks
from jobfit.schedulers.slurm.doctor.agents import agent_checks
from jobfit.schedulers.slurm.doctor.controller import configuration_checks
from jobfit.schedulers.slurm.doctor.plugin import plugin_checks
from jobfit.schedulers.slurm.settings import SlurmSettings
from jobfit.settings import Settings
from jobfit.setup.check import Check, Severity
from jobfit.setup.daemon_checks import daemon_checks
from jobfit.setup.upgrade_checks import slurm_upgrade_checks

_CONTROLLER_MEND = "Run doctor on the controller's host, with slurmctld up (`scontrol ping`)."
_SLURMDBD_MEND = "Start slurmdbd."


def examine(settings: Settings, job_options: Sequence[str], tell: Callable[[str], None]) -> list[Check]:
    """`job_options` are given to sbatch for the trial submission. `tell` is told what is waited for."""
    if settings.daemon.scheduler == "htcondor":
        scheduler = pool_checks(settings)
    else:
        scheduler = _slurm_checks(settings, job_options)
    faults = tuple(check.text for check in scheduler if check.is_fault)
    daemon = daemon_checks(settings, is_rest_sound=not faults, tell=tell)
    # A fault that the daemon sees too is told once, where its mend is known.
    daemon = [check for check in daemon if not check.text.endswith(faults)]
    return [*daemon, *scheduler, *module_checks(settings)]


def _slurm_checks(settings: Settings, job_options: Sequence[str]) -> list[Check]:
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
        *slurm_upgrade_checks(configuration, settings),
    ]
    return list(dict.fromkeys(checks))  # A slurmdbd that is down is met twice.


def _guarded(name: str, mend: str, checks: Callable[[], Iterable[Check]]) -> Iterator[Check]:
    try:
        yield from checks()
    except SchedulerError as error:
        yield Check(name, Severity.FAULT, str(error), mend)
