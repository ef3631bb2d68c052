"""A readable name for each group, from what sets it apart, or the name that it had before."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np
import polars as pl
from numpy.typing import NDArray

from jobfit.arrays import Floats
from jobfit.core.profile.expressions import Columns, parse_expression
from jobfit.core.profile.match import Labels, coordinates
from jobfit.core.records.profile import Profile
from jobfit.features.profiles.scores import overlaps
from jobfit.features.profiles.traits import Trait

# Of the jobs that are in the old profile or the new, the share that must be in both.
_LEAST_OVERLAP = 0.4
# A name has the two most marked words, a third if it is this marked, and more only to tell groups apart.
_MARKED_DEVIATIONS = 0.75
_MOST_WORDS = 4
_NO_WORD = ""


def inherited_names(labels: Labels, previous: Labels, previous_names: Sequence[str]) -> dict[int, str]:
    """Both label the same jobs. Each old name goes to at most one group, the closest matches first."""
    new, old, shared = overlaps(labels, previous)
    new_sizes, old_sizes = Counter(labels.tolist()), Counter(previous.tolist())
    matches = [
        (jobs / (new_sizes[group] + old_sizes[profile] - jobs), group, profile)
        for group, profile, jobs in zip(new.tolist(), old.tolist(), shared.tolist(), strict=True)
        if group >= 0 and profile >= 0
    ]
    names: dict[int, str] = {}
    given = set()
    for overlap, group, profile in sorted(matches, key=lambda match: -match[0]):
        if overlap >= _LEAST_OVERLAP and group not in names and profile not in given:
            names[group] = previous_names[profile]
            given.add(profile)
    return dict(sorted(names.items()))


def _medians_by_group(values: Floats, labels: Labels, groups: int) -> Floats:
    """NaN for a group of which most jobs lack the value."""
    found = (
        pl.DataFrame({"label": labels, "value": pl.Series(values, nan_to_null=True)})
        .filter(pl.col("label") >= 0)
        .group_by("label")
        .agg(pl.when(pl.col("value").count() * 2 >= pl.len()).then(pl.col("value").quantile(0.5, "lower")))
    )
    medians = np.full(groups, np.nan)
    medians[found["label"].to_numpy()] = found["value"].to_numpy()
    return medians


def name_groups(
    traits: Sequence[Trait],
    columns: Columns,
    labels: Labels,
    inherited: Mapping[int, str],
    previous_names: Sequence[str],
) -> tuple[Profile, ...]:
    """A previous name is not given to another group, since a steering rule may still name it."""
    groups = int(labels.max()) + 1
    values = (parse_expression(trait.axis.expression).values(columns) for trait in traits)
    medians = np.column_stack([_medians_by_group(some, labels, groups) for some in values])
    deviations = np.column_stack([_deviations(trait, columns, labels, groups) for trait in traits])
    words = np.array([_words(traits, of_group) for of_group in medians])
    # DBSCAN may find ten thousand groups, but they have few wordings among them.
    wordings = np.unique(words, axis=0)
    taken, last_numbers, profiles = set(previous_names), Counter[str](), []
    for group in range(groups):
        name = inherited.get(group)
        if name is None:
            name = stem = _name(words[group], deviations[group], wordings, taken)
            while name in taken:
                last_numbers[stem] += 1
                name = f"{stem}_{last_numbers[stem] + 1}"
        taken.add(name)
        profiles.append(Profile(name, _description(traits, medians[group])))
    return tuple(profiles)


def _deviations(trait: Trait, columns: Columns, labels: Labels, groups: int) -> Floats:
    """How far each group's median job lies from the mean of all, in standard deviations."""
    along = coordinates([trait.axis], columns)[:, 0]
    apart: Floats = np.abs(_medians_by_group(along, labels, groups) - np.nanmean(along))
    return apart / (float(np.nanstd(along)) or 1)


def _words(traits: Sequence[Trait], medians: Floats) -> list[str]:
    pairs = zip(traits, medians.tolist(), strict=True)
    return [_NO_WORD if math.isnan(median) else trait.word(median) for trait, median in pairs]


def _description(traits: Sequence[Trait], medians: Floats) -> str:
    pairs = zip(traits, medians.tolist(), strict=True)
    typical = [f"{trait.title} {trait.show(median)}" for trait, median in pairs if not math.isnan(median)]
    return f"typically {', '.join(typical)}" if typical else ""


def _name(words: NDArray[np.str_], deviations: Floats, wordings: NDArray[np.str_], taken: set[str]) -> str:
    """The two or three most marked words, and more while they would also be true of another group."""
    differs = wordings != words  # By wording and trait.
    known = np.flatnonzero(words != _NO_WORD).tolist()
    telling = [place for place in known if differs[:, place].any()]
    ranked = sorted(telling or known, key=lambda place: -deviations[place])
    chosen = ranked[:2] + [place for place in ranked[2:3] if deviations[place] >= _MARKED_DEVIATIONS]

    def spelled() -> str:
        return "_".join(words[sorted(chosen)]) or "group"

    for place in ranked[len(chosen) :]:
        is_alike = ~differs[:, chosen].any(axis=1)
        if len(chosen) < _MOST_WORDS and (spelled() in taken or differs[is_alike, place].any()):
            chosen.append(place)
    return spelled()
