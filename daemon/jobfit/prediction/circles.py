"""How each circle of jobs has gone: the statistics that every finished run updates at once."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

from jobfit.prediction.family import Kinship
from jobfit.prediction.peaks import PeakWindow
from jobfit.prediction.recent import Recent
from jobfit.records.decision import Precedent
from jobfit.records.run import Run, State

_MOST_CIRCLES = 20_000
_AVERAGED_RUNS = 12
_PRECEDENTS = 5

FAILED_STATES = frozenset({State.FAILED, State.TIMEOUT, State.OUT_OF_MEMORY})


@dataclass(slots=True)
class Circle:
    """Shares and means lean to the last dozen runs."""

    runs: int = 0
    last_end_time: int = 0
    success_share: float = 1.0
    mean_elapsed_seconds: float = 0.0
    mean_log_limit: float = 0.0
    precedents: tuple[Precedent, ...] = ()

    profiled_runs: int = 0
    profile_shares: list[float] = field(default_factory=list)
    last_profile: int = 0

    peaks: PeakWindow | None = None
    peak_epoch: int = 0


class Circles(NamedTuple):
    """A job's circles, where they have any history."""

    family: Circle | None
    shape: Circle | None
    name: Circle | None
    user: Circle | None
    request: Circle | None

    @property
    def like(self) -> Circle | None:
        """The narrowest circle of the same name."""
        return self.family or self.shape or self.name


@dataclass(slots=True)
class TrackRecord:
    circles: Recent[Circle] = field(default_factory=lambda: Recent(_MOST_CIRCLES))
    peak_epoch: int = 0  # Peaks of an earlier epoch were measured in another way.
    families: int = 0

    def find(self, kin: Kinship) -> Circles:
        return Circles._make(map(self.circles.entries.get, kin))

    def peaks(self, circle: Circle | None) -> PeakWindow | None:
        return circle.peaks if circle and circle.peak_epoch == self.peak_epoch else None

    def add_run(self, kin: Kinship, run: Run, end_time: int, profile: list[float] | None) -> None:
        """`profile` is 1 at the place of the run's own, and 0 elsewhere."""
        elapsed = None if "elapsed_seconds" in run.doubted else run.elapsed_seconds
        state = run.state and run.state.value
        precedent = Precedent(run.job_id, run.end_time, state, run.peak_memory_bytes, elapsed)
        failed = run.state in FAILED_STATES
        self.families += kin.family not in self.circles.entries
        for key in dict.fromkeys(kin):
            circle = self.circles.touch(key, Circle)
            circle.runs += 1
            is_latest = end_time >= circle.last_end_time
            weight = 1 / (min(circle.runs, _AVERAGED_RUNS) if is_latest else circle.runs)
            circle.success_share += weight * ((not failed) - circle.success_share)
            if elapsed is not None:
                circle.mean_elapsed_seconds += weight * (elapsed - circle.mean_elapsed_seconds)
            if is_latest:
                circle.last_end_time = end_time
                circle.precedents = (precedent, *circle.precedents[: _PRECEDENTS - 1])
            if profile:
                _add_profile(circle, profile, is_latest)

    def add_peak(
        self, kin: Kinship, end_time: int, need_bytes: int, limit_bytes: int, is_whole: bool
    ) -> None:
        """A run that stopped early may not have peaked yet: it can raise an alarm, but not allay one."""
        need, limit = math.log(need_bytes), math.log(limit_bytes)
        for key in dict.fromkeys(kin):
            circle = self.circles.touch(key, Circle)
            # A user's jobs have little in common but how much of a request they use.
            peak = round(need - limit if key is kin.user else need, 4)
            window = self.peaks(circle)
            if not is_whole and (window is None or peak <= window.quantile(0.5)) and need < limit:
                continue
            if window is None:
                window = circle.peaks = PeakWindow()
                circle.peak_epoch = self.peak_epoch
            window.add(end_time, peak)
            circle.mean_log_limit += (limit - circle.mean_log_limit) / min(window.seen, _AVERAGED_RUNS)


def _add_profile(circle: Circle, profile: list[float], is_latest: bool) -> None:
    circle.profiled_runs += 1
    weight = 1 / (min(circle.profiled_runs, _AVERAGED_RUNS) if is_latest else circle.profiled_runs)
    shares = circle.profile_shares or profile
    circle.profile_shares = [
        share + weight * (own - share) for share, own in zip(shares, profile, strict=True)
    ]
    if is_latest or circle.profiled_runs == 1:
        circle.last_profile = profile.index(1)
