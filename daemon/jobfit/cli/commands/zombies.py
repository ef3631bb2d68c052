"""jobfit zombies"""

import json
import time
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import polars as pl
import typer

from jobfit.cli.common import ConfigOption, JsonOption, StoreOption, command_app, print_json
from jobfit.cli.history_options import (
    AccountOption,
    ClusterOption,
    JobOption,
    PartitionOption,
    UserOption,
    history_settings,
    run_filter,
    tell,
)
from jobfit.cli.sample_options import GroupOption, SamplesArgument, job_filter, read_usage
from jobfit.errors import JobfitError
from jobfit.reports.rendering.figures import check_figure_path, save_figure
from jobfit.reports.zombies import draw_map, learner_line, suspect_lines
from jobfit.running.archive import stored_usage
from jobfit.running.job_map import map_jobs
from jobfit.running.learning import was_zombie
from jobfit.running.outcomes import load_learner
from jobfit.running.suspects import Suspect, judge_file
from jobfit.store.database import Store
from jobfit.store.watched import IS_OPEN, WATCHED, find_watched, last_round_time
from jobfit.units import HOUR, show_seconds

app = command_app()


@app.command()
def zombies(
    files: SamplesArgument = None,
    users: UserOption = None,
    accounts: AccountOption = None,
    partitions: PartitionOption = None,
    jobs: JobOption = None,
    groups: GroupOption = None,
    clusters: ClusterOption = None,
    with_excused: Annotated[
        bool, typer.Option("--all", help="Also list quiet jobs that are no suspects, and why not.")
    ] = False,
    map_path: Annotated[
        Path | None,
        typer.Option("--map", metavar="FILE", help="Draw a map of the jobs: .png, .svg or .html."),
    ] = None,
    config: ConfigOption = None,
    store_location: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """List running jobs that have stopped making progress, with the evidence. It changes no job.

    Each job in a file is judged at its last sample.
    """
    settings = history_settings(config, store_location)
    if map_path:
        check_figure_path(map_path)
    if files:
        usage = read_usage(files)
        judged, suspects, learner = judge_file(usage, settings.running)
    else:
        wanted_clusters = run_filter(settings, clusters=clusters or settings.daemon.cluster).clusters
        with Store.open(settings.daemon.store, create=False) as store:
            _check_freshness(last_round_time(store, wanted_clusters), settings.running.sample_seconds)
            quiet = find_watched(store, wanted_clusters, IS_OPEN, WATCHED.c.evidence.is_not(None))
            suspects = {job.id: Suspect(**json.loads(job.evidence or "")) for job in quiet}
            learner = load_learner(store, next(iter(wanted_clusters), ""))
            if map_path:
                usage = stored_usage(store, wanted_clusters)
                judged = usage.jobs
    is_wanted = job_filter(jobs=jobs, user=users, account=accounts, partition=partitions, group=groups)
    if map_path:
        marked = [job_id for job_id, suspect in suspects.items() if not suspect.excuse]
        kind = (
            pl.when(was_zombie())
            .then(pl.lit("zombie"))
            .when(pl.col("id").is_in(marked))
            .then(pl.lit("suspect"))
        )
        kinds = judged.filter(is_wanted).select("id", kind=kind)
        save_figure(draw_map(map_jobs(usage, kinds, settings.running.early_seconds)), map_path, "Map of jobs")
    listed = _filtered(list(suspects.values()), is_wanted)
    shown = [suspect for suspect in listed if with_excused or not suspect.excuse]
    if as_json:
        print_json([asdict(suspect) for suspect in shown])
        return
    print(*suspect_lines(shown, hidden=len(listed) - len(shown)), *learner_line(learner), sep="\n")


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
