"""How each circle of jobs has gone: the statistics that every finished run updates at once."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

from jobfit.core.family import Kinship
from jobfit.core.memory.peaks import PeakWindow
from jobfit.core.recent import Recent
from jobfit.core.records.decision import Precedent
from jobfit.core.records.run import FAILED_STATES, Run
from jobfit.core.use import busy_cpus, busy_gpus

_MOST_CIRCLES = 30_000
_AVERAGED_RUNS = 12
_AVERAGED_USER_RUNS = 100
_LATEST_PRECEDENTS = 4
_LATEST_USES = 8
# The circles that span names stand in for a family that is new, so their peaks are those of first runs.
_FIRST_RUNS = 3


@dataclass(slots=True)
class Circle:
    """Shares and means lean to the latest runs."""

    runs: int = 0
    last_end_time: int = 0
    success_share: float = 1.0
    mean_seconds: float = 0.0
    mean_limit_share: float = 0.0  # Of the time limit.
    latest: tuple[Precedent, ...] = ()  # Newest first.
    heaviest: Precedent | None = None

    # How many its latest runs kept busy, newest first. Only for a circle of one name and request.
    busy_cpus: tuple[float, ...] = ()
    busy_gpus: tuple[float, ...] = ()

    peaks: PeakWindow | None = None
    peak_epoch: int = 0

    @property
    def precedents(self) -> tuple[Precedent, ...]:
        if self.heaviest is None or self.heaviest in self.latest:
            return self.latest
        return (*self.latest, self.heaviest)

    def add(self, run: Run, precedent: Precedent, end_time: int, now: float, averaged_runs: int) -> None:
        self.runs += 1
        # Old history that arrives late only takes its share of the whole.
        is_late = end_time < self.last_end_time <= now
        weight = 1 / (self.runs if is_late else min(self.runs, averaged_runs))
        failed, seconds = run.state in FAILED_STATES, precedent.elapsed_seconds
        self.success_share += weight * ((not failed) - self.success_share)
        if seconds is not None:
            self.mean_seconds += weight * (seconds - self.mean_seconds)
            if run.time_limit_seconds:
                self.mean_limit_share += weight * (seconds / run.time_limit_seconds - self.mean_limit_share)
        if is_late:
            return
        self.last_end_time = end_time
        # A run with no peak explains little, so it displaces none that has one.
        if run.peak_memory_bytes or failed or not (self.latest and self.latest[0].peak_memory_bytes):
            self.latest = (precedent, *self.latest[: _LATEST_PRECEDENTS - 1])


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

    @property
    def nearest(self) -> Circle | None:
        return self.like or self.request or self.user


@dataclass(slots=True)
class TrackRecord:
    circles: Recent[Circle] = field(default_factory=lambda: Recent(_MOST_CIRCLES))
    peak_epoch: int = 0  # Peaks of an earlier epoch were measured in another way.
    families: int = 0

    def find(self, kin: Kinship) -> Circles:
        return Circles._make(map(self.circles.entries.get, kin))

    def peaks(self, circle: Circle | None) -> PeakWindow | None:
        return circle.peaks if circle and circle.peak_epoch == self.peak_epoch else None

    def add_run(self, kin: Kinship, run: Run, end_time: int, now: float) -> None:
        precedent = _precedent(run)
        self.families += kin.family not in self.circles.entries
        for key in dict.fromkeys(kin):
            averaged_runs = _AVERAGED_USER_RUNS if key == kin.user else _AVERAGED_RUNS
            self.circles.touch(key, Circle).add(run, precedent, end_time, now, averaged_runs)

    def add_use(self, kin: Kinship, run: Run, end_time: int) -> None:
        """After `add_run`."""
        cpus, gpus = busy_cpus(run), busy_gpus(run)
        for key in {kin.family, kin.shape}:
            circle = self.circles.get(key)
            if circle and circle.last_end_time == end_time:
                if cpus is not None:
                    circle.busy_cpus = (round(cpus, 2), *circle.busy_cpus[: _LATEST_USES - 1])
                if gpus is not None:
                    circle.busy_gpus = (round(gpus, 3), *circle.busy_gpus[: _LATEST_USES - 1])

    def add_peak(
        self, kin: Kinship, run: Run, end_time: int, now: float, need_bytes: int, limit_bytes: int
    ) -> int:
        """Gives the count of peaks that its name and request now have."""
        need, limit = math.log(need_bytes), math.log(limit_bytes)
        shape = self.peaks(self.circles.get(kin.shape))
        earlier = shape.seen if shape else 0
        for key in dict.fromkeys(kin if earlier < _FIRST_RUNS else (kin.family, kin.shape, kin.name)):
            circle = self.circles.touch(key, Circle)
            window = self.peaks(circle)
            if window is None:
                window = circle.peaks = PeakWindow()
                circle.peak_epoch = self.peak_epoch
            else:
                window.rewind(int(now))
            # A user's jobs have little in common but how much of a request they use.
            peak = round(need - limit if key == kin.user else need, 4)
            window.add(end_time, peak, limit)
            if peak >= window.by_size[-1]:
                circle.heaviest = _precedent(run)
        return earlier + 1


def _precedent(run: Run) -> Precedent:
    state = run.state and run.state.value
    return Precedent(run.job_id, run.end_time, state, run.peak_memory_bytes, run.trusted_elapsed_seconds)
