"""What each job's own samples say of its progress."""

from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from jobfit.arrays import Floats, Mask
from jobfit.features.running.usage import GAP_INTERVALS, Usage
from jobfit.schedulers.interface import RunningJob
from jobfit.units import KIB, MIB

# A job is still below the first rate: a wrapper that wakes now and then uses that much.
_STILL_CORES = 0.001
# It trickles below this share of its own best rate, if that is also little in itself.
_TRICKLE_SHARE = 0.01
_TRICKLE_CORES = 0.02
_IO_BYTES_PER_SECOND = KIB
# A job's first moments say little of its rate, so it is never taken over less than this share of a window.
_SHORTEST_RATE_SHARE = 1 / 30
_BYTE_COUNTS = ("io_bytes", "disk_bytes", "swap_bytes")
_BUSY_GPU = 0.02
_GROWTH_SHARE = 0.02
_GROWTH_BYTES = 16 * MIB

LEVELS = ("still", "trickle")


def measure_progress(usage: Usage, window_seconds: float) -> pl.DataFrame:
    """The jobs, with these for each level of quiet, in time that was watched:

    LEVEL_seconds, LEVEL_samples and LEVEL_cpu_seconds since it last made progress, and LEVEL_pause_seconds,
    the longest such time that it came back from.
    """
    return pl.concat(_measure(part, window_seconds) for part in usage.parts())


def _measure(usage: Usage, window_seconds: float) -> pl.DataFrame:
    cpu, is_known = usage.filled("cpu_seconds"), ~np.isnan(usage.column("cpu_seconds"))
    gains = usage.changes(cpu)
    suspended = usage.samples["suspended"].to_numpy()
    woke = suspended | (np.roll(suspended, 1) & ~usage.is_first)
    watched = _watched_seconds(usage, is_known & ~woke)
    # A job that worked between two thinned samples may have worked all the way.
    thinned_seconds = usage.changes(watched) * (1 - 1 / usage.rounds)
    known_count = np.cumsum(is_known)
    window = _Window(usage, window_seconds)
    otherwise_busy = _other_signs(usage, window)
    best_cores = usage.highest(cpu / np.maximum(usage.elapsed, _SHORTEST_RATE_SHARE * window_seconds))
    trickle_cores = np.fmax(np.minimum(_TRICKLE_SHARE * best_cores, _TRICKLE_CORES), _STILL_CORES)

    columns: dict[str, NDArray[Any]] = {}
    rates: tuple[float | Floats, ...] = (_STILL_CORES, usage.spread(trickle_cores))
    for level, cores in zip(LEVELS, rates, strict=True):
        # A counter that falls was reset, so the job began again.
        worked = window.outruns(gains, cores) | (gains < 0) | otherwise_busy
        since = usage.latest(worked | woke)[usage.last]
        pauses = np.where(worked, usage.since_previous(worked | woke, watched) - thinned_seconds, 0)
        columns |= {
            f"{level}_seconds": watched[usage.last] - watched[since],
            f"{level}_samples": known_count[usage.last] - known_count[since],
            f"{level}_cpu_seconds": cpu[usage.last] - cpu[since],
            f"{level}_pause_seconds": usage.highest(pauses),
        }
    elapsed = usage.elapsed[usage.last]
    last_known = usage.latest(is_known)[usage.last]
    columns |= {
        "elapsed_seconds": elapsed,
        "cpu_seconds": cpu[usage.last],
        "memory_bytes": usage.filled("memory_bytes")[usage.last],
        "watched_seconds": watched[usage.last] - watched[usage.first],
        "cadence_seconds": usage.cadence_seconds,
        "best_cores": best_cores,
        "is_sampled": elapsed - usage.elapsed[last_known] <= GAP_INTERVALS * usage.interval_seconds,
        "shows_io": ~np.isnan(usage.column("io_bytes")[last_known]),
        "shows_gpu": ~np.isnan(usage.column("gpu_utilization")[last_known]),
        "memory_grows": _memory_grows(usage, window_seconds),
        # CPU time that falls and at once comes back, twice: two runs share its name.
        "zigzags": usage.count((gains < 0) & (np.roll(gains, -1) >= -gains)) >= 2,
    }
    return usage.jobs.with_columns(
        pl.Series(name, values, nan_to_null=True) for name, values in columns.items()
    )


def has_moved(before: RunningJob, now: RunningJob) -> bool:
    """Between two samples a short time apart. If the later one tells nothing, it may have."""
    if now.suspended or now.cpu_seconds is None or before.cpu_seconds is None:
        return True
    seconds = max(0, now.elapsed_seconds - before.elapsed_seconds)
    rates = {"cpu_seconds": _TRICKLE_CORES, "steps": 0} | dict.fromkeys(_BYTE_COUNTS, _IO_BYTES_PER_SECOND)
    return (now.gpu_utilization or 0) > _BUSY_GPU or any(
        abs((getattr(now, name) or 0) - (getattr(before, name) or 0)) > rate * seconds
        for name, rate in rates.items()
    )


def _watched_seconds(usage: Usage, is_seen: Mask) -> Floats:
    """A clock on which a gap lasts one interval: the job may have been suspended throughout."""
    steps = usage.changes(usage.elapsed)
    usual = usage.spread(np.nan_to_num(usage.interval_seconds)) * usage.rounds
    return np.cumsum(np.where(steps > GAP_INTERVALS * usual, usual, steps) * is_seen)


class _Window:
    def __init__(self, usage: Usage, seconds: float) -> None:
        self._usage = usage
        self._seconds = seconds
        self._start = usage.before(seconds)

    def outruns(self, gains: Floats, rate: Floats | float) -> Mask:
        """Samples that gained faster than the rate, both since the last change and over the window.

        The first allows for stale values, and the second for a counter that ticks in whole units.
        """
        since_change = np.minimum(self._usage.since_previous(gains != 0, self._usage.elapsed), self._seconds)
        allowed = rate * self._seconds
        # Capped, so that one absurd value cannot take the precision of every later job's sum.
        total = np.cumsum(np.clip(gains, 0, 2 * allowed))
        return np.asarray((gains > rate * since_change) & (total - total[self._start] > allowed))


def _other_signs(usage: Usage, window: _Window) -> Mask:
    signs = np.zeros(usage.samples.height, np.bool_)
    for name in filter(usage.has, _BYTE_COUNTS):
        signs |= window.outruns(np.abs(usage.changes(usage.filled(name))), _IO_BYTES_PER_SECOND)
    if usage.has("gpu_utilization"):
        signs |= usage.column("gpu_utilization") > _BUSY_GPU
    if usage.has("steps"):
        signs |= usage.changes(usage.filled("steps")) != 0
    return signs


def _memory_grows(usage: Usage, window_seconds: float) -> Mask:
    """In both halves of the window, as when a job loads data over a slow link."""
    memory, now = usage.filled("memory_bytes"), usage.elapsed[usage.last]
    half = np.fmax(window_seconds / 2, usage.cadence_seconds)
    old, middle, new = memory[usage.at(now - 2 * half)], memory[usage.at(now - half)], memory[usage.last]
    return np.asarray(np.minimum(middle - old, new - middle) > np.maximum(_GROWTH_SHARE * old, _GROWTH_BYTES))
