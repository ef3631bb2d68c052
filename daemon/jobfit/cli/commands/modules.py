"""jobfit modules: who loads which modules, which nobody does, and what their jobs cost."""

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import polars as pl
import typer

from jobfit.cli import history_options as history
from jobfit.cli.common import ConfigOption, JsonOption, StoreOption, command_app
from jobfit.errors import JobfitError
from jobfit.formats.local_time import zone_named
from jobfit.module_usage import tree
from jobfit.module_usage.cost import cost_by_module
from jobfit.module_usage.importing import LogImporter
from jobfit.reports.explanation import show_time
from jobfit.reports.module_table import module_table_lines
from jobfit.reports.rendering import export
from jobfit.settings import Settings
from jobfit.store.database import Store
from jobfit.store.module_queries import KEYS, LoadFilter, count_loads, first_load_time, module_pattern
from jobfit.store.runs import add_frames

app = command_app()

_BY = ("module", "name", "path", "user", "job", "host", "cluster")


@app.command()
def modules(
    files: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="[FILE]...", help="Logs of module loads, and job histories.", show_default=False
        ),
    ] = None,
    store: StoreOption = None,
    by: Annotated[
        str | None,
        typer.Option("--by", metavar="LIST", help=f"A row for each: {', '.join(_BY)}. Default: module."),
    ] = None,
    unused: Annotated[
        bool, typer.Option("--unused", help="Modulefiles that nobody loaded since -S.")
    ] = False,
    outdated: Annotated[bool, typer.Option("--outdated", help="Who still loads an old version.")] = False,
    usage: Annotated[
        bool, typer.Option("--usage", help="Core-hours, efficiency and profile of each module's jobs.")
    ] = False,
    trees: Annotated[
        list[Path] | None,
        typer.Option("--tree", metavar="FOLDER", help="For --unused and --outdated. Default: $MODULEPATH."),
    ] = None,
    patterns: Annotated[
        str | None, typer.Option("-m", "--module", metavar="LIST", help="Only these: gcc, gcc/12* or %mpi%.")
    ] = None,
    hosts: Annotated[
        str | None, typer.Option("-N", "--host", metavar="LIST", help="Only loads on these: login1 or gpu-*.")
    ] = None,
    only_asked: Annotated[
        bool, typer.Option("--asked", help="Leave out what other modules pulled in.")
    ] = False,
    start: Annotated[
        str | None,
        typer.Option("-S", "--starttime", metavar="TIME", help="From then: 2025-03-01 or now-90days."),
    ] = None,
    end: Annotated[str | None, typer.Option("-E", "--endtime", metavar="TIME", help="Up to then.")] = None,
    users: history.UserOption = None,
    job_ids: history.JobOption = None,
    clusters: history.ClusterOption = None,
    accounts: history.AccountOption = None,
    partitions: history.PartitionOption = None,
    as_json: JsonOption = False,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print the result as CSV.")] = False,
    time_zone: history.TimeZoneOption = None,
    config: ConfigOption = None,
) -> None:
    """Count the users, jobs and loads of each module, in log files or else in the store.

    Who used gcc: -m gcc --by user. In which jobs: -m gcc --by job. What ann used: -u ann. A job: -j 1234.
    """
    if bool(by) + unused + outdated + usage > 1:
        raise JobfitError("choose one of --by, --unused, --outdated and --usage")
    if as_json and as_csv:
        raise JobfitError("choose one of --json and --csv")
    if (accounts or partitions) and not usage:
        raise JobfitError("-A and -r go with --usage: a load has no account or partition")
    if trees and not (unused or outdated):
        raise JobfitError("--tree goes with --unused or --outdated")
    keys = _keys(by)
    settings = history.history_settings(config, store, time_zone)
    runs = history.run_filter(
        settings,
        start=start,
        end=end,
        users=users,
        accounts=accounts,
        partitions=partitions,
        jobs=job_ids,
        clusters=clusters,
    )
    wanted = LoadFilter(
        start_time=runs.start_time,
        end_time=runs.end_time,
        modules=history.split_list(patterns),
        hosts=history.split_list(hosts),
        users=runs.users,
        job_ids=runs.job_ids,
        clusters=runs.clusters,
        only_asked=only_asked,
    )
    with _open(files, settings) as source, history.progress_bar("Counting", None):
        if unused:
            result = _unused(source, wanted, trees or _module_path())
        elif outdated:
            result = _outdated(source, wanted, trees or _module_path())
        elif usage:
            result = cost_by_module(source, wanted, runs, settings.daemon.cluster)
        else:
            result = count_loads(source, keys, wanted)
            result = result.sort("users", "loads", *keys, descending=[True, True, *(False for _ in keys)])
            result = result.sort(keys) if len(keys) > 1 else result
        if result.is_empty() and first_load_time(source) is None:
            history.tell("no module loads are known; install the Lmod hook, or import a log of them")
    if as_json or as_csv:
        (export.write_json if as_json else export.write_csv)([result], sys.stdout.buffer)
    else:
        for line in module_table_lines(result, zone_named(settings.history.time_zone)):
            sys.stdout.buffer.write(f"{line}\n".encode(sys.stdout.encoding, "backslashreplace"))


def _keys(by: str | None) -> list[str]:
    words = [word.lower() for word in history.split_list(by)] or ["module"]
    if unknown := [word for word in words if word not in _BY and word not in KEYS]:
        raise JobfitError(f"--by {unknown[0]}: there are {', '.join(_BY)}")
    return list(dict.fromkeys("job_id" if word == "job" else word for word in words))


@contextmanager
def _open(files: Sequence[Path] | None, settings: Settings) -> Iterator[Store]:
    with Store.scratch() if files else Store.open(settings.daemon.store, create=False) as store:
        if files:
            reader = history.FileReader(settings)
            reader.on_module_log = LogImporter(lambda: store, "").read
            add_frames(store, reader.frames(files))
        yield store


def _module_path() -> list[Path]:
    return [
        path for path in map(Path, filter(None, os.environ.get("MODULEPATH", "").split(":"))) if path.is_dir()
    ]


def _unused(store: Store, wanted: LoadFilter, trees: list[Path]) -> pl.DataFrame:
    if not trees:
        raise JobfitError("--unused needs the module tree: give --tree FOLDER, or set MODULEPATH")
    first_time = first_load_time(store)
    if first_time is None:
        raise JobfitError("no module loads are known, so every module would seem unused")
    if wanted.start_time is not None and wanted.start_time < first_time:
        history.tell(f"no load is known from before {show_time(first_time)}, which is later than -S")
    is_wanted = module_pattern([f"{above}{each}" for each in wanted.modules for above in ("", "*/")]).match
    files = [file for file in tree.modulefiles(trees) if is_wanted(file.module)]
    loaded = count_loads(store, ("module", "path"), replace(wanted, start_time=None, modules=()))
    return tree.unused(files, loaded, wanted.start_time)


def _outdated(store: Store, wanted: LoadFilter, trees: list[Path]) -> pl.DataFrame:
    used = count_loads(store, ("name", "version", "user"), wanted)
    known = count_loads(store, ("name", "version"), LoadFilter(clusters=wanted.clusters))
    return tree.outdated(used, known, tree.modulefiles(trees))
