"""The report in brief, for a terminal."""

import textwrap

from jobfit.reports.replay.findings import Findings
from jobfit.reports.replay.outline import ASSUMPTIONS_TITLE, GAPS_TITLE, scope, sections
from jobfit.reports.replay.wording import Table

_MOST_USERS = 3
_LONGEST_CELL = 60


def terminal_report(findings: Findings, width: int) -> str:
    def wrapped(text: str, first_indent: str = "  ") -> list[str]:
        indent = " " * len(first_indent)
        return textwrap.wrap(
            text, width, initial_indent=first_indent, subsequent_indent=indent, break_on_hyphens=False
        )

    lines = [f"Replayed {scope(findings)}."]
    for section in sections(findings, _MOST_USERS):
        lines += ["", section.title, *wrapped(section.lead)]
        if section.table:
            lines += _aligned(section.table)
    for title, notes in ((GAPS_TITLE, findings.gaps), (ASSUMPTIONS_TITLE, findings.assumptions)):
        if notes:
            lines += ["", title, *(line for note in notes for line in wrapped(note, "  - "))]
    return "\n".join(lines)


def _aligned(table: Table) -> list[str]:
    rows = [
        [cell if len(cell) <= _LONGEST_CELL else cell[: _LONGEST_CELL - 3] + "..." for cell in row]
        for row in (table.headings, *table.rows)
    ]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    forms = [f"{'<' if number < table.text_columns else '>'}{width}" for number, width in enumerate(widths)]
    return [("    " + "  ".join(map(format, row, forms))).rstrip() for row in rows]
