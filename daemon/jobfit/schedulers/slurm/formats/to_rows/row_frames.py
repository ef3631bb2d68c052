"""For the formats that are read a row at a time."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from itertools import islice

import polars as pl

from jobfit.schedulers.slurm.formats.sacct_columns import LINE

_ROWS_IN_A_FRAME = 20_000
_UNSTORABLE = re.compile("[\0\ud800-\udfff]")  # JSON can hold these, and no database can.


def row_frames(
    rows: Iterable[tuple[int, Mapping[str, object]]], columns: Collection[str]
) -> Iterator[pl.DataFrame]:
    """Numbered rows of plain values, as frames of text."""
    rows = iter(rows)
    while batch := list(islice(rows, _ROWS_IN_A_FRAME)):
        texts = {name: [_as_text(row.get(name)) for _, row in batch] for name in columns}
        frame = pl.DataFrame(texts, schema=dict.fromkeys(columns, pl.String))
        yield frame.with_columns(pl.Series(LINE, [line for line, _ in batch], pl.Int64))


def _as_text(value: object) -> str | None:
    return None if value is None else _UNSTORABLE.sub("\ufffd", str(value)) or None
