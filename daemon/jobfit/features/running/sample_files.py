"""Samples of running jobs as CSV: a row for each sample, in any order."""

import csv
import io
import re
from collections.abc import Callable, Sequence
from pathlib import Path

import polars as pl

from jobfit.errors import JobfitError
from jobfit.formats.reading import (
    LINES_BEFORE_HEADER,
    MAX_JOB_SECONDS,
    MAX_NUMBER,
    Problem,
    Reading,
    quoted,
)
from jobfit.formats.source import files_in, open_text, total_bytes
from jobfit.formats.spreadsheet import AS_TEXT, TOTAL, is_rounded, whole_number
from jobfit.formats.values import parse_state
from jobfit.history.files import Problems
from jobfit.options.terminal import progress_bar, tell

_REQUIRED = ("job", "elapsed_seconds", "cpu_seconds")
JOB_TEXTS = ("job", "group", "user", "account", "partition", "source", "state")
JOB_NUMBERS = ("cpus", "gpus", "nodes", "nodes_seen", "memory_limit_bytes", "time_limit_seconds")
READINGS = (
    *("elapsed_seconds", "cpu_seconds", "memory_bytes", "swap_bytes", "disk_bytes", "io_bytes"),
    *("gpu_utilization", "written_bytes", "network_bytes", "spin_seconds", "cpu_stall_seconds"),
    *("memory_stall_seconds", "io_stall_seconds", "gpu_memory_bytes", "idle_gpus"),
)
BUSY_GPU = 0.02  # A GPU is idle up to this utilization.
_ONE_GPU = re.compile(r"gpu_?[0-9]+_utilization")
_COLUMNS = (*JOB_TEXTS, *JOB_NUMBERS, *READINGS)
_DELIMITERS = ",;\t|"
_UNKNOWN = ("", "na", "n/a", "#n/a", "nan", "null", "none", "-")
_HTCONDOR_STATES = {"removed": "cancelled", "held": "suspended", "idle": "pending"}
_REWRITTEN_ID = r"^[0-9]{1,3}(([,'\s][0-9]{3})+|\.0[0-9]{2}|(\.[0-9]{3}){2,})$|^[0-9]([.,][0-9]+)?E\+[0-9]+$"
_ROWS_THAT_VOTE = 10_000


def sample_rows(sources: Sequence[Path]) -> pl.DataFrame:
    """From a command's files and folders. The user is told of what is wrong with them."""
    problems = Problems()
    with progress_bar("Reading", total_bytes(sources)) as advance:
        paths = [path for source in sources for path in files_in(source)]
        frames = [read_samples(path, problems.add, advance, tell) for path in paths]
    problems.tell_of_the_rest()
    if not frames or (problems.count and not any(frame["cpu_seconds"].count() for frame in frames)):
        raise JobfitError(f"no sample could be read from {', '.join(map(str, sources))}")
    return pl.concat(frames)


def read_samples(
    path: Path,
    on_problem: Callable[[Problem], None],
    on_bytes: Callable[[int], None] = lambda count: None,
    on_note: Callable[[str], None] = lambda note: None,
) -> pl.DataFrame:
    """Every known column, in the file's order. A value that cannot be read is reported, and unknown."""
    with open_text(path, on_bytes, on_note) as text:
        reading = Reading(source=text.name, on_problem=on_problem)
        lines = pl.concat([pl.Series(block[:-1].split("\n")) for block in text.blocks()])
    header_line, delimiter, names = _header(lines, reading)
    cells = _cells(lines[header_line:], header_line + 1, delimiter, reading)
    reading.rows = cells.height
    each_gpu = sorted(set(filter(_ONE_GPU.fullmatch, names)))
    rows = _named(cells, names, each_gpu, reading)
    rows = rows.with_columns(_job_ids(rows, reading))
    has_decimal_commas = _has_decimal_commas(rows, delimiter)
    for name in (*JOB_NUMBERS, *READINGS, *each_gpu):
        rows = rows.with_columns(_numbers(rows, name, has_decimal_commas, reading))
    if each_gpu:
        rows = _with_each_gpu(rows, each_gpu)
    return rows.with_columns(_states(rows, reading)).drop_nulls("elapsed_seconds").select(_COLUMNS)


def _with_each_gpu(rows: pl.DataFrame, names: list[str]) -> pl.DataFrame:
    """A GPU that has no value is not idle."""
    known = pl.sum_horizontal(pl.col(names).is_not_null())
    idle = pl.when(known > 0).then(pl.sum_horizontal(pl.col(names) <= BUSY_GPU)).cast(pl.Float64)
    mean = pl.when(known >= pl.col("gpus").fill_null(0)).then(pl.mean_horizontal(names))
    return rows.with_columns(
        pl.col("idle_gpus").fill_null(idle),
        pl.col("gpu_utilization").fill_null(mean),
        pl.col("gpus").fill_null(pl.when(known > 0).then(known.max().over("job")).cast(pl.Float64)),
    )


def _plain(name: str) -> str:
    return re.sub(r"[\s-]+", "_", name.strip().strip("\"'").strip().lower())


def _header(lines: pl.Series, reading: Reading) -> tuple[int, str, list[str]]:
    """A title, comments or a spreadsheet's `sep=` may come first."""
    missing = list(_REQUIRED)
    for number, line in enumerate(lines.head(LINES_BEFORE_HEADER), start=1):
        for delimiter in _DELIMITERS:
            names = [_plain(name) for name in line.split(delimiter)]
            missing = min(missing, [name for name in _REQUIRED if name not in names], key=len)
            if twice := [name for name in _COLUMNS if not missing and names.count(name) > 1]:
                raise reading.error(number, f"the column {twice[0]} is there twice")
            if not missing:
                return number, delimiter, names
    raise reading.error(None, f"these are not samples of running jobs: no header names {', '.join(missing)}")


def _cells(lines: pl.Series, first_line: int, delimiter: str, reading: Reading) -> pl.DataFrame:
    if not lines.str.contains('"', literal=True).any():
        return pl.DataFrame({"cells": lines.str.split(delimiter)}).with_row_index("line", first_line)
    reader = csv.reader(io.StringIO("\n".join(lines)), delimiter=delimiter, skipinitialspace=True)
    numbers, rows = [first_line], []
    try:
        for row in reader:
            rows.append(row)
            numbers.append(first_line + reader.line_num)
    except csv.Error:
        raise reading.error(numbers[-1], "a quotation mark is never closed") from None
    if rows and any(cell.count("\n") > 1 and delimiter in cell for cell in rows[-1]):
        raise reading.error(numbers[-2], "a quotation mark is never closed")
    return pl.DataFrame(
        {"line": numbers[:-1], "cells": rows}, schema={"line": pl.UInt32, "cells": pl.List(pl.String)}
    )


def _named(cells: pl.DataFrame, names: list[str], more: list[str], reading: Reading) -> pl.DataFrame:
    def cell(name: str) -> pl.Expr:
        if name not in names:
            return pl.lit(None, pl.String)
        return pl.col("cells").list.get(names.index(name), null_on_oob=True).str.strip_chars()

    rows = cells.select(
        "line",
        *(cell(name).replace("", None).alias(name) for name in (*_COLUMNS, *more)),
        is_long=pl.col("cells").list.slice(len(names)).list.join("").str.strip_chars() != "",
    )
    is_blank = pl.all_horizontal(pl.col(_COLUMNS).is_null())
    is_comment = pl.col("job").str.starts_with("#") & pl.col("cpu_seconds").is_null()
    is_header = pl.col("cpu_seconds").str.contains(r"(?i)^cpu.seconds$")
    is_total = pl.col("job").str.contains(TOTAL) | (
        pl.col("job").is_null() & pl.any_horizontal(pl.col(_COLUMNS).str.contains(TOTAL))
    )
    rows = rows.filter(~(is_blank | is_comment | is_header | is_total).fill_null(False))
    faults = {
        f"it has more than {len(names)} values": pl.col("is_long"),
        "it has no job": pl.col("job").is_null(),
        "it has no elapsed_seconds": pl.col("elapsed_seconds").is_null(),
    }
    for cause, is_faulty in faults.items():
        for line in rows.filter(is_faulty)["line"]:
            reading.report(line, f"{cause}, and is left out")
        rows = rows.filter(~is_faulty)
    return rows


def _job_ids(rows: pl.DataFrame, reading: Reading) -> pl.Series:
    """A spreadsheet takes them for numbers. 12.0 and 12.100 may be HTCondor's, and are left as they are."""
    odd = rows.filter(pl.col("job").str.contains(_REWRITTEN_ID)).unique("job", keep="first").sort("line")
    for line, job in odd.select("line", "job").iter_rows():
        if is_rounded(job):
            raise reading.error(line, f"job {quoted(job)} has lost digits to scientific notation; {AS_TEXT}")
    return rows["job"].replace({job: whole_number(job) for job in odd["job"]})


def _numbers(rows: pl.DataFrame, name: str, has_decimal_commas: bool, reading: Reading) -> pl.Series:
    text = rows[name]
    numbers = text.cast(pl.Float64, strict=False)
    if has_decimal_commas or numbers.null_count() > text.null_count():
        numbers = _as_a_spreadsheet_writes(text, has_decimal_commas)
    is_share = name.endswith("_utilization")
    most = 1 if is_share else MAX_JOB_SECONDS if name == "elapsed_seconds" else MAX_NUMBER
    is_valid = numbers.is_between(0, most).fill_null(False)
    for line, value in rows.filter(~is_valid & text.is_not_null()).select("line", name).iter_rows():
        if value.lower() not in _UNKNOWN or name == "elapsed_seconds":
            reading.report(line, f"{name} {quoted(value)} is not a number from 0 to {most:.3g}")
    if is_share:
        # Such as a percentage. The GPU is not idle, whatever was meant.
        return pl.select(pl.when(numbers >= 0).then(numbers.clip(0, 1))).to_series().alias(name)
    return pl.select(pl.when(is_valid).then(numbers)).to_series().alias(name)


def _has_decimal_commas(rows: pl.DataFrame, delimiter: str) -> bool:
    """One answer for the file, since a value such as 265.173 reads either way."""

    def votes(pattern: str) -> int:
        return int(sum(rows[name].head(_ROWS_THAT_VOTE).str.contains(pattern).sum() for name in READINGS))

    decimals = r"([0-9]{1,2}|[0-9]{4,})([eE][+-]?[0-9]+)?$"
    commas = votes(rf",{decimals}|^(0|[0-9]{{4,}}),|\..*[.,]")
    points = votes(rf"\.{decimals}|^(0|[0-9]{{4,}})\.|,.*[.,]")
    return commas > points or (commas == points and delimiter == ";" and votes(",") > 0)


def _as_a_spreadsheet_writes(text: pl.Series, has_decimal_commas: bool) -> pl.Series:
    text = text.str.normalize("NFKC").str.replace_all(r"[\s']", "")
    if has_decimal_commas:
        text = text.str.replace_all(r"\.([0-9]{3})\b", "$1").str.replace(",", ".", literal=True)
    return text.str.replace_all(r",([0-9]{3})\b", "$1").cast(pl.Float64, strict=False)


def _states(rows: pl.DataFrame, reading: Reading) -> pl.Series:
    """One that is not understood is taken for suspended, which never makes a zombie."""
    states = {}
    for line, text in rows.select("line", "state").drop_nulls().unique("state", keep="first").iter_rows():
        word = _HTCONDOR_STATES.get(text.lower(), text)
        try:
            state = parse_state(word)
        except ValueError:
            reading.report(line, f"state {quoted(text)} is not one such as running, suspended or timeout")
            states[text] = "suspended"
        else:
            states[text] = str(state or "running")
    return rows["state"].replace(states)
