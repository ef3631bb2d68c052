"""Profiles from a site's own classes: rules, or example jobs learned by naive Bayes or trees."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from jobfit.arrays import Floats
from jobfit.core.profile.expressions import parse_condition
from jobfit.core.profile.match import (
    NO_PROFILE,
    Labels,
    coordinates,
    learned_labels,
    tree_features,
    with_partition,
)
from jobfit.core.records.profile import (
    MAX_ADOPTED_PROFILES,
    Axis,
    BayesClass,
    Learned,
    Origin,
    Profile,
    ProfileSet,
    Rule,
)
from jobfit.errors import JobfitError
from jobfit.features.profiles.clustering import macro_f1, sample_indices
from jobfit.features.profiles.jobs import Jobs, whole_job_id
from jobfit.features.profiles.site_classes import SiteClass
from jobfit.features.profiles.traits import lacking, scaled, traits_of, why_unusable
from jobfit.trees import fit_trees
from jobfit.units import MIB, listed

_IDS_SHOWN = 5
MIN_EXAMPLES = 3
_MAX_EXAMPLES = 1000  # Of a class.
_FOLDS = 5
_MIN_F1_LEAD = 0.01
# Examples of one size would otherwise rule out every job of another. In standard deviations, squared.
_MIN_VARIANCE = 0.02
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
class CrossValidation:
    """Macro-F1 on examples that were held out in turn."""

    examples: int
    bayes_f1: float
    trees_f1: float

    @property
    def trees_win(self) -> bool:
        return self.trees_f1 > self.bayes_f1 + _MIN_F1_LEAD


@dataclass(frozen=True, slots=True)
class Definition:
    profiles: ProfileSet
    validation: CrossValidation | None  # None where there are only rules.
    notes: list[str]


def rules_of(classes: Sequence[SiteClass]) -> ProfileSet:
    """The set without what its examples teach. It needs no history, so faults show at once."""
    names = list(dict.fromkeys(one.name for one in classes))
    if len(names) > MAX_ADOPTED_PROFILES:
        raise JobfitError(f"{len(names)} classes are too many; the most is {MAX_ADOPTED_PROFILES}")
    rules = []
    for one in classes:
        try:
            for text in one.when:
                parse_condition(text)
        except JobfitError as error:
            raise JobfitError(f"{one.place}: {error}") from None
        takes_all = not one.has_rule and not one.examples
        if takes_all and (one is not classes[-1] or any(other.examples for other in classes)):
            raise JobfitError(
                f"{one.place} has no rule and no examples, so it takes every job that is left; "
                "only the last class may, in a file without examples"
            )
        if one.has_rule or takes_all:
            rules.append(
                Rule(
                    profile=names.index(one.name),
                    conditions=one.when,
                    job_names=one.job_names,
                    partitions=one.partitions,
                    accounts=one.accounts,
                )
            )
    profiles = (Profile(name, _description([one for one in classes if one.name == name])) for name in names)
    return ProfileSet(origin=Origin.DEFINED, profiles=tuple(profiles), rules=tuple(rules))


def _description(tables: Sequence[SiteClass]) -> str:
    def spelled(one: SiteClass) -> str:
        patterns = {"named": one.job_names, "in": one.partitions, "of": one.accounts}
        parts = [*one.when, *(f"{word} {', '.join(some)}" for word, some in patterns.items() if some)]
        ways = [" and ".join(parts), "like its examples" if one.examples else ""]
        return ", or ".join(filter(None, ways)) or "every other job"

    return next((one.description for one in tables if one.description), "; or ".join(map(spelled, tables)))


def define(classes: Sequence[SiteClass], jobs: Jobs) -> Definition:
    profiles, jobs = rules_of(classes), jobs.where(jobs.has_run)
    notes = _unusable_conditions(classes, jobs) if len(jobs) else []
    with_examples = list(dict.fromkeys(one.name for one in classes if one.examples))
    if not with_examples:
        return Definition(profiles, None, notes)
    truth, missing = _truth(classes, profiles.names, jobs)
    missing_note = (
        [f"Examples that are not among the jobs that ran: {listed(missing, _IDS_SHOWN)}."] if missing else []
    )
    if len(with_examples) < 2:
        raise JobfitError(
            f"only {with_examples[0]} has examples; give some of another class, to tell it from"
        )
    for name in with_examples:
        if (found := int(np.sum(truth == profiles.names.index(name)))) < MIN_EXAMPLES:
            cause = f"too few examples: {name} needs {MIN_EXAMPLES} among the jobs that ran, and has {found}."
            raise JobfitError(" ".join([cause, *missing_note]))
    axes, learned, validation = learn_examples(jobs, truth)
    return Definition(replace(profiles, axes=axes, learned=learned), validation, notes + missing_note)


def _unusable_conditions(classes: Sequence[SiteClass], jobs: Jobs) -> list[str]:
    return [
        f"{one.name}: `{text}` never holds here, since the history has {absent}."
        for one in classes
        for text in one.when
        if (absent := lacking(parse_condition(text).metrics, jobs.columns))
    ]


def _truth(classes: Sequence[SiteClass], names: Sequence[str], jobs: Jobs) -> tuple[Labels, list[str]]:
    """Each job's class as an example, and the examples that no job is. An array's id stands for its tasks."""
    class_of: dict[str, int] = {}
    for one in classes:
        for job_id in one.examples:
            first = names[class_of.setdefault(job_id, names.index(one.name))]
            if first != one.name:
                raise JobfitError(f"{one.place}: job {job_id} is an example of both {first} and {one.name}")
    ids = jobs.frame.select("job_id", "raw_job_id", whole=whole_job_id())
    truth = ids.select(
        pl.coalesce(pl.all().replace_strict(class_of, default=None, return_dtype=pl.Int64), NO_PROFILE)
    )
    examples = pl.Series(list(class_of))
    missing = examples.filter(~examples.is_in(pl.concat(ids.get_columns()).implode()))
    return truth.to_series().to_numpy().astype(np.intp), missing.to_list()


def example_axes(jobs: Jobs) -> tuple[Axis, ...]:
    columns = jobs.columns
    hardware = [axis for axis in _HARDWARE if not why_unusable(axis.expression, columns)]
    axes = [trait.axis for trait in traits_of(columns)[0]] + hardware
    if not axes:
        raise JobfitError("no metric tells these jobs apart, so nothing can be learned from examples")
    return tuple(scaled(axis, columns) for axis in axes)


def learn_examples(jobs: Jobs, truth: Labels) -> tuple[tuple[Axis, ...], Learned, CrossValidation]:
    """`truth` has the class of each job that is an example, and is negative for the others."""
    axes = example_axes(jobs)
    members = [np.flatnonzero(truth == label) for label in np.unique(truth[truth >= 0])]
    members = [rows[sample_indices(len(rows), _MAX_EXAMPLES)] for rows in members]
    examples = np.concatenate(members)
    points, labels = coordinates(axes, jobs.columns)[examples], truth[examples]
    partitions = jobs.frame["partition"].to_numpy()[examples]
    # Each fold is a stretch of time, since a job's siblings would give its class away.
    folds = np.concatenate([np.arange(len(some)) * _FOLDS // len(some) for some in members])

    def held_out_f1(fit: Fit) -> float:
        guesses = np.empty_like(labels)
        for fold in np.unique(folds):
            out = folds == fold
            learned = fit(points[~out], partitions[~out].tolist(), labels[~out])
            guesses[out] = learned_labels(learned, points[out], partitions[out].tolist())
        return macro_f1(labels, guesses)

    validation = CrossValidation(len(examples), held_out_f1(fit_bayes), held_out_f1(fit_example_trees))
    fit = fit_example_trees if validation.trees_win else fit_bayes
    return axes, fit(points, partitions.tolist(), labels), validation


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
                tuple((own.var(axis=0).filled(1) + _MIN_VARIANCE).tolist()),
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
