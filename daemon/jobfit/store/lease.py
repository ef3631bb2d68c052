"""A lease: at most one process holds a name at a time, and its death frees it.

It is a lock that the kernel or the database server holds for the process, so no clock is involved.
"""

import contextlib
import fcntl
import hashlib
import os
from pathlib import Path
from urllib.parse import quote

from sqlalchemy import Connection, text

from jobfit.store.database import FILE_MODE, Store, StoreError


class Lease:
    def __init__(self, store: Store, name: str) -> None:
        self._lock = _FileLock(store.path, name) if store.path else _SessionLock(store, name)

    def acquire(self) -> bool:
        """Whether this process holds it now. Never waits for the holder; call it again before each act."""
        return self._lock.acquire()

    def release(self) -> None:
        self._lock.release()


class _FileLock:
    def __init__(self, store_path: Path, name: str) -> None:
        self._path = Path(f"{store_path.resolve()}.{quote(name, safe='')}.lock")
        self._descriptor: int | None = None

    def acquire(self) -> bool:
        if self._descriptor is not None and not self._is_still_the_file(self._descriptor):
            self.release()
        if self._descriptor is None:
            try:
                self._descriptor = os.open(self._path, os.O_RDWR | os.O_CREAT, FILE_MODE)
                fcntl.flock(self._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except OSError as error:
                self.release()
                if not isinstance(error, BlockingIOError):
                    raise StoreError(f"cannot lock {self._path}: {error.strerror}") from None
        return self._descriptor is not None

    def _is_still_the_file(self, descriptor: int) -> bool:
        """If the file was deleted, another process may have locked a new one of the same name."""
        try:
            return os.path.samestat(os.fstat(descriptor), self._path.stat())
        except OSError:
            return False

    def release(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None


class _SessionLock:
    def __init__(self, store: Store, name: str) -> None:
        self._store = store
        self._key = int.from_bytes(hashlib.blake2b(name.encode(), digest_size=8).digest(), signed=True)
        self._session: Connection | None = None
        self._is_held = False

    def acquire(self) -> bool:
        try:
            if self._session is None:
                self._session = self._store.engine.connect().execution_options(isolation_level="AUTOCOMMIT")
                # The server frees the lock of a host that vanished after 40 s; that host gives up after 25.
                for setting in ("idle = 20", "interval = 5", "count = 4"):
                    self._session.execute(text(f"SET tcp_keepalives_{setting}"))
            question = "SELECT true" if self._is_held else "SELECT pg_try_advisory_lock(:key)"
            self._is_held = bool(self._session.execute(text(question), {"key": self._key}).scalar())
        except StoreError:
            self.release()  # With the server out of reach, nobody can be sure of holding it.
        return self._is_held

    def release(self) -> None:
        session, was_held = self._session, self._is_held
        self._session, self._is_held = None, False
        if session is not None:
            if was_held and not session.invalidated:
                with contextlib.suppress(StoreError):
                    session.execute(text("SELECT pg_advisory_unlock(:key)"), {"key": self._key})
            session.invalidate()
            session.close()
