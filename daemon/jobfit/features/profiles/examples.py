"""Learning a site's classes from example jobs: naive Bayes, or trees where they do better."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from jobfit.arrays import Floats
from jobfit.core.profile.match import Labels, coordinates, learned_labels, tree_features, with_partition
from jobfit.core.records.profile import Axis, BayesClass, Learned
from jobfit.core.trees import fit_trees
from jobfit.errors import JobfitError
from jobfit.features.profiles.jobs import Jobs
from jobfit.features.profiles.points import some_of
from jobfit.features.profiles.scores import macro_f1
from jobfit.features.profiles.traits import scaled, traits_of
from jobfit.features.profiles.usable import why_unusable
from jobfit.units import MIB

FEWEST_EXAMPLES = 3
_MOST_EXAMPLES = 1000  # Of a class.
_FOLDS = 5
_LEAD_THAT_COUNTS = 0.01
# Examples of one size would otherwise rule out every job of another. In standard deviations, squared.
_LEAST_VARIANCE = 0.02
# What a job ran on, as far as accounting tells. The partition is one more variable.
_HARDWARE = (
    Axis(expression="nodes", low=1, is_log=True),
    Axis(expression="requested_memory / cpus", low=MIB, is_log=True),
)
_TREE_PARAMS = {
    "objective": "multiclass",
    "learning_rate": 0.15,
    "num_leaves": 6,
    "min_data_in_leaf": 2,
    "min_data_in_bin": 1,
    "extra_trees": True,
    "feature_fraction": 0.7,
    "lambda_l2": 1,
}
_TREE_ROUNDS = 60

Fit = Callable[[Floats, Sequence[str | None], Labels], Learned]


@dataclass(frozen=True, slots=True)
class Contest:
    """Macro-F1 on examples that were held out in turn."""

    examples: int
    bayes_f1: float
    trees_f1: float

    @property
    def trees_win(self) -> bool:
        return self.trees_f1 > self.bayes_f1 + _LEAD_THAT_COUNTS


def example_axes(jobs: Jobs) -> tuple[Axis, ...]:
    columns = jobs.columns
    hardware = [axis for axis in _HARDWARE if not why_unusable(axis.expression, columns)]
    axes = [trait.axis for trait in traits_of(columns)[0]] + hardware
    if not axes:
        raise JobfitError("no metric tells these jobs apart, so nothing can be learned from examples")
    return tuple(scaled(axis, columns) for axis in axes)


def learn_examples(jobs: Jobs, truth: Labels) -> tuple[tuple[Axis, ...], Learned, Contest]:
    """`truth` has the class of each job that is an example, and is negative for the others."""
    axes = example_axes(jobs)
    members = [np.flatnonzero(truth == label) for label in np.unique(truth[truth >= 0])]
    members = [places[some_of(len(places), _MOST_EXAMPLES)] for places in members]
    places = np.concatenate(members)
    points, labels = coordinates(axes, jobs.columns)[places], truth[places]
    partitions = jobs.frame["partition"].to_numpy()[places]
    # Each fold is a stretch of time, since a job's siblings would give its class away.
    folds = np.concatenate([np.arange(len(some)) * _FOLDS // len(some) for some in members])

    def held_out_f1(fit: Fit) -> float:
        guesses = np.empty_like(labels)
        for fold in np.unique(folds):
            out = folds == fold
            learned = fit(points[~out], partitions[~out].tolist(), labels[~out])
            guesses[out] = learned_labels(learned, points[out], partitions[out].tolist())
        return macro_f1(labels, guesses)

    contest = Contest(len(places), held_out_f1(fit_bayes), held_out_f1(fit_example_trees))
    fit = fit_example_trees if contest.trees_win else fit_bayes
    return axes, fit(points, partitions.tolist(), labels), contest


def _names(partitions: Sequence[str | None]) -> tuple[str, ...]:
    return tuple(sorted({name for name in partitions if name is not None}))


def fit_bayes(points: Floats, partitions: Sequence[str | None], labels: Labels) -> Learned:
    """Priors are equal: how many examples a site picks says nothing of how common a class is."""
    names, profiles = _names(partitions), np.unique(labels)
    rows = with_partition(points, partitions, names)
    classes = []
    for profile in profiles:
        own = np.ma.masked_invalid(points[labels == profile])
        counts = (rows[labels == profile, -1:] == np.arange(len(names))).sum(axis=0) + 1
        classes.append(
            BayesClass(
                tuple(own.mean(axis=0).filled(0).tolist()),
                tuple((own.var(axis=0).filled(1) + _LEAST_VARIANCE).tolist()),
                tuple(np.log(counts / counts.sum()).tolist()),
            )
        )
    return Learned(profiles=tuple(profiles.tolist()), partitions=names, bayes=tuple(classes))


def fit_example_trees(points: Floats, partitions: Sequence[str | None], labels: Labels) -> Learned:
    names = _names(partitions)
    rows = with_partition(points, partitions, names)
    profiles, classes, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    params = {**_TREE_PARAMS, "num_class": len(profiles)}
    trees = fit_trees(
        rows, classes, tree_features(rows), params, _TREE_ROUNDS, (sizes.mean() / sizes)[classes]
    )
    return Learned(profiles=tuple(profiles.tolist()), partitions=names, trees=trees)
