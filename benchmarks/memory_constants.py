"""Fits the mixture, and chooses the price of an overdraft, leaving one trace out.

It prints the figure that each trace gets while it is left out, and the constants that all six give.
It needs the extra `deep`. `mixture` takes a minute, and the rest four more.

    python -m benchmarks.memory_constants [mixture]
"""

import sys
from collections import Counter
from dataclasses import astuple
from unittest.mock import patch

import numpy as np
import torch

from benchmarks.memory_fit import cell, keeps_limits, play, stated_share
from benchmarks.support.traces import SIZED_TRACES, read_trace
from jobfit.core import memory, prediction
from jobfit.core.memory import NARROWEST_FIRST, Mixture, describe_groups, kernels
from jobfit.core.peaks import Basis
from jobfit.core.policy import sizing
from jobfit.replay.score import score_memory

# The fit is drawn a little toward this, which knows only that a job is most like its family.
START = Mixture(
    group_odds=(0.6, *[0.2] * 7),
    runs_powers=(0.5, 0.3),
    time_power=0.2,
    landmark_weights=(0.2,) * 5,
    landmark_powers=(1.0,) * 5,
    min_width=0.004,
    lone_run_widths=(0.05, 0.15),
    spread_widths=(0.3, 0.3),
    gap_widths=(0.3, 0.3),
    overdue_width=0.1,
    prior=(-1.0, 1.0),
)
PULL = 0.002
JOBS_PER_TRACE = 2000
PRICES = (6.0, 8.0, 11.0)
UNKNOWN_GROUP = [0] * 10 + [1, 0, 1]


def examples(runs):
    """A sample of jobs: their groups as of the last decision, the sizes around their peak, and a weight."""
    decided, ended = {}, []
    learn_peak = prediction.Predictor.learn_peak

    def predict(request, limit_bytes, windows, activity, *rest):
        if found := memory.predict_memory(request, limit_bytes, windows, activity, *rest):
            groups = describe_groups(
                windows, np.log(limit_bytes), request.time_limit_seconds, activity.overdue
            )
            decided[found.features] = groups, found
        return found

    def learn(predictor, job, run, end_time, now, need_bytes, limit_bytes):
        if job.memory_features:
            groups, found = decided[job.memory_features]
            burst = job.keys.name, limit_bytes, found.basis, found.runs.bit_length()
            above = min((size for size in found.sizes_bytes if size >= need_bytes), default=np.inf)
            below = max((size for size in found.sizes_bytes if size < need_bytes), default=1e-99)
            sizes = np.log([below / limit_bytes, above / limit_bytes]).clip(-1e3, 1e3)
            ended.append((groups, sizes, burst, limit_bytes * (run.elapsed_seconds or 1)))
        learn_peak(predictor, job, run, end_time, now, need_bytes, limit_bytes)

    with (
        patch.object(prediction, "predict_memory", predict),
        patch.object(prediction.Predictor, "learn_peak", learn),
    ):
        play(runs, with_trees=False)
    # A hundred siblings count as ten jobs, and a job counts by the root of its memory-hours.
    bursts = Counter(burst for _, _, burst, _ in ended)
    weights = np.sqrt([stake / bursts[burst] for _, _, burst, stake in ended])
    chances = np.minimum(1, weights * JOBS_PER_TRACE / weights.sum())
    kept = np.flatnonzero(np.random.default_rng(0).random(len(ended)) < chances)
    table = [
        [[*groups[basis], 1] if basis in groups else [*UNKNOWN_GROUP, 0] for basis in Basis]
        for groups, *_ in (ended[index] for index in kept)
    ]
    # A cluster counts twice as much as a workflow.
    weights = weights[kept] / chances[kept]
    weights *= (2 if len({run.user for run in runs}) > 1 else 1) / weights.sum()
    return np.array(table), np.array([ended[index][1] for index in kept]), weights


def fit(traces):
    table, sizes, weights = (torch.tensor(np.concatenate(each)).float() for each in zip(*traces, strict=True))
    start = [torch.tensor(each) for each in astuple(START)]
    changes = [torch.zeros(each.shape, requires_grad=True) for each in start]
    optimizer = torch.optim.LBFGS(changes, max_iter=30, line_search_fn="strong_wolfe")

    def mixture():
        return Mixture(*(first * change.exp() for first, change in zip(start, changes, strict=True)))

    def loss():
        optimizer.zero_grad()
        tried = mixture()
        left, rows = torch.ones(len(table)), []
        for basis in NARROWEST_FIRST:
            *group, is_known = table[:, basis].T
            then_left, row = kernels(basis, group, left * is_known, tried)
            left = then_left + left * (1 - is_known)
            rows += row
        prior_size, prior_width = (each.expand(len(table)) for each in tried.prior)
        rows += [prior_size] * 5 + [prior_width] * 5 + [left / 5] * 5
        centres, widths, shares = torch.stack(rows, 1).reshape(len(table), 1, -1, 3, 5).unbind(3)
        distances = (sizes[:, :, None, None] - centres) / widths
        below = (distances / (distances**2 + 1).sqrt() * shares).sum((2, 3)) / 2
        likelihoods = (below[:, 1] - below[:, 0]).clamp(min=0) + 1e-5
        total = -weights @ likelihoods.log() / weights.sum() + PULL * sum((each**2).sum() for each in changes)
        total.backward()
        return total

    optimizer.step(loss)
    found = (first * change.exp() for first, change in zip(start, changes, strict=True))
    rounded = [[float(f"{value:.2g}") for value in each.detach().reshape(-1)] for each in found]
    return Mixture(*(tuple(values) if len(values) > 1 else values[0] for values in rounded))


def replayed(runs, mixture, overdraft_price):
    with (
        patch.object(memory, "MIXTURE", mixture),
        patch.object(sizing, "OVERDRAFT_PRICE", overdraft_price),
    ):
        jobs = play(runs)
    return score_memory(jobs), stated_share(jobs)


def best_price(results, names):
    """That which keeps the limits on most of these traces, and then wins most."""

    def merit(price):
        scores = [results[price][name][0] for name in names]
        return sum(map(keeps_limits, scores)), sum(score.won_back_share for score in scores)

    return max(results, key=merit)


def main():
    sys.stdout.reconfigure(line_buffering=True)
    torch.set_num_threads(1)
    traces = {name: read_trace(name) for name in SIZED_TRACES}
    samples = {name: examples(runs) for name, runs in traces.items()}
    print(fit(samples.values()))
    if sys.argv[1:] == ["mixture"]:
        return
    others = {name: [other for other in traces if other != name] for name in traces}
    mixtures = {name: fit(map(samples.get, others[name])) for name in traces}
    results = {}
    for price in PRICES:
        results[price] = {name: replayed(runs, mixtures[name], price) for name, runs in traces.items()}
        print(f"at {price}:", "; ".join(cell(score) for score, _ in results[price].values()))
    for name in traces:
        price = best_price(results, others[name])
        score, stated = results[price][name]
        print(f"{name}, left out: {cell(score)}, stated {100 * stated:.2f}; price {price}")
    print("price from all six:", best_price(results, traces))


if __name__ == "__main__":
    main()
