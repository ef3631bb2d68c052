"""Which metrics can tell a history's jobs apart, and why the others cannot."""

from collections.abc import Iterable, Mapping

import numpy as np

from jobfit.core.profile.expressions import Columns, parse_expression
from jobfit.core.profile.job_metrics import METRICS
from jobfit.errors import JobfitError

# A metric that fewer jobs have would group jobs by whether they were measured.
LEAST_KNOWN_SHARE = 0.3
_ABSENT = "the history lacks it"


def lacking(metrics: Iterable[str], columns: Columns) -> str | None:
    """Those that no job has, as in "no energy and no GPUs"."""
    absent = [f"no {METRICS[name].title}" for name in metrics if np.isnan(columns[name]).all()]
    return " and ".join(absent) or None


def why_unusable(expression: str, columns: Columns, least_share: float = LEAST_KNOWN_SHARE) -> str | None:
    parsed = parse_expression(expression)
    if lacking(parsed.metrics, columns):
        return _ABSENT
    values = parsed.values(columns)
    known = values[~np.isnan(values)]
    if len(known) < least_share * len(values) or not len(known):
        return f"only {len(known):,} of {len(values):,} jobs have it"
    return "it is the same for every job" if known.min() == known.max() else None


def omissions(reasons: Mapping[str, str]) -> list[str]:
    """From why each title is left out."""
    absent = [title for title, reason in reasons.items() if reason == _ABSENT]
    notes = [f"Left out, since the history lacks them: {', '.join(absent)}."] if absent else []
    return notes + [f"Left out {title}: {reason}." for title, reason in reasons.items() if reason != _ABSENT]


def nothing_varies(reasons: Mapping[str, str]) -> JobfitError:
    return JobfitError(f"no metric tells these jobs apart. {' '.join(omissions(reasons))}")
