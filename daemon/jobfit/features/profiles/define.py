"""From a site's own classes to a set of profiles."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from jobfit.core.profile.expressions import parse_condition
from jobfit.core.profile.match import NO_PROFILE, Labels
from jobfit.core.records.profile import MOST_ADOPTED_PROFILES, Origin, Profile, ProfileSet, Rule
from jobfit.errors import JobfitError
from jobfit.features.profiles.examples import FEWEST_EXAMPLES, Contest, learn_examples
from jobfit.features.profiles.jobs import Jobs, whole_job_id
from jobfit.features.profiles.site_classes import SiteClass
from jobfit.features.profiles.usable import lacking
from jobfit.units import listed

_IDS_SHOWN = 5


@dataclass(frozen=True, slots=True)
class Definition:
    profiles: ProfileSet
    contest: Contest | None  # None where there are only rules.
    notes: list[str]


def rules_of(classes: Sequence[SiteClass]) -> ProfileSet:
    """The set without what its examples teach. It needs no history, so faults show at once."""
    names = list(dict.fromkeys(one.name for one in classes))
    if len(names) > MOST_ADOPTED_PROFILES:
        raise JobfitError(f"{len(names)} classes are too many; the most is {MOST_ADOPTED_PROFILES}")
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
    notes = _idle_conditions(classes, jobs) if len(jobs) else []
    taught = list(dict.fromkeys(one.name for one in classes if one.examples))
    if not taught:
        return Definition(profiles, None, notes)
    truth, missing = _truth(classes, profiles.names, jobs)
    unfound = (
        [f"Examples that are not among the jobs that ran: {listed(missing, _IDS_SHOWN)}."] if missing else []
    )
    if len(taught) < 2:
        raise JobfitError(f"only {taught[0]} has examples; give some of another class, to tell it from")
    for name in taught:
        if (found := int(np.sum(truth == profiles.names.index(name)))) < FEWEST_EXAMPLES:
            cause = (
                f"too few examples: {name} needs {FEWEST_EXAMPLES} among the jobs that ran, and has {found}."
            )
            raise JobfitError(" ".join([cause, *unfound]))
    axes, learned, contest = learn_examples(jobs, truth)
    return Definition(replace(profiles, axes=axes, learned=learned), contest, notes + unfound)


def _idle_conditions(classes: Sequence[SiteClass], jobs: Jobs) -> list[str]:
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
