"""Adding runs to the store, and finding them again."""

from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import polars as pl
from sqlalchemy import ColumnElement, CompoundSelect, Connection, Select, and_, func, select, true, union_all

from jobfit.core.records.run import Run, State
from jobfit.formats.run_frame import RUNS_IN_A_FRAME, frame_of_rows, frames_of, run_of
from jobfit.store.database import Store, as_rows
from jobfit.store.marks import MARKS
from jobfit.store.run_table import HAS_OWN_JOB_ID, LAST_RUN_ID, NOT_ENDED, RUN_COLUMNS, RUNS
from jobfit.store.run_writer import Added, add_frame

_HAS_ENDED = RUNS.c.last_time < NOT_ENDED


@dataclass(frozen=True, slots=True)
class Scope:
    """Whose jobs someone may see: their own, and those of the accounts that they coordinate."""

    user: str
    accounts: tuple[str, ...] = ()
    cluster: str = ""  # Of those accounts. Empty where a store has one daemon.


@dataclass(frozen=True, slots=True, kw_only=True)
class RunFilter:
    """As sacct's: a run passes if it was in the system at some time in the window. Empty means any."""

    start_time: int | None = None
    end_time: int | None = None
    users: tuple[str, ...] = ()
    accounts: tuple[str, ...] = ()
    partitions: tuple[str, ...] = ()
    job_ids: tuple[str, ...] = ()  # An array's or heterogeneous job's id stands for all its parts.
    clusters: tuple[str, ...] = ()
    states: tuple[State, ...] = ()
    qos: tuple[str, ...] = ()
    names: tuple[str, ...] = ()
    only_doubted: bool = False
    scope: Scope | None = None
    max_runs: int | None = None  # store.bulk refuses to read many more.


def add_runs(store: Store, runs: Iterable[Run]) -> Added:
    """A run that is known already is merged with what is stored, so adding it twice changes nothing."""
    return add_frames(store, frames_of(runs))


def add_frames(store: Store, frames: Iterable[pl.DataFrame]) -> Added:
    added = Added()
    for frame in frames:
        added.count(add_frame(store, frame))
    return added


def find_runs(store: Store, wanted: RunFilter) -> list[Run]:
    """By submit time, and then in the order of import."""
    return [run_of(row) for rows in _find(store, wanted) for row in rows]


def find_frames(store: Store, wanted: RunFilter) -> Generator[pl.DataFrame, None, None]:
    """The same runs in frames, for more than fit in memory. Close it before the store."""
    with closing(_find(store, wanted)) as batches:
        yield from map(frame_of_rows, batches)


def last_submit_time(store: Store, clusters: Sequence[str], until_time: int) -> int | None:
    """No clusters means any."""
    query = select(func.max(RUNS.c.submit_time)).where(RUNS.c.submit_time <= until_time)
    with store.engine.connect() as connection:
        found: int | None = connection.scalar(
            query.where(RUNS.c.cluster.in_(clusters)) if clusters else query
        )
    return found


def _find(store: Store, wanted: RunFilter) -> Generator[Any, None, None]:
    query = select(*RUN_COLUMNS).where(*run_conditions(store, wanted))
    query = query.order_by(RUNS.c.submit_time.nulls_last(), RUNS.c.id)
    with store.engine.connect() as connection:
        yield from connection.execution_options(yield_per=RUNS_IN_A_FRAME).execute(query).partitions()


def run_conditions(store: Store, wanted: RunFilter) -> Iterator[ColumnElement[bool]]:
    if wanted.start_time is not None:
        yield RUNS.c.last_time >= wanted.start_time
    if wanted.end_time is not None:
        yield func.coalesce(RUNS.c.submit_time, RUNS.c.start_time, RUNS.c.end_time) <= wanted.end_time
    choices = {
        "user": wanted.users,
        "account": wanted.accounts,
        "partition": wanted.partitions,
        "cluster": wanted.clusters,
        "state": tuple(map(str, wanted.states)),
        "qos": wanted.qos,
        "name": wanted.names,
    }
    yield from (RUNS.c[name].in_(values) for name, values in choices.items() if values)
    if scope := wanted.scope:
        is_own = RUNS.c.user == scope.user
        is_here = RUNS.c.cluster.in_(["", scope.cluster]) if scope.cluster else true()
        yield is_own | (RUNS.c.account.in_(scope.accounts) & is_here) if scope.accounts else is_own
    if wanted.only_doubted:
        yield RUNS.c.doubted.is_not(None)
    if wanted.job_ids:
        yield RUNS.c.id.in_(_ids_of_jobs(store, wanted.job_ids))


def _ids_of_jobs(store: Store, job_ids: Sequence[str]) -> CompoundSelect[Any]:
    """Joins on the two indexes, in a query whose size does not grow with the list."""
    listed = as_rows(store, job_ids)
    job_id = listed.c.value
    ways = []
    for ids, is_indexed in ((RUNS.c.raw_job_id, true()), (RUNS.c.job_id, HAS_OWN_JOB_ID)):
        parts = [and_(ids > job_id.concat(mark), ids < job_id.concat(chr(ord(mark) + 1))) for mark in "_+."]
        for matches in (ids == job_id, *parts):
            # An outer join keeps the list first, which SQLite would otherwise take for the larger side.
            ways.append(select(RUNS.c.id).select_from(listed.outerjoin(RUNS, and_(is_indexed, matches))))
    return union_all(*ways)


def _of_cluster(cluster: str | None) -> Select[Any]:
    query = select(*RUN_COLUMNS, RUNS.c.id)
    return query if cluster is None else query.where(RUNS.c.cluster.in_(["", cluster]))


def _last_id(connection: Connection) -> int:
    last_id: int = connection.execute(select(MARKS.c.value).where(MARKS.c.name == LAST_RUN_ID)).scalar_one()
    return last_id


def ended_since(store: Store, cluster: str | None, cursor: int, limit: int) -> tuple[list[Run], int]:
    """Each run once, in the order in which it was first known to have ended, and the cursor to go on from.

    Runs of no named cluster count as this cluster's. A cluster of None takes all.
    """
    with store.engine.connect() as connection:
        last_id = _last_id(connection)
        # Adding zero keeps the database from choosing the index on time, and sorting all history.
        is_new = and_(RUNS.c.id > cursor, RUNS.c.id <= last_id, RUNS.c.last_time + 0 < NOT_ENDED)
        rows = connection.execute(_of_cluster(cluster).where(is_new).order_by(RUNS.c.id).limit(limit)).all()
    return [run_of(row) for row in rows], rows[-1][-1] if rows and len(rows) == limit else last_id


def latest_ended(store: Store, cluster: str | None, limit: int, cursor: int = 0) -> tuple[list[Run], int]:
    """The latest runs to learn from, by submit time, and the cursor from which `ended_since` goes on.

    Given an earlier cursor, those that were there by then.
    """
    with store.engine.connect() as connection:
        last_id = cursor or _last_id(connection)
        query = _of_cluster(cluster).where(_HAS_ENDED, RUNS.c.id + 0 <= last_id)
        query = query.order_by(RUNS.c.last_time.desc(), RUNS.c.id.desc()).limit(limit)
        rows = connection.execution_options(yield_per=RUNS_IN_A_FRAME).execute(query)
        found = [(run_of(row), row[-1]) for row in rows]
    found.sort(key=lambda pair: (pair[0].submit_time or 0, pair[1]))
    return [run for run, _ in found if not run.is_rehearsal], last_id
