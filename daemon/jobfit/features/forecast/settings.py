"""The forecast of demand that the daemon exports."""

from pydantic import Field

from jobfit.section import Section


class ForecastSettings(Section):
    """The forecast of demand that the daemon exports."""

    enabled: bool = True
    """Export the forecast as metrics."""
    window_hours: int = Field(default=4, ge=1, le=168)
    """The length of the quietest window that the forecast names for maintenance."""
