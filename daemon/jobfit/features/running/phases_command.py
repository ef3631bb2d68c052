"""jobfit phases"""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import polars as pl
import typer

from jobfit.errors import JobfitError
from jobfit.features.running.memory_trend import describe_warning, memory_warnings
from jobfit.features.running.options import Samples
from jobfit.features.running.phases import (
    DETECTORS,
    PhaseStatistics,
    Timeline,
    best_installed,
    markov_model,
    series_of,
    timeline_of,
)
from jobfit.features.running.sample_files import sample_rows
from jobfit.features.running.settings import RunningSettings
from jobfit.features.running.tables import stored_usage
from jobfit.features.running.usage import Usage, usage_of_rows
from jobfit.options.common import JsonOption
from jobfit.options.groups import CommandApp
from jobfit.options.outputs import check_outputs
from jobfit.options.store import StoreOptions
from jobfit.options.terminal import print_json, progress_bar, tell
from jobfit.render.figures import check_figure_path, new_figure, save_figure
from jobfit.render.table import aligned
from jobfit.render.wording import UNKNOWN, counted
from jobfit.units import GIB, HOUR, MINUTE, printable, show_bytes, show_seconds

app = CommandApp()
# By phase: the hue tells the CPU level, and the depth the memory level.
_COLOURS = ("#dcdcdc", "#a5a5a5", "#666666", "#fbd9a0", "#e69f00", "#a85c00", "#b3dcf5", "#4aa3db", "#005a8f")
_MAX_STRETCHES_LISTED = 30
_MAX_JOBS_DRAWN = 40
_MAX_LABEL = 40
_MAX_IN_MINUTES_SECONDS = 3 * HOUR


class Method(StrEnum):
    CHANGEPOINT = "changepoint"
    SVM = "svm"
    NAIVE = "naive"


@app.command()
def phases(
    samples: Samples,
    *,
    method: Annotated[
        Method | None,
        typer.Option("--detector", help="Default: changepoint, or naive without the extra `analysis`."),
    ] = None,
    picture: Annotated[
        Path | None,
        typer.Option("-o", "--output", metavar="FILE", help="Draw the timeline: .png, .svg or .html."),
    ] = None,
    storage: StoreOptions,
    as_json: JsonOption = False,
) -> None:
    """Show the phases of CPU and memory use that groups of jobs go through or, with -j, single jobs."""
    check_figure_path(picture)
    check_outputs([picture], [*storage.inputs(), *(samples.files or ())])
    if samples.files:
        usage = usage_of_rows(sample_rows(samples.files))
    else:
        with storage.open_store() as store:
            usage = stored_usage(store, storage.clusters_or_own(samples.clusters))
    wanted = usage.jobs.filter(samples.is_wanted())["id"]
    if wanted.is_empty():
        raise JobfitError(
            "no sampled job matches"
            if usage.jobs.height
            else "there are no samples: run the daemon with running.enabled, or name a file of them"
        )
    detector = str(method or best_installed())
    if method is None and detector == Method.NAIVE:
        tell("using the naive detector; the extra `analysis` brings a better one")

    timelines = _find_timelines(usage, wanted, detector)
    trends = memory_warnings(usage, storage.settings.of(RunningSettings).memory_warning_seconds)
    found = PhaseReport(
        detector=detector,
        timelines=timelines,
        shows_each_job=bool(samples.job_ids) or len(timelines) == 1,
        memory_warnings=trends.filter(samples.is_wanted()).drop("id"),
    )
    if picture:
        save_figure(draw_timelines(timelines), picture, "Phases")
    if as_json:
        print_json(found.as_object())
    else:
        print(found.text())


def _find_timelines(usage: Usage, job_ids: pl.Series, detector: str) -> list[Timeline]:
    timelines = []
    with progress_bar("Finding phases", len(job_ids)) as advance:
        for series in series_of(usage, job_ids):
            timelines.append(timeline_of(series, DETECTORS[detector]))
            advance(1)
    if not timelines:
        raise JobfitError("phases need two samples of a job's CPU time, and no such job matches")
    return timelines


@dataclass(frozen=True, slots=True, kw_only=True)
class PhaseReport:
    detector: str
    timelines: list[Timeline]
    shows_each_job: bool
    memory_warnings: pl.DataFrame

    def as_object(self) -> dict[str, object]:
        return {
            "detector": self.detector,
            "jobs": list(map(_job_object, self.timelines)) if self.shows_each_job else [],
            "groups": [
                {"group": group, "jobs": len(members), "phases": list(map(asdict, markov_model(members)))}
                for group, members in self._groups()
            ],
            "memory_warnings": self.memory_warnings.to_dicts(),
        }

    def text(self) -> str:
        paragraphs = list(map(_job_lines, self.timelines)) if self.shows_each_job else []
        for group, members in self._groups():
            if len(members) > 1 or not self.shows_each_job:
                paragraphs.append(_group_lines(group, members))
        if warnings := self.memory_warnings.to_dicts():
            paragraphs.append([printable(describe_warning(warning)) for warning in warnings])
        return "\n\n".join("\n".join(lines) for lines in paragraphs)

    def _groups(self) -> list[tuple[str | None, list[Timeline]]]:
        """The largest first."""
        groups: defaultdict[str | None, list[Timeline]] = defaultdict(list)
        for timeline in self.timelines:
            groups[timeline.series.group].append(timeline)
        return sorted(groups.items(), key=lambda item: -len(item[1]))


def _job_object(timeline: Timeline) -> dict[str, object]:
    series = timeline.series
    return {
        "job": series.job,
        "group": series.group,
        "full_cores": series.full_cores,
        "full_memory_bytes": series.full_memory_bytes if series.has_memory else None,
        "timeline": [
            {
                "phase": timeline.name(phase),
                "start_seconds": float(series.edges_seconds[steps.start]),
                "end_seconds": float(series.edges_seconds[steps.stop]),
            }
            for phase, steps in timeline.stretches()
        ],
        "phases": list(map(asdict, markov_model([timeline]))),
    }


def _job_lines(timeline: Timeline) -> list[str]:
    series = timeline.series
    cores = f"{series.full_cores:.3g}"
    scale = "1 core" if cores == "1" else f"{cores} cores"
    if series.has_memory:
        scale += f" and {show_bytes(series.full_memory_bytes)}"
    stretches = [
        (
            show_seconds(series.edges_seconds[steps.start]),
            show_seconds(timeline.seconds(steps)),
            timeline.name(phase),
        )
        for phase, steps in timeline.stretches()
    ]
    more = len(stretches) - _MAX_STRETCHES_LISTED
    return [
        printable(f"Job {series.job}: levels are thirds of {scale}"),
        *aligned([("From", "For", "Phase"), *stretches[:_MAX_STRETCHES_LISTED]], left=(2,)),
        *([f"and {more:,} more; --json has them all"] if more > 0 else []),
        "",
        *_model_lines(markov_model([timeline])),
    ]


def _group_lines(group: str | None, members: Sequence[Timeline]) -> list[str]:
    name = f"Group {printable(group)}" if group else "In no group"
    return [f"{name}: {counted(len(members), 'job')}", *_model_lines(markov_model(members))]


def _model_lines(model: Sequence[PhaseStatistics]) -> list[str]:
    rows = [("Phase", "Share", "Visits", "MeanVisit", "Cores", "Memory", "Stays", "Most often left for")]
    for phase in model:
        onward = {name: chance for name, chance in phase.transitions.items() if name != phase.phase}
        likeliest = max(onward, key=onward.__getitem__, default=None)
        memory, deviation = phase.mean_memory_bytes, phase.memory_deviation_bytes
        rows.append(
            (
                phase.phase,
                f"{phase.share:.1%}",
                f"{phase.visits:,}",
                show_seconds(phase.mean_visit_seconds),
                f"{phase.mean_cores:.2f} ± {phase.cores_deviation:.2f}",
                UNKNOWN if memory is None else f"{show_bytes(memory)} ± {show_bytes(deviation or 0)}",
                f"{phase.transitions.get(phase.phase, 0):.1%}" if phase.transitions else UNKNOWN,
                f"{likeliest} ({onward[likeliest] / sum(onward.values()):.0%})" if likeliest else UNKNOWN,
            )
        )
    return aligned(rows, left=(0, 7))


def draw_timelines(timelines: Sequence[Timeline]) -> Any:
    """One job with its curves, or a bar for each of many."""
    every = math.ceil(len(timelines) / _MAX_JOBS_DRAWN)
    drawn = sorted(timelines[::every], key=lambda timeline: timeline.series.edges_seconds[-1])
    is_long = drawn[-1].series.edges_seconds[-1] > _MAX_IN_MINUTES_SECONDS
    unit_seconds, unit_name = (HOUR, "hours") if is_long else (MINUTE, "minutes")
    if len(drawn) == 1:
        figure = _figure_with_curves(drawn[0], unit_seconds)
    else:
        figure = new_figure(9, 2 + 0.2 * len(drawn))
        out_of = f", out of {len(timelines):,}" if len(drawn) < len(timelines) else ""
        figure.subplots().set_title(f"Phases of {len(drawn)} jobs{out_of}")
    _draw_bars(figure, drawn, unit_seconds)
    figure.axes[-1].set_xlabel(f"{unit_name} since the start")
    return figure


def _figure_with_curves(timeline: Timeline, unit_seconds: int) -> Any:
    """Its first axes are left for the bar."""
    series = timeline.series
    readings = [("cores", series.cores, series.full_cores)]
    if series.has_memory:
        readings.append(("memory, GiB", series.memory_bytes / GIB, series.full_memory_bytes / GIB))
    figure = new_figure(9, 2.5 + 1.5 * len(readings))
    _, *curves = figure.subplots(1 + len(readings), sharex=True, height_ratios=[1] + [4] * len(readings))
    for axes, (label, values, full) in zip(curves, readings, strict=True):
        axes.stairs(values, series.edges_seconds / unit_seconds, baseline=None, color="black", linewidth=0.8)
        for third in (1, 2, 3):
            axes.axhline(full * third / 3, color="#999999", linewidth=0.6, linestyle=":")
        axes.set_ylabel(label)
        axes.set_ylim(bottom=0)
    return figure


def _draw_bars(figure: Any, timelines: Sequence[Timeline], unit_seconds: int) -> None:
    axes, bar_of_phase = figure.axes[0], {}
    for row, timeline in enumerate(timelines):
        edges = timeline.series.edges_seconds / unit_seconds
        spans = defaultdict(list)
        for phase, steps in timeline.stretches():
            spans[phase].append((edges[steps.start], edges[steps.stop] - edges[steps.start]))
        for phase in sorted(spans):
            colour = _COLOURS[phase if timeline.series.has_memory else phase + 1]
            bar = axes.broken_barh(spans[phase], (row - 0.4, 0.8), facecolor=colour)
            bar_of_phase[phase, timeline.name(phase)] = bar
    labels = [f"job {printable(timeline.series.job)[:_MAX_LABEL]}" for timeline in timelines]
    axes.set_yticks(range(len(timelines)), labels, fontsize=8)
    keys = sorted(bar_of_phase)
    bars, names = [bar_of_phase[key] for key in keys], [name for _, name in keys]
    figure.legend(bars, names, loc="outside lower center", ncols=3)
