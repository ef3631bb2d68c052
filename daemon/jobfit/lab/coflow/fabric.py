"""A non-blocking fabric, simulated by flow: only the hosts' ports limit rates.

Work is counted in seconds of a whole port, and a rate is a share of a port.
"""

from collections.abc import Iterator
from typing import NamedTuple, Protocol

import numpy as np

from jobfit.arrays import Floats, Indices
from jobfit.lab.coflow.trace import Trace

TICK_SHARE = 0.05
# Rates are set afresh whenever a flow ends. That is too slow for shuffles of thousands of flows, so in a
# crowded fabric a wide coflow's flows are replaced only at its ticks.
CROWDED_FLOWS = 1000
WIDE_FLOWS = 50
_MIN_TICK_SHARE = 0.25  # Of a usual tick.
# Flows that should end together, and a tick that is due, miss it by this share in floating point.
_ROUNDING, _CLOCK_ROUNDING = 1e-9, 1e-13


class Rates(NamedTuple):
    """Only the flows that send."""

    flows: Indices
    shares: Floats


class Step(NamedTuple):
    """A stretch of constant rates, in the trace's time. Each flow sends for its own `sending_seconds`."""

    start_seconds: float
    end_seconds: float
    rates: Rates
    sending_seconds: Floats


class Demand(NamedTuple):
    """The work that is left now."""

    flows: Indices
    coflows: Indices
    row: Indices  # By flow: its coflow's place in `coflows` and `loads`.
    loads: Floats  # By coflow and port.
    bottlenecks: Floats  # By coflow: its greatest load.
    sending: Indices  # By flow: the place, in `loads` laid flat, of its coflow and sending port.
    receiving: Indices

    def port_loads(self) -> tuple[Floats, Floats]:
        """By flow: its coflow's load on each of its two ports."""
        return self.loads.take(self.sending), self.loads.take(self.receiving)


class Policy(Protocol):
    """Made anew for each run. It may look only at flows that have arrived."""

    def rates(self, fabric: "Fabric") -> Rates: ...


class Fabric:
    """One run of a trace. Sending ports are numbered by host, and receiving ports follow them."""

    def __init__(self, trace: Trace, tick_share: float = TICK_SHARE) -> None:
        self.hosts = len(trace.host_names)
        self.coflow = trace.coflow
        self.sender = trace.source
        self.receiver = trace.destination + self.hosts
        self.remaining = trace.size_bytes / trace.port_bytes_per_second
        # Counts arrivals, departures of coflows and ticks: the moments at which an order is worth revising.
        self.revision = 0

        # Times since 1970 would leave too few digits for a short flow.
        self._origin = float(trace.arrival_seconds.min())
        self._now = 0.0
        self._arrival = trace.arrival_seconds - self._origin
        self._coflow_arrival = trace.coflow_arrival_seconds() - self._origin
        self._end = np.zeros(len(trace.coflow_names))
        np.maximum.at(self._end, self.coflow, self._arrival)

        self._flows = np.empty(0, np.intp)
        self._has_ended_flows = False
        self._present = np.zeros(len(self._end), np.intp)  # By coflow: its flows that are under way.
        self._present_flows = 0
        self._row = np.zeros(len(self._end), np.intp)

        self._tick_share = tick_share
        self._wide = np.flatnonzero((np.bincount(self.coflow) > WIDE_FLOWS) & (tick_share > 0))
        self._alone_seconds = trace.bottlenecks()[1] if len(self._wide) else np.zeros(len(self._end))
        self._tick = np.zeros(len(self._end))  # By coflow: when its next one is due.
        self._is_ticking = False

    @property
    def flows(self) -> Indices:
        """Those that have arrived and not ended."""
        if self._has_ended_flows:
            self._flows = self._flows[self.remaining.take(self._flows) > 0]
            self._has_ended_flows = False
        return self._flows

    def demand(self) -> Demand:
        flows, coflows, ports = self.flows, self._present.nonzero()[0], 2 * self.hosts
        self._row[coflows] = np.arange(len(coflows))
        row, remaining = self._row.take(self.coflow.take(flows)), self.remaining.take(flows)
        row_start = row * ports
        sending, receiving = row_start + self.sender.take(flows), row_start + self.receiver.take(flows)
        cells = len(coflows) * ports
        flat = np.bincount(sending, remaining, cells) + np.bincount(receiving, remaining, cells)
        loads: Floats = flat.astype(np.float64, copy=False).reshape(-1, ports)
        return Demand(flows, coflows, row, loads, loads.max(axis=1), sending, receiving)

    def useful_shares(self, flows: Indices) -> Floats | None:
        """The rates that end these flows at their ticks: any more would leave ports idle. None: no limit."""
        if not self._is_ticking:
            return None
        to_tick = np.maximum(self._tick.take(self.coflow.take(flows)) - self._now, 1e-100)
        return self.remaining.take(flows) / to_tick

    def observe(self, remaining: Floats) -> None:
        """In place of `run`, on a real network: every flow has arrived, and has this much left."""
        self.remaining, self._flows = remaining, remaining.nonzero()[0]
        self._present = np.bincount(self.coflow[self._flows], minlength=len(self._present))

    def completion_seconds(self) -> Floats:
        """By coflow, once the run is over."""
        return self._end - self._coflow_arrival

    def run(self, policy: Policy) -> Iterator[Step]:
        coming = np.flatnonzero(self.remaining > 0)
        coming = coming[np.argsort(self._arrival[coming], kind="stable")]
        times, firsts = np.unique(self._arrival[coming], return_index=True)
        next_times = [*times.tolist(), np.inf][1:]
        for flows, until in zip(np.split(coming, firsts)[1:], next_times, strict=True):
            self._admit(flows)
            while self._present_flows and self._now < until:
                if len(self._wide):
                    self._schedule_ticks()
                yield self._advance(policy.rates(self), until)

    def _admit(self, flows: Indices) -> None:
        self._now = float(self._arrival[flows[0]])
        self._flows = np.concatenate([self.flows, flows])
        np.add.at(self._present, self.coflow[flows], 1)
        self._present_flows += len(flows)
        self.revision += 1

    def _schedule_ticks(self) -> None:
        wide = self._wide[self._present[self._wide] > 0]
        self._is_ticking = self._present_flows > CROWDED_FLOWS and len(wide) > 0
        due = wide[self._tick[wide] <= self._now * (1 + _CLOCK_ROUNDING)]
        if self._is_ticking and len(due):
            # Both are below its completion time, so a tick is a small share of that too.
            scale = np.maximum(self._alone_seconds[due], self._now - self._coflow_arrival[due])
            seconds = self._tick_share * scale
            # Its last flows would otherwise be drawn out over a whole tick.
            demand = self.demand()
            left = demand.bottlenecks[np.searchsorted(demand.coflows, due)]
            self._tick[due] = self._now + np.clip(left, seconds * _MIN_TICK_SHARE, seconds)
            self.revision += 1

    def _advance(self, rates: Rates, until: float) -> Step:
        flows, shares = rates
        start, remaining = self._now, self.remaining[flows]
        needed = remaining / shares
        first_end = self._first_end_by_ticks(flows, needed) if self._is_ticking else float(needed.min())
        seconds = min(first_end, until - start)
        self._now = until if seconds < first_end else start + seconds
        self.remaining[flows] = remaining - shares * seconds
        sending = np.minimum(needed, seconds)
        ending = (needed <= seconds * (1 + _ROUNDING)).nonzero()[0]
        if len(ending):
            self._retire(flows[ending], start + sending[ending])
        return Step(self._origin + start, self._origin + self._now, rates, sending)

    def _first_end_by_ticks(self, flows: Indices, needed: Floats) -> float:
        coflow = self.coflow[flows]
        seconds = float(np.maximum(needed, self._tick[coflow] - self._now).min())
        # The end of a whole coflow waits for no tick.
        ending = np.bincount(coflow[needed <= seconds], minlength=len(self._present))
        whole = ((ending == self._present) & (ending > 0)).nonzero()[0]
        return min([seconds, *(float(needed[coflow == one].max()) for one in whole)])

    def _retire(self, flows: Indices, end_seconds: Floats) -> None:
        coflow = self.coflow[flows]
        self.remaining[flows] = 0
        self._has_ended_flows = True
        self._present_flows -= len(flows)
        np.maximum.at(self._end, coflow, end_seconds)
        np.subtract.at(self._present, coflow, 1)
        if np.count_nonzero(self._present[coflow]) < len(coflow):
            self.revision += 1


def completion_seconds(trace: Trace, policy: Policy, tick_share: float = TICK_SHARE) -> Floats:
    fabric = Fabric(trace, tick_share)
    for _ in fabric.run(policy):
        pass
    return fabric.completion_seconds()
