"""The daemon's worker process: every call to the store and to the scheduler is made here.

It ends when it can no longer vouch for the engine's stored state, and the daemon starts another.
"""

import contextlib
import logging
import math
import queue
import threading
import time
from collections.abc import Callable
from functools import partial

from jobfit.errors import JobfitError
from jobfit.events import Event, SiteChanged, Waiting
from jobfit.history.follow import catch_up
from jobfit.records.change import Action, Change
from jobfit.records.decision import Decision
from jobfit.records.site import Site
from jobfit.schedulers.slurm.scheduler import Slurm
from jobfit.server import messages
from jobfit.server.feed import BATCH, Feed
from jobfit.server.journal import Configured
from jobfit.server.link import Link
from jobfit.server.queue_keeper import QueueKeeper
from jobfit.server.recorder import Recorder
from jobfit.server.stored_engine import StoredEngine
from jobfit.server.tasks import PeriodicTask, attempt
from jobfit.settings import Settings
from jobfit.store.choices import OPTED_OUT, PAUSED, Choice, read_choices
from jobfit.store.database import Store
from jobfit.store.decisions import expire_unclaimed
from jobfit.store.lease import Lease
from jobfit.units import DAY, HOUR

log = logging.getLogger(__name__)

_WRITE_SECONDS = 0.5
_PAUSE_BETWEEN_BATCHES_SECONDS = 0.01
_ANSWER_SECONDS = 10
# Short, since every task tries again, and a stop should not wait on a locked store.
_LOCK_WAIT_SECONDS = 4
# However many jobs with dependencies come in, the controller is asked no more often than this.
_SHORTEST_QUEUE_GAP_SECONDS = 2


class Worker:
    def __init__(self, link: Link[messages.FromWorker, messages.ToWorker], settings: Settings) -> None:
        self._link = link
        self._settings = settings
        self._cluster = settings.daemon.cluster
        self._scheduler = Slurm(settings.slurm)
        self._done = threading.Event()
        self._resumptions: queue.Queue[messages.Resumption] = queue.Queue()
        self._refits: queue.Queue[messages.Refits] = queue.Queue()
        self._look_wanted = threading.Event()
        self._opted_out_users: set[str] = set()
        self._site: Site | None = None
        self._site_good_until = 0.0
        self._accounting_read_up_to = 0.0
        self._next_refit = time.monotonic() + settings.daemon.refit_seconds

    def run(self) -> None:
        try:
            self._store = Store.open(
                self._settings.daemon.store, create=True, lock_wait_seconds=_LOCK_WAIT_SECONDS
            )
        except JobfitError as error:
            self._send(messages.Unusable(str(error)))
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
                        self._scheduler = Slurm(entry.settings.slurm)
                case messages.Resumption():
                    self._resumptions.put(message)
                case messages.Refits():
                    self._refits.put(message)
                case messages.Paused(paused):
                    self._recorder.set_choice(PAUSED, paused)
                case messages.OptedOut(user, opted_out):
                    self._recorder.set_choice(Choice(OPTED_OUT, user), opted_out)
                    (self._opted_out_users.add if opted_out else self._opted_out_users.discard)(user)
                case messages.LookAtQueue():
                    self._look_wanted.set()
                case messages.Stop():
                    break
        self._done.set()

    def _run_or_end(self, name: str, work: Callable[[], None]) -> None:
        report = attempt(name, work)
        self._send(report)
        if report.error:
            self._done.set()

    def _take_over(self) -> None:
        if not self._lease.acquire():
            self._send(messages.Opened(standby=True))
            while not self._lease.acquire():
                time.sleep(_WRITE_SECONDS)
        self._send(messages.Opened(standby=False))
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
        self._feed = Feed(self._store, self._cluster, resumption.cursor, self._recorder, self._tell)
        self._keeper = QueueKeeper(
            resumption.open_decisions, self._opted_out_users, self._recorder, self._tell, self._reconsider
        )

        self._feeding = self._repeat("feed", self._feed_engine, lambda: 1)
        self._repeat("checkpoint", self._checkpoint, lambda: 5)
        self._repeat(
            "expiry", lambda: expire_unclaimed(self._store, self._cluster, time.time() - DAY), lambda: HOUR
        )
        if self._settings.daemon.scheduler == "slurm":
            self._repeat("site", self._read_site, lambda: self._settings.daemon.refit_seconds * 2)
            self._repeat("queue", self._keep_queue, lambda: 0)

    def _restore(self) -> messages.Resumption:
        state = self._stored_engine.load_or_learn(self._settings)
        choices = read_choices(self._store, self._cluster)
        opted_out_users = frozenset(choice.user for choice in choices if choice.name == OPTED_OUT)
        self._opted_out_users.update(opted_out_users)
        self._send(messages.Restore(state.snapshot, state.lines, PAUSED in choices, opted_out_users))
        return self._resumptions.get()

    def _repeat(self, name: str, work: Callable[[], object], seconds: Callable[[], float]) -> PeriodicTask:
        task = PeriodicTask(name, work, seconds, self._send)
        task.start()
        return task

    def _write(self, is_last: bool = False) -> None:
        held = False
        with contextlib.suppress(JobfitError):
            held = self._lease.acquire()
        if held:
            self._recorder.write(is_last)
        elif not is_last:
            log.warning("the store's lease is lost")
            self._done.set()

    def _feed_engine(self) -> None:
        # The engine stops changing jobs when its news is old, and that goes for the site's configuration too.
        if not self._feed.catch_up(min(self._accounting_read_up_to, self._site_good_until)):
            log.info("a long history has arrived; learning afresh from it")
            self._stored_engine.learn_afresh(self._settings)
            self._done.set()
        daemon = self._settings.daemon
        self._feed.report_missed_rescues(3 * max(daemon.refit_seconds, daemon.accounting_seconds))

    def _checkpoint(self) -> None:
        if not self._stored_engine.checkpoint(self._settings.daemon.snapshot_events):
            log.warning("the stored engine is gone or unusable; learning afresh from the history")
            self._done.set()

    def _read_site(self) -> None:
        site, first = self._scheduler.site(), self._site is None
        self._site_good_until = time.time() + 4 * self._settings.daemon.refit_seconds
        if site != self._site:
            self._site = site
            now = time.time()
            self._tell([SiteChanged(now, now, site)])
        if first:
            self._repeat(
                "accounting",
                lambda: self._read_accounting(site.cluster),
                lambda: self._settings.daemon.accounting_seconds,
            )

    def _read_accounting(self, cluster: str) -> None:
        now, read_up_to = int(time.time()), 0
        while read_up_to < now:
            read_up_to = catch_up(self._store, self._scheduler, cluster, now, self._settings)
            self._accounting_read_up_to = read_up_to
            self._feeding.wake()

    def _keep_queue(self) -> None:
        refit_seconds = self._settings.daemon.refit_seconds
        time.sleep(min(_SHORTEST_QUEUE_GAP_SECONDS, refit_seconds))
        self._look_wanted.wait(max(0, min(refit_seconds, self._next_refit - time.monotonic())))
        self._look_wanted.clear()
        most_refits = 0
        if time.monotonic() >= self._next_refit:
            self._next_refit = time.monotonic() + refit_seconds
            most_refits = math.ceil(self._settings.slurm.updates_per_second * refit_seconds)
        self._keeper.keep(self._scheduler, self._site, self._feed.told_up_to, most_refits)
        if self._keeper.completed_job_id:
            self._feed.expect(self._keeper.completed_job_id)

    def _reconsider(self, jobs: list[Waiting]) -> list[Decision] | None:
        while not self._refits.empty():
            self._refits.get()  # Answers that came too late for an earlier round.
        decisions = []
        for start in range(0, len(jobs), BATCH):
            self._send(messages.Reconsider(jobs[start : start + BATCH]))
            try:
                answer = self._refits.get(timeout=_ANSWER_SECONDS).decisions
            except queue.Empty:
                raise JobfitError("the daemon did not answer about waiting jobs") from None
            if answer is None:
                return None
            decisions += answer
            time.sleep(_PAUSE_BETWEEN_BATCHES_SECONDS)
        return decisions

    def _tell(self, events: list[Event], cursor: int | None = None) -> None:
        for start in range(0, max(len(events), cursor is not None), BATCH):
            last = start + BATCH >= len(events)
            while self._link.backlog > BATCH:
                time.sleep(_WRITE_SECONDS)
            self._send(messages.Happened(events[start : start + BATCH], cursor if last else None))
            time.sleep(_PAUSE_BETWEEN_BATCHES_SECONDS)

    def _count_audited(self, changes: list[Change]) -> None:
        for change in changes:
            if change.action is Action.RESCUE_MISSED:
                log.warning("the rescue of job %s was missed: %s", change.job_id, change.detail)
        if changes:
            self._send(messages.Audited([change.action for change in changes]))

    def _send(self, message: messages.FromWorker) -> None:
        self._link.send(message)
        self._link.flush()
