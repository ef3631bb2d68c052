"""Copying a whole store, as it was at one moment, while others go on using it."""

import os
import sqlite3
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import polars as pl
from sqlalchemy import Connection, MetaData, Table, delete, func, insert, select

from jobfit.formats.run_frame import RUNS_IN_A_FRAME, frame_of_rows
from jobfit.store.database import FILE_MODE, Store, StoreError
from jobfit.store.marks import MARKS
from jobfit.store.migrate import VERSION_TABLE
from jobfit.store.run_table import RUN_COLUMNS, RUNS
from jobfit.store.run_writer import insert_runs

_ROWS_AT_A_TIME = 500
_DISK_FAULT = "its disk is full, over quota or failing; the store is unharmed"
_WRITE_FAULTS = (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR_WRITE, sqlite3.SQLITE_IOERR_FSYNC)


def copy_store(
    source: Store, target: Store, on_rows: Callable[[int], None] = lambda count: None
) -> dict[str, int]:
    """Every table, with its ids, into an empty store. All arrives or nothing does. Counts rows by table."""
    with source.engine.connect() as reader, target.engine.begin() as writer:
        schema = MetaData()
        schema.reflect(writer)
        tables = [table for name, table in sorted(schema.tables.items()) if name != VERSION_TABLE]
        if any(_has_rows(writer, table) for table in tables if table.name != MARKS.name):
            raise StoreError(f"the store {target.name} is not empty; copy into a new one")
        reader.exec_driver_sql(
            "BEGIN" if source.is_sqlite else "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ"
        )
        writer.execute(delete(MARKS))
        counts = {
            table.name: _copy_runs(reader, target, writer, on_rows)
            if table.name == RUNS.name
            else _copy_table(reader, writer, table)
            for table in tables
        }
    del counts[MARKS.name]
    return counts


def _has_rows(connection: Connection, table: Table) -> bool:
    return connection.execute(select(1).select_from(table).limit(1)).first() is not None


def _copy_runs(reader: Connection, target: Store, writer: Connection, on_rows: Callable[[int], None]) -> int:
    query = select(*RUN_COLUMNS, RUNS.c.id, RUNS.c.last_time).execution_options(yield_per=RUNS_IN_A_FRAME)
    count = 0
    for rows in reader.execute(query).partitions():
        ids = {"id": pl.Series([row[-2] for row in rows]), "last_time": pl.Series([row[-1] for row in rows])}
        insert_runs(target, writer, frame_of_rows(rows).with_columns(**ids))
        count += len(rows)
        on_rows(len(rows))
    return count


def _copy_table(reader: Connection, writer: Connection, table: Table) -> int:
    count = 0
    query = select(table).execution_options(yield_per=_ROWS_AT_A_TIME)
    for rows in reader.execute(query).mappings().partitions():
        writer.execute(insert(table), list(map(dict, rows)))
        count += len(rows)
    if count and "id" in table.c and writer.dialect.name == "postgresql":
        # Rows that bring their own ids do not advance the sequence.
        last_id = select(func.max(table.c.id)).scalar_subquery()
        writer.execute(select(func.setval(func.pg_get_serial_sequence(table.name, "id"), last_id)))
    return count


def back_up(store: Store, path: Path, on_rows: Callable[[int], None] = lambda count: None) -> None:
    """Into one SQLite file, which is itself a store. It takes its name only once it is whole."""
    if path.exists():
        raise StoreError(f"{path} exists already; a backup never replaces a file, so name another")
    try:
        with _scratch_folder(path) as folder:
            partial = folder / "store"
            if store.is_sqlite:
                _vacuum_into(store, partial)
            else:
                _copy_into(store, partial, on_rows)
            with partial.open("rb") as file:
                os.fsync(file.fileno())
            partial.rename(path)
    except OSError as error:
        raise StoreError(f"cannot write the backup {path}: {error.strerror}") from None


def _vacuum_into(store: Store, path: Path) -> None:
    """SQLite does not say which file failed, but the store is only read."""
    path.touch(FILE_MODE)
    with closing(store.engine.raw_connection()) as connection:
        try:
            connection.cursor().execute("VACUUM INTO ?", (str(path),))
        except sqlite3.Error as error:
            if error.sqlite_errorcode in _WRITE_FAULTS:
                raise OSError(0, _DISK_FAULT) from None
            raise store.error(error) from None


def _copy_into(store: Store, path: Path, on_rows: Callable[[int], None]) -> None:
    try:
        with Store.open(str(path), create=True) as target:
            copy_store(store, target, on_rows)
    except StoreError as error:
        if str(path.absolute()) in str(error):
            raise OSError(0, _DISK_FAULT) from None
        raise


@contextmanager
def _scratch_folder(path: Path) -> Iterator[Path]:
    """Beside `path`. A second process removes it when its pipe closes, even if this one is killed."""
    folder = tempfile.mkdtemp(prefix=f"{path.name[:100]}.partial-", dir=path.parent)
    remover = ["/bin/sh", "-c", 'trap "" HUP INT TERM; read _; rm -rf -- "$0"', folder]
    with subprocess.Popen(remover, stdin=subprocess.PIPE, start_new_session=True):
        yield Path(folder)
