"""How the daemon reaches an HTCondor pool."""

from jobfit.settings.section import Section


class HTCondorSettings(Section):
    """How the daemon reaches an HTCondor pool."""
