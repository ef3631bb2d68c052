"""`jobfit replay`."""

import os
import shutil
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

import typer

from jobfit.cli import history_options as history
from jobfit.cli.common import ConfigOption, JsonOption, StoreOption, command_app, print_json
from jobfit.cli.sizing_options import RiskBudgetOption, done_bar, load_some_runs, sizing_settings
from jobfit.errors import JobfitError
from jobfit.formats.sinfo import SINFO_COMMAND, NodeGroup, parse_node_groups, read_sinfo
from jobfit.formats.source import open_text, text_lines
from jobfit.formats.swf import looks_like_swf, read_swf_header
from jobfit.replay.easy import Order
from jobfit.reports.replay.data import summary, write_per_job
from jobfit.reports.replay.findings import Options, find
from jobfit.reports.replay.page import html_page
from jobfit.reports.replay.terminal import terminal_report

app = command_app()

_WIDEST_TEXT = 110


@app.command()
def replay(
    files: history.FilesArgument = None,
    html: Annotated[
        Path | None,
        typer.Option(
            metavar="OUT", help="Also write the full report as one page. It takes four more replays."
        ),
    ] = None,
    per_job: Annotated[
        Path | None, typer.Option(metavar="OUT.csv", help="Also write each job's grant and estimate.")
    ] = None,
    as_json: JsonOption = False,
    risk_budget: RiskBudgetOption = None,
    nodes: Annotated[
        str | None, typer.Option(metavar="SIZES", help="Simulate waits on these nodes: 16x32:512G,2x64:2T.")
    ] = None,
    sinfo: Annotated[
        Path | None, typer.Option(metavar="FILE", help=f"Or on those in the output of {SINFO_COMMAND}.")
    ] = None,
    backfill_order: Annotated[
        Order, typer.Option(help="The order of backfilling in which runtime estimates are judged.")
    ] = Order.PRIORITY,
    start: history.StartOption = None,
    end: history.EndOption = None,
    users: history.UserOption = None,
    accounts: history.AccountOption = None,
    partitions: history.PartitionOption = None,
    jobs: history.JobOption = None,
    clusters: history.ClusterOption = None,
    columns: history.ColumnsOption = None,
    delimiter: history.DelimiterOption = None,
    time_zone: history.TimeZoneOption = None,
    store: StoreOption = None,
    config: ConfigOption = None,
) -> None:
    """Show what jobfit would have won back on a history, and at what risk. With no FILE, on the store's."""
    settings = sizing_settings(config, store, time_zone, risk_budget)
    cluster = _cluster(nodes, sinfo)
    inputs = [*(files or [Path(settings.daemon.store)]), *([sinfo] if sinfo else [])]
    _check_outputs([path for path in (html, per_job) if path], inputs)
    wanted = history.run_filter(
        settings,
        start=start,
        end=end,
        users=users,
        accounts=accounts,
        partitions=partitions,
        jobs=jobs,
        clusters=clusters,
    )
    runs = load_some_runs(files, settings, wanted, columns, delimiter)
    options = Options(
        cluster=cluster,
        processors=sum(group.nodes * group.cpus for group in cluster) or _swf_processors(files),
        order=backfill_order,
        in_full=html is not None,
    )
    with ExitStack() as bar:

        def progress(name: str, total: int) -> Callable[[int], None]:
            bar.close()
            return bar.enter_context(done_bar(name, total))

        findings = find(runs, settings, options, progress)

    if per_job:
        with per_job.open("wb") as file:
            write_per_job(findings.jobs, file)
    if html:
        source = ", ".join(path.name or str(path) for path in files[:3]) if files else "the store"
        more = f" and {len(files) - 3} more" if files and len(files) > 3 else ""
        html.write_text(html_page(findings, source + more), encoding="utf-8", errors="replace")
    if as_json:
        print_json(summary(findings))
    else:
        print(
            terminal_report(findings, max(40, min(_WIDEST_TEXT, shutil.get_terminal_size((100, 0)).columns)))
        )


def _cluster(nodes: str | None, sinfo: Path | None) -> list[NodeGroup]:
    if nodes is not None and sinfo:
        raise JobfitError("give --nodes or --sinfo, not both")
    if sinfo:
        return read_sinfo(text_lines(sinfo), str(sinfo), history.tell)
    return [] if nodes is None else parse_node_groups(nodes)


def _check_outputs(outputs: Sequence[Path], inputs: Sequence[Path]) -> None:
    """Before the replay, which may take minutes."""
    for number, path in enumerate(outputs):
        if any(os.path.realpath(path) == os.path.realpath(other) for other in (*inputs, *outputs[:number])):
            raise JobfitError(f"cannot write {path}: this command also uses it for something else")
        if path.is_dir():
            raise JobfitError(f"cannot write {path}: it is a folder")
        if not path.parent.is_dir():
            raise JobfitError(f"cannot write {path}: there is no folder {path.parent}")
        if not os.access(path if path.exists() else path.parent, os.W_OK):
            raise JobfitError(f"cannot write {path}: permission denied")


def _swf_processors(files: Sequence[Path] | None) -> int | None:
    """An SWF log states its machine's size. A pipe cannot be read again for it."""
    if not files or len(files) > 1 or not files[0].is_file():
        return None
    with open_text(files[0]) as text:
        return read_swf_header(text.lines()).processors if looks_like_swf(text.head) else None
