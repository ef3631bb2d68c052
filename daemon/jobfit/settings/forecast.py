"""The forecast of demand that the daemon exports."""

from jobfit.settings.section import Section


class ForecastSettings(Section):
    """The forecast of demand that the daemon exports."""

    enabled: bool = True
    """Export the forecast as metrics."""
