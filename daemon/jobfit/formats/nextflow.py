"""Nextflow's trace file: a row for each attempt of a task, raw or human-readable, with any separator."""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice

import polars as pl

from jobfit.core.records.request import MemoryKind
from jobfit.core.records.run import PeakKind, State
from jobfit.formats.columns import LINE, Columns, row_frames
from jobfit.formats.reading import LINES_BEFORE_HEADER, MAX_COLUMNS, MAX_LINES_IN_A_ROW, Reading, quoted
from jobfit.formats.run_frame import IS_UNFINISHED, in_run_schema, with_doubts
from jobfit.formats.source import Text
from jobfit.formats.spreadsheet import TOTAL, plain_number, whole_number
from jobfit.formats.times import read_time
from jobfit.formats.values import has_no_value, parse_size_bytes
from jobfit.units import DAY, HOUR, MINUTE

_c = pl.col
_TIMES = {"submit": "Submit", "start": "Start", "complete": "End"}  # As `read_time` knows them.
_READ = (
    *("task_id", "hash", "native_id", "process", "name", "status", "exit", "attempt", "queue", "cpus"),
    *("memory", "time", *_TIMES.values(), "duration", "realtime", "%cpu", "peak_rss", "rchar", "wchar"),
)
_TELLING = {"task_id", "native_id", "hash", "realtime", "peak_rss", "%cpu"}
_LOSSES = {
    "memory": "requested memory",
    "time": "time limits",
    "cpus": "counts of CPUs",
    "peak_rss": "peak memory",
    "realtime": "runtimes",
    "Submit": "the order of tasks",
}
_ALL_FIELDS = ",".join({ours: theirs for theirs, ours in _TIMES.items()}.get(name, name) for name in _READ)
_SCRIPTS = {"script", "env"}  # They run over several lines.
_STATES = {
    **dict.fromkeys(("COMPLETED", "CACHED"), State.COMPLETED),
    **dict.fromkeys(("NEW", "SUBMITTED"), State.PENDING),
    "RUNNING": State.RUNNING,
    "FAILED": State.FAILED,
    "ABORTED": State.CANCELLED,
}
_UNIT_SECONDS = {"ms": 0.001, "s": 1, "m": MINUTE, "h": HOUR, "d": DAY}
_DURATION_PART = re.compile(r"([0-9]{1,15}(?:[.,][0-9]{1,9})?) ?(ms|[smhd])\s*")
_NO_EXIT_CODE = 2**31 - 1
_KILLED_CODES = (9, 137)
_CLOCK_SLACK_SECONDS = MINUTE


@dataclass(frozen=True, slots=True)
class _Header:
    line: int
    separator: str
    names: list[str]


def read(text: Text, reading: Reading) -> Iterator[pl.DataFrame] | None:
    if (header := _find_header(text.head, reading.delimiter)) is None:
        return None
    if lost := [what for name, what in _LOSSES.items() if name not in header.names]:
        reading.note(
            f"this trace leaves out {', '.join(lost)}. To get all that jobfit uses, put this in "
            f"nextflow.config: trace {{ raw = true; fields = '{_ALL_FIELDS}' }}"
        )
    frames = row_frames(_rows(text, header, reading), [name for name in _READ if name in header.names])
    return (_runs(Columns(frame, reading)) for frame in frames)


def _find_header(head: str, separator: str | None) -> _Header | None:
    for number, line in enumerate(head.split("\n")[:LINES_BEFORE_HEADER], start=1):
        marks = Counter(re.findall(r"[^\w\"' %]+", line)).most_common(1)
        mark = separator or (marks[0][0] if marks else " ")
        names = [re.sub(r"\s+", "_", name.strip(' "').lower()) for name in line.split(mark, MAX_COLUMNS)]
        if _TELLING.intersection(names) and {"name", "process"}.intersection(names):
            return _Header(number, mark, [_TIMES.get(name, name) for name in names])
    return None


def _rows(text: Text, header: _Header, reading: Reading) -> Iterator[tuple[int, dict[str, str]]]:
    for number, record in _records(text, header, reading):
        values = [value.strip() for value in _split(record, header)]
        if not any(values) or (
            values[0].lower() == header.names[0].lower() and _TELLING.intersection(values)
        ):
            reading.skip(number)
        elif len(values) != len(header.names):
            expected = len(header.names)
            reading.report(number, f"{len(values)} fields where {expected} are expected, in {quoted(record)}")
        else:
            row = {name: value for name, value in zip(header.names, values, strict=True) if value != "-"}
            has_task = bool(row.get("name") or row.get("process"))
            if re.match(TOTAL, values[0]) and not (has_task and row.get("status") in _STATES):
                continue
            if has_task:
                reading.rows += 1
                yield number, row
            else:
                reading.report(number, "the row names no process")


def _records(text: Text, header: _Header, reading: Reading) -> Iterator[tuple[int, str]]:
    """Each row with the number of its first line."""
    has_scripts = bool(_SCRIPTS.intersection(header.names))
    ends_in_script = header.names[-1] in _SCRIPTS
    lines = islice(enumerate(text.lines(), start=1), header.line, None)
    for number, line in lines:
        parts, separators, quotes = [line], line.count(header.separator), line.count('"')
        if not line.strip():
            continue
        if line.startswith("#") or (ends_in_script and separators < len(header.names) - 1):
            reading.skip(number)
            continue
        while (
            (has_scripts or quotes % 2)
            and separators < len(header.names) - 1
            and len(parts) < MAX_LINES_IN_A_ROW
            and (following := next(lines, None))
        ):
            parts.append(following[1])
            separators += following[1].count(header.separator)
        yield number, "\n".join(parts)


def _split(record: str, header: _Header) -> list[str]:
    names, separator = header.names, header.separator
    if '"' in record and len(separator) == 1:  # A spreadsheet quotes.
        with suppress(csv.Error):
            values = next(csv.reader([record], delimiter=separator, skipinitialspace=True, strict=True))
            if len(values) == len(names):
                return values
    values = record.split(separator)
    # Nextflow does not. The separator may be in a script, or in a tag, which the name repeats.
    holders = [at for at, name in enumerate(names) if name in _SCRIPTS][:1]
    holders = holders or [at for at, name in enumerate(names) if name in ("tag", "name")]
    surplus = len(values) - len(names)
    if surplus > 0 and not any(values[len(names) :]):
        return values[: len(names)]
    if surplus <= 0 or not holders or surplus % len(holders):
        return values
    joined = list(values)
    for at in holders:
        end = at + surplus // len(holders) + 1
        joined[at:end] = [separator.join(joined[at:end])]
    # Otherwise it is in some other column, as a decimal comma is.
    has_whole_tags = all(joined[at].rstrip().endswith(")") for at in holders if names[at] == "name")
    return joined if has_whole_tags else values


def _parse_seconds(text: str) -> float | None:
    """Milliseconds, or 1h 2m 3.5s."""
    if has_no_value(text):
        return None
    with suppress(ValueError):
        if abs(seconds := float(text) / 1000) < 2**40:
            return max(0.0, seconds)  # A node's clock may be behind.
    if len(text) > 100 or _DURATION_PART.sub("", text):
        raise ValueError("is not a duration such as 1h 2m 3s, or one in milliseconds")
    return sum(
        float(plain_number(count)) * _UNIT_SECONDS[unit] for count, unit in _DURATION_PART.findall(text)
    )


def _parse_bytes(text: str) -> int | None:
    return parse_size_bytes(re.sub(r"(?<=[0-9]) ?B$", "", text), 1)


def _parse_share(text: str) -> float | None:
    if has_no_value(text):
        return None
    with suppress(ValueError):
        if 0 <= (share := float(text.removesuffix("%")) / 100) < 2**20:
            return share
    raise ValueError("is not a percentage")


def _parse_state(text: str) -> State:
    if text.upper() not in _STATES:
        raise ValueError(f"is none of {', '.join(_STATES)}")
    return _STATES[text.upper()]


def _parse_id(text: str) -> str:
    """A spreadsheet may have made a number of it."""
    return whole_number(text) if re.fullmatch(r"[0-9][0-9.,' ]*", text) else text


def _runs(tasks: Columns) -> pl.DataFrame:
    def seconds(name: str) -> pl.Series:
        return tasks.number(name, _parse_seconds, pl.Float64)

    def size_bytes(name: str) -> pl.Series:
        return tasks.number(name, _parse_bytes, pl.Int64)

    frame = tasks.rows.select(LINE).with_columns(
        job_id=pl.coalesce(
            tasks.parsed("native_id", _parse_id, pl.String),
            tasks.text("hash"),
            tasks.text("task_id"),
            pl.format("line-{}", LINE),
        ),
        # Nextflow names a scheduler's jobs so too, but with _ for each colon.
        name="nf-" + tasks.text("name").fill_null(tasks.text("process")),
        cluster=pl.lit(""),
        partition=tasks.text("queue"),
        state=tasks.parsed("status", _parse_state, pl.String),
        exit_code=tasks.count("exit").replace(_NO_EXIT_CODE, None),
        attempt=(tasks.count("attempt") - 1).clip(0),
        submit_time=read_time(tasks, "Submit")[0],
        start_time=read_time(tasks, "Start")[0],
        end_time=read_time(tasks, "End")[0],
        duration=seconds("duration"),
        realtime=seconds("realtime"),
        time_limit_seconds=seconds("time").round().replace(0, None),
        nodes=pl.lit(1, pl.Int64),
        cpus=tasks.count("cpus").replace(0, None),
        cpu_share=tasks.number("%cpu", _parse_share, pl.Float64, are_whole=False),
        requested_memory_bytes=size_bytes("memory").replace(0, None),
        peak_memory_bytes=size_bytes("peak_rss").replace(0, None),
        disk_read_bytes=size_bytes("rchar"),
        disk_write_bytes=size_bytes("wchar"),
    )
    is_killed = (_c("state") == State.FAILED.value) & _c("exit_code").is_in(_KILLED_CODES)
    peak_kind = pl.when(_c("peak_memory_bytes").is_not_null()).then(
        pl.when(is_killed).then(pl.lit(PeakKind.LOWER_BOUND.value)).otherwise(pl.lit(PeakKind.MEASURED.value))
    )
    frame = _with_times(frame, tasks.reading).with_columns(
        raw_job_id="job_id",
        memory_kind=pl.when(_c("requested_memory_bytes").is_not_null()).then(
            pl.lit(MemoryKind.PER_NODE.value)
        ),
        peak_node_memory_bytes="peak_memory_bytes",
        peak_kind=peak_kind,
        peak_node_kind=peak_kind,
        cpu_seconds=(_c("cpu_share") * _c("realtime")).round(3),
    )
    return with_doubts(in_run_schema(frame))


def _with_times(frame: pl.DataFrame, reading: Reading) -> pl.DataFrame:
    """`duration` runs from submit to complete, and `realtime` is the script's own."""
    is_shifted = (_c("start_time") < _c("submit_time") - _CLOCK_SLACK_SECONDS) & _c("duration").is_not_null()
    if frame.select(is_shifted.any()).item():
        reading.note("tasks start before they are submitted, so their times come from submit and duration")
        frame = frame.with_columns(pl.when(~is_shifted.fill_null(False)).then(_c("start_time", "end_time")))
    elapsed = pl.coalesce(_c("realtime").round(), _c("end_time") - _c("start_time"))
    # The node's clock and the launcher's differ a little, but no task starts before it is submitted.
    submitted_for = pl.when(_c("duration").is_not_null()).then(
        pl.max_horizontal(_c("duration").round(), elapsed)
    )
    end = pl.coalesce("end_time", _c("submit_time") + submitted_for, _c("start_time") + elapsed)
    return frame.with_columns(
        elapsed_seconds=elapsed,
        start_time=pl.coalesce("start_time", end - elapsed),
        end_time=pl.when(~IS_UNFINISHED).then(end),
    )
