"""sacct -P and -p, with any delimiter, as rows.

Lines with the right count of delimiters, which is nearly all, are split by polars a block at a time.
Only the others are looked at one by one.
"""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl

from jobfit.formats.columns import LINE
from jobfit.formats.reading import (
    LINES_BEFORE_HEADER,
    MAX_COLUMNS,
    MAX_LINE_BYTES,
    MAX_LINES_IN_A_ROW,
    DamagedError,
    Reading,
    quoted,
)
from jobfit.formats.source import Text
from jobfit.schedulers.slurm.formats.repair import fit_to_columns, is_free_text
from jobfit.schedulers.slurm.formats.sacct_columns import column_named, worth_reading
from jobfit.units import MIB

_MIN_KNOWN_SHARE = 0.2  # Of a header's columns. `sacct -o ALL` has many that we do not read.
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
            names = tuple(map(column_named, headings[:MAX_COLUMNS]))
            known = sum(name is not None for name in names)
            if known >= max(2, len(headings) * _MIN_KNOWN_SHARE) and len(headings) <= MAX_COLUMNS:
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


BLOCK_BYTES = 8 * MIB
# Joining lines is quadratic at worst, so a block of nonsense gets only so much of it.
_MAX_WORK_CHARACTERS = 50_000_000
_CHARACTERS_LIKE_A_DELIMITER = 100  # In the work that they make.
_STAND_IN = b"\0"  # For a delimiter of several bytes. Text never holds it.


def read_rows(text: Text, layout: Layout, reading: Reading) -> Iterator[pl.DataFrame]:
    first_line = 1
    held = b""
    for block in _blocks(text, layout):
        lines = _Lines(held + block, first_line, layout, reading)
        yield lines.rows(more_follow=True)
        held, first_line = lines.held, first_line + lines.count_used
    if held:
        yield _Lines(held, first_line, layout, reading).rows(more_follow=False)


def _separator(layout: Layout) -> bytes:
    delimiter = layout.delimiter.encode()
    return delimiter if len(delimiter) == 1 else _STAND_IN


def _blocks(text: Text, layout: Layout) -> Iterator[bytes]:
    """With a delimiter of one byte. Damage is raised only after all that came before it has been given."""
    delimiter, separator = layout.delimiter.encode(), _separator(layout)
    parts: list[bytes] = []
    try:
        for lines in text.blocks():
            # In small parts, which stay in the processor's cache.
            data = lines.encode()
            parts.append(data if delimiter == separator else data.replace(delimiter, separator))
            if sum(map(len, parts)) >= BLOCK_BYTES:
                block, parts = b"".join(parts), []
                yield block
    except DamagedError:
        if parts:
            yield b"".join(parts)
        raise
    if parts:
        yield b"".join(parts)


class _Lines:
    """One block of lines. A row that may go on in the next block is left in `held`."""

    def __init__(self, data: bytes, first_line: int, layout: Layout, reading: Reading) -> None:
        self._layout, self._reading, self._first_line = layout, reading, first_line
        self._separator = _separator(layout)
        self._data = data
        codes = np.frombuffer(data, np.uint8)
        self._starts = np.concatenate(([0], np.flatnonzero(codes == ord("\n")) + 1))
        self._delimiters = self._count(codes, self._separator[0])
        self._is_plain = self._delimiters == len(layout.names) - 1
        if layout.is_quoted and b'"' in data:
            self._is_plain &= self._count(codes, ord('"')) == 0
        self._skipped = max(0, layout.lines_to_skip - first_line + 1)
        self._is_plain[: self._skipped] = False
        self.count_used = len(self._is_plain)
        self.held = b""
        self._work_left = _MAX_WORK_CHARACTERS

    def _count(self, codes: np.ndarray, code: int) -> np.ndarray:
        """How often a byte is in each line. Counted 64 bytes at a time, which is five times as quick."""
        bits = np.packbits(codes == code, bitorder="little")
        words = np.pad(bits, (0, 8 - len(bits) % 8)).view("<u8")
        word, bit = np.divmod(self._starts, 64)
        up_to_end_of_word = np.cumsum(np.bitwise_count(words), dtype=np.int64)[word]
        counts: np.ndarray = np.diff(
            up_to_end_of_word - np.bitwise_count(words[word] >> bit.astype(np.uint64))
        )
        return counts

    def rows(self, *, more_follow: bool) -> pl.DataFrame:
        self._reading.rows += int(self._is_plain.sum())
        wanted = self._layout.wanted
        repaired = [
            [*(values[place] or None for place in wanted.values()), self._first_line + index]
            for index, values in self._repaired(more_follow)
        ]
        self._reading.rows += len(repaired)
        frame = self._split_plain(wanted)
        if repaired:
            frame = pl.concat([frame, pl.DataFrame(repaired, frame.schema, orient="row")]).sort(LINE)
        if any(heading != heading.strip() for heading in self._layout.headings):
            # Someone has spaced the columns out, so spaces round a name are not part of it.
            frame = frame.with_columns(pl.col(pl.String).str.strip_chars().replace("", None))
        # Dumps that were appended to one file repeat the header.
        name, place = next(iter(wanted.items()))
        is_header = frame[name].eq_missing(self._layout.headings[place].strip(' "'))
        return frame.filter(~is_header) if is_header.any() else frame

    def _split_plain(self, wanted: dict[str, int]) -> pl.DataFrame:
        edges = self._starts[np.flatnonzero(np.diff(self._is_plain, prepend=False, append=False))]
        view = memoryview(self._data)
        stretches = [view[start:end] for start, end in edges.reshape(-1, 2)]
        # A first line of our own keeps polars from taking users' text for a compressed file's mark.
        blank_row = self._separator * (len(self._layout.names) - 1) + b"\n"
        frame = pl.read_csv(
            b"".join([blank_row, *stretches]),
            has_header=False,
            separator=self._separator.decode(),
            quote_char=None,
            infer_schema=False,
            columns=list(wanted.values()),
        ).slice(1)
        frame.columns = list(wanted)
        return frame.with_columns(
            pl.Series(LINE, np.flatnonzero(self._is_plain) + self._first_line, pl.Int64)
        )

    def _line(self, index: int) -> str:
        line = self._data[self._starts[index] : self._starts[index + 1] - 1]
        return line.decode().replace(_STAND_IN.decode(), self._layout.delimiter)

    def _repaired(self, more_follow: bool) -> Iterator[tuple[int, list[str]]]:
        """The rows among the lines that are not plain, each with the index of its first line."""
        layout = self._layout
        next_index = self._skipped
        for index in map(int, np.flatnonzero(~self._is_plain & (np.diff(self._starts) > 1))):
            if index < next_index:
                continue
            line = self._line(index)
            if not line.replace(layout.delimiter, "").strip(' \t"\x1a'):
                self._reading.skip(self._first_line + index)
                continue
            start = index
            end, values = self._row_from(start)
            # Delimiters in a text can give the first line of a longer row the right count by chance.
            follows_plain_line = index > next_index and self._is_plain[index - 1]
            if not values and follows_plain_line and not self._is_row(index - 1):
                start = index - 1
                end, values = self._row_from(start)
            if values:
                next_index = end
                self._is_plain[start:end] = False
                yield start, values
            elif more_follow and self._may_be_held(start, end):
                self.held, self.count_used = self._data[self._starts[start] :], start
                self._is_plain[start:] = False
                return
            elif line.startswith("#") or (layout.names[-1] == "SubmitLine" and not re.match(r"\d", line)):
                # A remark, or more of the command that ended the row above.
                self._reading.skip(self._first_line + index)
            else:
                self._reading.report(self._first_line + index, self._cause(index, line))

    def _may_be_held(self, start: int, end: int) -> bool:
        return end > len(self._is_plain) and bool(len(self._data) - self._starts[start] < MAX_LINE_BYTES)

    def _is_row(self, index: int) -> bool:
        return self._values(self._line(index)) is not None

    def _row_from(self, index: int) -> tuple[int, list[str] | None]:
        """The line after the row that starts here, and its values. Past the block's end if it may go on."""
        names = self._layout.names
        row, delimiters = self._line(index), int(self._delimiters[index])
        may_go_on = any(map(is_free_text, names[: delimiters + 1]))
        work = 0
        for end in range(index + 1, index + MAX_LINES_IN_A_ROW):
            if delimiters >= len(names) - 2 and (values := self._values(row)):
                return end, values
            work += len(row) + _CHARACTERS_LIKE_A_DELIMITER * delimiters
            if not may_go_on or work > self._work_left:
                break
            if end == len(self._is_plain):
                return end + 1, None
            if self._delimiters[end] >= len(names) - 1 and self._is_row(end):
                break
            row, delimiters = f"{row}\n{self._line(end)}", delimiters + int(self._delimiters[end])
        self._work_left -= work
        return index + 1, None

    def _values(self, row: str) -> list[str] | None:
        layout = self._layout
        if layout.is_quoted and '"' in row:
            try:
                values = next(
                    csv.reader([row], delimiter=layout.delimiter, skipinitialspace=True, strict=True)
                )
            except csv.Error:
                values = []
            if len(values) == len(layout.names):
                return values
        pieces = row.split(layout.delimiter)
        if len(pieces) == len(layout.names) - 1 and not layout.headings[-1]:
            pieces.append("")
        fitted = fit_to_columns(list(pieces), layout.names, layout.delimiter)
        if fitted is None and len(pieces) > len(layout.names) and not any(pieces[len(layout.names) :]):
            return fit_to_columns(pieces[: len(layout.names)], layout.names, layout.delimiter)
        return fitted

    def _cause(self, index: int, line: str) -> str:
        fields, expected = self._delimiters[index] + 1, len(self._layout.names)
        is_cut = fields < expected and index == len(self._is_plain) - 1
        hint = "; the file may be truncated" if is_cut else ""
        return (
            f"{fields} field{'s' * int(fields != 1)} where {expected} are expected, in {quoted(line)}{hint}"
        )
