"""Measuring, slowing and killing one cgroup, under cgroup v2."""

import contextlib
import errno
import os
import signal
from collections.abc import Iterator
from pathlib import Path

from jobfit.agent.kernel import count_in, read_file
from jobfit.units import MIB

MOUNT = Path("/sys/fs/cgroup")

_PAGE_BYTES = os.sysconf("SC_PAGE_SIZE")
# The kernel slows a cgroup by how far it is over memory.high, and most from a fifth over.
_WAITING_SHARE = 0.8
_MIN_HIGH_BYTES = 8 * MIB
_RECLAIM_SECONDS = 0.01
_KILL_SECONDS = 1.0


def name_of(pid: int) -> str:
    """The path of a process's cgroup, below the mount."""
    return os.fsdecode(read_file(f"/proc/{pid}/cgroup")).rpartition("0::/")[2].strip()


def used_bytes(folder: str) -> int:
    return used_and_cache_bytes(folder)[0]


def used_and_cache_bytes(folder: str) -> tuple[int, int]:
    stat = read_file(f"{folder}/memory.stat")
    # tmpfs and locked pages are on neither list of file pages, so they count.
    reclaimable = sum(
        count_in(stat, key) for key in (b"active_file ", b"inactive_file ", b"slab_reclaimable ")
    )
    return max(0, int(read_file(f"{folder}/memory.current")) - reclaimable), reclaimable


def pids(folder: str) -> list[int]:
    found: list[int] = []
    for below, _, _ in os.walk(folder):
        with unless_gone():
            found += map(int, Path(below, "cgroup.procs").read_bytes().split())
    return found


def high_bytes(present_bytes: int, allowed_bytes: int, is_waiting: bool) -> int:
    """The memory.high that keeps a cgroup within its allowance, or all but stops it."""
    return max(_MIN_HIGH_BYTES, int(_WAITING_SHARE * present_bytes) if is_waiting else allowed_bytes)


def read_limit(path: str) -> int | None:
    text = read_file(path)
    return None if text == b"max\n" else int(text)


def set_limit(path: str, size_bytes: int | None) -> None:
    """None lifts it."""
    if read_limit(path) != (size_bytes and size_bytes - size_bytes % _PAGE_BYTES):
        _write(path, "max" if size_bytes is None else size_bytes)


def was_killed_by_node(folder: str) -> bool:
    """By the OOM killer, because the node ran out and not at the cgroup's own limit."""
    events = read_file(f"{folder}/memory.events")
    return count_in(events, b"oom_kill ") > 0 and count_in(events, b"oom ") == 0


def kill_as_out_of_memory(folder: str) -> None:
    with contextlib.suppress(FileNotFoundError):
        _write(f"{folder}/memory.swap.max", 0)
    with unless_gone():
        _write(f"{folder}/memory.oom.group", 1)
        _write(f"{folder}/memory.max", 0, _KILL_SECONDS)


def _write(path: str, value: int | str, seconds: float = _RECLAIM_SECONDS) -> None:
    """Whoever lowers a limit is made to reclaim down to it, which can take minutes. A signal ends that."""
    signal.signal(signal.SIGALRM, lambda *_: None)
    descriptor = os.open(path, os.O_WRONLY)
    try:
        signal.setitimer(signal.ITIMER_REAL, seconds, seconds)
        os.write(descriptor, str(value).encode())
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        os.close(descriptor)


@contextlib.contextmanager
def unless_gone() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOENT, errno.ENODEV):
            raise
