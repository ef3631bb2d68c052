"""When the runtime estimate may go into time_min. The time limit itself is never lowered."""

import math

from jobfit.core.policy.limits import partitions_of
from jobfit.core.records.request import Request, Trait
from jobfit.core.records.site import Site
from jobfit.units import MINUTE

# With a deadline, Slurm lowers the real limit towards time_min. The others cannot be undone by an update.
_NEVER = frozenset(
    {
        Trait.OWN_TIME_MIN,
        Trait.OPTED_OUT,
        Trait.DEADLINE,
        Trait.RESERVATION,
        Trait.SCRONTAB,
        Trait.HETEROGENEOUS,
        Trait.FEDERATED,
    }
)


def soft_limit_seconds(request: Request, estimate_seconds: int | None, site: Site, now: float) -> int | None:
    limit = request.time_limit_seconds
    if not site.time_min_is_soft or site.federated or request.traits & _NEVER:
        return None
    if estimate_seconds is None or limit is None or not _limit_is_allowed(limit, request, site):
        return None
    # Slurm plans by the soft limit, so the job could run on into a reservation.
    if any(held.start_time < now + limit and held.end_time > now for held in site.reservations):
        return None
    soft_limit = max(1, math.ceil(estimate_seconds / MINUTE)) * MINUTE
    return soft_limit if soft_limit < limit else None


def _limit_is_allowed(limit_seconds: int, request: Request, site: Site) -> bool:
    """Slurm checks time_min in place of the limit, so ours must not carry a job past a maximum."""
    partitions = partitions_of(request, site)
    if not partitions or None in partitions:
        return False
    maxima = [partition.max_time_seconds for partition in partitions if partition]
    return all(most is None or limit_seconds <= most for most in (*maxima, site.shortest_wall_limit_seconds))
