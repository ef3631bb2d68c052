"""How good runtime estimates are: as figures to show people, and as input to backfilling.

They are compared under EASY backfilling on one pool of processors. The first waiting job has a reservation.
Any other may start if, by its estimate, that delays nothing.
"""

import heapq
import math
import random
from bisect import bisect_left, bisect_right, insort
from collections import defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

import numpy as np

from jobfit.core.records.run import UNFINISHED_STATES, Run
from jobfit.replay.driver import submit_time
from jobfit.units import DAY, MINUTE

# Shorter jobs count as this long, so that they cannot swamp the mean.
SLOWDOWN_BOUND_SECONDS = 10
PERTURBATION_SECONDS = 10 * MINUTE

Estimates = Sequence[int | None]


class Order(StrEnum):
    """The order in which jobs are tried for backfilling. Slurm's is priority, here by submit time."""

    PRIORITY = "priority"
    SHORTEST_FIRST = "shortest_first"


class PoolJob(NamedTuple):
    submit_time: int
    run_seconds: int
    estimate_seconds: int  # A job that outlives it is from then on planned at its limit.
    limit_seconds: int
    processors: int


def pool_job(run: Run, processors: int, estimate_seconds: int | None = None) -> PoolJob | None:
    """None for a run that cannot be simulated. Runtime is clipped to the limit, the default estimate."""
    limit = run.time_limit_seconds
    if run.submit_time is None or not (run.elapsed_seconds and limit and run.cpus and run.cpus <= processors):
        return None
    estimate_seconds = min(estimate_seconds or limit, limit)
    return PoolJob(run.submit_time, min(run.elapsed_seconds, limit), estimate_seconds, limit, run.cpus)


def bounded_slowdown(jobs: Sequence[PoolJob], waits_seconds: Sequence[int]) -> float:
    return sum(
        max(1.0, (wait + job.run_seconds) / max(SLOWDOWN_BOUND_SECONDS, job.run_seconds))
        for job, wait in zip(jobs, waits_seconds, strict=True)
    ) / len(jobs)


def simulate_easy(jobs: Sequence[PoolJob], processors: int, order: Order = Order.PRIORITY) -> list[int]:
    """Each wait in seconds. Jobs come by submit time; none is wider than the pool or outruns its limit."""
    return _Pool(jobs, processors, order).run()


class _Pool:
    def __init__(self, jobs: Sequence[PoolJob], processors: int, order: Order) -> None:
        self.jobs = jobs
        self.order = order
        self.free = processors
        self.waits = [-1] * len(jobs)
        self.queue: deque[int] = deque()  # Backfilled jobs are dropped when they reach the front.
        # Waiting (estimate, index) by width, in order: a pass looks only at jobs that can start.
        self.by_width: dict[int, list[tuple[int, int]]] = {}
        self.ends: list[tuple[int, int]] = []  # A heap of (real end, index).
        self.plan: list[tuple[int, int]] = []  # Running jobs as (planned end, index), in order.
        self.planned_ends = [0] * len(jobs)

    def run(self) -> list[int]:
        jobs, ends, arrived = self.jobs, self.ends, 0
        while arrived < len(jobs) or ends:
            next_submit = jobs[arrived].submit_time if arrived < len(jobs) else math.inf
            now = ends[0][0] if ends and ends[0][0] <= next_submit else int(next_submit)
            while ends and ends[0][0] == now:
                index = heapq.heappop(ends)[1]
                self.free += jobs[index].processors
                del self.plan[bisect_left(self.plan, (self.planned_ends[index], index))]
            while arrived < len(jobs) and jobs[arrived].submit_time == now:
                job = jobs[arrived]
                self.queue.append(arrived)
                insort(self.by_width.setdefault(job.processors, []), (job.estimate_seconds, arrived))
                arrived += 1
            self._schedule(now)
        return self.waits

    def _schedule(self, now: int) -> None:
        jobs, queue = self.jobs, self.queue
        while queue:
            if self.waits[queue[0]] >= 0:
                queue.popleft()
            elif jobs[queue[0]].processors <= self.free:
                self._start(queue.popleft(), now)
            else:
                if self.free and min(self.by_width) <= self.free:
                    self._backfill(now)
                return

    def _backfill(self, now: int) -> None:
        reserved_time, spare = self._reserve(self.jobs[self.queue[0]].processors, now)
        gap_seconds = reserved_time - now
        candidates: list[tuple[int, int]] = []
        for width, waiting in self.by_width.items():
            if width <= self.free:
                short = bisect_right(waiting, (gap_seconds, len(self.jobs)))
                candidates += waiting if width <= spare else waiting[:short]
        candidates.sort(key=(lambda candidate: candidate[1]) if self.order is Order.PRIORITY else None)
        for estimate_seconds, index in candidates:
            width = self.jobs[index].processors
            if width > self.free:
                continue
            if estimate_seconds > gap_seconds:
                if width > spare:
                    continue
                spare -= width
            self._start(index, now)
            if not self.free:
                return

    def _reserve(self, width: int, now: int) -> tuple[int, int]:
        """When `width` processors will be free by the plan, and how many more than that."""
        plan = self.plan
        while plan[0][0] <= now:
            index = plan.pop(0)[1]
            job = self.jobs[index]
            self._plan(index, job.submit_time + self.waits[index] + job.limit_seconds)
        free, reserved_time = self.free, now
        for end_time, index in plan:
            if free >= width and end_time > reserved_time:
                break
            free += self.jobs[index].processors
            reserved_time = end_time
        return reserved_time, free - width

    def _start(self, index: int, now: int) -> None:
        job = self.jobs[index]
        waiting = self.by_width[job.processors]
        del waiting[bisect_left(waiting, (job.estimate_seconds, index))]
        if not waiting:
            del self.by_width[job.processors]
        self.free -= job.processors
        self.waits[index] = now - job.submit_time
        heapq.heappush(self.ends, (now + job.run_seconds, index))
        self._plan(index, now + job.estimate_seconds)

    def _plan(self, index: int, end_time: int) -> None:
        self.planned_ends[index] = end_time
        insort(self.plan, (end_time, index))


@dataclass(frozen=True, slots=True)
class Accuracy:
    jobs: int
    median_error_factor: float  # 2 stands for half or twice the runtime.
    within_factor_two_share: float
    outlived_share: float


@dataclass(frozen=True, slots=True)
class Backfilling:
    jobs: int
    bounded_slowdown: float
    mean_wait_seconds: float
    perturbed_slowdowns: list[float]


def known_runtime_seconds(run: Run) -> int | None:
    return None if run.state in UNFINISHED_STATES else run.trusted_elapsed_seconds


def mean_of_last_two(runs: Sequence[Run], delay_seconds: float) -> list[int | None]:
    """The baseline of Tsafrir et al.: the mean runtime of the user's two latest ended jobs."""
    latest: defaultdict[str | None, list[int]] = defaultdict(list)
    endings: list[tuple[float, int, int]] = []
    estimates: list[int | None] = []
    for number, run in enumerate(runs):
        while endings and endings[0][0] <= submit_time(run):
            _, ended, seconds = heapq.heappop(endings)
            latest[runs[ended].user] = [*latest[runs[ended].user][-1:], seconds]
        known = latest[run.user]
        mean = -(-sum(known) // len(known)) if known else None
        estimates.append(mean and min(mean, run.time_limit_seconds or mean))
        if run.end_time is not None and (runtime := known_runtime_seconds(run)):
            heapq.heappush(endings, (run.end_time + delay_seconds, number, runtime))
    return estimates


def accuracy(runs: Sequence[Run], estimates: Estimates) -> Accuracy | None:
    """Over the runs with an estimate and a runtime, which counts only up to the limit."""
    ratios = np.array(
        [
            estimate / min(runtime, run.time_limit_seconds or runtime)
            for run, estimate in zip(runs, estimates, strict=True)
            if estimate and (runtime := known_runtime_seconds(run))
        ]
    )
    if not len(ratios):
        return None
    factors = np.maximum(ratios, 1 / ratios)
    return Accuracy(
        len(ratios), float(np.median(factors)), float((factors <= 2).mean()), float((ratios < 1).mean())
    )


def backfilling(
    runs: Sequence[Run], estimates: Estimates, processors: int, order: Order, perturbed_runs: int
) -> Backfilling | None:
    """A job with no estimate is planned at its limit. Runs come by submit time."""
    simulated = [
        (job, run.user)
        for run, estimate in zip(runs, estimates, strict=True)
        if known_runtime_seconds(run) and (job := pool_job(run, processors, estimate))
    ]
    jobs = [job for job, _ in simulated]
    if not jobs:
        return None
    waits = simulate_easy(jobs, processors, order)
    shaken = (_perturbed(simulated, seed) for seed in range(perturbed_runs))
    slowdowns = [bounded_slowdown(other, simulate_easy(other, processors, order)) for other in shaken]
    return Backfilling(len(jobs), bounded_slowdown(jobs, waits), sum(waits) / len(jobs), slowdowns)


def _perturbed(jobs: list[tuple[PoolJob, str | None]], seed: int) -> list[PoolJob]:
    """A few unlucky short jobs make most of the mean slowdown, and a slight delay changes which they are.

    One user's jobs of one day are delayed together, so that bursts keep their order.
    """
    chance = random.Random(seed)
    delays: defaultdict[tuple[str | None, int], int] = defaultdict(
        lambda: chance.randrange(PERTURBATION_SECONDS)
    )
    delayed = (
        PoolJob(job.submit_time + delays[user, job.submit_time // DAY], *job[1:]) for job, user in jobs
    )
    return sorted(delayed, key=lambda job: job.submit_time)
