"""What the replay's grants would do to waits, throughput and node-hours on a given set of nodes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import lru_cache

import numpy as np

from jobfit.formats.slurm.sinfo import NodeGroup
from jobfit.records.run import FAILED_STATES
from jobfit.replay.driver import ReplayedJob
from jobfit.replay.estimates import known_runtime_seconds
from jobfit.replay.nodes import NodeJob, fits_cluster, simulate_nodes
from jobfit.units import DAY, HOUR, MINUTE

_MOST_JOBS = 50_000
# Throughput is measured until this share of the jobs has started: after that the queue runs dry.
_FULL_QUEUE_SHARE = 0.9
# A smaller change than this is within the simulation's noise.
_NOTABLE_CHANGE = 0.05


class Scenario(StrEnum):
    REQUESTED = "requested"
    ENFORCED = "enforced"
    ENFORCED_WITH_ESTIMATES = "enforced_with_estimates"
    ALL_FITTED = "all_fitted"
    UNLIMITED_MEMORY = "unlimited_memory"


_TODAY_AND_BEST = (Scenario.REQUESTED, Scenario.UNLIMITED_MEMORY)


@dataclass(frozen=True, slots=True)
class Outcome:
    mean_wait_seconds: float  # In the queue, before both runs of a job that runs twice.
    reruns: int
    mean_lost_seconds: float  # The lost first runs, over all jobs.
    # With all jobs waiting from the start. None where the cluster takes nearly all of them at once.
    full_queue_jobs_per_day: float | None
    node_hours: float


@dataclass(frozen=True, slots=True)
class Capacity:
    cluster: Sequence[NodeGroup]
    jobs: int
    too_large_jobs: int
    unknown_memory_jobs: int
    is_latest_part: bool
    recorded_mean_wait_seconds: float | None
    outcomes: dict[Scenario, Outcome]

    @property
    def memory_lengthens_waits(self) -> bool:
        today, best = (self.outcomes[each].mean_wait_seconds for each in _TODAY_AND_BEST)
        return today - best > max(MINUTE, _NOTABLE_CHANGE * today)

    @property
    def memory_limits_throughput(self) -> bool:
        today, best = (self.outcomes[each].full_queue_jobs_per_day for each in _TODAY_AND_BEST)
        return today is not None and (best is None or best > today * (1 + _NOTABLE_CHANGE))


def simulate_capacity(
    replayed: Sequence[ReplayedJob],
    cluster: Sequence[NodeGroup],
    progress: Callable[[int], None] = lambda _: None,
) -> Capacity | None:
    """None where no job has a runtime and fits the nodes. `progress` is told how many scenarios are done."""
    ran = [
        job
        for job in replayed
        if known_runtime_seconds(job.run) and job.run.cpus and job.run.submit_time is not None
    ]
    latest = ran[-_MOST_JOBS:]
    placed = [(job, asked) for job in latest if (asked := _as_requested(job, tuple(cluster)))]
    if not placed:
        return None
    outcomes = {}
    simulated: list[tuple[list[NodeJob], Outcome]] = []
    for scenario in Scenario:
        jobs = [_under(scenario, job, asked) for job, asked in placed]
        # Scenarios often come to the same jobs, and a simulation is slow.
        outcome = next((known for same, known in simulated if same == jobs), None) or _outcome(jobs, cluster)
        simulated.append((jobs, outcome))
        outcomes[scenario] = outcome
        progress(len(outcomes))
    runs = [job.run for job, _ in placed]
    waits = [run.start_time - run.submit_time for run in runs if run.start_time and run.submit_time]
    return Capacity(
        cluster=cluster,
        jobs=len(placed),
        too_large_jobs=len(latest) - len(placed),
        unknown_memory_jobs=sum(job.request.memory is None for job, _ in placed),
        is_latest_part=len(latest) < len(ran),
        recorded_mean_wait_seconds=sum(waits) / len(waits) if waits else None,
        outcomes=outcomes,
    )


def _as_requested(job: ReplayedJob, cluster: tuple[NodeGroup, ...]) -> NodeJob | None:
    request = job.request
    if not (shape := _shape(job.run.nodes, request.cpus, request.memory_bytes, cluster)):
        return None
    runtime = job.run.elapsed_seconds or 1
    limit = request.time_limit_seconds or 365 * DAY  # As Slurm plans a job with no limit.
    return NodeJob(job.run.submit_time or 0, min(runtime, limit), limit, limit, *shape)


@lru_cache(maxsize=4096)
def _shape(
    nodes: int | None, cpus: int, memory_bytes: int | None, cluster: tuple[NodeGroup, ...]
) -> tuple[int, int, int] | None:
    """Nodes, and each one's cores and memory. With no count of nodes, the fewest that hold the job."""
    bytes_per_cpu = min(group.memory_bytes // group.cpus for group in cluster)
    for count in [nodes] if nodes else range(1, min(cpus, sum(group.nodes for group in cluster)) + 1):
        node_cpus = -(-cpus // count)
        node_bytes = node_cpus * bytes_per_cpu if memory_bytes is None else memory_bytes // count
        if fits_cluster(NodeJob(0, 0, 0, 0, count, node_cpus, node_bytes), cluster):
            return count, node_cpus, node_bytes
    return None


def _under(scenario: Scenario, job: ReplayedJob, asked: NodeJob) -> NodeJob:
    if scenario is Scenario.REQUESTED:
        return asked
    if scenario is Scenario.UNLIMITED_MEMORY:
        return asked._replace(node_bytes=0)
    if scenario is Scenario.ENFORCED_WITH_ESTIMATES and job.estimate_seconds:
        asked = asked._replace(estimate_seconds=min(job.estimate_seconds, asked.limit_seconds))
    # With no peak there is no telling whether the cut would have held, so none is counted.
    if job.need_bytes is None or not job.is_cut or not (job.enforceable or scenario is Scenario.ALL_FITTED):
        return asked
    is_rerun = job.cut_too_far or (job.enforceable and job.run.state in FAILED_STATES)
    return asked._replace(
        node_bytes=(job.memory_bytes or 0) // asked.nodes,
        rerun_node_bytes=asked.node_bytes if is_rerun else None,
    )


def _outcome(jobs: list[NodeJob], cluster: Sequence[NodeGroup]) -> Outcome:
    delay_seconds = sum(simulate_nodes(jobs, cluster)) - sum(job.submit_time for job in jobs)
    lost_seconds = [job.run_seconds for job in jobs if job.rerun_node_bytes is not None]
    return Outcome(
        mean_wait_seconds=(delay_seconds - sum(lost_seconds)) / len(jobs),
        reruns=len(lost_seconds),
        mean_lost_seconds=sum(lost_seconds) / len(jobs),
        full_queue_jobs_per_day=_full_queue_jobs_per_day(jobs, cluster),
        node_hours=_node_hours(jobs, cluster),
    )


def _full_queue_jobs_per_day(jobs: list[NodeJob], cluster: Sequence[NodeGroup]) -> float | None:
    """Counted in jobs of the mean size, so that it does not reward starting small jobs first."""
    starts = np.array(simulate_nodes([job._replace(submit_time=0) for job in jobs], cluster))
    until = float(np.quantile(starts, _FULL_QUEUE_SHARE))
    cpus, runtimes = np.array([(job.nodes * job.node_cpus, job.run_seconds) for job in jobs], dtype=float).T
    # A queue that runs dry before a typical piece of work is done was never full.
    if until <= np.average(runtimes, weights=cpus * runtimes):
        return None
    done_cpu_seconds = (cpus * np.clip(until - starts, 0, runtimes)).sum()
    return float(done_cpu_seconds / (cpus * runtimes).mean() / until * DAY)


def _node_hours(jobs: list[NodeJob], cluster: Sequence[NodeGroup]) -> float:
    """A job takes up its share of a mean node's cores or of its memory, whichever is larger."""
    nodes = sum(group.nodes for group in cluster)
    node_cpus = sum(group.nodes * group.cpus for group in cluster) / nodes
    node_bytes = sum(group.nodes * group.memory_bytes for group in cluster) / nodes
    return sum(
        job.nodes * max(job.node_cpus / node_cpus, held_bytes / node_bytes) * job.run_seconds / HOUR
        for job in jobs
        for held_bytes in (job.node_bytes, job.rerun_node_bytes)
        if held_bytes is not None
    )
