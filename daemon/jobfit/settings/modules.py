"""How module loads reach the daemon."""

from jobfit.settings.section import Section


class ModuleSettings(Section):
    """How module loads reach the daemon."""

    enabled: bool = False
    """Take in module loads."""
