"""A simulated node's memory, under the agent's own rule for a shortage.

A job uses its peak from its start, as far as its allowance lets it, and keeps that until its end.
"""

from dataclasses import dataclass

from jobfit.agent.shortage import JobMemory, NodePlan, plan_node


@dataclass(slots=True)
class RunningJob:
    """Shared by the job's nodes. Sizes are for each of them."""

    booked_bytes: int
    request_bytes: int
    peak_bytes: int
    nodes: int
    start_time: int
    waiting_since: int | None = None
    earlier_wait_seconds: int = 0

    def waited_seconds(self, now: int) -> int:
        return self.earlier_wait_seconds + (0 if self.waiting_since is None else now - self.waiting_since)


class GuardedNode:
    def __init__(self, memory_bytes: int, max_wait_seconds: int) -> None:
        self._memory_bytes = memory_bytes
        self._max_wait_seconds = max_wait_seconds
        self._jobs: dict[int, RunningJob] = {}
        self._used_bytes: dict[int, int] = {}
        self._over_booking: set[int] = set()
        self._plan = NodePlan()

    @property
    def is_closed(self) -> bool:
        return self._plan.is_closed

    def add(self, index: int, job: RunningJob) -> None:
        self._jobs[index] = job
        self._used_bytes[index] = min(job.booked_bytes, job.peak_bytes)
        if job.peak_bytes > job.booked_bytes:
            self._over_booking.add(index)

    def remove(self, index: int) -> None:
        del self._jobs[index], self._used_bytes[index]
        self._over_booking.discard(index)

    def look(self, now: int) -> tuple[list[int], list[int]]:
        """The jobs to evict, after which it must look again, and those that have begun or ceased to wait."""
        if not self._over_booking:  # The rule would find nothing to do.
            self._plan = NodePlan()
            return [], []
        self._replan(now)
        while not self._plan.evictions and self._grow():
            self._replan(now)
        changed = []
        for index in sorted(self._over_booking):
            job, must_wait = self._jobs[index], index in self._plan.waiting
            if job.nodes == 1 and must_wait != (job.waiting_since is not None):
                job.earlier_wait_seconds = job.waited_seconds(now)
                job.waiting_since = now if must_wait else None
                changed.append(index)
        return [index for index in self._jobs if index in self._plan.evictions], changed

    def _replan(self, now: int) -> None:
        last, size = self._plan, self._memory_bytes
        jobs = [
            JobMemory(
                key=index,
                booked_bytes=job.booked_bytes,
                limit_bytes=job.request_bytes,
                used_bytes=self._used_bytes[index],
                run_seconds=now - job.start_time,
                nodes=job.nodes,
                allowance_bytes=last.allowances.get(index),
                is_waiting=index in last.waiting,
                waited_seconds=job.waited_seconds(now),
            )
            for index, job in self._jobs.items()
        ]
        self._plan = plan_node(jobs, size, size, last.is_closed, self._max_wait_seconds)

    def _grow(self) -> bool:
        has_grown = False
        for index in self._over_booking - self._plan.waiting:
            peak_bytes = self._jobs[index].peak_bytes
            reached_bytes = min(peak_bytes, self._plan.allowances.get(index, peak_bytes))
            if reached_bytes > self._used_bytes[index]:
                self._used_bytes[index] = reached_bytes
                has_grown = True
        return has_grown
