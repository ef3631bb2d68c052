"""jobfit phases"""

import json
from dataclasses import replace
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import polars as pl
import typer

from jobfit.core.records.run import State
from jobfit.errors import JobfitError
from jobfit.features.running.memory_trend import memory_warnings
from jobfit.features.running.options import Samples
from jobfit.features.running.phases import Timeline, timeline_of
from jobfit.features.running.phases_classes import Classifier, machine_speeds, read_labels
from jobfit.features.running.phases_detectors import DETECTORS, best_installed
from jobfit.features.running.phases_report import PhaseReport, draw_timelines
from jobfit.features.running.phases_series import series_of
from jobfit.features.running.phases_similar import has_ended, similar_jobs
from jobfit.features.running.sample_files import sample_rows
from jobfit.features.running.settings import RunningSettings
from jobfit.features.running.tables import WATCHED, stored_usage
from jobfit.features.running.usage import Usage, usage_of_rows
from jobfit.history.viewer import Viewer, checked
from jobfit.options.common import JsonOption, split_list
from jobfit.options.groups import CommandApp
from jobfit.options.outputs import check_outputs
from jobfit.options.server import ServerOption, server_to_ask
from jobfit.options.store import StoreOptions
from jobfit.options.terminal import print_json, print_lines, progress_bar, tell
from jobfit.render.figures import check_figure_path, save_figure
from jobfit.rpc.sealed import ask_daemon
from jobfit.settings import Settings
from jobfit.units import printable
from jobfit.v1.user_pb2 import ExplainRequest, ExplainResponse

app = CommandApp()

_MAX_JOBS_COMPARED = 20  # An array may have thousands.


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
    classes: Annotated[
        Path | None,
        typer.Option(metavar="EXAMPLES.csv", help="Sort the jobs into the classes of these: job,class."),
    ] = None,
    storage: StoreOptions,
    server: ServerOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show the phases of CPU, memory, disk and network use, of the cluster and its groups of jobs.

    With -j, those of single jobs, and the past jobs most like them.
    """
    settings, has_source = storage.settings, bool(samples.files or storage.store)
    if address := server_to_ask(settings, server, settings.daemon.store, has_source=has_source):
        only_a_job = Samples(job_ids=samples.job_ids, clusters=samples.clusters)
        if not samples.job_ids or samples != only_a_job or method or picture or classes:
            raise JobfitError(
                "the daemon shows only the phases of your own jobs: give -j, and at most -M and --json"
            )
        request = ExplainRequest(job_id=samples.job_ids, clusters=split_list(samples.clusters))
        response = ask_daemon(settings, address, "Phases", request, ExplainResponse)
        if as_json:
            print_json(json.loads(response.json))
        else:
            print_lines(list(map(printable, response.lines)))
        return
    check_figure_path(picture)
    check_outputs([picture], [*storage.inputs(), *(samples.files or ()), classes])
    labels = classes and read_labels(classes)
    if samples.files:
        usage = usage_of_rows(sample_rows(samples.files))
    else:
        with storage.open_store() as store:
            usage = stored_usage(store, storage.clusters_or_own(samples.clusters))
    if usage.jobs.is_empty():
        raise JobfitError("there are no samples: run the daemon with running.enabled, or name a file of them")
    detector = str(method or best_installed())
    if method is None and detector == Method.NAIVE:
        tell("using the naive detector; the extra `analysis` brings a better one")

    found = _report(usage, samples, detector, settings)
    if labels:
        found = _with_classes(found, usage, labels)
    if picture:
        save_figure(draw_timelines(found.timelines), picture, "Phases")
    if as_json:
        print_json(found.as_object())
    else:
        print(found.text())


def answer_user(viewer: Viewer, body: bytes) -> ExplainResponse:
    """In the daemon, for a user on another host. No other user's job is looked at."""
    request, settings = ExplainRequest.FromString(body), viewer.settings
    if not checked(list(split_list(request.job_id))):
        raise JobfitError("name a job with -j")
    clusters = checked(list(request.clusters)) or tuple(filter(None, [settings.daemon.cluster]))
    usage = stored_usage(
        viewer.store, () if clusters == ("all",) else clusters, WATCHED.c.user == viewer.scope.user
    )
    found = _report(usage, Samples(job_ids=request.job_id), best_installed(), settings)
    return ExplainResponse(lines=found.text().split("\n"), json=json.dumps(found.as_object()))


def _report(usage: Usage, samples: Samples, detector: str, settings: Settings) -> PhaseReport:
    wanted = usage.jobs.with_row_index("place").filter(samples.is_wanted())
    if wanted.is_empty():
        raise JobfitError("no sampled job matches")
    timelines = _find_timelines(usage, wanted["id"], detector)
    trends = memory_warnings(usage, settings.of(RunningSettings).memory_warning_seconds)
    compared = wanted.head(_MAX_JOBS_COMPARED if samples.job_ids else 0).select("id", "place")
    is_past = has_ended(usage, from_files=bool(samples.files))
    return PhaseReport(
        detector=detector,
        timelines=timelines,
        shows_each_job=bool(samples.job_ids) or len(timelines) == 1,
        memory_warnings=trends.filter(samples.is_wanted()).drop("id"),
        similar={job_id: similar_jobs(usage, place, is_past) for job_id, place in compared.iter_rows()},
    )


def _with_classes(found: PhaseReport, usage: Usage, labels: dict[str, str]) -> PhaseReport:
    # Only whole runs show a machine's speed. A file may give no states.
    state = pl.col("state")
    finished = usage.jobs.filter((state == State.COMPLETED.value) | state.is_null().all())["id"]
    examples = usage.jobs.filter(pl.col("job").is_in(list(labels)))["id"]
    speeds = machine_speeds(list(series_of(usage, finished)))
    classifier = Classifier(list(series_of(usage, examples)), labels, speeds, DETECTORS[found.detector])
    classes = {each.series.id: classifier.classify(each.series) for each in found.timelines}
    return replace(found, classes=classes, speeds=speeds)


def _find_timelines(usage: Usage, job_ids: pl.Series, detector: str) -> list[Timeline]:
    timelines = []
    with progress_bar("Finding phases", len(job_ids)) as advance:
        for series in series_of(usage, job_ids):
            timelines.append(timeline_of(series, DETECTORS[detector]))
            advance(1)
    if not timelines:
        raise JobfitError("phases need two samples of a job's CPU time, and no such job matches")
    return timelines
