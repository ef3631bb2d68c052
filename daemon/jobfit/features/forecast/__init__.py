"""Forecasts of demand."""

from jobfit.registry import Capability, Command, Group

CAPABILITY = Capability(
    commands=(Command("forecast", Group.CLUSTER, "command", "Forecast submissions and demand by the hour."),),
    settings={"forecast": "settings:ForecastSettings"},
)
