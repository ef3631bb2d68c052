"""`jobfit replay`."""

from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

import typer

from jobfit.cli import history_options as history
from jobfit.cli.common import (
    ConfigOption,
    DaskOption,
    JsonOption,
    StoreOption,
    check_outputs,
    command_app,
    print_json,
    source_name,
    text_width,
)
from jobfit.cli.sizing_options import RiskBudgetOption, done_bar, load_some_runs, sizing_settings
from jobfit.cli.workload_options import swf_header
from jobfit.errors import JobfitError
from jobfit.formats.slurm.sinfo import SINFO_COMMAND, NodeGroup, parse_node_groups, read_sinfo
from jobfit.formats.source import text_lines
from jobfit.parallel import open_runner
from jobfit.records.profile import ProfileSet
from jobfit.replay.easy import Order
from jobfit.reports.replay.data import summary, write_per_job
from jobfit.reports.replay.findings import Options, find
from jobfit.reports.replay.page import html_page
from jobfit.reports.replay.terminal import terminal_report
from jobfit.settings import Settings
from jobfit.store.database import Store
from jobfit.store.profiles import adopted_profiles

app = command_app()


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
    dask: DaskOption = None,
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
    if dask and not html:
        raise JobfitError("--dask is for the replays over many budgets, which only --html makes")
    inputs = [*(files or [Path(settings.daemon.store)]), *([sinfo] if sinfo else [])]
    check_outputs([path for path in (html, per_job) if path], inputs)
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
        processors=sum(group.nodes * group.cpus for group in cluster) or swf_header(files).processors,
        order=backfill_order,
        profiles=None if files else _adopted_profiles(settings),
        in_full=html is not None,
    )
    # Only the full report has replays that can run side by side.
    scheduler = (dask or settings.dask.scheduler) if html else ""
    with open_runner(scheduler, settings.dask.wait_seconds) as runner, ExitStack() as bar:

        def progress(name: str, total: int) -> Callable[[int], None]:
            bar.close()
            return bar.enter_context(done_bar(name, total))

        findings = find(runs, settings, options, progress, runner)

    if per_job:
        with per_job.open("wb") as file:
            write_per_job(findings.jobs, file)
    if html:
        html.write_text(html_page(findings, source_name(files)), encoding="utf-8", errors="replace")
    if as_json:
        print_json(summary(findings))
    else:
        print(terminal_report(findings, text_width()))


def _adopted_profiles(settings: Settings) -> ProfileSet | None:
    with Store.open(settings.daemon.store, create=False) as store:
        return adopted_profiles(store, settings.daemon.cluster)


def _cluster(nodes: str | None, sinfo: Path | None) -> list[NodeGroup]:
    if nodes is not None and sinfo:
        raise JobfitError("give --nodes or --sinfo, not both")
    if sinfo:
        return read_sinfo(text_lines(sinfo), str(sinfo), history.tell)
    return [] if nodes is None else parse_node_groups(nodes)
