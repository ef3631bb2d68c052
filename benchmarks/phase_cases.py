"""Similar past jobs beside "the same name", and classes across machines, on real samples.

Cases: a job is seen up to a fixed age. Its final runtime and peak are taken to be the medians of five earlier
jobs that lived as long. The files have no start times, so "earlier" is a random order.
Classes: the groups of genomics are the classes. The files name no machines, so half of the jobs are made to
look as if their CPU had a third of the speed. All examples are from the fast half.
"""

from dataclasses import replace

import numpy as np
import polars as pl

from benchmarks.support.usage_traces import read_rows
from jobfit.features.running.phases_classes import Classifier, Speed, machine_speeds, on_usual_machine
from jobfit.features.running.phases_detectors import changepoint
from jobfit.features.running.phases_series import series_of
from jobfit.features.running.phases_similar import behaviour, distances
from jobfit.features.running.usage import usage_of_rows

AGES_SECONDS = {"genomics": (20, 120), "surf": (1800, 7200)}
CASES = 5
FIRST_SCORED = 50


def cases(name, usage, age_seconds):
    ends, peaks = usage.elapsed[usage.last], usage.highest(usage.column("memory_bytes"))
    groups, features = usage.jobs["group"].to_numpy(), behaviour(usage, np.full(len(ends), age_seconds))
    order = np.random.default_rng(0).permutation(np.flatnonzero(ends >= age_seconds))
    errors = {"behaviour": [], "same name": []}
    for number in range(FIRST_SCORED, len(order)):
        job, past = order[number], order[:number]
        named = past[groups[past] == groups[job]]
        nearest = past[np.argsort(distances(features[job], features[past]), kind="stable")[:CASES]]
        for method, chosen in (
            ("behaviour", nearest),
            ("same name", (named if len(named) else past)[-CASES:]),
        ):
            errors[method].append(
                [abs(np.log(np.median(each[chosen]) / each[job])) for each in (ends, peaks)]
            )
    for method, found in errors.items():
        runtime, peak = np.exp(np.mean(found, axis=0))
        print(
            f"{name} at {age_seconds} s, {len(found)} jobs, {method}: runtime off by {runtime:.2f}x, peak "
            f"{peak:.2f}x"
        )


def classes(usage):
    counts = dict(usage.jobs.group_by("group").len().iter_rows())
    every = [each for each in series_of(usage) if counts[each.group] >= 16]
    random = np.random.default_rng(0).permutation(len(every))
    examples, fast, slow = (
        [every[index] for index in part] for part in np.split(random, [len(every) // 4, len(every) // 2])
    )
    examples, fast = ([replace(each, partition="fast") for each in part] for part in (examples, fast))
    slow = [replace(on_usual_machine(each, Speed(cpu=3)), partition="slow") for each in slow]
    speeds = machine_speeds(examples + fast + slow)
    print(f"measured ratio of speeds: {speeds['fast'].cpu / speeds['slow'].cpu:.2f}")
    examples = [each for each in examples if sum(other.group == each.group for other in examples) > 1]
    labels = {each.job: each.group for each in examples}
    commonest = pl.Series(list(labels.values())).mode()[0]
    print(
        f"{len(set(labels.values()))} classes; the commonest: "
        f"{np.mean([each.group == commonest for each in slow]):.0%}"
    )
    for title, known in (("with speeds", speeds), ("without", {})):
        classifier = Classifier(examples, labels, known, changepoint)
        right = (
            np.mean([classifier.classify(each)[0] == each.group for each in part]) for part in (fast, slow)
        )
        print("{}: {:.0%} right on the fast machine, {:.0%} on the slow".format(title, *right))


def main():
    usages = {name: usage_of_rows(read_rows(name)) for name in AGES_SECONDS}
    for name, ages in AGES_SECONDS.items():
        for age_seconds in ages:
            cases(name, usages[name], age_seconds)
    classes(usages["genomics"])


if __name__ == "__main__":
    main()
