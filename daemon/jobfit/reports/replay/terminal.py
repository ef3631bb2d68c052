"""The report in brief, for a terminal."""

import textwrap
from collections.abc import Mapping, Sequence

from jobfit.reports.rendering.table import aligned
from jobfit.reports.rendering.wording import Section, Table
from jobfit.reports.replay.findings import Findings
from jobfit.reports.replay.outline import ASSUMPTIONS_TITLE, GAPS_TITLE, scope, sections

_MOST_USERS = 3
_LONGEST_CELL = 60


def terminal_report(findings: Findings, width: int) -> str:
    notes = {GAPS_TITLE: findings.gaps, ASSUMPTIONS_TITLE: findings.assumptions}
    return terminal_text(f"Replayed {scope(findings)}.", sections(findings, _MOST_USERS), notes, width)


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
        [cell if len(cell) <= _LONGEST_CELL else cell[: _LONGEST_CELL - 3] + "..." for cell in row]
        for row in (table.headings, *table.rows)
    ]
    return [f"    {line}" for line in aligned(rows, range(table.text_columns))]
