"""Traffic as arrays with an element for each flow, a synthetic workload, and a bound on any schedule."""

import heapq
import math
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from jobfit.arrays import Floats, Indices

MEGABYTE = 1e6
GIGABIT_BYTES = 1e9 / 8
# The workload of Li et al.'s DeepCS study.
HOSTS = 32
LOADS = (0.2, 0.4, 0.6, 0.8)
_LONE_SHARE = 0.2
_NARROW_SHARE = 0.6
_WIDE_FROM = 16
_MAX_WIDTH = 50
_SIZE_BYTES = (10 * MEGABYTE, 100 * MEGABYTE)


@dataclass(frozen=True, slots=True, kw_only=True)
class Trace:
    """Each host has one port that sends and one that receives. Every coflow has a flow."""

    host_names: Sequence[str]
    coflow_names: Sequence[str]
    coflow: Indices
    source: Indices
    destination: Indices
    size_bytes: Floats
    arrival_seconds: Floats
    port_bytes_per_second: float = GIGABIT_BYTES

    def coflow_arrival_seconds(self) -> Floats:
        """A coflow arrives with its first flow."""
        first = np.full(len(self.coflow_names), np.inf)
        np.minimum.at(first, self.coflow, self.arrival_seconds)
        return first

    def bottlenecks(self) -> tuple[Indices, Floats]:
        """Each coflow's busiest port, and the seconds it needs there. Receiving ports follow sending ones."""
        hosts = len(self.host_names)
        ports = np.concatenate([self.source, self.destination + hosts])
        uses, use = np.unique(np.tile(self.coflow, 2) * 2 * hosts + ports, return_inverse=True)
        seconds = np.bincount(use, np.tile(self.size_bytes, 2)) / self.port_bytes_per_second
        coflow, port = np.divmod(uses, 2 * hosts)
        # Of equals, the port that others use most: that makes the lower bound tighter.
        order = np.lexsort((-np.bincount(port, seconds)[port], -seconds, coflow))
        busiest = order[np.searchsorted(coflow[order], np.arange(len(self.coflow_names)))]
        return port[busiest], seconds[busiest]


class Purpose(IntEnum):
    """Part of the seed, so that no seed can make a policy be scored on traffic that it was trained on."""

    EVALUATION = 0
    TRAINING = 1


def draw_workload(
    load: float,
    coflows: int,
    seed: int,
    *,
    hosts: int = HOSTS,
    port_bytes_per_second: float = GIGABIT_BYTES,
    purpose: Purpose = Purpose.EVALUATION,
) -> Trace:
    """`load` is the share of all sending ports' capacity that is offered. A lone flow is a coflow of one."""
    random = np.random.default_rng([purpose, seed])
    widths = np.where(
        random.random(coflows) < _NARROW_SHARE,
        random.integers(1, _WIDE_FROM, coflows),
        random.integers(_WIDE_FROM, _MAX_WIDTH + 1, coflows),
    )
    widths[random.random(coflows) < _LONE_SHARE] = 1
    coflow = np.repeat(np.arange(coflows), widths)
    shares = random.exponential(size=len(coflow))
    shares /= np.bincount(coflow, shares)[coflow]
    gap_seconds = sum(_SIZE_BYTES) / 2 / (load * hosts * port_bytes_per_second)
    source = random.integers(hosts, size=len(coflow))
    return Trace(
        host_names=[str(host) for host in range(hosts)],
        coflow_names=[str(number + 1) for number in range(coflows)],
        coflow=coflow,
        source=source,
        destination=(source + random.integers(1, hosts, len(coflow))) % hosts,
        size_bytes=random.uniform(*_SIZE_BYTES, coflows)[coflow] * shares,
        arrival_seconds=random.exponential(gap_seconds, coflows).cumsum()[coflow],
        port_bytes_per_second=port_bytes_per_second,
    )


def lower_bound_seconds(trace: Trace) -> float:
    """Leaves each coflow only its work on its busiest port, all of it there from the start.

    The ports are then separate queues, for which shortest remaining time first is the best order.
    """
    ports, seconds = trace.bottlenecks()
    arrivals = trace.coflow_arrival_seconds() - trace.arrival_seconds.min()
    queues: dict[int, list[tuple[float, float]]] = {}
    for coflow in np.argsort(arrivals):
        queues.setdefault(ports[coflow], []).append((float(arrivals[coflow]), float(seconds[coflow])))
    return sum(map(_min_total_seconds, queues.values())) / len(ports)


def _min_total_seconds(arrivals_and_work: list[tuple[float, float]]) -> float:
    waiting: list[float] = []
    now = total = 0.0
    for arrival, work in [*arrivals_and_work, (math.inf, 0.0)]:
        while waiting and now + waiting[0] <= arrival:
            total += len(waiting) * waiting[0]
            now += heapq.heappop(waiting)
        if waiting:
            total += len(waiting) * (arrival - now)
            waiting[0] -= arrival - now
        now = arrival
        heapq.heappush(waiting, work)
    return total
