"""Moves module loads from the collector's log and the intake into the store."""

import threading
import time
from pathlib import Path

from jobfit.daemon.feature_process import ProcessContext
from jobfit.features.modules.collector_log import CollectorLog
from jobfit.features.modules.hook_report import parse_collector_line
from jobfit.features.modules.intake import Intake
from jobfit.features.modules.settings import ModuleSettings
from jobfit.features.modules.tables import Fold, LoadWriter, LogMark, log_sizes
from jobfit.rpc.callers import Refusal, RefusedError, user_name
from jobfit.store.database import Store


class LoadKeeper:
    def __init__(self, context: ProcessContext, store: Store, intake: Intake) -> None:
        self._context = context
        self._store = store
        self._intake = intake
        self._writer = LoadWriter(store, context.settings.daemon.cluster)
        self._log: CollectorLog | None = None
        self._unwritten: tuple[Fold, list[LogMark]] | None = None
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
        fold = self._intake.take_loads()
        if fold or marks:
            self._unwritten = fold, list(marks)
            self._write_unwritten(*self._unwritten)

    def _write_unwritten(self, fold: Fold, marks: list[LogMark]) -> None:
        refused = self._writer.write(fold, marks, self._intake.rows_per_user)
        self._unwritten = None
        if refused:
            self._intake.refuse("store", Refusal.OVER_QUOTA, sum(fold[key].loads for key in refused))
