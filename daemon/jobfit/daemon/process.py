"""The process that answers Fit. It holds the engine and nothing slow; a worker process does the rest."""

import logging
import multiprocessing
import queue
import signal
import sys
import threading
import time
from collections.abc import Callable

from jobfit.core.events import Claimed, Ended, Event, Tick
from jobfit.core.records.decision import Decision
from jobfit.daemon import messages
from jobfit.daemon.activity import Activity
from jobfit.daemon.children import Exit, Supervisor, attempt, start_logging
from jobfit.daemon.feature_process import feature_processes
from jobfit.daemon.host import EngineHost, giving_way
from jobfit.daemon.journal import FedUpTo
from jobfit.daemon.listener import Health, listening
from jobfit.daemon.metrics import Metrics
from jobfit.daemon.status import Admin
from jobfit.daemon.submissions import Submissions
from jobfit.daemon.systemd import reporting_to_systemd
from jobfit.daemon.trainer import Trainer
from jobfit.daemon.worker import run_worker
from jobfit.errors import JobfitError
from jobfit.metrics import Metric, merged
from jobfit.schedulers.tasks import NodesRead
from jobfit.settings import Settings

log = logging.getLogger(__name__)

_NEEDS_RESTART = ("store", "cluster", "socket", "socket_group", "metrics", "scheduler")
_STOP_SECONDS = 10


class Daemon:
    def __init__(self, load_settings: Callable[[], Settings]) -> None:
        self._load_settings = load_settings
        self._activity = Activity()
        self._trainer = Trainer(self._tell, self._activity.note, lambda: self._host.settings.dask)
        self._worker = Supervisor(run_worker, self._receive, self._drop_engine, self._note_worker_exit)
        self._host = EngineHost(load_settings(), self._worker, self._trainer.start)
        self._features = feature_processes(self._tell_unless_behind, self._activity.note)
        self._features_lock = threading.Lock()
        self._worker_metrics: dict[str, Metric] = {}
        self._metrics = Metrics(self._host, self._activity, self._published_metrics)
        self._submissions = Submissions(self._host, self._activity, self._metrics.fit_seconds.observe)
        self._health = Health()
        # Signals, and the error that ends the daemon. This queue is safe to fill from a signal handler.
        self._orders: queue.SimpleQueue[int | JobfitError] = queue.SimpleQueue()
        self._stopping = threading.Event()
        self._store_has_opened = False

    def run(self) -> None:
        start_logging()
        # A Fit call waits this long for the interpreter while another thread is busy.
        sys.setswitchinterval(0.0002)
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, lambda received, _: self._orders.put(received))
        settings = self._host.settings.daemon
        admin = Admin(self._host, self._activity)
        self._health.set_ready(False)
        try:
            with (
                self._metrics.serving(settings.metrics),
                listening(settings, self._submissions, admin, self._health),
                reporting_to_systemd(settings.socket, lambda: self._store_has_opened),
            ):
                self._worker.configure(self._host.settings)
                self._obey()
        finally:
            self._stopping.set()
            self._configure_features()
            self._host.drop()
            self._worker.configure(None)
            deadline = time.monotonic() + _STOP_SECONDS
            for supervisor in (self._worker, *(feature.supervisor for feature in self._features)):
                supervisor.wait_until_stopped(deadline)
            for child in multiprocessing.active_children():
                child.kill()
        log.info("stopped")

    def _obey(self) -> None:
        while True:
            try:
                order = self._orders.get(timeout=self._host.settings.daemon.accounting_seconds)
            except queue.Empty:
                now = time.time()
                self._tell(Tick(now, now))
                continue
            if isinstance(order, JobfitError):
                raise order
            if order != signal.SIGHUP:
                return
            self._activity.note(attempt("reload", self._reload))

    def _reload(self) -> None:
        """A file with a fault changes nothing."""
        settings, running = self._load_settings(), self._host.settings.daemon
        fixed = {key: getattr(running, key) for key in _NEEDS_RESTART}
        for key, value in fixed.items():
            if getattr(settings.daemon, key) != value:
                log.warning("daemon.%s changes only with a restart", key)
        self._host.configure(settings.model_copy(update={"daemon": settings.daemon.model_copy(update=fixed)}))
        self._worker.configure(self._host.settings)
        self._configure_features()
        log.info("configuration reloaded; mode %s", settings.policy.mode)

    def _drop_engine(self) -> None:
        """The lease and the journal went with the worker, so the engine is loaded again."""
        self._host.drop()
        self._configure_features()
        self._health.set_ready(False)

    def _note_worker_exit(self, ended: Exit) -> None:
        if ended.error:  # With no worker the daemon is of no use, and systemd restarts only one that ends.
            self._orders.put(JobfitError(f"cannot keep the worker process running: {ended.error}"))
        elif not self._stopping.is_set():
            log.warning("the worker ended with code %s; starting another", ended.code)
            self._activity.worker_restarts += 1

    def _receive(self, message: messages.FromChild) -> None:
        match message:
            case messages.Happened(events, cursor):
                with self._host.feeding:
                    for event in giving_way(events):
                        if isinstance(event, Claimed):
                            self._submissions.record_repeat(event.decision_id)
                        self._tell(event)
                        if isinstance(event, Ended):
                            self._activity.count_ended(event.run, self._host.settings.policy)
                    if cursor is not None and self._host.engine:
                        self._worker.send(messages.Record(FedUpTo(cursor)))
            case messages.Reconsider(ticket, jobs):
                answers = map(self._tell, giving_way(jobs))
                decisions = None if self._host.choices.paused else list(filter(None, answers))
                if self._host.engine:  # Else we are stopping, and silence must not read as "not known".
                    self._worker.send_now(messages.Decided(ticket, decisions))
            case messages.Arrived():
                answer = self._submissions.answer_arrivals(message)
                if self._host.engine:
                    self._worker.send_now(answer)
            case messages.Published(metrics):
                self._worker_metrics = self._worker_metrics | {metric.name: metric for metric in metrics}
            case NodesRead():
                self._activity.nodes = message
            case messages.TaskReport():
                self._activity.note(message)
            case messages.Audited(actions):
                self._activity.job_changes.update(actions)
            case messages.ChoicesRead():
                self._host.choices.note_stored(message)
                self._host.follow_pause()
            case messages.NamesChecked(faults):
                self._activity.unknown_names = faults
            case messages.Backlog(is_full):
                self._host.is_store_behind = is_full
            case messages.Restore():
                self._restore(message)
            case messages.Opened(standby):
                self._store_has_opened = True
                self._activity.standby = standby
                if standby:
                    self._activity.nodes = None
                    self._host.choices.forget_pause()
                    log.warning("on standby: %s", self._activity.why_not_ready.text)
                else:
                    self._host.choices.send_again()
            case messages.Unusable(error) if self._store_has_opened:
                self._activity.note(messages.TaskReport("storage", time.time(), 0, error))
            case messages.Unusable(error):
                self._orders.put(JobfitError(error))

    def _restore(self, stored: messages.Restore) -> None:
        resumption = self._host.restore(stored)
        self._worker.send_now(resumption)
        if resumption.error is None:
            self._worker.was_healthy = True
            self._health.set_ready(True)
            self._configure_features()
            settings = self._host.settings
            log.info("ready on %s in %s mode", settings.daemon.socket, settings.policy.mode)

    def _configure_features(self) -> None:
        with self._features_lock:  # Else an older state could be the last that they hear.
            is_acting = self._host.engine is not None and not self._stopping.is_set()
            for feature in self._features:
                feature.configure(self._host.settings if is_acting else None)

    def _published_metrics(self) -> list[Metric]:
        published = (self._worker_metrics, *(feature.metrics for feature in self._features))
        return merged(metric for metrics in published for metric in metrics.values())

    def _tell_unless_behind(self, event: Event) -> None:
        if self._host.can_record():
            self._tell(event)
        else:
            self._activity.dropped_messages += 1

    def _tell(self, event: Event) -> Decision | None:
        try:
            return self._host.tell(event)
        except Exception:  # One event that the engine cannot take must not stop the others.
            log.exception("the engine skipped an event of kind %s", type(event).__name__)
            return None
