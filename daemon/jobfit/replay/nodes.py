"""Backfilling on nodes that have both cores and memory: where a smaller booking turns into a shorter wait."""

import heapq
import math
from bisect import bisect_left, insort
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from jobfit.agent.shortage import JobMemory, NodePlan, plan_node
from jobfit.arrays import Integers, Mask
from jobfit.formats.nodes import NodeGroup

# Slurm's defaults: bf_interval and bf_max_job_test.
BACKFILL_SECONDS = 30
_BACKFILL_DEPTH = 500

_NODES, _CPUS, _BYTES, _ESTIMATE = range(4)  # The columns of a cluster's `needs`.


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
    """A node's memory, under the agent's own rule for a shortage.

    A job uses its peak from its start, as far as its allowance lets it, and keeps that until its end.
    """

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


class NodeJob(NamedTuple):
    submit_time: int
    run_seconds: int
    estimate_seconds: int  # A job that outlives it is from then on planned at its limit.
    limit_seconds: int
    nodes: int
    node_cpus: int
    node_bytes: int  # Its booking. This and the next two are for each of its nodes.
    request_bytes: int
    peak_bytes: int


@dataclass(slots=True)
class JobResult:
    """What became of one job."""

    start_time: int = 0  # Of its last run.
    memory_wait_seconds: int = 0  # In that run.
    lost_seconds: int | None = None  # How long an earlier run lasted until it was evicted.


class Simulation(NamedTuple):
    results: list[JobResult]
    closed_node_seconds: int


def fits_cluster(job: NodeJob, cluster: Sequence[NodeGroup]) -> bool:
    large_enough = (
        group for group in cluster if group.cpus >= job.node_cpus and group.memory_bytes >= job.request_bytes
    )
    return job.nodes <= sum(group.nodes for group in large_enough)


def simulate_nodes(
    jobs: Sequence[NodeJob], cluster: Sequence[NodeGroup], max_wait_seconds: int
) -> Simulation:
    """Jobs come by submit time, and each fits the cluster. One that is evicted runs again, booked in full."""
    return _Cluster(jobs, cluster, max_wait_seconds).run()


class _Cluster:
    def __init__(self, jobs: Sequence[NodeJob], cluster: Sequence[NodeGroup], max_wait_seconds: int) -> None:
        self.jobs = list(jobs)
        counts = [group.nodes for group in cluster]
        self.free_cpus: Integers = np.repeat([group.cpus for group in cluster], counts)
        self.free_bytes: Integers = np.repeat([group.memory_bytes for group in cluster], counts)
        self.needs: Integers = np.array(
            [(job.nodes, job.node_cpus, job.node_bytes, job.estimate_seconds) for job in jobs]
        )
        self.nodes = [GuardedNode(size, max_wait_seconds) for size in self.free_bytes.tolist()]
        self.max_wait_seconds = max_wait_seconds
        self.closed_since: dict[int, int] = {}
        self.closed_seconds = 0
        self.results = [JobResult() for _ in jobs]
        self.queue: list[int] = []
        self.running: dict[int, RunningJob] = {}
        # When each running job ends, or has waited for memory as long as it may. The heap has stale entries.
        self.due_times: dict[int, int] = {}
        self.agenda: list[tuple[int, int]] = []
        self.plan: list[tuple[int, int]] = []  # Running jobs as (planned end, index), in order.
        self.planned_ends: dict[int, int] = {}
        self.placements: dict[int, list[int]] = {}
        self.changed_nodes: set[int] = set()  # Since their agents last looked.

    def run(self) -> Simulation:
        jobs, agenda, queue = self.jobs, self.agenda, self.queue
        arrived, next_backfill = 0, math.inf
        while arrived < len(jobs) or agenda:
            next_submit = jobs[arrived].submit_time if arrived < len(jobs) else math.inf
            now = int(min(next_submit, agenda[0][0] if agenda else math.inf, next_backfill))
            while agenda and agenda[0][0] == now:
                self._due(heapq.heappop(agenda)[1], now)
            self._guard(now)
            while arrived < len(jobs) and jobs[arrived].submit_time == now:
                queue.append(arrived)
                arrived += 1
            while queue and self._try_start(queue[0], self._open_cpus(), self.free_bytes, now):
                self._guard(now)
            if len(queue) < 2:
                next_backfill = math.inf
            elif now % BACKFILL_SECONDS:
                next_backfill = now - now % BACKFILL_SECONDS + BACKFILL_SECONDS
            else:
                next_backfill = now + BACKFILL_SECONDS if self._backfill(now) else math.inf
        return Simulation(self.results, self.closed_seconds)

    def _open_cpus(self) -> Integers:
        if not self.closed_since:
            return self.free_cpus
        cpus = self.free_cpus.copy()
        cpus[list(self.closed_since)] = 0
        return cpus

    def _backfill(self, now: int) -> bool:
        waiting = np.array(self.queue[1:_BACKFILL_DEPTH])
        waiting = waiting[self._could_start(waiting, self._open_cpus(), self.free_bytes)]
        if not len(waiting):
            return False
        reserved_time, spare_cpus, spare_bytes = self._reserve(self.jobs[self.queue[0]], now)
        started = False
        while len(waiting):
            # A job that is still running at the reserved time may take only what the reservation spares.
            free = self._open_cpus(), self.free_bytes
            spare = np.minimum(free[0], spare_cpus), np.minimum(self.free_bytes, spare_bytes)
            in_time = self.needs[waiting, _ESTIMATE] <= reserved_time - now
            waiting = waiting[
                np.where(in_time, self._could_start(waiting, *free), self._could_start(waiting, *spare))
            ]
            if not len(waiting):
                break
            index, waiting = int(waiting[0]), waiting[1:]
            job = self.jobs[index]
            if now + job.estimate_seconds <= reserved_time:
                self._try_start(index, *free, now)
            else:
                self._try_start(index, *spare, now)
                spare_cpus[self.placements[index]] -= job.node_cpus
                spare_bytes[self.placements[index]] -= job.node_bytes
            started = True
            if self._guard(now):  # The reservation is out of date.
                break
        return started

    def _could_start(self, indexes: Integers, cpus: Integers, memory: Integers) -> Mask:
        needs, open_nodes = self.needs[indexes], cpus > 0
        fits = (needs[:, _CPUS] <= cpus[open_nodes, None]) & (needs[:, _BYTES] <= memory[open_nodes, None])
        enough: Mask = fits.sum(axis=0) >= needs[:, _NODES]
        return enough

    def _reserve(self, head: NodeJob, now: int) -> tuple[int, Integers, Integers]:
        """When the first waiting job can start by the plan, and what it leaves on each node."""
        while self.plan and self.plan[0][0] <= now:
            index = self.plan.pop(0)[1]
            running = self.running[index]
            limit_time = running.start_time + running.waited_seconds(now) + self.jobs[index].limit_seconds
            self._plan(index, max(now + 1, limit_time))
        cpus, memory = self.free_cpus.tolist(), self.free_bytes.tolist()
        ready = set(_fitting(head, self.free_cpus, self.free_bytes).tolist())
        reserved_time = now
        for end_time, index in self.plan:
            if len(ready) >= head.nodes and end_time > reserved_time:
                break
            reserved_time, job = end_time, self.jobs[index]
            for node in self.placements[index]:
                cpus[node] += job.node_cpus
                memory[node] += job.node_bytes
                if cpus[node] >= head.node_cpus and memory[node] >= head.node_bytes:
                    ready.add(node)
        for node in sorted(ready, key=lambda node: (self.free_cpus[node], node))[: head.nodes]:
            cpus[node] -= head.node_cpus
            memory[node] -= head.node_bytes
        return reserved_time, np.array(cpus), np.array(memory)

    def _try_start(self, index: int, cpus: Integers, memory: Integers, now: int) -> bool:
        job = self.jobs[index]
        fitting = _fitting(job, cpus, memory)
        if len(fitting) < job.nodes:
            return False
        # The fullest nodes first, which keeps empty ones for wide jobs.
        self.placements[index] = fitting[cpus[fitting].argsort(kind="stable")[: job.nodes]].tolist()
        del self.queue[bisect_left(self.queue, index)]
        self._release(index, -1)
        running = RunningJob(job.node_bytes, job.request_bytes, job.peak_bytes, job.nodes, now)
        self.running[index] = running
        for node in self.placements[index]:
            self.nodes[node].add(index, running)
        self._schedule(index, now + job.run_seconds)
        self._plan(index, now + job.estimate_seconds)
        return True

    def _schedule(self, index: int, time: int) -> None:
        self.due_times[index] = time
        heapq.heappush(self.agenda, (time, index))

    def _due(self, index: int, now: int) -> None:
        if self.due_times.get(index) != now:
            return
        running, result = self.running[index], self.results[index]
        if running.waiting_since is None:
            result.start_time, result.memory_wait_seconds = running.start_time, running.waited_seconds(now)
            self._remove(index)
        else:
            self.changed_nodes.update(self.placements[index])

    def _guard(self, now: int) -> bool:
        """Does what the agents of the changed nodes say. True if they evicted a job."""
        has_evicted = False
        while self.changed_nodes:
            number = self.changed_nodes.pop()
            node = self.nodes[number]
            evictions, paused_or_resumed = node.look(now)
            for index in paused_or_resumed:
                running = self.running[index]
                waited_seconds = running.waited_seconds(now)
                if running.waiting_since is None:
                    self._schedule(index, running.start_time + waited_seconds + self.jobs[index].run_seconds)
                else:
                    self._schedule(index, now + self.max_wait_seconds - waited_seconds)
            for index in evictions:
                self._evict(index, now)
                has_evicted = True
            if node.is_closed:
                self.closed_since.setdefault(number, now)
            else:
                self.closed_seconds += now - self.closed_since.pop(number, now)
        return has_evicted

    def _evict(self, index: int, now: int) -> None:
        job = self.jobs[index]
        self.results[index].lost_seconds = now - self.running[index].start_time
        self._remove(index)
        self.jobs[index] = job._replace(node_bytes=job.request_bytes)
        self.needs[index, _BYTES] = job.request_bytes
        insort(self.queue, index)

    def _remove(self, index: int) -> None:
        self._release(index, 1)
        for node in self.placements.pop(index):
            self.nodes[node].remove(index)
        del self.running[index], self.due_times[index]
        del self.plan[bisect_left(self.plan, (self.planned_ends.pop(index), index))]

    def _release(self, index: int, sign: int) -> None:
        job = self.jobs[index]
        for node in self.placements[index]:
            self.free_cpus[node] += sign * job.node_cpus
            self.free_bytes[node] += sign * job.node_bytes
            self.changed_nodes.add(node)

    def _plan(self, index: int, end_time: int) -> None:
        self.planned_ends[index] = end_time
        insort(self.plan, (end_time, index))


def _fitting(job: NodeJob, cpus: Integers, memory: Integers) -> Integers:
    return ((cpus >= job.node_cpus) & (memory >= job.node_bytes)).nonzero()[0]
