"""Noticing that the scheduler is no longer the release for which jobfit was set up."""

from jobfit.schedulers.slurm.checks import Check, Verdict
from jobfit.settings import Settings


def upgrade_checks(running: str, settings: Settings) -> list[Check]:
    """Empty where `jobfit setup` has recorded no release."""
    recorded, scheduler = settings.daemon.scheduler_release, settings.daemon.scheduler
    if not recorded:
        return []
    if recorded == running:
        return [Check("upgrade", Verdict.OK, f"{running} is the release for which jobfit was set up")]
    text = f"the scheduler has gone from {recorded} to {running} since jobfit was set up"
    mend = f"Try a rescue with `jobfit doctor --rehearse`, then run `jobfit setup {scheduler} --apply`."
    return [Check("upgrade", Verdict.NOTE, text, mend)]
