"""Histograms for a terminal, as a picture and as data."""

import math
import textwrap
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from jobfit.features.profiles.histogram import Histogram, scale_for, why_left_out
from jobfit.render.figures import new_figure, use_log_scale
from jobfit.render.wording import counted, percent
from jobfit.units import printable

_EIGHTHS = " ▏▎▍▌▋▊▉"
_CROWDED_SHARE = 0.8
_MAX_TICKS = 10


def _number(value: float, digits: int = 3) -> str:
    return f"{value:z,.0f}" if 10 ** (digits - 1) <= abs(value) < 1e12 else f"{value:z.{digits}g}"


def _amount(value: float, histogram: Histogram, digits: int = 3) -> str:
    scale, symbol = scale_for(value, histogram.unit)
    return f"{_number(value / scale, digits)} {symbol}".rstrip()


def _scale(histogram: Histogram) -> tuple[float, str]:
    """Of a linear axis: the unit in which its edges are the roundest."""
    edges = histogram.edges
    sizes = (max(-edges[0], edges[-1]), max(-edges[1], edges[-2]), edges[1] - edges[0])
    scales = [scale_for(size, histogram.unit) for size in sizes]
    return min(scales, key=lambda scale: len(f"{sizes[2] / scale[0]:.6g}"))


def _edge_labels(histogram: Histogram) -> list[str]:
    scale, symbol = _scale(histogram)
    for digits in range(3 if histogram.is_log else 5, 16):
        labels = [
            _amount(edge, histogram, digits)
            if histogram.is_log
            else f"{_number(edge / scale, digits)} {symbol}"
            for edge in histogram.edges
        ]
        if len(set(labels)) == len(labels):
            break
    return [label.rstrip() for label in labels]


def _bin_labels(histogram: Histogram) -> list[str]:
    if histogram.is_whole_numbers:
        ends = [(f"{low:,.0f}", f"{high - 1:,.0f}") for low, high in pairwise(histogram.edges)]
    else:
        ends = list(pairwise(_edge_labels(histogram)))
    width = max(len(high) for _, high in ends)
    return [
        low if low == high and histogram.is_whole_numbers else f"{low} to {high:>{width}}"
        for low, high in ends
    ]


def _heading(histogram: Histogram) -> str:
    symbol = histogram.unit.symbol if histogram.is_log else _scale(histogram)[1]
    return f"{histogram.title} ({symbol})" if symbol and not histogram.is_log else histogram.title


def _footer(histogram: Histogram) -> str:
    median, mean = (_amount(value, histogram) for value in (histogram.median, histogram.mean))
    text = f"{counted(sum(histogram.counts), 'job')}; median {median}, mean {mean}."
    return f"{text} Left out: {why}." if (why := why_left_out(histogram.left_out)) else text


def histogram_text(
    histogram: Histogram, title: str | None, log_counts: bool, width: int, is_unicode: bool
) -> str:
    labels, jobs, tallest = _bin_labels(histogram), sum(histogram.counts), max(histogram.counts)
    label_width, count_width = max(map(len, labels)), len(f"{tallest:,}")
    room = max(10, width - label_width - count_width - 12)
    lines = [printable(title) if title else _heading(histogram)]
    for label, count in zip(labels, histogram.counts, strict=True):
        share = math.log1p(count) / math.log1p(tallest) if log_counts else count / tallest
        eighths = max(round(share * room * 8), count > 0)
        bar = "█" * (eighths // 8) + _EIGHTHS[eighths % 8] if is_unicode else "#" * math.ceil(eighths / 8)
        lines.append(
            f"  {label:>{label_width}} {count:>{count_width},} {percent(count / jobs):>5}  {bar}".rstrip()
        )
    footer = _footer(histogram)
    if len(labels) > 5 and histogram.counts[0] > _CROWDED_SHARE * jobs and not histogram.is_log:
        footer += " --log or --max spreads out the first bin."
    return "\n".join(lines + textwrap.wrap(footer, width, break_on_hyphens=False))


def histogram_figure(histograms: Sequence[Histogram], title: str | None, log_counts: bool) -> Any:
    figure = new_figure(9, 0.7 + 3.8 * len(histograms))
    for axes, histogram in zip(
        figure.subplots(len(histograms), squeeze=False)[:, 0], histograms, strict=True
    ):
        scale = 1 if histogram.is_log else _scale(histogram)[0]
        is_single_values = histogram.is_whole_numbers and histogram.edges[1] - histogram.edges[0] == 1
        edges = [edge / scale - is_single_values / 2 for edge in histogram.edges]
        widths = [high - low for low, high in pairwise(edges)]
        gap = 0.6 if len(widths) <= 100 else 0
        axes.bar(
            edges[:-1],
            histogram.counts,
            widths,
            align="edge",
            edgecolor="white",
            linewidth=gap,
        )
        if histogram.is_log:
            use_log_scale(axes, "x")
            every = math.ceil(len(edges) / _MAX_TICKS)
            axes.set_xticks(edges[::every], _edge_labels(histogram)[::every])
            axes.set_xticks([], minor=True)
        elif histogram.is_whole_numbers:
            axes.locator_params(axis="x", integer=True, min_n_ticks=1)
        if log_counts:
            use_log_scale(axes, "y")
            axes.set_ylim(bottom=0.7)
        else:
            axes.locator_params(axis="y", integer=True)
        axes.yaxis.set_major_formatter("{x:,.0f}")
        axes.set_title(
            printable(title) if title else histogram.title, loc="left", fontweight="bold", wrap=True
        )
        axes.set_xlabel(
            f"{_heading(histogram)}\n\n{textwrap.fill(_footer(histogram), 105, break_on_hyphens=False)}"
        )
        axes.set_ylabel("Jobs")
    return figure


def histogram_data(expression: str, histogram: Histogram, title: str | None) -> dict[str, object]:
    bins = zip(pairwise(histogram.edges), histogram.counts, strict=True)
    return {
        "expression": expression,
        "title": title or histogram.title,
        "unit": histogram.unit.symbol or None,
        "jobs": sum(histogram.counts),
        "median": histogram.median,
        "mean": histogram.mean,
        "left_out": histogram.left_out,
        "bins": [{"low": low, "high": high, "jobs": count} for (low, high), count in bins],
    }
