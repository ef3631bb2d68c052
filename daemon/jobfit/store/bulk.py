"""Reading many jobs at once, to sum them up."""

from collections.abc import Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import pairwise
from typing import Any

import polars as pl
from sqlalchemy import ColumnElement, TableClause, Text, cast, func, select

from jobfit.core.records.change import Action
from jobfit.errors import JobfitError
from jobfit.formats.run_frame import RUN_SCHEMA
from jobfit.store.audit import AUDIT
from jobfit.store.database import Store
from jobfit.store.decisions import CONTROL, DECISIONS, ENFORCED
from jobfit.store.run_table import NOT_ENDED, RUNS
from jobfit.store.runs import RunFilter, run_conditions
from jobfit.units import DAY

_MAX_SPANS = 200
_READERS = 4


class TooManyRunsError(JobfitError):
    pass


def ended_span(store: Store) -> tuple[int, int] | None:
    """When the first and the last of all runs ended."""
    is_dated = RUNS.c.last_time.between(1, NOT_ENDED - 1)
    with store.engine.connect() as connection:
        first, last = (
            connection.scalar(select(edge(RUNS.c.last_time)).where(is_dated)) for edge in (func.min, func.max)
        )
    return (first, last) if first and last else None


def ended_columns(store: Store, wanted: RunFilter, names: Sequence[str]) -> pl.DataFrame:
    """Some fields of the runs that have ended, in no order."""
    schema = pl.Schema({name: RUN_SCHEMA[name] for name in names})
    conditions = list(run_conditions(store, replace(wanted, start_time=None)))  # Each span has its own.
    counts: list[int] = []

    def read(span: tuple[int, int]) -> pl.DataFrame:
        if wanted.max_runs and sum(counts) > wanted.max_runs:
            raise TooManyRunsError(f"that takes over {wanted.max_runs:,} jobs; ask for a shorter period")
        frame = _columns(store, RUNS, schema, RUNS.c.last_time.between(span[0], span[1] - 1), *conditions)
        counts.append(frame.height)
        return frame

    first, last = ended_span(store) or (0, 0)
    first = max(first, wanted.start_time or 0)
    step = NOT_ENDED if wanted.job_ids else max(2 * DAY, (last - first) // _MAX_SPANS)
    spans = pairwise([wanted.start_time or 0, *range(first + step, last, step), NOT_ENDED])
    if store.is_sqlite and not store.path:  # A scratch store has one connection.
        return pl.concat(map(read, spans))
    with ThreadPoolExecutor(_READERS) as readers:
        return pl.concat(readers.map(read, spans))


def claims_in_enforce_mode(
    store: Store, users: Collection[str], start_time: int, end_time: int, names: Sequence[str]
) -> pl.DataFrame:
    """`names` are among decision_id, job_id and arm. No users means any."""
    conditions = [
        DECISIONS.c.arm.in_([ENFORCED, CONTROL]),
        DECISIONS.c.time.between(start_time, end_time),
        DECISIONS.c.job_id.is_not(None),
        *([DECISIONS.c.user.in_(users)] if users else []),
    ]
    return _columns(store, DECISIONS, _texts(*names), *conditions)


def actions_since(store: Store, actions: Sequence[Action], since_time: int) -> pl.DataFrame:
    """The decision_id, job_id and action of each change of these kinds."""
    conditions = AUDIT.c.action.in_(list(map(str, actions))), AUDIT.c.time >= since_time
    return _columns(store, AUDIT, _texts("decision_id", "job_id", "action"), *conditions)


def _texts(*names: str) -> pl.Schema:
    return pl.Schema(dict.fromkeys(names, pl.String()))


def _columns(
    store: Store, rows: TableClause, schema: pl.Schema, *conditions: ColumnElement[Any]
) -> pl.DataFrame:
    """The database packs each column as a JSON array, which costs far less than an object for each value."""
    pack = func.json_group_array if store.is_sqlite else func.json_agg
    query = select(*(cast(pack(rows.c[name]), Text) for name in schema)).where(*conditions)
    with store.engine.connect() as connection:
        arrays = connection.execute(query).one()
    if arrays[0] in (None, "[]"):
        return pl.DataFrame(schema=schema)
    return pl.DataFrame(
        pl.Series(name, [array]).str.json_decode(pl.List(dtype)).explode()
        for (name, dtype), array in zip(schema.items(), arrays, strict=True)
    )
