"""sacct's aligned table, as it prints without -P, as rows."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice, pairwise

import polars as pl

from jobfit.formats.columns import row_frames
from jobfit.formats.reading import LINES_BEFORE_HEADER, MAX_COLUMNS, Reading, quoted
from jobfit.formats.source import ESCAPED_BYTE, Text
from jobfit.schedulers.slurm.formats.sacct_columns import (
    LASTING_STEPS,
    ONLY_JOBS_HAVE,
    ONLY_STEPS_HAVE,
    READ,
    column_named,
    column_starting,
)

_CHARACTER = re.compile(f"{ESCAPED_BYTE.pattern}|.")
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
        if rule.count(" -") > MAX_COLUMNS or not _RULE.fullmatch(rule):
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
    job_id = ""
    for number, line in islice(enumerate(text.lines(), start=1), table.lines_to_skip, None):
        if not line.strip():
            continue
        if line.strip() == table.header or not line.strip(" -"):
            reading.skip(number)
            continue
        row = _row(line, table)
        if row is None:
            reading.report(number, f"{quoted(line)} does not line up with the table's columns")
        else:
            reading.rows += 1
            if "JobID" in row:
                row["JobID"] = _uncut_id(row, job_id)
                job_id = row["JobID"].partition(".")[0]
            yield number, row


def _uncut_id(row: dict[str, str], job_id_above: str) -> str:
    """A long job id leaves no room for the name of a step, or even for its dot."""
    shown, name = row["JobID"], row.get("JobName")
    start = shown.removesuffix("+")
    if start == shown or not job_id_above or not f"{job_id_above}.".startswith(start):
        return shown
    if name in LASTING_STEPS:
        return f"{job_id_above}.{name}"
    own_values = [row[column] for column in ONLY_JOBS_HAVE if column in row]
    has_usage = any(map(row.get, ONLY_STEPS_HAVE))
    if start.endswith(".") or (not any(own_values) if own_values else has_usage):
        # With no name to go by, it may be the batch step, and so counts beside all others.
        return f"{job_id_above}.{'b+' if name is None else '+'}"
    return shown


def _row(line: str, table: Table) -> dict[str, str] | None:
    """sacct pads by bytes, and a terminal's copy by characters."""
    line = line[: 4 * (table.gaps[-1] + 1)]
    for places in (_by_bytes(line), line):
        if not any("".join(places[at : at + 1]).strip() for at in table.gaps):
            return {name: "".join(places[span]).strip() for name, span in table.spans.items()}
    return None


def _by_bytes(line: str) -> Sequence[str]:
    """An item for each byte that sacct printed. A column's edge may have cut a character in two."""
    if line.isascii() and "\\x" not in line:
        return line
    places: list[str] = []
    for character in _CHARACTER.findall(line):
        places += [character, *[""] * (len(character.encode()) - len(character))]
    return places
