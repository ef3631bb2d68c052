"""The store: one SQLite file, or one PostgreSQL database. Every fault of either is a StoreError."""

import contextlib
import json
import os
import re
import sqlite3
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

from sqlalchemy import (
    ARRAY,
    URL,
    ColumnElement,
    Engine,
    FromClause,
    StaticPool,
    Text,
    any_,
    create_engine,
    event,
    func,
    literal,
    make_url,
    select,
)
from sqlalchemy.engine import ExceptionContext
from sqlalchemy.exc import ArgumentError, DBAPIError, IntegrityError

from jobfit.errors import JobfitError
from jobfit.extras import require
from jobfit.paths import exists, is_folder
from jobfit.store.migrate import SchemaError, migrate
from jobfit.units import MIB

_LOCK_WAIT_SECONDS = 30.0
# It holds every user's job names, so others on the machine may not read it.
FILE_MODE = 0o660
_SQLITE_FAULTS = {
    sqlite3.SQLITE_BUSY: "is locked by another process; try again when that has finished",
    sqlite3.SQLITE_FULL: "cannot grow, because its disk is full; free some space and run this again",
    sqlite3.SQLITE_CORRUPT: "is corrupt; restore a backup, or move it away and import the history again",
    sqlite3.SQLITE_NOTADB: "is corrupt, or is not a jobfit store; restore a backup, or name another store",
    sqlite3.SQLITE_READONLY: "cannot be written: this user needs to write the file and its folder",
    sqlite3.SQLITE_CANTOPEN: "cannot be opened: this user needs to read the file and write its folder",
    sqlite3.SQLITE_IOERR: "cannot be read or written: its disk is full, over quota or failing",
}
_POSTGRESQL_LOCK_NOT_AVAILABLE = "55P03"
# A server or network that vanishes is noticed in about half a minute, which also bounds a stale lease.
_POSTGRESQL_DEFAULTS = {
    "connect_timeout": "10",
    "keepalives_idle": "10",
    "keepalives_interval": "5",
    "keepalives_count": "3",
    "tcp_user_timeout": "25000",
    "application_name": "jobfit",
    "client_encoding": "utf8",
}


class StoreError(JobfitError):
    pass


def file_of(location: str) -> Path:
    # Path.expanduser raises for a user who does not exist.
    return Path(os.path.expanduser(location)).absolute()  # noqa: PTH111


def is_url(location: str) -> bool:
    return re.match(r"[a-z][a-z0-9+]*://", location) is not None


class Store:
    """Safe to use from several threads. Each process opens its own."""

    def __init__(self, engine: Engine, name: str, path: Path | None) -> None:
        self.engine = engine
        self.name = name  # For messages: a URL is without its password.
        self.path = path  # None for PostgreSQL.
        event.listen(engine, "handle_error", self._translate)

    @classmethod
    def open(cls, location: str, *, create: bool, lock_wait_seconds: float = _LOCK_WAIT_SECONDS) -> Self:
        """Open a path or URL, and bring its schema up to date."""
        url = _parse_url(location) if is_url(location) else URL.create("sqlite", database=location)
        if url.get_backend_name() == "sqlite":
            path = file_of(url.database or "")
            _ensure_file(path, create)
            store = cls(_sqlite_engine(str(path), lock_wait_seconds), str(path), path)
        else:
            name = url.difference_update_query(["password", "sslpassword"]).render_as_string()
            store = cls(_postgresql_engine(url, lock_wait_seconds), name, None)
        return store._migrated(create)

    @classmethod
    def scratch(cls) -> Self:
        """A store that lasts until it is closed. SQLite moves it to a nameless file as it grows."""
        engine = create_engine("sqlite://", creator=lambda: sqlite3.connect(""), poolclass=StaticPool)
        event.listen(
            engine, "connect", lambda connection, _: connection.execute("PRAGMA cache_size = -65536")
        )
        return cls(engine, "in the temporary folder", None)._migrated(create=True)

    def _migrated(self, create: bool) -> Self:
        try:
            with self.engine.connect() as connection:
                migrate(connection, create=create)
        except JobfitError as error:
            self.close()
            if isinstance(error, SchemaError):
                raise StoreError(f"the store {self.name} {error}") from None
            raise
        return self

    @property
    def is_sqlite(self) -> bool:
        return self.engine.dialect.name == "sqlite"

    def error(self, fault: BaseException) -> StoreError:
        """A driver's exception as one clear line."""
        cause = _SQLITE_FAULTS.get(getattr(fault, "sqlite_errorcode", 0) & 0xFF)
        if getattr(fault, "sqlstate", None) == _POSTGRESQL_LOCK_NOT_AVAILABLE:
            cause = _SQLITE_FAULTS[sqlite3.SQLITE_BUSY]
        first_line = str(fault).strip().partition("\n")[0]
        return StoreError(f"the store {self.name} {cause or f'failed: {first_line}'}")

    def _translate(self, context: ExceptionContext) -> None:
        fault = context.sqlalchemy_exception
        # A broken constraint is the caller's to handle, and a failed ping is the pool's.
        if (
            isinstance(fault, DBAPIError)
            and not isinstance(fault, IntegrityError)
            and not context.is_pre_ping
        ):
            raise self.error(context.original_exception)

    def close(self) -> None:
        self.engine.dispose()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def _parse_url(location: str) -> URL:
    try:
        url = make_url(location)
    except (ArgumentError, ValueError):
        raise StoreError("the store's URL is not of the form postgresql://USER@HOST:PORT/DATABASE") from None
    if url.get_backend_name() not in ("sqlite", "postgresql", "postgres"):
        raise StoreError(f"a store is a SQLite file or a postgresql:// URL, not {url.get_backend_name()}://")
    return url


def _ensure_file(path: Path, create: bool) -> None:
    try:
        if is_folder(path):
            raise StoreError(f"the store {path} is a folder; name a file, such as {path / 'jobfit.db'}")
        if exists(path):
            return
        if not create:
            raise StoreError(f"there is no store at {path}; name history files, or a store with --store")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch(FILE_MODE)
        if os.geteuid() == 0:  # The daemon's user owns the folder, and must be able to write the store.
            folder = path.parent.stat()
            with contextlib.suppress(OSError):  # As on NFS, where root is nobody.
                os.chown(path, folder.st_uid, folder.st_gid, follow_symlinks=False)
    except OSError as error:
        raise StoreError(
            f"cannot use the store {path}: {error.strerror}; name another with --store"
        ) from None


def _sqlite_engine(path: str, lock_wait_seconds: float) -> Engine:
    engine = create_engine(URL.create("sqlite", database=path), connect_args={"timeout": lock_wait_seconds})

    @event.listens_for(engine, "connect")
    def configure(connection: sqlite3.Connection, _: Any) -> None:
        # With a write-ahead log this cannot corrupt the store; a power cut may lose the last commits.
        connection.execute("PRAGMA synchronous = NORMAL")
        connection.execute("PRAGMA cache_size = -32768")  # In KiB.
        connection.execute(f"PRAGMA journal_size_limit = {64 * MIB}")

    return engine


def _postgresql_engine(url: URL, lock_wait_seconds: float) -> Engine:
    defaults = {key: value for key, value in _POSTGRESQL_DEFAULTS.items() if key not in url.query}
    require("psycopg", "postgresql")
    engine = create_engine(
        url.set(drivername="postgresql+psycopg"), connect_args=defaults, pool_pre_ping=True
    )

    @event.listens_for(engine, "connect")
    def configure(connection: Any, _: Any) -> None:
        connection.execute(f"SET lock_timeout = {max(1, int(lock_wait_seconds * 1000))}")
        connection.commit()

    return engine


def as_rows(store: Store, values: Sequence[str]) -> FromClause:
    """A table with the one column `value`, from one parameter."""
    if store.is_sqlite:
        return func.json_each(json.dumps(values)).table_valued("value")
    return func.unnest(literal(list(values), ARRAY(Text))).table_valued("value").render_derived()


def is_one_of(store: Store, value: ColumnElement[Any], choices: Sequence[str]) -> ColumnElement[bool]:
    """IN with one parameter, however many choices there are."""
    if store.is_sqlite:
        return value.in_(select(as_rows(store, choices).c.value))
    return value == any_(literal(list(choices), ARRAY(Text)))
