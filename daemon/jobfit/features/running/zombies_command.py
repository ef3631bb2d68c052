"""jobfit zombies"""

import time
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import polars as pl
import typer

from jobfit.arrays import Floats
from jobfit.errors import JobfitError
from jobfit.extras import require
from jobfit.features.running.learning import Learner, Rows, was_zombie, window_features
from jobfit.features.running.options import Samples
from jobfit.features.running.predictor import load_learner
from jobfit.features.running.rule import EXCUSES
from jobfit.features.running.sample_files import sample_rows
from jobfit.features.running.settings import RunningSettings
from jobfit.features.running.suspects import Suspect, assess_file, stored_suspects, wanted_suspects
from jobfit.features.running.tables import last_round_time, stored_usage
from jobfit.features.running.usage import Usage, usage_of_rows
from jobfit.options.common import JsonOption
from jobfit.options.groups import CommandApp
from jobfit.options.outputs import check_outputs
from jobfit.options.store import StoreOptions
from jobfit.options.terminal import print_json, print_lines, tell
from jobfit.render.figures import COLOURS, check_figure_path, new_figure, save_figure
from jobfit.render.table import aligned
from jobfit.render.wording import UNKNOWN, counted
from jobfit.units import HOUR, show_seconds

app = CommandApp()
_HEADINGS = (
    "Job",
    "Group",
    "Elapsed",
    "Quiet",
    "Allowed",
    "QuietCPU",
    "BestCores",
    "SiblingCores",
    "Lost",
    "AtStake",
    "Status",
)
_GPU_HEADINGS = ("Job", "Group", "Elapsed", "Idle", "Allowed", "IdleGPUs", "Lost", "AtStake", "Status")
# t-SNE is slow, so unmarked jobs are drawn at random.
_MAX_JOBS = 1500
_MAX_MARKED_JOBS = 300  # Of each kind.
_MIN_JOBS = 10


@app.command()
def zombies(
    samples: Samples,
    *,
    with_excused: Annotated[
        bool, typer.Option("--all", help="Also list quiet jobs that are no suspects, and why not.")
    ] = False,
    map_path: Annotated[
        Path | None,
        typer.Option("--map", metavar="FILE", help="Draw a map of the jobs: .png, .svg or .html."),
    ] = None,
    storage: StoreOptions,
    as_json: JsonOption = False,
) -> None:
    """List running jobs that hang or leave GPUs idle, with the evidence. It changes no job.

    Each job in a file is judged at its last sample.
    """
    settings = storage.settings.of(RunningSettings)
    check_figure_path(map_path)
    check_outputs([map_path], [*storage.inputs(), *(samples.files or ())])
    if samples.files:
        usage = usage_of_rows(sample_rows(samples.files))
        assessed, suspects, learner = assess_file(usage, settings)
    else:
        clusters = storage.clusters_or_own(samples.clusters)
        with storage.open_store() as store:
            _check_freshness(last_round_time(store, clusters), settings.sample_seconds)
            suspects = stored_suspects(store, clusters)
            learner = load_learner(store, next(iter(clusters), ""))
            if map_path:  # Only the map needs the samples, which are many.
                usage = stored_usage(store, clusters)
                assessed = usage.jobs
    if map_path:
        kinds = kinds_of(assessed.filter(samples.is_wanted()), suspects)
        save_figure(draw_map(map_jobs(usage, kinds, settings.early_seconds)), map_path, "Map of jobs")
    listed = wanted_suspects(list(suspects.values()), samples.is_wanted())
    shown = [suspect for suspect in listed if with_excused or not suspect.excuse]
    if as_json:
        print_json([asdict(suspect) for suspect in shown])
    else:
        print_lines([*suspect_lines(shown, hidden=len(listed) - len(shown)), *learner_line(learner)])


def _check_freshness(last_time: float | None, sample_seconds: float) -> None:
    if last_time is None:
        raise JobfitError(
            "the store has no samples yet; name a file of them, or see `jobfit doctor` for how to take them"
        )
    if (age_seconds := time.time() - last_time) > max(HOUR, 3 * sample_seconds):
        tell(f"the latest samples are {show_seconds(age_seconds)} old; see `jobfit status`")


def suspect_lines(suspects: Sequence[Suspect], hidden: int) -> list[str]:
    lines, totals = [], []
    if idle := [suspect for suspect in suspects if suspect.kind == "idle_gpu"]:
        lines += [*aligned([_GPU_HEADINGS, *map(_gpu_cells, idle)], left=(0, 1, 8)), ""]
    if hung := [suspect for suspect in suspects if suspect.kind == "hung"]:
        lines += [*aligned([_HEADINGS, *map(_cells, hung)], left=(0, 1, 10)), ""]
    if real := [suspect for suspect in idle if not suspect.excuse]:
        lost = sum(suspect.gpu_hours_lost or 0 for suspect in real)
        at_stake = sum(suspect.gpu_hours_at_stake or 0 for suspect in real)
        totals.append(f"{counted(len(real), 'job')} with idle GPUs: {_total(real, lost, at_stake, 'GPU')}")
    if real := [suspect for suspect in hung if not suspect.excuse]:
        lost = sum(suspect.core_hours_lost for suspect in real)
        at_stake = sum(suspect.core_hours_at_stake for suspect in real)
        totals.append(f"{counted(len(real), 'suspect')}: {_total(real, lost, at_stake, 'core')}")
    lines += totals or ["No job is a suspect."]
    if hidden:
        lines.append(f"Quiet but excused: {hidden:,}. --all lists them, with the reasons.")
    return lines


def _total(suspects: Sequence[Suspect], lost: float, at_stake: float, unit: str) -> str:
    until = "their time limits"
    if not all(suspect.time_limit_seconds for suspect in suspects):
        until += ", or a day with none"
    return f"{lost:,.1f} {unit}-hours lost while watched, and {at_stake:,.1f} more at stake (until {until})."


def _gpu_cells(suspect: Suspect) -> tuple[str, ...]:
    times = (suspect.elapsed_seconds, suspect.gpu_idle_seconds, suspect.gpu_allowed_seconds)
    return (
        suspect.job,
        suspect.group or UNKNOWN,
        *(show_seconds(seconds or 0) for seconds in times),
        f"{suspect.idle_gpus:g} of {f'{suspect.gpus:g}' if suspect.gpus else UNKNOWN}",
        f"{suspect.gpu_hours_lost:,.1f}",
        f"{suspect.gpu_hours_at_stake:,.1f}",
        f"excused: {EXCUSES[suspect.excuse]}" if suspect.excuse else suspect.status,
    )


def _cells(suspect: Suspect) -> tuple[str, ...]:
    status = f"predicted from its start; {suspect.status}" if suspect.found_by == "model" else suspect.status
    status = f"spins; {status}" if suspect.spin_seconds else status
    times = (
        suspect.elapsed_seconds,
        suspect.quiet_seconds,
        suspect.allowed_seconds,
        suspect.quiet_cpu_seconds,
    )
    return (
        suspect.job,
        suspect.group or UNKNOWN,
        *(UNKNOWN if seconds is None else show_seconds(seconds) for seconds in times),
        UNKNOWN if suspect.best_cores is None else f"{suspect.best_cores:.2f}",
        f"{suspect.sibling_cores:.2f}" if suspect.siblings else UNKNOWN,
        f"{suspect.core_hours_lost:,.1f}",
        f"{suspect.core_hours_at_stake:,.1f}",
        f"excused: {EXCUSES[suspect.excuse]}" if suspect.excuse else status,
    )


def learner_line(learner: Learner) -> list[str]:
    if learner.model is None:
        return []
    model, rule = (
        "not yet known" if share is None else f"{share:.2f}"
        for share in map(learner.precision, ("model", "rule"))
    )
    in_use = "The model's suspects are listed too." if learner.model_leads else "The rule alone is used."
    return [f"Precision on fresh outcomes: model {model}, rule {rule}. {in_use}"]


def draw_map(jobs: pl.DataFrame, by: str = "their latest samples") -> Any:
    figure = new_figure(8, 6.5)
    axes = figure.subplots()
    styles = {
        None: ("other jobs", "#a0a0a0", "o", 6),
        "zombie": ("timed out or removed after going flat", COLOURS[0], "s", 22),
        "suspect": ("suspects", COLOURS[3], "^", 34),
    }
    for kind, (label, colour, marker, size) in styles.items():
        if (some := jobs.filter(pl.col("kind").eq_missing(kind))).height:
            axes.scatter(
                some["x"],
                some["y"],
                size,
                colour,
                marker=marker,
                linewidths=0,
                label=f"{label} ({some.height:,} drawn)",
            )
    axes.set_title(f"Jobs by {by} (t-SNE): neighbours are alike, and distances mean little", fontsize=10)
    axes.set_axis_off()
    figure.legend(loc="outside lower center", ncols=3)
    return figure


def map_jobs(usage: Usage, kinds: pl.DataFrame, seconds: float) -> pl.DataFrame:
    """`kinds` has the `id` of each job to map, and a `kind` or null. Adds x and y, by its last seconds."""
    shuffled = kinds.sample(fraction=1, shuffle=True, seed=0).sort(
        pl.col("kind").is_null(), maintain_order=True
    )
    rank = pl.int_range(pl.len()).over("kind")
    drawn = shuffled.filter(
        rank < pl.when(pl.col("kind").is_null()).then(_MAX_JOBS).otherwise(_MAX_MARKED_JOBS)
    ).sort("id")
    if drawn.height < _MIN_JOBS:
        raise JobfitError(f"a map needs {_MIN_JOBS} sampled jobs, and there are {drawn.height}")
    rows, _ = window_features(usage.only(drawn["id"]), seconds, from_start=False)
    points = lay_out(standardized(rows))
    return drawn.with_columns(x=points[:, 0], y=points[:, 1])


def standardized(rows: Rows, scaled_by: Rows | None = None) -> Rows:
    """On a log scale, and without the group's code, which is no quantity."""

    def logs(some: Rows) -> Any:
        return np.ma.masked_invalid(np.log(np.abs(some[:, :-1]) + 0.01))

    values, known = logs(rows), logs(rows if scaled_by is None else scaled_by)
    return np.asarray(((values - known.mean(axis=0)) / (known.std(axis=0) + 0.1)).filled(0), np.float32)


def lay_out(rows: Rows) -> Floats:
    tsne = require("sklearn.manifold", "analysis").TSNE
    # A little noise, since jobs that are all alike would leave nothing to scale by.
    apart = rows + np.random.default_rng(0).normal(0, 1e-3, rows.shape)
    return np.asarray(
        tsne(perplexity=min(30, len(rows) / 4), max_iter=500, random_state=0).fit_transform(apart)
    )


def kinds_of(assessed: pl.DataFrame, suspects: dict[int, Suspect]) -> pl.DataFrame:
    """How each job is marked on the map."""
    is_suspect = pl.col("id").is_in([job_id for job_id, suspect in suspects.items() if not suspect.excuse])
    kind = pl.when(was_zombie()).then(pl.lit("zombie")).when(is_suspect).then(pl.lit("suspect"))
    return assessed.select("id", kind=kind)
