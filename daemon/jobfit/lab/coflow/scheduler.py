"""The scheduler of real copies. It puts the flows that hosts report to the simulator's policies."""

import asyncio
import math
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import grpc
import numpy as np

from jobfit.arrays import Floats
from jobfit.errors import JobfitError
from jobfit.lab.coflow.comparison import PolicyName, new_policy
from jobfit.lab.coflow.fabric import Fabric
from jobfit.lab.coflow.learned import Learned, Network
from jobfit.lab.coflow.pacing import LEASE_SECONDS, REPORT_SECONDS
from jobfit.lab.coflow.policies import Queueing, first_come, max_min_fair
from jobfit.lab.coflow.trace import Trace
from jobfit.rpc.channels import SMALL_CALL_OPTIONS
from jobfit.v1.coflow_pb2 import FlowRates, FlowReport
from jobfit.v1.coflow_pb2_grpc import CoflowSchedulerServicer, add_CoflowSchedulerServicer_to_server

# What headers and acknowledgements leave of a link.
PAYLOAD_SHARE = 0.91
# This much of each port is shared fairly whatever the policy says, so that no coflow starves.
FAIR_SHARE = 0.03
_MIN_PAUSE_SECONDS = 0.01
# Of a port. A smaller change waits for the answer to the next report.
_NOTABLE_CHANGE = 0.01
_MAX_HOSTS = 4096
_MAX_STREAMS = 20_000
_MAX_NAME = 253
_OPTIONS = (*SMALL_CALL_OPTIONS, ("grpc.so_reuseport", 0), ("grpc.max_receive_message_length", 2**18))


class Flow(NamedTuple):
    coflow: str
    source: str
    destination: str


class Allocator:
    """Flows in, rates out. As in a simulation, an order stands until a coflow comes or goes."""

    def __init__(self, policy: PolicyName, network: Network) -> None:
        self._name, self._network = policy, network
        self._flows: dict[Flow, int] = {}
        self._coflows: list[str] = []
        self._policy: Any = None

    def rates(self, remaining_bytes: Mapping[Flow, float], speeds: Mapping[str, float]) -> dict[Flow, float]:
        """In bytes a second."""
        if not remaining_bytes:
            self._flows, self._coflows, self._policy = {}, [], None
            return {}
        coflows = {flow.coflow for flow in remaining_bytes}
        if remaining_bytes.keys() - self._flows.keys() or len(coflows) != len(self._coflows):
            self._revise(list(remaining_bytes))
        fabric, fastest = self._fabric, max(speeds.values())
        ports = np.tile([speeds.get(host, fastest) for host in self._hosts], 2) * PAYLOAD_SHARE
        # The policies know one speed of port. A flow counts as filling both of its ports at the slower's.
        full = np.minimum(ports[fabric.sender], ports[fabric.receiver])
        fabric.observe(np.array([remaining_bytes.get(flow, 0) for flow in self._flows]) / full)
        rates = np.zeros(len(full))
        for weight, given in (1 - FAIR_SHARE, self._policy.rates(fabric)), (FAIR_SHARE, max_min_fair(fabric)):
            rates[given.flows] += weight * given.shares * full[given.flows]
        self._backfill(rates, ports)

        # A coflow that shares no port gets whole links. Unpaced, it would fill the next one's queues.
        demand = fabric.demand()
        users = demand.loads > 0
        has_rival = users @ (users.sum(axis=0) > 1)
        rates[demand.flows[~has_rival[demand.row]]] /= PAYLOAD_SHARE
        return {flow: float(rates[self._flows[flow]]) for flow in remaining_bytes}

    def _backfill(self, rates: Floats, ports: Floats) -> None:
        fabric, fastest = self._fabric, ports.max()
        used = np.bincount(fabric.sender, rates, len(ports)) + np.bincount(fabric.receiver, rates, len(ports))
        queue = self._policy.queue(fabric) if isinstance(self._policy, Queueing) else fabric.flows
        extra = first_come(fabric, queue, (ports - used) / fastest)
        rates[extra.flows] += extra.shares * fastest

    def _revise(self, flows: list[Flow]) -> None:
        names, coflow = np.unique([flow.coflow for flow in flows], return_inverse=True)
        hosts, ends = np.unique([host for flow in flows for host in flow[1:]], return_inverse=True)
        trace = Trace(
            host_names=hosts.tolist(),
            coflow_names=names.tolist(),
            coflow=coflow,
            source=ends[::2],
            destination=ends[1::2],
            size_bytes=np.ones(len(flows)),
            arrival_seconds=np.zeros(len(flows)),
        )
        policy = new_policy(self._name, trace, self._network)
        if isinstance(policy, Learned) and self._policy:
            _, new, old = np.intersect1d(names, self._coflows, return_indices=True)
            policy.inherit(new, self._policy, old)
        self._fabric, self._policy, self._hosts = Fabric(trace, tick_share=0), policy, trace.host_names
        self._flows, self._coflows = {flow: n for n, flow in enumerate(flows)}, names.tolist()


@dataclass(eq=False)
class _Stream:
    """One host of one coflow."""

    report: FlowReport = field(default_factory=FlowReport)
    opened_at: float = field(default_factory=time.monotonic)
    reported_at: float = -math.inf
    remaining_bytes: dict[str, float] = field(default_factory=dict)
    counted_at: float = 0.0
    rates: dict[str, float] | None = None  # None until it is first scheduled.
    is_due: asyncio.Event = field(default_factory=asyncio.Event)

    def count_sent(self, now: float) -> None:
        """Between reports. Only a report ends a flow."""
        for host, left in self.remaining_bytes.items():
            sent = (self.rates or {}).get(host, 0) * (now - self.counted_at)
            self.remaining_bytes[host] = max(left - sent, self.report.remaining_bytes[host] / 10)
        self.counted_at = now

    def differs(self, rates: dict[str, float]) -> bool:
        if self.rates is None or self.rates.keys() != rates.keys():
            return True
        change = sum(abs(rate - self.rates[host]) for host, rate in rates.items())
        return change > _NOTABLE_CHANGE * self.report.port_bytes_per_second


class Scheduler(CoflowSchedulerServicer):
    def __init__(self, allocator: Allocator) -> None:
        self._allocator = allocator
        self._streams: dict[_Stream, None] = {}
        self._changed = asyncio.Event()

    async def Pace(self, reports: AsyncIterator[FlowReport], context: Any) -> AsyncIterator[FlowRates]:
        stream = _Stream()
        self._streams[stream] = None
        reading = asyncio.create_task(self._read(stream, reports))
        reading.add_done_callback(lambda _: stream.is_due.set())
        try:
            while await stream.is_due.wait() and not reading.done():
                stream.is_due.clear()
                yield FlowRates(bytes_per_second=stream.rates)
            if fault := reading.result():
                await context.abort(grpc.StatusCode.INVALID_ARGUMENT, fault)
        finally:
            reading.cancel()
            del self._streams[stream]
            self._changed.set()

    async def _read(self, stream: _Stream, reports: AsyncIterator[FlowReport]) -> str | None:
        async for report in reports:
            names = [report.coflow, report.host, *report.remaining_bytes]
            if len(names) > _MAX_HOSTS or not all(0 < len(n) <= _MAX_NAME and n.isprintable() for n in names):
                return "a name is empty or too long, or there are too many"
            if not 1 <= report.port_bytes_per_second <= 1e15:
                return "port_bytes_per_second is not from 1 to 1e15"
            left = {host: float(size) for host, size in report.remaining_bytes.items() if size}
            if stream.rates is None or left.keys() != stream.remaining_bytes.keys():
                self._changed.set()
            if stream.rates is not None:
                stream.is_due.set()
            stream.report, stream.remaining_bytes = report, left
            stream.reported_at = stream.counted_at = time.monotonic()
        return None

    async def run(self) -> None:
        while True:
            timer = asyncio.get_running_loop().call_later(REPORT_SECONDS / 2, self._changed.set)
            await self._changed.wait()
            timer.cancel()
            self._changed.clear()
            began = time.process_time()
            self._decide(time.monotonic())
            await asyncio.sleep(max(_MIN_PAUSE_SECONDS, time.process_time() - began))

    def _decide(self, now: float) -> None:
        coflows: dict[str, list[_Stream]] = {}
        for stream in self._streams:
            # A silent host gives up its share of the ports.
            if now - stream.reported_at < LEASE_SECONDS:
                coflows.setdefault(stream.report.coflow, []).append(stream)
        # A coflow's place depends on all its flows, so it waits a moment for its other hosts.
        streams = [
            stream
            for group in coflows.values()
            if len(group) >= group[0].report.hosts or now - group[0].opened_at > REPORT_SECONDS
            for stream in group
        ]
        remaining: dict[Flow, float] = {}
        for stream in streams:
            stream.count_sent(now)
            for host, left in stream.remaining_bytes.items():
                remaining[Flow(stream.report.coflow, stream.report.host, host)] = left
        # Of a host's copies the fastest counts, so that one which is told too little slows no other.
        speeds = dict(sorted((stream.report.host, stream.report.port_bytes_per_second) for stream in streams))
        given: dict[tuple[str, str], dict[str, float]] = {}
        for flow, rate in self._allocator.rates(remaining, speeds).items():
            given.setdefault((flow.coflow, flow.source), {})[flow.destination] = rate
        for stream in streams:
            if stream.differs(rates := given.get((stream.report.coflow, stream.report.host), {})):
                stream.is_due.set()
            stream.rates = rates


@asynccontextmanager
async def listening(scheduler: Scheduler, address: str) -> AsyncIterator[int]:
    """Gives the port."""
    server = grpc.aio.server(options=_OPTIONS, maximum_concurrent_rpcs=_MAX_STREAMS)
    add_CoflowSchedulerServicer_to_server(scheduler, server)
    try:
        port = server.add_insecure_port(address)
    except RuntimeError:
        raise JobfitError(f"cannot listen on {address}; give this host's address and a free port") from None
    await server.start()
    try:
        yield port
    finally:
        await server.stop(grace=None)
