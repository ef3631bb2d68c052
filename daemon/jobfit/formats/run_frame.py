"""Runs in bulk: a frame with a column for each field of Run. Import never builds a Run for a new job."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import fields
from functools import cache
from itertools import islice
from operator import attrgetter
from typing import Any, get_args

import polars as pl

from jobfit.core.records.request import MemoryKind
from jobfit.core.records.run import UNFINISHED_STATES, PeakKind, Run, State

RUNS_IN_A_FRAME = 20_000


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

_HAS_UNFINISHED_STATE = pl.col("state").is_in(list(UNFINISHED_STATES))
IS_UNFINISHED = _HAS_UNFINISHED_STATE.fill_null(False)
HAS_ENDED = pl.coalesce(~_HAS_UNFINISHED_STATE, pl.col("end_time").is_not_null())  # As Run.has_ended.


def is_doubted(field: str) -> pl.Expr:
    return pl.col("doubted").str.split(",").list.contains(field).fill_null(False)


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


def frames_of(runs: Iterable[Run]) -> Iterator[pl.DataFrame]:
    rows = map(row_of, runs)
    while batch := list(islice(rows, RUNS_IN_A_FRAME)):
        yield frame_of_rows(batch)


def runs_in(frame: pl.DataFrame) -> Iterator[Run]:
    return map(run_of, frame.select(RUN_FIELDS).iter_rows())
