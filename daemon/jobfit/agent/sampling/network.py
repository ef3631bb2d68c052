"""The bytes on a job's TCP connections. The kernel ties neither RDMA nor UDP to a process."""

import contextlib
import os
import socket
import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from weakref import WeakKeyDictionary

from jobfit.agent.sampling.source import Readings, SampledJob, Source

# See sock_diag(7).
_NETLINK_SOCK_DIAG, _BY_FAMILY, _DUMP, _INFO = 4, 20, 0x301, 2
_CONNECTED = 0b1_0011_0010  # ESTABLISHED, FIN_WAIT1, FIN_WAIT2 and CLOSE_WAIT.
_HEADER, _REQUEST, _ATTRIBUTE = struct.Struct("IHHII"), struct.Struct("BBBxI48x"), struct.Struct("HH")
_INODE, _MOVED = struct.Struct("68xI"), struct.Struct("120xQQ")  # In inet_diag_msg, and in tcp_info.
_MAX_DESCRIPTORS = 1024  # Of one process.


@dataclass(slots=True)
class _Traffic:
    total_bytes: int = 0
    by_socket: dict[str, int] = field(default_factory=dict)


class Network(Source):
    def __init__(self) -> None:
        self._traffic = WeakKeyDictionary[SampledJob, _Traffic]()
        self._sockets: dict[str, int] = {}

    def prepare(self, jobs: Sequence[SampledJob]) -> None:
        self._sockets = dict([*_connections(socket.AF_INET), *_connections(socket.AF_INET6)])

    def read(self, job: SampledJob) -> Readings:
        own = {
            link: self._sockets[link] for pid in job.pids() for link in _links(pid) if link in self._sockets
        }
        if not (own or job in self._traffic):
            return {}
        traffic = self._traffic.setdefault(job, _Traffic())
        traffic.total_bytes += sum(
            max(0, size - traffic.by_socket.get(link, 0)) for link, size in own.items()
        )
        traffic.by_socket = own
        return {"network_bytes": traffic.total_bytes}


def _links(pid: int) -> Iterator[str]:
    """Reading a link does not touch the file system that it leads to."""
    with contextlib.suppress(FileNotFoundError, ProcessLookupError), os.scandir(f"/proc/{pid}/fd") as entries:
        for entry in islice(entries, _MAX_DESCRIPTORS):
            with contextlib.suppress(FileNotFoundError):
                yield os.readlink(entry.path)  # noqa: PTH115


def _connections(family: int) -> Iterator[tuple[str, int]]:
    """Each as /proc names it, with the bytes that it has moved both ways."""
    request = _REQUEST.pack(family, socket.IPPROTO_TCP, 1 << (_INFO - 1), _CONNECTED)
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, _NETLINK_SOCK_DIAG) as kernel:
        kernel.send(_HEADER.pack(_HEADER.size + len(request), _BY_FAMILY, _DUMP, 0, 0) + request)
        while messages := memoryview(kernel.recv(65536)):
            while messages:
                size, kind, *_ = _HEADER.unpack_from(messages)
                if kind != _BY_FAMILY:
                    return
                body, messages = messages[_HEADER.size : size], messages[_aligned(size) :]
                (inode,), attributes = _INODE.unpack_from(body), body[_INODE.size :]
                while attributes:
                    size, kind = _ATTRIBUTE.unpack_from(attributes)
                    if kind == _INFO and size >= _ATTRIBUTE.size + _MOVED.size:
                        yield f"socket:[{inode}]", sum(_MOVED.unpack_from(attributes, _ATTRIBUTE.size))
                    attributes = attributes[_aligned(size) :]


def _aligned(size: int) -> int:
    return (size + 3) & ~3
