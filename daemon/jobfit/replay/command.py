"""jobfit replay"""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import typer

from jobfit.core.records.profile import ProfileSet
from jobfit.core.records.run import Run
from jobfit.errors import JobfitError
from jobfit.formats.nodes import SINFO_COMMAND, NodesByPartitions, parse_node_groups, read_sinfo
from jobfit.formats.source import text_lines
from jobfit.history.options import SizingHistory
from jobfit.history.selection import load_runs, swf_header
from jobfit.options.common import DaskOption, JsonOption
from jobfit.options.groups import CommandApp
from jobfit.options.outputs import check_outputs
from jobfit.options.store import StoreOptions
from jobfit.options.terminal import print_json, progress_steps, tell, text_width
from jobfit.parallel import open_runner
from jobfit.render.files import replacing, write_text
from jobfit.replay.estimates import Order
from jobfit.replay.pools import Source, ran_on
from jobfit.replay.report.data import summary, write_per_job
from jobfit.replay.report.findings import Options, find
from jobfit.replay.report.page import html_page
from jobfit.replay.report.sections import terminal_report
from jobfit.schedulers.interface import scheduler_of
from jobfit.store.profiles import adopted_profiles

app = CommandApp()

_CLUSTER_TIMEOUT_SECONDS = 5


@dataclass(frozen=True, kw_only=True)
class PricedHistory(SizingHistory):
    price: Annotated[float | None, typer.Option(help="Of one node-hour. Overrides prices.node_hour.")] = None

    def overrides(self) -> dict[str, object]:
        return super().overrides() | {"prices.node_hour": self.price}


@app.command()
def replay(
    *,
    html: Annotated[
        Path | None,
        typer.Option(
            metavar="OUT", help="Also write the full report as one page. It takes four more replays."
        ),
    ] = None,
    per_job: Annotated[
        Path | None, typer.Option(metavar="OUT.csv", help="Also write each job's booking and estimate.")
    ] = None,
    as_json: JsonOption = False,
    nodes: Annotated[
        str | None,
        typer.Option(
            metavar="SIZES",
            help="The nodes: 16x32:512G,2x64:2T. Default: the cluster's, or inferred.",
        ),
    ] = None,
    sinfo: Annotated[
        Path | None, typer.Option(metavar="FILE", help=f"Or those in the output of {SINFO_COMMAND}.")
    ] = None,
    backfill_order: Annotated[
        Order, typer.Option(help="The order of backfilling in which runtime estimates are judged.")
    ] = Order.PRIORITY,
    dask: DaskOption = None,
    history: PricedHistory,
) -> None:
    """Show what jobfit would have won back on a history, and at what risk. With no FILE, on the store's."""
    settings, given = history.settings, _given_nodes(nodes, sinfo)
    if dask and not html:
        raise JobfitError("--dask is for the replays over many budgets, which only --html makes")
    check_outputs([html, per_job], [*history.inputs(), sinfo])
    runs = load_runs(history)
    cpus = sum(group.nodes * group.cpus for groups in given.values() for group in groups)
    options = Options(
        nodes=given or _cluster_nodes(history, runs),
        source=Source.GIVEN if given else Source.CLUSTER,
        processors=cpus or swf_header(history.files).processors,
        order=backfill_order,
        profiles=None if history.files else _adopted_profiles(history),
        in_full=html is not None,
    )
    # Only the full report has replays that can run side by side.
    scheduler = (dask or settings.dask.scheduler) if html else ""
    with open_runner(scheduler, settings.dask.wait_seconds) as runner, progress_steps() as progress:
        findings = find(runs, settings, options, progress, runner)

    if per_job:
        with replacing(per_job) as file:
            write_per_job(findings.jobs, file)
    if html:
        write_text(html_page(findings, history.title()), html)
    if as_json:
        print_json(summary(findings))
    else:
        print(terminal_report(findings, text_width()))


def _adopted_profiles(storage: StoreOptions) -> ProfileSet | None:
    with storage.open_store() as store:
        return adopted_profiles(store, storage.settings.daemon.cluster)


def _cluster_nodes(history: SizingHistory, runs: list[Run]) -> NodesByPartitions:
    """Empty where no cluster answers, or the history is another's."""
    if history.settings.daemon.scheduler != "none" and any(run.partition or run.cluster for run in runs):
        with suppress(JobfitError):
            cluster, nodes = scheduler_of(history.settings).nodes(_CLUSTER_TIMEOUT_SECONDS)
            if ran_on(runs, cluster, nodes):
                return nodes
    return {}


def _given_nodes(nodes: str | None, sinfo: Path | None) -> NodesByPartitions:
    if nodes is not None and sinfo:
        raise JobfitError("give --nodes or --sinfo, not both")
    if sinfo:
        return read_sinfo(text_lines(sinfo), str(sinfo), tell)
    return {} if nodes is None else {frozenset(): parse_node_groups(nodes)}
