"""Synthetic jobs as SWF or sacct's text, under made-up names."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import tzinfo
from enum import StrEnum
from itertools import count, islice
from string import ascii_lowercase, digits

import numpy as np
import polars as pl

from jobfit.core.records.request import MemoryKind
from jobfit.core.records.run import State
from jobfit.formats.local_time import wall_seconds
from jobfit.lab.synth.table import NAMES, Calendar
from jobfit.units import DAY, HOUR, KIB, MIB, MINUTE

_c = pl.col
_JOBS_AT_ONCE = 50_000
_CPUS = _c("cpus").fill_null(1)
_FIRST_NUMBER = 100_001
_LETTER_OF_DIGIT = dict(zip(digits, ascii_lowercase, strict=False))


class Format(StrEnum):
    SWF = "swf"
    SACCT = "sacct"


class Pseudonyms:
    """A number for each user, account, partition and family. No real name holds it, even in letters."""

    def __init__(self, real: pl.DataFrame, seed: int) -> None:
        names = {
            column: real[column].drop_nulls().unique(maintain_order=True).cast(pl.String) for column in NAMES
        }
        text = " ".join(name for column in names.values() for name in column)
        taken = set(re.findall(r"[0-9]+|[a-j]+", text))
        free = (number for number in count(_FIRST_NUMBER) if not _spellings(number) & taken)
        random = np.random.default_rng(seed).spawn(1)[0]
        self._numbers = {
            column: (each, random.permutation(list(islice(free, len(each)))).astype(np.int64))
            for column, each in names.items()
        }

    def __call__(self, jobs: pl.DataFrame) -> pl.DataFrame:
        return jobs.with_columns(
            pl.col(column)
            .cast(pl.String)
            .replace_strict(names, pl.Series(numbers), default=None, return_dtype=pl.Int64)
            for column, (names, numbers) in self._numbers.items()
        )


@dataclass(frozen=True, slots=True)
class Writer:
    form: Format
    pseudonyms: Pseudonyms
    calendar: Calendar
    clock_zone: tzinfo | None  # sacct's times name no zone, so they are written in the one they are read in.

    def header(self, jobs: int, processors: int | None) -> bytes:
        if self.form is Format.SACCT:
            return f"{'|'.join(_SACCT_COLUMNS)}\n".encode()
        fields = {
            "Version": "2.2",
            "Note": "Synthetic, made by jobfit. None of these was ever submitted.",
            "MaxJobs": jobs,
            "MaxRecords": jobs,
            "UnixStartTime": self.calendar.start_time,
            "TimeZoneString": self.calendar.zone,
            "MaxProcs": processors,
        }
        return "".join(f"; {key}: {value}\n" for key, value in fields.items() if value is not None).encode()

    def text(self, jobs: pl.DataFrame, first_id: int) -> Iterator[tuple[int, bytes]]:
        """In pieces, each with its count of jobs."""
        for part in jobs.with_row_index("id", first_id).iter_slices(_JOBS_AT_ONCE):
            part = self.pseudonyms(part).with_columns(_c("state", "memory_kind").cast(pl.String))
            if self.form is Format.SWF:
                rows, separator = _swf_rows(part, self.calendar.start_time), " "
            else:
                rows, separator = _sacct_rows(part, self.clock_zone), "|"
            text = rows.write_csv(include_header=False, separator=separator, quote_style="never")
            yield part.height, text.encode()


def _swf_rows(jobs: pl.DataFrame, start_time: int) -> pl.DataFrame:
    def kib_a_cpu(name: str) -> pl.Expr:
        return (_c(name) / _CPUS / KIB).ceil()

    statuses = {State.COMPLETED.value: 1, State.CANCELLED.value: 5}
    status = pl.when(_c("state").is_not_null()).then(_c("state").replace_strict(statuses, default=0))
    unknown = pl.lit(None, pl.Int64)
    fields = jobs.select(
        job_number="id",
        submit_time=_c("submit_time") - start_time,
        wait_time="wait_seconds",
        run_time="elapsed_seconds",
        allocated_processors="cpus",
        average_cpu_time=(_c("cpu_share") * _c("elapsed_seconds")).round(),
        used_memory=kib_a_cpu("peak_memory_bytes"),
        requested_processors="cpus",
        requested_time="time_limit_seconds",
        requested_memory=kib_a_cpu("requested_memory_bytes"),
        status=status,
        user="user",
        group="account",
        executable="name",
        queue="partition",
        partition=unknown,
        preceding_job=unknown,
        think_time=unknown,
    )
    return fields.cast(pl.Int64).fill_null(-1)


_SACCT_COLUMNS = (
    *("JobID", "Cluster", "User", "Account", "Partition", "JobName", "State", "Submit", "Start", "End"),
    *("Elapsed", "Timelimit", "NNodes", "AllocCPUS", "NTasks", "ReqMem", "AllocTRES", "TotalCPU", "MaxRSS"),
    "TRESUsageInTot",
)


def _duration(seconds: pl.Expr) -> pl.Expr:
    parts = (seconds % DAY // HOUR, seconds % HOUR // MINUTE, seconds % MINUTE)
    clock = pl.concat_str([part.cast(pl.String).str.zfill(2) for part in parts], separator=":")
    return pl.when(seconds >= DAY).then(pl.format("{}-{}", seconds // DAY, clock)).otherwise(clock)


def _sacct_rows(jobs: pl.DataFrame, zone: tzinfo | None) -> pl.DataFrame:
    def timestamp(time: pl.Expr) -> pl.Expr:
        times = jobs.select(time).to_series()
        walls = pl.Series(wall_seconds(times.fill_null(jobs["submit_time"]).to_numpy(), zone))
        text = pl.from_epoch(walls).dt.strftime("%Y-%m-%dT%H:%M:%S")
        return pl.when(times.is_not_null()).then(text).otherwise(pl.lit("Unknown"))

    def kib(size_bytes: pl.Expr) -> pl.Expr:
        return pl.format("{}K", (size_bytes / KIB).ceil().cast(pl.Int64))

    def mib(size_bytes: pl.Expr) -> pl.Expr:
        return pl.format("{}M", (size_bytes / MIB).ceil().cast(pl.Int64))

    start = _c("submit_time") + _c("wait_seconds")
    asked, nodes = _c("requested_memory_bytes"), _c("nodes").fill_null(1)
    is_per_cpu = _c("memory_kind") == MemoryKind.PER_CPU.value
    tres = (
        pl.format(f"{key}={{}}", name)
        for key, name in (("cpu", "cpus"), ("node", "nodes"), ("gres/gpu", "gpus"))
    )
    rows = jobs.select(
        "id",
        JobID=_c("id").cast(pl.String),
        Cluster=pl.lit("synthetic"),
        User=pl.format("u{}", "user"),
        Account=pl.format("a{}", "account"),
        Partition=pl.format("p{}", "partition"),
        JobName=pl.format("j{}", in_letters(_c("name"))),
        State=_c("state").str.to_uppercase(),
        Submit=timestamp(_c("submit_time")),
        Start=timestamp(start),
        End=timestamp(start + _c("elapsed_seconds")),
        Elapsed=_duration(_c("elapsed_seconds")),
        Timelimit=_duration(_c("time_limit_seconds")).fill_null("UNLIMITED"),
        NNodes="nodes",
        AllocCPUS="cpus",
        ReqMem=pl.when(is_per_cpu).then(mib(asked / _CPUS) + "c").otherwise(mib(asked)),
        AllocTRES=pl.when(_c("gpus") > 0).then(pl.concat_str(tres, separator=",", ignore_nulls=True)),
        TotalCPU=_duration((_c("cpu_share") * _c("elapsed_seconds") * _CPUS).cast(pl.Int64)),
        NTasks=nodes,
        MaxRSS=kib(_c("peak_memory_bytes") / nodes),
        TRESUsageInTot="mem=" + kib(_c("peak_memory_bytes")),
    )
    return _with_steps(rows)


def _with_steps(rows: pl.DataFrame) -> pl.DataFrame:
    """As in Slurm, memory used is on a step's row: here one step, with a task on each node."""
    on_steps = ("NTasks", "MaxRSS", "TRESUsageInTot")
    steps = (
        rows.drop_nulls("MaxRSS")
        .drop("User", "Partition", "Timelimit", "ReqMem")
        .with_columns(_c("JobID") + ".0")
    )
    both = pl.concat([rows.drop(on_steps), steps], how="diagonal")
    return both.sort("id", maintain_order=True).select(_SACCT_COLUMNS)


def in_letters(number: pl.Expr) -> pl.Expr:
    """For job names, since those that differ only in digits are one family."""
    return number.cast(pl.String).str.replace_many(_LETTER_OF_DIGIT)


def _spellings(number: int) -> set[str]:
    return {str(number), "".join(_LETTER_OF_DIGIT[digit] for digit in str(number))}
