"""A report's parts, which the terminal and the page both show, and their text for the terminal."""

import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from jobfit.render.table import aligned

_MAX_CELL_CHARACTERS = 60


@dataclass(frozen=True, slots=True)
class Table:
    headings: list[str]
    rows: list[list[str]]
    text_columns: int = 1  # The rest hold figures.
    marked_row: int | None = None


@dataclass(frozen=True, slots=True)
class Section:
    """All of it is plain text, which may be users' own."""

    key: str
    title: str
    lead: str
    table: Table | None = None
    details: list[str] = field(default_factory=list)  # On the page only.


def terminal_text(
    first_line: str, parts: Sequence[Section], notes: Mapping[str, Sequence[str]], width: int
) -> str:
    """`notes` are by their title."""

    def wrapped(text: str, first_indent: str = "  ") -> list[str]:
        indent = " " * len(first_indent)
        return textwrap.wrap(
            text, width, initial_indent=first_indent, subsequent_indent=indent, break_on_hyphens=False
        )

    lines = [first_line]
    for section in parts:
        lines += ["", section.title, *wrapped(section.lead)]
        if section.table:
            lines += _aligned(section.table)
    for title, some in notes.items():
        if some:
            lines += ["", title, *(line for note in some for line in wrapped(note, "  - "))]
    return "\n".join(lines)


def _aligned(table: Table) -> list[str]:
    rows = [
        [
            cell if len(cell) <= _MAX_CELL_CHARACTERS else cell[: _MAX_CELL_CHARACTERS - 3] + "..."
            for cell in row
        ]
        for row in (table.headings, *table.rows)
    ]
    return [f"    {line}" for line in aligned(rows, range(table.text_columns))]
