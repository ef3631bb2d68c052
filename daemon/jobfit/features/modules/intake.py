"""The Lmod hook's reports: parsed, checked, taken once each, and buffered until they are stored."""

import re
import threading
from collections import Counter
from functools import lru_cache
from typing import NamedTuple
from urllib.parse import unquote_to_bytes

from jobfit.core.events import ModulesLoaded
from jobfit.core.scripts import MAX_MODULES
from jobfit.features.modules.ownership import CLOCK_SLACK_SECONDS
from jobfit.features.modules.tables import LoadBatch, Module, ModuleLoad, key_of, rows_of_set
from jobfit.rpc.callers import Refusal, RefusedError
from jobfit.v1.user_pb2 import LoadReport

_MAX_MODULES_IN_A_REPORT = 1000
WHOLE = -1  # Every part of a command.
_MAX_NAME_BYTES = 255
_MAX_PATH_BYTES = 1024
# The hook stays under this, and rsyslog cuts a message a little above it.
_MAX_LINE_BYTES = 8000

COLLECTOR_PREFIX = re.compile(rb"(\d{1,11}) \S+ uid=(\d{1,10}) +")
_MESSAGE = re.compile(
    rb"v=1 user=\S* job=(\S*) array=(\S*) host=(\S*) time=(\d{1,18}) pid=(\d{1,10}) part=(\d\d?) (.*) end"
)
_ASKED = {b"asked": True, b"pulled": False}
_REPORTS_REMEMBERED = 100_000
# While the store is down. Past this the hook is refused, and turns to rsyslog.
_MAX_ROWS_BUFFERED = 500_000
# The tasks of an array run one script, so a few speak for all.
_TASKS_OF_AN_ARRAY = 3
_JOBS_REMEMBERED = 2000
_JOBS_WAITING_FOR_A_USER = 100


class Report(NamedTuple):
    """None of it is verified."""

    raw_job_id: str | None
    array_job_id: str | None
    host: str
    time_microseconds: int
    process_id: int
    parts: int  # A bit for each part of the command that this holds.
    modules: tuple[Module, ...]


def parse_load_report(body: bytes) -> Report:
    message = LoadReport.FromString(body)
    if len(message.modules) > _MAX_MODULES_IN_A_REPORT:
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
    if len(line) > _MAX_LINE_BYTES:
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
    return Module(checked_text(name), checked_text(version), checked_text(path, _MAX_PATH_BYTES), asked)


def checked_job_id(value: bytes) -> str | None:
    if value and not (value.isdigit() and len(value) <= 10):
        raise RefusedError(Refusal.MALFORMED)
    return value.decode() or None


def checked_text(value: bytes, longest_bytes: int = _MAX_NAME_BYTES) -> str:
    if len(value) > longest_bytes:
        raise RefusedError(Refusal.OVERSIZED)
    # No database takes a NUL in text.
    return value.decode(errors="replace").replace("\0", "\ufffd")


class Intake:
    """Safe to use from several threads."""

    def __init__(self, rows_per_user: int) -> None:
        self.rows_per_user = rows_per_user
        self._lock = threading.Lock()
        self._batch = LoadBatch()
        self._events = PendingEvents()
        self._rows_buffered: Counter[str] = Counter()
        self._all_rows_buffered = 0
        self._parts_seen: dict[int, int] = {}
        self._parts_seen_earlier: dict[int, int] = {}
        self._loads: Counter[str] = Counter()
        self._refusals: Counter[tuple[str, str]] = Counter()

    def accept(self, report: Report, user: str, true_time: float, via: str) -> None:
        """`user` and `true_time` come from munge or the kernel, not the sender. Raises RefusedError."""
        time = report.time_microseconds / 1e6
        if abs(time - true_time) > CLOCK_SLACK_SECONDS:
            raise RefusedError(Refusal.REPLAYED, "its time is not now")
        load = ModuleLoad(user, report.host, time, report.modules, report.raw_job_id, report.array_job_id)
        identity = hash((user, report.host, report.time_microseconds, report.process_id))
        with self._lock:
            seen = self._parts_seen.get(identity) or self._parts_seen_earlier.get(identity, 0)
            if seen & report.parts:
                raise RefusedError(Refusal.REPLAYED)
            if load.modules:
                self._buffer(load, can_wait=via == "syslog")
                self._loads[via] += len(load.modules)
            if len(self._parts_seen) >= _REPORTS_REMEMBERED:
                self._parts_seen, self._parts_seen_earlier = {}, self._parts_seen
            self._parts_seen[identity] = seen | report.parts

    def _buffer(self, load: ModuleLoad, can_wait: bool) -> None:
        # The log is read only as fast as it is stored, so it needs no bound here.
        if not can_wait and key_of(load) not in self._batch:
            rows = 1 + rows_of_set(load.modules)
            if self._rows_buffered[load.user] + rows > self.rows_per_user:
                raise RefusedError(Refusal.OVER_QUOTA)
            if self._all_rows_buffered > _MAX_ROWS_BUFFERED:
                raise RefusedError(Refusal.UNAVAILABLE, "the store is behind")
            self._rows_buffered[load.user] += rows
            self._all_rows_buffered += rows
        self._batch.add(load)
        self._events.note(load)

    def refuse(self, via: str, refusal: Refusal, count: int = 1) -> None:
        with self._lock:
            self._refusals[via, refusal.value] += count

    def take_loads(self) -> LoadBatch:
        with self._lock:
            batch, self._batch = self._batch, LoadBatch()
            self._rows_buffered.clear()
            self._all_rows_buffered = 0
        return batch

    def take_events(self, now: float, most: int) -> list[ModulesLoaded]:
        with self._lock:
            return self._events.take(now, most)

    def counts(self) -> tuple[dict[str, int], dict[tuple[str, str], int]]:
        """Modules taken in by the way they came, and messages refused by way and cause."""
        with self._lock:
            return dict(self._loads), dict(self._refusals)


class PendingEvents:
    """Loads inside jobs that the engine has not been told of. Few are sent, since each delays `Fit`."""

    def __init__(self) -> None:
        self._known: dict[tuple[str, str], dict[str, set[str]]] = {}  # By user and whole job, then by task.
        self._waiting: dict[str, dict[str, ModulesLoaded]] = {}  # By user, then by task.

    def note(self, load: ModuleLoad) -> None:
        task, whole = load.raw_job_id, load.whole_job_id
        if task is None or whole is None:
            return
        tasks = self._known.setdefault((load.user, whole), {})
        if len(self._known) > _JOBS_REMEMBERED:
            del self._known[next(iter(self._known))]
        if task not in tasks and len(tasks) >= _TASKS_OF_AN_ARRAY:
            return
        known = tasks.setdefault(task, set())
        # Where there are too many, those that the user named say most.
        names = (module.full_name for module in sorted(load.modules, key=lambda module: not module.asked))
        new = [name for name in names if name not in known][: MAX_MODULES - len(known)]
        waiting = self._waiting.get(load.user, {})
        if new and (task in waiting or len(waiting) < _JOBS_WAITING_FOR_A_USER):
            known.update(new)
            earlier = waiting[task].modules if task in waiting else ()
            waiting[task] = ModulesLoaded(
                load.time, load.time, load.user, task, tuple(sorted({*earlier, *new}))
            )
            self._waiting[load.user] = waiting

    def take(self, now: float, most: int) -> list[ModulesLoaded]:
        """Users take turns, so that one's flood delays nobody else's events."""
        events: list[ModulesLoaded] = []
        while self._waiting and len(events) < most:
            user = next(iter(self._waiting))
            waiting = self._waiting.pop(user)
            event = waiting.pop(next(iter(waiting)))
            event.time, event.learned = min(event.time, now), now
            events.append(event)
            if waiting:
                self._waiting[user] = waiting
        return events
