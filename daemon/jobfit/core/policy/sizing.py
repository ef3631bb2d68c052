"""Which size a job gets: the one of least expected cost.

The cost is the memory booked, plus a price on the expected overdraft, plus one on having any. Real outcomes
steer both prices. Sizes are counted as `family.limit_bytes` counts.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from statistics import median_low
from typing import NamedTuple

from jobfit.core.family import limit_bytes
from jobfit.core.memory import MemoryPrediction
from jobfit.core.peaks import Basis
from jobfit.core.records.decision import Decision, Reason
from jobfit.core.records.request import Memory, Request
from jobfit.core.records.site import Site, partition_names, partitions_of
from jobfit.settings import Settings
from jobfit.settings.engine import SizingSettings
from jobfit.units import GIB, HOUR, MIB, show_bytes

MAX_RISK_IN_BUDGETS = 8  # No single booking runs more than this many times the budget's risk.
_ABOVE_LATEST_PEAKS = 1.01
# Peaks that include page cache sit just at the limit without harm.
_SHORT_FACTOR = 1.02
# A killed run shows only that it needed more than it had.
_RAISE_FACTOR = 1.5

OVERDRAFT_PRICE = 8.0  # A GiB-hour of overdraft, in GiB-hours booked.
_SIBLING_WEIGHT = 0.03  # Siblings land on one node and overdraw together: a hundred double that price.
# Of the memory-hours booked. The price of an overdraft rises in step beyond it, up to threefold.
_OVERDRAFT_BUDGET = 0.028
_MAX_OVERDRAFT_STEERING = 3.0
_SIZE_WEIGHT = 0.7  # The part of that price which grows with the root of a job's size.

# A mistake costs this share of an average job's memory-hours over the risk budget, when that is just spent.
_MISTAKE_PRICE = 0.0015
_MAX_MISTAKE_PRICE = 0.3  # Of the job's own. So a small job too is booked low, where its risk is slight.
# And one wrong guess for a burst of siblings spends a share of the budget, which is large on a short history.
_BURST_PRICE = 0.5
_FIRST_JOBS = 300
# In log units: the price rises fast with each mistake over the budget, and falls slowly with each one saved.
_DEBT_GAIN = 0.3
_CREDIT_GAIN = 0.05
# It pauses between these debts, so that one burst of mistakes does not stop bookings of little risk.
_BURST_DEBTS = (11.0, 35.0)
_MAX_DEBT, _MAX_CREDIT = 65.0, 40.0  # Neither one bad day nor a quiet year is remembered for ever.

# A job of half a node has few neighbours to borrow from, so its overdraft may well end in an eviction. That
# costs this many seconds of a node over the eviction budget. A job of a quarter of a node pays nothing.
_EVICTION_PRICE = 0.0005 * 1.8 * HOUR
_MIN_PRICED_SECONDS = HOUR / 2
_USUAL_NODE_BYTES = 256 * GIB  # Where the nodes are not known.

_RECENT_JOBS = 2000
_RECENT_MISTAKES = 10  # The recent risk is that of as many jobs as the budget allows this many mistakes in.
_TRUSTED_MISTAKES = 15  # The model's risks are stated as they are until about this many were expected.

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
_FROM_OTHERS = Reason("history", "its user has no known peak yet, so it is sized by other users' first runs")
_GROUP_WORDS = {
    Basis.FAMILY: "this family",
    Basis.WIDTH: "this name, with other requests,",
    Basis.NAME: "this name, scaled to this request,",
    Basis.REQUEST: "this user and request, under other names,",
    Basis.USER: "this user, scaled to this request,",
}


class Size(NamedTuple):
    memory: Memory | None  # None leaves the request as it is.
    risk: float | None  # The chance that it needs more. Only for a size below the request.
    reasons: tuple[Reason, ...]


class Prices(NamedTuple):
    """In units of what the job holds if it is left alone."""

    mistake: float  # Of outgrowing its booking at all.
    overdraft: float  # Of an overdraft as large as that.


@dataclass(slots=True)
class RiskBudget:
    """How bookings have fared. Sums and means lean to recent jobs."""

    debt: float = 0.0  # Jobs that outgrew their size, less those that the budget allowed.
    open_risk: float = 0.0  # Mistakes to expect of bookings that have not ended.
    open_jobs: int = 0
    recent_jobs: float = 0.0
    recent_mistakes: float = 0.0
    booked_byte_seconds: float = 0.0
    overdraft_byte_seconds: float = 0.0
    # What the model expected of the bookings that have ended, and what came of them.
    model_mistakes: float = 0.0
    real_mistakes: float = 0.0
    # A job's stake is its request times its expected runtime.
    stakes_seen: int = 0
    mean_stake: float = 0.0
    mean_stake_times_bytes: float = 0.0

    def prices(self, job_bytes: int, seconds: float, siblings: float, budget: float) -> Prices:
        """A mistake counts the same for any job, so the risk is spent where most is to be won.

        `siblings` is how many other bookings would be too low if this one were.
        """
        debt = min(_MAX_DEBT, self.debt + max(0.0, self.open_risk - budget * self.open_jobs))
        debt = min(debt, _BURST_DEBTS[0]) + max(0.0, debt - _BURST_DEBTS[1])
        steering = math.exp((_DEBT_GAIN if debt > 0 else _CREDIT_GAIN) * debt)
        smallness = self.mean_stake / (job_bytes * seconds) or 1
        mistake = min(_MISTAKE_PRICE * steering * smallness, _MAX_MISTAKE_PRICE * max(1.0, steering))
        mistake += _BURST_PRICE * siblings / (min(self.stakes_seen, _RECENT_JOBS) + _FIRST_JOBS)

        spent = self.overdraft_byte_seconds / (_OVERDRAFT_BUDGET * self.booked_byte_seconds or 1)
        size = job_bytes * self.mean_stake / self.mean_stake_times_bytes if self.mean_stake else 1
        overdraft = OVERDRAFT_PRICE * (1 - _SIZE_WEIGHT + _SIZE_WEIGHT * math.sqrt(size))
        overdraft *= min(_MAX_OVERDRAFT_STEERING, max(1.0, spent)) * math.sqrt(1 + _SIBLING_WEIGHT * siblings)
        return Prices(mistake / budget, overdraft)

    def weigh(self, job_bytes: int, seconds: float) -> None:
        self.stakes_seen += 1
        stake, jobs = job_bytes * seconds, min(self.stakes_seen, _RECENT_JOBS)
        self.mean_stake += (stake - self.mean_stake) / jobs
        self.mean_stake_times_bytes += (stake * job_bytes - self.mean_stake_times_bytes) / jobs

    def expect(self, risk: float, jobs: int) -> None:
        """Negative `jobs` takes an expectation back."""
        self.open_jobs += jobs
        self.open_risk = self.open_risk + risk * jobs if self.open_jobs else 0.0

    def settle(self, is_over_booking: bool, budget: float) -> None:
        self.debt = min(_MAX_DEBT, max(-_MAX_CREDIT, self.debt + is_over_booking - budget))
        keep = 1 - budget / _RECENT_MISTAKES
        self.recent_jobs = self.recent_jobs * keep + 1
        self.recent_mistakes = self.recent_mistakes * keep + is_over_booking

    def add_run(self, booked_bytes: int, need_bytes: int, seconds: float, model_risk: float) -> None:
        """`model_risk` is 0 for a job that was not booked lower."""
        keep, overdraft_bytes = 1 - 1 / _RECENT_JOBS, max(0, need_bytes - booked_bytes)
        self.booked_byte_seconds = self.booked_byte_seconds * keep + booked_bytes * seconds
        self.overdraft_byte_seconds = self.overdraft_byte_seconds * keep + overdraft_bytes * seconds
        if model_risk:
            self.model_mistakes = self.model_mistakes * keep + model_risk
            self.real_mistakes = self.real_mistakes * keep + (overdraft_bytes > 0)

    def calibrated(self, model_risk: float) -> float:
        """Its odds are scaled by how far off the model has been."""
        factor = (self.real_mistakes + _TRUSTED_MISTAKES) / (self.model_mistakes + _TRUSTED_MISTAKES)
        return model_risk * factor / (1 - model_risk + model_risk * factor)

    @property
    def recent_risk(self) -> float | None:
        return self.recent_mistakes / self.recent_jobs if self.recent_jobs else None


def eviction_price(request: Request, seconds: float, site: Site, settings: Settings) -> float:
    """Added to the price of a mistake."""
    request_bytes = request.memory.node_bytes(request.min_node_cpus) if request.memory else 0
    node_bytes: float = _USUAL_NODE_BYTES
    if site.partitions:
        sizes_bytes = (each.smallest_node_bytes for each in partitions_of(request, site) if each)
        node_bytes = min(filter(None, sizes_bytes), default=node_bytes)
    node_bytes = max(request_bytes, node_bytes)
    crowding = min(1.0, 4 * request_bytes / node_bytes - 1)
    if crowding <= 0:
        return 0.0
    node_byte_seconds = crowding * node_bytes * _EVICTION_PRICE / settings.sizing.eviction_budget
    return node_byte_seconds / request_bytes / (seconds + _MIN_PRICED_SECONDS)


def choose(
    request: Request,
    peak: MemoryPrediction | None,
    is_next_try: bool,
    prices: Prices,
    account: RiskBudget,
    site: Site,
    settings: SizingSettings,
) -> tuple[Size, float]:
    """With the model's own risk. `is_next_try` says that it may be an evicted job, submitted again."""
    asked = request.memory
    if asked is None or peak is None:
        return Size(None, None, (_TOO_LITTLE_HISTORY if asked and asked.unit_bytes > 0 else _NO_REQUEST,)), 0
    history = _history_reason(peak.basis, peak.runs, peak.typical_bytes, peak.highest_bytes)

    if runs_short(peak):
        if settings.raise_memory and (more := _raised(request, asked, peak, site)):
            text = f"{show_bytes(limit_bytes(more, request.cpus))} leaves room above its latest peaks"
            return Size(more, None, (history, Reason("raise", text))), 0
        return Size(None, None, (history,)), 0
    if is_next_try:
        return Size(None, None, (history, AFTER_EVICTION)), 0

    node_floor_bytes = math.ceil(min_booking_share(request, asked, site) * peak.limit_bytes)
    # So an overdraft raises the next booking, however rare it is.
    min_bytes = max(node_floor_bytes, math.ceil(_ABOVE_LATEST_PEAKS * peak.min_bytes))
    max_risk = MAX_RISK_IN_BUDGETS * settings.risk_budget
    cheapest = cheapest_booking(
        asked, peak.limit_bytes, peak.sizes_bytes, peak.risks, max_risk, prices, min_bytes, settings
    )
    if cheapest is None:
        return Size(None, None, (history, _SMALL_NODES if node_floor_bytes else _refusal(peak, settings))), 0
    booking, model_risk = cheapest
    risk = model_risk
    if peak.basis <= Basis.NAME:
        risk = account.calibrated(model_risk)
    else:  # One guess stands or falls for a whole burst, which says little of the next.
        model_risk = 0
    reasons: tuple[Reason, ...] = history, _fit_reason(limit_bytes(booking, request.cpus), round(risk, 3))
    if node_floor_bytes > peak.highest_bytes:
        reasons += (_SMALL_NODES,)
    return Size(booking, risk, reasons), model_risk


def runs_short(peak: MemoryPrediction) -> bool:
    """The latest jobs of its name and CPUs needed more than it asks for."""
    return peak.basis <= Basis.WIDTH and median_low(peak.latest_bytes) > peak.limit_bytes * _SHORT_FACTOR


def cheapest_booking(
    asked: Memory,
    limit_bytes: int,
    sizes_bytes: Sequence[float],
    risks: Sequence[float],
    max_risk: float,
    prices: Prices,
    floor_bytes: int,
    settings: SizingSettings,
) -> tuple[Memory, float] | None:
    """The booking and its risk, or None where none is worth it. Sizes fall, and their risks rise."""
    min_bytes = max(floor_bytes, settings.least_memory_mib * MIB)
    max_bytes = (1 - settings.least_saving) * limit_bytes
    bytes_per_risk, overdraft_price = prices.mistake * limit_bytes, prices.overdraft
    best_cost, best_bytes, best_risk = float(limit_bytes), 0.0, 0.0
    last_bytes, last_risk, overdraft_bytes = float(limit_bytes), risks[0] / 2, 0.0
    for size_bytes, risk in zip(sizes_bytes, risks, strict=False):
        if risk > max_risk or last_bytes <= min_bytes:
            break
        if size_bytes >= last_bytes:
            continue
        if size_bytes < min_bytes:
            risk -= (risk - last_risk) * (min_bytes - size_bytes) / (last_bytes - size_bytes)
            size_bytes = min_bytes
        # The expected overdraft is the area under the risks, from here up to the request.
        overdraft_bytes += (last_bytes - size_bytes) * (last_risk + risk) / 2
        last_bytes, last_risk = size_bytes, risk
        cost = size_bytes + overdraft_price * overdraft_bytes + risk * bytes_per_risk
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
    factor = median_low(peak.latest_bytes) / peak.limit_bytes * _RAISE_FACTOR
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
    if basis not in _GROUP_WORDS:  # Nothing of other users' jobs is told.
        return _FROM_OTHERS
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
