"""Forecasts of demand."""

from jobfit.registry import Capability, Command, Group, Process

CAPABILITY = Capability(
    commands=(
        Command(
            "forecast",
            Group.CLUSTER,
            "command",
            "Forecast submissions and demand by the hour.",
            is_heavy=True,
        ),
    ),
    settings={"forecast": "settings:ForecastSettings"},
    processes=(Process("forecast", "service:run", lambda settings: settings.forecast.enabled),),
)
