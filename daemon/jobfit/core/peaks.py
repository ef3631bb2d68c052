"""The memory peaks of ever wider groups of similar jobs. Every finished run updates them at once.

Peaks are natural logarithms, so that a margin is a difference.
"""

import math
from bisect import bisect_right, insort
from dataclasses import dataclass, field
from enum import IntEnum

from jobfit.core.family import GroupKeys
from jobfit.core.recent import Recent
from jobfit.core.records.request import Request, Trait

LATEST_PEAKS = 3
_KEPT_PEAKS = 100
_KEPT_SECONDS_SHARE = 0.97  # At each run.
_MAX_GROUPS = 40_000
_MAX_REPEATS = 10_000
_MAX_NAME_LENGTH = 160  # Keys are kept for long, so a user cannot make them large.
_FIRST_RUNS = 3
_MIN_SCRIPT_RUNS = 3  # Fewer say less than all the runs of its name and request.


class Basis(IntEnum):
    """A group. USER, PROGRAM and CLUSTER stand in for a family that is new, so they have only first runs."""

    FAMILY = 0  # The user's jobs of this name, CPUs and memory; and script and arguments, once they have run.
    WIDTH = 1  # Of this name and CPUs.
    NAME = 2
    REQUEST = 3  # Of these CPUs and this memory, under any name.
    USER = 4
    PROGRAM = 5  # Everyone's jobs that load the same modules, or else have this name.
    CLUSTER = 6
    REPEAT = 7  # The user's jobs with this very name, request and arguments.


# Jobs of several sizes have little in common but how much of a request they use, so that is what is kept.
IN_SHARES = tuple(basis in (Basis.NAME, Basis.USER, Basis.PROGRAM, Basis.CLUSTER) for basis in Basis)


@dataclass(slots=True, eq=False)
class PeakWindow:
    """A group's latest peaks."""

    end_times: list[int] = field(default_factory=list)
    by_time: list[float] = field(default_factory=list)
    by_size: list[float] = field(default_factory=list)
    seen: int = 0
    seconds: float = 0.0  # How long its latest runs took in all.
    # The last peak, the highest of the last three, the median, the 90th percentile, and the highest.
    landmarks: tuple[float, ...] = ()
    gaps: tuple[float, ...] = ()  # How far each landmark is from the peaks around it.

    def add(self, peak: float, seconds: int, end_time: int, now: int) -> None:
        """Old history that arrives late takes its place in time, and displaces nothing newer."""
        times, by_time, by_size = self.end_times, self.by_time, self.by_size
        if times and times[-1] > now:  # The clock went back. New peaks must not count as older for ever.
            times[:] = [min(time, now) for time in times]
        place = bisect_right(times, end_time)
        times.insert(place, end_time)
        by_time.insert(place, peak)
        insort(by_size, peak)
        if len(times) > _KEPT_PEAKS:
            del times[0], by_size[bisect_right(by_size, by_time.pop(0)) - 1]
        self.seen += 1
        self.seconds = self.seconds * _KEPT_SECONDS_SHARE + seconds + 1
        count, last, recent, highest = len(times), by_time[-1], max(by_time[-LATEST_PEAKS:]), by_size[-1]
        median, quartile, high = by_size[count // 2], by_size[3 * count // 4], by_size[9 * count // 10]
        self.landmarks = last, recent, median, high, highest
        self.gaps = (
            recent - last,
            min(recent - last, highest - recent),
            min(quartile - median, median - by_size[count // 4]),
            min(high - quartile, highest - high),
            highest - by_size[count - 2],
        )


Windows = list[PeakWindow | None]  # By basis.


@dataclass(slots=True)
class PeakHistory:
    groups: Recent[PeakWindow] = field(default_factory=lambda: Recent(_MAX_GROUPS))
    # Most jobs are never repeated, and must not push the groups out.
    repeats: Recent[PeakWindow] = field(default_factory=lambda: Recent(_MAX_REPEATS))

    def find(self, request: Request, keys: GroupKeys, limit_bytes: int) -> Windows:
        group_keys = _group_keys(request, keys, limit_bytes)
        windows = list(map(self.groups.entries.get, group_keys))
        repeat = self.repeats.entries.get(_repeat_key(request, keys))
        digest = request.script_digest
        script = self.groups.get(group_keys[Basis.FAMILY] + digest) if digest else None
        for closer in (script, repeat if request.arguments_digest else None):
            if closer and closer.seen >= _MIN_SCRIPT_RUNS:
                windows[Basis.FAMILY] = windows[Basis.WIDTH] = closer
        windows.append(repeat)
        return windows

    def has_repeat(self, request: Request, keys: GroupKeys) -> bool:
        return _repeat_key(request, keys) in self.repeats.entries

    def add(
        self,
        request: Request,
        keys: GroupKeys,
        limit_bytes: int,
        need_bytes: int,
        seconds: int,
        end_time: int,
        now: int,
    ) -> int:
        """Gives the count of peaks that its name and request now have."""
        peak, share = round(math.log(need_bytes), 4), round(math.log(need_bytes / limit_bytes), 4)
        group_keys, touch = _group_keys(request, keys, limit_bytes), self.groups.touch
        number = touch(group_keys[Basis.FAMILY], PeakWindow).seen + 1
        wanted = group_keys if number <= _FIRST_RUNS else group_keys[: Basis.USER]
        for key, is_share in zip(wanted, IN_SHARES, strict=False):
            touch(key, PeakWindow).add(share if is_share else peak, seconds, end_time, now)
        if digest := request.script_digest:
            touch(group_keys[Basis.FAMILY] + digest, PeakWindow).add(peak, seconds, end_time, now)
        self.repeats.touch(_repeat_key(request, keys), PeakWindow).add(peak, seconds, end_time, now)
        return number


def _group_keys(request: Request, keys: GroupKeys, limit_bytes: int) -> tuple[str, ...]:
    """By basis. None has the time limit in it, which users change freely."""
    name, user, width = keys.name, keys.user, f"|{request.cpus}c,{request.gpus}g"
    size = f"{width},{limit_bytes}B"
    program = name[len(user) :]
    if request.script_modules and Trait.WORKFLOW not in request.traits:
        program = " " + " ".join(request.script_modules)[:_MAX_NAME_LENGTH]
    return name + size, name + width, name, user + size, user, "*" + program, "*"


def _repeat_key(request: Request, keys: GroupKeys) -> str:
    return f"{keys.family}|{request.name[:_MAX_NAME_LENGTH]}|{request.arguments_digest}"
