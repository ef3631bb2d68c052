"""jobfit import"""

import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import asdict, make_dataclass
from functools import cache
from itertools import chain, islice
from typing import Annotated

import polars as pl
import typer

from jobfit.errors import JobfitError
from jobfit.formats.reading import Problem
from jobfit.history.files import HistoryReader, LogImporter, log_importers
from jobfit.history.filters import end_flag, parse_time_flag, start_flag
from jobfit.history.options import Sources
from jobfit.options.common import JsonOption
from jobfit.options.groups import CommandApp, OptionGroup
from jobfit.options.terminal import print_json, print_lines
from jobfit.registry import capabilities, scheduler_names
from jobfit.render.wording import counted
from jobfit.schedulers.interface import LiveImport, scheduler_of
from jobfit.store.run_writer import Added
from jobfit.store.runs import add_frames
from jobfit.units import printable

app = CommandApp()

_EARLIEST_START = "1970-01-02"  # No zone puts it before the epoch.
_SchedulerFlags = make_dataclass(
    "SchedulerFlags",
    [
        (name, Annotated[bool, typer.Option(f"--{name}", help="Read this scheduler's own records.")], False)
        for name in scheduler_names()
    ],
    bases=(OptionGroup,),
    frozen=True,
    kw_only=True,
)


@app.command()
def import_history(
    *,
    flags: _SchedulerFlags,  # type: ignore[valid-type]
    start: Annotated[str | None, start_flag("Without files: 2025-03-01 or now-90days.")] = None,
    end: Annotated[str | None, end_flag("Without files. Default: now.")] = None,
    again: Annotated[
        bool, typer.Option("--again", help="Without files: also what an earlier import read.")
    ] = False,
    cluster: Annotated[
        str | None,
        typer.Option(
            "-M",
            "--cluster",
            metavar="NAME",
            help="The cluster of jobs that name none, or the one to ask for.",
        ),
    ] = None,
    sources: Sources,
    as_json: JsonOption = False,
) -> None:
    """Read history files, logs or the scheduler's own records into the store.

    Importing the same jobs again changes nothing, so an import that was stopped can simply be run again.
    """
    settings, cluster = sources.settings, cluster and printable(cluster)
    asked = [name for name in scheduler_names() if getattr(flags, name)]
    choices = " or ".join(f"--{name}" for name in scheduler_names())
    if len(asked) + bool(sources.files) != 1:
        raise JobfitError(f"name either history files (- for standard input), or {choices}")
    if sources.files and (start or end or again):
        raise JobfitError(f"-S, -E and --again go with {choices}; a file is imported whole")
    needs_start = {folder.rpartition(".")[2] for folder, each in capabilities() if each.import_needs_start}
    if needs_start.intersection(asked) and start is None:
        raise JobfitError(f"--{asked[0]} needs a start, such as -S 2025-01-01 or -S now-90days")
    span = _span(_EARLIEST_START if start is None else start, end, settings.history.time_zone)

    doubted: Counter[str] = Counter()
    with ExitStack() as stack:
        # Opened at the first need, so that what cannot be read at all leaves no empty store behind.
        open_store = cache(lambda: stack.enter_context(sources.open_store(create=True)))
        logs = log_importers(open_store, cluster or "")
        reader = HistoryReader(sources, logs)
        if asked:
            wanted = LiveImport(
                open_store=open_store,
                span=span,
                cluster=cluster,
                again=again,
                on_problem=lambda source, cause: reader.problems.add(Problem(source, None, cause)),
            )
            added = scheduler_of(settings, asked[0]).import_history(wanted)
            reader.problems.tell_of_the_rest()
        else:
            frames = _of_cluster(reader.frames(), cluster, doubted)
            first = list(islice(frames, 1))
            added = add_frames(open_store(), chain(first, frames))
        store = open_store().name
    if as_json:
        print_json(
            {"store": store, **asdict(added), "unreadable": reader.problems.count}
            | {"doubted": dict(sorted(doubted.items())), "notes": reader.notes}
            | {f"{log.what.replace(' ', '_')}s": {"new": log.new, "unchanged": log.unchanged} for log in logs}
        )
    else:
        print_lines(_lines(store, added, logs, reader.problems.count, doubted))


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


def _lines(
    store: str, added: Added, logs: Sequence[LogImporter], unreadable: int, doubted: Counter[str]
) -> Iterator[str]:
    counts = [
        f"{counted(log.new, f'new {log.what}')}, {log.unchanged:,} already there"
        for log in logs
        if log.new or log.unchanged
    ]
    if added != Added() or not counts:
        jobs = counted(added.new, "new job")
        counts.insert(0, f"{jobs}, {added.updated:,} updated, {added.unchanged:,} already there")
    yield f"{printable(store)}: {'; '.join(counts)}."
    if unreadable:
        yield f"Lines or values that could not be read: {unreadable:,}."
    if doubted:
        fields = ", ".join(f"{name} of {jobs:,}" for name, jobs in sorted(doubted.items()))
        yield f"Doubted, and kept out of learning: {fields}. See `jobfit jobs --doubted`."
