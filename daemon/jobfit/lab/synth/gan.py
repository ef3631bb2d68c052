"""The tabular GAN of Ishii, Takahashi, Shimomura and Takizawa, with real scales and bursts added."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import polars as pl

from jobfit.arrays import Floats, Integers
from jobfit.lab.synth.adversaries import STEPS, Adversaries
from jobfit.lab.synth.detective import Detective
from jobfit.lab.synth.modes import Modes
from jobfit.lab.synth.table import (
    as_column,
    core_hours,
    failing_early,
    floats,
    group_numbers,
    within_limits,
    without_rare_requests,
)
from jobfit.lab.synth.timing import Bursts, Calendar, are_firsts, first_places, placed
from jobfit.units import DAY

_REQUESTS = ("cpus", "time_limit_seconds", "requested_memory_bytes")
_USAGE = ("elapsed_seconds", "peak_memory_bytes", "cpu_share", "wait_seconds")
_TIME_OF_DAY = "time_of_day"
# So many rows are drawn for each that is kept.
_SURPLUS = 1.7
_ROWS_AT_ONCE = 20_000
_MOST_KINDS = 30


class _Kinds(NamedTuple):
    """A job's fields that are no amounts, each numbered from 0."""

    day: Integers  # Of the week.
    state: Integers
    owner: Integers


class GanGenerator:
    def __init__(
        self,
        jobs: pl.DataFrame,
        calendar: Calendar,
        seed: int,
        advance: Callable[[int], None] = lambda steps: None,
        steps: int = STEPS,
    ) -> None:
        random = np.random.default_rng(seed)
        self._jobs = jobs = without_rare_requests(within_limits(jobs))
        self._calendar = calendar
        self._bursts = Bursts.of(jobs, calendar)
        offsets = calendar.offsets(jobs)
        known = [name for name in (*_REQUESTS, *_USAGE) if jobs[name].null_count() < jobs.height]
        numbers = {name: np.log1p(floats(jobs[name])) for name in known} | {_TIME_OF_DAY: offsets % DAY / DAY}
        self._modes = {name: Modes.of(values, random) for name, values in numbers.items()}
        self._kinds = _Kinds(
            day=offsets % calendar.period_seconds // DAY,
            state=_commonest(group_numbers(jobs, "state")),
            owner=_commonest(group_numbers(jobs, "user")),
        )
        coded = [self._modes[name].encode(values, random) for name, values in numbers.items()]
        places = np.column_stack([place for _, place in coded])
        choices = np.column_stack([*(mode for mode, _ in coded), *self._kinds])
        sizes = [modes.count for modes in self._modes.values()] + [
            int(kind.max()) + 1 for kind in self._kinds
        ]
        self._adversaries = Adversaries(len(numbers), sizes, _seed(random))
        self._adversaries.train(places, choices, steps, advance)
        # Adversarial filtering: a classifier learns to tell the two apart, and what fools it best is kept.
        # It is shown real rows that went through the same coding, or it would go by the coding's marks.
        real = self._decoded(places, choices)
        real = random.permutation(real)[:_ROWS_AT_ONCE]
        self._detective = Detective(real, self._drawn(len(real), random))

    def _decoded(self, places: Floats, choices: Integers) -> Floats:
        numbers = (each.decode(choices[:, at], places[:, at]) for at, each in enumerate(self._modes.values()))
        return np.column_stack([*numbers, choices[:, len(self._modes) :]])

    def _drawn(self, count: int, random: np.random.Generator) -> Floats:
        return self._decoded(*self._adversaries.sample(count, _seed(random)))

    def _filtered(self, count: int, random: np.random.Generator) -> Floats:
        """A row is kept by its odds of being real. Keeping just the best would lose variety."""
        rows = self._drawn(round(count * _SURPLUS), random)
        order = np.argsort(self._detective.suspicion(rows) - random.gumbel(size=len(rows)))
        return rows[np.sort(order[:count])]

    def generate(self, count: int, days: range, random: np.random.Generator) -> pl.DataFrame:
        counts = np.diff([*range(0, count, _ROWS_AT_ONCE), count])
        rows = np.concatenate([self._filtered(int(part), random) for part in counts])
        numbers = dict(zip(self._modes, rows.T, strict=False))
        day, state, owner = rows[:, len(self._modes) :].T.astype(np.int64)
        jobs = self._jobs[_donors(self._kinds.owner, owner, random)].with_columns(
            self._jobs["state"].gather(_donors(self._kinds.state, state, random))
        )
        jobs = failing_early(within_limits(self._on_real_scales(jobs, numbers)))
        real_times = self._calendar.offsets(self._jobs) % DAY
        offsets = day * DAY + _of_same_rank(numbers[_TIME_OF_DAY], real_times.astype(float)).astype(np.int64)
        bursts = self._in_bursts(jobs, offsets, random)
        jobs = jobs[bursts.rows]
        return jobs.with_columns(submit_time=placed(bursts, core_hours(jobs), self._calendar, days, random))

    def _on_real_scales(self, jobs: pl.DataFrame, numbers: dict[str, Floats]) -> pl.DataFrame:
        """Each value becomes the real one of its rank among jobs of about its size, so no tail is lost."""
        real = self._jobs
        if "cpus" in numbers:
            cpus = _of_same_rank(numbers["cpus"], floats(real["cpus"]))
            by_size = real.select("cpus", "nodes", "gpus").sort("cpus", nulls_last=True, maintain_order=True)
            jobs = jobs.with_columns(by_size[np.searchsorted(floats(by_size["cpus"]), cpus)])
        octaves, real_octaves = (np.log2(floats(each["cpus"].fill_null(1))).round() for each in (jobs, real))
        for name in numbers.keys() - {"cpus", _TIME_OF_DAY}:
            values = np.empty(jobs.height)
            for octave in np.unique(octaves):
                is_in, like = octaves == octave, floats(real[name])[real_octaves == octave]
                values[is_in] = _of_same_rank(numbers[name][is_in], like, between=name in _USAGE)
            jobs = jobs.with_columns(as_column(real[name], values))
        return jobs

    def _in_bursts(self, jobs: pl.DataFrame, offsets: Integers, random: np.random.Generator) -> Bursts:
        """A GAN's rows know nothing of each other. A user's, close in the week, take a real burst's gaps."""
        users = group_numbers(jobs, "user")
        rows = np.lexsort((offsets, users))
        real = self._bursts
        order = np.argsort(random.random(real.burst[-1] + 1)[real.burst], kind="stable")
        lent = np.resize(order, len(rows))  # For each row, the real job whose place in a burst it takes.
        burst = np.cumsum(are_firsts(real.burst[lent]) | are_firsts(users[rows]) | (lent == order[0])) - 1
        firsts = first_places(burst)
        middles = firsts + np.bincount(burst)[burst] // 2
        from_middle_seconds = real.offsets[lent] - real.offsets[lent[middles]]
        return Bursts(rows, offsets[rows][middles] + from_middle_seconds, block=burst, burst=burst)


def _of_same_rank(values: Floats, real: Floats, between: bool = False) -> Floats:
    """With `between`, a value may fall between two real ones."""
    real, is_known = np.sort(real[~np.isnan(real)]), ~np.isnan(values)
    if not len(real):
        return np.full(len(values), np.nan)
    ranks = (values.argsort().argsort() + 0.5) / max(1, is_known.sum()) * len(real) - 0.5
    scaled = np.interp(ranks if between else ranks.round(), np.arange(len(real)), real)
    return np.where(is_known, scaled, np.nan)


def _seed(random: np.random.Generator) -> int:
    return int(random.integers(2**31))


def _commonest(groups: Integers) -> Integers:
    """Numbers from 0 by size, the small groups sharing the last."""
    _, places, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    return np.minimum(np.argsort(-sizes, kind="stable").argsort()[places], _MOST_KINDS)


def _donors(real_kinds: Integers, kinds: Integers, random: np.random.Generator) -> Integers:
    """For each kind, a real row of it."""
    sizes = np.bincount(real_kinds)
    rows_by_kind, firsts = np.argsort(real_kinds, kind="stable"), np.cumsum(sizes) - sizes
    return rows_by_kind[firsts[kinds] + random.integers(sizes[kinds])]
