"""Columns of text as columns of values.

A parser of single values decides what a text means, and is called once for each distinct text. Columns in
which most texts differ first take a shortcut, for the one spelling that sacct itself prints.
"""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from functools import cache, partial
from itertools import islice

import polars as pl

from jobfit.formats.reading import Reading, quoted
from jobfit.formats.spreadsheet import AS_TEXT, decimal_mark, is_rounded, plain_clock, plain_number
from jobfit.formats.values import (
    SIZE_UNITS,
    has_no_value,
    parse_count,
    parse_duration_seconds,
    parse_size_bytes,
)
from jobfit.units import DAY, HOUR, MINUTE

LINE = "line"  # Where in its source a row was found.
TEXT = pl.col("text")

_ROWS_IN_A_FRAME = 20_000
_UNSTORABLE = re.compile("[\0\ud800-\udfff]")  # JSON can hold these, and no database can.


def _digits(offset: int, length: int | None) -> pl.Expr:
    return TEXT.str.slice(offset, length).cast(pl.Int64, strict=False)


_USUAL_COUNT = pl.when(TEXT.str.contains(r"^[0-9]{1,15}$")).then(TEXT.cast(pl.Int64, strict=False))
_USUAL_SIZE = pl.when(TEXT.str.contains(r"^[0-9]{1,9}(\.[0-9]{1,3})?[KMG]$|^[0-9]{1,15}$")).then(
    TEXT.str.strip_chars_end("KMG").cast(pl.Float64, strict=False)
    * pl.coalesce(*(pl.when(TEXT.str.ends_with(unit)).then(float(SIZE_UNITS[unit])) for unit in "KMG"), 1.0)
)
_USUAL_DURATION = (
    pl.when(TEXT.str.contains(r"^([0-9]{1,4}-)?[0-9]{2}:[0-9]{2}:[0-9]{2}$"))
    .then(
        TEXT.str.head(-9).cast(pl.Int64, strict=False).fill_null(0) * DAY
        + _digits(-8, 2) * HOUR
        + _digits(-5, 2) * MINUTE
        + _digits(-2, 2)
    )
    .when(TEXT.str.contains(r"^[0-9]{2}:[0-9]{2}\.[0-9]{3}$"))
    .then(_digits(0, 2) * MINUTE + _digits(3, 2) + TEXT.str.slice(5).cast(pl.Float64, strict=False))
)
# A spreadsheet keeps a duration in days, and may show it with no seconds. sacct does neither.
_FRACTION_OF_A_DAY = re.compile(r"\s*[0-9]{1,3}[.,][0-9]{4,}(E-[0-9]+)?\s*", re.IGNORECASE)
_UNDER_ONE = re.compile(r"0\.0*[1-9][0-9]*")
_HOURS_OR_MINUTES = re.compile(r"(?!0+:00)[0-9]+:[0-9]{2}")


class Columns:
    """Rows of text, parsed on demand. A column that is absent reads as unknown throughout."""

    def __init__(self, rows: pl.DataFrame, reading: Reading, is_needed: pl.Series | None = None) -> None:
        self._is_needed = is_needed
        self.rows = rows
        self.reading = reading
        self._names = frozenset(rows.columns)
        self._unknown: dict[object, pl.Series] = {}
        self._unreadable: dict[str, pl.Series] = {}

    def __contains__(self, name: str) -> bool:
        return name in self._names

    def unknown(self, dtype: pl.DataType | type[pl.DataType]) -> pl.Series:
        if dtype not in self._unknown:
            self._unknown[dtype] = pl.Series([None], dtype=dtype).new_from_index(0, self.rows.height)
        return self._unknown[dtype]

    def text(self, name: str) -> pl.Series:
        if name not in self:
            return self.unknown(pl.String)
        texts = self.rows[name]
        return texts if self._is_needed is None else texts.zip_with(self._is_needed, self.unknown(pl.String))

    def unreadable(self, name: str) -> pl.Series:
        """Which rows of a column that has been parsed were reported."""
        return self._unreadable.get(name, self.unknown(pl.Boolean)).fill_null(False)

    def parsed(
        self,
        name: str,
        parse: Callable[[str], object],
        dtype: pl.DataType | type[pl.DataType],
        shortcut: pl.Expr | None = None,
        texts: pl.Series | None = None,
    ) -> pl.Series:
        """`texts` stands in for the column, where only a part of each value is wanted."""
        if name not in self:
            return self.unknown(dtype)
        texts = self.text(name) if texts is None else texts
        if texts.null_count() == len(texts):
            return self.unknown(dtype)
        quick = None
        if shortcut is not None:
            quick = texts.to_frame("text").select(shortcut.cast(dtype)).to_series()
            if quick.null_count() == texts.null_count():
                return quick
        distinct = (texts if quick is None else texts.filter(quick.is_null())).drop_nulls().unique()
        values, causes = [], {}
        for text in distinct.to_list():
            try:
                values.append(parse(text))
            except ValueError as error:
                values.append(None)
                causes[text] = (
                    "was cut short by the table; use sacct -P" if text.endswith("+") else str(error)
                )
        if causes:
            self._report(name, texts, causes)
        places = texts.replace_strict(distinct, pl.int_range(len(distinct), eager=True), default=None)
        slow = pl.Series(values, dtype=dtype).gather(places)
        return slow if quick is None else quick.fill_null(slow)

    def _report(self, name: str, texts: pl.Series, causes: dict[str, str]) -> None:
        self._unreadable[name] = is_bad = texts.is_in(list(causes)).fill_null(False)
        for line, text in zip(self.rows[LINE].filter(is_bad), texts.filter(is_bad), strict=True):
            self.reading.report(line, f"{name} {quoted(text)} {causes[text]}")

    def number(
        self,
        name: str,
        parse: Callable[[str], object],
        dtype: pl.DataType | type[pl.DataType],
        shortcut: pl.Expr | None = None,
        *,
        are_whole: bool = True,
    ) -> pl.Series:
        """As `parsed`, for a column whose numbers a spreadsheet may have rewritten."""
        plain = self.number_reader(name, are_whole=are_whole)
        return self.parsed(name, lambda text: parse(plain(text)), dtype, shortcut)

    def number_reader(self, name: str, *, are_whole: bool) -> Callable[[str], str]:
        """Gives the function that puts this column's numbers into plain notation."""
        notation = self.reading.notation

        @cache
        def find_mark() -> str | None:
            mark = decimal_mark(self.distinct(name), are_whole=are_whole)
            notation.decimal_mark = mark or notation.decimal_mark
            return notation.decimal_mark

        def plain(text: str) -> str:
            if is_rounded(text):
                self.reading.note(f"{name} is in scientific notation, and may have lost digits; {AS_TEXT}")
            return plain_number(text, find_mark, is_whole=are_whole)

        return plain

    def distinct(self, name: str) -> list[str]:
        return self.rows[name].drop_nulls().unique().to_list() if name in self else []

    def count(self, name: str) -> pl.Series:
        return self.number(name, parse_count, pl.Int64, _USUAL_COUNT)

    def size_bytes(self, name: str, item: str | None = None) -> pl.Series:
        parse = partial(parse_size_bytes, bare_unit_bytes=1)
        if item is None:
            return self.number(name, parse, pl.Int64, _USUAL_SIZE)
        return self.parsed(name, parse, pl.Int64, _USUAL_SIZE, self._item(name, item))

    def seconds(self, name: str, item: str | None = None) -> pl.Series:
        # Converted dumps give a limit in minutes, as sbatch takes it, and other durations in seconds.
        bare_unit_seconds = MINUTE if name == "Timelimit" else 1
        plain = self.number_reader(name, are_whole=name == "Timelimit")
        has_fractions_of_days = cache(lambda: any(map(_FRACTION_OF_A_DAY.fullmatch, self.distinct(name))))
        is_cpu_time = item is not None or name.endswith("CPU")

        def parse(text: str) -> float | None:
            if ":" in text:
                text = plain_clock(text)
                if not is_cpu_time and _HOURS_OR_MINUTES.fullmatch(text):
                    raise ValueError(f"may be hours and minutes, or minutes and seconds; {AS_TEXT}")
            elif not has_no_value(text):
                text = plain(text)
                if has_fractions_of_days() or (not is_cpu_time and _UNDER_ONE.fullmatch(text)):
                    raise ValueError(f"looks like a count of days; {AS_TEXT}")
            return parse_duration_seconds(text, bare_unit_seconds)

        return self.parsed(name, parse, pl.Float64, _USUAL_DURATION, self._item(name, item))

    def _item(self, name: str, item: str | None) -> pl.Series | None:
        """One value out of a list such as cpu=00:01:00,mem=4K, unless the aligned table cut it."""
        if item is None or name not in self:
            return None
        # A search that starts with plain letters, and needs no group, is twice as quick.
        lists, start = self.text(name), f",{item}="
        if not lists.str.contains(start[1:], literal=True).any():
            return self.unknown(pl.String)
        if lists.str.starts_with(start[1:]).any():
            lists = "," + lists
        values = lists.str.extract(f"{start}[^,]*", 0).str.strip_prefix(start)
        is_cut = values.str.ends_with("+")
        return values.set(is_cut.fill_null(False), None) if is_cut.any() else values

    def only_where(self, is_needed: pl.Series) -> "Columns":
        """For columns that stand in for another: other rows read as unknown, and cost next to nothing."""
        if is_needed.all():
            return self
        if not is_needed.any():
            return Columns(self.rows.select(LINE), self.reading)
        return Columns(self.rows, self.reading, is_needed)


def row_frames(
    rows: Iterable[tuple[int, Mapping[str, object]]], columns: Collection[str]
) -> Iterator[pl.DataFrame]:
    """For a format that is read a row at a time: numbered rows of plain values, as frames of text."""
    rows = iter(rows)
    while batch := list(islice(rows, _ROWS_IN_A_FRAME)):
        texts = {name: [_as_text(row.get(name)) for _, row in batch] for name in columns}
        frame = pl.DataFrame(texts, schema=dict.fromkeys(columns, pl.String))
        yield frame.with_columns(pl.Series(LINE, [line for line, _ in batch], pl.Int64))


def _as_text(value: object) -> str | None:
    return None if value is None else _UNSTORABLE.sub("\ufffd", str(value)) or None
