"""What the runtime model is shown of a job, and the records of earlier jobs that it is made from.

Runtimes span six orders of magnitude, so all of them are handled as logarithms.
"""

import math
from typing import NamedTuple

from jobfit.units import DAY

CIRCLE_FEATURES = ("median", "mean", "last", "least", "most", "age", "count")
WIDTH_FEATURES = ("width_median", "width_last", "width_count")
# Someone who has just changed a request, or submits one job at a time, is often trying things out.
SUBMIT_FEATURES = ("submit_gap", "limit_change", "cpus_change", "cpus_over_usual", "streak", "user_open")
FEATURE_NAMES = (
    *("usual", "headroom", "limit", "cpus", "time_of_day", "time_of_week"),
    *("user_last_headroom", "user_mean_headroom", "user_brief_share"),
    *(f"{circle}_{name}" for circle in ("family", "name", "limit", "user") for name in CIRCLE_FEATURES),
    *WIDTH_FEATURES,
    *SUBMIT_FEATURES,
    *("family_open", "family_brief_share", "user_last_but_one", "cluster_brief_share"),
)
USUAL, FAMILY_LEAST, FAMILY_MOST, FAMILY_COUNT, NAME_COUNT = map(
    FEATURE_NAMES.index, ("usual", "family_least", "family_most", "family_count", "name_count")
)

# With this many runs of its family known, an estimate is no longer than their longest. Only a steady
# family also sets a floor: any other may well have a run that fails at once.
BOUNDING_RUNS = 3
STEADY_RANGE = math.log(1.25)
BRIEF_RUNTIME = math.log(100)

_KEPT_RUNS = 7
# The weight of the latest run in each fading mean.
_RUNTIME_WEIGHT = 0.3
_HEADROOM_WEIGHT = 0.1
_BRIEF_WEIGHT = 0.2
# A job that is cancelled while it waits is never seen to end, so a count of open jobs lapses.
_OPEN_SECONDS = 14 * DAY


class LatestRuns(NamedTuple):
    """Of one circle of a user's jobs. Headroom is the limit over the runtime."""

    runtimes: tuple[float, ...] = ()
    median: float = 0
    mean: float = 0
    least: float = 0
    most: float = 0
    end_time: float = -math.inf
    runs: int = 0
    last_headroom: float = math.nan
    mean_headroom: float = math.nan
    brief_share: float = 0

    def after(self, runtime: float, headroom: float, end_time: float) -> "LatestRuns":
        runtimes = (*self.runtimes[1 - _KEPT_RUNS :], runtime)
        ordered = sorted(runtimes)
        mean_headroom = headroom if math.isnan(self.mean_headroom) else self.mean_headroom
        if not math.isnan(headroom):
            mean_headroom = (1 - _HEADROOM_WEIGHT) * mean_headroom + _HEADROOM_WEIGHT * headroom
        return LatestRuns(
            runtimes,
            ordered[len(ordered) // 2],
            (1 - _RUNTIME_WEIGHT) * self.mean + _RUNTIME_WEIGHT * runtime if self.runs else runtime,
            ordered[0],
            ordered[-1],
            end_time,
            self.runs + 1,
            headroom,
            mean_headroom,
            (1 - _BRIEF_WEIGHT) * self.brief_share + _BRIEF_WEIGHT * (runtime < BRIEF_RUNTIME),
        )


class LatestSubmission(NamedTuple):
    """Of a user, or of a name and request. CPUs and limit are logarithms."""

    time: float
    open_jobs: int
    limit: float = 0
    cpus: float = 0
    usual_cpus: float = 0
    shape: str = ""
    streak: int = 0  # Submissions of this shape just before it.

    def open_at(self, now: float) -> int:
        return self.open_jobs if abs(now - self.time) < _OPEN_SECONDS else 0

    def streak_of(self, shape: str) -> int:
        return self.streak + 1 if self.shape == shape else 0
