"""The published policies, and the three ways in which they share out ports."""

from abc import ABC, abstractmethod

import numpy as np

from jobfit.arrays import Floats, Indices, Mask
from jobfit.lab.coflow.fabric import Demand, Fabric, Rates

# A port with less than this share free is full.
FULL = 1e-9
_BATCH_FLOWS = 1024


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
    for index in reversed(range(len(loads))):
        on_busiest = loads[:, loads.sum(axis=0).argmax()]
        users = on_busiest.nonzero()[0]
        ratios = weights[users] / on_busiest[users]
        order[index] = last = users[ratios.argmin()]
        weights -= ratios.min() * on_busiest
        loads[last] = 0
    return order


def _keys(demand: Demand, order: Indices) -> Floats:
    """By coflow, and within one, the flows of its busiest ports first."""
    urgency = np.add(*demand.port_loads()) / demand.bottlenecks[demand.row]
    # Urgency is at most 2, so a third of it never lifts a flow above an earlier coflow's.
    keys: Floats = np.argsort(order)[demand.row] + 1 - urgency / 3
    return keys


def max_min_fair(fabric: Fabric) -> Rates:
    """Raises all rates together, and stops each flow when one of its ports is full."""
    flows = fabric.flows
    senders, sender = _renumbered(fabric.sender[flows])
    receivers, receiver = _renumbered(fabric.receiver[flows])
    pair = sender * receivers + receiver
    counts = np.bincount(pair, minlength=senders * receivers).reshape(senders, receivers)
    return Rates(flows, np.minimum.outer(*_water_levels(counts.astype(np.float64))).ravel()[pair])


def _renumbered(ports: Indices) -> tuple[int, Indices]:
    numbers = (np.bincount(ports) > 0).cumsum()
    return int(numbers[-1]), (numbers - 1)[ports]


def _water_levels(counts: Floats) -> tuple[Floats, Floats]:
    """The rate at which each sender and each receiver fills up, given the flows between each two."""
    matrices = (counts, counts.T)
    free = [np.ones(len(matrix)) for matrix in matrices]
    rising = [matrix.sum(axis=1) for matrix in matrices]
    levels = [np.full(len(matrix), np.inf) for matrix in matrices]
    offers = [free[side] / rising[side] for side in (0, 1)]
    lowest = [offer.min() for offer in offers]
    side = int(lowest[1] < lowest[0])
    while lowest[1 - side] < np.inf:
        # Ports of one side share no flow, so all that fill before any port of the other are settled at once.
        other = 1 - side
        filled = (offers[side] <= lowest[other]).nonzero()[0]
        level, stopped = offers[side][filled], matrices[side][filled]
        levels[side][filled] = level
        offers[side][filled], rising[side][filled] = np.inf, 0
        free[other] -= level @ stopped
        rising[other] -= stopped.sum(axis=0)
        offers[other].fill(np.inf)
        np.divide(free[other], rising[other], out=offers[other], where=rising[other] > 0)
        lowest = [offer.min() for offer in offers]
        side = int(lowest[1] < lowest[0])
    return levels[0], levels[1]


def finish_together(demand: Demand, order: Indices, free: Floats) -> Floats:
    """MADD: each coflow in turn gets the least rates that end all its flows as soon as `free` allows.

    Takes them from `free`. Gives each coflow's pace: its flows' rates per second of work left.
    """
    paces = np.zeros(len(order))
    while len(order):
        loads = demand.loads[order[0]]
        paces[order[0]] = pace = 1 / (loads / np.maximum(free, FULL)).max()
        free -= pace * loads
        # A coflow that needs a full port cannot finish at any pace.
        order = order[1:]
        order = order[demand.loads[order] @ (free <= FULL) == 0]
    return paces


def by_key(flows: Indices, keys: Floats) -> Indices:
    """Least key first, and ties in the trace's order. Keys are not negative, and count to seven digits."""
    # Such floats sort as their bits do, and sorting integers is several times as fast as a stable argsort.
    packed = keys.astype(np.float32).view(np.int32).astype(np.intp) << 32 | flows
    packed.sort()
    return packed & 0xFFFFFFFF


def first_come(fabric: Fabric, queue: Indices, free: Floats, given: Floats | None = None) -> Rates:
    """Each flow in turn takes what both its ports have `free`. `given`, by flow, is what it has already."""
    parts = []
    start = 0
    while start < len(queue):
        # Most of a long queue finds a port full, and is dropped a batch at a time.
        end = start + max(_BATCH_FLOWS, start // 8)
        flows, start = queue[start:end], end
        room = np.minimum(free.take(fabric.sender.take(flows)), free.take(fabric.receiver.take(flows)))
        flows = flows[(room > FULL) & (fabric.remaining.take(flows) > 0)]
        wanted = fabric.useful_shares(flows)
        if wanted is None:
            wanted = np.ones(len(flows))
        elif len(flows):
            if given is not None:
                wanted -= given.take(flows)
            flows, wanted = flows[wanted > 0], wanted[wanted > 0]
            fits = _take_uncontested(fabric, flows, wanted, free)
            parts.append(Rates(flows[fits], wanted[fits]))
            flows, wanted = flows[~fits], wanted[~fits]
        parts.append(_take_in_turn(fabric, flows, wanted, free))
    return parts[0] if len(parts) == 1 else Rates(*map(np.concatenate, zip(*parts, strict=True)))


def _take_uncontested(fabric: Fabric, flows: Indices, wanted: Floats, free: Floats) -> Mask:
    """Order does not matter among flows whose ports have room for all that is wanted of them."""
    senders, receivers = fabric.sender.take(flows), fabric.receiver.take(flows)

    def on_ports(shares: Floats) -> Floats:
        return np.add(np.bincount(senders, shares, len(free)), np.bincount(receivers, shares, len(free)))

    has_room = on_ports(wanted) <= free
    fits: Mask = has_room.take(senders) & has_room.take(receivers)
    free -= on_ports(wanted * fits)
    return fits


def _take_in_turn(fabric: Fabric, flows: Indices, wanted: Floats, free: Floats) -> Rates:
    left, indices, shares = free.tolist(), [], []
    senders = fabric.sender.take(flows).tolist()
    for index, receiver in enumerate(fabric.receiver.take(flows).tolist()):
        if left[receiver] > FULL and left[sender := senders[index]] > FULL:
            share = min(left[sender], left[receiver], wanted.item(index))
            left[sender] -= share
            left[receiver] -= share
            indices.append(index)
            shares.append(share)
    free[:] = left
    return Rates(flows.take(indices), np.array(shares))
