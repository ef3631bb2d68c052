"""What a method of discovery finds, before its groups have names."""

from dataclasses import dataclass, field

import numpy as np

from jobfit.errors import JobfitError
from jobfit.prediction.profile.expressions import Columns, parse_expression
from jobfit.prediction.profile.job_metrics import METRICS
from jobfit.prediction.profile.match import Labels
from jobfit.records.profile import Anchor, Axis

# A metric that fewer jobs have would group jobs by whether they were measured.
LEAST_KNOWN_SHARE = 0.3


@dataclass(frozen=True, slots=True, kw_only=True)
class Trial:
    """One step of a sweep."""

    setting: int  # MinPts, or the number of groups asked for.
    groups: int
    noise_share: float
    silhouette: float | None
    damped_silhouette: float | None = None  # With bursts of like jobs weighing less.
    stability: float | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Grouping:
    axes: tuple[Axis, ...]
    anchors: tuple[Anchor, ...]
    labels: Labels  # Groups go by size, from 0 for the largest.
    trials: list[Trial]
    chosen: Trial
    notes: list[str]
    epsilon: float | None = None
    variance_shares: list[float] = field(default_factory=list)  # Of the principal components.


def why_unusable(expression: str, columns: Columns, least_share: float = LEAST_KNOWN_SHARE) -> str | None:
    parsed = parse_expression(expression)
    if absent := [METRICS[name].title for name in parsed.metrics if np.isnan(columns[name]).all()]:
        return f"the history has no {' and no '.join(absent)}"
    values = parsed.values(columns)
    known = values[~np.isnan(values)]
    if len(known) < least_share * len(values) or not len(known):
        return f"only {len(known):,} of {len(values):,} jobs have it"
    return "it is the same for every job" if known.min() == known.max() else None


def omissions(reasons: dict[str, str]) -> list[str]:
    """From why each title is left out."""
    absent = [title for title, reason in reasons.items() if reason.startswith("the history has no")]
    notes = [f"Left out, since the history lacks them: {', '.join(absent)}."] if absent else []
    return notes + [
        f"Left out {title}: {reason}." for title, reason in reasons.items() if title not in absent
    ]


def nothing_varies(reasons: dict[str, str]) -> JobfitError:
    return JobfitError(f"no metric tells these jobs apart. {' '.join(omissions(reasons))}")


def ranks_by_size(labels: Labels, groups: int) -> Labels:
    """For each group its rank, the largest first; of equals, the one met first."""
    found, firsts, sizes = np.unique(labels[labels >= 0], return_index=True, return_counts=True)
    ranks = np.full(groups, -1, np.intp)
    ranks[found[np.lexsort((firsts, -sizes))]] = np.arange(len(found))
    return ranks
