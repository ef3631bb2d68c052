"""sacct's aligned table, as it prints without -P, as rows."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice, pairwise

import polars as pl

from jobfit.formats.columns import row_frames
from jobfit.formats.reading import LINES_BEFORE_HEADER, Reading, quoted
from jobfit.formats.source import Text
from jobfit.schedulers.slurm.formats.sacct_columns import READ, column_named, column_starting

_RULE = re.compile(r" *-+( +-+)+ *")


@dataclass(frozen=True, slots=True)
class Table:
    header: str
    lines_to_skip: int
    spans: dict[str, slice]
    gaps: tuple[int, ...]  # Where every row has a space.


def find_table(head: str) -> Table | None:
    lines = head.split("\n")[:LINES_BEFORE_HEADER]
    for number, (header, rule) in enumerate(pairwise(lines), start=2):
        if not _RULE.fullmatch(rule):
            continue
        every_span = [slice(*dashes.span()) for dashes in re.finditer("-+", rule)]
        spans = {}
        for span in every_span:
            heading = header[span].strip()
            is_cut = len(heading) == span.stop - span.start
            name = column_named(heading) or (column_starting(heading) if is_cut else None)
            if name is not None and name in READ:
                spans[name] = span
        if len(spans) >= 2:
            return Table(header.strip(), number, spans, tuple(span.stop for span in every_span))
    return None


def read_rows(text: Text, table: Table, reading: Reading) -> Iterator[pl.DataFrame]:
    return row_frames(_rows(text, table, reading), table.spans)


def _rows(text: Text, table: Table, reading: Reading) -> Iterator[tuple[int, dict[str, str]]]:
    for number, line in islice(enumerate(text.lines(), start=1), table.lines_to_skip, None):
        if line.strip() in ("", table.header) or _RULE.fullmatch(line):
            continue
        row = _row(line, table)
        if row is None:
            reading.report(number, f"{quoted(line)} does not line up with the table's columns")
        else:
            reading.rows += 1
            yield number, row


def _row(line: str, table: Table) -> dict[str, str] | None:
    """sacct pads by bytes, and a terminal's copy by characters."""
    # A character that the column's edge cut in two has become a replacement mark, for one byte or two.
    for width in (1, 2):
        data = line.replace("\ufffd", "?" * width).encode()
        if _lines_up(data, table):
            return {name: data[span].decode(errors="replace").strip() for name, span in table.spans.items()}
    if _lines_up(line, table):
        return {name: line[span].strip() for name, span in table.spans.items()}
    return None


def _lines_up(line: str | bytes, table: Table) -> bool:
    return not any(line[at : at + 1].strip() for at in table.gaps)
