"""Goal: jobfit wins more than "90th percentile + 15%" and a plain classifier, each tuned to the same limits.

    python -m benchmarks.memory_peers [TRACE...]

Both see the accounting delay that jobfit does. Their margin or threshold is the best for that very trace.
On the two clusters they are also tuned to the eviction budget, with a full queue.
"""

import math
import sys
from bisect import bisect_left
from collections import defaultdict
from dataclasses import replace

import numpy as np

from benchmarks.memory_fit import cell, keeps_limits, play
from benchmarks.memory_nodes import MAX_EVICTED_SHARE, NODES, simulate
from benchmarks.support.traces import SIZED_TRACES, read_trace
from jobfit.core.family import name_family
from jobfit.replay.capacity import Scenario
from jobfit.replay.score import score_memory
from jobfit.settings import Settings
from jobfit.trees import Trees, fit_trees
from jobfit.units import MIB

MARGINS = (0.02, 0.05, 0.15, 0.3, 0.5, 1, 2, 4, 10)
THRESHOLDS = (0.2, 0.12, 0.08, 0.05, 0.03, 0.02, 0.01, 0.005, 0.002)
SHARES = np.linspace(0.93, 0.15, 16) ** 2  # Of the request: the sizes that the classifier is asked about.
PARAMS = {"objective": "binary", "num_leaves": 31, "learning_rate": 0.15, "max_bin": 63}
ROUNDS, MAX_EXAMPLES = 50, 60_000
MIN_BYTES = 128 * MIB


def summary(peaks, limit):
    if not peaks:
        return 0, math.nan, math.nan, math.nan, math.nan
    ordered = sorted(peaks[-100:])
    high = ordered[9 * len(ordered) // 10]
    return len(peaks), *(peak / limit for peak in (peaks[-1], ordered[-1], ordered[-1] - ordered[0], high))


def as_decided(jobs):
    """When each is decided and learned from, and its four groups' count, last, highest, spread and 90th."""
    delays = Settings().daemon
    decided = [max(job.run.submit_time, job.run.start_time - delays.refit_seconds) for job in jobs]
    learned = [job.run.end_time + delays.accounting_seconds for job in jobs]
    groups, table = defaultdict(list), np.empty((len(jobs), 4, 5))
    steps = [(time, kind, n) for kind, times in enumerate((learned, decided)) for n, time in enumerate(times)]
    for _, is_decision, number in sorted(steps):
        request = jobs[number].request
        user, name, limit = request.user, name_family(request.name), request.memory_bytes
        keys = (user, name, limit, request.cpus), (user, name, limit), (user, name), (user,)
        if is_decision:
            table[number] = [summary(groups[key], limit) for key in keys]
        else:
            for key in keys:
                groups[key].append(jobs[number].need_bytes)
    return np.array(decided), np.array(learned), table


def percentile_shares(table):
    """Of the narrowest group of its name that has three peaks."""
    high = np.select(list((table[:, :3, 0] >= 3).T), list(table[:, :3, 4].T), np.inf)
    return {f"+{margin:.0%}": high * (1 + margin) for margin in MARGINS}


def classifier_shares(jobs, decided, learned, table):
    """It is retrained as often as jobfit is."""
    asked = np.array([(job.request.memory_bytes, job.request.cpus) for job in jobs])
    used = np.array([job.need_bytes for job in jobs]) / asked[:, 0]
    counts, marks = table[:, :, 0], table[:, :, 1:3].reshape(len(jobs), -1)

    def rows(numbers, shares):
        sizes = shares[:, None]
        return np.hstack(
            [asked[numbers], counts[numbers], table[numbers, :, 3], sizes, marks[numbers] / sizes]
        )

    order, ends = np.argsort(learned), [100]
    while ends[-1] < len(jobs):
        ends.append(ends[-1] + min(5000, max(100, ends[-1] // 4)))
    times = [*learned[order[ends[:-1]]], np.inf]
    risks, chance = np.ones((len(jobs), len(SHARES))), np.random.default_rng(0)
    for count, since, until in zip(ends, times, times[1:], strict=False):
        if len(wanted := np.flatnonzero((decided >= since) & (decided < until))):
            examples = min(MAX_EXAMPLES, count * len(SHARES))
            numbers, shares = chance.choice(order[:count], examples), chance.choice(SHARES, examples)
            features = rows(numbers, shares)
            names = [f"f{n}" for n in range(features.shape[1])]
            model = Trees(fit_trees(features, used[numbers] > shares, names, PARAMS, ROUNDS), names)
            log_odds = model.predict_many(rows(wanted.repeat(len(SHARES)), np.tile(SHARES, len(wanted))))
            risks[wanted] = np.maximum.accumulate(
                1 / (1 + np.exp(-log_odds.reshape(len(wanted), -1))), axis=1
            )
    return {f"under {each:.1%}": np.where(risks < each, SHARES, 1).min(axis=1) for each in THRESHOLDS}


def show_best(label, name, jobs, shares_by_setting):
    """Settings come boldest first."""
    asked = np.array([job.request.memory_bytes for job in jobs])
    tried = []
    for setting, shares in shares_by_setting.items():
        bookings = np.minimum(asked, np.maximum(MIN_BYTES, shares * asked)).astype(int).tolist()
        if keeps_limits(score := score_memory(jobs, bookings)):
            tried.append((f"{cell(score)} at {setting}", bookings, score.won_back_share))

    def evicts_few(each):
        booked = [replace(job, memory_bytes=size) for job, size in zip(jobs, each[1], strict=True)]
        (outcome,) = simulate(name, booked, [Scenario.ENFORCED]).values()
        return outcome.full_queue_evicted_share <= MAX_EVICTED_SHARE

    print(f"  {label}: {max(tried, key=lambda each: each[2])[0] if tried else 'none keeps the limits'}")
    if name in NODES:
        safe = tried[bisect_left(tried, True, key=evicts_few) :]
        print(f"    within the eviction budget: {safe[0][0] if safe else 'none'}")


def main():
    sys.stdout.reconfigure(line_buffering=True)
    for name in sys.argv[1:] or SIZED_TRACES:
        jobs = [job for job in play(read_trace(name)) if job.need_bytes]
        print(f"{name}: jobfit {cell(score_memory(jobs))}")
        decided, learned, table = as_decided(jobs)
        show_best("90th percentile", name, jobs, percentile_shares(table))
        show_best("classifier", name, jobs, classifier_shares(jobs, decided, learned, table))


if __name__ == "__main__":
    main()
