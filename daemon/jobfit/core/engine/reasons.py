"""How a decision's numbers came about, in plain words."""

from functools import lru_cache

from jobfit.core.memory.outlook import Basis
from jobfit.core.records.decision import Decision, Reason
from jobfit.units import show_bytes

_CIRCLES = {
    Basis.FAMILY: "this family",
    Basis.NAME: "this name, with other requests,",
    Basis.REQUEST: "this user and request, under other names,",
    Basis.USER: "this user, scaled to this request,",
}

NO_REQUEST = Reason("no_memory_request", "it names no amount of memory, so there is nothing to fit")
TOO_LITTLE_HISTORY = Reason("too_little_history", "too little history: too few of its like have a known peak")
FILLS_REQUEST = Reason("fills_request", "it asks for little more than its like need")
TOO_RISKY = Reason("too_risky", "with the history so far, no smaller size is safe enough to be worth it")
AFTER_EVICTION = Reason(
    "after_eviction",
    "a similar job was evicted or ran out of memory, so it is booked in full until the true peak is known",
)
SMALL_NODES = Reason("small_nodes", "a lower booking could put it on a node too small for its request")
BY_MODULES = Reason("profile", "it has no like of its own, so its profile is that of jobs with its modules")


def why_uncut(decision: Decision) -> Reason:
    """For a decision with no grant. Its other reasons may be about its profile, disk or placement."""
    refusals = (FILLS_REQUEST, TOO_RISKY, AFTER_EVICTION, SMALL_NODES)
    return next((reason for reason in decision.reasons if reason in refusals), decision.reasons[0])


@lru_cache(maxsize=1024)
def history(basis: Basis, runs: int, typical_bytes: int, highest_bytes: int) -> Reason:
    if runs == 1:
        return Reason("history", f"the one run of {_CIRCLES[basis]} peaked at {show_bytes(highest_bytes)}")
    peaks = f"typically peaked at {show_bytes(typical_bytes)}, and at most at {show_bytes(highest_bytes)}"
    return Reason("history", f"the last {runs} runs of {_CIRCLES[basis]} {peaks}")


@lru_cache(maxsize=1024)
def fit(size_bytes: int, risk: float) -> Reason:
    chance = f"{risk:.1%}" if risk >= 0.001 else "under 0.1%"
    return Reason("fit", f"{show_bytes(size_bytes)} fits: the chance that it needs more is {chance}")


def raising(size_bytes: int) -> Reason:
    return Reason("raise", f"{show_bytes(size_bytes)} leaves room above its latest peaks")
