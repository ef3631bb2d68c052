"""The published policies."""

from abc import ABC, abstractmethod

import numpy as np

from jobfit.arrays import Floats, Indices
from jobfit.lab.coflow.fabric import Demand, Fabric, Rates
from jobfit.lab.coflow.sharing import by_key, finish_together, first_come, max_min_fair


class Fair:
    """What TCP aims at: max-min fairness among flows."""

    def rates(self, fabric: Fabric) -> Rates:
        return max_min_fair(fabric)


class ShortestFlowFirst:
    """Ideal pFabric: the flow with the least left goes first, whatever its coflow."""

    def rates(self, fabric: Fabric) -> Rates:
        queue = by_key(fabric.flows, fabric.remaining[fabric.flows])
        return first_come(fabric, queue, np.ones(2 * fabric.hosts))


class Queueing(ABC):
    """Puts all flows in one order, which stands until the fabric's next revision, and serves them in it."""

    def __init__(self) -> None:
        self._queue = np.empty(0, np.intp)
        self._revision = -1

    @abstractmethod
    def keys(self, fabric: Fabric, demand: Demand) -> Floats: ...

    def queue(self, fabric: Fabric, demand: Demand | None = None) -> Indices:
        if self._revision != fabric.revision:
            demand = demand or fabric.demand()
            self._queue, self._revision = by_key(demand.flows, self.keys(fabric, demand)), fabric.revision
        return self._queue

    def rates(self, fabric: Fabric) -> Rates:
        return first_come(fabric, self.queue(fabric), np.ones(2 * fabric.hosts))


class Varys(Queueing):
    """Smallest effective bottleneck first, rates by MADD, and then backfilling in the same order."""

    def __init__(self) -> None:
        super().__init__()
        self._shares = np.empty(0)  # By flow. Kept, since a long trace's would be slow to make at each step.

    def keys(self, fabric: Fabric, demand: Demand) -> Floats:
        return _keys(demand, _smallest_first(demand))

    def rates(self, fabric: Fabric) -> Rates:
        if not len(self._shares):
            self._shares = np.zeros(len(fabric.remaining))
        demand, free, shares = fabric.demand(), np.ones(2 * fabric.hosts), self._shares
        paces = finish_together(demand, _smallest_first(demand), free)
        shares[demand.flows] = fabric.remaining.take(demand.flows) * paces.take(demand.row)
        backfill = first_come(fabric, self.queue(fabric, demand), free, shares)
        shares[backfill.flows] += backfill.shares
        flows = demand.flows[shares.take(demand.flows) > 0]
        return Rates(flows, shares.take(flows))


def _smallest_first(demand: Demand) -> Indices:
    return np.argsort(demand.bottlenecks, kind="stable")


class Sincronia(Queueing):
    def keys(self, fabric: Fabric, demand: Demand) -> Floats:
        return _keys(demand, sincronia_order(demand.loads))


def sincronia_order(loads: Floats) -> Indices:
    """Fills the order from the back: on the busiest port, the coflow with the most work for its weight."""
    loads, weights = loads.copy(), np.ones(len(loads))
    order = np.empty(len(loads), np.intp)
    for place in reversed(range(len(loads))):
        on_busiest = loads[:, loads.sum(axis=0).argmax()]
        users = on_busiest.nonzero()[0]
        ratios = weights[users] / on_busiest[users]
        order[place] = last = users[ratios.argmin()]
        weights -= ratios.min() * on_busiest
        loads[last] = 0
    return order


def _keys(demand: Demand, order: Indices) -> Floats:
    """By coflow, and within one, the flows of its busiest ports first."""
    urgency = np.add(*demand.port_loads()) / demand.bottlenecks[demand.row]
    # Urgency is at most 2, so a third of it never lifts a flow above an earlier coflow's.
    keys: Floats = np.argsort(order)[demand.row] + 1 - urgency / 3
    return keys
