"""Numbered migrations: migrations/NNNN_name.sql, applied in order and in one transaction.

One file serves both databases. Where their types differ, it writes a name from _TYPES in braces.
"""

import re
import sqlite3
import time
from importlib.resources import files

from sqlalchemy import Connection, inspect, text

from jobfit.errors import JobfitError

VERSION_TABLE = "jobfit_schema"
_TYPES = {
    "sqlite": {
        "integer_key": "INTEGER PRIMARY KEY",
        "serial_key": "INTEGER PRIMARY KEY AUTOINCREMENT",
        "bytes": "BLOB",
        "bytewise_text": "TEXT",
    },
    "postgresql": {
        "integer_key": "BIGINT PRIMARY KEY",
        "serial_key": "BIGSERIAL PRIMARY KEY",
        "bytes": "BYTEA",
        "bytewise_text": 'TEXT COLLATE "C"',
    },
}
_POSTGRESQL_LOCK = int.from_bytes(b"jobfit")


class SchemaError(JobfitError):
    """Its text goes after the store's name."""


def migrations() -> list[str]:
    folder = files("jobfit.store") / "migrations"
    names = sorted(file.name for file in folder.iterdir() if file.name.endswith(".sql"))
    return [(folder / name).read_text(encoding="utf-8") for name in names]


def migrate(connection: Connection, *, create: bool) -> None:
    scripts = migrations()
    version = _version(connection, len(scripts), create)
    if connection.dialect.name == "sqlite" and create:
        _use_write_ahead_log(connection)
    if version == len(scripts):
        return
    # Another process may be doing the same, so look again under a lock.
    if connection.dialect.name == "sqlite":
        connection.exec_driver_sql("BEGIN IMMEDIATE")
    else:
        connection.execute(text("SELECT pg_advisory_xact_lock(:key)"), {"key": _POSTGRESQL_LOCK})
    version = _version(connection, len(scripts), create)
    connection.execute(text(f"CREATE TABLE IF NOT EXISTS {VERSION_TABLE} (version INTEGER PRIMARY KEY)"))
    for number, script in enumerate(scripts[version:], start=version + 1):
        statements = re.sub(r"--.*", "", script).format_map(_TYPES[connection.dialect.name])
        for statement in filter(str.strip, statements.split(";")):
            connection.exec_driver_sql(statement)
        connection.execute(text(f"INSERT INTO {VERSION_TABLE} VALUES (:number)"), {"number": number})
    connection.commit()


def _use_write_ahead_log(connection: Connection) -> None:
    """Readers and the writer then never wait for each other. A restored backup lacks it, too."""
    deadline = time.monotonic() + connection.exec_driver_sql("PRAGMA busy_timeout").scalar_one() / 1000
    while True:
        try:
            connection.exec_driver_sql("PRAGMA journal_mode = WAL")
        except JobfitError as error:
            # For this statement SQLite does not wait for another writer, whatever its timeout.
            locked = getattr(error.__cause__, "sqlite_errorcode", 0) & 0xFF == sqlite3.SQLITE_BUSY
            if not locked or time.monotonic() > deadline:
                raise
            time.sleep(0.01)
        else:
            return


def _version(connection: Connection, latest: int, create: bool) -> int:
    tables = inspect(connection).get_table_names()
    if VERSION_TABLE not in tables:
        if tables:
            raise SchemaError("is another program's database; give jobfit one of its own")
        if not create:
            raise SchemaError("holds nothing yet; `jobfit import` or `jobfit serve` fills it")
        return 0
    version: int = connection.execute(text(f"SELECT max(version) FROM {VERSION_TABLE}")).scalar() or 0
    if version > latest:
        raise SchemaError(
            f"was written by a newer jobfit (schema {version}; this one knows {latest}); upgrade jobfit"
        )
    return version
