"""The delimiter and the columns of sacct's delimited text, from its header or from --columns."""

import re
from collections import Counter
from dataclasses import dataclass

from jobfit.formats.reading import LINES_BEFORE_HEADER, Reading
from jobfit.schedulers.slurm.formats.sacct_columns import column_named, worth_reading

_MOST_COLUMNS = 1000
_LEAST_KNOWN_SHARE = 0.2  # Of a header's columns. `sacct -o ALL` has many that we do not read.
_SPREADSHEET_DELIMITERS = (",", ";", "\t")


@dataclass(frozen=True, slots=True)
class Layout:
    delimiter: str
    headings: tuple[str, ...]
    names: tuple[str | None, ...]  # None for a column that we do not know.
    lines_to_skip: int
    is_quoted: bool

    @property
    def wanted(self) -> dict[str, int]:
        """Each column to keep, with its place. With no id to go by, all of a row identifies it."""
        known = {name: self.names.index(name) for name in worth_reading(self.names)}
        if "JobID" not in known and "JobIDRaw" not in known:
            known |= {
                f"unread {place}": place for place in range(len(self.names)) if place not in known.values()
            }
        return dict(sorted(known.items(), key=lambda item: item[1]))


def find_layout(head: str, reading: Reading) -> Layout | None:
    lines = head.split("\n")[:LINES_BEFORE_HEADER]
    for number, line in enumerate(lines, start=1):
        marks = Counter(re.findall(r"[^\w\"' %]+", line))
        likeliest = [mark for mark, _ in marks.most_common(3)]
        for delimiter in [reading.delimiter] if reading.delimiter else likeliest:
            headings = tuple(line.split(delimiter))
            names = tuple(map(column_named, headings[:_MOST_COLUMNS]))
            known = sum(name is not None for name in names)
            if known >= max(2, len(headings) * _LEAST_KNOWN_SHARE) and len(headings) <= _MOST_COLUMNS:
                is_quoted = delimiter in _SPREADSHEET_DELIMITERS or (len(delimiter) == 1 and '"' in line)
                return Layout(delimiter, headings, names, number, is_quoted)
    return _layout_by_flag([line for line in lines if line.strip()], reading) if reading.columns else None


def _layout_by_flag(lines: list[str], reading: Reading) -> Layout:
    headings = reading.columns
    if not any(map(column_named, headings)):
        raise reading.error(None, "--columns names none of sacct's columns, such as JobID,User,Submit")
    candidates = [reading.delimiter] if reading.delimiter else ["|", "\t", ";", ","]
    delimiter = max(candidates, key=lambda mark: sum(mark in line for line in lines))
    fields = Counter(line.count(delimiter) + 1 for line in lines).most_common(1)[0][0] if lines else 0
    if fields == len(headings) + 1 and all(line.endswith(delimiter) for line in lines[:-1] or lines):
        headings += ("",)  # sacct -p ends each row with the delimiter.
    elif fields != len(headings) and not (delimiter == "," and fields > len(headings)):
        raise reading.error(
            None,
            f"--columns names {len(headings)} columns, but most lines have {fields} between {delimiter!r}",
        )
    return Layout(
        delimiter, headings, tuple(map(column_named, headings)), 0, delimiter in _SPREADSHEET_DELIMITERS
    )
