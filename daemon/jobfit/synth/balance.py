"""A part of a history that is like the whole, though it is taken in bursts."""

import numpy as np
import polars as pl

from jobfit.synth.table import Floats, Integers, core_hours, floats
from jobfit.synth.timing import Bursts, are_firsts
from jobfit.units import DAY, HOUR

_LEAST_PIECES = 100
_MOST_STEPS = 600
_CANDIDATES = 10_000
_QUANTILE_WEIGHTS = {0.25: 1.0, 0.5: 1.0, 0.75: 1.0, 0.9: 1.0, 0.98: 1.0, 0.988: 4.0, 0.99: 4.0, 0.992: 4.0}


def balanced_sample(jobs: pl.DataFrame, bursts: Bursts, count: int, chance: np.random.Generator) -> Integers:
    """Places in `bursts`. Whole blocks are drawn, then bursts added or dropped to mend the totals.

    A plain draw would not do: a few bursts hold most of the core-hours and of the tails.
    """
    if not count:
        return np.array([], np.int64)
    piece = bursts.pieces(max(1, count // _LEAST_PIECES))
    sizes = np.bincount(piece)
    columns, goals = [], []
    for values, weight in _totals_to_keep(jobs[bursts.rows], bursts.offsets):
        if total := values.sum() * count / jobs.height:
            columns.append(np.bincount(piece, values) / total * weight)
            goals.append(weight)
    effects = np.column_stack(columns)

    order = np.argsort(chance.random(bursts.block[-1] + 1)[bursts.block[are_firsts(piece)]], kind="stable")
    is_taken = np.zeros(len(sizes), bool)
    is_taken[order[np.cumsum(sizes[order]) <= count]] = True
    excess = effects[is_taken].sum(axis=0) - goals
    tried = np.concatenate(
        [chance.permutation(np.flatnonzero(side))[:_CANDIDATES] for side in (is_taken, ~is_taken)]
    )
    changes = effects[tried] * np.where(is_taken[tried], -1, 1)[:, None]
    squares = (changes**2).sum(axis=1)
    for _ in range(_MOST_STEPS):
        costs = 2 * (changes @ excess) + squares
        if costs[best := costs.argmin()] >= 0:
            break
        excess += changes[best]
        changes[best] *= -1
        is_taken[tried[best]] ^= True

    # The last few are made up, or dropped, among the lighter jobs.
    is_light = core_hours(jobs)[bursts.rows] <= np.quantile(core_hours(jobs), 0.9)
    doubt = chance.random(len(piece)) + ~is_light
    return np.sort(np.argsort(np.where(is_taken[piece], -doubt, doubt))[:count])


def _totals_to_keep(jobs: pl.DataFrame, offsets: Integers) -> list[tuple[Floats, float]]:
    """What each job adds to a total, and how much that total matters."""
    totals = [(np.ones(jobs.height), 10.0), (core_hours(jobs), 5.0)]
    for name in ("cpus", "elapsed_seconds"):
        values = np.nan_to_num(floats(jobs[name]))
        for share, weight in _QUANTILE_WEIGHTS.items():
            edge = np.quantile(values, share, method="higher")
            sides = [values >= edge, values > edge]
            totals += [(side.astype(float), weight) for side in sides if side.mean() > (1 - share) / 2]
    for slots in (offsets % DAY // (2 * HOUR), offsets // DAY % 7):
        totals += [((slots == slot).astype(float), 5 * (slots == slot).mean()) for slot in np.unique(slots)]
    return totals
