"""How history is read and kept."""

from pydantic import Field

from jobfit.settings.section import Section


class HistorySettings(Section):
    """How history is read and kept."""

    first_read_days: float = Field(default=30, ge=0)
    """How far back the daemon reads the cluster's accounting when it first starts."""
