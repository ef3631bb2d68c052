"""A synthetic history of any length, in parts of bounded size, and its default generator."""

import hashlib
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import polars as pl

from jobfit.arrays import Floats, Integers, Mask
from jobfit.errors import JobfitError
from jobfit.lab.synth.table import (
    MIN_CROWD_JOBS,
    Bursts,
    Calendar,
    are_firsts,
    as_column,
    core_hours,
    floats,
    group_numbers,
    run_starts,
    submit_times,
    within_limits,
    without_rare_requests,
)
from jobfit.units import DAY, HOUR

_JOBS_IN_A_PART = 1_000_000
_LAST_TIME = 9_000_000_000  # In the year 2255. Later times have too many digits to be read back.
# Less than the tolerance for the tails, so that noise alone can never lose them.
_MAX_NOISE_SHARE = 0.15
_CROWD_SHARE = 0.05
# What gets noise, and what it must not cross.
_USAGE = {
    "elapsed_seconds": pl.col("time_limit_seconds"),
    "peak_memory_bytes": pl.col("requested_memory_bytes"),
    "cpu_share": pl.lit(1),
    "wait_seconds": pl.lit(np.inf),
}
_MIN_PIECES = 100  # A long burst is cut, so that a small sample is not all one.
# These bound the work.
_MAX_STEPS = 600
_CANDIDATES = 10_000
_LIGHT_SHARE = 0.9
# How much each total matters. The 99th percentile counts most, and is held from both sides.
_COUNT_WEIGHT, _WORK_WEIGHT, _RHYTHM_WEIGHT = 10.0, 5.0, 5.0
_QUANTILE_WEIGHTS = {0.25: 1.0, 0.5: 1.0, 0.75: 1.0, 0.9: 1.0, 0.98: 1.0, 0.988: 4.0, 0.99: 4.0, 0.992: 4.0}


class Generator(Protocol):
    def generate(self, count: int, days: range, random: np.random.Generator) -> pl.DataFrame: ...


@dataclass(frozen=True, slots=True)
class Plan:
    jobs: int
    days: int
    load: float  # As it comes out, since a synthetic history lasts whole days.
    jobs_in_a_part: int


def plan_workload(real_jobs: int, calendar: Calendar, jobs: int, load: float) -> Plan:
    """At a load of 1, jobs arrive as often as the real ones did."""
    usual_days = jobs / real_jobs * calendar.span_seconds / DAY
    if calendar.start_time + usual_days / load * DAY > _LAST_TIME:
        raise JobfitError(
            f"{jobs:,} jobs at a load of {load:g} would go on past the year 2255: ask for fewer, or more load"
        )
    days = max(1, round(usual_days / load))
    # A part is whole rounds of the real jobs, and at least a day.
    rounds = max(_JOBS_IN_A_PART // real_jobs, math.ceil(jobs / (days * real_jobs)))
    return Plan(jobs, days, usual_days / days, rounds * real_jobs)


def private_seed(real: pl.DataFrame, seed: int) -> int:
    """A seed may be known or guessed. Without the history, it must not be enough to undo the shuffles."""
    digest = hashlib.sha256(f"{seed} ".encode() + real["submit_time"].to_numpy().tobytes()).digest()
    return int.from_bytes(digest)


def parts(generator: Generator, plan: Plan, seed: int) -> Iterator[pl.DataFrame]:
    """In order of submission, and still under the real names."""
    random = np.random.default_rng(seed)
    done, last_time = 0, 0
    while done < plan.jobs:
        until = min(plan.jobs, done + plan.jobs_in_a_part)
        days = range(done * plan.days // plan.jobs, until * plan.days // plan.jobs)
        jobs = generator.generate(until - done, days or range(days.start, days.start + 1), random)
        # Parts meet on the wall clock, which may go back just there.
        jobs = jobs.with_columns(pl.col("submit_time").clip(last_time)).sort(
            "submit_time", maintain_order=True
        )
        done, last_time = until, jobs["submit_time"][-1]
        yield jobs


class BurstGenerator:
    """The default: it moves users' weeks to other dates, and adds noise to what each job used."""

    def __init__(self, jobs: pl.DataFrame, calendar: Calendar) -> None:
        self._jobs = jobs = without_rare_requests(within_limits(jobs))
        self._calendar = calendar
        self._bursts = Bursts.of(jobs, calendar)
        kinds = group_numbers(jobs, "name", "cpus", "time_limit_seconds", "requested_memory_bytes")
        self._noise_widths = {name: _noise_widths(floats(jobs[name]), kinds) for name in _USAGE}

    def generate(self, count: int, days: range, random: np.random.Generator) -> pl.DataFrame:
        """Each real job is used as often as any other, give or take one, which is what keeps the tails."""
        real, size = self._bursts, self._jobs.height
        rounds, rest = divmod(count, size)
        indices = np.append(np.tile(np.arange(size), rounds), balanced_sample(self._jobs, real, rest, random))
        copies = np.arange(count) // size * size  # Keeps the numbers of each round's blocks apart.
        bursts = Bursts(
            real.rows[indices],
            real.offsets[indices],
            real.block[indices] + copies,
            real.burst[indices] + copies,
        )
        jobs = self._jobs[bursts.rows]
        for name, bound in _USAGE.items():
            values, bounds = floats(jobs[name]), floats(jobs.select(bound).to_series())
            # As far up as down, so that totals hold, and never across the bound.
            reach = np.fmin(values * self._noise_widths[name][bursts.rows], np.abs(bounds - values))
            jobs = jobs.with_columns(as_column(jobs[name], values + reach * random.uniform(-1, 1, count)))
        times = submit_times(bursts, core_hours(jobs), self._calendar, days, random)
        return jobs.with_columns(submit_time=times)


def _noise_widths(values: Floats, kinds: Integers) -> Floats:
    """How far, as a share, each value must move to be lost among those of jobs of its kind.

    A job in a tight crowd hardly moves, so a kind that always uses the same stays predictable.
    """
    kinds = np.where(values > 0, kinds, -1)
    order = np.lexsort((values, kinds))
    logs, kinds = np.log(np.where(values > 0, values, 1))[order], kinds[order]
    firsts = run_starts(kinds)
    sizes = np.bincount(firsts)[firsts]
    reach = np.maximum(MIN_CROWD_JOBS, sizes * _CROWD_SHARE).astype(int)
    # Twice the width of the tightest run of so many neighbours: below it, around it or above it.
    widths = np.full(len(values), _MAX_NOISE_SHARE)
    indices = np.arange(len(values))
    for low in (indices - reach, indices - reach // 2, indices):
        fits = (low >= firsts) & (low + reach < firsts + sizes)
        width = logs[(low + reach).clip(0, len(logs) - 1)] - logs[low.clip(0)]
        widths = np.where(fits, np.minimum(widths, 2 * width), widths)
    noise_widths = np.empty(len(values))
    noise_widths[order] = widths
    return noise_widths


def balanced_sample(jobs: pl.DataFrame, bursts: Bursts, count: int, random: np.random.Generator) -> Integers:
    """Indices into `bursts`. Whole blocks are drawn, then bursts added or dropped to correct the totals.

    A plain draw would not do: a few bursts hold most of the core-hours and of the tails.
    """
    if not count:
        return np.array([], np.int64)
    piece = bursts.pieces(max(1, count // _MIN_PIECES))
    sizes = np.bincount(piece)
    block_of_piece = bursts.block[are_firsts(piece)]
    order = np.argsort(random.random(bursts.block[-1] + 1)[block_of_piece], kind="stable")
    is_drawn = np.zeros(len(sizes), bool)
    is_drawn[order[np.cumsum(sizes[order]) <= count]] = True

    effects, goals = [], []
    for values, weight in _totals_to_keep(jobs[bursts.rows], bursts.offsets):
        if total := values.sum() * count / jobs.height:
            effects.append(np.bincount(piece, values) / total * weight)
            goals.append(weight)
    is_taken = _rebalanced(is_drawn, np.column_stack(effects), np.array(goals), random)

    # The count is made exact by adding or dropping light jobs.
    work = core_hours(jobs)[bursts.rows]
    priority = random.random(len(piece)) + (work > np.quantile(work, _LIGHT_SHARE))
    return np.sort(np.argsort(np.where(is_taken[piece], -priority, priority))[:count])


def _rebalanced(is_drawn: Mask, effects: Floats, goals: Floats, random: np.random.Generator) -> Mask:
    """Takes or drops one piece at a time: that which brings the sums of `effects` nearest to the goals."""
    is_taken = is_drawn.copy()
    excess = effects[is_taken].sum(axis=0) - goals
    tried = np.concatenate(
        [random.permutation(np.flatnonzero(side))[:_CANDIDATES] for side in (is_taken, ~is_taken)]
    )
    changes = effects[tried] * np.where(is_taken[tried], -1, 1)[:, None]
    squares = (changes**2).sum(axis=1)
    for _ in range(_MAX_STEPS):
        costs = 2 * (changes @ excess) + squares  # How the squared error would change.
        best = costs.argmin()
        if costs[best] >= 0:
            break
        excess += changes[best]
        changes[best] *= -1
        is_taken[tried[best]] ^= True
    return is_taken


def _totals_to_keep(jobs: pl.DataFrame, offsets: Integers) -> list[tuple[Floats, float]]:
    """What each job adds to a total, and how much that total matters."""
    totals = [(np.ones(jobs.height), _COUNT_WEIGHT), (core_hours(jobs), _WORK_WEIGHT)]
    for name in ("cpus", "elapsed_seconds"):
        values = np.nan_to_num(floats(jobs[name]))
        for share, weight in _QUANTILE_WEIGHTS.items():
            edge = np.quantile(values, share, method="higher")
            sides = [values >= edge, values > edge]
            totals += [(side.astype(float), weight) for side in sides if side.mean() > (1 - share) / 2]
    for slots in (offsets % DAY // (2 * HOUR), offsets // DAY % 7):
        for slot in np.unique(slots):
            is_in = slots == slot
            totals.append((is_in.astype(float), _RHYTHM_WEIGHT * is_in.mean()))
    return totals
