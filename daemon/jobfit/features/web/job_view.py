"""The page of one job."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import polars as pl

from jobfit.core.records.change import Action
from jobfit.errors import JobfitError
from jobfit.features.web.page import Chart, Page, Part
from jobfit.history.job_story import Story, find_story
from jobfit.history.sizes import read_sizes
from jobfit.history.viewer import Viewer
from jobfit.options.common import split_list
from jobfit.registry import hooks
from jobfit.render.sections import Section
from jobfit.render.wording import counted, percent, show_memory, show_time
from jobfit.store.database import StoreError
from jobfit.store.runs import RunFilter
from jobfit.units import printable, show_bytes, show_seconds

_Fields = dict[str, Any]
_NO_SAMPLES = "There are no samples of this job: it was short or is old, or the site takes none."


def read_samples(viewer: Viewer, job_id: str | None) -> pl.DataFrame | None:
    """Of one job, or each running job's latest. None if nothing here samples jobs."""
    scope = viewer.scope
    is_seen = (pl.col("user") == scope.user) | pl.col("account").is_in(scope.accounts) | viewer.is_admin
    for read in hooks(lambda each: each.job_samples):
        samples: pl.DataFrame = read(viewer.store, split_list(viewer.settings.daemon.cluster), job_id)
        return samples.filter(is_seen)
    return None


def job_page(viewer: Viewer, wanted: RunFilter) -> Page | None:
    """Of its latest run. None if the viewer has no such job."""
    (job_id,) = wanted.job_ids
    if not re.fullmatch(r"[0-9][0-9_+.]{0,40}", job_id):
        return None
    runs = read_sizes(viewer.store, wanted).sort("end_time")
    run = runs.row(-1, named=True) if runs.height else None
    samples = read_samples(viewer, run["job_id"] if run else job_id)
    rows = [] if samples is None else samples.filter(pl.col("id") == pl.col("id").last()).to_dicts()
    if run and rows and rows[0]["start_time"] != run["start_time"]:  # Another run under the same id.
        run, rows = (None, rows) if rows[0]["start_time"] > (run["start_time"] or 0) else (run, [])
    story = _story(viewer, wanted)
    owner = (run or (rows[0] if rows else {})).get("user")
    if story and owner and story.decisions[0].request.user != owner:
        story = None
    if run:
        return _ended_page(run, rows, story)
    if not (rows or story):
        return None
    return _open_page(job_id, rows, story)


def _story(viewer: Viewer, wanted: RunFilter) -> Story | None:
    try:
        return find_story(viewer.store, wanted.job_ids[0], wanted.clusters, None, wanted.scope)
    except StoreError:
        raise
    except JobfitError:
        return None


def _ended_page(run: _Fields, samples: list[_Fields], story: Story | None) -> Page:
    elapsed, asked, peak = run["elapsed_seconds"], run["asked_bytes"], run["peak_memory_bytes"]
    booked = run["last_bytes"] if run["is_booked"] else None
    summary = (
        f"“{run['name'] or 'job'}” of {run['user']} ended as {(run['state'] or 'unknown').replace('_', ' ')}"
    )
    with suppress(ValueError, OverflowError, OSError, TypeError):
        summary += f" at {show_time(run['end_time'])}"
    figures = []
    if peak:
        bound = {"lower_bound": "at least ", "upper_bound": "at most "}.get(run["peak_kind"], "")
        label = f"{bound}at its peak" + (f", of {show_bytes(asked)} asked" if asked else "")
        figures.append((show_bytes(peak), label))
    figures += _use(run["cpu_seconds"], run["cpus"], elapsed, run["gpu_utilization"])
    if elapsed is not None:
        limit = run["time_limit_seconds"]
        figures.append((show_seconds(elapsed), f"of a limit of {show_seconds(limit)}" if limit else "it ran"))
    parts = [_memory(samples, asked, booked), _account_of(" ".join(_what_was_done(run, booked)), story)]
    return Page(f"Job {printable(run['job_id'])}", printable(f"{summary}."), figures, parts)


def _open_page(job_id: str, samples: list[_Fields], story: Story | None) -> Page:
    asked, booked = (samples[0]["memory_limit_bytes"] if samples else None), None
    lead = "jobfit has stored no decision on it."
    if story:
        decision = [each for each in story.decisions if each.running_job_id in (None, job_id)][-1]
        request, resize = decision.request, decision.resize
        asked, lead = request.memory_bytes, "jobfit has left its memory as it was asked for."
        if resize:
            booked = resize.job_bytes(request.nodes, request.cpus)
            lead = f"jobfit has booked {show_memory(resize)} for it. It may use all that it asked for."
    figures, summary = [], "Accounting has not yet told of its end."
    if samples:
        last = samples[-1]
        summary = f"It had run for {show_seconds(last['elapsed_seconds'])} at its latest sample."
        figures = [(show_bytes(last["memory_bytes"]), "of memory then")] if last["memory_bytes"] else []
        figures += _use(last["cpu_seconds"], last["cpus"], last["elapsed_seconds"], last["gpu_utilization"])
    return Page(
        f"Job {job_id}", summary, figures, [_memory(samples, asked, booked), _account_of(lead, story)]
    )


def _use(
    cpu_seconds: float | None, cpus: int | None, seconds: float | None, gpu_use: float | None
) -> Iterator[tuple[str, str]]:
    if cpu_seconds and cpus and seconds:
        yield percent(cpu_seconds / cpus / seconds), f"use of its {counted(cpus, 'CPU')}"
    if gpu_use is not None:
        yield percent(gpu_use), "use of its GPUs"


def _what_was_done(run: _Fields, booked: float | None) -> Iterator[str]:
    if run["is_raised"]:
        yield f"jobfit raised its memory to {show_bytes(run['booked_bytes'])}, as earlier runs needed more."
    elif not booked:
        yield "jobfit left its memory as it was asked for."
    else:
        asked = show_bytes(run["asked_bytes"])
        yield f"jobfit booked {show_bytes(booked)} for it, and it could still use all its {asked}."
    if (overdraft := run["overdraft_bytes"]) is not None:
        yield (
            f"It went {show_bytes(overdraft)} over that booking."
            if overdraft
            else "It stayed within that booking."
        )
    if run["waited"]:
        yield "Its node ran short, so it waited for memory."
    if run["loss"] == Action.EVICT:
        yield "It was evicted, since its node had too little memory. Its next try is booked in full."


def _account_of(lead: str, story: Story | None) -> Part:
    return Part(Section("done", "What jobfit did", lead), text="\n".join(story.lines()) if story else "")


def _memory(samples: list[_Fields], asked: float | None, booked: float | None) -> Part:
    points = [(row["elapsed_seconds"], row["memory_bytes"]) for row in samples if row["memory_bytes"]]
    if len(points) < 2 or not points[-1][0]:
        return Part(Section("memory", "Memory over time", _NO_SAMPLES))
    end, highest = points[-1][0], max(size for _, size in points)
    top = max(highest, asked or 0, booked or 0)
    levels = {"wasted": ("asked", asked), "enforced": ("booked", booked)}
    chart = Chart(
        show_bytes(top),
        show_seconds(end),
        [(round(100 * seconds / end, 2), round(100 * size / top, 2)) for seconds, size in points],
        {
            colour: (100 * size / top, f"{label} {show_bytes(size)}")
            for colour, (label, size) in levels.items()
            if size
        },
    )
    lead = (
        f"The highest of {len(points):,} samples is {show_bytes(highest)}. A short peak can fall between two."
    )
    return Part(Section("memory", "Memory over time", lead), chart=chart)
