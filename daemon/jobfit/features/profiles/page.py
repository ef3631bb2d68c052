"""Profiles as an HTML page, with scatter plots and box plots of their jobs."""

import math
from dataclasses import dataclass, replace

import numpy as np
from markupsafe import Markup

from jobfit.arrays import Floats, Indices
from jobfit.core.profile.expressions import Columns, parse_expression
from jobfit.core.profile.job_metrics import BYTES, SECONDS
from jobfit.core.profile.match import Labels, coordinates
from jobfit.features.profiles.clustering import sample_indices
from jobfit.features.profiles.report import (
    Findings,
    findings_sections,
    score,
    share,
    shares_section,
    steering_rules,
    sweep_table,
)
from jobfit.features.profiles.traits import Trait, scaled, traits_of
from jobfit.render.figures import GREY, chart_svg, new_chart
from jobfit.render.page import BarPart, render_page
from jobfit.render.wording import JOULES_PER_WH, percent
from jobfit.units import DAY, HOUR, KIB, MINUTE, printable

_COLOURS = (
    *("#2f7ed8", "#e69f00", "#009e73", "#d5501e", "#cc79a7"),
    *("#56c4e9", "#8a63d2", "#a3b018", "#9c6b3f", "#e8467c"),
)
_SMALLER_PROFILES_COLOUR, _NO_PROFILE_COLOUR = "#5f7d8c", "#a9adb3"
_MAX_CHARTED_JOBS, _MAX_DOTS, _MAX_TICKS = 200_000, 2500, 5
_ROUND_SECONDS = (1, 10, MINUTE, 10 * MINUTE, HOUR, 6 * HOUR, DAY, 7 * DAY, 30 * DAY)


@dataclass(frozen=True, slots=True)
class _Scale:
    """Each job's position along one axis, from 0 to 1, and the axis's labels by position."""

    title: str
    positions: Floats
    ticks: dict[float, str]


def html_page(findings: Findings, source: str) -> str:
    census, discovery = findings.census, findings.discovery
    figures = [
        (f"{len(census.members):,}", "profiles"),
        (f"{census.jobs:,}", "jobs"),
        (percent(share(census.noise_jobs, census.jobs), 1), "of them fit no profile"),
    ]
    sections = findings_sections(findings)
    if discovery:
        figures.append((score(discovery.grouping.chosen.silhouette), "silhouette; 1 is best"))
        sections[0] = replace(sections[0], table=sweep_table(discovery))

    rows = np.flatnonzero(findings.jobs.has_run)
    rows = rows[sample_indices(len(rows), _MAX_CHARTED_JOBS)]
    columns = {name: values[rows] for name, values in findings.jobs.columns.items()}
    labels, traits, dots = findings.labels[rows], traits_of(columns)[0], sample_indices(len(rows), _MAX_DOTS)
    scales = [_trait_scale(trait, columns) for trait in traits]
    pairs = [[scales[0], other] for other in scales[1:]]
    if len(scales) > 2:
        pairs.append(_component_scales(coordinates([scaled(one.axis, columns) for one in traits], columns)))
    profile_count = min(len(census.members), len(_COLOURS))

    return render_page(
        "features/profiles/page.html",
        source=printable(source),
        figures=figures,
        shares=shares_section(findings),
        bar=_bar(findings),
        members=census.members,
        colour_of=_colour_of,
        dot_count=len(dots),
        scatter_plots={f"{y.title} against {x.title}": _scatter_plot(x, y, labels, dots) for x, y in pairs},
        box_plots={scale.title: _box_plot(scale, labels, profile_count) for scale in scales},
        sections=sections,
        rules=steering_rules(findings, findings.suggestions or ()),
        notes=list(map(printable, findings.notes)),
    )


def _colour_of(label: int) -> str:
    if label < 0:
        return _NO_PROFILE_COLOUR
    return _COLOURS[label] if label < len(_COLOURS) else _SMALLER_PROFILES_COLOUR


def _bar(findings: Findings) -> list[BarPart]:
    census = findings.census
    larger, smaller = census.members[: len(_COLOURS)], census.members[len(_COLOURS) :]
    return [
        *(BarPart(f"{n + 1}. {one.profile.name}", one.jobs, _COLOURS[n]) for n, one in enumerate(larger)),
        BarPart("smaller profiles", sum(one.jobs for one in smaller), _SMALLER_PROFILES_COLOUR),
        BarPart("no profile", census.noise_jobs + census.unmeasured_jobs, _NO_PROFILE_COLOUR),
    ]


def _trait_scale(trait: Trait, columns: Columns) -> _Scale:
    expression = parse_expression(trait.axis.expression)
    values = np.maximum(expression.values(columns), trait.axis.low or 0)
    is_share = expression.metrics != ("gpus",) and trait.axis.high is not None
    if is_share:
        values, marks = np.minimum(values, 1), [0, 0.25, 0.5, 0.75, 1]
    elif not trait.axis.is_log:
        marks = list(range(int(np.nanmax(values)) + 1))
    elif expression.unit == SECONDS:
        marks = list(_ROUND_SECONDS)
    elif expression.unit and expression.unit._replace(seconds=0) == BYTES:
        marks = [KIB * 32.0**power for power in range(10)]
    else:
        base = 4.0 if expression.metrics == ("cpus",) else 10.0
        unit = JOULES_PER_WH if expression.metrics == ("energy",) else 1
        marks = [unit * base**power for power in range(-1, 12)]
    transform = np.log10 if trait.axis.is_log else np.asarray
    low, high = (0, 1) if is_share else (float(np.nanmin(values)), float(np.nanmax(values)))
    marks = [mark for mark in marks if low <= mark <= high]
    marks = marks[:: math.ceil(len(marks) / _MAX_TICKS)] if len(marks) > 1 else [low, high]
    start, span = transform(low), transform(high) - transform(low) or 1
    ticks = {float((transform(mark) - start) / span): trait.show(mark) for mark in marks}
    return _Scale(trait.title[0].upper() + trait.title[1:], (transform(values) - start) / span, ticks)


def _component_scales(points: Floats) -> list[_Scale]:
    """The first two principal components."""
    centred = np.nan_to_num(points - np.nanmean(points, axis=0))
    variances, components = np.linalg.eigh(centred.T @ centred)
    scales = []
    for name, index in (("First", -1), ("Second", -2)):
        values = centred @ components[:, index]
        title = f"{name} component, {variances[index] / variances.sum():.0%} of variance"
        scales.append(_Scale(title, (values - values.min()) / (np.ptp(values) or 1), {}))
    return scales


def _scatter_plot(x: _Scale, y: _Scale, labels: Labels, rows: Indices) -> Markup:
    axes = new_chart(4.2, 3.3)
    # Jobs of one size would hide each other.
    jitter = np.random.default_rng(0).uniform(-0.008, 0.008, (2, len(rows)))
    xs, ys = np.array([x.positions[rows], y.positions[rows]]) + jitter
    colours = np.array([_colour_of(label) for label in labels[rows]])
    for colour in np.unique(colours):
        own = colours == colour
        axes.plot(xs[own], ys[own], "o", color=colour, markersize=2.5, markeredgewidth=0, gid=f"dots{colour}")
    axes.set_xticks(list(x.ticks), x.ticks.values())
    axes.set_yticks(list(y.ticks), y.ticks.values())
    axes.set(xlabel=x.title, ylabel=y.title)
    return chart_svg(axes)


def _box_plot(scale: _Scale, labels: Labels, profile_count: int) -> Markup:
    """Whiskers reach the 5th and 95th percentiles. Behind each box lies its density."""
    axes = new_chart(4.2, 0.7 + 0.32 * profile_count)
    for label in range(profile_count):
        values, colour = scale.positions[labels == label], _COLOURS[label]
        values = values[~np.isnan(values)]
        if not len(values):
            axes.text(0, label, "not measured", va="center", size=9)
            continue
        counts, edges = np.histogram(values, 40, (0, 1))
        density = np.convolve(counts, [1, 2, 1], "same")
        half = 0.45 * density / density.max()
        axes.fill_between(
            edges[1:] - edges[1] / 2, label - half, label + half, color=colour, alpha=0.25, lw=0
        )
        axes.boxplot(
            values,
            positions=[label],
            orientation="horizontal",
            whis=(5, 95),
            widths=0.35,
            showfliers=False,
            showcaps=False,
            patch_artist=True,
            boxprops={"facecolor": colour, "edgecolor": colour, "gid": f"box-{label}"},
            whiskerprops={"color": colour},
            medianprops={"color": GREY, "linewidth": 1.5},
        )
    axes.set_xticks(list(scale.ticks), scale.ticks.values())
    axes.set_yticks(range(profile_count), [str(label + 1) for label in range(profile_count)])
    axes.set(xlabel=scale.title, xlim=(-0.05, 1.05), ylim=(profile_count - 0.5, -0.5))
    return chart_svg(axes)
