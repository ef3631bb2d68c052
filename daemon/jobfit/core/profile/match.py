"""Which of a set's profiles a finished run belongs to. One run and a million take the same path."""

import fnmatch
import math
import re
from collections.abc import Mapping, Sequence

import numpy as np

from jobfit.arrays import Floats, Indices, Mask
from jobfit.core.profile.expressions import Columns, parse_condition, parse_expression
from jobfit.core.profile.job_metrics import METRICS
from jobfit.core.records.profile import Anchor, Axis, Learned, ProfileSet, Rule
from jobfit.core.records.run import Run
from jobfit.trees import parse_trees

Labels = Indices  # Indexes into a set's profiles.
NO_PROFILE, UNMEASURED = -1, -2
Texts = Mapping[str, Sequence[str | None]]  # Each job's name, partition and account.
TEXT_FIELDS = ("name", "partition", "account")

_DISTANCES_AT_A_TIME = 2_000_000


class ProfileMatcher:
    """Make one for a set, and keep it. A set that cannot be used is a JobfitError here, and never later."""

    def __init__(self, profiles: ProfileSet) -> None:
        self.profiles = profiles
        self.names = profiles.names
        conditions = [parse_condition(text) for rule in profiles.rules for text in rule.conditions]
        axes = [parse_expression(axis.expression) for axis in profiles.axes]
        self.metrics = {name for condition in conditions for name in condition.metrics}
        self.metrics.update(name for axis in axes for name in axis.metrics)
        self._patterns = [_patterns(rule) for rule in profiles.rules]
        self._anchors = _Anchors(profiles.anchors)
        if profiles.learned:
            learned_labels(profiles.learned, np.zeros((1, len(axes))), [None])  # To fail now, if ever.

    def profile_of(self, run: Run) -> int | None:
        """Its index in `names`, or NO_PROFILE if none matches. None where accounting cannot tell."""
        if not has_run(run):
            return None
        columns = {}
        for name in self.metrics:
            field = METRICS[name].field
            value = None if field in run.doubted else getattr(run, field)
            columns[name] = np.array([math.nan if value is None else value], np.float64)
        label = self.labels(columns, {field: [getattr(run, field)] for field in TEXT_FIELDS}, 1)[0]
        return None if label == UNMEASURED else int(label)

    def labels(self, columns: Columns, texts: Texts, jobs: int) -> Labels:
        profiles = self.profiles
        if profiles.learned:
            points = coordinates(profiles.axes, columns)
            labels = learned_labels(profiles.learned, points, texts["partition"])
        elif profiles.anchors:
            labels = self._anchors.nearest(coordinates(profiles.axes, columns))
        else:
            labels = np.full(jobs, NO_PROFILE, np.intp)
            for name in self.metrics:
                labels[np.isnan(columns[name])] = UNMEASURED
        # Backwards, so that the first rule that holds has the last word.
        for rule, patterns in zip(profiles.rules[::-1], self._patterns[::-1], strict=True):
            holds = np.ones(jobs, bool)
            for text in rule.conditions:
                holds &= parse_condition(text).holds(columns)
            for field, pattern in patterns.items():
                holds &= np.array(
                    [text is not None and pattern.match(text) is not None for text in texts[field]], bool
                )
            labels[holds] = rule.profile
        return labels


class _Anchors:
    def __init__(self, anchors: Sequence[Anchor]) -> None:
        self._points = np.array([anchor.point for anchor in anchors])
        self._reaches = np.array([anchor.reach for anchor in anchors])
        self._owners = np.array([anchor.profile for anchor in anchors], np.intp)

    def nearest(self, points: Floats) -> Labels:
        labels = np.empty(len(points), np.intp)
        step = max(1, _DISTANCES_AT_A_TIME // len(self._points))
        for first in range(0, len(points), step):
            part = points[first : first + step]
            squares = squared_distances(part, self._points)
            squares[squares > self._reaches**2] = np.inf
            nearest = self._owners[squares.argmin(axis=1)]
            labels[first : first + step] = np.where(np.isfinite(squares.min(axis=1)), nearest, NO_PROFILE)
        return np.where(is_known_enough(points), labels, UNMEASURED)


def nearest_anchors(anchors: Sequence[Anchor], points: Floats) -> Labels:
    return _Anchors(anchors).nearest(points)


def has_run(run: Run) -> bool:
    """Whether it is over, and was not cancelled while it waited."""
    used = run.elapsed_seconds or run.cpu_seconds or run.energy_joules
    return run.has_ended and (run.start_time is not None or bool(used))


def _patterns(rule: Rule) -> dict[str, re.Pattern[str]]:
    globs = zip(TEXT_FIELDS, (rule.job_names, rule.partitions, rule.accounts), strict=True)
    return {field: re.compile("|".join(map(fnmatch.translate, some))) for field, some in globs if some}


def coordinates(axes: Sequence[Axis], columns: Columns) -> Floats:
    """A row for each job, with NaN for what is unknown."""
    along = []
    for axis in axes:
        values = parse_expression(axis.expression).values(columns)
        if axis.low is not None:
            values = np.maximum(values, axis.low)
        if axis.high is not None:
            values = np.minimum(values, axis.high)
        values = ((np.log10(values) if axis.is_log else values) - axis.centre) / axis.scale
        along.append(
            values if axis.if_unknown is None else np.where(np.isnan(values), axis.if_unknown, values)
        )
    return np.column_stack(along)


def is_known_enough(points: Floats) -> Mask:
    """One figure alone, such as a count of CPUs, does not place a job among several axes."""
    enough: Mask = (~np.isnan(points)).sum(axis=1) >= min(2, points.shape[1])
    return enough


def squared_distances(points: Floats, others: Floats) -> Floats:
    """From each point to each of the others, over the axes on which the point is known."""
    is_known = ~np.isnan(points)
    filled = np.where(is_known, points, 0.0)
    squares: Floats = (
        (filled**2).sum(axis=1, keepdims=True) - 2 * filled @ others.T + is_known @ (others**2).T
    )
    return np.maximum(squares, 0.0, out=squares)


def learned_labels(learned: Learned, points: Floats, partitions: Sequence[str | None]) -> Labels:
    rows = with_partition(points, partitions, learned.partitions)
    if learned.trees is not None:
        scores = parse_trees(learned.trees, tree_features(rows)).predict_many(rows)
    else:
        places = np.nan_to_num(rows[:, -1], nan=len(learned.partitions)).astype(np.intp)
        scores = np.column_stack(
            [
                -np.nansum((points - one.means) ** 2 / one.variances + np.log(one.variances), axis=1) / 2
                + np.array([*one.partition_log_chances, 0.0])[places]
                for one in learned.bayes
            ]
        )
    labels = np.array(learned.profiles, np.intp)[scores.argmax(axis=1)]
    return np.where(is_known_enough(points), labels, UNMEASURED)


def with_partition(points: Floats, partitions: Sequence[str | None], known: Sequence[str]) -> Floats:
    """One more column: the partition's place among the known ones."""
    places: dict[str | None, int] = {name: place for place, name in enumerate(known)}
    return np.column_stack([points, [places.get(name, math.nan) for name in partitions]])


def tree_features(rows: Floats) -> list[str]:
    return [*(f"axis_{place}" for place in range(rows.shape[1] - 1)), "partition"]
