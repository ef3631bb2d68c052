"""REINFORCE with a per-step baseline. A step is a coflow's arrival, which all episodes on one trace share."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from jobfit.arrays import Floats
from jobfit.lab.coflow.fabric import completion_seconds
from jobfit.lab.coflow.features import FLOW_FEATURES
from jobfit.lab.coflow.learned import Learned
from jobfit.lab.coflow.network import Network
from jobfit.lab.coflow.trace import Trace
from jobfit.lab.coflow.workload import HOSTS, Purpose, draw_workload

# Order hardly matters on an idle fabric, so there is little to learn from one.
_LOADS = (0.5, 0.9)
_NOISE = 0.3
_DISCOUNT_SECONDS = 0.7
# By layer. Sixteen hidden units all move each output, so their weights take smaller steps than its bias.
_STEP_SIZES = (0.01, 0.01, 0.004, 0.05)
_MOMENTUM, _SCALE_MEMORY = 0.8, 0.99


@dataclass(frozen=True, slots=True, kw_only=True)
class Plan:
    seed: int = 0
    iterations: int = 300
    episodes: int = 4  # Of each iteration, all on one fresh trace.
    coflows: int = 150
    hosts: int = HOSTS


def train(plan: Plan, advance: Callable[[int], None] = lambda iterations: None) -> Network:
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

    def discounted(moments: Floats) -> Floats:
        ahead = np.maximum(moments - arrivals[:, None], 0)
        total: Floats = np.exp(-ahead / _DISCOUNT_SECONDS).sum(axis=1)
        return total

    return _DISCOUNT_SECONDS * (discounted(ends) - discounted(arrivals))
