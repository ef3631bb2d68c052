"""jobfit phases"""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import polars as pl
import typer

from jobfit.errors import JobfitError
from jobfit.features.running.archive import stored_usage
from jobfit.features.running.detectors import DETECTORS, best_installed
from jobfit.features.running.file_usage import usage_of_rows
from jobfit.features.running.memory_trend import memory_warnings
from jobfit.features.running.options import Samples
from jobfit.features.running.phases import Timeline, series_of, timeline_of
from jobfit.features.running.phases_report import PhaseReport, draw_timelines
from jobfit.features.running.sample_files import sample_rows
from jobfit.features.running.settings import RunningSettings
from jobfit.features.running.usage import Usage
from jobfit.options.common import JsonOption
from jobfit.options.groups import CommandApp
from jobfit.options.outputs import check_outputs
from jobfit.options.store import StoreOptions
from jobfit.options.terminal import print_json, progress_bar, tell
from jobfit.render.figures import check_figure_path, save_figure

app = CommandApp()


class Method(StrEnum):
    CHANGEPOINT = "changepoint"
    SVM = "svm"
    NAIVE = "naive"


@app.command()
def phases(
    samples: Samples,
    *,
    method: Annotated[
        Method | None,
        typer.Option("--detector", help="Default: changepoint, or naive without the extra `analysis`."),
    ] = None,
    picture: Annotated[
        Path | None,
        typer.Option("-o", "--output", metavar="FILE", help="Draw the timeline: .png, .svg or .html."),
    ] = None,
    storage: StoreOptions,
    as_json: JsonOption = False,
) -> None:
    """Show the phases of CPU and memory use that groups of jobs go through or, with -j, single jobs."""
    check_figure_path(picture)
    check_outputs([picture], [*storage.inputs(), *(samples.files or ())])
    if samples.files:
        usage = usage_of_rows(sample_rows(samples.files))
    else:
        with storage.open_store() as store:
            usage = stored_usage(store, storage.clusters_or_own(samples.clusters))
    wanted = usage.jobs.filter(samples.is_wanted())["id"]
    if wanted.is_empty():
        raise JobfitError(
            "no sampled job matches"
            if usage.jobs.height
            else "there are no samples: run the daemon with running.enabled, or name a file of them"
        )
    detector = str(method or best_installed())
    if method is None and detector == Method.NAIVE:
        tell("using the naive detector; the extra `analysis` brings a better one")

    timelines = _find_timelines(usage, wanted, detector)
    trends = memory_warnings(usage, storage.settings.of(RunningSettings).memory_warning_seconds)
    found = PhaseReport(
        detector=detector,
        timelines=timelines,
        shows_each_job=bool(samples.job_ids) or len(timelines) == 1,
        memory_warnings=trends.filter(samples.is_wanted()).drop("id"),
    )
    if picture:
        save_figure(draw_timelines(timelines), picture, "Phases")
    if as_json:
        print_json(found.as_object())
    else:
        print(found.text())


def _find_timelines(usage: Usage, job_ids: pl.Series, detector: str) -> list[Timeline]:
    timelines = []
    with progress_bar("Finding phases", len(job_ids)) as advance:
        for series in series_of(usage, job_ids):
            timelines.append(timeline_of(series, DETECTORS[detector]))
            advance(1)
    if not timelines:
        raise JobfitError("phases need two samples of a job's CPU time, and no such job matches")
    return timelines
