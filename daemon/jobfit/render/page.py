"""HTML pages that need no script, no other file and no network, and the parts that they are made of."""

from collections.abc import Sequence
from html import escape
from importlib import resources
from typing import NamedTuple

from jobfit.render.sections import Section, Table


class Part(NamedTuple):
    label: str
    value: float
    style: str


def html_document(title: str, style: str, body_html: str) -> str:
    return f"""<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>{escape(title)}</title>
<style>
{style}</style>
</head>
<body>
{body_html}
</body>
</html>
"""


def report_page(title: str, main_html: str, more_style: str = "") -> str:
    style = resources.files(__package__).joinpath("page.css").read_text(encoding="utf-8")
    return html_document(title, style + more_style, f"<main>\n{main_html}\n</main>")


def figures_html(figures: Sequence[tuple[str, str]]) -> str:
    cells = "".join(f"<div><b>{escape(value)}</b>{escape(label)}</div>" for value, label in figures)
    return f'<div class="figures">{cells}</div>' if cells else ""


def section_html(section: Section, chart: str) -> str:
    table = _table(section.table) if section.table else ""
    details = "".join(f'<p class="detail">{escape(text)}</p>' for text in section.details)
    return (
        f'<section id="{section.key}"><h2>{escape(section.title)}</h2>'
        f"<p>{escape(section.lead)}</p>{chart}{table}{details}</section>"
    )


def _table(table: Table) -> str:
    def row(tag: str, cells: Sequence[str], is_marked: bool = False) -> str:
        styles = [' class="text"'] * table.text_columns + [""] * (len(cells) - table.text_columns)
        inner = "".join(
            f"<{tag}{style}>{escape(cell)}</{tag}>" for cell, style in zip(cells, styles, strict=True)
        )
        return f'<tr class="marked">{inner}</tr>' if is_marked else f"<tr>{inner}</tr>"

    rows = "".join(row("td", cells, number == table.marked_row) for number, cells in enumerate(table.rows))
    head = row("th", table.headings)
    return f'<div class="scroll"><table><thead>{head}</thead><tbody>{rows}</tbody></table></div>'


def notes_html(key: str, title: str, notes: Sequence[str]) -> str:
    items = "".join(f"<li>{escape(note)}</li>" for note in notes)
    return f'<section id="{key}"><h2>{title}</h2><ul>{items}</ul></section>' if notes else ""


def legend(entries: Sequence[tuple[str, str]]) -> str:
    items = "".join(f'<li><i class="{style}"></i>{escape(label)}</li>' for label, style in entries)
    return f'<ul class="legend">{items}</ul>'


def stacked_bar(parts: Sequence[Part]) -> str:
    shown = [part for part in parts if part.value > 0]
    total = sum(part.value for part in shown)
    pieces = "".join(f'<span class="{p.style}" style="width:{p.value / total:.2%}"></span>' for p in shown)
    return f'<div class="stack">{pieces}</div>{legend([(part.label, part.style) for part in shown])}'


def svg_text(x: float, y: float, text: str, anchor: str = "middle", style: str = "") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}" class="{style}">{escape(text)}</text>'
