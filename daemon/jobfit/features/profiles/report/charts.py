"""Projections and box plots as inline SVG. A profile's colour comes from the style sheet, by class."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from html import escape

import numpy as np

from jobfit.arrays import Floats
from jobfit.core.profile.expressions import Columns, parse_expression
from jobfit.core.profile.job_metrics import BYTES, SECONDS
from jobfit.core.profile.match import Labels
from jobfit.features.profiles.traits import Trait
from jobfit.render.page import svg_text
from jobfit.render.wording import JOULES_PER_WH
from jobfit.units import DAY, HOUR, KIB, MINUTE

COLOURS = 10  # Smaller profiles share one more.
_WIDTH = 380
_MOST_TICKS = 5
_ROW_HEIGHT = 30
_DENSITY_BINS = 40
_ROUND_SECONDS = (1, 10, MINUTE, 10 * MINUTE, HOUR, 6 * HOUR, DAY, 7 * DAY, 30 * DAY)


def style_of(label: int) -> str:
    if label < 0:
        return "none"
    return f"p{label}" if label < COLOURS else "rest"


@dataclass(frozen=True, slots=True)
class Scale:
    """Each job's place along one axis, from 0 to 1, and the ticks."""

    title: str
    places: Floats
    ticks: list[tuple[float, str]]


def trait_scale(trait: Trait, columns: Columns) -> Scale:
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
    along = np.log10 if trait.axis.is_log else np.asarray
    least, most = (0, 1) if is_share else (float(np.nanmin(values)), float(np.nanmax(values)))
    marks = [mark for mark in marks if least <= mark <= most]
    marks = marks[:: math.ceil(len(marks) / _MOST_TICKS)] if len(marks) > 1 else [least, most]
    low, span = along(least), along(most) - along(least) or 1
    ticks = [(float((along(mark) - low) / span), trait.show(mark)) for mark in marks]
    return Scale(trait.title[0].upper() + trait.title[1:], (along(values) - low) / span, ticks)


def component_scales(points: Floats) -> list[Scale]:
    """The first two principal components."""
    centred = np.nan_to_num(points - np.nanmean(points, axis=0))
    variances, components = np.linalg.eigh(centred.T @ centred)
    scales = []
    for name, place in (("First", -1), ("Second", -2)):
        along = centred @ components[:, place]
        title = f"{name} component, {variances[place] / variances.sum():.0%} of the variance"
        scales.append(Scale(title, (along - along.min()) / (np.ptp(along) or 1), []))
    return scales


def _svg(height: int, description: str, shapes: list[str]) -> str:
    return (
        f'<svg viewBox="0 0 {_WIDTH} {height}" role="img" aria-label="{escape(description)}">'
        f"{''.join(shapes)}</svg>"
    )


def _line(x1: float, y1: float, x2: float, y2: float, style: str = "grid") -> str:
    return f'<line x1="{x1:.1f}" y1="{y1:.1f}" x2="{x2:.1f}" y2="{y2:.1f}" class="{style}"/>'


def projection(across: Scale, up: Scale, labels: Labels, drawn: Labels) -> str:
    """`drawn` has the places of the jobs to show."""
    left, right, top, bottom, height = 62 if up.ticks else 10, _WIDTH - 26, 28, 250, 292
    shapes = [svg_text(0, 13, up.title, "start", "label")]
    shapes.append(svg_text((left + right) / 2, height - 5, across.title, style="label"))
    shapes += [_line(left, top, left, bottom), _line(left, bottom, right, bottom)]
    for place, text in across.ticks:
        x = left + place * (right - left)
        shapes += [_line(x, top, x, bottom), svg_text(x, bottom + 17, text)]
    for place, text in up.ticks:
        y = bottom - place * (bottom - top)
        shapes += [_line(left, y, right, y), svg_text(left - 7, y + 4, text, "end")]
    # Jobs of one size would hide each other.
    shake = np.random.default_rng(0).uniform(-2, 2, (2, len(drawn)))
    xs = left + across.places[drawn] * (right - left) + shake[0]
    ys = bottom - up.places[drawn] * (bottom - top) + shake[1]
    styles = np.array([style_of(label) for label in labels[drawn]])
    for style in sorted(set(styles)):
        own = (styles == style) & ~np.isnan(xs + ys)
        if dots := "".join(f"M{x:.1f} {y:.1f}h0" for x, y in zip(xs[own], ys[own], strict=True)):
            shapes.append(f'<path d="{dots}" class="dots {style}"/>')
    return _svg(height, f"{up.title} against {across.title}, by profile", shapes)


def box_plots(scale: Scale, labels: Labels, names: Sequence[str]) -> str:
    """Whiskers reach the 5th and 95th percentiles. Behind each box lies its density."""
    left, right, top = 26, _WIDTH - 26, 24
    bottom = top + _ROW_HEIGHT * len(names)
    shapes = [svg_text(0, 13, scale.title, "start", "label")]
    for place, text in scale.ticks:
        x = left + place * (right - left)
        shapes += [_line(x, top, x, bottom), svg_text(x, bottom + 16, text)]
    for label, name in enumerate(names):
        xs = left + scale.places[labels == label] * (right - left)
        xs, y = xs[~np.isnan(xs)], top + _ROW_HEIGHT * (label + 0.5)
        if not len(xs):
            shapes.append(svg_text(left, y + 4, f"{label + 1}: not measured", "start"))
            continue
        counts, edges = np.histogram(xs, _DENSITY_BINS, (left - 0.01, right + 0.01))
        density = np.convolve(counts, [1, 2, 1], "same")
        heights = density / density.max() * (_ROW_HEIGHT / 2 - 1)
        middles = (edges[1:] + edges[:-1]) / 2
        outline = zip([*middles, *middles[::-1]], [*(y - heights), *(y + heights)[::-1]], strict=True)
        low, first, median, third, high = np.quantile(xs, [0.05, 0.25, 0.5, 0.75, 0.95])
        shapes.append(
            f'<g class="{style_of(label)}"><title>{escape(name)}</title>'
            f'<polygon points="{" ".join(f"{x:.1f},{at:.1f}" for x, at in outline)}" class="density"/>'
            f"{_line(low, y, high, y, 'whisker')}"
            f'<rect x="{first - 1:.1f}" y="{y - 5}" width="{third - first + 2:.1f}" height="10" class="box"/>'
            f"{_line(median, y - 8, median, y + 8, 'median')}"
            f"{svg_text(0, y + 4, str(label + 1), 'start')}</g>"
        )
    return _svg(bottom + 24, f"{scale.title}, by profile", shapes)
