"""Jobs that look set to run out of memory or time or to fail, and how far memory may be raised."""

from collections.abc import Sequence

from jobfit.core.policy.limits import partitions_of
from jobfit.core.records.decision import Precedent, Reason
from jobfit.core.records.request import Memory, Request
from jobfit.core.records.run import FAILED_STATES, State
from jobfit.core.records.site import Site
from jobfit.units import MIB, show_bytes, show_seconds

# A killed run shows only that it needed more than it had.
_RAISE_FACTOR = 1.5
# Peaks that include page cache sit just at the limit without harm.
_SHORT_FACTOR = 1.02
_FEWEST_RUNS_TO_DOUBT = 5
_USUALLY = 0.6
# A run that timed out this near the limit is taken to need more than that.
_NEAR_LIMIT_SHARE = 0.9


def memory_warning(latest_peak_bytes: int, limit_bytes: int) -> Reason | None:
    if latest_peak_bytes <= limit_bytes * _SHORT_FACTOR:
        return None
    text = f"it may run out of memory: its latest runs needed more than {show_bytes(limit_bytes)}"
    return Reason("may_run_out_of_memory", text)


def time_warning(precedents: Sequence[Precedent], limit_seconds: int | None) -> Reason | None:
    """Two of the last three runs took this long, or were stopped about here."""
    if not limit_seconds:
        return None
    overruns = 0
    for earlier in precedents[:3]:
        elapsed = earlier.elapsed_seconds or 0
        was_stopped_here = earlier.state == State.TIMEOUT and elapsed > _NEAR_LIMIT_SHARE * limit_seconds
        overruns += elapsed > limit_seconds or was_stopped_here
    if overruns < 2:
        return None
    text = f"it may run out of time: its latest runs needed more than {show_seconds(limit_seconds)}"
    return Reason("may_run_out_of_time", text)


def failure_warning(runs: int, success_share: float, precedents: Sequence[Precedent]) -> Reason | None:
    """Not once the latest has succeeded: its user has likely mended it."""
    if runs < _FEWEST_RUNS_TO_DOUBT or 1 - success_share < _USUALLY:
        return None
    if not precedents or precedents[0].state not in FAILED_STATES:
        return None
    text = f"it may fail: about {1 - success_share:.0%} of its latest runs failed or hit a limit"
    return Reason("likely_to_fail", text)


def raised(request: Request, asked: Memory, need_share: float, site: Site) -> Memory | None:
    """More memory, but never so much that the job loses a node that it could have run on."""
    factor = need_share * _RAISE_FACTOR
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
