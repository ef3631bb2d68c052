"""A part of a history that is like the whole, though it is taken in bursts."""

import numpy as np
import polars as pl

from jobfit.arrays import Floats, Integers, Mask
from jobfit.lab.synth.table import core_hours, floats
from jobfit.lab.synth.timing import Bursts, are_firsts
from jobfit.units import DAY, HOUR

_LEAST_PIECES = 100  # A long burst is cut, so that a small sample is not all one.
# These bound the work.
_MOST_STEPS = 600
_CANDIDATES = 10_000
_LIGHT_SHARE = 0.9
# How much each total matters. The 99th percentile counts most, and is held from both sides.
_COUNT_WEIGHT, _WORK_WEIGHT, _RHYTHM_WEIGHT = 10.0, 5.0, 5.0
_QUANTILE_WEIGHTS = {0.25: 1.0, 0.5: 1.0, 0.75: 1.0, 0.9: 1.0, 0.98: 1.0, 0.988: 4.0, 0.99: 4.0, 0.992: 4.0}


def balanced_sample(jobs: pl.DataFrame, bursts: Bursts, count: int, random: np.random.Generator) -> Integers:
    """Places in `bursts`. Whole blocks are drawn, then bursts added or dropped to mend the totals.

    A plain draw would not do: a few bursts hold most of the core-hours and of the tails.
    """
    if not count:
        return np.array([], np.int64)
    piece = bursts.pieces(max(1, count // _LEAST_PIECES))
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
    is_taken = _mended(is_drawn, np.column_stack(effects), np.array(goals), random)

    # The last few are made up, or dropped, among the lighter jobs.
    work = core_hours(jobs)[bursts.rows]
    firmness = random.random(len(piece)) + (work > np.quantile(work, _LIGHT_SHARE))
    return np.sort(np.argsort(np.where(is_taken[piece], -firmness, firmness))[:count])


def _mended(is_drawn: Mask, effects: Floats, goals: Floats, random: np.random.Generator) -> Mask:
    """Takes or drops one piece at a time: that which brings the sums of `effects` nearest to the goals."""
    is_taken = is_drawn.copy()
    excess = effects[is_taken].sum(axis=0) - goals
    tried = np.concatenate(
        [random.permutation(np.flatnonzero(side))[:_CANDIDATES] for side in (is_taken, ~is_taken)]
    )
    changes = effects[tried] * np.where(is_taken[tried], -1, 1)[:, None]
    squares = (changes**2).sum(axis=1)
    for _ in range(_MOST_STEPS):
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
