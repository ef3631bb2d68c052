"""Checking the whole chain. A link that cannot be examined is a fault, and the others are still checked."""

from collections.abc import Callable, Iterable, Iterator, Sequence

from jobfit.policy.steering import unreal_targets
from jobfit.schedulers.interface import SchedulerError
from jobfit.schedulers.slurm.checks import Check, Verdict, rescue_checks
from jobfit.schedulers.slurm.configuration import Configuration
from jobfit.schedulers.slurm.site import read_site
from jobfit.settings import Settings
from jobfit.setup.checks.cluster import configuration_checks, site_checks, tag_field_check
from jobfit.setup.checks.daemon import daemon_checks
from jobfit.setup.checks.modules import module_checks
from jobfit.setup.checks.pool import pool_checks
from jobfit.setup.checks.upgrade import slurm_upgrade_checks

_CONTROLLER_MEND = "Run doctor on the controller's host, with slurmctld up (`scontrol ping`)."


def examine(settings: Settings, job_options: Sequence[str] = ()) -> list[Check]:
    """`job_options` are given to sbatch for the trial submission."""
    if settings.daemon.scheduler == "htcondor":
        return [*pool_checks(settings), *daemon_checks(None, settings, ()), *module_checks(settings)]
    try:
        configuration = Configuration.read(settings.slurm)
    except SchedulerError as error:
        unreachable = Check("controller", Verdict.FAULT, str(error), _CONTROLLER_MEND)
        return [unreachable, *daemon_checks(None, settings, job_options), *module_checks(settings)]
    cluster = f"{configuration.text('ClusterName')} runs Slurm {configuration.text('SLURM_VERSION')}"

    def from_accounting() -> Iterator[Check]:
        site = read_site(settings.slurm)
        yield from site_checks(site)
        for fault in unreal_targets(settings, site):
            yield Check("steering", Verdict.FAULT, fault, "Mend that rule, and reload the daemon.")
        if configuration.has_accounting:
            yield tag_field_check(settings.slurm)

    groups = (
        ("plugin", _CONTROLLER_MEND, lambda: daemon_checks(configuration, settings, job_options)),
        ("slurmdbd", "Start slurmdbd.", lambda: rescue_checks(configuration, settings.slurm)),
        ("client", _CONTROLLER_MEND, lambda: configuration_checks(configuration, settings.slurm)),
        ("slurmdbd", "Start slurmdbd.", from_accounting),
    )
    checks = [check for group in groups for check in _guarded(*group)]
    checks += slurm_upgrade_checks(configuration, settings)
    return [Check("controller", Verdict.OK, cluster), *dict.fromkeys(checks), *module_checks(settings)]


def _guarded(name: str, mend: str, checks: Callable[[], Iterable[Check]]) -> Iterator[Check]:
    try:
        yield from checks()
    except SchedulerError as error:
        yield Check(name, Verdict.FAULT, str(error), mend)
