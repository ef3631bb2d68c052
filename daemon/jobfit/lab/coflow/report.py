"""Scores as a table, as JSON and as a plot, and a schedule as rows."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import polars as pl

from jobfit.arrays import Floats, Indices
from jobfit.lab.coflow.comparison import Estimate, PolicyName, Score
from jobfit.lab.coflow.fabric import Step
from jobfit.lab.coflow.trace import Trace
from jobfit.render.figures import new_figure, use_log_scale
from jobfit.render.table import aligned
from jobfit.render.wording import UNKNOWN

_CAVEAT = "Flows are simulated, not packets as in the DeepCS study: no TCP ramp-up, loss or control delay."
# By field: its heading and format.
_COLUMNS = {
    "mean_completion_seconds": ("mean (s)", "{:,.3f}"),
    "p95_completion_seconds": ("p95 (s)", "{:,.3f}"),
    "gain_over_fair": ("gain on fair", "{:z.1%}"),
    "gain_over_varys": ("gain on varys", "{:z.1%}"),
    "lower_bound_seconds": ("bound (s)", "{:,.3f}"),
    "ratio_to_lower_bound": ("mean/bound", "{:.2f}"),
}
_FRAME_ROWS = 100_000
_SAME_RATE = 1e-9
# Flows, and the start, end and share of a port of each.
_Stretches = tuple[Indices, Floats, Floats, Floats]


def scores_object(scores: Sequence[Score], chosen: PolicyName) -> dict[str, object]:
    """The chosen policy's figures at the highest load stand at the top."""
    headline = [score for score in scores if score.policy is chosen][-1]
    return {**_fields(headline), "results": list(map(_fields, scores))}


def score_lines(scores: Sequence[Score], title: str) -> list[str]:
    legend = "No schedule's mean is below the bound."
    if scores[0].mean_completion_seconds.margin is not None:
        legend += " ± is a 95% interval over seeds."
    return [title, "", *aligned(_rows(scores), left=[0]), "", legend, _CAVEAT]


def _fields(score: Score) -> dict[str, object]:
    fields: dict[str, object] = {"policy": score.policy, "load": score.load}
    intervals = {}
    for name in _COLUMNS:
        estimate = getattr(score, name)
        fields[name] = estimate and estimate.value
        if estimate and estimate.margin is not None:
            intervals[name] = [estimate.value - estimate.margin, estimate.value + estimate.margin]
    return {**fields, "intervals": intervals}


def _rows(scores: Sequence[Score]) -> list[tuple[str, ...]]:
    """Headings first."""
    columns = [["policy", *(score.policy for score in scores)]]
    if scores[0].load is not None:
        columns.append(["load", *(f"{score.load:g}" for score in scores)])
    for name, (heading, form) in _COLUMNS.items():
        estimates = [getattr(score, name) for score in scores]
        has_margin = name.startswith(("mean", "gain"))
        if any(estimates):
            columns.append([heading, *(_cell(estimate, form, has_margin) for estimate in estimates)])
    return list(zip(*columns, strict=True))


def _cell(estimate: Estimate | None, form: str, has_margin: bool) -> str:
    if estimate is None:
        return UNKNOWN
    margin = f" ±{form.format(estimate.margin)}" if has_margin and estimate.margin is not None else ""
    return form.format(estimate.value) + margin


def scores_figure(scores: Sequence[Score], title: str) -> Any:
    """Against load where there are several, and else policy beside policy."""
    figure = new_figure(11, 4.2)
    figure.suptitle(title)
    if len({score.load for score in scores}) > 1:
        _draw_by_load(figure, scores)
    else:
        _draw_by_policy(figure, scores)
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=6)
    return figure


def _colour(policy: PolicyName) -> str:
    return f"C{list(PolicyName).index(policy)}"


def _draw_by_load(figure: Any, scores: Sequence[Score]) -> None:
    panels = [
        ("mean_completion_seconds", "Mean completion time (s)", 1),
        ("p95_completion_seconds", "95th percentile (s)", 1),
    ]
    if scores[0].gain_over_fair:
        panels.append(("gain_over_fair", "Gain on fair sharing (%)", 100))
    bounds = {score.load: score.lower_bound_seconds.value for score in scores}
    for axes, (name, label, scale) in zip(figure.subplots(1, len(panels)), panels, strict=True):
        for policy in dict.fromkeys(score.policy for score in scores):
            estimates = [getattr(score, name) for score in scores if score.policy is policy]
            values = [scale * estimate.value for estimate in estimates]
            margins = [scale * (estimate.margin or 0) for estimate in estimates]
            axes.plot(list(bounds), values, "o-", color=_colour(policy), markersize=4, label=policy)
            axes.errorbar(list(bounds), values, margins, fmt="none", color=_colour(policy), alpha=0.5)
        axes.set(xlabel="Load", ylabel=label, xticks=list(bounds))
    figure.axes[0].plot(list(bounds), list(bounds.values()), "k:", label="lower bound")
    for axes in figure.axes[:2]:
        axes.set_ylim(bottom=0)


def _draw_by_policy(figure: Any, scores: Sequence[Score]) -> None:
    means, tails, spread = figure.subplots(1, 3)
    for score in scores:
        colour = _colour(score.policy)
        for axes, estimate in ((means, score.mean_completion_seconds), (tails, score.p95_completion_seconds)):
            bars = axes.barh(
                score.policy, estimate.value, xerr=estimate.margin, color=colour, label=score.policy
            )
            axes.bar_label(bars, fmt="{:,.3f}", padding=3)
        shares = np.linspace(0, 1, 400)
        seconds = np.quantile(score.completion_seconds, shares, method="inverted_cdf")
        spread.plot(seconds, 100 * shares, color=colour)
    means.axvline(scores[0].lower_bound_seconds.value, color="k", linestyle=":", label="lower bound")
    for axes, label in ((means, "Mean completion time (s)"), (tails, "95th percentile (s)")):
        axes.set_xlabel(label)
        axes.margins(x=0.3)
        axes.invert_yaxis()
    spread.set(xlabel="Completion time (s)", ylabel="Coflows done (%)")
    if scores[0].completion_seconds.any():
        use_log_scale(spread, "x")


def schedule_frames(trace: Trace, steps: Iterable[Step]) -> Iterator[pl.DataFrame]:
    """In order of end. Flows are numbered from 1, in the trace's order."""
    hosts, coflows = pl.Series(trace.host_names), pl.Series(trace.coflow_names)

    def frame(parts: list[_Stretches]) -> pl.DataFrame:
        flows, starts, ends, shares = map(np.concatenate, zip(*parts, strict=True))
        columns = {
            "flow": flows + 1,
            "coflow": coflows.gather(trace.coflow[flows]),
            "source": hosts.gather(trace.source[flows]),
            "destination": hosts.gather(trace.destination[flows]),
            "start_seconds": starts,
            "end_seconds": ends,
            "bytes_per_second": shares * trace.port_bytes_per_second,
        }
        return pl.DataFrame(columns).sort("end_seconds", "flow")

    parts: list[_Stretches] = []
    rows = 0
    for part in _stretches(len(trace.coflow), steps):
        if rows >= _FRAME_ROWS:
            yield frame(parts)
            parts, rows = [], 0
        parts.append(part)
        rows += len(part[0])
    yield frame(parts)


def _stretches(flow_count: int, steps: Iterable[Step]) -> Iterator[_Stretches]:
    """Joins the steps over which a flow's rate stays the same."""
    starts, ends, shares, next_shares = np.zeros((4, flow_count))
    sending = np.empty(0, np.intp)
    for step in steps:
        flows = step.rates.flows
        next_shares[flows] = step.rates.shares
        over = sending[np.abs(next_shares[sending] - shares[sending]) > _SAME_RATE * shares[sending]]
        yield over, starts[over], ends[over], shares[over]
        shares[over] = 0
        begun = flows[shares[flows] == 0]
        starts[begun], shares[begun] = step.start_seconds, next_shares[begun]
        ends[flows] = np.minimum(step.start_seconds + step.sending_seconds, step.end_seconds)
        next_shares[flows] = 0
        sending = flows
    yield sending, starts[sending], ends[sending], shares[sending]
