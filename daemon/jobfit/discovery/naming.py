"""A readable name for each group, from what sets it apart, or the name that it had before."""

from collections.abc import Mapping, Sequence
from itertools import chain, count

import numpy as np
import polars as pl
from scipy.optimize import linear_sum_assignment

from jobfit.discovery.traits import Trait
from jobfit.prediction.profile.expressions import Columns, Values, parse_expression
from jobfit.prediction.profile.match import Labels, coordinates
from jobfit.records.profile import Profile

# Of the jobs that are in the old profile or the new, the share that must be in both.
_LEAST_OVERLAP = 0.4
_MARKED_DEVIATIONS = 0.75


def inherited_names(labels: Labels, previous: Labels, previous_names: Sequence[str]) -> dict[int, str]:
    """Both label the same jobs. Each old name goes to at most one group."""
    is_in_both = (labels >= 0) & (previous >= 0)
    shared = np.zeros((labels.max() + 1, len(previous_names)))
    np.add.at(shared, (labels[is_in_both], previous[is_in_both]), 1)
    new_sizes, old_sizes = (
        np.bincount(some[some >= 0], minlength=size)
        for some, size in zip((labels, previous), shared.shape, strict=True)
    )
    overlaps = shared / np.maximum(new_sizes[:, None] + old_sizes - shared, 1)
    overlaps[overlaps < _LEAST_OVERLAP] = 0
    pairs = zip(*linear_sum_assignment(overlaps, maximize=True), strict=True)
    return {int(new): previous_names[old] for new, old in pairs if overlaps[new, old]}


def medians_by_group(values: Values, labels: Labels, groups: int) -> Values:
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
    medians, distinctions = [], []
    for trait in traits:
        medians.append(
            medians_by_group(parse_expression(trait.axis.expression).values(columns), labels, groups)
        )
        along = coordinates([trait.axis], columns)[:, 0]
        middle = medians_by_group(along, labels, groups)
        distinctions.append(np.abs(middle - np.nanmean(along)) / (np.nanstd(along) or 1))
    words = [
        {
            place: trait.word(median)
            for place, trait in enumerate(traits)
            if not np.isnan(median := medians[place][group])
        }
        for group in range(groups)
    ]
    taken, profiles = set(previous_names), []
    for group in range(groups):
        strengths = {place: float(distinctions[place][group]) for place in words[group]}
        name = inherited.get(group) or _name(group, words, strengths, taken)
        taken.add(name)
        typical = [
            f"{trait.title} {trait.show(median)}"
            for trait, of_groups in zip(traits, medians, strict=True)
            if not np.isnan(median := of_groups[group])
        ]
        profiles.append(Profile(name, f"typically {', '.join(typical)}" if typical else ""))
    return tuple(profiles)


def _name(group: int, words: list[dict[int, str]], strengths: dict[int, float], taken: set[str]) -> str:
    """The two or three most marked words, and more while they would also be true of another group."""
    own, others = words[group], words[:group] + words[group + 1 :]
    telling = [place for place in own if any(other.get(place) != own[place] for other in others)]
    ranked = sorted(telling or own, key=lambda place: -strengths[place])
    chosen = ranked[:2] + [place for place in ranked[2:3] if strengths[place] >= _MARKED_DEVIATIONS]

    def spelled() -> str:
        return "_".join(own[place] for place in sorted(chosen)) or "group"

    for place in ranked[len(chosen) :]:
        alike = [other for other in others if all(other.get(used) == own[used] for used in chosen)]
        if len(chosen) < 4 and (spelled() in taken or any(other.get(place) != own[place] for other in alike)):
            chosen.append(place)
    candidates = chain([spelled()], (f"{spelled()}_{number}" for number in count(2)))
    return next(name for name in candidates if name not in taken)
