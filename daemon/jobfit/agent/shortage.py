"""The rule for a node that is short of memory. It is pure, and the replay's nodes run it too.

A borrower is a job that is booked below its limit. Each gets an allowance, which the kernel holds it to
between two looks. As free memory falls the node closes, then overdrawn jobs wait, and last one is evicted.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

# Shares of the node's memory.
_CLOSE_BELOW_FREE = 0.10
_OPEN_ABOVE_FREE = 0.15
_CLOSE_ABOVE_UNCOVERED = 0.20  # Use above all the node's bookings together, which the scheduler cannot see.
_OPEN_BELOW_UNCOVERED = 0.15
_RESERVE = 0.02  # Never lent, so that jobs within their bookings can grow between two looks.
_MIN_LOAN = 0.005
# This many borrowers can take their whole allowances at once, and still leave the reserve.
_BORROWERS_AT_ONCE = 4
_PRESSED_SHARE = 0.99  # Of its allowance.
_RESTART_SECONDS = 60  # What even the youngest job loses by an eviction.


class JobMemory(NamedTuple):
    """One job on one node."""

    key: Hashable
    booked_bytes: int
    limit_bytes: int  # Its request. The same as its booking where jobfit left it alone.
    used_bytes: int  # What cannot be reclaimed: tmpfs counts, and page cache does not.
    run_seconds: float
    nodes: int = 1
    allowance_bytes: int | None = None  # These two are from the last plan.
    is_waiting: bool = False
    waited_seconds: float = 0.0  # In all of this run.

    @property
    def overdraft_bytes(self) -> int:
        is_borrower = self.limit_bytes > self.booked_bytes
        return max(0, self.used_bytes - self.booked_bytes) if is_borrower else 0


@dataclass(slots=True)
class NodePlan:
    is_closed: bool = False  # To new jobs.
    allowances: dict[Hashable, int] = field(default_factory=dict)  # A job with none may use its whole limit.
    waiting: set[Hashable] = field(default_factory=set)
    evictions: list[Hashable] = field(default_factory=list)


def plan_node(
    jobs: Sequence[JobMemory],
    scheduled_bytes: int,
    physical_bytes: int,
    was_closed: bool,
    max_wait_seconds: float,
    margin_bytes: int = 0,
) -> NodePlan:
    """`scheduled_bytes` is what the scheduler hands out, and `physical_bytes` what jobs can really get.

    The last `margin_bytes` of that are not lent, so that a waiting job's overshoot does not evict it.
    """
    capacity = min(scheduled_bytes, physical_bytes - margin_bytes)
    free = capacity - sum(job.used_bytes for job in jobs)
    plan = NodePlan(is_closed=_should_close(jobs, capacity, free, was_closed))
    # Where the requests fit, the scheduler would have put these jobs here without us.
    if sum(job.limit_bytes for job in jobs) > scheduled_bytes:
        # A job overshoots its allowance a little before it is stopped, which is no reason to stop the others.
        _lend(plan, jobs, capacity, free, is_overfull=free < -margin_bytes // 2)
        plan.evictions = _evictions(plan, jobs, physical_bytes, max_wait_seconds)
        plan.is_closed |= bool(plan.waiting)
    return plan


def _should_close(jobs: Sequence[JobMemory], capacity: int, free: int, was_closed: bool) -> bool:
    overdraft = sum(job.overdraft_bytes for job in jobs)
    if not overdraft:
        return False
    uncovered = overdraft - sum(max(0, job.booked_bytes - job.used_bytes) for job in jobs)
    if was_closed:
        return free < _OPEN_ABOVE_FREE * capacity or uncovered > _OPEN_BELOW_UNCOVERED * capacity
    return free < _CLOSE_BELOW_FREE * capacity or uncovered > _CLOSE_ABOVE_UNCOVERED * capacity


def _lend(plan: NodePlan, jobs: Sequence[JobMemory], capacity: int, free: int, is_overfull: bool) -> None:
    unused = sum(max(0, job.booked_bytes - job.used_bytes) for job in jobs)
    spare = max(0, free - min(int(_RESERVE * capacity), unused))
    min_loan = int(_MIN_LOAN * capacity)
    borrowers = [job for job in jobs if job.limit_bytes > job.booked_bytes]
    pressed = {
        job.key for job in borrowers if job.overdraft_bytes and (is_overfull or _is_pressed(job, min_loan))
    }
    for job in borrowers:
        held = max(job.booked_bytes, job.used_bytes)
        loan = spare // (len(pressed) if job.key in pressed else min(len(borrowers), _BORROWERS_AT_ONCE))
        if job.key in pressed and (free < 0 or loan < min(min_loan, job.limit_bytes - held)):
            plan.waiting.add(job.key)
            plan.allowances[job.key] = held
            continue
        # A job keeps a little room for its page cache, but cannot creep up by it.
        kept = min(job.allowance_bytes or job.limit_bytes, held + min_loan)
        allowance = max(job.used_bytes + loan, held, kept)
        if allowance < job.limit_bytes:
            plan.allowances[job.key] = allowance


def _is_pressed(job: JobMemory, min_loan: int) -> bool:
    """However large a job is, it is not pressed while it leaves its room for page cache unused."""
    allowance = job.allowance_bytes
    if job.is_waiting or allowance is None:
        return job.is_waiting
    return job.used_bytes >= max(_PRESSED_SHARE * allowance, allowance - min_loan // 2)


def _evictions(
    plan: NodePlan, jobs: Sequence[JobMemory], physical_bytes: int, max_wait_seconds: float
) -> list[Hashable]:
    overdrawn = sorted((job for job in jobs if job.overdraft_bytes), key=_overdraft_per_loss, reverse=True)
    missing = sum(job.used_bytes for job in jobs) - physical_bytes
    if missing > 0:
        # The kernel is about to choose for us.
        victims = []
        for job in overdrawn:
            if missing > 0:
                victims.append(job.key)
                missing -= job.used_bytes
        return victims
    waiting = [job for job in overdrawn if job.key in plan.waiting]
    # With every job waiting, none will end. A job of several nodes would hold up, or time out on, the others.
    if waiting and (len(waiting) == len(jobs) or any(job.nodes > 1 for job in waiting)):
        return [overdrawn[0].key]
    return [job.key for job in waiting if job.waited_seconds >= max_wait_seconds][:1]


def _overdraft_per_loss(job: JobMemory) -> float:
    return job.overdraft_bytes / ((job.run_seconds + _RESTART_SECONDS) * job.nodes)
