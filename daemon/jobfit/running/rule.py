"""The zombie rule: a job has been quiet for longer than it, or its siblings, ever came back from."""

import polars as pl

from jobfit.records.run import UNFINISHED_STATES, State
from jobfit.running.progress import LEVELS, measure_progress
from jobfit.running.usage import Usage
from jobfit.settings.running import RunningSettings

# Two updates in a row must have brought nothing, and a third be half due.
_CADENCES = 2.5
_PAUSE_MARGIN = 1.5
_SIBLING_QUANTILE = 0.99
_MANY_SIBLINGS = 20
_FEW_SIBLINGS = 3
_FEWEST_QUIET_SAMPLES = 3
_IDLE_CORES = 0.01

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
PAST_SCHEMA = pl.Schema(
    {
        "id": pl.Int64(),
        "group": pl.String(),
        "best_cores": pl.Float64(),
        **{f"{level}_pause_seconds": pl.Float64() for level in LEVELS},
    }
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
    past = pl.DataFrame(schema=PAST_SCHEMA) if past is None else past
    own_past = jobs.select("id").join(past, "id", "left", maintain_order="left")
    jobs = jobs.with_columns(pl.max_horizontal(name, own_past[name]) for name in PAST_SCHEMA.names()[2:])
    siblings = pl.concat([_as_siblings(jobs), past.join(jobs, "id", "anti")])
    groups = (
        siblings.drop_nulls(["group", "best_cores"])
        .group_by("group")
        .agg(
            *(
                pl.col(f"{level}_pause_seconds").quantile(_SIBLING_QUANTILE, "higher").alias(f"{level}_usual")
                for level in LEVELS
            ),
            siblings=pl.len() - 1,
            sibling_cores=pl.col("best_cores").median(),
        )
    )
    jobs = jobs.join(groups, "group", "left", maintain_order="left")
    jobs = jobs.with_columns(pl.col("siblings").fill_null(0)).with_columns(
        least_seconds=pl.max_horizontal(
            pl.when(pl.col("siblings") >= _MANY_SIBLINGS)
            .then(settings.quiet_seconds / 3)
            .otherwise(settings.quiet_seconds),
            _CADENCES * pl.col("cadence_seconds").fill_null(settings.stale_seconds),
            2 * settings.stale_seconds * may_be_stale,
        )
    )
    is_still = _is_quiet("still")

    def at_its_level(still: pl.Expr, trickle: pl.Expr) -> pl.Expr:
        return pl.when(is_still).then(still).otherwise(trickle)

    evidence = {
        "quiet_seconds": "{}_seconds",
        "quiet_cpu_seconds": "{}_cpu_seconds",
        "own_pause_seconds": "{}_pause_seconds",
        "sibling_pause_seconds": "{}_usual",
    }
    return jobs.with_columns(
        **{
            name: at_its_level(*(pl.col(source.format(level)) for level in LEVELS))
            for name, source in evidence.items()
        },
        allowed_seconds=at_its_level(*map(_allowed_seconds, LEVELS)),
        is_still=is_still,
        is_quiet=is_still | _is_quiet("trickle"),
    ).with_columns(excuse=pl.when("is_quiet").then(_excuse()))


def is_flagged() -> pl.Expr:
    return pl.col("is_quiet") & pl.col("excuse").is_null()


def was_ever_flagged() -> pl.Expr:
    """As near as its last sample tells: now, or in a pause longer than its siblings are allowed."""
    allowed = pl.max_horizontal("least_seconds", _PAUSE_MARGIN * pl.col("still_usual"))
    return is_flagged() | (pl.col("still_pause_seconds") >= allowed)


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
    are_many = (
        ((frozen >= 2) & (frozen == among))
        | ((frozen >= 4) & (frozen > among / 2))
        | ((frozen >= 12) & (frozen > among / 4))
    )
    are_most = (frozen >= 4) & (frozen > pl.len() / 2)
    return are_many | pl.when(pl.col("source").is_null()).then(are_most.over("group")).otherwise(
        are_many.over("source")
    )
