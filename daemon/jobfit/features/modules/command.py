"""jobfit modules"""

import os
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated
from zoneinfo import ZoneInfo

import polars as pl
import typer

from jobfit.errors import JobfitError
from jobfit.features.modules.cost import cost_by_module
from jobfit.features.modules.queries import KEYS, LoadFilter, first_load_time, loads_by
from jobfit.features.modules.tree import outdated_modules, unused_modules
from jobfit.formats.local_time import zone_named
from jobfit.history.filters import end_flag, start_flag
from jobfit.history.job_list import table_lines
from jobfit.history.options import History
from jobfit.history.selection import open_history
from jobfit.options.common import CsvOption, JsonOption, split_list
from jobfit.options.groups import CommandApp
from jobfit.options.terminal import print_lines, progress_bar, tell
from jobfit.render.export import write_csv, write_json
from jobfit.render.wording import show_time
from jobfit.store.database import Store

app = CommandApp()

_BY = ("module", "name", "path", "user", "job", "host", "cluster")


@dataclass(frozen=True, kw_only=True)
class _Loads(History):
    start: Annotated[str | None, start_flag("From then: 2025-03-01 or now-90days.")] = None
    end: Annotated[str | None, end_flag("Up to then.")] = None
    files: Annotated[
        list[Path] | None,
        typer.Argument(metavar="FILE", help="Logs of module loads, and job histories.", show_default=False),
    ] = None
    columns: None = field(default=None, init=False)
    delimiter: None = field(default=None, init=False)


@app.command()
def modules(
    *,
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
    as_json: JsonOption = False,
    as_csv: CsvOption = False,
    loads: _Loads,
) -> None:
    """Count the users, jobs and loads of each module, in log files or else in the store.

    Who used gcc: -m gcc --by user. In which jobs: -m gcc --by job. What ann used: -u ann. A job: -j 1234.
    """
    if bool(by) + unused + outdated + usage > 1:
        raise JobfitError("choose one of --by, --unused, --outdated and --usage")
    if as_json and as_csv:
        raise JobfitError("choose one of --json and --csv")
    if (loads.accounts or loads.partitions) and not usage:
        raise JobfitError("-A and -r go with --usage: a load has no account or partition")
    if trees and not (unused or outdated):
        raise JobfitError("--tree goes with --unused or --outdated")
    keys, runs, trees = _keys(by), loads.wanted, trees or _module_path()
    if unused and not trees:
        raise JobfitError("--unused needs the module tree: give --tree FOLDER, or set MODULEPATH")
    wanted = LoadFilter(
        start_time=runs.start_time,
        end_time=runs.end_time,
        modules=split_list(patterns),
        hosts=split_list(hosts),
        users=runs.users,
        job_ids=runs.job_ids,
        clusters=runs.clusters,
        only_asked=only_asked,
    )
    with open_history(loads, with_logs=True) as store, progress_bar("Counting", None):
        if unused:
            _check_loads_reach_back(store, wanted.start_time)
            result = unused_modules(store, wanted, trees)
        elif outdated:
            result = outdated_modules(store, wanted, trees)
        elif usage:
            result = cost_by_module(store, wanted, runs, loads.settings.daemon.cluster)
        else:
            result = loads_by(store, keys, wanted)
        if result.is_empty() and first_load_time(store) is None:
            tell("no module loads are known; install the Lmod hook, or import a log of them")
    if as_json or as_csv:
        (write_json if as_json else write_csv)([result], sys.stdout.buffer)
    else:
        print_lines(module_table_lines(result, zone_named(loads.settings.history.time_zone)))


def _keys(by: str | None) -> list[str]:
    words = [word.lower() for word in split_list(by)] or ["module"]
    if unknown := [word for word in words if word not in _BY and word not in KEYS]:
        raise JobfitError(f"--by {unknown[0]}: there are {', '.join(_BY)}")
    return list(dict.fromkeys("job_id" if word == "job" else word for word in words))


def _module_path() -> list[Path]:
    folders = os.environ.get("MODULEPATH", "").split(":")
    # Unlike Path's own test, this one takes a folder that the user may not enter for none.
    return [Path(folder) for folder in folders if os.path.isdir(folder)]  # noqa: PTH112


def _check_loads_reach_back(store: Store, start_time: int | None) -> None:
    first_time = first_load_time(store)
    if first_time is None:
        raise JobfitError("no module loads are known, so every module would seem unused")
    if start_time is not None and start_time < first_time:
        tell(f"no load is known from before {show_time(first_time)}, which is later than -S")


def module_table_lines(result: pl.DataFrame, zone: ZoneInfo | None) -> Iterator[str]:
    result = result.rename({"name": "module_name"}, strict=False)  # Else it is headed as a job's name.
    columns = [name for name in result.columns if name not in ("first_time", "profile_share")]
    if "profile" in columns:
        share = (pl.col("profile_share") * 100).round().cast(pl.Int64)
        result = result.with_columns(
            profile=pl.format("{} ({}%)", "profile", share), core_hours=pl.col("core_hours").round(1)
        )
    return table_lines([result], columns, zone)
