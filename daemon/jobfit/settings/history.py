"""How history is read and kept."""

from zoneinfo import ZoneInfo

from pydantic import Field, field_validator

from jobfit.section import Section


class HistorySettings(Section):
    """How history is read and kept."""

    first_read_days: float = Field(default=30, ge=0, le=36500)
    """How far back the daemon reads the cluster's accounting when it first starts."""
    window_hours: float = Field(default=6, ge=0.01, le=8760)
    """The most new accounting that one call to Slurm asks for. Lower it on a very busy cluster."""
    time_zone: str = "local"
    """The zone of times that state none, such as UTC or Europe/Oslo. `local` is this machine's."""

    @field_validator("time_zone")
    @classmethod
    def _is_zone(cls, name: str) -> str:
        try:
            if name != "local":
                ZoneInfo(name)
        except (KeyError, ValueError, OSError):
            raise ValueError(f"{name!r} is not local or a time zone such as UTC or Europe/Oslo") from None
        return name
