"""When jobs arrive: a history's bursts, and where in a synthetic history they are put."""

from dataclasses import dataclass
from datetime import tzinfo
from typing import Self

import numpy as np
import polars as pl

from jobfit.arrays import Floats, Integers, Mask
from jobfit.formats.local_time import WEEK, instants, wall_seconds
from jobfit.lab.synth.table import group_numbers
from jobfit.units import DAY, MINUTE

_BURST_GAP_SECONDS = 30 * MINUTE
# A longer silence is a hole in the records, not part of the load.
_LONGEST_SILENCE_SECONDS = 8 * WEEK
_SHIFT_SECONDS = 10 * MINUTE
_GAP_NOISE = 0.4
_GOLDEN = (5**0.5 - 1) / 2


@dataclass(frozen=True, slots=True)
class Calendar:
    """Times are held as seconds on the wall clock since `start_time`, so rhythms survive daylight saving."""

    start_time: int
    span_seconds: int
    zone: tzinfo | None

    @classmethod
    def of(cls, jobs: pl.DataFrame, zone: tzinfo | None) -> Self:
        times = jobs["submit_time"].to_numpy()
        span_seconds = int(np.diff(times).clip(max=_LONGEST_SILENCE_SECONDS).sum())
        return cls(int(times[0]), max(DAY, span_seconds), zone)

    @property
    def period_seconds(self) -> int:
        return WEEK if self.span_seconds >= WEEK else DAY

    @property
    def _start_wall(self) -> int:
        return int(wall_seconds(np.array([self.start_time]), self.zone)[0])

    def offsets(self, jobs: pl.DataFrame) -> Integers:
        return wall_seconds(jobs["submit_time"].to_numpy(), self.zone) - self._start_wall

    def times(self, offsets: Integers) -> Integers:
        return np.maximum(self.start_time, instants(offsets + self._start_wall, self.zone))


@dataclass(frozen=True, slots=True)
class Bursts:
    """Jobs in order of user and time. A block is one user's week, and moves as one."""

    rows: Integers  # Of the table.
    offsets: Integers
    block: Integers
    burst: Integers

    @classmethod
    def of(cls, jobs: pl.DataFrame, calendar: Calendar) -> Self:
        users, offsets = group_numbers(jobs, "user"), calendar.offsets(jobs)
        rows = np.lexsort((offsets, users))
        users, offsets = users[rows], offsets[rows]
        starts_block = are_firsts(users) | are_firsts(offsets // calendar.period_seconds)
        starts_burst = starts_block | (np.diff(offsets, prepend=0) > _BURST_GAP_SECONDS)
        return cls(rows, offsets, np.cumsum(starts_block) - 1, np.cumsum(starts_burst) - 1)

    def pieces(self, most_jobs: int) -> Integers:
        """A number for each burst, or for each part of a long one."""
        places = np.arange(len(self.rows)) - first_places(self.burst)
        pieces: Integers = np.cumsum(places % most_jobs == 0) - 1
        return pieces


def are_firsts(numbers: Integers) -> Mask:
    return np.append(True, numbers[1:] != numbers[:-1])


def first_places(numbers: Integers) -> Integers:
    """For each place, where its run of equal numbers begins."""
    return np.maximum.accumulate(np.arange(len(numbers)) * are_firsts(numbers))


def placed(
    bursts: Bursts, work: Floats, calendar: Calendar, days: range, random: np.random.Generator
) -> Integers:
    """Submit times within these days. Each block moves by whole weeks, and each burst by some minutes."""
    burst, block = (np.cumsum(are_firsts(numbers)) - 1 for numbers in (bursts.burst, bursts.block))
    gaps = np.diff(bursts.offsets, prepend=0).clip(0, _BURST_GAP_SECONDS)
    drift = np.cumsum(gaps * random.uniform(-_GAP_NOISE, _GAP_NOISE, len(gaps)))
    shifts = random.normal(0, _SHIFT_SECONDS, burst[-1] + 1)[burst]
    offsets = bursts.offsets + (drift - drift[first_places(burst)] + shifts).round().astype(np.int64)

    # Steps of the golden ratio keep the heavy blocks apart. Left to chance they would pile up, as real
    # users' work does not: people hold back while the queue is long.
    heaviness = np.bincount(block, work + 1) * random.lognormal(0, 0.5, block[-1] + 1)
    shares = (random.random() + _GOLDEN * heaviness.argsort().argsort()) % 1
    first, span, period = days.start * DAY, len(days) * DAY, calendar.period_seconds
    middles = np.bincount(block, offsets) / np.bincount(block)
    moves = ((first + shares * span - middles) / period).round().astype(np.int64) * period
    return calendar.times(first + (offsets + moves[block] - first) % span)
