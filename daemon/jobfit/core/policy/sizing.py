"""Which size a job gets: the one of least expected cost, within the risk budget.

Sizes are counted as `family.limit_bytes` counts.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from jobfit.core.family import limit_bytes
from jobfit.core.memory import Basis, MemoryPrediction
from jobfit.core.prediction import Prediction
from jobfit.core.records.decision import Decision, Reason
from jobfit.core.records.request import Memory, Request
from jobfit.core.records.site import Site, partition_names, partitions_of
from jobfit.settings.engine import SizingSettings
from jobfit.units import MIB, show_bytes

MAX_RISK_IN_BUDGETS = 5  # No single booking runs more than this many times the budget's risk.
_MAX_GUESSED_RISK = 0.05
_ABOVE_LATEST_PEAKS = 1.01
# Peaks that include page cache sit just at the limit without harm.
_SHORT_FACTOR = 1.02
# A killed run shows only that it needed more than it had.
_RAISE_FACTOR = 1.5

# A mistake costs as much as this many average jobs' memory-hours, when a budget of 1% is exactly spent.
_PRICE = 1.0
_PRICED_BUDGET = 0.01
# In log units: the price rises fast with each mistake over the budget, and falls slowly with each one saved.
_DEBT_GAIN = 0.25
_CREDIT_GAIN = 0.05
# Neither a quiet year nor one bad day is remembered for ever.
_MAX_DEBT = 40.0
_STAKES_AVERAGED = 2000
# The recent risk is that of as many jobs as the budget allows this many mistakes in.
_RECENT_MISTAKES = 10

_NO_REQUEST = Reason("no_memory_request", "it names no amount of memory, so there is nothing to fit")
_TOO_LITTLE_HISTORY = Reason(
    "too_little_history", "too little history: too few similar jobs have a known peak"
)
_FILLS_REQUEST = Reason("fills_request", "it asks for little more than similar jobs need")
_TOO_RISKY = Reason("too_risky", "with the history so far, no smaller size is safe enough to be worth it")
AFTER_EVICTION = Reason(
    "after_eviction",
    "a similar job was evicted or ran out of memory, so it is booked in full until the true peak is known",
)
_SMALL_NODES = Reason("small_nodes", "a lower booking could put it on a node too small for its request")
_GROUP_WORDS = {
    Basis.FAMILY: "this family",
    Basis.NAME: "this name, with other requests,",
    Basis.REQUEST: "this user and request, under other names,",
    Basis.USER: "this user, scaled to this request,",
}


class Size(NamedTuple):
    memory: Memory | None  # None leaves the request as it is.
    risk: float | None  # The chance that it needs more. Only for a size below the request.
    reasons: tuple[Reason, ...]


@dataclass(slots=True)
class RiskBudget:
    """Outcomes steer the price that a smaller size must pay for its risk."""

    debt: float = 0.0  # Jobs that outgrew their size, less those that the budget allowed.
    open_risk: float = 0.0  # Mistakes to expect of bookings that have not ended.
    open_jobs: int = 0
    mean_stake: float = 0.0  # In byte-seconds.
    stakes_seen: int = 0
    recent_jobs: float = 0.0
    recent_mistakes: float = 0.0

    def price(self, stake: float, budget: float) -> float:
        """The cost of booking this job too low, in units of its own stake: its request times its runtime.

        A mistake counts the same for any job, so the risk is spent where most is to be won.
        """
        debt = min(_MAX_DEBT, self.debt + max(0.0, self.open_risk - budget * self.open_jobs))
        steering = math.exp((_DEBT_GAIN if debt > 0 else _CREDIT_GAIN) * debt)
        # However small a job, it is booked low where its risk is within the budget.
        ceiling = max(1.0, steering) / budget
        return min(
            ceiling, _PRICE * (_PRICED_BUDGET / budget) * steering * (self.mean_stake or stake) / stake
        )

    def weigh(self, stake: float) -> None:
        self.stakes_seen += 1
        self.mean_stake += (stake - self.mean_stake) / min(self.stakes_seen, _STAKES_AVERAGED)

    def expect(self, risk: float, jobs: int) -> None:
        """Negative `jobs` takes an expectation back."""
        self.open_jobs += jobs
        self.open_risk = self.open_risk + risk * jobs if self.open_jobs else 0.0

    def settle(self, is_over_booking: bool, budget: float) -> None:
        self.debt = min(_MAX_DEBT, max(-_MAX_DEBT, self.debt + is_over_booking - budget))
        keep = 1 - budget / _RECENT_MISTAKES
        self.recent_jobs = self.recent_jobs * keep + 1
        self.recent_mistakes = self.recent_mistakes * keep + is_over_booking

    @property
    def recent_risk(self) -> float | None:
        return self.recent_mistakes / self.recent_jobs if self.recent_jobs else None


def choose(
    request: Request,
    prediction: Prediction,
    is_next_try: bool,
    account: RiskBudget,
    budget: float,
    site: Site,
    settings: SizingSettings,
) -> Size:
    """`is_next_try` says that it may be the job that was evicted, submitted again."""
    asked, peak = request.memory, prediction.memory
    if asked is None or peak is None:
        return Size(None, None, (_TOO_LITTLE_HISTORY if asked and asked.unit_bytes > 0 else _NO_REQUEST,))
    history = _history_reason(peak.basis, peak.runs, peak.typical_bytes, peak.highest_bytes)

    if runs_short(peak):
        if settings.raise_memory and (more := _raised(request, asked, peak, site)):
            text = f"{show_bytes(limit_bytes(more, request.cpus))} leaves room above its latest peaks"
            return Size(more, None, (history, Reason("raise", text)))
        return Size(None, None, (history,))
    if is_next_try:
        return Size(None, None, (history, AFTER_EVICTION))

    min_bytes = node_floor_bytes = math.ceil(min_booking_share(request, asked, site) * peak.limit_bytes)
    if peak.basis is Basis.FAMILY:  # So an overdraft raises the next booking, however rare it is.
        min_bytes = max(min_bytes, math.ceil(_ABOVE_LATEST_PEAKS * peak.latest_highest_bytes))
    max_risk, price = risk_cap(budget, peak.is_known), account.price(prediction.stake_byte_seconds, budget)
    cheapest = cheapest_booking(
        asked, peak.limit_bytes, peak.sizes_bytes, peak.risks, max_risk, price, min_bytes, settings
    )
    if cheapest is None:
        return Size(None, None, (history, _SMALL_NODES if node_floor_bytes else _refusal(peak, settings)))
    booking, risk = cheapest
    reasons = history, _fit_reason(limit_bytes(booking, request.cpus), risk)
    return Size(booking, risk, (*reasons, _SMALL_NODES) if node_floor_bytes > peak.highest_bytes else reasons)


def runs_short(peak: MemoryPrediction) -> bool:
    """The latest jobs of its name needed more than it asks for."""
    return peak.basis <= Basis.NAME and peak.latest_bytes > peak.limit_bytes * _SHORT_FACTOR


def risk_cap(budget: float, is_known: bool) -> float:
    """A risk judged from a few runs may be far off, so a loose budget does not loosen it."""
    cap = MAX_RISK_IN_BUDGETS * budget
    return cap if is_known else min(cap, _MAX_GUESSED_RISK)


def cheapest_booking(
    asked: Memory,
    limit_bytes: int,
    sizes_bytes: Sequence[float],
    risks: Sequence[float],
    max_risk: float,
    price: float,
    floor_bytes: int,
    settings: SizingSettings,
) -> tuple[Memory, float] | None:
    """The booking and its risk, or None where none is worth it. Sizes fall, and their risks rise.

    Costs are in runs as requested. A job holds its size, and pays `price` if that is too small.
    """
    min_bytes = max(floor_bytes, settings.least_memory_mib * MIB)
    max_bytes = (1 - settings.least_saving) * limit_bytes
    bytes_per_risk = price * limit_bytes
    best_cost, best_bytes, best_risk = float(limit_bytes), 0.0, 0.0
    last_bytes, last_risk = 0.0, max_risk
    for size_bytes, risk in zip(sizes_bytes, risks, strict=False):
        if risk > max_risk:
            if last_risk >= max_risk:
                break
            # The smallest size allowed lies between this one and the last.
            size_bytes = last_bytes + (size_bytes - last_bytes) * (max_risk - last_risk) / (risk - last_risk)
            risk = max_risk
        last_bytes, last_risk = size_bytes, risk
        if size_bytes < min_bytes:
            size_bytes = min_bytes
        cost = size_bytes + risk * bytes_per_risk
        if cost < best_cost and size_bytes <= max_bytes:
            best_cost, best_bytes, best_risk = cost, size_bytes, risk
    # Schedulers count in whole MiB.
    unit_bytes = math.ceil(asked.unit_bytes * best_bytes / limit_bytes / MIB) * MIB
    return (Memory(asked.kind, unit_bytes), best_risk) if 0 < unit_bytes < asked.unit_bytes else None


def min_booking_share(request: Request, asked: Memory, site: Site) -> float:
    """Of the request. The scheduler places a job by its booking, which must keep it off too small a node."""
    if not site.destinations:
        return 0.0
    node_cpus = request.min_node_cpus
    node_bytes = asked.node_bytes(node_cpus)
    destinations = filter(None, map(site.destinations.get, partition_names(request, site)))
    sizes_bytes = (
        kind.memory_bytes for each in destinations for kind in each.nodes if kind.cpus >= node_cpus
    )
    return min_node_booking_bytes(node_bytes, sizes_bytes) / node_bytes


def min_node_booking_bytes(request_bytes: float, node_sizes_bytes: Iterable[int]) -> int:
    """Just more than the largest node that could not hold the request."""
    return max((size + MIB for size in node_sizes_bytes if size < request_bytes), default=0)


def _raised(request: Request, asked: Memory, peak: MemoryPrediction, site: Site) -> Memory | None:
    """More memory, but never so much that the job loses a node that it could have run on."""
    factor = peak.latest_bytes / peak.limit_bytes * _RAISE_FACTOR
    job_bytes = asked.job_bytes(request.nodes, request.cpus)
    for partition in partitions_of(request, site):
        if partition is None:
            return None
        if partition.smallest_node_bytes:
            factor = min(factor, partition.smallest_node_bytes * request.nodes / job_bytes)
        if partition.max_memory:
            factor = min(factor, partition.max_memory.job_bytes(request.nodes, request.cpus) / job_bytes)
    unit_bytes = int(asked.unit_bytes * factor) // MIB * MIB
    return Memory(asked.kind, unit_bytes) if unit_bytes > asked.unit_bytes else None


def _refusal(peak: MemoryPrediction, settings: SizingSettings) -> Reason:
    min_bytes = max(peak.highest_bytes, settings.least_memory_mib * MIB)
    return _FILLS_REQUEST if min_bytes > peak.limit_bytes * (1 - settings.least_saving) else _TOO_RISKY


def why_not_smaller(decision: Decision) -> Reason:
    """For a decision with no grant. Its other reasons may be about its profile, disk or placement."""
    refusals = (_FILLS_REQUEST, _TOO_RISKY, AFTER_EVICTION, _SMALL_NODES)
    return next((reason for reason in decision.reasons if reason in refusals), decision.reasons[0])


@lru_cache(maxsize=1024)
def _history_reason(basis: Basis, runs: int, typical_bytes: int, highest_bytes: int) -> Reason:
    if runs == 1:
        return Reason(
            "history", f"the one run of {_GROUP_WORDS[basis]} peaked at {show_bytes(highest_bytes)}"
        )
    peaks = f"typically peaked at {show_bytes(typical_bytes)}, and at most at {show_bytes(highest_bytes)}"
    return Reason("history", f"the last {runs} runs of {_GROUP_WORDS[basis]} {peaks}")


@lru_cache(maxsize=1024)
def _fit_reason(size_bytes: int, risk: float) -> Reason:
    chance = f"{risk:.1%}" if risk >= 0.001 else "under 0.1%"
    return Reason("fit", f"{show_bytes(size_bytes)} fits: the chance that it needs more is {chance}")
