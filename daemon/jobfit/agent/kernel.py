"""Reading the kernel's small files, many times a second."""

import os
from typing import NamedTuple

from jobfit.units import KIB


class Process(NamedTuple):
    name: str
    state: str
    parent: int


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


def node_memory() -> tuple[int, int]:
    """The bytes in all, and those available."""
    text = read_file("/proc/meminfo")
    return count_in(text, b"MemTotal:") * KIB, count_in(text, b"MemAvailable:") * KIB
