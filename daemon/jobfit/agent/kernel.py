"""The kernel's interfaces: /proc, which is read many times a second, ptrace and inotify."""

import contextlib
import ctypes
import os
import struct
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from jobfit.units import KIB

MAX_OOM_SCORE = 1000
IN_CLOSE_WRITE, IN_CREATE = 0x8, 0x100
PTRACE_CONT, PTRACE_DETACH, PTRACE_SEIZE = 7, 17, 0x4206
WAIT_ALL = 0x40000000

_EVENT = struct.Struct("iIII")
_libc = ctypes.CDLL(None, use_errno=True)
_libc.ptrace.argtypes = (ctypes.c_long,) * 4


class Process(NamedTuple):
    name: str
    state: str
    parent: int


class User(NamedTuple):
    uid: int
    gid: int
    groups: list[int]


def read_file(path: str) -> bytes:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        return os.read(descriptor, 16384)
    finally:
        os.close(descriptor)


def count_in(text: bytes, key: bytes) -> int:
    """From lines of a key and a number. It is many times quicker than splitting them all."""
    start = (b"\n" + text).find(b"\n" + key)
    return int(text[start + len(key) : start + len(key) + 40].split()[0]) if start >= 0 else 0


def read_process(pid: int) -> Process:
    name, _, rest = read_file(f"/proc/{pid}/stat").partition(b"(")[2].rpartition(b") ")
    state, parent, _ = rest.split(b" ", 2)
    return Process(name.decode(errors="replace"), state.decode(), int(parent))


def user_of(pid: int) -> User:
    status = b"\n" + Path(f"/proc/{pid}/status").read_bytes()
    groups = status.partition(b"\nGroups:")[2].partition(b"\n")[0]
    return User(count_in(status, b"Uid:"), count_in(status, b"Gid:"), list(map(int, groups.split())))


def node_memory() -> tuple[int, int]:
    """The bytes in all, and those available."""
    text = read_file("/proc/meminfo")
    return count_in(text, b"MemTotal:") * KIB, count_in(text, b"MemAvailable:") * KIB


def set_oom_score(pids: Iterable[int], score: int) -> None:
    for pid in pids:
        with contextlib.suppress(OSError):
            Path(f"/proc/{pid}/oom_score_adj").write_text(str(score))


def ptrace(request: int, pid: int, data: int = 0) -> bool:
    return bool(_libc.ptrace(request, pid, 0, data) == 0)


class Watches:
    """inotify, which the standard library lacks. An event tells only the owner of its watch."""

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
