"""The worker's life: take the store's lease, load the engine, start the tasks.

It ends when it can no longer vouch for the engine's stored state, and the daemon starts another.
"""

import contextlib
import itertools
import logging
import queue
import threading
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial

from jobfit.core.events import Event, Measured, Waiting
from jobfit.core.policy.opt_out import LASTING_WORDS
from jobfit.core.records.change import Change
from jobfit.core.records.decision import Decision
from jobfit.daemon import messages
from jobfit.daemon.children import Link, PeriodicTask, attempt
from jobfit.daemon.worker.feed import Feed
from jobfit.daemon.worker.recorder import Recorder
from jobfit.daemon.worker.refitter import QueueRefitter
from jobfit.daemon.worker.stored_engine import StoredEngine
from jobfit.errors import JobfitError
from jobfit.metrics import Metric
from jobfit.registry import hooks
from jobfit.schedulers.interface import scheduler_of, unknown_names
from jobfit.schedulers.tasks import BATCH, Arrival, NodesRead, Refitter
from jobfit.settings import Settings
from jobfit.store.database import Store
from jobfit.store.decisions import Claim, expire_unclaimed
from jobfit.store.lease import Lease
from jobfit.units import DAY, HOUR

_BACKLOG_PAUSE_SECONDS = 0.5
_ANSWER_SECONDS = 10


class EngineClient:
    """Calls to the engine in the daemon. Any thread may make them, and none can flood it."""

    def __init__(self, link: Link[messages.FromChild, messages.ToChild]) -> None:
        self._link = link
        self._tickets = itertools.count()
        self._awaited: dict[int, queue.Queue[list[Decision] | None]] = {}

    def send(self, message: messages.FromChild) -> None:
        self._link.send_now(message)

    def tell(self, events: Sequence[Event], cursor: int | None = None) -> None:
        """The cursor goes with the last of the events, or alone if there are none."""
        untold = len(events)
        for batch in messages.paced_batches(events):
            untold -= len(batch)
            while self._link.backlog > BATCH:
                time.sleep(_BACKLOG_PAUSE_SECONDS)
            self.send(messages.Happened(batch, None if untold else cursor))
        if not events and cursor is not None:
            self.send(messages.Happened([], cursor))

    def reconsider(self, jobs: Sequence[Waiting | Measured]) -> list[Decision] | None:
        """None while paused. A decision that the engine does not know is left out."""
        decisions = []
        for batch in messages.paced_batches(jobs):
            answer = self._ask(messages.Reconsider(next(self._tickets), batch))
            if answer is None:
                return None
            decisions += answer
        return decisions

    def decide(self, arrivals: list[Arrival]) -> list[Decision]:
        """At most a batch. One that could not be decided is left out."""
        return self._ask(messages.Arrived(next(self._tickets), arrivals, time.time() + _ANSWER_SECONDS)) or []

    def hear(self, answer: messages.Decided) -> None:
        if waiting := self._awaited.get(answer.ticket):
            waiting.put(answer.decisions)

    def _ask(self, question: messages.Reconsider | messages.Arrived) -> list[Decision] | None:
        waiting = self._awaited[question.ticket] = queue.Queue()
        try:
            self.send(question)
            return waiting.get(timeout=_ANSWER_SECONDS)
        except queue.Empty:
            raise JobfitError("the daemon did not answer about waiting jobs") from None
        finally:
            del self._awaited[question.ticket]


log = logging.getLogger(__name__)

_WRITE_SECONDS = 0.5
_FEED_SECONDS = 1
_CHECK_SECONDS = 5  # For a long journal.
# Short, since every task tries again, and a stop should not wait on a locked store.
_LOCK_WAIT_SECONDS = 4


class Worker:
    """It is the TaskContext of the tasks that it starts."""

    def __init__(self, link: Link[messages.FromChild, messages.ToChild], settings: Settings) -> None:
        self._link = link
        self._engine = EngineClient(link)
        self._settings = settings
        self._cluster = settings.daemon.cluster
        self._done = threading.Event()
        self._resumptions: queue.Queue[messages.Resumption] = queue.Queue()
        self._unknown_names: list[str] = []
        self._storing = PeriodicTask("storage", self._write, lambda: _WRITE_SECONDS, self._engine.send)
        self._checking_names = PeriodicTask(
            "names", self._check_names, lambda: self._settings.daemon.site_seconds, self._engine.send
        )
        self._read_up_to = 0.0

    def run(self) -> None:
        try:
            self.store = Store.open(
                self._settings.daemon.store, create=True, lock_wait_seconds=_LOCK_WAIT_SECONDS
            )
        except JobfitError as error:
            self._engine.send(messages.Unusable(str(error)))
        else:
            self._recorder = Recorder(self.store, self._cluster, self._engine.send)
            self._stored_engine = StoredEngine(self.store, self._cluster)
            self._lease = Lease(self.store, f"daemon-{self._cluster}" if self._cluster else "daemon")
            for name, work in (("listening", self._receive), ("startup", self._take_over)):
                threading.Thread(target=self._run_or_end, args=(name, work), daemon=True).start()
            self._done.wait()
            cause = attempt("storage", partial(self._write, is_last=True)).error or "the lease is lost"
            if unstored := self._recorder.backlog:
                log.warning("the last %d records could not be stored: %s", unstored, cause)
        self._link.finish(1)

    def _receive(self) -> None:
        for message in self._link.receive():
            match message:
                case messages.Record(entry, decision):
                    self._recorder.add_entry(entry)
                    if decision:
                        self._recorder.add_decision(decision)
                case Settings():
                    self._settings = message
                    self._checking_names.wake()
                case messages.Resumption():
                    self._resumptions.put(message)
                case messages.Decided():
                    self._engine.hear(message)
                case messages.Paused() | messages.OptedOut():
                    self._recorder.add_choice(message)
                    self._storing.wake()
                case messages.Stop():
                    break
        self._done.set()

    def _run_or_end(self, name: str, work: Callable[[], None]) -> None:
        report = attempt(name, work)
        self._engine.send(report)
        if report.error:
            self._done.set()

    def _take_over(self) -> None:
        if not self._lease.acquire():
            self._engine.send(messages.Opened(standby=True))
            while not self._lease.acquire():
                time.sleep(_WRITE_SECONDS)
        self._engine.send(messages.Opened(standby=False))
        self._storing.start()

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
            self.store,
            self._cluster,
            resumption.cursor,
            self._recorder,
            self._engine.tell,
        )
        self._feeding = self._repeat("feed", self._feed_engine, lambda: _FEED_SECONDS)
        self._repeat("checkpoint", self._checkpoint, lambda: _CHECK_SECONDS)
        self._repeat(
            "expiry", lambda: expire_unclaimed(self.store, self._cluster, time.time() - DAY), lambda: HOUR
        )
        self.open_decisions: Mapping[str, str | None] = resumption.open_decisions
        self.profiles = resumption.profiles
        # Loaded only now, so that a restart decides again without waiting for them.
        if self._settings.daemon.scheduler != "none":
            scheduler_of(self._settings).start_tasks(self)
            self._checking_names.start()
        for start in hooks(lambda each: each.tasks):
            start(self)

    def _restore(self) -> messages.Resumption:
        state = self._stored_engine.load_or_learn(self._settings)
        self._recorder.read_choices()
        self._engine.send(messages.Restore(state.snapshot, state.lines))
        return self._resumptions.get()

    def _repeat(self, name: str, work: Callable[[], object], seconds: Callable[[], float]) -> PeriodicTask:
        return PeriodicTask(name, work, seconds, self._engine.send).start()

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
        if not self._recorder.is_full and not self._feed.catch_up(self._read_up_to):
            log.info("a long history has arrived; learning afresh from it")
            self._stored_engine.learn_afresh(self._settings)
            self._done.set()

    def _checkpoint(self) -> None:
        if self._stored_engine.learn_older_runs(self._settings):
            log.info("the older history is learned; loading it")
            self._done.set()
        elif not self._stored_engine.checkpoint(self._settings.daemon.snapshot_events):
            log.warning("the stored engine is gone or unusable; learning afresh from the history")
            self._done.set()

    def _check_names(self) -> None:
        faults = unknown_names(self._settings)
        for fault in faults:
            if fault not in self._unknown_names:
                log.warning("%s", fault)
        self._unknown_names = faults
        self._engine.send(messages.NamesChecked(faults))

    # What tasks are handed.

    def settings(self) -> Settings:
        return self._settings

    def repeat(self, name: str, work: Callable[[], object], seconds: Callable[[], float]) -> None:
        self._repeat(name, work, seconds)

    def tell(self, events: Sequence[Event]) -> None:
        self._engine.tell(events)

    def decide(self, arrivals: list[Arrival]) -> list[Decision]:
        decisions = self._engine.decide(arrivals)
        if any(arrival.user_word in LASTING_WORDS for arrival in arrivals):
            with contextlib.suppress(JobfitError):  # The storage task tries again, and reports it.
                self._recorder.write_choices()
        return decisions

    def new_refitter(self, open_decision_ids: Iterable[str]) -> Refitter:
        return QueueRefitter(
            open_decision_ids,
            lambda: self._settings.policy,
            self._recorder,
            self._engine.tell,
            self._engine.reconsider,
        )

    def claim(self, decision_id: str, job_id: str, user: str) -> None:
        self._recorder.add_claim(Claim(decision_id, job_id, user))

    def audit(self, change: Change) -> None:
        self._recorder.add_change(change)

    def can_audit(self) -> bool:
        return not self._recorder.is_full

    def note_read(self, up_to: float) -> None:
        self._read_up_to = up_to
        self._feeding.wake()

    def told_up_to(self) -> float:
        return self._feed.told_up_to

    def expect_run(self, job_id: str) -> None:
        self._feed.expect(job_id)

    def publish(self, *metrics: Metric) -> None:
        self._engine.send(messages.Published(metrics))

    def report_nodes(self, nodes: NodesRead) -> None:
        self._engine.send(nodes)
