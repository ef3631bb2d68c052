"""The companion that takes in module loads, by gRPC and from the collector's log, and answers users."""

import asyncio
import itertools
import os
import threading
import time
from pathlib import Path

from jobfit.formats.modules.hook_report import Refusal, RefusedError, parse_collector_line
from jobfit.module_usage.collector_log import CollectorLog
from jobfit.module_usage.intake import Intake, user_name
from jobfit.module_usage.ownership import check_named_jobs
from jobfit.server.companions.companion import Companion
from jobfit.server.companions.user_answers import Answers
from jobfit.server.companions.user_service import serve
from jobfit.server.figures import Figure
from jobfit.server.messages import TaskReport
from jobfit.store.database import Store
from jobfit.store.module_loads import Fold, LoadWriter, LogMark, log_sizes
from jobfit.units import DAY, MINUTE

# Where cores are short, Fit goes first: the hook has rsyslog to turn to.
_NICENESS = 5
_ROUND_SECONDS = 0.5
_EVENTS_IN_A_ROUND = 50
_LISTEN_AGAIN_SECONDS = 5
# Most jobs are known within a minute of their loads. One that carries no tag is known only when it has ended.
_RECENT_SECONDS = 10 * MINUTE
_LONGEST_JOB_SECONDS = 60 * DAY
_CHECKS_BETWEEN_FULL_ONES = 30


def run(companion: Companion) -> None:
    os.nice(_NICENESS)
    store = Store.open(companion.settings.daemon.store, create=True)
    intake = Intake(companion.settings.modules.rows_per_user_per_day)
    keeper = _Keeper(companion, store, intake)
    companion.repeat("module_loads", keeper.store_loads, lambda: _ROUND_SECONDS)
    companion.repeat("module_news", keeper.tell, lambda: _ROUND_SECONDS)
    companion.repeat("module_jobs", keeper.check_jobs, lambda: companion.settings.daemon.accounting_seconds)
    companion.repeat("module_listener", keeper.listen, lambda: _LISTEN_AGAIN_SECONDS)
    companion.stopping.wait()
    keeper.finish()


class _Keeper:
    def __init__(self, companion: Companion, store: Store, intake: Intake) -> None:
        self._companion = companion
        self._store = store
        self._intake = intake
        self._cluster = companion.settings.daemon.cluster
        self._writer = LoadWriter(store, self._cluster)
        self._log: CollectorLog | None = None
        self._unwritten: tuple[Fold, list[LogMark]] | None = None
        self._writing = threading.Lock()
        self._listening = threading.Lock()
        self._checks = itertools.count()

    def listen(self) -> None:
        """A port that is taken fails this task alone, and the log is still read."""
        companion = self._companion

        def address() -> tuple[str, Path] | None:
            settings = companion.settings.modules
            is_wanted = settings.listen and not companion.stopping.is_set()
            return (settings.listen, settings.munge_socket) if is_wanted else None

        def report_success() -> None:
            companion.send(TaskReport("module_listener", time.time(), 0, None))

        answers = Answers(self._store, lambda: companion.settings)
        with self._listening:
            while bound := address():
                asyncio.run(serve(*bound, self._intake, answers, report_success, lambda: address() == bound))

    def finish(self) -> None:
        with self._listening, self._writing:
            self._write()

    def store_loads(self) -> None:
        settings = self._companion.settings.modules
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
                if self._companion.stopping.is_set():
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

    def check_jobs(self) -> None:
        is_full = next(self._checks) % _CHECKS_BETWEEN_FULL_ONES == 0
        since_time = time.time() - (_LONGEST_JOB_SECONDS if is_full else _RECENT_SECONDS)
        if wrong := check_named_jobs(self._store, self._cluster, since_time):
            self._intake.refuse("store", Refusal.WRONG_JOB, wrong)

    def tell(self) -> None:
        loads, refusals = self._intake.counts()
        self._companion.tell(self._intake.take_events(time.time(), _EVENTS_IN_A_ROUND))
        self._companion.publish(
            Figure("module_loads", "Modules reported as loaded.", loads, ("via",), is_counter=True),
            Figure(
                "refused_messages", "Reports and calls refused.", refusals, ("at", "cause"), is_counter=True
            ),
        )
