"""Zombie models on the first hour of real jobs, with planted hangs: trees, a GRU and an autoencoder.

No public trace has labels, so 1 job in 25 is made to hang, at a random time in its first 90 minutes. They
differ in no other way from the rest, so about a third of the hangs cannot be foreseen. The jobs are taken in
a random order: 60% to learn from, and 40% to score. A last part shows the fall-back after a change.
"""

import argparse
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.support.usage_traces import TRACES, plant_hang, read_rows
from jobfit.extras import require
from jobfit.features.running.learning import (
    CHANNELS,
    STEPS,
    Outcomes,
    best_threshold,
    learn_in_order,
    train,
    window_features,
)
from jobfit.features.running.rule import assess, is_flagged
from jobfit.features.running.settings import RunningSettings
from jobfit.features.running.suspects import groups_of
from jobfit.features.running.usage import usage_of_rows
from jobfit.features.running.zombies_command import draw_map, lay_out, standardized
from jobfit.render.figures import save_figure
from jobfit.units import HOUR, MINUTE

torch = require("torch", "deep")
nn = torch.nn
HUNG_SHARE = 0.04
ELAPSED = pl.col("elapsed_seconds")


def early_rows():
    """The first 90 minutes of every job that was sampled through its first hour."""
    traces = [read_rows(name).with_columns(job=name + pl.col("job")) for name in TRACES]
    is_covered = (ELAPSED.min().over("job") < 15 * MINUTE) & (ELAPSED.max().over("job") >= HOUR)
    return pl.concat(traces).filter(is_covered, ELAPSED <= 90 * MINUTE)


def outcomes_of(rows, random, hang_minutes=(1, 90)):
    """The outcomes in a random order, and which of the jobs the rule flags at the end of the first hour."""
    names = rows["job"].unique(maintain_order=True)
    hung = names.filter(random.random(len(names)) < HUNG_SHARE).implode()
    planted = [
        plant_hang(one, max(one["elapsed_seconds"][1], random.uniform(*hang_minutes) * MINUTE), 4 * HOUR)
        for one in rows.filter(pl.col("job").is_in(hung)).partition_by("job")
    ]
    rows = pl.concat([rows.filter(~pl.col("job").is_in(hung)), *planted])
    usage = usage_of_rows(rows)
    at_an_hour, ever = (
        assess(seen, RunningSettings()).select(is_flagged()).to_series().to_numpy()
        for seen in (usage_of_rows(rows.filter(ELAPSED <= HOUR)), usage)
    )
    features, _ = window_features(usage, HOUR)
    order = random.permutation(len(names))
    outcomes = Outcomes(features, groups_of(usage.jobs), usage.jobs["job"].is_in(hung).to_numpy(), ever)
    return outcomes[order], at_an_hour[order]


def fit_network(parameters, loss, steps=300):
    optimizer = torch.optim.Adam(parameters, 0.01, weight_decay=1e-4)
    for _ in range(steps):
        optimizer.zero_grad()
        loss().backward()
        optimizer.step()


def gru_scores(values, is_zombie):
    """Learns from as many jobs as `is_zombie` has, and scores all."""
    series = values[:, : len(CHANNELS) * STEPS].reshape(-1, len(CHANNELS), STEPS).transpose(1, 2)
    gru, head = nn.GRU(len(CHANNELS), 16, batch_first=True), nn.Linear(16, 1)
    labels = torch.tensor(is_zombie, dtype=torch.float32)
    loss = nn.BCEWithLogitsLoss(pos_weight=((1 - labels.mean()) / labels.mean()).sqrt())

    def scores(some):
        return head(gru(some)[1][0])[:, 0]

    fit_network(
        [*gru.parameters(), *head.parameters()], lambda: loss(scores(series[: len(labels)]), labels), 150
    )
    return scores(series).detach().numpy()


def autoencoder_scores(values, is_zombie):
    """Learns from the healthy jobs alone. Gives each job's error, and its code."""
    encoder = nn.Sequential(nn.Linear(values.shape[1], 16), nn.Tanh(), nn.Linear(16, 3))
    whole = nn.Sequential(encoder, nn.Linear(3, 16), nn.Tanh(), nn.Linear(16, values.shape[1]))
    healthy = values[: len(is_zombie)][~torch.tensor(is_zombie)]
    fit_network(whole.parameters(), lambda: ((whole(healthy) - healthy) ** 2).mean())
    return ((whole(values) - values) ** 2).mean(dim=1).detach().numpy(), encoder(values).detach().numpy()


def flags_of(outcomes, split):
    """Each model's flags on the jobs from `split` on, and the autoencoder's codes."""
    earlier, later = outcomes[:split], outcomes[split:]
    flags = {
        name: train(earlier, by_group=by_group).margins(later.rows, later.groups) >= 0
        for name, by_group in (("trees", False), ("trees by group", True))
    }
    values = torch.tensor(standardized(outcomes.rows, scaled_by=earlier.rows))
    fitted = int(0.7 * split)
    errors, codes = autoencoder_scores(values, earlier.is_zombie[:fitted])
    for name, scores in (("GRU", gru_scores(values, earlier.is_zombie[:fitted])), ("autoencoder", errors)):
        flags[name] = scores[split:] >= best_threshold(scores[fitted:split], earlier.is_zombie[fitted:])[0]
    return flags, codes


def show_fall_back(rows, random):
    """Early hangs first. Then healthy jobs begin to wait for their input, as a hung one would."""
    before, _ = outcomes_of(rows, random, (1, 40))
    learner = learn_in_order(before)
    waiting = pl.col("job").hash(0) % 10 == 0
    held = pl.col("cpu_seconds", "memory_bytes")
    waits = (
        pl.when(~waiting | ~ELAPSED.is_between(30 * MINUTE, 62 * MINUTE))
        .then(held)
        .forward_fill()
        .over("job")
    )
    after, _ = outcomes_of(rows.with_columns(waits), random, (1, 40))
    for when, fresh in (("before the change", after[:0]), ("500 jobs after it", after[:500])):
        learner.note(fresh)
        model, rule = (learner.precision(method) or float("nan") for method in ("model", "rule"))
        print(f"{when}: precision {model:.2f}, the rule's {rule:.2f}; model in use: {learner.model_leads}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plantings", type=int, default=5)
    parser.add_argument("--map", type=Path, help="Draw the jobs by the autoencoder's codes.")
    options = parser.parse_args()
    torch.set_num_threads(1)
    torch.manual_seed(0)
    rows, random = early_rows(), np.random.default_rng(0)
    counts = {}
    for _ in range(options.plantings):
        outcomes, at_an_hour = outcomes_of(rows, random)
        split = int(0.6 * len(at_an_hour))
        flags, codes = flags_of(outcomes, split)
        truth = outcomes.is_zombie[split:]
        later = {
            "the rule, at one hour": at_an_hour[split:],
            "the rule, later": outcomes.rule_flagged[split:],
        }
        for name, flagged in (flags | later).items():
            counts[name] = counts.get(name, 0) + np.array(
                [(flagged & truth).sum(), flagged.sum(), truth.sum()]
            )
    print(f"{len(at_an_hour):,} jobs, {options.plantings} plantings")
    for name, (hits, flagged, zombies) in counts.items():
        print(f"{name:<22} precision {hits / max(1, flagged):.2f}  recall {hits / zombies:.2f}  of {zombies}")
    show_fall_back(rows, random)
    if options.map:
        x, y = lay_out(codes).T
        kinds = ["zombie" if is_zombie else None for is_zombie in outcomes.is_zombie]
        save_figure(draw_map(pl.DataFrame({"x": x, "y": y, "kind": kinds}), "their first hour"), options.map)


if __name__ == "__main__":
    main()
