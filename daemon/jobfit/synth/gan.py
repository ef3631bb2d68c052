"""The tabular GAN of Ishii, Takahashi, Shimomura and Takizawa, with real scales and bursts added."""

from collections.abc import Callable

import numpy as np
import polars as pl

from jobfit.synth.adversaries import STEPS, Adversaries
from jobfit.synth.detective import Detective
from jobfit.synth.modes import Modes
from jobfit.synth.table import (
    Floats,
    Integers,
    as_column,
    core_hours,
    failing_early,
    floats,
    group_numbers,
    within_limits,
    without_rare_requests,
)
from jobfit.synth.timing import Bursts, Calendar, are_firsts, first_places, placed
from jobfit.units import DAY

_REQUESTS = ("cpus", "time_limit_seconds", "requested_memory_bytes")
_USAGE = ("elapsed_seconds", "peak_memory_bytes", "cpu_share", "wait_seconds")
_TIME_OF_DAY = "time_of_day"
# So many rows are drawn for each that is kept.
_SURPLUS = 1.7
_ROWS_AT_ONCE = 20_000
_MOST_OWNERS = 30


class GanGenerator:
    def __init__(
        self,
        jobs: pl.DataFrame,
        calendar: Calendar,
        seed: int,
        advance: Callable[[int], None] = lambda steps: None,
        steps: int = STEPS,
    ) -> None:
        chance = np.random.default_rng(seed)
        self._jobs = jobs = without_rare_requests(within_limits(jobs))
        self._calendar = calendar
        self._bursts = Bursts.of(jobs, calendar)
        offsets = calendar.offsets(jobs)
        known = [name for name in (*_REQUESTS, *_USAGE) if jobs[name].null_count() < jobs.height]
        numbers = {name: np.log1p(floats(jobs[name])) for name in known} | {_TIME_OF_DAY: offsets % DAY / DAY}
        self._modes = {name: Modes.of(values, chance) for name, values in numbers.items()}
        modes, places = zip(
            *(self._modes[name].encode(numbers[name], chance) for name in numbers), strict=True
        )
        # The day of the week, the state, and whose job it is, with the small users as one.
        self._kinds = [
            offsets % calendar.period_seconds // DAY,
            _commonest(group_numbers(jobs, "state")),
            _commonest(group_numbers(jobs, "user")),
        ]
        sizes = [
            *(each.count for each in self._modes.values()),
            *(int(kind.max()) + 1 for kind in self._kinds),
        ]
        self._adversaries = Adversaries(
            np.column_stack(places),
            np.column_stack([*modes, *self._kinds]),
            sizes,
            _seed(chance),
            steps,
            advance,
        )
        # Adversarial filtering: a classifier learns to tell the two apart, and what fools it best is kept.
        # It is shown real rows that went through the same coding, or it would go by the coding's marks.
        real = self._decoded(np.column_stack(places), np.column_stack([*modes, *self._kinds]))
        real = chance.permutation(real)[:_ROWS_AT_ONCE]
        self._detective = Detective(real, self._drawn(len(real), chance))

    def _decoded(self, places: Floats, choices: Integers) -> Floats:
        numbers = (each.decode(choices[:, at], places[:, at]) for at, each in enumerate(self._modes.values()))
        return np.column_stack([*numbers, choices[:, len(self._modes) :]])

    def _drawn(self, count: int, chance: np.random.Generator) -> Floats:
        return self._decoded(*self._adversaries.sample(count, _seed(chance)))

    def _filtered(self, count: int, chance: np.random.Generator) -> Floats:
        """A row is kept by its odds of being real. Keeping just the best would lose variety."""
        rows = self._drawn(round(count * _SURPLUS), chance)
        return rows[
            np.sort(np.argsort(self._detective.suspicion(rows) - chance.gumbel(size=len(rows)))[:count])
        ]

    def generate(self, count: int, days: range, chance: np.random.Generator) -> pl.DataFrame:
        counts = np.diff([*range(0, count, _ROWS_AT_ONCE), count])
        rows = np.concatenate([self._filtered(int(part), chance) for part in counts])
        numbers = dict(zip(self._modes, rows.T, strict=False))
        day, state, owner = rows[:, len(self._modes) :].T.astype(np.int64)
        jobs = self._jobs[_donors(self._kinds[2], owner, chance)].with_columns(
            self._jobs["state"].gather(_donors(self._kinds[1], state, chance))
        )
        jobs = failing_early(within_limits(self._on_real_scales(jobs, numbers)))
        real_times = self._calendar.offsets(self._jobs) % DAY
        offsets = day * DAY + _of_same_rank(numbers[_TIME_OF_DAY], real_times.astype(float)).astype(np.int64)
        bursts = self._in_bursts(jobs, offsets, chance)
        jobs = jobs[bursts.rows]
        return jobs.with_columns(submit_time=placed(bursts, core_hours(jobs), self._calendar, days, chance))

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
                like = floats(real[name])[real_octaves == octave]
                values[octaves == octave] = _of_same_rank(
                    numbers[name][octaves == octave], like, between=name in _USAGE
                )
            jobs = jobs.with_columns(as_column(real[name], values))
        return jobs

    def _in_bursts(self, jobs: pl.DataFrame, offsets: Integers, chance: np.random.Generator) -> Bursts:
        """A GAN's rows know nothing of each other. A user's, close in the week, take a real burst's gaps."""
        users = group_numbers(jobs, "user")
        rows = np.lexsort((offsets, users))
        real = self._bursts
        order = np.argsort(chance.random(real.burst[-1] + 1)[real.burst], kind="stable")
        lent = np.resize(order, len(rows))
        burst = np.cumsum(are_firsts(real.burst[lent]) | are_firsts(users[rows]) | (lent == order[0])) - 1
        firsts = first_places(burst)
        middles = firsts + np.bincount(burst)[burst] // 2
        return Bursts(
            rows, offsets[rows][middles] + real.offsets[lent] - real.offsets[lent[middles]], burst, burst
        )


def _of_same_rank(values: Floats, real: Floats, between: bool = False) -> Floats:
    """With `between`, a value may fall between two real ones."""
    real, is_known = np.sort(real[~np.isnan(real)]), ~np.isnan(values)
    if not len(real):
        return np.full(len(values), np.nan)
    ranks = (values.argsort().argsort() + 0.5) / max(1, is_known.sum()) * len(real) - 0.5
    return np.where(
        is_known, np.interp(ranks if between else ranks.round(), np.arange(len(real)), real), np.nan
    )


def _seed(chance: np.random.Generator) -> int:
    return int(chance.integers(2**31))


def _commonest(groups: Integers) -> Integers:
    """Numbers from 0 by size, the small groups sharing the last."""
    _, places, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    return np.minimum(np.argsort(-sizes, kind="stable").argsort()[places], _MOST_OWNERS)


def _donors(real_kinds: Integers, kinds: Integers, chance: np.random.Generator) -> Integers:
    """For each kind, a real row of it."""
    sizes = np.bincount(real_kinds)
    return np.argsort(real_kinds, kind="stable")[
        (np.cumsum(sizes) - sizes)[kinds] + chance.integers(sizes[kinds])
    ]
