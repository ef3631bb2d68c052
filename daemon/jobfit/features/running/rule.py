"""The zombie rule: a job has made no progress for longer than any pause that it or its siblings survived."""

from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from jobfit.arrays import Floats, Mask
from jobfit.core.records.run import UNFINISHED_STATES, State
from jobfit.features.running import idle_gpus
from jobfit.features.running.sample_files import BUSY_GPU
from jobfit.features.running.settings import RunningSettings
from jobfit.features.running.usage import GAP_INTERVALS, Usage, UsageInParts
from jobfit.schedulers.interface import RunningJob
from jobfit.units import KIB, MIB

# Two updates in a row must have brought nothing, and a third be half due.
_CADENCES = 2.5
# Where values lag, both the last that moved and the latest may be stale.
_STALE_SPANS = 2
_PAUSE_MARGIN = 1.5
_SIBLING_QUANTILE = 0.99
# So many siblings show what pauses are usual, and a job then gets this share of `quiet_seconds`.
_MANY_SIBLINGS = 20
MIN_QUIET_SHARE = 1 / 3
_FEW_SIBLINGS = 3
_MIN_QUIET_SAMPLES = 3
_IDLE_CORES = 0.01
# Frozen jobs are many if there are `min_jobs` and they are over `share` of all. So are all of two or more.
_MAJORITY = {"min_jobs": 4, "share": 1 / 2}
_LARGE_MINORITY = {"min_jobs": 12, "share": 1 / 4}

# Why a quiet job is not a suspect. The first that holds is given.
EXCUSES = {
    "unsampled": "its latest samples have no CPU time",
    "conflicting_samples": "its samples seem to be those of two runs",
    "stalled_sampler": "many jobs froze at once, as when sampling or a file system stalls",
    "unseen_nodes": "it holds nodes on which accounting sees none of its work",
    "unseen_gpu": "it holds a GPU whose use is not reported",
    "memory_grows": "its memory keeps growing",
    "idle_like_siblings": "it never used much CPU, and nor do its siblings",
    "starved": "it is kept waiting for CPUs or memory",
    "usual_gpu_pause": "it or its siblings have left GPUs idle as long, and then used them",
}
LEVELS = ("still", "trickle")
# What is remembered of a job, for itself and its siblings.
_PAUSE_COLUMNS = ("best_cores", *(f"{level}_pause_seconds" for level in (*LEVELS, "gpu")))
PAUSE_SCHEMA = pl.Schema(
    {"id": pl.Int64(), "group": pl.String(), **dict.fromkeys(_PAUSE_COLUMNS, pl.Float64())}
)
IS_RUNNING = pl.col("state").is_null() | pl.col("state").is_in(list(map(str, UNFINISHED_STATES)))
# A job is still below the first rate: a wrapper that wakes now and then uses that much.
_STILL_CORES = 0.001
# It trickles below this share of its own best rate, if that is also little in itself.
_TRICKLE_SHARE = 0.01
_TRICKLE_CORES = 0.02
_IO_BYTES_PER_SECOND = KIB
# A job's first moments say little of its rate, so it is never taken over less than this share of a window.
_MIN_RATE_SHARE = 1 / 30
_BYTE_COUNTS = ("io_bytes", "disk_bytes", "swap_bytes", "network_bytes")
# Where writing is counted apart, a job that only polls can be told by that, whatever its best rate was.
# Starting a program reads a few KiB, and a loop in a shell may do that several times a second.
_POLLING_CORES = 0.05
_POLLING_BYTES_PER_SECOND = 64 * KIB
_SPIN_SHARE = 0.9
_STARVED_SHARE = 0.5
_GROWTH_SHARE = 0.02
_GROWTH_BYTES = 16 * MIB


def assess(
    usage: UsageInParts,
    settings: RunningSettings,
    *,
    past: pl.DataFrame | None = None,
    may_be_stale: bool = False,
) -> pl.DataFrame:
    """Each job at its last sample: its progress, `is_quiet`, the evidence, and an `excuse` or null.

    `past` holds what earlier rounds found, of these jobs and of finished ones. `may_be_stale` is for a
    scheduler whose values are known to lag, however quickly some have moved.
    """
    jobs = measure_progress(usage, settings.quiet_seconds)
    jobs = _with_history(jobs, pl.DataFrame(schema=PAUSE_SCHEMA) if past is None else past)
    jobs = jobs.with_columns(min_seconds=_min_seconds(settings, may_be_stale))
    is_still = _is_quiet("still")

    def at_its_level(suffix: str) -> pl.Expr:
        return pl.when(is_still).then(f"still_{suffix}").otherwise(f"trickle_{suffix}")

    jobs = idle_gpus.judge(jobs, settings)
    return jobs.with_columns(
        quiet_seconds=at_its_level("seconds"),
        quiet_cpu_seconds=at_its_level("cpu_seconds"),
        own_pause_seconds=at_its_level("pause_seconds"),
        sibling_pause_seconds=at_its_level("usual"),
        allowed_seconds=pl.when(is_still)
        .then(_allowed_seconds("still"))
        .otherwise(_allowed_seconds("trickle")),
        is_still=is_still,
        is_quiet=is_still | _is_quiet("trickle"),
    ).with_columns(excuse=pl.when("is_quiet").then(_excuse()))


def is_flagged() -> pl.Expr:
    return pl.col("is_quiet") & pl.col("excuse").is_null()


def was_ever_flagged() -> pl.Expr:
    """As near as its last sample tells: now, or in a pause longer than its siblings are allowed."""
    allowed = pl.max_horizontal("min_seconds", _PAUSE_MARGIN * pl.col("still_usual"))
    return is_flagged() | (pl.col("still_pause_seconds") >= allowed)


def _with_history(jobs: pl.DataFrame, past: pl.DataFrame) -> pl.DataFrame:
    """Adds each job's earlier findings, and its group's `siblings`, `sibling_cores` and LEVEL_usual pause."""
    own_past = jobs.select("id").join(past, "id", "left", maintain_order="left")
    jobs = jobs.with_columns(pl.max_horizontal(name, own_past[name]) for name in _PAUSE_COLUMNS)
    siblings = pl.concat([_as_siblings(jobs), past.join(jobs, "id", "anti")]).drop_nulls(
        ["group", "best_cores"]
    )
    usual_pauses = {
        f"{level}_usual": pl.col(f"{level}_pause_seconds").quantile(_SIBLING_QUANTILE, "higher")
        for level in (*LEVELS, "gpu")
    }
    groups = siblings.group_by("group").agg(
        **usual_pauses, siblings=pl.len() - 1, sibling_cores=pl.col("best_cores").median()
    )
    return jobs.join(groups, "group", "left", maintain_order="left").with_columns(
        pl.col("siblings").fill_null(0)
    )


def _min_seconds(settings: RunningSettings, may_be_stale: bool) -> pl.Expr:
    """The quiet that any job is allowed, even if none ever paused."""
    return pl.max_horizontal(
        pl.when(pl.col("siblings") >= _MANY_SIBLINGS)
        .then(MIN_QUIET_SHARE * settings.quiet_seconds)
        .otherwise(settings.quiet_seconds),
        _CADENCES * pl.col("cadence_seconds").fill_null(settings.stale_seconds),
        _STALE_SPANS * settings.stale_seconds * may_be_stale,
    )


def _as_siblings(jobs: pl.DataFrame) -> pl.DataFrame:
    """A job that completed recovered from its last pause, too."""
    has_completed = pl.col("state") == str(State.COMPLETED)
    pauses = {
        f"{level}_pause_seconds": pl.max_horizontal(
            f"{level}_pause_seconds", pl.when(has_completed).then(f"{level}_seconds")
        )
        for level in LEVELS
    }
    return jobs.with_columns(**pauses).select(PAUSE_SCHEMA.names())


def _allowed_seconds(level: str) -> pl.Expr:
    longest_pause = pl.max_horizontal(f"{level}_pause_seconds", f"{level}_usual")
    return pl.max_horizontal("min_seconds", _PAUSE_MARGIN * longest_pause)


def _is_quiet(level: str) -> pl.Expr:
    is_long = pl.col(f"{level}_seconds") >= _allowed_seconds(level)
    return is_long & (pl.col(f"{level}_samples") >= _MIN_QUIET_SAMPLES)


def _excuse() -> pl.Expr:
    holds = {
        "unsampled": ~pl.col("is_sampled"),
        "conflicting_samples": pl.col("zigzags"),
        "stalled_sampler": _is_stalled(),
        "unseen_nodes": pl.col("nodes_seen").fill_null(1) < pl.col("nodes"),
        "unseen_gpu": (pl.col("gpus") > 0) & ~pl.col("shows_gpu"),
        "memory_grows": pl.col("memory_grows"),
        "idle_like_siblings": (pl.col("siblings") >= _FEW_SIBLINGS)
        & (pl.max_horizontal("best_cores", "sibling_cores") < _IDLE_CORES),
        "starved": pl.col("is_starved"),
    }
    return pl.coalesce(pl.when(holds[name]).then(pl.lit(name)) for name in holds)


def _is_stalled() -> pl.Expr:
    """Hangs are rare, so many at once have a common cause. With no source named, a group may have its own."""
    # From half the time on, since each job's last update before a stall came at another time.
    could_be = (pl.col("watched_seconds") >= pl.col("min_seconds") / 2) & IS_RUNNING
    is_frozen = could_be & (pl.col("still_seconds") >= pl.col("min_seconds") / 2)
    frozen, among = is_frozen.sum(), could_be.sum()

    def are_over(of: pl.Expr, min_jobs: float, share: float) -> pl.Expr:
        return (frozen >= min_jobs) & (frozen > share * of)

    are_all = (frozen > 1) & (frozen == among)
    are_many = are_all | are_over(among, **_MAJORITY) | are_over(among, **_LARGE_MINORITY)
    most_of_its_group = are_over(pl.len(), **_MAJORITY).over("group")
    return are_many | pl.when(pl.col("source").is_null()).then(most_of_its_group).otherwise(
        are_many.over("source")
    )


def measure_progress(usage: UsageInParts, window_seconds: float) -> pl.DataFrame:
    """The jobs, with these for each level of quiet, in time that was watched:

    LEVEL_seconds, LEVEL_samples and LEVEL_cpu_seconds since it last made progress, and LEVEL_pause_seconds,
    the longest such time that it recovered from.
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
    tells_writing = ~np.isnan(usage.column("written_bytes"))
    best_cores = usage.highest(cpu / np.maximum(usage.elapsed, _MIN_RATE_SHARE * window_seconds))
    trickle_cores = np.fmax(np.minimum(_TRICKLE_SHARE * best_cores, _TRICKLE_CORES), _STILL_CORES)

    columns: dict[str, NDArray[Any]] = {}
    spins = usage.column("spin_seconds") >= _SPIN_SHARE * usage.changes(usage.elapsed)
    spins &= usage.column("spin_seconds") > 0
    works = {
        "still": window.outruns(gains, _STILL_CORES) | _moves(usage, window, "io_bytes"),
        "trickle": window.outruns(
            gains * ~spins, np.where(tells_writing, _POLLING_CORES, usage.spread(trickle_cores))
        )
        | _moves(
            usage,
            window,
            "io_bytes",
            np.where(tells_writing, _POLLING_BYTES_PER_SECOND, _IO_BYTES_PER_SECOND),
        ),
    }
    # A counter that falls was reset, so the job began again.
    otherwise_busy = _other_signs(usage, window) | (gains < 0)
    for level in LEVELS:
        worked = works[level] | otherwise_busy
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
    columns |= idle_gpus.measure(usage, watched, woke, window_seconds)
    columns |= {
        "spin_seconds": usage.column("spin_seconds")[usage.last],
        "is_starved": _is_starved(usage, window_seconds) & ~spins[usage.last],
        "elapsed_seconds": elapsed,
        "cpu_seconds": cpu[usage.last],
        "memory_bytes": usage.filled("memory_bytes")[usage.last],
        "watched_seconds": watched[usage.last] - watched[usage.first],
        "cadence_seconds": usage.cadence_seconds,
        "best_cores": best_cores,
        "is_sampled": elapsed - usage.elapsed[last_known] <= GAP_INTERVALS * usage.interval_seconds,
        "shows_io": ~np.isnan(usage.column("io_bytes")[last_known]),
        "shows_gpu": ~np.isnan(usage.column("gpu_utilization")[last_known])
        | (usage.column("idle_gpus")[last_known] > 0),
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
    uses_gpus = (now.gpu_utilization or 0) > BUSY_GPU or (
        now.idle_gpus is not None and now.idle_gpus < now.gpus
    )
    return uses_gpus or any(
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


def _moves(usage: Usage, window: _Window, name: str, rate: Floats | float = _IO_BYTES_PER_SECOND) -> Mask:
    if not usage.has(name):
        return np.zeros(usage.samples.height, np.bool_)
    return window.outruns(np.abs(usage.changes(usage.filled(name))), rate)


def _other_signs(usage: Usage, window: _Window) -> Mask:
    signs = np.zeros(usage.samples.height, np.bool_)
    for name in ("written_bytes", "disk_bytes", "swap_bytes", "network_bytes"):
        signs |= _moves(usage, window, name)
    if usage.has("idle_gpus"):
        signs |= usage.column("idle_gpus") < usage.spread(usage.jobs["gpus"].to_numpy())
    if usage.has("gpu_utilization"):
        signs |= usage.column("gpu_utilization") > BUSY_GPU
    if usage.has("steps"):
        signs |= usage.changes(usage.filled("steps")) != 0
    return signs


def _is_starved(usage: Usage, window_seconds: float) -> Mask:
    """Not of I/O, for which a job that hangs on a dead file system waits too."""
    start = usage.at(usage.elapsed[usage.last] - window_seconds)
    stalls = [usage.filled(f"{resource}_stall_seconds") for resource in ("cpu", "memory")]
    stalled_seconds = np.fmax(*(each[usage.last] - each[start] for each in stalls))
    return np.asarray(stalled_seconds > _STARVED_SHARE * (usage.elapsed[usage.last] - usage.elapsed[start]))


def _memory_grows(usage: Usage, window_seconds: float) -> Mask:
    """In both halves of the window, as when a job loads data over a slow link."""
    memory, now = usage.filled("memory_bytes"), usage.elapsed[usage.last]
    half = np.fmax(window_seconds / 2, usage.cadence_seconds)
    old, middle, new = memory[usage.at(now - 2 * half)], memory[usage.at(now - half)], memory[usage.last]
    return np.asarray(np.minimum(middle - old, new - middle) > np.maximum(_GROWTH_SHARE * old, _GROWTH_BYTES))
