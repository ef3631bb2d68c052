"""Which size a job gets: the one of least expected cost."""

import math
from collections.abc import Iterable, Sequence

from jobfit.core.policy.limits import partition_names
from jobfit.core.records.request import Memory, MemoryKind, Request
from jobfit.core.records.site import Site
from jobfit.settings.engine import SizingSettings
from jobfit.units import MIB

MOST_RISK_IN_BUDGETS = 5  # No single cut runs more than this many times the budget's risk.
_MOST_GUESSED_RISK = 0.05


def risk_cap(budget: float, is_known: bool) -> float:
    """A risk judged from a few runs may be far off, so a loose budget does not loosen it."""
    cap = MOST_RISK_IN_BUDGETS * budget
    return cap if is_known else min(cap, _MOST_GUESSED_RISK)


def min_booking_share(request: Request, asked: Memory, site: Site) -> float:
    """Of the request. The scheduler places a job by its booking, which must keep it off too small a node."""
    node_cpus = request.cpus / (max(request.tasks, request.nodes) if request.may_spread else request.nodes)
    node_bytes = asked.unit_bytes * (node_cpus if asked.kind is MemoryKind.PER_CPU else 1)
    destinations = filter(None, map(site.destinations.get, partition_names(request, site)))
    sizes_bytes = (
        kind.memory_bytes for each in destinations for kind in each.nodes if kind.cpus >= node_cpus
    )
    return min_node_booking_bytes(node_bytes, sizes_bytes) / node_bytes


def min_node_booking_bytes(request_bytes: float, node_sizes_bytes: Iterable[int]) -> int:
    """Just more than the largest node that could not hold the request."""
    return max((size + MIB for size in node_sizes_bytes if size < request_bytes), default=0)


def cheapest_cut(
    asked: Memory,
    limit_bytes: int,
    sizes_bytes: Sequence[float],
    risks: Sequence[float],
    most_risk: float,
    price: float,
    floor_bytes: int,
    settings: SizingSettings,
) -> tuple[Memory, float] | None:
    """The grant and its risk, or None where no cut is worth it. Sizes fall, and their risks rise.

    Costs are in runs as requested. A job holds its size, and pays `price` if that is too small.
    """
    least_bytes = max(floor_bytes, settings.least_memory_mib * MIB)
    most_bytes = (1 - settings.least_saving) * limit_bytes
    bytes_per_risk = price * limit_bytes
    best_cost, best_bytes, best_risk = float(limit_bytes), 0.0, 0.0
    last_bytes, last_risk = 0.0, most_risk
    for size_bytes, risk in zip(sizes_bytes, risks, strict=False):
        if risk > most_risk:
            if last_risk >= most_risk:
                break
            # The smallest size allowed lies between this one and the last.
            size_bytes = last_bytes + (size_bytes - last_bytes) * (most_risk - last_risk) / (risk - last_risk)
            risk = most_risk
        last_bytes, last_risk = size_bytes, risk
        if size_bytes < least_bytes:
            size_bytes = least_bytes
        cost = size_bytes + risk * bytes_per_risk
        if cost < best_cost and size_bytes <= most_bytes:
            best_cost, best_bytes, best_risk = cost, size_bytes, risk
    # Schedulers count in whole MiB.
    unit_bytes = math.ceil(asked.unit_bytes * best_bytes / limit_bytes / MIB) * MIB
    return (Memory(asked.kind, unit_bytes), best_risk) if 0 < unit_bytes < asked.unit_bytes else None
