"""How good runtime estimates are: as figures to show people, and as input to backfilling."""

import heapq
import random
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from jobfit.core.records.run import UNFINISHED_STATES, Run
from jobfit.replay.easy import Order, PoolJob, bounded_slowdown, pool_job, simulate_easy
from jobfit.replay.history import submit_time
from jobfit.units import DAY, MINUTE

PERTURBATION_SECONDS = 10 * MINUTE

Estimates = Sequence[int | None]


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
