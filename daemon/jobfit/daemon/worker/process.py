"""The daemon's worker process: every call to the store and to the scheduler is made here.

It ends when it can no longer vouch for the engine's stored state, and the daemon starts another.
"""

import contextlib
import logging
import queue
import threading
import time
from collections.abc import Callable
from functools import partial

from jobfit.core.records.change import Change
from jobfit.daemon import messages
from jobfit.daemon.journal import Configured
from jobfit.daemon.link import Link
from jobfit.daemon.tasks import PeriodicTask, attempt
from jobfit.daemon.worker.engine_line import EngineLine
from jobfit.daemon.worker.feed import Feed
from jobfit.daemon.worker.recorder import Recorder
from jobfit.daemon.worker.stored_engine import StoredEngine
from jobfit.daemon.worker.workplace import Workplace
from jobfit.errors import JobfitError
from jobfit.features.profiles.watch import ProfileWatch
from jobfit.settings import Settings
from jobfit.store.choices import OPTED_OUT, PAUSED, Choice, read_choices
from jobfit.store.database import Store
from jobfit.store.decisions import expire_unclaimed
from jobfit.store.lease import Lease
from jobfit.units import DAY, HOUR

log = logging.getLogger(__name__)

_WRITE_SECONDS = 0.5
_FEED_SECONDS = 1
_CHECK_SECONDS = 5  # For a long journal, and for newly adopted profiles.
# Short, since every task tries again, and a stop should not wait on a locked store.
_LOCK_WAIT_SECONDS = 4


class Worker:
    def __init__(self, link: Link[messages.FromWorker, messages.ToWorker], settings: Settings) -> None:
        self._link = link
        self._line = EngineLine(link)
        self._settings = settings
        self._cluster = settings.daemon.cluster
        self._done = threading.Event()
        self._resumptions: queue.Queue[messages.Resumption] = queue.Queue()
        self._opted_out_users: set[str] = set()
        self._read_up_to = 0.0

    def run(self) -> None:
        try:
            self._store = Store.open(
                self._settings.daemon.store, create=True, lock_wait_seconds=_LOCK_WAIT_SECONDS
            )
        except JobfitError as error:
            self._line.send(messages.Unusable(str(error)))
        else:
            self._recorder = Recorder(self._store, self._cluster, self._count_audited)
            self._stored_engine = StoredEngine(self._store, self._cluster)
            self._lease = Lease(self._store, f"daemon-{self._cluster}" if self._cluster else "daemon")
            for name, work in (("listening", self._receive), ("startup", self._take_over)):
                threading.Thread(target=self._run_or_end, args=(name, work), daemon=True).start()
            self._done.wait()
            if error_text := attempt("storage", partial(self._write, is_last=True)).error:
                log.warning("the last records could not be stored: %s", error_text)
        self._link.finish(1)

    def _receive(self) -> None:
        for message in self._link.receive():
            match message:
                case messages.Record(entry, decision):
                    self._recorder.add_entry(entry)
                    if decision:
                        self._recorder.add_decision(decision)
                    if isinstance(entry, Configured):
                        self._settings = entry.settings
                case messages.Resumption():
                    self._resumptions.put(message)
                case messages.Decided():
                    self._line.hear(message)
                case messages.Paused(paused):
                    self._recorder.set_choice(PAUSED, paused)
                case messages.OptedOut(user, opted_out):
                    self._recorder.set_choice(Choice(OPTED_OUT, user), opted_out)
                    if opted_out:
                        self._opted_out_users.add(user)
                    else:
                        self._opted_out_users.discard(user)
                case messages.Stop():
                    break
        self._done.set()

    def _run_or_end(self, name: str, work: Callable[[], None]) -> None:
        report = attempt(name, work)
        self._line.send(report)
        if report.error:
            self._done.set()

    def _take_over(self) -> None:
        if not self._lease.acquire():
            self._line.send(messages.Opened(standby=True))
            while not self._lease.acquire():
                time.sleep(_WRITE_SECONDS)
        self._line.send(messages.Opened(standby=False))
        self._repeat("storage", self._write, lambda: _WRITE_SECONDS)

        resumption = self._restore()
        if resumption.error:
            log.warning(
                "the stored engine is unusable (%s); learning afresh from the history", resumption.error
            )
            self._stored_engine.forget()
            resumption = self._restore()
        if resumption.error:
            raise JobfitError(resumption.error)
        self._start_tasks(resumption)

    def _start_tasks(self, resumption: messages.Resumption) -> None:
        self._feed = Feed(
            self._store,
            self._cluster,
            resumption.cursor,
            self._recorder,
            self._line.tell,
        )
        self._feeding = self._repeat("feed", self._feed_engine, lambda: _FEED_SECONDS)
        self._repeat("checkpoint", self._checkpoint, lambda: _CHECK_SECONDS)
        self._repeat(
            "expiry", lambda: expire_unclaimed(self._store, self._cluster, time.time() - DAY), lambda: HOUR
        )
        watch = ProfileWatch(self._store, resumption.profiles, self._line.tell)
        self._repeat(
            "profiles",
            lambda: watch.keep(self._settings),
            lambda: min(_CHECK_SECONDS, self._settings.daemon.accounting_seconds),
        )
        place = Workplace(
            settings=lambda: self._settings,
            store=self._store,
            recorder=self._recorder,
            line=self._line,
            feed=self._feed,
            opted_out_users=self._opted_out_users,
            note_read=self._note_read,
        )
        # Loaded only now, so that a restart decides again without waiting for them.
        if self._settings.daemon.scheduler == "slurm":
            from jobfit.schedulers.slurm.tasks import SlurmTasks

            SlurmTasks(place, resumption.open_decisions).start()
        elif self._settings.daemon.scheduler == "htcondor":
            from jobfit.schedulers.htcondor.tasks import HTCondorTasks

            HTCondorTasks(place, resumption.open_decisions).start()

    def _restore(self) -> messages.Resumption:
        state = self._stored_engine.load_or_learn(self._settings)
        choices = read_choices(self._store, self._cluster)
        opted_out_users = frozenset(choice.user for choice in choices if choice.name == OPTED_OUT)
        self._opted_out_users.update(opted_out_users)
        self._line.send(messages.Restore(state.snapshot, state.lines, PAUSED in choices, opted_out_users))
        return self._resumptions.get()

    def _repeat(self, name: str, work: Callable[[], object], seconds: Callable[[], float]) -> PeriodicTask:
        return PeriodicTask(name, work, seconds, self._line.send).start()

    def _write(self, is_last: bool = False) -> None:
        held = False
        with contextlib.suppress(JobfitError):
            held = self._lease.acquire()
        if held:
            self._recorder.write(is_last)
        elif not is_last:
            log.warning("the store's lease is lost")
            self._done.set()

    def _note_read(self, up_to: float) -> None:
        self._read_up_to = up_to
        self._feeding.wake()

    def _feed_engine(self) -> None:
        if not self._feed.catch_up(self._read_up_to):
            log.info("a long history has arrived; learning afresh from it")
            self._stored_engine.learn_afresh(self._settings)
            self._done.set()

    def _checkpoint(self) -> None:
        if not self._stored_engine.checkpoint(self._settings.daemon.snapshot_events):
            log.warning("the stored engine is gone or unusable; learning afresh from the history")
            self._done.set()

    def _count_audited(self, changes: list[Change]) -> None:
        if changes:
            self._line.send(messages.Audited([change.action for change in changes]))
