"""Runs in bulk: a frame with a column for each field of Run, and the doubts about its values.

An impossible value is flagged and kept out of learning. The rest of its run stands.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import fields
from functools import cache
from itertools import islice
from operator import attrgetter
from typing import Any, get_args

import polars as pl

from jobfit.core.records.request import MemoryKind
from jobfit.core.records.run import UNFINISHED_STATES, PeakKind, Run, State
from jobfit.core.tag import REHEARSAL_ID, REHEARSAL_NAME
from jobfit.formats.reading import MAX_JOB_SECONDS, MAX_NUMBER
from jobfit.units import TIB

RUNS_IN_A_FRAME = 20_000

_c = pl.col


def _dtype(annotation: Any) -> pl.DataType:
    kinds = get_args(annotation)
    return pl.Int64() if int in kinds else pl.Float64() if float in kinds else pl.String()


# `doubted` is held as its names, sorted and joined by commas, or null.
RUN_SCHEMA = pl.Schema({field.name: _dtype(field.type) for field in fields(Run)})
RUN_FIELDS = tuple(RUN_SCHEMA)
_values_of = attrgetter(*RUN_FIELDS)
_DOUBTED = RUN_FIELDS.index("doubted")
_MEMBERS: dict[str, dict[str, Any]] = {
    name: {member.value: member for member in kind}
    for name, kind in {
        "state": State,
        "memory_kind": MemoryKind,
        "peak_kind": PeakKind,
        "peak_node_kind": PeakKind,
    }.items()
}

_HAS_UNFINISHED_STATE = _c("state").is_in(list(UNFINISHED_STATES))
IS_UNFINISHED = _HAS_UNFINISHED_STATE.fill_null(False)
HAS_ENDED = pl.coalesce(~_HAS_UNFINISHED_STATE, _c("end_time").is_not_null())  # As Run.has_ended.
IS_REHEARSAL = pl.coalesce(  # As Run.is_rehearsal.
    _c("tag").str.contains(REHEARSAL_ID), _c("name").eq_missing(REHEARSAL_NAME)
)


def is_doubted(field: str) -> pl.Expr:
    return _c("doubted").str.split(",").list.contains(field).fill_null(False)


def trusted(field: str) -> pl.Expr:
    """The field's column, null where it is doubted."""
    return pl.when(~is_doubted(field)).then(field)


def row_of(run: Run) -> tuple[Any, ...]:
    values = list(_values_of(run))
    values[_DOUBTED] = ",".join(sorted(run.doubted)) or None
    return tuple(values)


def run_of(row: Sequence[Any]) -> Run:
    values = dict(zip(RUN_FIELDS, row, strict=False))
    for name, members in _MEMBERS.items():
        values[name] = members.get(values[name])
    values["doubted"] = _names_in(values["doubted"])
    return Run(**values)


@cache
def _names_in(doubted: str | None) -> frozenset[str]:
    return frozenset(doubted.split(",") if doubted else ())


def frame_of_rows(rows: Sequence[Sequence[Any]]) -> pl.DataFrame:
    columns = zip(RUN_SCHEMA.items(), zip(*rows, strict=True), strict=False)
    series = [pl.Series(name, values, dtype) for (name, dtype), values in columns]
    return pl.DataFrame(series) if rows else pl.DataFrame(schema=RUN_SCHEMA)


def in_run_schema(frame: pl.DataFrame) -> pl.DataFrame:
    """Adds the fields that are missing, and gives numbers their types. What is too large is unknown."""
    present = frame.schema
    values = []
    for name, dtype in RUN_SCHEMA.items():
        if name not in present:
            values.append(pl.lit(None, dtype).alias(name))
        elif dtype.is_numeric() and present[name] != dtype:
            values.append(pl.when(_c(name).abs() < MAX_NUMBER).then(_c(name)).cast(dtype, strict=False))
    return frame.with_columns(values)


def frames_of(runs: Iterable[Run]) -> Iterator[pl.DataFrame]:
    rows = map(row_of, runs)
    while batch := list(islice(rows, RUNS_IN_A_FRAME)):
        yield frame_of_rows(batch)


def runs_in(frame: pl.DataFrame) -> Iterator[Run]:
    return map(run_of, frame.select(RUN_FIELDS).iter_rows())


# Clocks of nodes differ a little, a step outlives its job while it is killed, and a core that is
# counted as one CPU may run two threads. Beyond this much, CPU time cannot be right.
_CPU_SLACK_SECONDS = 60
_CPU_SLACK_SHARE = 1.05
_CLOCK_SLACK_SECONDS = 60
_MAX_BYTES_IN_A_NODE = 64 * TIB
_MAX_WATTS_OF_A_NODE = 100_000

_NODES = _c("nodes").fill_null(1).cast(pl.Float64)
_SPAN = _c("end_time") - _c("start_time")
_BAD_PEAK = _c("peak_memory_bytes") > _NODES * _MAX_BYTES_IN_A_NODE
_IMPOSSIBLE = {
    "cpu_seconds": _c("cpu_seconds")
    > _c("cpus") * (_c("elapsed_seconds") * _CPU_SLACK_SHARE + _CPU_SLACK_SECONDS),
    "elapsed_seconds": (_c("elapsed_seconds") > MAX_JOB_SECONDS)
    | ((_SPAN >= 0) & (_c("elapsed_seconds") > _SPAN + _CLOCK_SLACK_SECONDS)),
    "end_time": _c("end_time") < pl.coalesce("start_time", "submit_time"),
    "energy_joules": _c("energy_joules")
    > _NODES * _MAX_WATTS_OF_A_NODE * (_c("elapsed_seconds") + _CLOCK_SLACK_SECONDS),
    "gpu_utilization": _c("gpu_utilization") > 1,
    "peak_memory_bytes": _BAD_PEAK,
    "peak_node_memory_bytes": _BAD_PEAK,
    "requested_memory_bytes": _c("requested_memory_bytes") > _NODES * _MAX_BYTES_IN_A_NODE,
    "start_time": _c("start_time") < _c("submit_time") - _CLOCK_SLACK_SECONDS,
}


def with_doubts(runs: pl.DataFrame, also: Mapping[str, pl.Expr] | None = None) -> pl.DataFrame:
    """Fill in `doubted`, keeping what is there. `also` holds doubts that only the source could tell."""
    rules = dict(_IMPOSSIBLE)
    for name, rule in (also or {}).items():
        rules[name] = rules[name] | rule
    for name in set(",".join(runs["doubted"].drop_nulls().unique()).split(",")) - {""}:
        stated = is_doubted(name)
        rules[name] = rules[name] | stated if name in rules else stated
    flags = runs.select((rules[name] & _c(name).is_not_null()).alias(name) for name in sorted(rules))
    raised = [pl.when(flag).then(pl.lit(flag.name)) for flag in flags if flag.any()]
    if not raised:
        return runs.with_columns(doubted=pl.lit(None, pl.String))
    names = pl.concat_str(raised, separator=",", ignore_nulls=True)
    return runs.with_columns(doubted=pl.when(names != "").then(names))
