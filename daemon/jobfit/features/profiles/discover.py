"""From finished jobs to a named set of profiles."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from enum import StrEnum

import numpy as np

from jobfit.core.profile.match import UNMEASURED, Labels, ProfileMatcher
from jobfit.core.records.profile import Origin, ProfileSet
from jobfit.errors import JobfitError
from jobfit.features.profiles.dbscan_method import group_by_dbscan
from jobfit.features.profiles.grouping import Grouping
from jobfit.features.profiles.jobs import Jobs
from jobfit.features.profiles.kmeans_method import group_by_kmeans
from jobfit.features.profiles.naming import inherited_names, name_groups
from jobfit.features.profiles.traits import traits_of
from jobfit.parallel import HERE, Runner
from jobfit.units import listed

FEWEST_JOBS = 50
_NAMES_SHOWN = 12


class Method(StrEnum):
    KMEANS = "kmeans"
    DBSCAN = "dbscan"


@dataclass(frozen=True, slots=True, kw_only=True)
class Discovery:
    profiles: ProfileSet
    labels: Labels  # Of every job, also of those that never ran.
    grouping: Grouping
    # Against the previous set, if there was one.
    kept_names: tuple[str, ...] = ()
    gone_names: tuple[str, ...] = ()

    @property
    def notes(self) -> list[str]:
        notes = list(self.grouping.notes)
        if self.kept_names or self.gone_names:
            new_names = _without(self.profiles.names, self.kept_names)
            changes = {"Kept": self.kept_names, "New": new_names, "Gone": self.gone_names}
            notes += [
                f"{word} since the previous set: {listed(names, _NAMES_SHOWN)}."
                for word, names in changes.items()
                if names
            ]
        return notes


def discover(
    jobs: Jobs,
    method: Method = Method.KMEANS,
    *,
    count: int | None = None,
    previous: ProfileSet | None = None,
    runner: Runner = HERE,
    advance: Callable[[float], None] = lambda share: None,
) -> Discovery:
    """`jobs` are by submit time. `advance` is told each share of the sweep that is done."""
    finished = jobs if jobs.has_run.all() else jobs.where(jobs.has_run)
    if len(finished) < FEWEST_JOBS:
        raise JobfitError(
            f"too few jobs: discovery needs {FEWEST_JOBS} that have run, and there are {len(finished)}"
        )
    before = finished.labels(ProfileMatcher(previous)) if previous else None
    if method is Method.DBSCAN:
        grouping = group_by_dbscan(finished.columns, runner, advance)
    else:
        # A site's own classes are not groups that k-means would keep.
        carried = before if previous and previous.origin is Origin.KMEANS else None
        grouping = group_by_kmeans(finished.columns, count, carried, runner, advance)
    if grouping.labels.max() < 0:
        raise JobfitError("these jobs form no groups")
    previous_names = previous.names if previous else ()
    inherited = inherited_names(grouping.labels, before, previous_names) if before is not None else {}
    traits = traits_of(finished.columns)[0]
    labels = np.full(len(jobs), UNMEASURED, np.intp)
    labels[jobs.has_run] = grouping.labels
    return Discovery(
        profiles=ProfileSet(
            origin=Origin(method),
            profiles=name_groups(traits, finished.columns, grouping.labels, inherited, previous_names),
            axes=grouping.axes,
            anchors=grouping.anchors,
        ),
        labels=labels,
        grouping=grouping,
        kept_names=tuple(inherited.values()),
        gone_names=_without(previous_names, inherited.values()),
    )


def _without(names: Sequence[str], others: Iterable[str]) -> tuple[str, ...]:
    left_out = set(others)
    return tuple(name for name in names if name not in left_out)
