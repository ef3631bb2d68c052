"""jobfit report"""

import sys
import time
from dataclasses import asdict, dataclass, replace
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import polars as pl
import typer
from pydantic import TypeAdapter

from jobfit.core.records.site import Site
from jobfit.errors import JobfitError
from jobfit.features.report.outcomes import GROUPED_BY, Report, make_report
from jobfit.features.report.text import report_page, report_text
from jobfit.formats.local_time import zone_named
from jobfit.history.filters import QosOption
from jobfit.history.options import History
from jobfit.history.selection import open_history
from jobfit.history.viewer import Viewer, jobs_request
from jobfit.options.common import CsvOption, JsonOption, split_list
from jobfit.options.groups import CommandApp
from jobfit.options.outputs import check_outputs
from jobfit.options.server import ServerOption, server_to_ask
from jobfit.options.terminal import print_json, tell, text_width
from jobfit.render.export import write_csv
from jobfit.render.files import write_text
from jobfit.rpc.callers import Refusal, RefusedError
from jobfit.rpc.sealed import ask_daemon
from jobfit.schedulers.interface import SchedulerError, scheduler_of
from jobfit.settings import Settings
from jobfit.store.bulk import ended_span
from jobfit.store.runs import RunFilter
from jobfit.units import DAY
from jobfit.v1.user_pb2 import JsonResponse, ReportRequest

app = CommandApp()
_REPORT = TypeAdapter(Report)
_USUAL_SECONDS = 30 * DAY


class By(StrEnum):
    USER = "user"
    ACCOUNT = "account"
    PARTITION = "partition"
    QOS = "qos"


@dataclass(frozen=True, kw_only=True)
class _Jobs(History):
    qos: QosOption = None


@app.command()
def report(
    *,
    by: Annotated[By, typer.Option("--by", help="What a row stands for.")] = By.USER,
    sort: Annotated[
        str | None,
        typer.Option("--sort", metavar="FIELD", help="A field of --csv, largest first. Default: by waste."),
    ] = None,
    top: Annotated[int | None, typer.Option("--top", min=1, help="Only the first rows.")] = None,
    as_json: JsonOption = False,
    as_csv: CsvOption = False,
    html: Annotated[Path | None, typer.Option("--html", metavar="FILE", help="Write it as one page.")] = None,
    history: _Jobs,
    server: ServerOption = None,
) -> None:
    """Show what jobs asked for, used and wasted, and what booking won back and cost.

    It covers history files whole, or else the last 30 days in the store.
    """
    if as_json and as_csv:
        raise JobfitError("choose one of --json and --csv")
    check_outputs([html], history.inputs())
    found = _find_report(history, by.value, server)
    if sort:
        found = _sorted(found, sort)
    zone = zone_named(history.settings.history.time_zone)
    if html:
        write_text(report_page(found, zone, top, bool(sort)), html)
    if as_json:
        print_json(_as_object(replace(found, rows=found.rows[:top])))
    elif as_csv:
        rows = pl.DataFrame([*found.rows[:top], found.sum], infer_schema_length=None).head(-1)
        write_csv([rows.with_columns(pl.col(pl.Float64).round(6))], sys.stdout.buffer)
    elif html:
        tell(f"wrote {html}")
    else:
        print(report_text(found, zone, top, bool(sort), text_width()))


def _find_report(history: _Jobs, by: str, server: str | None) -> Report:
    settings, now = history.settings, int(time.time())
    wanted = replace(history.wanted, qos=split_list(history.qos))
    if not history.files:
        if wanted.start_time is None:
            wanted = replace(wanted, start_time=min(wanted.end_time or now, now) - _USUAL_SECONDS)
        wanted = replace(wanted, clusters=history.clusters_or_own(history.clusters))
    has_source = bool(history.files or history.store)
    if address := server_to_ask(settings, server, settings.daemon.store, has_source=has_source):
        request = ReportRequest(jobs=jobs_request(wanted), by=by, all_clusters=history.clusters == "all")
        return _REPORT.validate_json(ask_daemon(settings, address, "Report", request, JsonResponse).json)
    with open_history(history) as store:
        if history.files:  # They end when they end, and need not be from this cluster.
            last = (ended_span(store) or (0, now))[1]
            return make_report(store, wanted, by, settings.prices, Site, max(last, wanted.end_time or 0))
        return make_report(store, wanted, by, settings.prices, lambda: _read_site(settings), now)


def answer(viewer: Viewer, body: bytes) -> JsonResponse:
    """In the daemon. A user's question must not reach the controller, so node-hours are unknown."""
    request = ReportRequest.FromString(body)
    if request.by not in GROUPED_BY:
        raise RefusedError(Refusal.MALFORMED)
    wanted: RunFilter = viewer.run_filter(request.jobs)
    if not (wanted.clusters or request.all_clusters):
        wanted = replace(wanted, clusters=split_list(viewer.settings.daemon.cluster))
    found = make_report(viewer.store, wanted, request.by, viewer.settings.prices, Site, int(time.time()))
    return JsonResponse(json=_REPORT.dump_json(found))


def _read_site(settings: Settings) -> Site:
    try:
        return Site() if settings.daemon.scheduler == "none" else scheduler_of(settings).site()
    except SchedulerError as error:
        tell(f"node-hours and billing are unknown, as they need the cluster's configuration: {error}")
        return Site()


def _sorted(found: Report, field: str) -> Report:
    if field not in found.sum:
        raise JobfitError(f"--sort {field}: the fields are {', '.join(found.sum)}")
    known = [row for row in found.rows if row[field] is not None]
    known.sort(key=lambda row: row[field], reverse=field != "name")
    return replace(found, rows=known + [row for row in found.rows if row[field] is None])


def _as_object(found: Report) -> dict[str, Any]:
    def tables(groups: dict[str, dict[str, Any]]) -> dict[str, Any]:
        return {
            f"by_{by}": [{by: name, **asdict(figures)} for name, figures in named.items()]
            for by, named in groups.items()
        }

    return {
        **{
            name: getattr(found, name) for name in ("by", "start_time", "end_time", "currency", "rows", "sum")
        },
        "advice": {"advised": found.advised, "followed": found.followed},
        "total": asdict(found.total),
        **tables(found.tallies),
        "usage": {"total": asdict(found.usage), **tables(found.usages)},
    }
