"""Which size a job gets: the one of least expected cost."""

import math
from collections.abc import Sequence

from jobfit.records.request import Memory
from jobfit.settings.engine import SizingSettings
from jobfit.units import MIB

MOST_RISK_IN_BUDGETS = 5


def cheapest_cut(
    asked: Memory,
    limit_bytes: int,
    sizes_bytes: Sequence[float],
    risks: Sequence[float],
    price: float,
    floor_bytes: int,
    settings: SizingSettings,
) -> tuple[Memory, float] | None:
    """The grant and its risk, or None where no cut is worth it.

    Costs are in runs as requested. A job holds its size, and if that is too small it runs again as requested
    and pays `price` for the harm.
    """
    most_risk = MOST_RISK_IN_BUDGETS * settings.risk_budget
    least_bytes = max(floor_bytes, settings.least_memory_mib * MIB)
    best_cost, best = 1.0, None
    for size_bytes, risk in zip(sizes_bytes, risks, strict=False):
        if risk > most_risk:
            break
        share = max(size_bytes, least_bytes) / limit_bytes
        cost = share + risk * (1 + price)
        if cost < best_cost and share <= 1 - settings.least_saving:
            best_cost, best = cost, (share, risk)
    if best is None:
        return None
    grant = scaled(asked, best[0])
    return (grant, best[1]) if grant.unit_bytes < asked.unit_bytes else None


def scaled(memory: Memory, factor: float) -> Memory:
    """The same kind of request, rounded up to the whole MiB in which schedulers count."""
    return Memory(memory.kind, math.ceil(memory.unit_bytes * factor / MIB) * MIB)
