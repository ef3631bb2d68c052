"""Writing runs. New ones go in by the column; only those that may be known already are looked at singly."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

import polars as pl
from sqlalchemy import Connection, delete, func, select, union_all, update

from jobfit.core.records.run import Run
from jobfit.formats.run_frame import HAS_ENDED, RUN_FIELDS, frame_of_rows, row_of, run_of
from jobfit.store.database import Store, is_one_of
from jobfit.store.marks import MARKS
from jobfit.store.merge import is_same_run, merge
from jobfit.store.run_table import HAS_OWN_JOB_ID, LAST_RUN_ID, NOT_ENDED, RUN_COLUMNS, RUNS

# Small enough that the daemon waits a fraction of a second for its turn to write.
_RUNS_IN_A_TRANSACTION = 10_000
_RUNS_IN_A_STATEMENT = 25  # More gains nothing.
_MAX_CANDIDATES = 200  # Only an id that is used again and again, with no submit times, has more.
_RAW, _JOB_ID, _SUBMIT = (RUN_FIELDS.index(name) for name in ("raw_job_id", "job_id", "submit_time"))

_c = pl.col
_LAST_TIME = (
    pl.when(HAS_ENDED)
    .then(pl.max_horizontal("end_time", "start_time", "submit_time").fill_null(0))
    .otherwise(NOT_ENDED)
)


@dataclass(slots=True)
class Added:
    new: int = 0
    updated: int = 0
    unchanged: int = 0

    def count(self, more: "Added") -> None:
        self.new += more.new
        self.updated += more.updated
        self.unchanged += more.unchanged


@dataclass(slots=True)
class _Record:
    """A run in the store, or one that is about to be."""

    row: tuple[Any, ...]
    stored_id: int | None
    place: int | None = None  # In the batch, where it is to get a new id.
    is_changed: bool = False
    _run: Run | None = field(default=None, repr=False)

    @property
    def run(self) -> Run:
        self._run = self._run or run_of(self.row)
        return self._run

    def absorb(self, arriving: Run, place: int) -> bool:
        merged = merge(self.run, arriving)
        if merged == self.run:
            return False
        if merged.has_ended and not self.run.has_ended:
            self.place = place
        self._run, self.row, self.is_changed = merged, row_of(merged), True
        return True


def add_frame(store: Store, runs: pl.DataFrame) -> Added:
    added = Added()
    for batch in runs.select(RUN_FIELDS).iter_slices(_RUNS_IN_A_TRANSACTION):
        with store.engine.begin() as connection:
            added.count(_add_batch(store, connection, batch))
    return added


def _add_batch(store: Store, connection: Connection, batch: pl.DataFrame) -> Added:
    # Writing first takes the lock, so no other writer can add the same run, or commit a later id sooner.
    is_last_id = MARKS.c.name == LAST_RUN_ID
    connection.execute(update(MARKS).where(is_last_id).values(value=MARKS.c.value))
    last_id = connection.execute(select(MARKS.c.value).where(is_last_id)).scalar_one()

    ids = pl.concat([batch["raw_job_id"], batch.filter(_c("job_id") != _c("raw_job_id"))["job_id"]])
    known = _stored_with_ids(store, connection, batch, ids)
    suspects = {
        *ids.filter(ids.is_duplicated()),
        *(record.row[at] for record in known for at in (_RAW, _JOB_ID)),
    }
    is_suspect = pl.any_horizontal(
        _c("raw_job_id", "job_id").is_in(pl.Series(list(suspects), dtype=pl.String).implode())
    )
    batch = batch.with_row_index("place")
    fresh = batch.filter(~is_suspect) if suspects else batch
    added = Added(new=fresh.height)
    changed = _absorb(batch.filter(is_suspect), known, added) if suspects else []

    replaced_ids = [record.stored_id for record in changed if record.stored_id is not None]
    if replaced_ids:
        connection.execute(delete(RUNS).where(RUNS.c.id.in_(replaced_ids)))
    written, last_id = _numbered(fresh, changed, last_id)
    insert_runs(store, connection, written.with_columns(last_time=_LAST_TIME))
    connection.execute(update(MARKS).where(is_last_id).values(value=last_id))
    return added


def _numbered(fresh: pl.DataFrame, changed: list[_Record], last_id: int) -> tuple[pl.DataFrame, int]:
    """All the rows to write with their ids, new ones in the order of the batch, and the last id given."""
    if renumbered := [record for record in changed if record.place is not None]:
        places = pl.Series("place", [record.place for record in renumbered], fresh["place"].dtype)
        rows = frame_of_rows([record.row for record in renumbered]).insert_column(0, places)
        fresh = pl.concat([fresh, rows]).sort("place")
    written = fresh.drop("place").with_columns(id=pl.int_range(last_id + 1, last_id + 1 + fresh.height))
    if kept := [record for record in changed if record.place is None]:
        kept_ids = pl.Series("id", [record.stored_id for record in kept], pl.Int64)
        written = pl.concat([frame_of_rows([record.row for record in kept]).with_columns(kept_ids), written])
    return written, last_id + fresh.height


def _stored_with_ids(
    store: Store, connection: Connection, batch: pl.DataFrame, ids: pl.Series
) -> list[_Record]:
    query = select(*RUN_COLUMNS, RUNS.c.id)
    clusters = batch["cluster"].unique().to_list()
    if "" not in clusters:
        query = query.where(RUNS.c.cluster.in_(["", *clusters]))
    if not batch["submit_time"].has_nulls():
        # Ids come round again over the years.
        earliest, latest = batch["submit_time"].min(), batch["submit_time"].max()
        query = query.where(func.coalesce(RUNS.c.submit_time, earliest).between(earliest, latest))
    shown_ids = ids.filter(ids.str.contains("[_+.]")).to_list()
    by_raw_id = query.where(is_one_of(store, RUNS.c.raw_job_id, ids.to_list()))
    by_job_id = query.where(HAS_OWN_JOB_ID, is_one_of(store, RUNS.c.job_id, shown_ids))
    rows = {row[-1]: row[:-1] for row in connection.execute(union_all(by_raw_id, by_job_id)).all()}
    return [_Record(row, stored_id) for stored_id, row in sorted(rows.items())]


def _absorb(suspects: pl.DataFrame, known: list[_Record], added: Added) -> list[_Record]:
    """Merge each row into the record of its run, if there is one. Gives the records to be written."""
    by_id: dict[str, dict[int | None, list[_Record]]] = {}
    current_rows: set[tuple[Any, ...]] = set()

    def index(record: _Record) -> None:
        current_rows.add(record.row)
        for job_id in {record.row[_RAW], record.row[_JOB_ID]}:
            by_id.setdefault(job_id, {}).setdefault(record.row[_SUBMIT], []).append(record)

    def candidates(row: tuple[Any, ...]) -> Iterator[_Record]:
        for job_id in dict.fromkeys((row[_RAW], row[_JOB_ID])):
            by_submit = by_id.get(job_id, {})
            for submit_time in by_submit if row[_SUBMIT] is None else (row[_SUBMIT], None):
                yield from reversed(by_submit.get(submit_time, ()))

    records = list(known)
    for record in known:
        index(record)
    for place, row in zip(suspects["place"], suspects.drop("place").iter_rows(), strict=True):
        if row in current_rows:
            added.unchanged += 1
            continue
        run = run_of(row)
        near = islice(candidates(row), _MAX_CANDIDATES)
        same = next((record for record in near if is_same_run(record.run, run)), None)
        if same is None:
            added.new += 1
            records.append(_Record(row, None, place, is_changed=True))
            index(records[-1])
            continue
        earlier_row = same.row
        if same.absorb(run, place):
            added.updated += 1
            current_rows.discard(earlier_row)
            index(same)
        else:
            added.unchanged += 1
    return [record for record in records if record.is_changed]


def insert_runs(store: Store, connection: Connection, frame: pl.DataFrame) -> None:
    """The driver's quickest way, inside the connection's transaction."""
    if frame.is_empty():
        return
    frame = frame.select(column.name for column in frame if column.null_count() < frame.height)
    into = "{} ({})".format(RUNS.name, ", ".join(f'"{name}"' for name in frame.columns))
    cursor: Any = connection.connection.cursor()
    try:
        if store.is_sqlite:
            _insert_into_sqlite(cursor, into, frame)
        else:
            with cursor.copy(f"COPY {into} FROM STDIN (FORMAT csv)") as copy:
                copy.write(frame.write_csv(include_header=False, quote_style="non_numeric"))
    except connection.dialect.loaded_dbapi.Error as fault:
        raise store.error(fault) from None
    finally:
        cursor.close()


def _insert_into_sqlite(cursor: Any, into: str, frame: pl.DataFrame) -> None:
    """From one flat list, many rows to a statement: a tuple for each row would cost as much as storing it."""
    values: list[Any] = [None] * (frame.height * frame.width)
    for place, column in enumerate(frame):
        values[place :: frame.width] = column.to_list()
    one_row = f"({','.join('?' * frame.width)})"
    size = frame.width * _RUNS_IN_A_STATEMENT
    for start in range(0, len(values), size):
        some = values[start : start + size]
        rows = ",".join([one_row] * (len(some) // frame.width))
        # OR FAIL spares SQLite a journal for each statement. An error rolls back the transaction anyway.
        cursor.execute(f"INSERT OR FAIL INTO {into} VALUES {rows}", some)
