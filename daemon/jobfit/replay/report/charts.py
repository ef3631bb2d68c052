"""Charts as inline SVG and HTML. Colours come from the page's style sheet, by class."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from html import escape
from typing import NamedTuple

from jobfit.render.page import svg_text

_WIDTH, _HEIGHT = 760, 290
_LEFT, _RIGHT, _TOP, _BOTTOM = 56, 24, 30, 46
_LABEL_WIDTH, _LABEL_HEIGHT = 7.8, 14  # A letter's, roughly.


class Point(NamedTuple):
    label: str
    x: float
    y: float


class Column(NamedTuple):
    label: str
    hint: str
    value: float
    mark: float


@dataclass(frozen=True, slots=True)
class _Axis:
    """Of shares, with round ticks that include 0."""

    ticks: list[float]
    first_pixel: float
    last_pixel: float

    def at(self, value: float) -> float:
        part = (value - self.ticks[0]) / (self.ticks[-1] - self.ticks[0])
        return round(self.first_pixel + part * (self.last_pixel - self.first_pixel), 1)


def _axis(values: Sequence[float], first_pixel: float, last_pixel: float) -> _Axis:
    low, high = min(0, *values), max(0.001, *values) * 1.08
    rough = (high - low) / 6
    power = 10.0 ** math.floor(math.log10(rough))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= rough)
    ticks = [step * n for n in range(math.floor(low / step), math.ceil(high / step) + 1)]
    return _Axis(ticks, first_pixel, last_pixel)


def _rule(y: float, style: str) -> str:
    return f'<line x1="{_LEFT}" x2="{_WIDTH - _RIGHT}" y1="{y}" y2="{y}" class="{style}"/>'


def _frame(description: str, y_axis: _Axis, y_title: str, x_title: str, shapes: list[str]) -> str:
    grid = [
        _rule(y_axis.at(tick), "grid") + svg_text(_LEFT - 8, y_axis.at(tick) + 4, f"{tick * 100:g}%", "end")
        for tick in y_axis.ticks
    ]
    titles = svg_text(0, 13, y_title, "start") + svg_text((_LEFT + _WIDTH - _RIGHT) / 2, _HEIGHT - 5, x_title)
    return (
        f'<div class="scroll"><svg viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img" '
        f'aria-label="{escape(description)}">'
        f"{''.join(grid)}{titles}{''.join(shapes)}</svg></div>"
    )


def trade_off(line: Sequence[Point], others: Sequence[Point], x_title: str, y_title: str) -> str:
    points = [*line, *others]
    x_axis = _axis([point.x for point in points], _LEFT, _WIDTH - _RIGHT)
    y_axis = _axis([point.y for point in points], _HEIGHT - _BOTTOM, _TOP)
    shapes = [svg_text(x_axis.at(tick), _HEIGHT - _BOTTOM + 18, f"{tick * 100:g}%") for tick in x_axis.ticks]
    path = " ".join(f"{x_axis.at(point.x)},{y_axis.at(point.y)}" for point in line)
    shapes.append(f'<polyline points="{path}" class="curve"/>')
    pixels = [(x_axis.at(point.x), y_axis.at(point.y)) for point in points]
    taken = [(x, y + 4, 10.0) for x, y in pixels]
    for number, (point, (x, y)) in enumerate(zip(points, pixels, strict=True)):
        is_ours = number < len(line)
        shapes.append(f'<circle cx="{x}" cy="{y}" r="5" class="{"enforced" if is_ours else "peer"}"/>')
        width = len(point.label) * _LABEL_WIDTH
        above, below, beside = (x, y - 11), (x, y + 21), (x + width / 2 + 11, y + 4)
        for label_x, label_y in (above, below, beside) if is_ours else (beside, below, above):
            label_x = min(max(label_x, _LEFT + width / 2), _WIDTH - width / 2)
            if all(
                abs(label_x - tx) > (width + tw) / 2 or abs(label_y - ty) >= _LABEL_HEIGHT
                for tx, ty, tw in taken
            ):
                taken.append((label_x, label_y, width))
                shapes.append(svg_text(label_x, label_y, point.label, style="label"))
                break
    return _frame(f"{y_title}, by {x_title.lower()}", y_axis, y_title, x_title, shapes)


def columns(entries: Sequence[Column], limit: float, x_title: str, y_title: str) -> str:
    """Bars, each with a mark for what was expected, against a line for the limit."""
    y_axis = _axis([limit, *(e.value for e in entries), *(e.mark for e in entries)], _HEIGHT - _BOTTOM, _TOP)
    slot = (_WIDTH - _LEFT - _RIGHT) / len(entries)
    width = min(slot * 0.7, 90)
    labelled_every = math.ceil((len(entries[0].label) + 3) * _LABEL_WIDTH / slot)
    shapes = []
    for number, entry in enumerate(entries):
        x, top = _LEFT + slot * (number + 0.5), y_axis.at(entry.value)
        shapes.append(
            f'<rect x="{x - width / 2:.1f}" y="{top}" width="{width:.1f}" height="{y_axis.at(0) - top:.1f}" '
            f'class="advised"><title>{escape(entry.hint)}</title></rect>'
            f'<circle cx="{x:.1f}" cy="{y_axis.at(entry.mark)}" r="4" class="expected"/>'
        )
        if number % labelled_every == 0:
            shapes.append(svg_text(x, _HEIGHT - _BOTTOM + 18, entry.label))
    shapes.append(_rule(y_axis.at(limit), "limit"))
    return _frame(f"{y_title}, over time", y_axis, y_title, x_title, shapes)
