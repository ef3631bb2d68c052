"""Cases solved by hand, and what must hold of every schedule. Ports carry one byte a second here."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jobfit.lab.coflow import fabric as fabric_module
from jobfit.lab.coflow.comparison import PolicyName, new_policy
from jobfit.lab.coflow.fabric import Fabric, completion_seconds
from jobfit.lab.coflow.learned import load_network
from jobfit.lab.coflow.policies import first_come, sincronia_order
from jobfit.lab.coflow.report import schedule_frames
from jobfit.lab.coflow.trace import Trace, draw_workload, lower_bound_seconds

NETWORK = load_network()
every_policy = pytest.mark.parametrize("name", list(PolicyName))


def trace_of(flows):
    """From rows of coflow, arrival, source, destination and size."""
    coflow, arrival, source, destination, size = map(np.array, zip(*flows, strict=True))
    names, coflow = np.unique(coflow, return_inverse=True)
    return Trace(
        host_names=[str(host) for host in range(max(*source, *destination) + 1)],
        coflow_names=list(map(str, names)),
        coflow=coflow,
        source=source,
        destination=destination,
        size_bytes=size.astype(float),
        arrival_seconds=arrival.astype(float),
        port_bytes_per_second=1,
    )


def policy_for(name, trace):
    return new_policy(PolicyName(name), trace, NETWORK)


def times(name, trace, **options):
    return completion_seconds(trace, policy_for(name, trace), **options)


def first_shares(name, trace):
    rates = next(Fabric(trace).run(policy_for(name, trace))).rates
    return np.bincount(rates.flows, rates.shares, len(trace.coflow))


def shuffles(seed, coflows=6, hosts=12):
    random = np.random.default_rng(seed)
    flows = []
    for coflow, arrival in enumerate(random.uniform(0, 60, coflows)):
        mappers, reducers = (random.permutation(hosts)[: random.integers(6, hosts)] for _ in range(2))
        for reducer, size in zip(reducers, random.lognormal(0, 0.7, hosts), strict=False):
            flows += [(coflow, arrival, mapper, reducer, size) for mapper in mappers]
    return trace_of(flows)


ONE_PORT = [("a", 0, 0, 1, 3), ("b", 0, 0, 2, 1)]
PREEMPTED = [("a", 0, 0, 1, 4), ("b", 1, 2, 1, 1)]
NEARLY_DONE = [("a", 0, 0, 1, 4), ("b", 3, 2, 1, 2)]
# Coflow a has the shorter flows, and the longer bottleneck.
INCAST = [("a", 0, 1, 0, 2), ("a", 0, 2, 0, 2), ("b", 0, 3, 0, 3)]
# Coflow a has the smallest bottleneck, but holds up three others.
BROAD = [*(("a", 0, port, port, 2) for port in range(3)), *((f"b{n}", 0, n, n, 3) for n in range(3))]


@pytest.mark.parametrize(
    ("flows", "name", "expected"),
    [
        (ONE_PORT, "fair", [4, 2]),
        (ONE_PORT, "pfabric", [4, 1]),
        (ONE_PORT, "varys", [4, 1]),
        (ONE_PORT, "sincronia", [4, 1]),
        (PREEMPTED, "fair", [5, 2]),
        (PREEMPTED, "varys", [5, 1]),
        (NEARLY_DONE, "fair", [5, 3]),
        (NEARLY_DONE, "varys", [4, 3]),
        (NEARLY_DONE, "pfabric", [4, 3]),
        (INCAST, "fair", [6, 7]),
        (INCAST, "pfabric", [4, 7]),
        (INCAST, "varys", [7, 3]),
        (INCAST, "sincronia", [7, 3]),
        (BROAD, "varys", [2, 5, 5, 5]),
        # Port 0 puts b0 last and leaves a a third of its weight, so port 1 puts a just before b0.
        (BROAD, "sincronia", [5, 5, 3, 3]),
    ],
)
def test_cases_solved_by_hand(flows, name, expected):
    assert times(name, trace_of(flows)) == pytest.approx(expected)


@every_policy
def test_sending_and_receiving_do_not_compete(name):
    assert times(name, trace_of([("a", 0, 0, 1, 2), ("b", 0, 1, 0, 3)])) == pytest.approx([2, 3])


@every_policy
def test_late_and_empty_flows_and_times_since_1970(name):
    now = 1.7e9
    flows = [("a", now, 0, 1, 1e-4), ("a", now + 5, 0, 1, 1e-4), ("b", now + 1, 0, 1, 0)]
    assert times(name, trace_of(flows)) == pytest.approx([5.0001, 0], abs=1e-12)


def test_fair_sharing_passes_on_what_a_flow_cannot_use():
    flows = [*((n, 0, n, 3, 9) for n in range(3)), (3, 0, 0, 4, 9)]
    assert first_shares("fair", trace_of(flows)) == pytest.approx([1 / 3, 1 / 3, 1 / 3, 2 / 3])


def test_varys_slows_a_flow_that_is_not_the_bottleneck_for_the_next_coflow():
    flows = [("a", 0, 0, 0, 4), ("a", 0, 1, 1, 1), ("b", 0, 1, 2, 6)]
    assert first_shares("varys", trace_of(flows)) == pytest.approx([1, 0.25, 0.75])


def test_varys_backfills_a_coflow_that_is_blocked_on_another_port():
    flows = [("a", 0, 0, 0, 1), ("b", 0, 0, 1, 2), ("b", 0, 2, 2, 3)]
    assert first_shares("varys", trace_of(flows)) == pytest.approx([1, 0, 1])
    assert times("varys", trace_of(flows)) == pytest.approx([1, 3])


def test_sincronia_scales_the_weights_of_those_that_share_the_bottleneck():
    # Port 0 puts coflow 1 last, which leaves coflow 0 a fifth of its weight: on port 1 it follows coflow 2.
    assert list(sincronia_order(np.array([[4.0, 2], [5, 0], [0, 3]]))) == [2, 0, 1]


def test_the_bound_counts_queues_at_bottlenecks():
    assert lower_bound_seconds(trace_of(INCAST)) == pytest.approx(5)
    assert lower_bound_seconds(trace_of([("a", 0, 0, 1, 4), ("b", 1, 0, 1, 1)])) == pytest.approx(3)
    assert lower_bound_seconds(trace_of([("a", 0, 0, 1, 4), ("b", 9, 0, 1, 1)])) == pytest.approx(2.5)


def check_schedule(name, trace):
    """From the rows that a user gets, and not from the simulator's own books."""
    fabric = Fabric(trace)
    rows = pl.concat(schedule_frames(trace, fabric.run(policy_for(name, trace))))
    flow = rows["flow"].to_numpy() - 1
    start, end, rate = (rows[c].to_numpy() for c in ("start_seconds", "end_seconds", "bytes_per_second"))
    assert (rate > 0).all()
    assert (start >= trace.arrival_seconds[flow] - 1e-9).all()
    delivered = np.bincount(flow, rate * (end - start), len(trace.coflow))
    assert delivered == pytest.approx(trace.size_bytes, rel=1e-6, abs=1e-9 * trace.port_bytes_per_second)
    for hosts in (trace.source[flow], trace.destination[flow]):
        for host in np.unique(hosts):
            mine = hosts == host
            order = np.argsort(np.concatenate([end[mine] - 1e-11, start[mine]]))
            in_use = np.concatenate([-rate[mine], rate[mine]])[order].cumsum()
            assert in_use.max() <= trace.port_bytes_per_second * (1 + 1e-6)
    ends = np.zeros(len(trace.coflow_names))
    np.maximum.at(ends, trace.coflow, trace.arrival_seconds)
    np.maximum.at(ends, trace.coflow[flow], end)
    assert fabric.completion_seconds() == pytest.approx(ends - trace.coflow_arrival_seconds(), abs=1e-9)
    assert (fabric.completion_seconds() >= trace.bottlenecks()[1] - 1e-7).all()
    assert fabric.completion_seconds().mean() >= lower_bound_seconds(trace) - 1e-7


ports = st.integers(0, 3)
sizes = st.integers(0, 4) | st.floats(0.001, 100)
traces = st.lists(
    st.tuples(st.integers(0, 4), st.integers(0, 3) | st.floats(0, 9), ports, ports, sizes),
    min_size=1,
    max_size=14,
).map(trace_of)


@every_policy
@settings(max_examples=40)
@given(traces)
def test_no_port_is_over_capacity_and_every_byte_is_delivered(name, trace):
    check_schedule(name, trace)


@every_policy
def test_the_same_holds_on_the_workload_and_with_ticks(name, monkeypatch):
    check_schedule(name, draw_workload(0.8, 30, seed=0, hosts=8))
    monkeypatch.setattr(fabric_module, "CROWDED_FLOWS", 20)
    check_schedule(name, shuffles(0))


@every_policy
def test_ticks_save_steps_and_cost_little(name, monkeypatch):
    monkeypatch.setattr(fabric_module, "CROWDED_FLOWS", 20)
    trace = shuffles(1, coflows=4, hosts=20)
    fabrics = Fabric(trace), Fabric(trace, tick_share=0)
    ticked, exact = (sum(1 for _ in fabric.run(policy_for(name, trace))) for fabric in fabrics)
    assert ticked < exact
    assert fabrics[0].completion_seconds().mean() == pytest.approx(
        fabrics[1].completion_seconds().mean(), rel=0.05
    )


@every_policy
@settings(max_examples=25)
@given(traces)
def test_no_flow_could_go_faster(name, trace):
    """Each has a full port. Under fair sharing, one on which no flow is faster, which defines max-min."""
    trace = replace(trace, arrival_seconds=trace.arrival_seconds * 0, size_bytes=trace.size_bytes + 1)
    shares = first_shares(name, trace)
    for flow, share in enumerate(shares):
        neighbours = [shares[hosts == hosts[flow]] for hosts in (trace.source, trace.destination)]
        assert any(
            rates.sum() > 1 - 1e-6 and (name != "fair" or share > rates.max() - 1e-9) for rates in neighbours
        )


def test_a_long_queue_is_served_as_it_would_be_one_flow_at_a_time():
    trace = shuffles(2, coflows=5, hosts=50)
    trace = replace(trace, arrival_seconds=trace.arrival_seconds * 0)
    fabric, queue = Fabric(trace), np.random.default_rng(0).permutation(len(trace.coflow))
    assert len(queue) > 2048

    class Checked:
        def rates(self, fabric):
            free, expected = np.ones(2 * fabric.hosts), np.zeros(len(queue))
            for flow, wanted in zip(queue, fabric.useful_shares(queue), strict=True):
                both = [fabric.sender[flow], fabric.receiver[flow]]
                expected[flow] = min(wanted, *free[both])
                free[both] -= expected[flow]
            rates = first_come(fabric, queue, np.ones(2 * fabric.hosts))
            assert np.bincount(rates.flows, rates.shares, len(queue)) == pytest.approx(expected, abs=1e-8)
            return rates

    assert len(next(fabric.run(Checked())).rates.flows) > fabric.hosts


@every_policy
def test_no_policy_sees_flows_that_are_yet_to_come(name):
    trace = draw_workload(0.8, 24, seed=1, hosts=6)
    time = np.median(trace.arrival_seconds)
    other = replace(trace, size_bytes=np.where(trace.arrival_seconds >= time, 7, 1) * trace.size_bytes)
    for one, two in zip(*(Fabric(t).run(policy_for(name, t)) for t in (trace, other)), strict=False):
        if one.start_seconds >= time - 1e-9:
            break
        assert list(map(list, one.rates)) == list(map(list, two.rates))
    assert one.start_seconds == pytest.approx(time, abs=0.2)
