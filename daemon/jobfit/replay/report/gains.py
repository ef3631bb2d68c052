"""The replay's answer: what each partition gains, who loses, and which mode each partition should have."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

from jobfit.core.records.decision import Mode
from jobfit.formats.nodes import NodeGroup
from jobfit.replay.capacity import (
    MIN_SIMULATED_JOBS,
    Capacity,
    Scenario,
    is_notably_longer,
    mean_node,
    node_hours,
    placed_jobs,
)
from jobfit.replay.driver import ReplayedJob
from jobfit.replay.nodes import JobResult
from jobfit.replay.pools import Pool, Source, partition_of
from jobfit.settings import Settings
from jobfit.units import HOUR

# A smaller share of the node-hours is not worth an agent on every node.
_MIN_WORTHWHILE_SHARE = 0.02


class Bottleneck(StrEnum):
    MEMORY = "memory"  # Jobs wait for it.
    MEMORY_WHEN_FULL = "memory_when_full"  # Nobody waits for it at this load, but it is what fills up first.
    CORES = "cores"
    GPUS = "gpus"


class Why(StrEnum):
    GAINS = "gains"
    TOO_FEW_JOBS = "too_few_jobs"
    NOT_THE_BOTTLENECK = "not_the_bottleneck"
    SMALL_GAIN = "small_gain"
    TOO_MANY_EVICTIONS = "too_many_evictions"


@dataclass(slots=True)
class Waits:
    """Of some simulated jobs, as requested and when enforcing. A delay counts all but the job's own run."""

    jobs: int = 0
    requested_seconds: float = 0.0
    enforced_seconds: float = 0.0
    unlimited_memory_seconds: float = 0.0
    evicted_runs: int = 0
    lost_hours: float = 0.0
    memory_waits: int = 0

    def mean(self, seconds: float) -> float | None:
        return seconds / self.jobs if self.jobs else None

    def is_longer(self, seconds: float, than_seconds: float) -> bool:
        return self.jobs > 0 and is_notably_longer(seconds / self.jobs, than_seconds / self.jobs)

    @property
    def loses(self) -> bool:
        return self.evicted_runs > 0 or self.is_longer(self.enforced_seconds, self.requested_seconds)

    @property
    def starts_sooner(self) -> bool:
        return self.is_longer(self.requested_seconds, self.enforced_seconds)


@dataclass(frozen=True, slots=True, kw_only=True)
class PartitionGain:
    name: str
    nodes: Sequence[NodeGroup]
    source: Source
    jobs: int
    node_hours: float  # As requested.
    freed_node_hours: float
    money: float | None
    bottleneck: Bottleneck
    waits: Waits
    why: Why

    @property
    def mode(self) -> Mode:
        return {Why.GAINS: Mode.ENFORCE, Why.TOO_FEW_JOBS: Mode.OBSERVE}.get(self.why, Mode.ADVISE)


@dataclass(frozen=True, slots=True)
class Gains:
    partitions: list[PartitionGain]  # The largest gain first.
    users: dict[str, Waits]
    currency: str

    @property
    def losers(self) -> dict[str, Waits]:
        """Who loses most first."""
        losers = [(user, waits) for user, waits in self.users.items() if waits.loses]
        losers.sort(
            key=lambda each: (-each[1].evicted_runs, each[1].requested_seconds - each[1].enforced_seconds)
        )
        return dict(losers)


def totals(partitions: Sequence[PartitionGain]) -> tuple[float, float | None]:
    """The node-hours freed, and their price. That is unknown unless every partition has one."""
    prices = [each.money for each in partitions if each.money is not None]
    money = sum(prices) if len(prices) == len(partitions) else None
    return sum(each.freed_node_hours for each in partitions), money


def find_gains(
    jobs: Sequence[ReplayedJob], pools: Sequence[Pool], capacity: Capacity | None, settings: Settings
) -> Gains | None:
    """Node-hours count every job, and waits those that were simulated. None where no job fits the nodes."""
    users: defaultdict[str, Waits] = defaultdict(Waits)
    waits: defaultdict[str, Waits] = defaultdict(Waits)
    enforced_results = {}
    if capacity:
        compared = (Scenario.REQUESTED, Scenario.ENFORCED, Scenario.UNLIMITED_MEMORY)
        for job, *results in zip(
            capacity.replayed, *map(capacity.results.__getitem__, compared), strict=True
        ):
            enforced_results[id(job)] = results[1]
            _add(users[job.request.user], job, *results)
            _add(waits[partition_of(job.run)], job, *results)
    by_partition: defaultdict[str, list[ReplayedJob]] = defaultdict(list)
    for job in jobs:
        by_partition[partition_of(job.run)].append(job)
    partitions = [
        gain
        for pool in pools
        for name in pool.partitions
        if (gain := _partition_gain(name, by_partition[name], pool, enforced_results, waits[name], settings))
    ]
    partitions.sort(key=lambda each: (-each.freed_node_hours, each.name))
    return Gains(partitions, dict(users), settings.prices.currency) if partitions else None


def _add(waits: Waits, job: ReplayedJob, requested: JobResult, enforced: JobResult, best: JobResult) -> None:
    submitted = job.run.submit_time or 0
    waits.jobs += 1
    waits.requested_seconds += requested.start_time - submitted
    waits.enforced_seconds += enforced.start_time + enforced.memory_wait_seconds - submitted
    waits.unlimited_memory_seconds += best.start_time - submitted
    waits.evicted_runs += enforced.lost_seconds is not None
    waits.lost_hours += (enforced.lost_seconds or 0) / HOUR
    waits.memory_waits += enforced.memory_wait_seconds > 0


def _partition_gain(
    name: str,
    jobs: Sequence[ReplayedJob],
    pool: Pool,
    results: dict[int, JobResult],
    waits: Waits,
    settings: Settings,
) -> PartitionGain | None:
    placed = placed_jobs(jobs, pool.nodes)
    if not placed:
        return None
    node = node_cpus, node_bytes = mean_node(pool.partitions[name])
    # A node is taken to have as many GPUs as any job has had on one.
    node_gpus = max(each.job.request.gpus / each.asked.nodes for each in placed)
    before = after = 0.0
    held = dict.fromkeys((Bottleneck.CORES, Bottleneck.GPUS, Bottleneck.MEMORY_WHEN_FULL), 0.0)
    for each in placed:
        job, asked = each
        gpu_share = job.request.gpus / asked.nodes / node_gpus if node_gpus else 0.0
        booked = each.under(Scenario.ENFORCED, pool.nodes)
        before += node_hours(asked, JobResult(), node, gpu_share)
        after += node_hours(booked, results.get(id(job)) or JobResult(), node, gpu_share)
        node_seconds = asked.nodes * asked.run_seconds
        held[Bottleneck.CORES] += node_seconds * asked.node_cpus / node_cpus
        held[Bottleneck.GPUS] += node_seconds * gpu_share
        held[Bottleneck.MEMORY_WHEN_FULL] += node_seconds * asked.node_bytes / node_bytes
    bottleneck = max(held, key=held.__getitem__)
    # The simulated nodes have no GPUs, so their waits say nothing where those run out first.
    if bottleneck is not Bottleneck.GPUS and waits.is_longer(
        waits.requested_seconds, waits.unlimited_memory_seconds
    ):
        bottleneck = Bottleneck.MEMORY

    why = Why.GAINS
    if len(placed) < MIN_SIMULATED_JOBS:
        why = Why.TOO_FEW_JOBS
    elif bottleneck in (Bottleneck.CORES, Bottleneck.GPUS):
        why = Why.NOT_THE_BOTTLENECK
    elif before - after < _MIN_WORTHWHILE_SHARE * before:
        why = Why.SMALL_GAIN
    elif waits.evicted_runs > 1 + settings.sizing.eviction_budget * waits.jobs:  # One may be bad luck.
        why = Why.TOO_MANY_EVICTIONS
    price = settings.prices.of_node_hour(name)
    return PartitionGain(
        name=name,
        nodes=pool.partitions[name],
        source=pool.source,
        jobs=len(placed),
        node_hours=before,
        freed_node_hours=before - after,
        money=price and price * (before - after),
        bottleneck=bottleneck,
        waits=waits,
        why=why,
    )
