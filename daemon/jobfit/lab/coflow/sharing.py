"""The three ways in which policies share out ports."""

import numpy as np

from jobfit.arrays import Floats, Indices, Mask
from jobfit.lab.coflow.fabric import Demand, Fabric, Rates

# A port with less than this share free is full.
FULL = 1e-9
_BATCH_FLOWS = 1024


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
    left, places, shares = free.tolist(), [], []
    senders = fabric.sender.take(flows).tolist()
    for place, receiver in enumerate(fabric.receiver.take(flows).tolist()):
        if left[receiver] > FULL and left[sender := senders[place]] > FULL:
            share = min(left[sender], left[receiver], wanted.item(place))
            left[sender] -= share
            left[receiver] -= share
            places.append(place)
            shares.append(share)
    free[:] = left
    return Rates(flows.take(places), np.array(shares))
