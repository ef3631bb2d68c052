"""What the Lmod hook sends, checked, and the line in which the rsyslog collector writes it down."""

import re
from functools import lru_cache
from typing import NamedTuple
from urllib.parse import unquote_to_bytes

from jobfit.features.modules.records import Module
from jobfit.rpc.callers import Refusal, RefusedError
from jobfit.v1.user_pb2 import LoadReport

MAX_MODULES = 1000
WHOLE = -1  # Every part of a command.
_LONGEST_NAME_BYTES = 255
_LONGEST_PATH_BYTES = 1024
# The hook stays under this, and rsyslog cuts a message a little above it.
_LONGEST_LINE_BYTES = 8000

COLLECTOR_PREFIX = re.compile(rb"(\d{1,11}) \S+ uid=(\d{1,10}) +")
_MESSAGE = re.compile(
    rb"v=1 user=\S* job=(\S*) array=(\S*) host=(\S*) time=(\d{1,18}) pid=(\d{1,10}) part=(\d\d?) (.*) end"
)
_ASKED = {b"asked": True, b"pulled": False}


class Report(NamedTuple):
    """All of it is the sender's own word."""

    raw_job_id: str | None
    array_job_id: str | None
    host: str
    time_microseconds: int
    process_id: int
    parts: int  # A bit for each part of the command that this holds.
    modules: tuple[Module, ...]


def parse_load_report(body: bytes) -> Report:
    message = LoadReport.FromString(body)
    if len(message.modules) > MAX_MODULES:
        raise RefusedError(Refusal.OVERSIZED)
    return Report(
        checked_job_id(message.job_id),
        checked_job_id(message.array_job_id),
        checked_text(message.host),
        message.time_microseconds,
        message.process_id,
        WHOLE,
        tuple([checked_module(each.name, each.version, each.path, each.asked) for each in message.modules]),
    )


def parse_collector_line(line: bytes) -> tuple[int, int, Report]:
    """The time and the uid that the node's rsyslog and kernel gave it, and the report."""
    if len(line) > _LONGEST_LINE_BYTES:
        raise RefusedError(Refusal.OVERSIZED)
    prefix = COLLECTOR_PREFIX.match(line)
    if prefix is None:
        raise RefusedError(Refusal.UNAUTHENTICATED)
    message = _MESSAGE.fullmatch(line, prefix.end())
    if message is None:
        raise RefusedError(Refusal.MALFORMED)
    job, array, host, time, process_id, part, fields = message.groups()
    report = Report(
        checked_job_id(job),
        checked_job_id(array),
        checked_text(unquote_to_bytes(host)),
        int(time),
        int(process_id),
        1 << int(part),
        _modules(fields),
    )
    return int(prefix[1]), int(prefix[2]), report


@lru_cache(maxsize=512)
def _modules(fields: bytes) -> tuple[Module, ...]:
    modules = []
    for field in fields.split():
        key, _, value = field.partition(b"=")
        texts = value.split(b",")
        if key not in _ASKED or len(texts) != 3:
            raise RefusedError(Refusal.MALFORMED)
        name, version, path = map(unquote_to_bytes, texts)
        modules.append(checked_module(name, version, path, _ASKED[key]))
    return tuple(modules)


@lru_cache(maxsize=4096)
def checked_module(name: bytes, version: bytes, path: bytes, asked: bool) -> Module:
    if not name:
        raise RefusedError(Refusal.MALFORMED)
    return Module(checked_text(name), checked_text(version), checked_text(path, _LONGEST_PATH_BYTES), asked)


def checked_job_id(value: bytes) -> str | None:
    if value and not (value.isdigit() and len(value) <= 10):
        raise RefusedError(Refusal.MALFORMED)
    return value.decode() or None


def checked_text(value: bytes, longest_bytes: int = _LONGEST_NAME_BYTES) -> str:
    if len(value) > longest_bytes:
        raise RefusedError(Refusal.OVERSIZED)
    # No database takes a NUL in text.
    return value.decode(errors="replace").replace("\0", "\ufffd")
