"""The process that takes in module loads, by gRPC and from the collector's log."""

import gzip
import hashlib
import itertools
import os
import threading
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import IO, NamedTuple, cast

from jobfit.daemon.feature_process import ProcessContext
from jobfit.daemon.network import LISTEN_AGAIN_SECONDS, listen, refusals_metric
from jobfit.errors import JobfitError
from jobfit.features.modules.intake import COLLECTOR_PREFIX, Intake, parse_collector_line, parse_load_report
from jobfit.features.modules.ownership import check_named_jobs
from jobfit.features.modules.settings import ModuleSettings
from jobfit.features.modules.tables import LoadBatch, LoadWriter, LogMark, log_sizes
from jobfit.metrics import Metric
from jobfit.registry import hooks
from jobfit.rpc.callers import Refusal, RefusedError, user_name
from jobfit.rpc.listener import Call, Method
from jobfit.store.database import Store
from jobfit.units import DAY, KIB, MIB, MINUTE
from jobfit.v1.user_pb2 import SealedReply

# Where cores are short, Fit goes first: the hook has rsyslog to turn to.
_NICENESS = 5
_ROUND_SECONDS = 0.5
_EVENTS_IN_A_ROUND = 50
# Most jobs are known within a minute of their loads. One that carries no tag is known only when it has ended.
_RECENT_SECONDS = 10 * MINUTE
_MAX_JOB_SECONDS = 60 * DAY
_CHECKS_BETWEEN_FULL_ONES = 30
_CHUNK_BYTES = MIB
_MAX_HEAD_BYTES = 256 * KIB
_GZIP_MAGIC = b"\x1f\x8b"


def run(context: ProcessContext) -> None:
    os.nice(_NICENESS)
    store = Store.open(context.settings.daemon.store, create=True)
    intake = Intake(context.settings.of(ModuleSettings).rows_per_user_per_day)
    saver = LoadSaver(context, store, intake)
    listening, checks = threading.Lock(), itertools.count()

    def serve() -> None:
        with listening:
            methods = partial(_methods, context, store, intake)
            listen(context, "module_listener", "modules", methods, partial(intake.refuse, "grpc"))

    def check_jobs() -> None:
        is_full = next(checks) % _CHECKS_BETWEEN_FULL_ONES == 0
        since_time = time.time() - (_MAX_JOB_SECONDS if is_full else _RECENT_SECONDS)
        if wrong := check_named_jobs(store, context.settings.daemon.cluster, since_time):
            intake.refuse("store", Refusal.WRONG_JOB, wrong)

    context.repeat("module_loads", saver.store_loads, lambda: _ROUND_SECONDS)
    context.repeat("module_news", partial(_send_events_and_metrics, context, intake), lambda: _ROUND_SECONDS)
    context.repeat("module_jobs", check_jobs, lambda: context.settings.daemon.accounting_seconds)
    context.repeat("module_listener", serve, lambda: LISTEN_AGAIN_SECONDS)
    context.stopping.wait()
    with listening:  # Until the last call has been taken in.
        saver.finish()


def _methods(context: ProcessContext, store: Store, intake: Intake) -> dict[str, Method]:
    async def report_loads(call: Call) -> SealedReply:
        now = time.time()
        intake.accept(parse_load_report(call.body), user_name(call.uid, now), now, "grpc")
        return SealedReply()

    methods: dict[str, Method] = {"ReportLoads": report_loads}
    if context.settings.users.listen == context.settings.of(ModuleSettings).listen:
        for user_methods in hooks(lambda each: each.user_methods):
            methods |= user_methods(context, store)
    return methods


def _send_events_and_metrics(context: ProcessContext, intake: Intake) -> None:
    loads, refusals = intake.counts()
    context.tell(intake.take_events(time.time(), _EVENTS_IN_A_ROUND))
    context.publish(
        Metric("module_loads", "Modules reported as loaded.", loads, ("via",), is_counter=True),
        refusals_metric(refusals),
    )


class LoadSaver:
    """Moves loads from the collector's log and the intake into the store."""

    def __init__(self, context: ProcessContext, store: Store, intake: Intake) -> None:
        self._context = context
        self._store = store
        self._intake = intake
        self._writer = LoadWriter(store, context.settings.daemon.cluster)
        self._log: CollectorLog | None = None
        self._unwritten: tuple[LoadBatch, list[LogMark]] | None = None
        self._writing = threading.Lock()

    def finish(self) -> None:
        with self._writing:
            self._write()

    def store_loads(self) -> None:
        settings = self._context.settings.of(ModuleSettings)
        self._intake.rows_per_user = settings.rows_per_user_per_day
        with self._writing:
            self._write()
            if not settings.log:
                return
            if self._log is None or self._log.path != Path(settings.log):
                self._log = CollectorLog(
                    Path(settings.log), lambda head: log_sizes(self._store, head).get("", 0)
                )
            for lines, mark in self._log.unread():
                if self._context.stopping.is_set():
                    return
                self._take_in(lines)
                self._write(mark)

    def _take_in(self, lines: list[bytes]) -> None:
        now = time.time()
        for line in lines:
            try:
                true_time, uid, report = parse_collector_line(line)
                self._intake.accept(report, user_name(uid, now), true_time, "syslog")
            except RefusedError as error:
                self._intake.refuse("syslog", error.refusal)

    def _write(self, *marks: LogMark) -> None:
        """What a failing store did not take is kept, and goes first the next time."""
        if self._unwritten:
            self._write_unwritten(*self._unwritten)
        batch = self._intake.take_loads()
        if batch or marks:
            self._unwritten = batch, list(marks)
            self._write_unwritten(*self._unwritten)

    def _write_unwritten(self, batch: LoadBatch, marks: list[LogMark]) -> None:
        refused = self._writer.write(batch, marks, self._intake.rows_per_user)
        self._unwritten = None
        if refused:
            self._intake.refuse("store", Refusal.OVER_QUOTA, sum(batch[key].loads for key in refused))


class _Signature(NamedTuple):
    """Files sort by it, oldest first."""

    modified_nanoseconds: int
    inode: int
    size_bytes: int


class CollectorLog:
    """Follows the rsyslog collector's log through rotation and compression, from where the store left off."""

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
        first_line = file.readline(_MAX_HEAD_BYTES)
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
