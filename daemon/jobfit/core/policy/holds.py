"""Why nothing at all is booked for now. `slow_start` holds back single families."""

from collections.abc import Iterable

from jobfit.core.policy.limits import Placed, partitions_of
from jobfit.core.records.decision import Reason
from jobfit.core.records.site import Site
from jobfit.settings import Settings
from jobfit.units import show_seconds

_PEAKS_AFTER_CHANGE = 20

_SITE_UNKNOWN = Reason("site_unknown", "the cluster's configuration has not been read")
_PAUSED = Reason("paused", "an admin has paused jobfit")
_STALE_RULE = "accounting_stale"
_NEW_PEAK_METHOD = Reason(
    "peak_method_changed", "peaks are now measured in another way, and too few have come in"
)
# What we know of the cluster may be out of date, or an admin wants nothing changed.
_STOPPING_RULES = frozenset({_SITE_UNKNOWN.rule, _PAUSED.rule, _STALE_RULE})


def cluster_holds(
    site: Site | None,
    settings: Settings,
    *,
    paused: bool,
    accounting_behind_seconds: float | None,
    peaks_since_change: int | None,
) -> tuple[Reason, ...]:
    """`peaks_since_change` is None where the way of measuring peaks has never changed."""
    holds: tuple[Reason, ...] = ()
    if site is None:
        holds = (_SITE_UNKNOWN,)
    elif site.promise_faults:
        holds = tuple(Reason("no_promise", fault) for fault in site.promise_faults)
    if paused:
        holds += (_PAUSED,)
    allowed_seconds = settings.learning.stale_accounting_seconds + settings.daemon.accounting_seconds
    if accounting_behind_seconds is not None and accounting_behind_seconds > allowed_seconds:
        behind = show_seconds(accounting_behind_seconds)
        holds += (Reason(_STALE_RULE, f"accounting is {behind} behind, so a wrong booking would go unseen"),)
    if peaks_since_change is not None and peaks_since_change < _PEAKS_AFTER_CHANGE:
        holds += (_NEW_PEAK_METHOD,)
    return holds


def node_holds(job: Placed, site: Site) -> tuple[Reason, ...]:
    """A node that the job could get would not let it use its whole request."""
    faults = (partition.agent_fault for partition in partitions_of(job, site) if partition)
    return tuple(Reason("no_agent", fault) for fault in dict.fromkeys(faults) if fault)


def stopping_hold(holds: Iterable[Reason]) -> Reason | None:
    """One that stops soft time limits and steering too."""
    for hold in holds:
        if hold.rule in _STOPPING_RULES:
            return hold
    return None
