import asyncio
import random
from collections import Counter

import grpc
import pytest

from jobfit.lab.coflow.comparison import PolicyName
from jobfit.lab.coflow.learned import load_network
from jobfit.lab.coflow.scheduler import FAIR_SHARE, PAYLOAD_SHARE, Allocator, Flow, Scheduler, listening
from jobfit.v1.coflow_pb2 import FlowReport
from jobfit.v1.coflow_pb2_grpc import CoflowSchedulerStub

SMALL, LARGE = Flow("small", "a", "c"), Flow("large", "b", "c")
SPEEDS = dict.fromkeys("abcd", 1000 / PAYLOAD_SHARE)


def allocator(policy="varys"):
    return Allocator(PolicyName(policy), load_network())


@pytest.mark.parametrize("policy", ["varys", "sincronia", "learned"])
def test_the_small_coflow_goes_first_and_the_large_one_still_moves(policy):
    rates = allocator(policy).rates({LARGE: 1e9, SMALL: 1e3}, SPEEDS)
    assert rates == pytest.approx({LARGE: 1000 * FAIR_SHARE / 2, SMALL: 1000 * (1 - FAIR_SHARE / 2)})


def test_a_coflow_that_shares_no_port_gets_whole_links():
    rates = allocator().rates({LARGE: 1e9, SMALL: 1e3, Flow("apart", "c", "d"): 1e6}, SPEEDS)
    assert rates[Flow("apart", "c", "d")] == pytest.approx(SPEEDS["c"])


def test_a_fast_port_serves_slow_ones_at_once():
    rates = allocator().rates({LARGE: 1e9, SMALL: 1e3}, {**SPEEDS, "c": 1e5})
    assert rates == pytest.approx({LARGE: 1000, SMALL: 1000})


@pytest.mark.parametrize("policy", PolicyName)
def test_as_flows_come_and_go_none_stops_and_no_port_is_overfull(policy):
    draw, allocate, remaining = random.Random(0), allocator(policy), {}
    speeds = {host: draw.choice([1e3, 1e4]) for host in "abcde"}
    for _ in range(60):
        for _ in range(draw.choice([0, 0, 5])):
            remaining[Flow(str(draw.randrange(6)), *draw.sample("abcde", 2))] = 10 ** draw.uniform(0, 12)
        remaining = {flow: size for flow, size in remaining.items() if draw.random() > 0.15}
        used = Counter()
        for flow, rate in allocate.rates(remaining, speeds).items():
            assert rate >= 1e3 * PAYLOAD_SHARE * FAIR_SHARE / len(remaining) * 0.999
            used.update({(flow.source, "out"): rate, (flow.destination, "in"): rate})
        assert all(rate <= speeds[host] * 1.001 for (host, _), rate in used.items())


def test_a_bad_report_is_refused_and_a_silent_host_gives_up_its_share():
    async def run():
        scheduler = Scheduler(allocator())
        deciding = asyncio.create_task(scheduler.run())
        async with (
            listening(scheduler, "127.0.0.1:0") as port,
            grpc.aio.insecure_channel(f"127.0.0.1:{port}") as channel,
        ):
            bad, small, large = (CoflowSchedulerStub(channel).Pace() for _ in range(3))

            def report(name, size, speed=1e3):
                fields = {"port_bytes_per_second": speed, "remaining_bytes": {"c": size}}
                return FlowReport(coflow=name, host=name, hosts=1, **fields)

            async def rates_of_large():
                await large.write(report("large", 10**9))
                return (await large.read()).bytes_per_second

            await bad.write(report("bad", 1, float("nan")))
            assert await bad.code() == grpc.StatusCode.INVALID_ARGUMENT
            while not 0 < (await rates_of_large()).get("c", 0) < 100:
                await small.write(report("small", 10**6))
            while (await rates_of_large())["c"] < 900:
                await asyncio.sleep(0.1)
        deciding.cancel()

    asyncio.run(asyncio.wait_for(run(), 120))


def test_a_copy_that_understates_a_host_s_speed_slows_no_other():
    async def run():
        scheduler = Scheduler(allocator())
        deciding = asyncio.create_task(scheduler.run())
        async with (
            listening(scheduler, "127.0.0.1:0") as port,
            grpc.aio.insecure_channel(f"127.0.0.1:{port}") as channel,
        ):
            right, wrong = (CoflowSchedulerStub(channel).Pace() for _ in range(2))

            async def rate(call, name, speed, size):
                fields = {"port_bytes_per_second": speed, "remaining_bytes": {"b": size}}
                await call.write(FlowReport(coflow=name, host="a", hosts=1, **fields))
                return (await call.read()).bytes_per_second["b"]

            # Alone, it has the whole link.
            while (found := await rate(right, "right", 1e6, 10**12)) == pytest.approx(1e6):
                await rate(wrong, "wrong", 1, 10**15)
        deciding.cancel()
        return found

    assert asyncio.run(asyncio.wait_for(run(), 120)) > 8e5
