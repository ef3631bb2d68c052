"""The learned policy, its network and its training.

A flow's key is the logarithm of its coflow's bottleneck, plus weighted features.
"""

import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from jobfit.arrays import Floats, Indices
from jobfit.errors import JobfitError
from jobfit.lab.coflow.fabric import Demand, Fabric, completion_seconds
from jobfit.lab.coflow.policies import Queueing
from jobfit.lab.coflow.trace import HOSTS, Purpose, Trace, draw_workload
from jobfit.units import MIB

COFLOW_FEATURES = ("spread", "contention", "delay", "place", "crowding")
FLOW_FEATURES = (
    "constant",
    "spread",
    "contention",
    "delay",
    "busier_port_slack",
    "lighter_port_slack",
    "queue_slack",
    "flow_share",
    "port_contention",
)
SHIPPED = Path(__file__).with_name("policy.json")
_FORMAT = "jobfit coflow policy 1"
_LAYERS = ("hidden_weights", "hidden_bias", "output_weights", "output_bias")
_HIDDEN_UNITS = 16
# Far beyond what training gives: a file past these is damaged, or is something else.
_MAX_WEIGHT = 1e6
_MAX_FILE_BYTES = 16 * MIB
# Order hardly matters on an idle fabric, so there is little to learn from one.
_LOADS = (0.5, 0.9)
_NOISE = 0.3
_DISCOUNT_SECONDS = 0.7
# By layer. Sixteen hidden units all move each output, so their weights take smaller steps than its bias.
_STEP_SIZES = (0.01, 0.01, 0.004, 0.05)
_MOMENTUM, _SCALE_MEMORY = 0.8, 0.99


class Features(NamedTuple):
    """Every figure is a ratio, so it fits any fabric and any scale of traffic."""

    coflows: Floats  # By coflow and feature.
    flows: Floats  # By feature and flow.


def features_of(fabric: Fabric, demand: Demand) -> Features:
    loads, bottlenecks, row = demand.loads, demand.bottlenecks, demand.row
    sender, receiver = fabric.sender[demand.flows], fabric.receiver[demand.flows]
    work = loads.sum(axis=1)

    # A coflow claims its bottleneck port in full, and a port with half that load by a quarter.
    claims = np.square(loads / bottlenecks[:, None]).sum(axis=0)
    claims_met = loads @ claims / work
    crowding = claims_met.mean()

    # What each coflow would wait for at each port, if the smallest bottleneck went first.
    order = np.argsort(bottlenecks, kind="stable")
    place = np.argsort(order)
    queued = loads[order].cumsum(axis=0)[place] * (loads > 0)
    longest_queue = queued.max(axis=1)

    of_coflows = {
        "spread": np.log(work / 2 / bottlenecks),
        "contention": np.log(claims_met / crowding),
        "delay": np.log(longest_queue / bottlenecks),
        "place": (place + 0.5) / len(loads) - 0.5,
        "crowding": np.full(len(loads), np.log(crowding)),
    }
    bottleneck, port_loads = bottlenecks[row], demand.port_loads()
    longer_queue = np.maximum(queued.take(demand.sending), queued.take(demand.receiving))
    of_flows = {
        "constant": np.ones(len(row)),
        **{name: of_coflows[name].take(row) for name in ("spread", "contention", "delay")},
        "busier_port_slack": 1 - np.maximum(*port_loads) / bottleneck,
        "lighter_port_slack": 1 - np.minimum(*port_loads) / bottleneck,
        "queue_slack": 1 - longer_queue / longest_queue[row],
        "flow_share": fabric.remaining[demand.flows] / bottleneck,
        "port_contention": np.log((1 + claims[sender] + claims[receiver]) / (1 + 2 * crowding)),
    }
    return Features(
        coflows=np.column_stack([of_coflows[name] for name in COFLOW_FEATURES]),
        flows=np.array([of_flows[name] for name in FLOW_FEATURES]),
    )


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
            return _network_of(json.loads(file.read(_MAX_FILE_BYTES)))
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
        if layer.shape != shape or not (np.abs(layer) < _MAX_WEIGHT).all():
            raise ValueError(f"{name} is not {' by '.join(map(str, shape))} numbers of a sane size")
    return network


class Learned(Queueing):
    """Its action, as each coflow arrives, is that coflow's weights. Training adds `noise` to explore."""

    def __init__(self, network: Network, coflows: int, noise: Floats | None = None) -> None:
        super().__init__()
        self._network = network
        self._weights = np.zeros((coflows, len(FLOW_FEATURES))) if noise is None else noise.copy()
        self._is_new = np.ones(coflows, bool)
        self.states = np.zeros((coflows, len(COFLOW_FEATURES)))

    def inherit(self, coflows: Indices, earlier: "Learned", earlier_coflows: Indices) -> None:
        """These coflows keep the weights that they got on arrival, under other numbers."""
        self._weights[coflows] = earlier._weights[earlier_coflows]
        self._is_new[coflows] = earlier._is_new[earlier_coflows]

    def keys(self, fabric: Fabric, demand: Demand) -> Floats:
        features = features_of(fabric, demand)
        rows = self._is_new[demand.coflows].nonzero()[0]
        if len(rows):
            new = demand.coflows[rows]
            self._is_new[new] = False
            self.states[new] = features.coflows[rows]
            self._weights[new] += self._network.output(features.coflows[rows])
        weights = self._weights[demand.coflows].T.take(demand.row, axis=1)
        keys: Floats = np.log(demand.bottlenecks)[demand.row] + np.einsum("kf,kf->f", weights, features.flows)
        keys -= keys.min()
        return keys


@dataclass(frozen=True, slots=True, kw_only=True)
class Plan:
    seed: int = 0
    iterations: int = 300
    episodes: int = 4  # Of each iteration, all on one fresh trace.
    coflows: int = 150
    hosts: int = HOSTS


def train(plan: Plan, advance: Callable[[int], None] = lambda iterations: None) -> Network:
    """REINFORCE with a per-step baseline. A step is a coflow's arrival, the same in all episodes."""
    random = np.random.default_rng(plan.seed)
    network = Network.untrained(random)
    momenta = [np.zeros_like(layer) for layer in network.layers()]
    scales = [np.zeros_like(layer) for layer in network.layers()]
    for done in range(plan.iterations):
        load, seed = random.uniform(*_LOADS), int(random.integers(2**62))
        trace = draw_workload(load, plan.coflows, seed, hosts=plan.hosts, purpose=Purpose.TRAINING)
        gradient = policy_gradient(network, trace, plan.episodes, random)
        # Adam, with steps that shrink to nothing so that the last noisy gradients do not decide the result.
        pace = (1 - done / plan.iterations) / (1 - _MOMENTUM ** (done + 1))
        for layer, slope, momentum, scale, step_size in zip(
            network.layers(), gradient, momenta, scales, _STEP_SIZES, strict=True
        ):
            momentum += (1 - _MOMENTUM) * (slope - momentum)
            scale += (1 - _SCALE_MEMORY) * (slope**2 - scale)
            layer += step_size * pace * momentum / np.sqrt(scale / (1 - _SCALE_MEMORY ** (done + 1)) + 1e-12)
        advance(1)
    return network


def policy_gradient(
    network: Network, trace: Trace, episodes: int, random: np.random.Generator
) -> list[Floats]:
    """Actions are Gaussian about the network's output, so the noise is the slope of their log-likelihood."""
    arrivals = trace.coflow_arrival_seconds()
    noises = random.normal(0, _NOISE, (episodes, len(arrivals), len(FLOW_FEATURES)))
    states, returns = [], []
    for noise in noises:
        policy = Learned(network, len(arrivals), noise)
        returns.append(discounted_returns(arrivals, arrivals + completion_seconds(trace, policy)))
        states.append(policy.states)
    advantages = returns - np.mean(returns, axis=0)
    pull = noises * advantages[:, :, None] / (advantages.std() + 1e-9) / advantages.size
    return network.gradient(np.concatenate(states), np.concatenate(pull))


def discounted_returns(arrivals: Floats, ends: Floats) -> Floats:
    """From each arrival on. Every unfinished coflow costs one a second, which sums to completion time."""

    def discounted(times: Floats) -> Floats:
        ahead = np.maximum(times - arrivals[:, None], 0)
        total: Floats = np.exp(-ahead / _DISCOUNT_SECONDS).sum(axis=1)
        return total

    return _DISCOUNT_SECONDS * (discounted(ends) - discounted(arrivals))
