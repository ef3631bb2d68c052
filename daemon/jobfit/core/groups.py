"""What similar jobs did: the statistics that every finished run updates at once."""

import math
from dataclasses import dataclass, field
from statistics import median_low
from typing import NamedTuple

from jobfit.core.family import GroupKeys
from jobfit.core.recent import Recent
from jobfit.core.records.decision import Precedent
from jobfit.core.records.request import Request
from jobfit.core.records.run import FAILED_STATES, Run, State
from jobfit.units import GIB, MINUTE

_MAX_GROUPS = 30_000
_MAX_SMALL_GROUPS = 20_000  # Of those kept for energy, and for disk.
_AVERAGED_RUNS = 12
_AVERAGED_USER_RUNS = 100
_KEPT_DISK_PEAKS = 100
_KEPT_ENERGY_RUNS = 3
_LATEST_PRECEDENTS = 4
_LATEST_USES = 8
_MIN_TELLING_SECONDS = 2 * MINUTE  # A shorter run is mostly start-up.
_MIN_TRACKED_DISK_BYTES = 2 * GIB


@dataclass(slots=True)
class JobGroup:
    """Shares and means lean to the latest runs."""

    runs: int = 0
    last_end_time: int = 0
    success_share: float = 1.0
    mean_seconds: float = 0.0
    mean_limit_share: float = 0.0  # Of the time limit.
    latest: tuple[Precedent, ...] = ()  # Newest first.
    heaviest: Precedent | None = None

    # How many its latest runs kept busy, newest first. Only for a group of one name and request.
    busy_cpus: tuple[float, ...] = ()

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
        heaviest_bytes = (self.heaviest and self.heaviest.peak_memory_bytes) or 1
        if (precedent.peak_memory_bytes or 0) >= heaviest_bytes:
            self.heaviest = precedent
        if is_late:
            return
        self.last_end_time = end_time
        # A run with no peak explains little, so it displaces none that has one.
        if run.peak_memory_bytes or failed or not (self.latest and self.latest[0].peak_memory_bytes):
            self.latest = (precedent, *self.latest[: _LATEST_PRECEDENTS - 1])


class SimilarJobs(NamedTuple):
    """A job's groups, where they have any history."""

    family: JobGroup | None
    shape: JobGroup | None
    name: JobGroup | None
    user: JobGroup | None
    request: JobGroup | None

    @property
    def same_name(self) -> JobGroup | None:
        """The narrowest group of the same name."""
        return self.family or self.shape or self.name

    @property
    def nearest(self) -> JobGroup | None:
        return self.same_name or self.request or self.user


@dataclass(slots=True)
class GroupHistory:
    groups: Recent[JobGroup] = field(default_factory=lambda: Recent(_MAX_GROUPS))
    families: int = 0

    def find(self, keys: GroupKeys) -> SimilarJobs:
        return SimilarJobs._make(map(self.groups.entries.get, keys))

    def add_run(self, keys: GroupKeys, run: Run, end_time: int, now: float) -> None:
        precedent = _precedent(run)
        self.families += keys.family not in self.groups.entries
        for key in dict.fromkeys(keys):
            averaged_runs = _AVERAGED_USER_RUNS if key == keys.user else _AVERAGED_RUNS
            self.groups.touch(key, JobGroup).add(run, precedent, end_time, now, averaged_runs)

    def add_use(self, keys: GroupKeys, run: Run, end_time: int) -> None:
        """After `add_run`."""
        cpus = busy_cpus(run)
        for key in {keys.family, keys.shape}:
            group = self.groups.get(key)
            if group and group.last_end_time == end_time and cpus is not None:
                group.busy_cpus = (round(cpus, 2), *group.busy_cpus[: _LATEST_USES - 1])


def _precedent(run: Run) -> Precedent:
    state = run.state and run.state.value
    return Precedent(run.job_id, run.end_time, state, run.peak_memory_bytes, run.trusted_elapsed_seconds)


def busy_cpus(run: Run) -> float | None:
    """On average. Not for several nodes: accounting misses ranks that were not started by srun."""
    cpu_seconds = run.trusted_cpu_seconds
    seconds = _telling_seconds(run)
    return cpu_seconds / seconds if cpu_seconds and seconds and (run.nodes or 1) <= 1 else None


def busy_gpus(run: Run) -> float | None:
    if run.gpu_utilization is None or "gpu_utilization" in run.doubted:
        return None
    return run.gpu_utilization * run.gpus if run.gpus and _telling_seconds(run) else None


def _telling_seconds(run: Run) -> int | None:
    """Its runtime, unless it was cut short or too brief to show its use."""
    seconds = run.trusted_elapsed_seconds
    is_whole = run.state in (State.COMPLETED, State.TIMEOUT, None)
    return seconds if is_whole and seconds and seconds >= _MIN_TELLING_SECONDS else None


@dataclass(slots=True)
class _EnergyGroup:
    """The latest runs, oldest first."""

    joules: tuple[float, ...] = ()
    watts: tuple[float, ...] = ()  # Of those with a known runtime.


def _energy_keys(request: Request, keys: GroupKeys, partition: str | None) -> tuple[str, ...]:
    """Narrowest first. Power is the hardware's more than the user's, so the wider ones span users."""
    place = f"|{partition}|{request.nodes}"
    same_request = keys.request.removeprefix(keys.user)
    return (
        keys.shape + place,
        same_request + place,
        f"{request.cpus}c,{request.gpus}g{place}",
        f"|{partition}",
    )


@dataclass(slots=True)
class EnergyHistory:
    """Only where the site's accounting measures energy. Figures are for one node."""

    groups: Recent[_EnergyGroup] = field(default_factory=lambda: Recent(_MAX_SMALL_GROUPS))

    def add_run(self, request: Request, keys: GroupKeys, run: Run) -> None:
        if not run.trusted_energy_joules:
            return
        joules = run.trusted_energy_joules / (run.nodes or request.nodes)
        seconds = run.trusted_elapsed_seconds
        for key in _energy_keys(request, keys, run.partition or request.partition):
            group = self.groups.touch(key, _EnergyGroup)
            group.joules = (*group.joules[1 - _KEPT_ENERGY_RUNS :], joules)
            if seconds:
                group.watts = (*group.watts[1 - _KEPT_ENERGY_RUNS :], joules / seconds)

    def joules(
        self, request: Request, keys: GroupKeys, partition: str | None, estimate_seconds: int | None
    ) -> float | None:
        """Of several partitions, the first that has any history is assumed."""
        if not self.groups.entries:
            return None
        for name in partition.split(",") if partition else (None,):
            for closeness, key in enumerate(_energy_keys(request, keys, name)):
                if group := self.groups.get(key):
                    return _node_joules(group, estimate_seconds, is_same_name=closeness == 0) * request.nodes
        return None


def _node_joules(group: _EnergyGroup, estimate_seconds: int | None, *, is_same_name: bool) -> float:
    joules = median_low(group.joules)
    if not (group.watts and estimate_seconds):
        return joules
    by_power = median_low(group.watts) * estimate_seconds
    # The two err in different ways. Other jobs' runtimes say little of this one's.
    return math.sqrt(joules * by_power) if is_same_name else by_power


@dataclass(slots=True)
class DiskUse:
    peaks_bytes: list[int] = field(default_factory=list)
    successes: int = 0  # Since the last failure, which may have been for want of disk.


@dataclass(slots=True)
class DiskHistory:
    """Scratch space, where the scheduler allots it."""

    groups: Recent[DiskUse] = field(default_factory=lambda: Recent(_MAX_SMALL_GROUPS))

    def add_run(self, request: Request, keys: GroupKeys, run: Run) -> None:
        if not request.disk_bytes or request.disk_bytes < _MIN_TRACKED_DISK_BYTES:
            return
        use = self.groups.touch(_disk_key(keys, request.disk_bytes), DiskUse)
        if run.peak_disk_bytes:
            use.peaks_bytes = [*use.peaks_bytes[1 - _KEPT_DISK_PEAKS :], run.peak_disk_bytes]
            use.successes += run.state is State.COMPLETED
        # A file that filled the disk may be gone by the time that it is measured.
        if run.state in FAILED_STATES or run.state is State.REQUEUED:
            use.successes = 0

    def find(self, request: Request, keys: GroupKeys) -> DiskUse | None:
        return self.groups.get(_disk_key(keys, request.disk_bytes)) if request.disk_bytes else None


def _disk_key(keys: GroupKeys, asked_bytes: int) -> str:
    """A user who asks for another amount knows of a change."""
    return f"{keys.name}|{asked_bytes // GIB}"
