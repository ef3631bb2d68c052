"""Kinds of job, and where each is sent."""

from jobfit.settings.section import Section


class ProfileSettings(Section):
    """Kinds of job, and where each is sent."""
