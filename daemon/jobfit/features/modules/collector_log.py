"""Follows the rsyslog collector's log through rotation and compression, from where the store left off."""

import gzip
import hashlib
import os
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO, NamedTuple, cast

from jobfit.errors import JobfitError
from jobfit.features.modules.hook_report import COLLECTOR_PREFIX
from jobfit.features.modules.tables import LogMark
from jobfit.units import KIB, MIB

_CHUNK_BYTES = MIB
_LONGEST_HEAD_BYTES = 256 * KIB
_GZIP_MAGIC = b"\x1f\x8b"


class _Signature(NamedTuple):
    """Files sort by it, oldest first."""

    modified_nanoseconds: int
    inode: int
    size_bytes: int


class CollectorLog:
    def __init__(self, path: Path, size_taken: Callable[[str], int]) -> None:
        """`size_taken` gives the bytes that are stored of the log with this head."""
        self.path = path
        self._size_taken = size_taken
        self._finished: set[_Signature] = set()

    def unread(self) -> Iterator[tuple[list[bytes], LogMark]]:
        """Whole lines, oldest first, and the mark to store with them before asking for more."""
        files = self._files()
        self._finished &= {signature for signature, _ in files}
        for signature, path in files:
            if signature in self._finished:
                continue
            try:
                yield from self._read_file(path, signature)
            except (FileNotFoundError, EOFError, zlib.error, gzip.BadGzipFile):
                pass  # logrotate may be renaming or compressing it just now. It is read under its next name.
            except OSError as error:
                raise JobfitError(f"modules.log: cannot read {path}: {error.strerror}") from None

    def _read_file(self, path: Path, signature: _Signature) -> Iterator[tuple[list[bytes], LogMark]]:
        with path.open("rb") as file:
            if os.fstat(file.fileno()).st_ino != signature.inode:
                return  # It was rotated since the listing, and older lines must come first.
            is_packed = file.peek(2).startswith(_GZIP_MAGIC)
            yield from self._read(cast(IO[bytes], gzip.GzipFile(fileobj=file)) if is_packed else file)
        self._finished.add(signature)

    def _files(self) -> list[tuple[_Signature, Path]]:
        files = []
        try:
            for path in self.path.parent.iterdir():
                if path.name.startswith(self.path.name) and path.is_file():
                    with suppress(FileNotFoundError):
                        status = path.stat()
                        files.append((_Signature(status.st_mtime_ns, status.st_ino, status.st_size), path))
        except FileNotFoundError:
            pass  # rsyslog makes the folder with its first line.
        except OSError as error:
            raise JobfitError(f"modules.log: cannot read {self.path.parent}: {error.strerror}") from None
        return sorted(files)

    def _read(self, file: IO[bytes]) -> Iterator[tuple[list[bytes], LogMark]]:
        first_line = file.readline(_LONGEST_HEAD_BYTES)
        if not first_line.endswith(b"\n") or not COLLECTOR_PREFIX.match(first_line):
            return
        head = hashlib.blake2b(first_line, digest_size=16).hexdigest()
        size = file.seek(self._size_taken(head))
        partial = b""
        while chunk := file.read(_CHUNK_BYTES):
            size += len(chunk)
            *lines, partial = (partial + chunk).split(b"\n")
            if len(partial) > _CHUNK_BYTES:
                lines, partial = [*lines, partial], b""
            if lines:
                yield lines, LogMark(head, "", size - len(partial))
