"""jobfit import"""

import time
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from functools import cache
from itertools import chain, islice
from typing import Annotated

import polars as pl
import typer

from jobfit.errors import JobfitError
from jobfit.features.modules.importing import LogImporter
from jobfit.formats.reading import Problem
from jobfit.history.files import HistoryReader
from jobfit.history.filters import end_flag, parse_time_flag, start_flag
from jobfit.history.imported import Imported
from jobfit.history.options import Sources
from jobfit.options.common import JsonOption
from jobfit.options.groups import CommandApp
from jobfit.options.terminal import print_json, print_lines
from jobfit.schedulers.interface import LiveImport, scheduler_of
from jobfit.store.runs import add_frames
from jobfit.units import printable

app = CommandApp()

# No zone puts it before the epoch.
_EARLIEST_START = "1970-01-02"


@app.command()
def import_history(
    *,
    slurm: Annotated[
        bool, typer.Option("--slurm", help="Read Slurm's accounting, in windows, from -S on.")
    ] = False,
    htcondor: Annotated[
        bool, typer.Option("--htcondor", help="Read the history of each of htcondor.schedds.")
    ] = False,
    start: Annotated[str | None, start_flag("Without files: 2025-03-01 or now-90days.")] = None,
    end: Annotated[str | None, end_flag("Without files. Default: now.")] = None,
    again: Annotated[
        bool, typer.Option("--again", help="With --slurm: also what an earlier import read.")
    ] = False,
    cluster: Annotated[
        str | None,
        typer.Option(
            "-M", "--cluster", metavar="NAME", help="The cluster of jobs that name none, or to ask Slurm for."
        ),
    ] = None,
    sources: Sources,
    as_json: JsonOption = False,
) -> None:
    """Read Slurm's or HTCondor's history, SWF or Lmod's syslog lines into the store.

    Importing the same jobs again changes nothing, so an import that was stopped can simply be run again.
    """
    settings, cluster = sources.settings, cluster and printable(cluster)
    if slurm + htcondor + bool(sources.files) != 1:
        raise JobfitError(
            "name either history files (- for standard input), or --slurm -S DATE, or --htcondor"
        )
    if sources.files and (start or end or again):
        raise JobfitError("-S, -E and --again go with --slurm; a file is imported whole")
    if slurm and start is None:
        raise JobfitError("--slurm needs a start, such as -S 2025-01-01 or -S now-90days")
    span = _span(_EARLIEST_START if start is None else start, end, settings.history.time_zone)

    doubted: Counter[str] = Counter()
    with ExitStack() as stack:
        # Opened at the first need, so that what cannot be read at all leaves no empty store behind.
        open_store = cache(lambda: stack.enter_context(sources.open_store(create=True)))
        loads = LogImporter(open_store, cluster or "")
        reader = HistoryReader(sources, loads)
        if slurm or htcondor:
            wanted = LiveImport(
                open_store=open_store,
                span=span,
                cluster=cluster,
                again=again,
                on_problem=lambda source, cause: reader.problems.add(Problem(source, None, cause)),
            )
            added = scheduler_of(settings, "slurm" if slurm else "htcondor").import_history(wanted)
            reader.problems.tell_of_the_rest()
        else:
            frames = _of_cluster(reader.frames(), cluster, doubted)
            first = list(islice(frames, 1))
            added = add_frames(open_store(), chain(first, frames))
        imported = Imported(
            store=open_store().name,
            added=added,
            new_loads=loads.new,
            unchanged_loads=loads.unchanged,
            unreadable=reader.problems.count,
            doubted=dict(sorted(doubted.items())),
            notes=reader.notes,
        )
    if as_json:
        print_json(imported.as_object())
    else:
        print_lines(imported.lines())


def _span(start: str, end: str | None, time_zone: str) -> tuple[int, int]:
    start_time = parse_time_flag(start, time_zone)
    end_time = min(parse_time_flag(end or "now", time_zone), int(time.time()))
    if end_time < start_time:
        raise JobfitError(f"-S {start} is after {f'-E {end}' if end else 'now'}")
    return start_time, end_time


def _of_cluster(
    frames: Iterator[pl.DataFrame], cluster: str | None, doubted: Counter[str]
) -> Iterator[pl.DataFrame]:
    """Names the cluster of jobs that name none, and counts the doubted fields on the way."""
    for frame in frames:
        for names, count in frame["doubted"].drop_nulls().value_counts().iter_rows():
            doubted.update(dict.fromkeys(names.split(","), count))
        yield frame.with_columns(pl.col("cluster").replace("", cluster)) if cluster else frame
