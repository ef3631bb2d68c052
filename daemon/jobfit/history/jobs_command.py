"""jobfit jobs"""

import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import asdict, replace
from itertools import chain
from pathlib import Path
from typing import Annotated

import polars as pl
import typer

from jobfit.errors import JobfitError
from jobfit.formats.local_time import zone_named
from jobfit.formats.run_frame import RUN_SCHEMA, frame_of_rows
from jobfit.history import job_list
from jobfit.history.filters import Filters, NameOption, QosOption, parse_states
from jobfit.history.options import Sources
from jobfit.history.selection import open_history
from jobfit.options.common import CsvOption, JsonOption, split_list
from jobfit.options.groups import CommandApp
from jobfit.options.outputs import check_outputs
from jobfit.options.server import ServerOption, server_to_ask
from jobfit.options.terminal import print_lines
from jobfit.render.export import WRITERS, write_csv, write_frames, write_json
from jobfit.settings import Settings
from jobfit.store.runs import RunFilter, find_frames

app = CommandApp()


@app.command()
def jobs(
    *,
    server: ServerOption = None,
    filters: Filters,
    states: Annotated[
        str | None, typer.Option("-s", "--state", metavar="LIST", help="Only these: failed,OOM.")
    ] = None,
    qos: QosOption = None,
    names: NameOption = None,
    doubted: Annotated[bool, typer.Option("--doubted", help="Only jobs with a doubted value.")] = False,
    shown: Annotated[
        str | None,
        typer.Option(
            "-o", "--format", metavar="LIST", help="Columns: JobID,MemEff, or +Account to add one, or all."
        ),
    ] = None,
    as_json: JsonOption = False,
    as_csv: CsvOption = False,
    output: Annotated[
        Path | None, typer.Option("--export", metavar="FILE", help="Write a .csv, .json or .parquet file.")
    ] = None,
    sources: Sources,
) -> None:
    """List the jobs in history files, or else in the store, by submit time.

    In the table, - is unknown, < and > mark a peak that is only a bound, and ? a doubted value.
    """
    if as_json + as_csv + bool(output) > 1:
        raise JobfitError("choose one of --json, --csv and --export")
    if output and output.suffix.lower() not in WRITERS:
        raise JobfitError(f"--export {output}: the name must end in .csv, .json or .parquet")
    if shown and Path(shown).suffix.lower() in WRITERS:
        raise JobfitError(f"-o picks columns, as in sacct; to write a file, use --export {shown}")
    check_outputs([output], sources.inputs())
    is_table = not (as_json or as_csv or output)
    usual_columns = job_list.TABLE_COLUMNS if is_table else job_list.ALL_COLUMNS
    picked = job_list.pick_columns(split_list(shown), usual_columns)
    wanted = replace(
        filters.run_filter(sources.settings),
        states=parse_states(states),
        qos=split_list(qos),
        names=split_list(names),
        only_doubted=doubted,
    )
    with _open_frames(sources, server, wanted) as found:
        # With no jobs there is still a header.
        frames = map(job_list.with_efficiency, chain([next(found, frame_of_rows([]))], found))
        chosen = (frame.select(picked) for frame in frames)
        if is_table:
            print_lines(job_list.table_lines(frames, picked, zone_named(sources.settings.history.time_zone)))
        elif output:
            write_frames(chosen, output)
        else:
            (write_json if as_json else write_csv)(chosen, sys.stdout.buffer)


@contextmanager
def _open_frames(sources: Sources, server: str | None, wanted: RunFilter) -> Iterator[Iterator[pl.DataFrame]]:
    settings, has_source = sources.settings, bool(sources.files or sources.store)
    if address := server_to_ask(settings, server, settings.daemon.store, has_source=has_source):
        yield _own_jobs(settings, address, wanted)
        return
    with open_history(sources) as store, closing(find_frames(store, wanted)) as frames:
        yield frames


def _own_jobs(settings: Settings, address: str, wanted: RunFilter) -> Iterator[pl.DataFrame]:
    # gRPC is slow to load, and a list from a file or a store has no use for it.
    from jobfit.rpc.sealed import ask_daemon
    from jobfit.v1.user_pb2 import JobsRequest, JobsResponse

    response = ask_daemon(settings, address, "Jobs", JobsRequest(**asdict(wanted)), JobsResponse)
    return iter([pl.read_ndjson(response.json_lines, schema=RUN_SCHEMA)] if response.json_lines else [])
