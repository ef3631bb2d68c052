"""jobfit jobs"""

import sys
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Annotated

import polars as pl
import typer

from jobfit.errors import JobfitError
from jobfit.formats.local_time import zone_named
from jobfit.formats.run_frame import HAS_ENDED, frame_of_rows
from jobfit.history import job_list
from jobfit.history.filters import Filters, NameOption, QosOption, parse_states
from jobfit.history.options import Sources
from jobfit.history.selection import open_history
from jobfit.history.sizes import with_sizes
from jobfit.history.waste import Period, sum_waste, waste_line, within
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
    sort: Annotated[
        str | None,
        typer.Option("--sort", metavar="LIST", help="By these columns: MemEff, or -Elapsed to reverse."),
    ] = None,
    with_sum: Annotated[bool, typer.Option("--sum", help="End the table with the jobs' sums.")] = False,
    by_task: Annotated[
        bool, typer.Option("--array", help="A line for each task of an array, as with -j.")
    ] = False,
    as_json: JsonOption = False,
    as_csv: CsvOption = False,
    output: Annotated[
        Path | None, typer.Option("--export", metavar="FILE", help="Write a .csv, .json or .parquet file.")
    ] = None,
    sources: Sources,
) -> None:
    """List the jobs in history files, or else in the store, by submit time.

    In the table, - is unknown, < and > mark a peak that is only a bound, and ? a doubted value. An array
    is one line, with the highest of its tasks' figures and their mean CPUEff and GPUEff.
    """
    if as_json + as_csv + bool(output) > 1:
        raise JobfitError("choose one of --json, --csv and --export")
    if output and output.suffix.lower() not in WRITERS:
        raise JobfitError(f"--export {output}: the name must end in .csv, .json or .parquet")
    if shown and Path(shown).suffix.lower() in WRITERS:
        raise JobfitError(f"-o picks columns, as in sacct; to write a file, use --export {shown}")
    check_outputs([output], sources.inputs())
    is_table = not (as_json or as_csv or output)
    if with_sum and not is_table:
        raise JobfitError("--sum goes with the table; `jobfit report` has sums as --json and --csv")
    order = job_list.pick_order(split_list(sort))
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
        first = next(found, frame_of_rows([]))
        whole = [pl.concat([first, *found])] if order or with_sum else []
        frames: Iterable[pl.DataFrame] = map(job_list.with_efficiency, whole or chain([first], found))
        if is_table and not (by_task or wanted.job_ids):
            frames = job_list.with_arrays_folded(frames)
        if order:
            frames = [
                pl.concat(frames).sort(
                    list(order), descending=list(order.values()), nulls_last=True, maintain_order=True
                )
            ]
        chosen = (frame.select(picked) for frame in frames)
        if is_table:
            columns = picked if shown else job_list.with_gpu_columns(picked, whole[0] if whole else first)
            print_lines(job_list.table_lines(frames, columns, zone_named(sources.settings.history.time_zone)))
            if with_sum:
                period = Period(within(with_sizes(whole[0].filter(HAS_ENDED)), None, None))
                _, total = sum_waste(period, "user", sources.settings.prices)
                print(f"\nOf those that have ended, {waste_line(total)}")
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
    from jobfit.history.viewer import ask_for_jobs

    return iter([ask_for_jobs(settings, address, wanted)])
