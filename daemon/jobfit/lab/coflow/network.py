"""The policy's neural network, and its file."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from jobfit.arrays import Floats
from jobfit.errors import JobfitError
from jobfit.lab.coflow.features import COFLOW_FEATURES, FLOW_FEATURES
from jobfit.units import MIB

SHIPPED = Path(__file__).with_name("policy.json")
_FORMAT = "jobfit coflow policy 1"
_LAYERS = ("hidden_weights", "hidden_bias", "output_weights", "output_bias")
_HIDDEN_UNITS = 16
# Far beyond what training gives: a file past these is damaged, or is something else.
_LARGEST_WEIGHT = 1e6
_LARGEST_FILE_BYTES = 16 * MIB


@dataclass(frozen=True, slots=True)
class Network:
    """From a coflow's features as it arrives, to the weight of each feature of its flows."""

    hidden_weights: Floats
    hidden_bias: Floats
    output_weights: Floats
    output_bias: Floats

    @staticmethod
    def untrained(random: np.random.Generator) -> "Network":
        """Its output is zero, which leaves the smallest bottleneck first."""
        return Network(
            random.normal(0, 0.5, (len(COFLOW_FEATURES), _HIDDEN_UNITS)),
            random.normal(0, 0.5, _HIDDEN_UNITS),
            np.zeros((_HIDDEN_UNITS, len(FLOW_FEATURES))),
            np.zeros(len(FLOW_FEATURES)),
        )

    def layers(self) -> list[Floats]:
        return [getattr(self, name) for name in _LAYERS]

    def output(self, states: Floats) -> Floats:
        return self._hidden(states) @ self.output_weights + self.output_bias

    def gradient(self, states: Floats, pull: Floats) -> list[Floats]:
        """Of `(output(states) * pull).sum()`, by layer."""
        hidden = self._hidden(states)
        inner = pull @ self.output_weights.T * (1 - hidden**2)
        return [states.T @ inner, inner.sum(axis=0), hidden.T @ pull, pull.sum(axis=0)]

    def _hidden(self, states: Floats) -> Floats:
        return np.tanh(states @ self.hidden_weights + self.hidden_bias)


def dump_network(network: Network, training: dict[str, object]) -> str:
    """JSON with a field on each line. `training` records how it was made."""
    fields = {
        "format": _FORMAT,
        "training": training,
        "coflow_features": COFLOW_FEATURES,
        "flow_features": FLOW_FEATURES,
        **{name: getattr(network, name).round(5).tolist() for name in _LAYERS},
    }
    return "{\n" + ",\n".join(f'  "{name}": {json.dumps(value)}' for name, value in fields.items()) + "\n}\n"


def load_network(path: Path = SHIPPED) -> Network:
    try:
        with path.open("rb") as file:
            return _network_of(json.loads(file.read(_LARGEST_FILE_BYTES)))
    except OSError as error:
        raise JobfitError(f"cannot read {path}: {error.strerror}") from None
    except (ValueError, TypeError, OverflowError, RecursionError) as error:
        raise JobfitError(f"{path} is not a policy from `jobfit coflow train`: {error}") from None


def _network_of(fields: object) -> Network:
    if not isinstance(fields, dict) or fields.get("format") != _FORMAT:
        raise ValueError(f"its format is not {_FORMAT!r}")
    features = (fields.get("coflow_features"), fields.get("flow_features"))
    if features != (list(COFLOW_FEATURES), list(FLOW_FEATURES)):
        raise ValueError("it was trained on other features; train it again")
    network = Network(*(np.array(fields.get(name), np.float64) for name in _LAYERS))
    inputs, hidden, outputs = len(COFLOW_FEATURES), network.hidden_bias.size, len(FLOW_FEATURES)
    shapes = ((inputs, hidden), (hidden,), (hidden, outputs), (outputs,))
    for name, layer, shape in zip(_LAYERS, network.layers(), shapes, strict=True):
        if layer.shape != shape or not (np.abs(layer) < _LARGEST_WEIGHT).all():
            raise ValueError(f"{name} is not {' by '.join(map(str, shape))} numbers of a sane size")
    return network
