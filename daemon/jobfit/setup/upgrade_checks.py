"""Noticing that the scheduler, or jobfit itself, has changed since `jobfit setup` ran."""

from jobfit.settings import Settings
from jobfit.setup.check import Check, Severity


def upgrade_checks(running: str, settings: Settings) -> list[Check]:
    """Empty where `jobfit setup` has recorded no release."""
    recorded, scheduler = settings.daemon.scheduler_release, settings.daemon.scheduler
    if not recorded:
        return []
    if recorded == running:
        return [Check("upgrade", Severity.OK, f"{running} is the release for which jobfit was set up")]
    text = f"the scheduler has gone from {recorded} to {running} since jobfit was set up"
    fix = f"Run `jobfit doctor --rehearse`, and then `jobfit setup {scheduler} --apply`."
    return [Check("upgrade", Severity.NOTE, text, fix)]
