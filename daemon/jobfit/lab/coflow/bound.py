"""A mean completion time that no schedule can beat."""

import heapq
import math

import numpy as np

from jobfit.lab.coflow.trace import Trace


def lower_bound_seconds(trace: Trace) -> float:
    """Leaves each coflow only its work on its busiest port, all of it there from the start.

    The ports are then separate queues, for which shortest remaining time first is the best order.
    """
    ports, seconds = trace.bottlenecks()
    arrivals = trace.coflow_arrival_seconds() - trace.arrival_seconds.min()
    queues: dict[int, list[tuple[float, float]]] = {}
    for coflow in np.argsort(arrivals):
        queues.setdefault(ports[coflow], []).append((float(arrivals[coflow]), float(seconds[coflow])))
    return sum(map(_least_total_seconds, queues.values())) / len(ports)


def _least_total_seconds(arrivals_and_work: list[tuple[float, float]]) -> float:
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
