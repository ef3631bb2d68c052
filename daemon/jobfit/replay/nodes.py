"""Backfilling on nodes that have both cores and memory: where a smaller request turns into a shorter wait."""

import heapq
import math
from bisect import bisect_left, insort
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jobfit.arrays import Integers, Mask
from jobfit.formats.slurm.sinfo import NodeGroup

# Slurm's defaults: bf_interval and bf_max_job_test.
BACKFILL_SECONDS = 30
_BACKFILL_DEPTH = 500

_NODES, _CPUS, _BYTES, _ESTIMATE = range(4)  # The columns of a cluster's `needs`.


class NodeJob(NamedTuple):
    submit_time: int
    run_seconds: int
    estimate_seconds: int  # A job that outlives it is from then on planned at its limit.
    limit_seconds: int
    nodes: int
    node_cpus: int
    node_bytes: int
    # Set where the first run is lost: the job then keeps its place, and runs again with this much.
    rerun_node_bytes: int | None = None


def fits_cluster(job: NodeJob, cluster: Sequence[NodeGroup]) -> bool:
    node_bytes = max(job.node_bytes, job.rerun_node_bytes or 0)
    large_enough = (
        group for group in cluster if group.cpus >= job.node_cpus and group.memory_bytes >= node_bytes
    )
    return job.nodes <= sum(group.nodes for group in large_enough)


def simulate_nodes(jobs: Sequence[NodeJob], cluster: Sequence[NodeGroup]) -> list[int]:
    """When each job's last run starts. Jobs come by submit time, and each fits the cluster."""
    return _Cluster(jobs, cluster).run()


class _Cluster:
    def __init__(self, jobs: Sequence[NodeJob], cluster: Sequence[NodeGroup]) -> None:
        self.jobs = list(jobs)
        counts = [group.nodes for group in cluster]
        self.free_cpus: Integers = np.repeat([group.cpus for group in cluster], counts)
        self.free_bytes: Integers = np.repeat([group.memory_bytes for group in cluster], counts)
        self.needs: Integers = np.array(
            [(job.nodes, job.node_cpus, job.node_bytes, job.estimate_seconds) for job in jobs]
        )
        self.starts = [0] * len(jobs)
        self.queue: list[int] = []
        self.ends: list[tuple[int, int]] = []  # A heap of (real end, index).
        self.plan: list[tuple[int, int]] = []  # Running jobs as (planned end, index), in order.
        self.planned_ends: dict[int, int] = {}
        self.placements: dict[int, list[int]] = {}

    def run(self) -> list[int]:
        jobs, ends, queue = self.jobs, self.ends, self.queue
        arrived, next_backfill = 0, math.inf
        while arrived < len(jobs) or ends:
            next_submit = jobs[arrived].submit_time if arrived < len(jobs) else math.inf
            now = int(min(next_submit, ends[0][0] if ends else math.inf, next_backfill))
            while ends and ends[0][0] == now:
                self._end(heapq.heappop(ends)[1])
            while arrived < len(jobs) and jobs[arrived].submit_time == now:
                queue.append(arrived)
                arrived += 1
            while queue and self._try_start(queue[0], self.free_cpus, self.free_bytes, now):
                del queue[0]
            if len(queue) < 2:
                next_backfill = math.inf
            elif now % BACKFILL_SECONDS:
                next_backfill = now - now % BACKFILL_SECONDS + BACKFILL_SECONDS
            else:
                next_backfill = now + BACKFILL_SECONDS if self._backfill(now) else math.inf
        return self.starts

    def _backfill(self, now: int) -> bool:
        waiting = np.array(self.queue[1:_BACKFILL_DEPTH])
        waiting = waiting[self._could_start(waiting, self.free_cpus, self.free_bytes)]
        if not len(waiting):
            return False
        reserved_time, spare_cpus, spare_bytes = self._reserve(self.jobs[self.queue[0]], now)
        started = False
        while len(waiting):
            # A job that is still running at the reserved time may take only what the reservation spares.
            free = self.free_cpus, self.free_bytes
            spare = np.minimum(self.free_cpus, spare_cpus), np.minimum(self.free_bytes, spare_bytes)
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
            del self.queue[bisect_left(self.queue, index)]
            started = True
        return started

    def _could_start(self, indexes: Integers, cpus: Integers, memory: Integers) -> Mask:
        needs, open_nodes = self.needs[indexes], cpus > 0
        fits = (needs[:, _CPUS] <= cpus[open_nodes, None]) & (needs[:, _BYTES] <= memory[open_nodes, None])
        enough: Mask = fits.sum(axis=0) >= needs[:, _NODES]
        return enough

    def _reserve(self, head: NodeJob, now: int) -> tuple[int, Integers, Integers]:
        """When the first waiting job can start by the plan, and what it leaves on each node."""
        while self.plan[0][0] <= now:
            index = self.plan.pop(0)[1]
            self._plan(index, self.starts[index] + self.jobs[index].limit_seconds)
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
        self._release(index, -1)
        self.starts[index] = now
        heapq.heappush(self.ends, (now + job.run_seconds, index))
        self._plan(index, now + job.estimate_seconds)
        return True

    def _end(self, index: int) -> None:
        self._release(index, 1)
        del self.placements[index]
        del self.plan[bisect_left(self.plan, (self.planned_ends.pop(index), index))]
        job = self.jobs[index]
        if job.rerun_node_bytes is not None:
            self.jobs[index] = job._replace(node_bytes=job.rerun_node_bytes, rerun_node_bytes=None)
            self.needs[index, _BYTES] = job.rerun_node_bytes
            insort(self.queue, index)

    def _release(self, index: int, sign: int) -> None:
        job = self.jobs[index]
        for node in self.placements[index]:
            self.free_cpus[node] += sign * job.node_cpus
            self.free_bytes[node] += sign * job.node_bytes

    def _plan(self, index: int, end_time: int) -> None:
        self.planned_ends[index] = end_time
        insort(self.plan, (end_time, index))


def _fitting(job: NodeJob, cpus: Integers, memory: Integers) -> Integers:
    return ((cpus >= job.node_cpus) & (memory >= job.node_bytes)).nonzero()[0]
