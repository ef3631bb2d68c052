"""A neural model for `jobfit forecast --model lstm`."""

from jobfit.registry import Capability

CAPABILITY = Capability(forecast_models={"lstm": "model:learn_lstm"})
