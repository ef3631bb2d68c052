"""inotify, which the standard library lacks."""

import contextlib
import ctypes
import os
import struct
from pathlib import Path

WRITTEN = 0x8  # IN_CLOSE_WRITE
CREATED = 0x100

_EVENT = struct.Struct("iIII")
_libc = ctypes.CDLL(None, use_errno=True)


class Watches:
    """Each watch has an owner, which is all that an event tells."""

    def __init__(self) -> None:
        self.descriptor = _checked(_libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC))
        self._owners: dict[int, str] = {}

    def add(self, path: Path, events: int, owner: str) -> None:
        self._owners[_checked(_libc.inotify_add_watch(self.descriptor, os.fsencode(path), events))] = owner

    def remove(self, owner: str) -> None:
        # The kernel does not drop the watches of a cgroup that is removed.
        for watch in [watch for watch, its_owner in self._owners.items() if its_owner == owner]:
            _libc.inotify_rm_watch(self.descriptor, watch)
            del self._owners[watch]

    def read(self) -> set[str]:
        """The owners that had an event, or all of them if the kernel's queue overflowed."""
        watches = set()
        with contextlib.suppress(BlockingIOError):
            data, offset = os.read(self.descriptor, 65536), 0
            while offset < len(data):
                watch, _, _, name_size = _EVENT.unpack_from(data, offset)
                watches.add(watch)
                offset += _EVENT.size + name_size
        if -1 in watches:
            return set(self._owners.values())
        return {self._owners[watch] for watch in watches if watch in self._owners}


def _checked(result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result
