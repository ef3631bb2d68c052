import json
from dataclasses import asdict, replace

import numpy as np
import pytest

from jobfit.errors import JobfitError
from jobfit.lab.coflow import learned
from jobfit.lab.coflow.comparison import Estimate
from jobfit.lab.coflow.fabric import completion_seconds
from jobfit.lab.coflow.learned import (
    SHIPPED,
    Learned,
    Network,
    Plan,
    discounted_returns,
    dump_network,
    load_network,
    train,
)
from jobfit.lab.coflow.policies import Fair, Varys
from jobfit.lab.coflow.trace import GIGABIT_BYTES, Purpose, draw_workload


def learned_times(network, trace):
    return completion_seconds(trace, Learned(network, len(trace.coflow_names)))


def test_the_workload_is_the_stated_one():
    trace = draw_workload(0.6, 20_000, seed=0)
    widths, gaps = np.bincount(trace.coflow), np.diff(trace.coflow_arrival_seconds())
    assert (widths.min(), widths.max(), len(trace.host_names)) == (1, 50, 32)
    # A fifth are lone flows, beside the coflows that happen to have one flow.
    lone_share = trace.size_bytes[widths[trace.coflow] == 1].sum() / trace.size_bytes.sum()
    assert lone_share == pytest.approx(0.2 + 0.8 * 0.6 / 15, abs=0.01)
    assert (widths >= 16).mean() / 0.8 == pytest.approx(0.4, abs=0.01)
    assert trace.size_bytes.sum() / gaps.sum() / (32 * GIGABIT_BYTES) == pytest.approx(0.6, rel=0.02)
    assert gaps.std() == pytest.approx(gaps.mean(), rel=0.03)
    assert (trace.source != trace.destination).all()


def test_no_seed_gives_the_traffic_of_training():
    judged, trained = (draw_workload(0.5, 5, seed=3, purpose=purpose) for purpose in Purpose)
    assert not set(judged.size_bytes) & set(trained.size_bytes)


def test_an_interval_is_students():
    estimate = Estimate.of(np.array([1.0, 2, 3]))
    assert (estimate.value, estimate.margin) == pytest.approx((2, 4.303 / 3**0.5), rel=1e-3)


def test_the_gradient_matches_finite_differences():
    random = np.random.default_rng(0)
    network = Network(*(random.normal(size=layer.shape) for layer in load_network().layers()))
    states = random.normal(size=(6, len(network.hidden_weights)))
    pull = random.normal(size=network.output(states).shape)
    for layer, slope in zip(network.layers(), network.gradient(states, pull), strict=True):
        before, nudge = network.output(states), 1e-7 * random.normal(size=layer.shape)
        layer += nudge
        assert ((network.output(states) - before) * pull).sum() == pytest.approx((slope * nudge).sum(), 1e-4)


def test_a_return_is_minus_the_time_that_coflows_spend_from_then_on():
    # So short a time is hardly discounted.
    returns = discounted_returns(np.array([0, 1, 5]) * 1e-5, np.array([3, 2, 7]) * 1e-5)
    assert returns == pytest.approx(np.array([-6, -5, -2]) * 1e-5, rel=1e-3)


def test_a_seed_decides_the_policy():
    plan = Plan(iterations=2, coflows=12, hosts=4)
    first, again, other = (dump_network(train(one), {}) for one in (plan, plan, replace(plan, seed=1)))
    assert first == again != other


def test_training_finds_an_order_that_smallest_first_misses(monkeypatch):
    # The first coflow has the smallest bottleneck, but holds up each of the three others.
    trace = replace(
        draw_workload(0.5, 4, seed=0, hosts=3),
        coflow=np.array([0, 0, 0, 1, 2, 3]),
        source=np.arange(6) % 3,
        destination=np.arange(6) % 3,
        size_bytes=np.repeat([0.1, 0.13], 3) * GIGABIT_BYTES,
        arrival_seconds=np.zeros(6),
    )
    monkeypatch.setattr(learned, "draw_workload", lambda *arguments, **options: trace)
    untrained = Network.untrained(np.random.default_rng(0))
    assert learned_times(untrained, trace) == pytest.approx([0.1, 0.23, 0.23, 0.23])
    assert learned_times(train(Plan(iterations=40)), trace) == pytest.approx([0.23, 0.13, 0.13, 0.13])


def test_the_shipped_policy_wins_on_a_busy_fabric_of_another_size():
    trace = draw_workload(0.8, 150, seed=0, hosts=20)
    fair, varys = (completion_seconds(trace, policy).mean() for policy in (Fair(), Varys()))
    assert learned_times(load_network(), trace).mean() < varys < fair


def test_the_policy_does_not_depend_on_the_scale_of_the_traffic():
    trace = draw_workload(0.8, 30, seed=0, hosts=8)
    slow = replace(trace, size_bytes=trace.size_bytes * 1024, arrival_seconds=trace.arrival_seconds * 1024)
    assert learned_times(load_network(), slow) == pytest.approx(1024 * learned_times(load_network(), trace))


def test_the_shipped_policy_states_the_default_plan():
    assert json.loads(SHIPPED.read_text())["training"] == asdict(Plan())


@pytest.mark.slow
@pytest.mark.timeout(3600)
def test_the_shipped_policy_is_what_training_gives():
    assert dump_network(train(Plan()), asdict(Plan())) == SHIPPED.read_text()


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"format": "other"}, "its format is not"),
        ({"flow_features": ["constant"]}, "trained on other features"),
        ({"output_bias": [1]}, "output_bias is not 9 numbers"),
        ({"output_bias": [float("nan")] * 9}, "output_bias is not 9 numbers"),
        ({"hidden_weights": None}, "hidden_weights is not 5 by 16"),
        ({"hidden_weights": {}}, "is not a policy"),
    ],
)
def test_a_damaged_policy_is_refused(tmp_path, change, cause):
    (tmp_path / "policy").write_text(json.dumps(json.loads(SHIPPED.read_text()) | change))
    with pytest.raises(JobfitError, match=cause):
        load_network(tmp_path / "policy")
