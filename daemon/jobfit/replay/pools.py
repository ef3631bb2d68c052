"""The nodes on which each partition's jobs run: as given, as the cluster has them, or inferred from jobs."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum

import numpy as np

from jobfit.core.records.run import Run
from jobfit.formats.nodes import NodeGroup, NodesByPartitions, joined_by_size
from jobfit.formats.values import MAX_HOSTS
from jobfit.replay.driver import ReplayedJob
from jobfit.units import GIB

# A history is the cluster's own if this share of its jobs name a partition that the cluster has, and fit it.
_MIN_OWN_SHARE = 0.9
# Accounting's times are rounded, so jobs seem to overlap that did not. The busiest moments are passed over.
_BUSY_QUANTILE = 0.999


class Source(StrEnum):
    GIVEN = "given"
    CLUSTER = "cluster"
    INFERRED = "inferred"


@dataclass(frozen=True, slots=True)
class Pool:
    """Partitions that share nodes. Their jobs are simulated together."""

    partitions: dict[str, tuple[NodeGroup, ...]]  # Each one's own nodes.
    nodes: tuple[NodeGroup, ...]
    source: Source


def partition_of(run: Run) -> str:
    return run.partition or ""


def find_pools(jobs: Sequence[ReplayedJob], known: NodesByPartitions, source: Source) -> list[Pool]:
    """Nodes are inferred for the partitions that `known` lacks, unless it names none of them."""
    by_partition: defaultdict[str, list[ReplayedJob]] = defaultdict(list)
    for job in jobs:
        by_partition[partition_of(job.run)].append(job)
    if known and not any(names & by_partition.keys() for names in known):
        nodes = joined_by_size(known.values())
        return [Pool(dict.fromkeys(by_partition, nodes), nodes, source)]

    def nodes_of(partitions: set[str]) -> tuple[NodeGroup, ...]:
        return joined_by_size(groups for names, groups in known.items() if names & partitions)

    linked: list[set[str]] = []
    for names in known:
        if used := by_partition.keys() & names:
            linked = [each for each in linked if not each & used] + [
                used.union(*(each for each in linked if each & used))
            ]
    pools = [
        Pool({name: nodes_of({name}) for name in sorted(each)}, nodes_of(each), source) for each in linked
    ]
    unknown = {name: own for name, own in by_partition.items() if not any(name in each for each in linked)}
    return pools + _inferred_pools(unknown)


def ran_on(runs: Sequence[Run], cluster: str, known: NodesByPartitions) -> bool:
    """Whether a history from a file is this cluster's. `cluster` is empty where it has no name."""

    def fits(run: Run) -> bool:
        nodes = run.nodes or 1
        return (not cluster or run.cluster in ("", cluster)) and any(
            group.cpus * nodes >= (run.cpus or 0)
            and group.memory_bytes * nodes >= (run.requested_memory_bytes or 0)
            for group in nodes_of.get(partition_of(run), ())
        )

    nodes_of: defaultdict[str, list[NodeGroup]] = defaultdict(list)
    for names, groups in known.items():
        for name in {*names, ""}:  # A history may name the cluster and no partition.
            nodes_of[name] += groups
    return sum(map(fits, runs)) >= _MIN_OWN_SHARE * len(runs)


@dataclass(frozen=True, slots=True)
class _Load:
    """What some jobs held, and so what their nodes must have had."""

    steps: list[tuple[int, int, int]]  # A time, and by how much the cores and bytes in use changed then.
    node_cpus: int
    node_bytes: int
    widest_job_nodes: int
    is_mostly_gpus: bool

    def nodes(self) -> NodeGroup:
        steps = np.array(sorted(self.steps), dtype=float)
        held, seconds = steps[:, 1:].cumsum(axis=0)[:-1], np.diff(steps[:, 0])
        in_use = (held / (self.node_cpus, self.node_bytes)).max(axis=1)
        busiest = np.quantile(in_use, _BUSY_QUANTILE, weights=seconds * in_use.clip(0), method="inverted_cdf")
        count = min(MAX_HOSTS, max(self.widest_job_nodes, math.ceil(round(float(busiest), 6))))
        return NodeGroup(count, self.node_cpus, self.node_bytes)


def _load(jobs: Iterable[ReplayedJob]) -> _Load | None:
    steps, node_cpus, node_bytes, widest, gpu_jobs = [], 1, 0, 1, 0
    for job in jobs:
        run, request = job.run, job.request
        start, seconds = run.start_time or run.submit_time, run.trusted_elapsed_seconds
        if start is None or not seconds or not run.cpus:
            continue
        # A job that jobfit booked held less than it asked for.
        held_bytes = min(request.memory_bytes or 0, run.requested_memory_bytes or 0)
        steps += [(start, run.cpus, held_bytes), (start + seconds, -run.cpus, -held_bytes)]
        node_cpus = max(node_cpus, -(-run.cpus // request.nodes))
        node_bytes = max(node_bytes, (request.memory_bytes or 0) // request.nodes)
        widest = max(widest, request.nodes)
        gpu_jobs += request.gpus > 0
    if not node_bytes:
        return None
    return _Load(steps, node_cpus, -(-node_bytes // GIB) * GIB, widest, gpu_jobs > len(steps) / 4)


def _inferred_pools(by_partition: dict[str, list[ReplayedJob]]) -> list[Pool]:
    """The fewest nodes that hold the history: each as large as the largest job, and enough for the peak load.

    A partition shares a larger one's nodes if the jobs of both would at all times have fitted on them.
    """
    loads = [(name, load, load.nodes()) for name, jobs in by_partition.items() if (load := _load(jobs))]
    pools: list[tuple[list[str], _Load, NodeGroup]] = []
    for name, load, nodes in sorted(loads, key=lambda each: -each[2].nodes * each[2].cpus):
        for number, (names, other, its_nodes) in enumerate(pools):
            both = replace(other, steps=other.steps + load.steps)
            if (
                load.is_mostly_gpus == other.is_mostly_gpus
                and nodes.cpus <= its_nodes.cpus
                and nodes.memory_bytes <= its_nodes.memory_bytes
                and load.widest_job_nodes <= its_nodes.nodes
                and both.nodes() == its_nodes
            ):
                pools[number] = [*names, name], both, its_nodes
                break
        else:
            pools.append(([name], load, nodes))
    return [Pool(dict.fromkeys(names, (nodes,)), (nodes,), Source.INFERRED) for names, _, nodes in pools]
