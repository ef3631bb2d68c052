"""jobfit jobs: list jobs with their requests, use and efficiency."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, closing
from dataclasses import asdict, replace
from itertools import chain
from pathlib import Path
from typing import Annotated

import polars as pl
import typer

from jobfit.cli import history_options as history
from jobfit.cli.common import ConfigOption, JsonOption, StoreOption, command_app
from jobfit.cli.remote import ServerOption, server_to_ask
from jobfit.errors import JobfitError
from jobfit.formats.local_time import zone_named
from jobfit.formats.run_frame import RUN_SCHEMA, frame_of_rows
from jobfit.formats.slurm.values import parse_state
from jobfit.records.run import State
from jobfit.reports import job_list
from jobfit.reports.rendering import export
from jobfit.settings import Settings
from jobfit.store.runs import RunFilter, find_frames

app = command_app()


@app.command()
def jobs(
    files: history.FilesArgument = None,
    store: StoreOption = None,
    server: ServerOption = None,
    start: history.StartOption = None,
    end: history.EndOption = None,
    users: history.UserOption = None,
    accounts: history.AccountOption = None,
    partitions: history.PartitionOption = None,
    job_ids: history.JobOption = None,
    clusters: history.ClusterOption = None,
    states: Annotated[
        str | None, typer.Option("-s", "--state", metavar="LIST", help="Only these: failed,OOM.")
    ] = None,
    qos: Annotated[str | None, typer.Option("-q", "--qos", metavar="LIST", help="Only these QOS.")] = None,
    names: Annotated[
        str | None, typer.Option("--name", metavar="LIST", help="Only jobs of these names.")
    ] = None,
    doubted: Annotated[bool, typer.Option("--doubted", help="Only jobs with a doubted value.")] = False,
    shown: Annotated[
        str | None,
        typer.Option(
            "-o", "--format", metavar="LIST", help="Columns: JobID,MemEff, or +Account to add one, or all."
        ),
    ] = None,
    as_json: JsonOption = False,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print the result as CSV.")] = False,
    output: Annotated[
        Path | None, typer.Option("--export", metavar="FILE", help="Write a .csv, .json or .parquet file.")
    ] = None,
    columns: history.ColumnsOption = None,
    delimiter: history.DelimiterOption = None,
    time_zone: history.TimeZoneOption = None,
    config: ConfigOption = None,
) -> None:
    """List the jobs in history files, or else in the store, by submit time.

    In the table, - is unknown, < and > mark a peak that is only a bound, and ? a doubted value.
    """
    if as_json + as_csv + bool(output) > 1:
        raise JobfitError("choose one of --json, --csv and --export")
    if output and output.suffix.lower() not in export.WRITERS:
        raise JobfitError(f"--export {output}: the name must end in .csv, .json or .parquet")
    if shown and Path(shown).suffix.lower() in export.WRITERS:
        raise JobfitError(f"-o picks columns, as in sacct; to write a file, use --export {shown}")
    is_table = not (as_json or as_csv or output)
    picked = job_list.pick_columns(
        history.split_list(shown), job_list.TABLE_COLUMNS if is_table else job_list.ALL_COLUMNS
    )
    settings = history.history_settings(config, store, time_zone)
    wanted = replace(
        history.run_filter(
            settings,
            start=start,
            end=end,
            users=users,
            accounts=accounts,
            partitions=partitions,
            jobs=job_ids,
            clusters=clusters,
        ),
        states=_states(states),
        qos=history.split_list(qos),
        names=history.split_list(names),
        only_doubted=doubted,
    )
    with ExitStack() as stack:
        if address := server_to_ask(settings, server, files or store, settings.daemon.store):
            found = _own_jobs(settings, address, wanted)
        else:
            opened = history.open_history(files, settings, columns=columns, delimiter=delimiter)
            found = stack.enter_context(closing(find_frames(stack.enter_context(opened), wanted)))
        # With no jobs there is still a header.
        frames = map(job_list.with_efficiency, chain([next(found, frame_of_rows([]))], found))
        chosen = (frame.select(picked) for frame in frames)
        if is_table:
            for line in job_list.table_lines(frames, picked, zone_named(settings.history.time_zone)):
                sys.stdout.buffer.write(f"{line}\n".encode(sys.stdout.encoding, "backslashreplace"))
        elif output:
            with export.replacing(output) as file:
                export.WRITERS[output.suffix.lower()](chosen, file)
        else:
            (export.write_json if as_json else export.write_csv)(chosen, sys.stdout.buffer)


def _own_jobs(settings: Settings, address: str, wanted: RunFilter) -> Iterator[pl.DataFrame]:
    # gRPC is slow to load, and a list from a file or a store has no use for it.
    from jobfit.rpc.sealed import ask_daemon
    from jobfit.v1.user_pb2 import JobsRequest, JobsResponse

    response = ask_daemon(settings.modules, address, "Jobs", JobsRequest(**asdict(wanted)), JobsResponse)
    return iter([pl.read_ndjson(response.json_lines, schema=RUN_SCHEMA)] if response.json_lines else [])


def _states(text: str | None) -> tuple[State, ...]:
    try:
        return tuple(filter(None, map(parse_state, history.split_list(text))))
    except ValueError:
        raise JobfitError(f"--state {text}: the states are {', '.join(State)}") from None
