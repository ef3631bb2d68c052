"""Synthetic jobs beside real ones: as text, as JSON and as a picture."""

from collections.abc import Callable
from dataclasses import asdict
from typing import Any

import numpy as np
import polars as pl

from jobfit.lab.synth.comparison import MIN_COMPARED_JOBS, Comparison, Pair, week_shares
from jobfit.lab.synth.table import Calendar, floats
from jobfit.lab.synth.workload import Plan
from jobfit.render.figures import COLOURS, new_figure, use_log_scale
from jobfit.render.table import aligned
from jobfit.render.wording import UNKNOWN, amount, counted, percent
from jobfit.units import GIB, HOUR, show_bytes, show_seconds

# A field's title, how a value is written, and the unit in which it is drawn.
_FIELDS: dict[str, tuple[str, Callable[[float], str], str, float]] = {
    "cpus": ("CPUs", amount, "", 1),
    "elapsed_seconds": ("Runtime", show_seconds, ", hours", HOUR),
    "time_limit_seconds": ("Time limit", show_seconds, ", hours", HOUR),
    "requested_memory_bytes": ("Memory requested", show_bytes, ", GiB", GIB),
    "peak_memory_bytes": ("Peak memory", show_bytes, ", GiB", GIB),
    "cpu_share": ("CPU efficiency", percent, "", 1),
    "wait_seconds": ("Wait", show_seconds, ", hours", HOUR),
}
_SIDES = ("Real", "Synthetic")
_WARNING = (
    "No real name is written, but this is not anonymous: sizes and usual requests are real, and someone\n"
    "who knows a user's habits can pick that user out."
)


def summary(plan: Plan, found: Comparison | None) -> dict[str, object]:
    return {"jobs": plan.jobs, "days": plan.days, "load": plan.load, "comparison": found and asdict(found)}


def _cells(pair: Pair, show: Callable[[float], str]) -> list[str]:
    return [UNKNOWN if value is None else show(value) for value in (pair.real, pair.synthetic)]


def comparison_text(plan: Plan, found: Comparison | None) -> str:
    wrote = (
        f"Wrote {counted(plan.jobs, 'job')} over {counted(plan.days, 'day')}, "
        f"at {plan.load:.2f} times the history's load."
    )
    if found is None:
        return f"{wrote} A comparison needs {MIN_COMPARED_JOBS} jobs.\n{_WARNING}"
    rows = []
    for name, each in found.distributions.items():
        title, show, _, _ = _FIELDS[name]
        pairs = (" / ".join(_cells(pair, show)) for pair in (each.median, each.p99, each.largest))
        rows.append([title, *pairs, f"{each.ks_distance:.3f}"])
    table = aligned(
        [["Real / synthetic", "Median", "99th percentile", "Largest", "KS distance"], *rows], left=[0]
    )
    return "\n".join([wrote, "", *table, "", *_findings(found)])


def _findings(found: Comparison) -> list[str]:
    near = found.nearest_real_job
    rows = [
        ["Core-hours a job", *_cells(found.core_hours_a_job, "{:,.2f}".format)],
        ["Submitted within a minute of another", *_cells(found.within_a_minute_share, percent)],
        ["Variance over mean of submissions an hour", *_cells(found.hourly_dispersion, amount)],
        ["Median distance to the nearest real job", *_cells(near.median_distance, "{:.2%}".format)],
        ["Same size, runtime, limit and memory as a real job", *_cells(near.identical_share, percent)],
        ["The nearest real job is the same user's", *_cells(near.same_user_share, percent)],
    ]
    lines = [*aligned([["", *_SIDES], *rows], left=[0]), ""]
    if gaps := [abs(real - synthetic) for real, synthetic in _correlations(found)]:
        lines.append(
            f"Fields' rank correlations differ by {np.mean(gaps):.3f} on average, {max(gaps):.3f} at most."
        )
    if found.daily_rhythm_correlation is not None:
        lines.append(f"The daily rhythms correlate at {found.daily_rhythm_correlation:.2f}.")
    lines.append(
        f"A classifier tells them apart with an AUC of {found.classifier_auc:.2f}, where 0.5 is a guess."
    )
    return [*lines, _WARNING]


def _correlations(found: Comparison) -> list[tuple[float, float]]:
    pairs = found.correlations.values()
    return [
        (pair.real, pair.synthetic) for pair in pairs if pair.real is not None and pair.synthetic is not None
    ]


def comparison_figure(
    real: pl.DataFrame, synthetic: pl.DataFrame, found: Comparison, calendar: Calendar
) -> Any:
    rows = -(-(len(found.distributions) + 3) // 3)
    figure = new_figure(11, 2.8 + 2.6 * rows)
    above, below = figure.subfigures(2, height_ratios=[2.6 * rows, 2.8])
    panels = iter(above.subplots(rows, 3).ravel())
    both = real, synthetic
    for name in found.distributions:
        title, _, unit_name, unit = _FIELDS[name]
        values = [floats(jobs[name].drop_nulls()) / unit for jobs in both]
        _draw_tails(next(panels), title + unit_name, values, is_share=name == "cpu_share")
    gaps = [np.diff(floats(jobs["submit_time"])) for jobs in both]
    _draw_tails(next(panels), "Gap between submissions, seconds", gaps, is_share=False)

    axes = next(panels)
    for jobs, side in zip(both, _SIDES, strict=True):
        axes.plot(100 * week_shares(jobs, calendar.zone), label=side, linewidth=1)
    axes.set_xticks(range(12, 168, 24), ["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"])
    axes.set(xlabel="Hour of the week", ylabel="% of submissions")
    above.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=2)

    axes = next(panels)
    axes.axline((0, 0), slope=1, color="#bbbbbb", zorder=0)
    axes.scatter(*np.reshape(_correlations(found), (-1, 2)).T, color=COLOURS[2], s=16)
    axes.set(xlabel="Correlation of two fields, real", ylabel="Synthetic", xlim=(-1, 1), ylim=(-1, 1))
    for unused in panels:
        unused.set_axis_off()
    below.text(0.06, 0.97, "\n".join(_findings(found)), family="monospace", va="top", fontsize=10)
    return figure


def _draw_tails(axes: Any, title: str, sides: list[Any], is_share: bool) -> None:
    for values, style in zip(sides, ("-", "--"), strict=True):
        shares = np.union1d(np.geomspace(1 / len(values), 1, 200), np.linspace(0.01, 1, 100))
        axes.plot(np.quantile(values, 1 - shares), shares, style)
    if not is_share and any(values.any() for values in sides):
        use_log_scale(axes, "x")
        use_log_scale(axes, "y")
        axes.locator_params(axis="x", numticks=5)
    axes.set(xlabel=title, ylabel="Share of jobs above")
