"""jobfit phases"""

from dataclasses import asdict
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from jobfit.cli.common import ConfigOption, JsonOption, StoreOption, command_app, print_json
from jobfit.cli.history_options import (
    AccountOption,
    ClusterOption,
    JobOption,
    PartitionOption,
    UserOption,
    history_settings,
    progress_bar,
    run_filter,
    tell,
)
from jobfit.cli.sample_options import GroupOption, SamplesArgument, job_filter, read_usage
from jobfit.errors import JobfitError
from jobfit.reports.phases import draw_timelines, group_lines, job_lines, job_result
from jobfit.reports.rendering.figures import check_figure_path, save_figure
from jobfit.running.archive import stored_usage
from jobfit.running.detectors import DETECTORS, best_installed
from jobfit.running.memory_trend import describe_warning, memory_warnings
from jobfit.running.phases import Timeline, markov_model, series_of, timeline_of
from jobfit.store.database import Store
from jobfit.units import printable

app = command_app()


class Method(StrEnum):
    CHANGEPOINT = "changepoint"
    SVM = "svm"
    NAIVE = "naive"


@app.command()
def phases(
    files: SamplesArgument = None,
    users: UserOption = None,
    accounts: AccountOption = None,
    partitions: PartitionOption = None,
    jobs: JobOption = None,
    groups: GroupOption = None,
    clusters: ClusterOption = None,
    method: Annotated[
        Method | None,
        typer.Option("--detector", help="Default: changepoint, or naive without the extra `analysis`."),
    ] = None,
    picture: Annotated[
        Path | None,
        typer.Option("-o", "--output", metavar="FILE", help="Draw the timeline: .png, .svg or .html."),
    ] = None,
    config: ConfigOption = None,
    store_location: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show the phases of CPU and memory use that groups of jobs go through or, with -j, single jobs."""
    settings = history_settings(config, store_location)
    if picture:
        check_figure_path(picture)
    if files:
        usage = read_usage(files)
    else:
        with Store.open(settings.daemon.store, create=False) as store:
            usage = stored_usage(
                store, run_filter(settings, clusters=clusters or settings.daemon.cluster).clusters
            )
    is_wanted = job_filter(jobs=jobs, user=users, account=accounts, partition=partitions, group=groups)
    wanted = usage.jobs.filter(is_wanted)["id"]
    if wanted.is_empty():
        raise JobfitError("no sampled job matches" if usage.jobs.height else "there are no samples")
    detector = str(method or best_installed())
    if method is None and detector == Method.NAIVE:
        tell("using the naive detector; the extra `analysis` brings a better one")
    timelines: list[Timeline] = []
    with progress_bar("Finding phases", len(wanted)) as advance:
        for series in series_of(usage, wanted):
            timelines.append(timeline_of(series, DETECTORS[detector]))
            advance(1)
    if not timelines:
        raise JobfitError("phases need two samples of a job's CPU time, and no such job matches")
    if picture:
        save_figure(draw_timelines(timelines), picture, "Phases")
    by_group: dict[str | None, list[Timeline]] = {}
    for timeline in timelines:
        by_group.setdefault(timeline.series.group, []).append(timeline)
    largest_first = sorted(by_group.items(), key=lambda item: -len(item[1]))
    models = [(group, len(members), markov_model(members)) for group, members in largest_first]
    singly = timelines if jobs or len(timelines) == 1 else []
    trends = memory_warnings(usage, settings.running.memory_warning_seconds)
    warnings = trends.filter(is_wanted).drop("id").to_dicts()
    if as_json:
        print_json(
            {
                "detector": detector,
                "jobs": list(map(job_result, singly)),
                "groups": [
                    {"group": group, "jobs": count, "phases": list(map(asdict, model))}
                    for group, count, model in models
                ],
                "memory_warnings": warnings,
            }
        )
        return
    parts = [
        *map(job_lines, singly),
        *(group_lines(*model) for model in models if model[1] > 1 or not singly),
    ]
    parts += [[printable(describe_warning(warning)) for warning in warnings]] if warnings else []
    print("\n\n".join("\n".join(lines) for lines in parts))
