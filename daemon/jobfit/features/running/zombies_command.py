"""jobfit zombies"""

import time
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from jobfit.errors import JobfitError
from jobfit.features.running.archive import stored_usage
from jobfit.features.running.file_usage import usage_of_rows
from jobfit.features.running.job_map import kinds_of, map_jobs
from jobfit.features.running.options import Samples
from jobfit.features.running.predictor import load_learner
from jobfit.features.running.sample_files import sample_rows
from jobfit.features.running.settings import RunningSettings
from jobfit.features.running.suspects import judge_file, stored_suspects, wanted_suspects
from jobfit.features.running.tables import last_round_time
from jobfit.features.running.zombies_report import draw_map, learner_line, suspect_lines
from jobfit.options.common import JsonOption
from jobfit.options.groups import CommandApp
from jobfit.options.outputs import check_outputs
from jobfit.options.store import StoreOptions
from jobfit.options.terminal import print_json, print_lines, tell
from jobfit.render.figures import check_figure_path, save_figure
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
    settings = storage.settings.of(RunningSettings)
    check_figure_path(map_path)
    check_outputs([map_path], [*storage.inputs(), *(samples.files or ())])
    if samples.files:
        usage = usage_of_rows(sample_rows(samples.files))
        judged, suspects, learner = judge_file(usage, settings)
    else:
        clusters = storage.clusters_or_own(samples.clusters)
        with storage.open_store() as store:
            _check_freshness(last_round_time(store, clusters), settings.sample_seconds)
            suspects = stored_suspects(store, clusters)
            learner = load_learner(store, next(iter(clusters), ""))
            if map_path:  # Only the map needs the samples, which are many.
                usage = stored_usage(store, clusters)
                judged = usage.jobs
    if map_path:
        kinds = kinds_of(judged.filter(samples.is_wanted()), suspects)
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
