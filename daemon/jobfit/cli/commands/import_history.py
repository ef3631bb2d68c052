"""jobfit import: read history files or a scheduler's own records into the store."""

import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import asdict
from functools import cache, partial
from itertools import chain, islice
from pathlib import Path
from typing import Annotated

import polars as pl
import typer

from jobfit.cli.common import ConfigOption, JsonOption, StoreOption, command_app, print_json
from jobfit.cli.history_options import (
    ColumnsOption,
    DelimiterOption,
    FileReader,
    FilesArgument,
    TimeZoneOption,
    history_settings,
    parse_moment,
    progress_bar,
)
from jobfit.errors import JobfitError
from jobfit.formats.htcondor.classad import Ad, BadAd
from jobfit.formats.htcondor.jobs import describe_ad
from jobfit.formats.reading import Problem
from jobfit.module_usage.importing import LogImporter
from jobfit.settings import Settings
from jobfit.store.database import Store
from jobfit.store.run_writer import Added
from jobfit.store.runs import add_frames
from jobfit.units import printable

app = command_app()


@app.command()
def import_history(
    files: FilesArgument = None,
    store: StoreOption = None,
    slurm: Annotated[
        bool, typer.Option("--slurm", help="Read Slurm's accounting, in windows, from -S on.")
    ] = False,
    htcondor: Annotated[
        bool, typer.Option("--htcondor", help="Read the history of each of htcondor.schedds.")
    ] = False,
    start: Annotated[
        str | None,
        typer.Option("-S", "--starttime", metavar="TIME", help="Without files: 2025-03-01 or now-90days."),
    ] = None,
    end: Annotated[
        str | None, typer.Option("-E", "--endtime", metavar="TIME", help="Without files. Default: now.")
    ] = None,
    again: Annotated[
        bool, typer.Option("--again", help="With --slurm: also what an earlier import read.")
    ] = False,
    cluster: Annotated[
        str | None,
        typer.Option(
            "-M", "--cluster", metavar="NAME", help="The cluster of jobs that name none, or to ask Slurm for."
        ),
    ] = None,
    columns: ColumnsOption = None,
    delimiter: DelimiterOption = None,
    time_zone: TimeZoneOption = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Read Slurm's or HTCondor's history, SWF or Lmod's syslog lines into the store.

    Importing the same jobs again changes nothing, so an import that was stopped can simply be run again.
    """
    settings = history_settings(config, store, time_zone)
    cluster = cluster and printable(cluster)
    if slurm + htcondor + bool(files) != 1:
        raise JobfitError(
            "name either history files (- for standard input), or --slurm -S DATE, or --htcondor"
        )
    if files and (start or end or again):
        raise JobfitError("-S, -E and --again go with --slurm; a file is imported whole")
    reader = FileReader(settings, columns, delimiter)
    doubted: Counter[str] = Counter()
    with ExitStack() as stack:
        open_store = cache(lambda: stack.enter_context(Store.open(settings.daemon.store, create=True)))
        loads = LogImporter(open_store, cluster or "")
        reader.on_module_log = loads.read
        if files:
            name, added = _import_files(files, reader, cluster, doubted, open_store)
        elif htcondor:
            name, added = _import_schedds(start, end, cluster, reader, open_store(), settings)
        else:
            name, added = _import_slurm(start, end, cluster, again, settings)
    if as_json:
        trouble = {
            "unreadable": reader.problems,
            "doubted": dict(sorted(doubted.items())),
            "notes": reader.notes,
        }
        print_json({"store": name, **asdict(added), **trouble, "module_loads": loads.counts()})
        return
    counts = f"{added.new:,} new jobs, {added.updated:,} updated, {added.unchanged:,} already there"
    if loads.new or loads.unchanged:
        of_loads = f"{loads.new:,} new module loads, {loads.unchanged:,} already there"
        counts = of_loads if added == Added() else f"{counts}; {of_loads}"
    print(f"{printable(name)}: {counts}.")
    if reader.problems:
        print(f"Lines or values that could not be read: {reader.problems:,}.")
    if doubted:
        counts = ", ".join(f"{field} of {count:,}" for field, count in sorted(doubted.items()))
        print(f"Doubted, and kept out of learning: {counts}. See `jobfit jobs --doubted`.")


def _import_files(
    files: list[Path],
    reader: FileReader,
    cluster: str | None,
    doubted: Counter[str],
    open_store: Callable[[], Store],
) -> tuple[str, Added]:
    def frames() -> Iterator[pl.DataFrame]:
        for frame in reader.frames(files):
            for names, count in frame["doubted"].drop_nulls().value_counts().iter_rows():
                doubted.update(dict.fromkeys(names.split(","), count))
            yield frame.with_columns(pl.col("cluster").replace("", cluster)) if cluster else frame

    # A file that cannot be read at all leaves no empty store behind.
    rest = frames()
    first = list(islice(rest, 1))
    store = open_store()
    return store.name, add_frames(store, chain(first, rest))


def _span(start: str, end: str | None, settings: Settings) -> tuple[int, int]:
    start_time = parse_moment(start, settings.history.time_zone)
    end_time = min(parse_moment(end or "now", settings.history.time_zone), int(time.time()))
    if end_time < start_time:
        raise JobfitError(f"-S {start} is after {f'-E {end}' if end else 'now'}")
    return start_time, end_time


def _import_schedds(
    start: str | None,
    end: str | None,
    cluster: str | None,
    reader: FileReader,
    store: Store,
    settings: Settings,
) -> tuple[str, Added]:
    from jobfit.history.schedd import import_span
    from jobfit.schedulers.htcondor.schedd import schedds_of

    def report(source: str, ad: Ad, fault: BadAd) -> None:
        reader.on_problem(Problem(source, None, f"{describe_ad(ad)} is skipped: {fault}"))

    span, added = _span(start or "1970-01-02", end, settings), Added()
    schedds = schedds_of(settings.htcondor)
    with progress_bar("Reading the schedds' history", len(schedds)) as advance:
        for schedd in schedds:
            with schedd:
                on_bad_ad = partial(report, f"schedd {schedd.label}")
                added.count(import_span(store, schedd, cluster or settings.daemon.cluster, span, on_bad_ad))
            advance(1)
    return store.name, added


def _import_slurm(
    start: str | None, end: str | None, cluster: str | None, again: bool, settings: Settings
) -> tuple[str, Added]:
    from jobfit.history.backfill import backfill
    from jobfit.schedulers.slurm.accounting import ended_runs
    from jobfit.schedulers.slurm.configuration import Configuration

    if start is None:
        raise JobfitError("--slurm needs a start, such as -S 2025-01-01 or -S now-90days")
    start_time, end_time = _span(start, end, settings)
    named = cluster or Configuration.read(settings.slurm).text("ClusterName")
    read = partial(ended_runs, settings=settings.slurm, cluster=cluster)
    with (
        Store.open(settings.daemon.store, create=True) as store,
        progress_bar("Reading Slurm's accounting", end_time - start_time) as advance,
    ):
        span = (start_time, end_time)
        return store.name, backfill(
            store, read, named, span, settings.history, again=again, on_progress=advance
        )
