"""jobfit zombies"""

import json
import time
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import polars as pl
import typer

from jobfit.cli.inputs.files import sample_rows
from jobfit.cli.options.common import JsonOption
from jobfit.cli.options.groups import CommandApp
from jobfit.cli.options.samples import Samples
from jobfit.cli.options.store import StoreOptions
from jobfit.cli.outputs import check_outputs
from jobfit.cli.terminal import print_json, print_lines, tell
from jobfit.errors import JobfitError
from jobfit.reports.rendering.figures import check_figure_path, save_figure
from jobfit.reports.zombies import draw_map, learner_line, suspect_lines
from jobfit.running.archive import stored_usage
from jobfit.running.file_usage import usage_of_rows
from jobfit.running.job_map import map_jobs
from jobfit.running.learning import was_zombie
from jobfit.running.predictor import load_learner
from jobfit.running.suspects import Suspect, judge_file
from jobfit.store.database import Store
from jobfit.store.watched import IS_OPEN, WATCHED, find_watched, last_round_time
from jobfit.units import HOUR, show_seconds

app = CommandApp()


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
    """List running jobs that have stopped making progress, with the evidence. It changes no job.

    Each job in a file is judged at its last sample.
    """
    settings = storage.settings.running
    check_figure_path(map_path)
    check_outputs([map_path], [*storage.inputs(), *(samples.files or ())])
    if samples.files:
        usage = usage_of_rows(sample_rows(samples.files))
        judged, suspects, learner = judge_file(usage, settings)
    else:
        clusters = storage.clusters_or_own(samples.clusters)
        with storage.open_store() as store:
            _check_freshness(last_round_time(store, clusters), settings.sample_seconds)
            suspects = _stored_suspects(store, clusters)
            learner = load_learner(store, next(iter(clusters), ""))
            if map_path:  # Only the map needs the samples, which are many.
                usage = stored_usage(store, clusters)
                judged = usage.jobs
    if map_path:
        kinds = _kinds(judged.filter(samples.is_wanted()), suspects)
        save_figure(draw_map(map_jobs(usage, kinds, settings.early_seconds)), map_path, "Map of jobs")
    listed = _filtered(list(suspects.values()), samples.is_wanted())
    shown = [suspect for suspect in listed if with_excused or not suspect.excuse]
    if as_json:
        print_json([asdict(suspect) for suspect in shown])
    else:
        print_lines([*suspect_lines(shown, hidden=len(listed) - len(shown)), *learner_line(learner)])


def _stored_suspects(store: Store, clusters: tuple[str, ...]) -> dict[int, Suspect]:
    quiet = find_watched(store, clusters, IS_OPEN, WATCHED.c.evidence.is_not(None))
    return {job.id: Suspect(**json.loads(job.evidence or "")) for job in quiet}


def _kinds(judged: pl.DataFrame, suspects: dict[int, Suspect]) -> pl.DataFrame:
    """How each job is marked on the map."""
    is_suspect = pl.col("id").is_in([job_id for job_id, suspect in suspects.items() if not suspect.excuse])
    kind = pl.when(was_zombie()).then(pl.lit("zombie")).when(is_suspect).then(pl.lit("suspect"))
    return judged.select("id", kind=kind)


def _filtered(suspects: list[Suspect], is_wanted: pl.Expr) -> list[Suspect]:
    names = ("job", "user", "account", "partition", "group")
    frame = pl.DataFrame(
        {name: [getattr(suspect, name) for suspect in suspects] for name in names},
        dict.fromkeys(names, pl.String),
    )
    wanted = [
        suspect
        for suspect, passes in zip(suspects, frame.select(is_wanted).to_series(), strict=True)
        if passes
    ]
    return sorted(wanted, key=lambda suspect: (-suspect.core_hours_at_stake, -suspect.core_hours_lost))


def _check_freshness(last_time: float | None, sample_seconds: float) -> None:
    if last_time is None:
        raise JobfitError(
            "the store has no samples yet: run the daemon with running.enabled, or name a file of them"
        )
    if (age_seconds := time.time() - last_time) > max(HOUR, 3 * sample_seconds):
        tell(f"the latest samples are {show_seconds(age_seconds)} old; see `jobfit status`")
