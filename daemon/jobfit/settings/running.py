"""Sampling running jobs, and what is done about zombies."""

from jobfit.settings.section import Section


class RunningSettings(Section):
    """Sampling running jobs, and what is done about zombies."""

    enabled: bool = True
    """Sample running jobs."""
