"""What each page says. Every query here has the viewer's scope, unless the viewer is an admin."""

import time
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import polars as pl

from jobfit.features.web.job_view import job_page, read_samples
from jobfit.features.web.page import DAYS, PAGE, Edit, Page, Part
from jobfit.history.savings import best_savings
from jobfit.history.viewer import MAX_RUNS_SUMMED, Viewer, checked
from jobfit.history.waste import (
    Period,
    read_period,
    run_waste,
    sum_waste,
    waste_figures,
    waste_line,
    waste_sections,
)
from jobfit.options.common import split_list
from jobfit.render.sections import Section, Table
from jobfit.render.wording import UNKNOWN, counted, percent
from jobfit.schedulers.interface import SchedulerError, scheduler_of
from jobfit.store.bulk import TooManyRunsError
from jobfit.store.runs import RunFilter
from jobfit.units import DAY, MINUTE, printable, show_bytes, show_seconds
from jobfit.v1.user_pb2 import JsonResponse, PageRequest

_MAX_EDITS, _MAX_JOBS, _MAX_ROWS = 3, 25, 15
_IDLE_GPU = 0.02
_START_UP_SECONDS = 10 * MINUTE


def answer(viewer: Viewer, body: bytes) -> JsonResponse:
    return JsonResponse(
        json=PAGE.dump_json(make_page(viewer, PageRequest.FromString(body), int(time.time())))
    )


def make_page(viewer: Viewer, request: PageRequest, now: int) -> Page:
    (name,) = checked([request.name])
    scope, page = viewer.scope, None
    days = request.days if request.days in DAYS else DAYS[2]
    wanted = RunFilter(
        start_time=now - days * DAY,
        clusters=split_list(viewer.settings.daemon.cluster),
        scope=None if viewer.is_admin else scope,
        max_runs=MAX_RUNS_SUMMED,
    )

    def read(**choices: Any) -> Period:
        return read_period(viewer.store, replace(wanted, **choices), now)

    try:
        if request.view == "jobs":
            page = _jobs_page(viewer, read(users=(scope.user,)), days)
        elif request.view == "job":
            page = job_page(viewer, replace(wanted, start_time=None, job_ids=(name,)))
        elif request.view == "account" and name and (viewer.is_admin or name in scope.accounts):
            page = _account_page(viewer, name, read(accounts=(name,)), days)
        elif request.view == "account" and not name:
            page = _own_accounts_page(viewer, read(users=(scope.user,)), days)
        elif request.view == "cluster" and viewer.is_admin:
            page = _cluster_page(viewer, read(), days, now)
    except TooManyRunsError as error:
        page = Page("Too many jobs", f"This page cannot be made: {error}.")
    # The same whether it does not exist or is another's.
    page = page or Page("Not found", "There is no such page among those that you may see.", status=404)
    page.accounts, page.is_admin = scope.accounts, viewer.is_admin
    return page


def _page_of_sums(viewer: Viewer, title: str, period: Period, days: int, *columns: str) -> Page:
    """With tables by each of the columns."""
    prices = viewer.settings.prices
    if period.runs.is_empty():
        return Page(title, f"No job has ended in the last {counted(days, 'day')}.")
    parts = []
    for by in columns or ("user",):
        rows, total = sum_waste(period, by, prices)
        for section in waste_sections(rows, total, by, prices.currency, top=_MAX_ROWS) if columns else ():
            if section.key != "time" or len(columns) == 1:
                parts.append(
                    Part(replace(section, key=f"{section.key}-{by}", title=f"{section.title}, by {by}"))
                )
    summary = f"In the last {counted(days, 'day')}, {waste_line(total)}"
    return Page(title, summary, waste_figures(total, prices.currency), parts)


def _jobs_page(viewer: Viewer, period: Period, days: int) -> Page:
    page, runs = _page_of_sums(viewer, f"Jobs of {printable(viewer.scope.user)}", period, days), period.runs
    if not runs.is_empty():
        latest = runs.top_k(_MAX_JOBS, by="end_time").sort("end_time", descending=True, nulls_last=True)
        page.parts = [_edits(runs), _largest_waste(runs, 5), _job_table("latest", "Latest jobs", "", latest)]
    page.parts[1:1] = _running(viewer)
    return page


def _running(viewer: Viewer) -> Iterator[Part]:
    samples = read_samples(viewer, None)
    if samples is not None and (own := samples.filter(pl.col("user") == viewer.scope.user)).height:
        yield _running_table(
            "running", "Running now", f"{counted(own.height, 'job')}, the oldest first.", own
        )


def _own_accounts_page(viewer: Viewer, period: Period, days: int) -> Page:
    page = _page_of_sums(viewer, "My jobs, by account", period, days, "account")
    page.summary += " Only an account's coordinators see the jobs of its other users."
    return page


def _account_page(viewer: Viewer, name: str, period: Period, days: int) -> Page:
    page = _page_of_sums(viewer, f"Account {printable(name)}", period, days, "user")
    if not period.runs.is_empty():
        page.parts = [
            _edits(period.runs, with_user=True),
            *page.parts,
            _largest_waste(period.runs, 10, "user"),
        ]
    return page


def _cluster_page(viewer: Viewer, period: Period, days: int, now: int) -> Page:
    page = _page_of_sums(viewer, "The cluster", period, days, "user", "account")
    largest = [] if period.runs.is_empty() else [_largest_waste(period.runs, 10, "user")]
    page.parts = [_nodes(viewer), _idle_gpus(viewer), *largest, *page.parts]
    return page


def _nodes(viewer: Viewer) -> Part:
    def part(lead: str, table: Table | None = None) -> Part:
        return Part(Section("nodes", "Overdrawn nodes", lead, table))

    settings = viewer.settings
    try:
        nodes = None if settings.daemon.scheduler == "none" else scheduler_of(settings).overdrawn_nodes()
    except SchedulerError as error:
        return part(f"The nodes cannot be read: {error}")
    if not nodes:
        return part(
            "No node is overdrawn now." if nodes == [] else "No scheduler here reports its nodes' overdrafts."
        )
    rows = [
        [
            node.name,
            show_bytes(node.overdraft_bytes),
            f"{node.jobs_waiting:,}",
            "closed" if node.is_closed else "open",
        ]
        for node in sorted(nodes, key=lambda node: (not node.is_closed, -node.overdraft_bytes))[:_MAX_JOBS]
    ]
    lead = f"On {counted(len(nodes), 'node')}, jobs use more than is booked for them."
    return part(lead, Table(["node", "overdraft", "jobs waiting for memory", "to new jobs"], rows))


def _idle_gpus(viewer: Viewer) -> Part:
    samples = read_samples(viewer, None)
    if samples is None or not samples["gpu_utilization"].count():
        return Part(Section("idle-gpus", "Idle GPUs", "No running job has samples of its GPUs."))
    is_idle = (pl.col("gpu_utilization") < _IDLE_GPU) | (pl.col("idle_gpus") > 0)
    idle = samples.filter(is_idle, pl.col("elapsed_seconds") >= _START_UP_SECONDS)
    lead = f"{counted(idle.height, 'running job')} had an idle GPU at the latest sample."
    return _running_table("idle-gpus", "Idle GPUs", lead, idle, "user")


def _running_table(key: str, title: str, lead: str, samples: pl.DataFrame, *texts: str) -> Part:
    jobs = samples.head(_MAX_JOBS).to_dicts()
    cells = [
        {
            **{name: printable(job[name]) for name in ("job", *texts)},
            "has run": show_seconds(job["elapsed_seconds"]),
            "memory now": _bytes(job["memory_bytes"]),
            "CPU use": _share(job["cpu_seconds"], (job["cpus"] or 0) * job["elapsed_seconds"]),
            "GPU use": percent(job["gpu_utilization"]),
        }
        for job in jobs
    ]
    return Part(Section(key, title, lead, _table(cells, 1 + len(texts))), [job["job"] for job in jobs])


def _edits(runs: pl.DataFrame, *, with_user: bool = False) -> Part:
    savings = best_savings(runs, _MAX_EDITS)[: _MAX_EDITS * (1 + with_user)]
    edits = [
        Edit(
            f"{each.user}: {each.name}" if with_user else each.name,
            " ".join([f"It would have saved {each.saves}.", *each.why]),
            each.lines,
        )
        for each in savings
    ]
    lead = "Put these lines in the script, in place of those that ask for the same. They are hard limits."
    none = "No kind of job here has a smaller request that is safe and worth an edit."
    return Part(Section("changes", "The changes that would save most", lead if edits else none), edits=edits)


def _largest_waste(runs: pl.DataFrame, count: int, *texts: str) -> Part:
    largest = runs.with_columns(waste=run_waste()).filter(pl.col("waste") > 0).top_k(count, by="waste")
    lead = "" if largest.height else "No waste was measured."
    return _job_table(
        "largest", "Jobs with the largest waste", lead, largest.sort("waste", descending=True), *texts
    )


def _job_table(key: str, title: str, lead: str, runs: pl.DataFrame, *texts: str) -> Part:
    jobs = runs.to_dicts()
    cells = [
        {
            "job": printable(job["job_id"]),
            **{name: printable(job[name] or UNKNOWN) for name in (*texts, "name")},
            "state": (job["state"] or UNKNOWN).replace("_", " "),
            "ran": UNKNOWN if job["elapsed_seconds"] is None else show_seconds(job["elapsed_seconds"]),
            "asked": _bytes(job["asked_bytes"]),
            "booked": _bytes(job["last_bytes"] if job["is_booked"] else None),
            "peak": _bytes(job["peak_memory_bytes"]),
            "CPU use": _share(job["cpu_seconds"], (job["cpus"] or 0) * (job["elapsed_seconds"] or 0)),
            "GPU use": percent(job["gpu_utilization"]),
        }
        for job in jobs
    ]
    return Part(Section(key, title, lead, _table(cells, 2 + len(texts))), [job["job_id"] for job in jobs])


def _table(rows: list[dict[str, str]], text_columns: int) -> Table | None:
    """Without the columns of figures that are all unknown."""
    if not rows:
        return None
    known = [
        name
        for at, name in enumerate(rows[0])
        if at < text_columns or any(row[name] != UNKNOWN for row in rows)
    ]
    return Table(known, [[row[name] for name in known] for row in rows], text_columns)


def _bytes(size: float | None) -> str:
    return show_bytes(size) if size else UNKNOWN


def _share(part: float | None, whole: float) -> str:
    return percent(part / whole if part and whole else None)
