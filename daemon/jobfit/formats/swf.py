"""The Parallel Workloads Archive's Standard Workload Format: comments, then 18 numbers a job."""

import math
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice
from typing import NamedTuple

import polars as pl

from jobfit.core.records.request import MemoryKind
from jobfit.core.records.run import PeakKind, Run, State
from jobfit.formats.reading import MAX_NUMBER, Reading, quoted
from jobfit.formats.run_frame import frames_of, with_doubts
from jobfit.formats.source import Text
from jobfit.units import KIB

_HEADER_FIELD = re.compile(r";\s*(\w+)\s*:\s*(\S+)")
_STATES = {
    0: State.FAILED,
    1: State.COMPLETED,
    2: State.PREEMPTED,  # 2 to 4 are the parts of a job that was checkpointed or swapped out.
    3: State.COMPLETED,
    4: State.FAILED,
    5: State.CANCELLED,
}
_PART_STATUSES = (2, 3, 4)
# Some logs hold exit statuses in the status column. This many lines are enough to tell.
_STATUS_SAMPLE_LINES = 5000
# Far above real values, and low enough that what is made of them fits a 64-bit column.
_MAX_VALUE = 2**35
_MAX_PROCESSORS = 2**26


class _Line(NamedTuple):
    """The columns in order. Negative is unknown; CPU time and memory (KiB) are per processor."""

    job_number: float
    submit_time: float
    wait_time: float
    run_time: float
    allocated_processors: float
    cpu_time: float
    used_memory: float
    requested_processors: float
    requested_time: float
    requested_memory: float
    status: float
    user: float
    group: float
    executable: float
    queue: float
    partition: float
    preceding_job: float
    think_time: float


_COLUMNS = len(_Line._fields)


@dataclass(slots=True)
class SwfHeader:
    start_time: int = 0
    processors: int | None = None
    # A job in parts also has a line that sums them up.
    repeats_parts: bool = False
    time_zone: str | None = None

    def take(self, comment: str) -> None:
        if not (match := _HEADER_FIELD.match(comment)):
            return
        key, value = match[1].lower(), match[2].lower()
        if key == "preemption":
            self.repeats_parts = value == "double"
        elif key == "timezonestring":
            self.time_zone = match[2]
        elif re.fullmatch(r"[0-9]{1,10}", value):
            if key == "unixstarttime":
                self.start_time = int(value)
            elif key == "maxprocs" or (key == "maxnodes" and self.processors is None):
                self.processors = int(value) or None


def read(text: Text, reading: Reading) -> Iterator[pl.DataFrame] | None:
    return map(with_doubts, frames_of(read_swf(text.lines(), reading))) if looks_like_swf(text.head) else None


def looks_like_swf(head: str) -> bool:
    for line in map(str.strip, head.splitlines()):
        if line.startswith(";"):
            if re.match(r";\s*(Version|Computer|UnixStartTime|MaxJobs|MaxProcs)\s*:", line):
                return True
        elif line:
            return len(line.split()) == _COLUMNS and re.fullmatch(r"[-+0-9.eE\s]+", line) is not None
    return False


def read_swf_header(lines: Iterable[str]) -> SwfHeader:
    header = SwfHeader()
    for line in map(str.strip, lines):
        if line and not line.startswith(";"):
            break
        header.take(line)
    return header


def read_swf(lines: Iterable[str], reading: Reading) -> Iterator[Run]:
    rest = iter(lines)
    head = list(islice(rest, _STATUS_SAMPLE_LINES))
    exit_statuses = _holds_exit_statuses(head)
    header = SwfHeader()
    for number, text in enumerate(map(str.strip, chain(head, rest)), start=1):
        if text.startswith(";"):
            header.take(text)
            reading.skip(number)
        elif text:
            try:
                line = _parse(text)
            except ValueError as error:
                reading.report(number, str(error))
                continue
            reading.rows += 1
            if not (header.repeats_parts and line.status in _PART_STATUSES):
                yield _run(line, header.start_time, exit_statuses)


def _holds_exit_statuses(lines: list[str]) -> bool:
    """Shells and PBS report a missing command or a signal as 126 or more. One such line may be a slip."""
    column = _Line._fields.index("status")
    statuses = (fields[column] for fields in map(str.split, lines) if len(fields) == _COLUMNS)
    return sum(re.fullmatch(r"[12][0-9][0-9]", status) is not None for status in statuses) >= 3


def _parse(text: str) -> _Line:
    fields = text.partition(";")[0].split()
    if len(fields) != _COLUMNS:
        raise ValueError(f"has {len(fields)} fields, and a job in SWF has {_COLUMNS}")
    values = []
    for name, field in zip(_Line._fields, fields, strict=True):
        try:
            value = float(field)
        except ValueError:
            value = math.nan
        if not abs(value) < _MAX_VALUE:
            cause = "is not a number" if math.isnan(value) else "is too large"
            raise ValueError(f"{name.replace('_', ' ')} {quoted(field)} {cause}")
        values.append(value)
    line = _Line._make(values)
    if line.job_number < 0:
        raise ValueError("has no job number")
    processors = max(line.allocated_processors, line.requested_processors)
    if processors > _MAX_PROCESSORS:
        raise ValueError(f"{processors:.0f} processors are too many")
    if processors * max(line.used_memory, line.requested_memory) * KIB > MAX_NUMBER:
        raise ValueError("its memory is too large")
    return line


def _run(line: _Line, log_start_time: int, exit_statuses: bool) -> Run:
    cpus = _positive(line.allocated_processors) or _positive(line.requested_processors)
    submit_time = log_start_time + round(line.submit_time) if line.submit_time >= 0 else None
    elapsed_seconds = round(line.run_time) if line.run_time >= 0 else None
    start_time = end_time = None
    if submit_time is not None and line.wait_time >= 0:
        start_time = submit_time + round(line.wait_time)
        end_time = None if elapsed_seconds is None else start_time + elapsed_seconds

    job_id = str(int(line.job_number))
    executable = _label(line.executable)
    requested_bytes = _job_bytes(line.requested_memory, cpus)
    peak_bytes = _job_bytes(line.used_memory, cpus)
    run = Run(
        raw_job_id=job_id,
        job_id=job_id,
        submit_time=submit_time,
        user=_label(line.user),
        account=_label(line.group),
        partition=_label(line.queue) or _label(line.partition),
        name=None if executable is None else f"executable-{executable}",
        state=_STATES.get(int(line.status)),
        start_time=start_time,
        end_time=end_time,
        elapsed_seconds=elapsed_seconds,
        time_limit_seconds=_positive(line.requested_time),
        cpus=cpus,
        requested_memory_bytes=requested_bytes,
        memory_kind=MemoryKind.PER_CPU if requested_bytes else None,
        peak_memory_bytes=peak_bytes,
        peak_kind=PeakKind.MEASURED if peak_bytes else None,
        cpu_seconds=line.cpu_time * cpus if cpus and line.cpu_time >= 0 else None,
    )
    if exit_statuses and line.status >= 0:
        run.state = State.FAILED if line.status else State.COMPLETED
    return run


def _positive(value: float) -> int | None:
    return round(value) if value >= 1 else None


def _label(value: float) -> str | None:
    return str(int(value)) if value >= 0 else None


def _job_bytes(per_processor_kib: float, cpus: int | None) -> int | None:
    return (round(per_processor_kib * KIB * cpus) or None) if cpus and per_processor_kib > 0 else None
