"""What the replay's bookings would do to waits, throughput and node-hours on a given set of nodes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from jobfit.core.policy.sizing import min_node_booking_bytes
from jobfit.formats.nodes import NodeGroup, joined_by_size
from jobfit.replay.driver import ReplayedJob
from jobfit.replay.estimates import known_runtime_seconds
from jobfit.replay.nodes import JobResult, NodeJob, fits_cluster, simulate_nodes
from jobfit.replay.pools import Pool, Source, partition_of
from jobfit.units import DAY, HOUR, MINUTE

# Fewer would leave any cluster idle, and so seem to show that memory is no bottleneck.
MIN_SIMULATED_JOBS = 100
_MAX_JOBS = 50_000
_MAX_BRIEF_JOBS = 10_000
# Throughput is measured until this share of the jobs has started: after that the queue runs dry.
_FULL_QUEUE_SHARE = 0.9
# A smaller change than this is within the simulation's noise.
_NOTABLE_CHANGE = 0.05


class Scenario(StrEnum):
    REQUESTED = "requested"
    ENFORCED = "enforced"
    ENFORCED_WITH_ESTIMATES = "enforced_with_estimates"
    ALL_FITTED = "all_fitted"
    TRUE_PEAKS = "true_peaks"
    UNLIMITED_MEMORY = "unlimited_memory"


_TODAY_AND_BEST = (Scenario.REQUESTED, Scenario.UNLIMITED_MEMORY)
BRIEF_SCENARIOS = (Scenario.REQUESTED, Scenario.ENFORCED, Scenario.UNLIMITED_MEMORY)


@dataclass(frozen=True, slots=True)
class Outcome:
    mean_wait_seconds: float  # In the queue, before both runs of a job that runs twice.
    reruns: int  # Jobs that were evicted, and ran again.
    evicted_share: float  # Of runs.
    mean_lost_seconds: float  # The evicted runs, over all jobs.
    memory_waits: int  # Jobs that waited for memory, and then went on.
    closed_node_hours: float
    # With all jobs waiting from the start, which a brief simulation leaves out. The first is also None
    # where the cluster takes nearly all of them at once.
    full_queue_jobs_per_day: float | None
    full_queue_evicted_share: float | None
    node_hours: float


@dataclass(frozen=True, slots=True)
class Capacity:
    cluster: Sequence[NodeGroup]
    replayed: Sequence[ReplayedJob]
    too_large_jobs: int
    unknown_memory_jobs: int
    is_latest_part: bool
    recorded_mean_wait_seconds: float | None
    outcomes: dict[Scenario, Outcome]
    results: dict[Scenario, list[JobResult]]  # One for each of `replayed`.

    @property
    def jobs(self) -> int:
        return len(self.replayed)

    @property
    def memory_lengthens_waits(self) -> bool:
        today, best = (self.outcomes[each].mean_wait_seconds for each in _TODAY_AND_BEST)
        return is_notably_longer(today, best)

    @property
    def memory_limits_throughput(self) -> bool:
        today, best = (self.outcomes[each].full_queue_jobs_per_day for each in _TODAY_AND_BEST)
        return today is not None and (best is None or best > today * (1 + _NOTABLE_CHANGE))


def is_notably_longer(wait_seconds: float, than_seconds: float) -> bool:
    return wait_seconds - than_seconds > max(MINUTE, _NOTABLE_CHANGE * wait_seconds)


class PlacedJob(NamedTuple):
    job: ReplayedJob
    asked: NodeJob

    def under(self, scenario: Scenario, cluster: Sequence[NodeGroup]) -> NodeJob:
        return _under(scenario, self.job, self.asked, cluster)


def placed_jobs(jobs: Sequence[ReplayedJob], cluster: tuple[NodeGroup, ...]) -> list[PlacedJob]:
    """Those that ran, and fit the nodes."""
    return [PlacedJob(job, asked) for job in jobs if _has_run(job) and (asked := _as_requested(job, cluster))]


def _has_run(job: ReplayedJob) -> bool:
    return bool(known_runtime_seconds(job.run) and job.run.cpus and job.run.submit_time is not None)


def simulate_capacity(
    replayed: Sequence[ReplayedJob],
    cluster: Sequence[NodeGroup],
    max_wait_seconds: int,
    scenarios: Sequence[Scenario] = tuple(Scenario),
) -> Capacity | None:
    """With every job in one queue."""
    nodes = tuple(cluster)
    pool = Pool({partition_of(job.run): nodes for job in replayed}, nodes, Source.GIVEN)
    return simulate_pools(replayed, [pool], max_wait_seconds, scenarios)


def simulate_pools(
    replayed: Sequence[ReplayedJob],
    pools: Sequence[Pool],
    max_wait_seconds: int,
    scenarios: Sequence[Scenario],
    progress: Callable[[int], None] = lambda _: None,
) -> Capacity | None:
    """None where no job has a runtime and fits the nodes. `progress` is told how many scenarios are done."""
    is_brief = scenarios == BRIEF_SCENARIOS
    ran = list(filter(_has_run, replayed))
    latest = ran[-(_MAX_BRIEF_JOBS if is_brief else _MAX_JOBS) :]
    queues = [
        (pool.nodes, placed)
        for pool in pools
        if (
            placed := placed_jobs(
                [job for job in latest if partition_of(job.run) in pool.partitions], pool.nodes
            )
        )
    ]
    if not queues:
        return None
    outcomes, results = {}, {}
    simulated: list[_Simulated] = []
    for scenario in scenarios:
        parts = []
        for nodes, placed in queues:
            jobs = [each.under(scenario, nodes) for each in placed]
            # Scenarios often come to the same jobs, and a simulation is slow.
            known = next((each for each in simulated if each.nodes is nodes and each.jobs == jobs), None)
            parts.append(known or _simulate(jobs, nodes, max_wait_seconds, is_brief))
        simulated += parts
        outcomes[scenario] = _outcome(parts)
        results[scenario] = [result for part in parts for result in part.results]
        progress(len(outcomes))
    kept = [each.job for _, placed in queues for each in placed]
    runs = [job.run for job in kept]
    waits = [run.start_time - run.submit_time for run in runs if run.start_time and run.submit_time]
    return Capacity(
        cluster=joined_by_size(nodes for nodes, _ in queues),
        replayed=kept,
        too_large_jobs=len(latest) - len(kept),
        unknown_memory_jobs=sum(job.request.memory is None for job in kept),
        is_latest_part=len(latest) < len(ran),
        recorded_mean_wait_seconds=sum(waits) / len(waits) if waits else None,
        outcomes=outcomes,
        results=results,
    )


def _as_requested(job: ReplayedJob, cluster: tuple[NodeGroup, ...]) -> NodeJob | None:
    request = job.request
    if not (shape := _shape(job.run.nodes, request.cpus, request.memory_bytes, cluster)):
        return None
    runtime = job.run.elapsed_seconds or 1
    limit = request.time_limit_seconds or 365 * DAY  # As Slurm plans a job with no limit.
    nodes, node_cpus, node_bytes = shape
    # Every node is taken to be as heavy as its heaviest. With no peak, a job may have used all that it had.
    peak_bytes = node_bytes if job.need_bytes is None else job.need_bytes // nodes
    times = job.run.submit_time or 0, min(runtime, limit), limit, limit
    return NodeJob(*times, nodes, node_cpus, node_bytes, request_bytes=node_bytes, peak_bytes=peak_bytes)


@lru_cache(maxsize=4096)
def _shape(
    nodes: int | None, cpus: int, memory_bytes: int | None, cluster: tuple[NodeGroup, ...]
) -> tuple[int, int, int] | None:
    """Nodes, and each one's cores and memory. With no count of nodes, the fewest that hold the job."""
    bytes_per_cpu = min(group.memory_bytes // group.cpus for group in cluster)
    for count in [nodes] if nodes else range(1, min(cpus, sum(group.nodes for group in cluster)) + 1):
        node_cpus = -(-cpus // count)
        node_bytes = node_cpus * bytes_per_cpu if memory_bytes is None else memory_bytes // count
        if fits_cluster(NodeJob(0, 0, 0, 0, count, node_cpus, node_bytes, node_bytes, 0), cluster):
            return count, node_cpus, node_bytes
    return None


def _under(scenario: Scenario, job: ReplayedJob, asked: NodeJob, cluster: Sequence[NodeGroup]) -> NodeJob:
    if scenario is Scenario.REQUESTED:
        return asked
    if scenario is Scenario.UNLIMITED_MEMORY:
        return asked._replace(node_bytes=0, request_bytes=0, peak_bytes=0)
    if scenario is Scenario.TRUE_PEAKS:
        return asked._replace(node_bytes=asked.peak_bytes)
    if scenario is Scenario.ENFORCED_WITH_ESTIMATES and job.estimate_seconds:
        asked = asked._replace(estimate_seconds=min(job.estimate_seconds, asked.limit_seconds))
    # With no peak there is no telling whether the booking would have held, so none is counted.
    if (
        job.need_bytes is None
        or not job.is_booked_lower
        or not (job.enforceable or scenario is Scenario.ALL_FITTED)
    ):
        return asked
    sizes_bytes = (group.memory_bytes for group in cluster if group.cpus >= asked.node_cpus)
    min_bytes = min(asked.request_bytes, min_node_booking_bytes(asked.request_bytes, sizes_bytes))
    return asked._replace(node_bytes=max(min_bytes, (job.memory_bytes or 0) // asked.nodes))


class _Simulated(NamedTuple):
    """One pool, in one scenario."""

    nodes: Sequence[NodeGroup]
    jobs: list[NodeJob]
    results: list[JobResult]
    closed_seconds: int
    full_queue: list[JobResult]  # Empty in a brief simulation.


def _simulate(
    jobs: list[NodeJob], nodes: Sequence[NodeGroup], max_wait_seconds: int, is_brief: bool
) -> _Simulated:
    results, closed_seconds = simulate_nodes(jobs, nodes, max_wait_seconds)
    full_queue = []
    if not is_brief:
        full_queue = simulate_nodes(
            [job._replace(submit_time=0) for job in jobs], nodes, max_wait_seconds
        ).results
    return _Simulated(nodes, jobs, results, closed_seconds, full_queue)


def _outcome(parts: list[_Simulated]) -> Outcome:
    results = [result for part in parts for result in part.results]
    full_queue = [result for part in parts for result in part.full_queue]
    delay_seconds = total_node_hours = 0.0
    for part in parts:
        node = mean_node(part.nodes)
        for job, result in zip(part.jobs, part.results, strict=True):
            delay_seconds += result.start_time - job.submit_time
            total_node_hours += node_hours(job, result, node)
    lost_seconds = [result.lost_seconds for result in results if result.lost_seconds is not None]
    rates = [_jobs_per_day(part.jobs, part.full_queue) for part in parts if part.full_queue]
    return Outcome(
        mean_wait_seconds=(delay_seconds - sum(lost_seconds)) / len(results),
        reruns=len(lost_seconds),
        evicted_share=_evicted_share(results),
        mean_lost_seconds=sum(lost_seconds) / len(results),
        memory_waits=sum(result.memory_wait_seconds > 0 for result in results),
        closed_node_hours=sum(part.closed_seconds for part in parts) / HOUR,
        full_queue_jobs_per_day=sum(filter(None, rates)) if rates and None not in rates else None,
        full_queue_evicted_share=_evicted_share(full_queue) if full_queue else None,
        node_hours=total_node_hours,
    )


def _evicted_share(results: list[JobResult]) -> float:
    evicted = sum(result.lost_seconds is not None for result in results)
    return evicted / (len(results) + evicted)


def _jobs_per_day(jobs: list[NodeJob], results: list[JobResult]) -> float | None:
    """Counted in jobs of the mean size, so that it does not reward starting small jobs first."""
    starts = np.array([result.start_time + result.memory_wait_seconds for result in results])
    until = float(np.quantile(starts, _FULL_QUEUE_SHARE))
    cpus, runtimes = np.array([(job.nodes * job.node_cpus, job.run_seconds) for job in jobs], dtype=float).T
    # A queue that runs dry before a typical piece of work is done was never full.
    if until <= np.average(runtimes, weights=cpus * runtimes):
        return None
    done_cpu_seconds = (cpus * np.clip(until - starts, 0, runtimes)).sum()
    return float(done_cpu_seconds / (cpus * runtimes).mean() / until * DAY)


def mean_node(cluster: Sequence[NodeGroup]) -> tuple[float, float]:
    """Its cores and its bytes."""
    nodes = sum(group.nodes for group in cluster)
    cpus = sum(group.nodes * group.cpus for group in cluster)
    return cpus / nodes, sum(group.nodes * group.memory_bytes for group in cluster) / nodes


def node_hours(job: NodeJob, result: JobResult, node: tuple[float, float], gpu_share: float = 0.0) -> float:
    """A job takes up its share of a node's cores, memory or GPUs, whichever is largest."""
    other_share = max(job.node_cpus / node[0], gpu_share)
    held_bytes, node_seconds = max(job.node_bytes, job.peak_bytes), 0.0
    if result.lost_seconds is not None:
        node_seconds = max(other_share, held_bytes / node[1]) * result.lost_seconds
        held_bytes = job.request_bytes
    node_seconds += max(other_share, held_bytes / node[1]) * (job.run_seconds + result.memory_wait_seconds)
    return job.nodes * node_seconds / HOUR
