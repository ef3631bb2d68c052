"""Classes from a few example jobs: naive Bayes beside the trees, and the one that cross-validation picks.

The classes are a trace's six commonest programs, by job name, which neither model sees. Examples are drawn
from the first half of each program's jobs, and the score is the macro-F1 on the second half.
"""

from collections import Counter

import numpy as np

from benchmarks.profile_quality import trace_jobs
from jobfit.core.family import name_family
from jobfit.core.profile.match import coordinates, learned_labels
from jobfit.features.profiles.clustering import macro_f1
from jobfit.features.profiles.define import fit_bayes, fit_example_trees, learn_examples

TRACES = ("mason", "sandia-ross", "nextflow-mag", "nextflow-rnaseq")
CLASSES, ROUNDS = 6, 3


def scores(jobs, programs, examples, random):
    truth, later = np.full(len(jobs), -1), []
    for label in range(CLASSES):
        first, second = np.array_split(np.flatnonzero(programs == label), 2)
        truth[random.permutation(first)[:examples]] = label
        later.extend(second)
    axes, _, contest = learn_examples(jobs, truth)
    points, partitions, taught = (
        coordinates(axes, jobs.columns),
        jobs.frame["partition"].to_numpy(),
        truth >= 0,
    )
    found = []
    for fit in (fit_bayes, fit_example_trees):
        learned = fit(points[taught], partitions[taught], truth[taught])
        found.append(macro_f1(programs[later], learned_labels(learned, points[later], partitions[later])))
    return *found, found[contest.trees_win]


def main():
    print(f"{'trace':<16} examples  Bayes  trees  picked")
    for name in TRACES:
        jobs = trace_jobs(name)
        families = [name_family(name) if name else None for name in jobs.frame["name"]]
        commonest = Counter(filter(None, families)).most_common(CLASSES)
        labels = {family: label for label, (family, _) in enumerate(commonest)}
        programs = np.array([labels.get(family, -1) for family in families])
        for examples in (5, 50):
            random = np.random.default_rng(0)
            means = np.mean([scores(jobs, programs, examples, random) for _ in range(ROUNDS)], axis=0)
            print(f"{name:<16} {examples:>8}", *(f"{mean:6.2f}" for mean in means), flush=True)


if __name__ == "__main__":
    main()
