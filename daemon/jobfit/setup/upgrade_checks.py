"""Noticing that the scheduler, or jobfit itself, has changed since `jobfit setup` ran."""

from jobfit.errors import JobfitError
from jobfit.schedulers.slurm.configuration import Configuration
from jobfit.schedulers.slurm.setup.plugin_texts import plugin_texts
from jobfit.settings import Settings
from jobfit.setup.check import Check, Severity
from jobfit.setup.files import read_text


def upgrade_checks(running: str, settings: Settings) -> list[Check]:
    """Empty where `jobfit setup` has recorded no release."""
    recorded, scheduler = settings.daemon.scheduler_release, settings.daemon.scheduler
    if not recorded:
        return []
    if recorded == running:
        return [Check("upgrade", Severity.OK, f"{running} is the release for which jobfit was set up")]
    text = f"the scheduler has gone from {recorded} to {running} since jobfit was set up"
    mend = f"Run `jobfit doctor --rehearse`, and then `jobfit setup {scheduler} --apply`."
    return [Check("upgrade", Severity.NOTE, text, mend)]


def slurm_upgrade_checks(configuration: Configuration, settings: Settings) -> list[Check]:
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
