"""The default generator: it deals out users' weeks afresh, and blurs what each job used."""

import numpy as np
import polars as pl

from jobfit.arrays import Floats, Integers
from jobfit.lab.synth.balance import balanced_sample
from jobfit.lab.synth.table import (
    CROWD,
    as_column,
    core_hours,
    floats,
    group_numbers,
    within_limits,
    without_rare_requests,
)
from jobfit.lab.synth.timing import Bursts, Calendar, first_places, placed

# Less than the tolerance for the tails, so that blurring alone can never lose them.
_MOST_BLUR = 0.15
_CROWD_SHARE = 0.05
# What is blurred, and what it must not cross.
_USAGE = {
    "elapsed_seconds": pl.col("time_limit_seconds"),
    "peak_memory_bytes": pl.col("requested_memory_bytes"),
    "cpu_share": pl.lit(1),
    "wait_seconds": pl.lit(np.inf),
}


class BurstGenerator:
    def __init__(self, jobs: pl.DataFrame, calendar: Calendar) -> None:
        self._jobs = jobs = without_rare_requests(within_limits(jobs))
        self._calendar = calendar
        self._bursts = Bursts.of(jobs, calendar)
        kinds = group_numbers(jobs, "name", "cpus", "time_limit_seconds", "requested_memory_bytes")
        self._blurs = {name: _blurs(floats(jobs[name]), kinds) for name in _USAGE}

    def generate(self, count: int, days: range, random: np.random.Generator) -> pl.DataFrame:
        """Each real job is used as often as any other, give or take one, which is what keeps the tails."""
        real, size = self._bursts, self._jobs.height
        rounds, rest = divmod(count, size)
        places = np.append(np.tile(np.arange(size), rounds), balanced_sample(self._jobs, real, rest, random))
        copies = np.arange(count) // size * size  # Keeps the numbers of each round's blocks apart.
        bursts = Bursts(
            real.rows[places], real.offsets[places], real.block[places] + copies, real.burst[places] + copies
        )
        jobs = self._jobs[bursts.rows]
        for name, bound in _USAGE.items():
            values, bounds = floats(jobs[name]), floats(jobs.select(bound).to_series())
            # As far up as down, so that totals hold, and never across the bound.
            reach = np.fmin(values * self._blurs[name][bursts.rows], np.abs(bounds - values))
            jobs = jobs.with_columns(as_column(jobs[name], values + reach * random.uniform(-1, 1, count)))
        times = placed(bursts, core_hours(jobs), self._calendar, days, random)
        return jobs.with_columns(submit_time=times)


def _blurs(values: Floats, kinds: Integers) -> Floats:
    """How far, as a share, each value must move to be lost among those of jobs of its kind.

    A job in a tight crowd hardly moves, so a kind that always uses the same stays predictable.
    """
    kinds = np.where(values > 0, kinds, -1)
    order = np.lexsort((values, kinds))
    logs, kinds = np.log(np.where(values > 0, values, 1))[order], kinds[order]
    firsts = first_places(kinds)
    sizes = np.bincount(firsts)[firsts]
    reach = np.maximum(CROWD, sizes * _CROWD_SHARE).astype(int)
    # Twice the width of the tightest run of so many neighbours: below it, around it or above it.
    widths = np.full(len(values), _MOST_BLUR)
    places = np.arange(len(values))
    for low in (places - reach, places - reach // 2, places):
        fits = (low >= firsts) & (low + reach < firsts + sizes)
        width = logs[(low + reach).clip(0, len(logs) - 1)] - logs[low.clip(0)]
        widths = np.where(fits, np.minimum(widths, 2 * width), widths)
    blurs = np.empty(len(values))
    blurs[order] = widths
    return blurs
