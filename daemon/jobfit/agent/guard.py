"""The guard: it looks at the jobs, asks the rule for a shortage, and carries out the plan."""

import contextlib
import logging
import time
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

from jobfit.agent.jobs import Job
from jobfit.agent.kernel import MAX_OOM_SCORE, node_memory
from jobfit.agent.node import Node
from jobfit.agent.shortage import JobMemory, NodePlan, plan_node
from jobfit.units import GIB, MIB, show_bytes, show_seconds

log = logging.getLogger(__name__)

_MIN_LOOK_SECONDS, _MAX_LOOK_SECONDS = 0.1, 2.0
_FILL_BYTES_PER_SECOND = 4 * GIB
_MAX_BUSY_SHARE = 0.05
# With less available than this, the kernel thrashes, for long before its OOM killer acts.
_KERNEL_RESERVE_SHARE, _MIN_KERNEL_RESERVE_BYTES = 0.01, 128 * MIB
_LOW_IN_RESERVES = 3
_EVICTION_SECONDS = 60  # A process that cannot die must not put off other evictions for ever.


@runtime_checkable
class _HasUnseenJobs(Protocol):
    """A node with jobs that cannot be measured. What they use is missing from the available memory."""

    unseen_bytes: dict[str, int]  # What the scheduler has given each.


@dataclass(slots=True)
class _Watch:
    overdrawn_bytes: int = 0  # What the job used when it was last overdrawn.
    eviction_time: float | None = None


class Guard:
    def __init__(self, node: Node, was_closed: bool) -> None:
        self.is_closed = was_closed
        self.overdraft_bytes = 0
        self.waiting_jobs = 0
        self._node = node
        self._look_time = time.monotonic()
        self._watches: dict[str, _Watch] = {}

    def look(self) -> float:
        """Gives the seconds until the next look."""
        node, now, busy_since = self._node, time.monotonic(), time.process_time()
        passed_seconds, self._look_time = now - self._look_time, now
        node.find_jobs()
        self._watches = {name: self._watches.get(name) or _Watch() for name in node.jobs}
        usage = self._measure(now, passed_seconds) if any(job.booking for job in node.jobs.values()) else []
        _, available_bytes = node_memory()
        used_bytes = sum(each.used_bytes for each in usage)
        reserve_bytes = max(_MIN_KERNEL_RESERVE_BYTES, int(_KERNEL_RESERVE_SHARE * node.memory_bytes))
        physical_bytes = used_bytes + available_bytes - reserve_bytes
        scheduled_bytes = node.scheduled_bytes
        max_wait_seconds = node.config.max_wait_seconds
        unseen = node.unseen_bytes if isinstance(node, _HasUnseenJobs) else {}
        jobs = usage + [JobMemory(name, size, size, 0, 0) for name, size in unseen.items()]
        plan = plan_node(
            jobs, scheduled_bytes, physical_bytes, self.is_closed, max_wait_seconds, reserve_bytes
        )

        self.is_closed = plan.is_closed
        self.overdraft_bytes = sum(each.overdraft_bytes for each in usage)
        self.waiting_jobs = len(plan.waiting)
        # The memory of a job that is being evicted may be all that is missing.
        eviction_times = filter(None, (watch.eviction_time for watch in self._watches.values()))
        is_evicting = any(now - since < _EVICTION_SECONDS for since in eviction_times)
        for each in usage:
            job = node.jobs[str(each.key)]
            if job.booking and not job.is_evicted:
                self._rank_for_kernel(job, each, available_bytes < _LOW_IN_RESERVES * reserve_bytes)
                self._carry_out(job, each, plan, may_evict=not is_evicting)
                if not job.is_evicted:
                    node.job_checked(job)
            elif job.is_evicted and self._watches[job.name].eviction_time is None:
                self._evict(job, each.used_bytes)  # Begun on another node, or before a restart.

        may_fill = not node.enforcer.is_held_by_kernel and bool(plan.allowances)
        if not (self.overdraft_bytes or may_fill):
            return _MAX_LOOK_SECONDS
        seconds = (min(scheduled_bytes, physical_bytes) - used_bytes) / _FILL_BYTES_PER_SECOND
        min_seconds = max(_MIN_LOOK_SECONDS, (time.process_time() - busy_since) / _MAX_BUSY_SHARE)
        return min(_MAX_LOOK_SECONDS, max(min_seconds, seconds))

    def _measure(self, now: float, passed_seconds: float) -> list[JobMemory]:
        usage = []
        for job in self._node.jobs.values():
            try:
                used_bytes = self._node.enforcer.used_bytes(job)
            except OSError:
                continue  # It has just ended.
            if job.is_waiting and not (job.is_evicted or job.is_suspended):
                job.waited_seconds += passed_seconds
            # A job whose booking is not known yet is nobody's to touch.
            booked_bytes = job.booked_bytes or used_bytes
            limit_bytes = job.request_bytes if job.booked_bytes else used_bytes
            run_seconds = now - job.start_time
            plan = (job.allowance_bytes, job.is_waiting, job.waited_seconds)
            usage.append(
                JobMemory(job.name, booked_bytes, limit_bytes, used_bytes, run_seconds, job.nodes, *plan)
            )
        return usage

    def _rank_for_kernel(self, job: Job, memory: JobMemory, is_kernel_low: bool) -> None:
        """While we are alive, the OOM killer need not guess who is overdrawn, nor take a job that is not."""
        scores = self._node.oom_scores
        score = MAX_OOM_SCORE if memory.overdraft_bytes else 0 if is_kernel_low else None
        if scores.get(job.name) != score:
            scores.pop(job.name, None)
            scores |= {} if score is None else {job.name: score}
            self._node.adjust_processes(job)

    def _carry_out(self, job: Job, memory: JobMemory, plan: NodePlan, may_evict: bool) -> None:
        node, watch = self._node, self._watches[job.name]
        allowance, is_waiting = plan.allowances.get(job.name), job.name in plan.waiting
        if may_evict and job.name in plan.evictions:
            return self._evict(job, memory.used_bytes)
        with contextlib.suppress(OSError):
            if watch.overdrawn_bytes and node.enforcer.was_killed_by_kernel(job):
                return self._evict(job, max(memory.used_bytes, watch.overdrawn_bytes))
        if memory.overdraft_bytes:
            watch.overdrawn_bytes = memory.used_bytes

        before = job.allowance_bytes
        if is_waiting != job.is_waiting:
            what = "waits for memory" if is_waiting else "goes on"
            log.info("job %s %s, at %s", job.name, what, show_bytes(memory.used_bytes))
        elif _is_small_change(job, allowance, memory.used_bytes):
            return None
        is_new = is_waiting != job.is_waiting or (before is None) != (allowance is None)
        job.allowance_bytes, job.is_waiting = allowance, is_waiting
        if is_new or is_waiting:
            node.files.save(job)
        node.apply(job)
        return None

    def _evict(self, job: Job, used_bytes: int) -> None:
        node = self._node
        job.allowance_bytes, job.is_waiting = max(1, used_bytes), True
        node.apply(job)
        job.is_evicted = True
        node.files.save(job)
        self._watches[job.name].eviction_time = time.monotonic()
        waited = f", and had waited {show_seconds(job.waited_seconds)}" if job.waited_seconds >= 1 else ""
        why = (
            f"jobfit: out of memory: evicted because {node.config.node} ran short. The job was using"
            f" {show_bytes(used_bytes)} against a booking of {show_bytes(job.booked_bytes)}{waited}."
            f" That is no fault of the job's: it asked for {show_bytes(job.request_bytes)},"
            " and its next try is booked in full."
        )
        log.warning("job %s: %s", job.name, why)
        node.spawn(node.evict(job, why))


def _is_small_change(job: Job, allowance_bytes: int | None, used_bytes: int) -> bool:
    """Not worth its writes. Several steps share their job's room, so for them every change is."""
    before = job.allowance_bytes
    if before is None or allowance_bytes is None:
        return before == allowance_bytes
    if job.is_waiting or len(job.steps.keys() - {"extern"}) > 1:
        return False
    return abs(allowance_bytes - before) + job.outside_bytes < (before - used_bytes) / 8
