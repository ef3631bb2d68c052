"""Frames as CSV, JSON or Parquet, written one frame at a time."""

import re
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import IO

import polars as pl
import polars.selectors as cs

from jobfit.render.files import replacing
from jobfit.units import printable

# A spreadsheet runs a cell that starts with one of these, even after blanks.
_FORMULA = r"^(\s*[=+\-@]|[\t\r])"
# These can steer a terminal, forge a line or reorder one.
_CONTROLS = [*range(0x20), *range(0x7F, 0xA0), *range(0x2028, 0x202F), *range(0x2066, 0x206A)]
_ESCAPES = {chr(code): printable(chr(code)) for code in _CONTROLS}
# JSON allows these as they are, but they can steer a terminal.
_UNESCAPED_CONTROLS = re.compile("[\x7f-\x9f]")


def write_csv(frames: Iterable[pl.DataFrame], file: IO[bytes]) -> None:
    """Unknown is empty. Control characters are escaped, and a formula gets an apostrophe in front."""
    for number, frame in enumerate(frames):
        frame = frame.with_columns(
            pl.col(pl.List(pl.String)).list.join(" ").replace("", None),
            (cs.enum() | cs.categorical()).cast(pl.String),
        )
        if number == 0:  # Its names may be a user's too.
            file.write(_csv_rows(pl.DataFrame([frame.columns], orient="row")))
        file.write(_csv_rows(frame))


def _csv_rows(frame: pl.DataFrame) -> bytes:
    frame = frame.with_columns(pl.col(pl.String).str.replace(_FORMULA, "'${1}").str.replace_many(_ESCAPES))
    return frame.write_csv(include_header=False, float_scientific=False).encode()


def write_json(frames: Iterable[pl.DataFrame], file: IO[bytes]) -> None:
    """One list, with an object on each line."""
    separator = b"[\n"
    for frame in frames:
        if not frame.is_empty():
            text = frame.write_ndjson().removesuffix("\n").replace("\n", ",\n")
            file.write(
                separator + _UNESCAPED_CONTROLS.sub(lambda found: f"\\u{ord(found[0]):04x}", text).encode()
            )
            separator = b",\n"
    file.write(b"[]\n" if separator == b"[\n" else b"\n]\n")


def write_parquet(frames: Iterable[pl.DataFrame], file: IO[bytes]) -> None:
    with tempfile.TemporaryDirectory(prefix="jobfit-") as folder:
        parts = []
        for number, frame in enumerate(frames):
            parts.append(Path(folder, f"{number}.parquet"))
            frame.write_parquet(parts[-1], compression="lz4")
        pl.scan_parquet(parts, glob=False).sink_parquet(file)


WRITERS = {".csv": write_csv, ".json": write_json, ".parquet": write_parquet}


def write_frames(frames: Iterable[pl.DataFrame], path: Path) -> None:
    """In the format that the name ends in, and with no ending as CSV."""
    with replacing(path) as file:
        WRITERS[path.suffix.lower() or ".csv"](frames, file)
