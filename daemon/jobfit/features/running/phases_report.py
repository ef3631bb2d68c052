"""Phases as text, as JSON and as a picture."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np
import polars as pl

from jobfit.features.running.memory_trend import describe_warning
from jobfit.features.running.phases import PhaseStatistics, Timeline, levels_of, markov_model
from jobfit.features.running.phases_classes import Speed
from jobfit.features.running.phases_detectors import PHASE_COUNT
from jobfit.features.running.phases_similar import Case
from jobfit.render.figures import new_figure
from jobfit.render.table import aligned
from jobfit.render.wording import UNKNOWN, counted
from jobfit.units import GIB, HOUR, MIB, MINUTE, printable, show_bytes, show_seconds

# By phase: the hue tells the CPU level, and the depth the memory level. Disk and network are hatched.
_COLOURS = ("#dcdcdc", "#a5a5a5", "#666666", "#fbd9a0", "#e69f00", "#a85c00", "#b3dcf5", "#4aa3db", "#005a8f")
_MAX_STRETCHES_LISTED = 30
_MAX_JOBS_DRAWN = 40
_MAX_LABEL = 40
_MAX_IN_MINUTES_SECONDS = 3 * HOUR


@dataclass(frozen=True, slots=True, kw_only=True)
class PhaseReport:
    detector: str
    timelines: list[Timeline]
    shows_each_job: bool
    memory_warnings: pl.DataFrame
    similar: dict[int, list[Case]]  # By the id of a job's series, as are its class and the chance of that.
    classes: dict[int, tuple[str, float]] = field(default_factory=dict)
    speeds: dict[str, Speed] = field(default_factory=dict)

    def as_object(self) -> dict[str, object]:
        return {
            "detector": self.detector,
            "jobs": [
                _job_object(each) | {"similar": list(map(asdict, self.similar.get(each.series.id, ())))}
                for each in (self.timelines if self.shows_each_job else ())
            ],
            "cluster": {
                "jobs": len(self.timelines),
                "phases": list(map(asdict, markov_model(self.timelines))),
            },
            "groups": [
                {"group": group, "jobs": len(members), "phases": list(map(asdict, markov_model(members)))}
                for group, members in self._groups()
            ],
            "memory_warnings": self.memory_warnings.to_dicts(),
            "classes": [
                dict(
                    zip(
                        ("job", "class", "chance"),
                        (each.series.job, *self.classes[each.series.id]),
                        strict=True,
                    )
                )
                for each in (self.timelines if self.classes else ())
            ],
            "speeds": [{"partition": name, **speed._asdict()} for name, speed in self.speeds.items()],
        }

    def text(self) -> str:
        paragraphs, groups = [], self._groups()
        for timeline in self.timelines if self.shows_each_job else ():
            paragraphs.append(_job_lines(timeline))
            if named := self.classes.get(timeline.series.id):
                paragraphs.append([printable("Class: {}, {:.0%} likely".format(*named))])
            if (cases := self.similar.get(timeline.series.id)) is not None:
                paragraphs.append(_case_lines(cases))
        if not self.shows_each_job:
            if len(groups) > 1:
                paragraphs.append(_cluster_lines(self.timelines))
            if self.classes:
                counts = Counter(name for name, _ in self.classes.values())
                rows = [(name, f"{count:,}") for name, count in counts.most_common()]
                paragraphs.append(aligned([("Class", "Jobs"), *rows], left=(0,)))
        if self.speeds:
            speeds = [(name, *(f"{each:.2f}" for each in speed)) for name, speed in self.speeds.items()]
            paragraphs.append(aligned([("Speed of", "CPU", "Disk", "Network"), *speeds], left=(0,)))
        for group, members in groups:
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


def _case_lines(cases: Sequence[Case]) -> list[str]:
    if not cases:
        return ["No past job of its user can be compared with it."]
    rows = [
        (
            case.job,
            (case.group or UNKNOWN)[:_MAX_LABEL],
            f"{case.difference:.0%}",
            case.state or UNKNOWN,
            show_seconds(case.elapsed_seconds),
            UNKNOWN if case.peak_memory_bytes is None else show_bytes(case.peak_memory_bytes),
        )
        for case in cases
    ]
    headings = ("Job", "Group", "Differs", "Ended", "After", "Peak")
    return [
        "The past jobs of its user that behaved most like it:",
        *aligned([headings, *rows], left=(0, 1, 3)),
    ]


def _cluster_lines(timelines: Sequence[Timeline]) -> list[str]:
    """A wide job counts for more here than a narrow one."""
    model = sorted(markov_model(timelines), key=lambda phase: -phase.core_hours)
    total = sum(phase.core_hours for phase in model)
    weighed = [replace(phase, share=phase.core_hours / total) for phase in model]
    return [f"All {counted(len(timelines), 'job')}, by core-hours", *_model_lines(weighed)]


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
    rates = (("disk, MiB/s", series.disk_rates), ("network, MiB/s", series.network_rates))
    readings += [(label, values / MIB, 0) for label, values in rates if not np.isnan(values).all()]
    figure = new_figure(9, 2.5 + 1.5 * len(readings))
    _, *curves = figure.subplots(1 + len(readings), sharex=True, height_ratios=[1] + [4] * len(readings))
    for axes, (label, values, full) in zip(curves, readings, strict=True):
        axes.stairs(values, series.edges_seconds / unit_seconds, baseline=None, color="black", linewidth=0.8)
        for third in (1, 2, 3) if full else ():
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
            colour = _COLOURS[phase % PHASE_COUNT + (not timeline.series.has_memory)]
            *_, disk, network = levels_of(np.array(phase)).tolist()
            hatch = "//" * disk + "\\\\" * network
            bar = axes.broken_barh(spans[phase], (row - 0.4, 0.8), facecolor=colour, hatch=hatch or None)
            bar_of_phase[phase, timeline.name(phase)] = bar
    labels = [f"job {printable(timeline.series.job)[:_MAX_LABEL]}" for timeline in timelines]
    axes.set_yticks(range(len(timelines)), labels, fontsize=8)
    keys = sorted(bar_of_phase)
    bars, names = [bar_of_phase[key] for key in keys], [name for _, name in keys]
    figure.legend(bars, names, loc="outside lower center", ncols=3)
