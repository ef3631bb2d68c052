"""Which size a job gets: the one of least expected cost."""

import math
from collections.abc import Sequence

from jobfit.records.request import Memory
from jobfit.settings.engine import SizingSettings
from jobfit.units import MIB

MOST_RISK_IN_BUDGETS = 5  # No single cut runs more than this many times the budget's risk.
# A rerun costs more than one average run: the jobs that outgrow a size tend to be the long ones, and a rerun
# takes its CPUs again too.
_RERUN_COST = 3.0
_MOST_GUESSED_RISK = 0.05
_LEAST_SUCCESS_SHARE = 0.7


def risk_cap(budget: float, is_known: bool) -> float:
    """A risk judged from a few runs may be far off, so a loose budget does not loosen it."""
    cap = MOST_RISK_IN_BUDGETS * budget
    return cap if is_known else min(cap, _MOST_GUESSED_RISK)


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

    Costs are in runs as requested. A job holds its size, and if that is too small it runs again and pays
    `price` for the harm.
    """
    least_bytes = max(floor_bytes, settings.least_memory_mib * MIB)
    most_bytes = (1 - settings.least_saving) * limit_bytes
    bytes_per_risk = (_RERUN_COST + price) * limit_bytes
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


def fails_too_often(success_share: float, failed_time_share: float, saving_share: float) -> bool:
    """A cut job that fails for reasons of its own is rerun all the same, which can undo the saving."""
    return success_share < _LEAST_SUCCESS_SHARE or failed_time_share * _RERUN_COST > saving_share
