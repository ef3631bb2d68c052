"""The files that one host sends to another, over one connection.

The receiver says what it has of each. For each that it lacks, the sender gives a header, the bytes and a
digest. No path is sent: each side takes its own from the manifest.
"""

import asyncio
import fcntl
import hashlib
import os
import stat
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, NamedTuple

from jobfit.lab.coflow.manifest import Entry, Manifest, Place
from jobfit.lab.coflow.peers import Link
from jobfit.units import MIB


class Prefix(NamedTuple):
    """The first bytes of a file, which need not be sent."""

    size_bytes: int
    digest: "hashlib._Hash"
    is_destination: bool = False  # Otherwise it is the partial file.


@contextmanager
def _at(manifest: Manifest, entry: Entry, place: Place) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError) as error:
        cause = error.strerror if isinstance(error, OSError) else error
        raise manifest.error(entry.line, f"{place.host}:{place.path}: {cause}") from None


def source_size(manifest: Manifest, entry: Entry) -> int:
    with _at(manifest, entry, entry.source):
        if not stat.S_ISREG(entry.source.path.stat().st_mode):
            raise ValueError("not a plain file")
        with entry.source.path.open("rb") as file:
            return file.seek(0, os.SEEK_END)


def check_destination(manifest: Manifest, entry: Entry) -> None:
    path = entry.destination.path
    with _at(manifest, entry, entry.destination):
        if path.is_symlink() or (path.exists() and not path.is_file()):
            raise ValueError("it exists, and is not a plain file")
        folder = next(folder for folder in path.parents if os.path.lexists(folder))
        if not folder.is_dir() or not os.access(folder, os.W_OK | os.X_OK):
            raise ValueError(f"{folder} is not a folder that you can write in")


def partial_path(place: Place) -> Path:
    name = hashlib.sha256(os.fsencode(f"{place.host}:{place.path.name}")).hexdigest()[:16]
    return place.path.with_name(f".jobfit-{name}.part")


def _open_partial(place: Place) -> BinaryIO:
    path = partial_path(place)
    file = os.fdopen(os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600), "r+b")
    try:
        status = os.fstat(file.fileno())
        if status.st_uid != os.geteuid() or status.st_nlink != 1:
            raise ValueError(f"{path.name} beside it is not this copy's; remove it")
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        file.close()
        raise ValueError("another copy is writing it") from None
    except ValueError:
        file.close()
        raise
    except OSError:
        pass  # A file system without locks, as Lustre may be.
    return file


async def _prefix(file: BinaryIO, max_bytes: int) -> Prefix:
    digest = hashlib.sha256()
    while block := await asyncio.to_thread(file.read, min(4 * MIB, max_bytes - file.tell())):
        digest.update(block)
    return Prefix(file.tell(), digest)


class Sender:
    def __init__(self, manifest: Manifest, link: Link, sizes: dict[Entry, int]) -> None:
        self._manifest, self._link, self._sizes = manifest, link, sizes
        self._prefixes: dict[Entry, Prefix] = {}

    async def compare(self) -> int:
        """Gives the bytes that the receiver lacks."""
        for (entry, size), offer in zip(self._sizes.items(), await self._link.hear(), strict=True):
            held, digest, is_destination = offer
            self._prefixes[entry] = Prefix(0, hashlib.sha256())
            if held == size if is_destination else 0 < held <= size:
                with _at(self._manifest, entry, entry.source), entry.source.path.open("rb") as file:
                    prefix = await _prefix(file, held)
                if prefix.digest.hexdigest() == digest:
                    self._prefixes[entry] = Prefix(held, prefix.digest, is_destination)
        return sum(size - self._prefixes[entry].size_bytes for entry, size in self._sizes.items())

    async def send(self, allowance: Callable[[int], Awaitable[int]], advance: Callable[[int], None]) -> None:
        """`allowance` waits until some of the bytes asked for may go, and says how many."""
        self._link.give_way()
        for entry, size in self._sizes.items():
            sent, digest, is_there = self._prefixes[entry]
            advance(sent)
            with _at(self._manifest, entry, entry.source), entry.source.path.open("rb") as file:
                before = os.fstat(file.fileno())
                await self._link.say([is_there, sent, size, before.st_mode])
                if is_there:
                    continue
                file.seek(sent)
                while sent < size and (block := file.read(await allowance(size - sent))):
                    digest.update(block)
                    await self._link.send(block)
                    sent += len(block)
                    advance(len(block))
                after = os.fstat(file.fileno())
                if (sent, after.st_size, after.st_mtime_ns) != (size, size, before.st_mtime_ns):
                    raise ValueError("it changed while it was being copied")
            await self._link.send(digest.digest())


class Receiver:
    def __init__(self, manifest: Manifest, link: Link, entries: list[Entry]) -> None:
        self._manifest, self._link, self._entries = manifest, link, entries
        self._prefixes: list[Prefix] = []

    async def offer(self) -> None:
        for entry in self._entries:
            with _at(self._manifest, entry, entry.destination):
                self._prefixes.append(await self._held(entry.destination))
        await self._link.say([(size, digest.hexdigest(), whole) for size, digest, whole in self._prefixes])

    async def _held(self, place: Place) -> Prefix:
        is_partial = os.path.lexists(partial_path(place))
        if not is_partial and not os.access(place.path, os.R_OK):
            return Prefix(0, hashlib.sha256())
        with _open_partial(place) if is_partial else place.path.open("rb") as file:
            prefix = await _prefix(file, os.fstat(file.fileno()).st_size)
        return prefix._replace(is_destination=not is_partial)

    async def receive(self, advance: Callable[[int], None]) -> None:
        for entry, prefix in zip(self._entries, self._prefixes, strict=True):
            is_there, start, size, mode = await self._link.hear()
            advance(start)
            if is_there:
                continue
            place, digest = entry.destination, prefix.digest if start else hashlib.sha256()
            with _at(self._manifest, entry, place):
                place.path.parent.mkdir(parents=True, exist_ok=True)
                with _open_partial(place) as file:
                    if file.seek(0, os.SEEK_END) < start:
                        raise ValueError("another copy is writing it")
                    file.truncate(file.seek(start))
                    while file.tell() < size:
                        block = await self._link.receive()
                        digest.update(block)
                        file.write(block)
                        advance(len(block))
                    if await self._link.receive() != digest.digest():
                        partial_path(place).unlink()
                        raise ValueError("it differs from its source; run the copy again")
                    file.flush()
                    await asyncio.to_thread(os.fsync, file.fileno())
                    partial_path(place).replace(place.path)
                    os.fchmod(file.fileno(), mode & 0o777)
