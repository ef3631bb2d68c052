"""The zombie rule: a job has been quiet for longer than it, or its siblings, ever came back from."""

import polars as pl

from jobfit.core.records.run import UNFINISHED_STATES, State
from jobfit.features.running.progress import LEVELS, measure_progress
from jobfit.features.running.settings import RunningSettings
from jobfit.features.running.usage import Usage

# Two updates in a row must have brought nothing, and a third be half due.
_CADENCES = 2.5
# Where values lag, both the last that moved and the latest may be stale.
_STALE_SPANS = 2
_PAUSE_MARGIN = 1.5
_SIBLING_QUANTILE = 0.99
# So many siblings show what pauses are usual, and a job then gets this share of `quiet_seconds`.
_MANY_SIBLINGS = 20
SHORTEST_QUIET_SHARE = 1 / 3
_FEW_SIBLINGS = 3
_FEWEST_QUIET_SAMPLES = 3
_IDLE_CORES = 0.01
# Frozen jobs are many if there are `fewest` and they are over `share` of all. So are all of two or more.
_A_MAJORITY = {"fewest": 4, "share": 1 / 2}
_A_LARGE_MINORITY = {"fewest": 12, "share": 1 / 4}

# Why a quiet job is no suspect. The first that holds is given.
EXCUSES = {
    "unsampled": "its latest samples have no CPU time",
    "conflicting_samples": "its samples seem to be those of two runs",
    "stalled_sampler": "many jobs froze at once, as when sampling or a file system stalls",
    "unseen_nodes": "it holds nodes on which accounting sees none of its work",
    "unseen_gpu": "it holds a GPU whose use is not reported",
    "memory_grows": "its memory keeps growing",
    "idle_like_siblings": "it never used much CPU, and nor do its siblings",
}
# What a job's past tells, of itself and to its siblings.
_PAST_RECORDS = ("best_cores", *(f"{level}_pause_seconds" for level in LEVELS))
PAST_SCHEMA = pl.Schema(
    {"id": pl.Int64(), "group": pl.String(), **dict.fromkeys(_PAST_RECORDS, pl.Float64())}
)
IS_RUNNING = pl.col("state").is_null() | pl.col("state").is_in(list(map(str, UNFINISHED_STATES)))


def judge(
    usage: Usage,
    settings: RunningSettings,
    *,
    past: pl.DataFrame | None = None,
    may_be_stale: bool = False,
) -> pl.DataFrame:
    """Each job at its last sample: its progress, `is_quiet`, the evidence, and an `excuse` or null.

    `past` holds what earlier judgements found, of these jobs and of finished ones. `may_be_stale` is for a
    scheduler whose values are known to lag, however quickly some have moved.
    """
    jobs = measure_progress(usage, settings.quiet_seconds)
    jobs = _with_pasts(jobs, pl.DataFrame(schema=PAST_SCHEMA) if past is None else past)
    jobs = jobs.with_columns(least_seconds=_least_seconds(settings, may_be_stale))
    is_still = _is_quiet("still")

    def at_its_level(suffix: str) -> pl.Expr:
        return pl.when(is_still).then(f"still_{suffix}").otherwise(f"trickle_{suffix}")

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
    allowed = pl.max_horizontal("least_seconds", _PAUSE_MARGIN * pl.col("still_usual"))
    return is_flagged() | (pl.col("still_pause_seconds") >= allowed)


def _with_pasts(jobs: pl.DataFrame, past: pl.DataFrame) -> pl.DataFrame:
    """Adds each job's earlier findings, and its group's `siblings`, `sibling_cores` and LEVEL_usual pause."""
    own_past = jobs.select("id").join(past, "id", "left", maintain_order="left")
    jobs = jobs.with_columns(pl.max_horizontal(name, own_past[name]) for name in _PAST_RECORDS)
    siblings = pl.concat([_as_siblings(jobs), past.join(jobs, "id", "anti")]).drop_nulls(
        ["group", "best_cores"]
    )
    usual_pauses = {
        f"{level}_usual": pl.col(f"{level}_pause_seconds").quantile(_SIBLING_QUANTILE, "higher")
        for level in LEVELS
    }
    groups = siblings.group_by("group").agg(
        **usual_pauses, siblings=pl.len() - 1, sibling_cores=pl.col("best_cores").median()
    )
    return jobs.join(groups, "group", "left", maintain_order="left").with_columns(
        pl.col("siblings").fill_null(0)
    )


def _least_seconds(settings: RunningSettings, may_be_stale: bool) -> pl.Expr:
    """The quiet that any job is allowed, even if none ever paused."""
    return pl.max_horizontal(
        pl.when(pl.col("siblings") >= _MANY_SIBLINGS)
        .then(SHORTEST_QUIET_SHARE * settings.quiet_seconds)
        .otherwise(settings.quiet_seconds),
        _CADENCES * pl.col("cadence_seconds").fill_null(settings.stale_seconds),
        _STALE_SPANS * settings.stale_seconds * may_be_stale,
    )


def _as_siblings(jobs: pl.DataFrame) -> pl.DataFrame:
    """A job that completed came back from its last pause, too."""
    has_completed = pl.col("state") == str(State.COMPLETED)
    pauses = {
        f"{level}_pause_seconds": pl.max_horizontal(
            f"{level}_pause_seconds", pl.when(has_completed).then(f"{level}_seconds")
        )
        for level in LEVELS
    }
    return jobs.with_columns(**pauses).select(PAST_SCHEMA.names())


def _allowed_seconds(level: str) -> pl.Expr:
    longest_pause = pl.max_horizontal(f"{level}_pause_seconds", f"{level}_usual")
    return pl.max_horizontal("least_seconds", _PAUSE_MARGIN * longest_pause)


def _is_quiet(level: str) -> pl.Expr:
    is_long = pl.col(f"{level}_seconds") >= _allowed_seconds(level)
    return is_long & (pl.col(f"{level}_samples") >= _FEWEST_QUIET_SAMPLES)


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
    }
    return pl.coalesce(pl.when(holds[name]).then(pl.lit(name)) for name in EXCUSES)


def _is_stalled() -> pl.Expr:
    """Hangs are rare, so many at once have a common cause. With no source named, a group may have its own."""
    # From half the time on, since each job's last update before a stall came at another moment.
    could_be = (pl.col("watched_seconds") >= pl.col("least_seconds") / 2) & IS_RUNNING
    is_frozen = could_be & (pl.col("still_seconds") >= pl.col("least_seconds") / 2)
    frozen, among = is_frozen.sum(), could_be.sum()

    def are_over(of: pl.Expr, fewest: float, share: float) -> pl.Expr:
        return (frozen >= fewest) & (frozen > share * of)

    are_all = (frozen > 1) & (frozen == among)
    are_many = are_all | are_over(among, **_A_MAJORITY) | are_over(among, **_A_LARGE_MINORITY)
    most_of_its_group = are_over(pl.len(), **_A_MAJORITY).over("group")
    return are_many | pl.when(pl.col("source").is_null()).then(most_of_its_group).otherwise(
        are_many.over("source")
    )
