"""Suspects as a table, and the map of jobs."""

from collections.abc import Sequence
from typing import Any

import polars as pl

from jobfit.features.running.learning import Learner
from jobfit.features.running.rule import EXCUSES
from jobfit.features.running.suspects import Suspect
from jobfit.render.figures import COLOURS, new_figure
from jobfit.render.table import aligned
from jobfit.render.wording import UNKNOWN, counted
from jobfit.units import show_seconds

_HEADINGS = (
    "Job",
    "Group",
    "Elapsed",
    "Quiet",
    "Allowed",
    "QuietCPU",
    "BestCores",
    "SiblingCores",
    "Lost",
    "AtStake",
    "Status",
)


def suspect_lines(suspects: Sequence[Suspect], hidden: int) -> list[str]:
    real = [suspect for suspect in suspects if not suspect.excuse]
    lines = [*aligned([_HEADINGS, *map(_cells, suspects)], left=(0, 1, 10)), ""] if suspects else []
    if real:
        lost = sum(suspect.core_hours_lost for suspect in real)
        at_stake = sum(suspect.core_hours_at_stake for suspect in real)
        until = "their time limits"
        if not all(suspect.time_limit_seconds for suspect in real):
            until += ", or a day with none"
        lines.append(
            f"{counted(len(real), 'suspect')}: {lost:,.1f} core-hours lost while watched, "
            f"and {at_stake:,.1f} more at stake (until {until})."
        )
    else:
        lines.append("No job is a suspect.")
    if hidden:
        lines.append(f"Quiet but excused: {hidden:,}. --all lists them, with the reasons.")
    return lines


def _cells(suspect: Suspect) -> tuple[str, ...]:
    status = f"predicted from its start; {suspect.status}" if suspect.found_by == "model" else suspect.status
    times = (
        suspect.elapsed_seconds,
        suspect.quiet_seconds,
        suspect.allowed_seconds,
        suspect.quiet_cpu_seconds,
    )
    return (
        suspect.job,
        suspect.group or UNKNOWN,
        *(UNKNOWN if seconds is None else show_seconds(seconds) for seconds in times),
        UNKNOWN if suspect.best_cores is None else f"{suspect.best_cores:.2f}",
        f"{suspect.sibling_cores:.2f}" if suspect.siblings else UNKNOWN,
        f"{suspect.core_hours_lost:,.1f}",
        f"{suspect.core_hours_at_stake:,.1f}",
        f"excused: {EXCUSES[suspect.excuse]}" if suspect.excuse else status,
    )


def learner_line(learner: Learner) -> list[str]:
    if learner.model is None:
        return []
    model, rule = (
        "not yet known" if share is None else f"{share:.2f}"
        for share in map(learner.precision, ("model", "rule"))
    )
    verdict = "The model's suspects are listed too." if learner.model_leads else "The rule alone is used."
    return [f"Precision on fresh outcomes: model {model}, rule {rule}. {verdict}"]


def draw_map(jobs: pl.DataFrame, by: str = "their latest samples") -> Any:
    figure = new_figure(8, 6.5)
    axes = figure.subplots()
    styles = {
        None: ("other jobs", "#a0a0a0", "o", 6),
        "zombie": ("timed out or removed after going flat", COLOURS[0], "s", 22),
        "suspect": ("suspects", COLOURS[3], "^", 34),
    }
    for kind, (label, colour, marker, size) in styles.items():
        if (some := jobs.filter(pl.col("kind").eq_missing(kind))).height:
            axes.scatter(
                some["x"],
                some["y"],
                size,
                colour,
                marker=marker,
                linewidths=0,
                label=f"{label} ({some.height:,} drawn)",
            )
    axes.set_title(f"Jobs by {by} (t-SNE): neighbours are alike, and distances mean little", fontsize=10)
    axes.set_axis_off()
    figure.legend(loc="outside lower center", ncols=3)
    return figure
