"""The process that answers Fit. It holds the engine and nothing slow; a worker process does the rest."""

import logging
import multiprocessing
import queue
import signal
import sys
import threading
import time
from collections.abc import Callable, Sequence

from jobfit.core.events import Ended, Event, Tick
from jobfit.core.records.decision import Decision
from jobfit.daemon import messages
from jobfit.daemon.activity import Activity
from jobfit.daemon.children import spawn, start_logging
from jobfit.daemon.companion_keeper import Companions
from jobfit.daemon.host import EngineHost
from jobfit.daemon.journal import FedUpTo
from jobfit.daemon.link import Link
from jobfit.daemon.listener import Health, listening
from jobfit.daemon.metrics import Metrics
from jobfit.daemon.services import Admin, Fitter
from jobfit.daemon.status import why_not_ready
from jobfit.daemon.submissions import Submissions
from jobfit.daemon.systemd import reporting_to_systemd
from jobfit.daemon.tasks import attempt
from jobfit.daemon.trainer import Trainer
from jobfit.daemon.worker.start import run_worker
from jobfit.errors import JobfitError
from jobfit.metrics import Metric
from jobfit.settings import Settings

log = logging.getLogger(__name__)

_NEEDS_RESTART = ("store", "cluster", "socket", "socket_group", "metrics", "scheduler")
_STOP_SECONDS = 10
_LONGEST_RESPAWN_SECONDS = 30


class Daemon:
    def __init__(self, load_settings: Callable[[], Settings]) -> None:
        self._load_settings = load_settings
        self._activity = Activity()
        self._trainer = Trainer(self._tell, self._activity.note, lambda: self._host.settings.dask)
        self._host = EngineHost(load_settings(), self._send, self._trainer.start)
        self._companions = Companions(self._tell, self._activity.note)
        self._companions_lock = threading.Lock()
        self._worker_figures: Sequence[Metric] = ()
        self._metrics = Metrics(
            self._host, self._activity, lambda: [*self._companions.figures(), *self._worker_figures]
        )
        self._submissions = Submissions(self._host, self._activity, self._metrics.fit_seconds.observe)
        self._health = Health()
        self._link: Link[messages.ToWorker, messages.FromWorker] | None = None
        # Signals, and the error that ends the daemon. This queue is safe to fill from a signal handler.
        self._orders: queue.SimpleQueue[int | JobfitError] = queue.SimpleQueue()
        self._stopping = threading.Event()
        self._store_has_opened = False

    def run(self) -> None:
        start_logging()
        # A Fit call waits this long for the interpreter while another thread is busy.
        sys.setswitchinterval(0.0005)
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, lambda received, _: self._orders.put(received))
        settings = self._host.settings.daemon
        fitter = Fitter(self._host, self._activity, self._submissions)
        admin = Admin(self._host, self._activity, self._flush)
        self._health.set_ready(False)
        supervisor = threading.Thread(target=self._supervise_or_quit, daemon=True)
        try:
            with (
                self._metrics.serving(settings.metrics),
                listening(settings, fitter, admin, self._health),
                reporting_to_systemd(settings.socket, lambda: self._store_has_opened),
            ):
                supervisor.start()
                self._obey()
        finally:
            self._stopping.set()
            self._configure_companions()
            self._host.drop()
            self._send(messages.Stop())
            self._flush()
            if supervisor.is_alive():
                supervisor.join(_STOP_SECONDS)
            self._companions.wait_until_stopped()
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
        self._configure_companions()
        log.info("configuration reloaded; mode %s", settings.policy.mode)

    def _supervise_or_quit(self) -> None:
        """With no worker the daemon is of no use, and a service manager restarts only one that ends."""
        if error := attempt("supervision", self._supervise).error:
            self._orders.put(JobfitError(f"cannot keep the worker process running: {error}"))

    def _supervise(self) -> None:
        pause_seconds = 0.0
        while not self._stopping.is_set():
            process, connection = spawn(run_worker, self._host.settings)
            self._link = link = Link[messages.ToWorker, messages.FromWorker](connection)
            if self._stopping.is_set():
                self._send(messages.Stop())
            for message in link.receive():
                self._receive(message)
            # A fault that lasts, such as a database that is down, must not keep a core busy.
            pause_seconds = 0.5 if self._host.engine else min(2 * pause_seconds + 1, _LONGEST_RESPAWN_SECONDS)
            # The lease and the journal went with the worker, so the engine is loaded again.
            self._host.drop()
            self._configure_companions()
            self._health.set_ready(False)
            link.finish(1)
            process.join()
            connection.close()
            if not self._stopping.wait(pause_seconds):
                log.warning("the worker ended with code %s; starting another", process.exitcode)
                self._activity.worker_restarts += 1

    def _receive(self, message: messages.FromWorker) -> None:
        match message:
            case messages.Happened(events, cursor):
                with self._host.lock:  # A stop must not come between the runs and their cursor.
                    for event in events:
                        self._tell(event)
                        if isinstance(event, Ended):
                            self._activity.count_ended(event.run)
                    if cursor is not None and self._host.engine:
                        self._send(messages.Record(FedUpTo(cursor)))
            case messages.Reconsider(ticket, jobs):
                decisions = None if self._host.paused else list(filter(None, map(self._tell, jobs)))
                if self._host.engine:  # Else we are stopping, and silence must not read as "not known".
                    self._send(messages.Decided(ticket, decisions))
                    self._flush()
            case messages.Arrived():
                answer = self._submissions.answer_arrivals(message)
                if self._host.engine:
                    self._send(answer)
                    self._flush()
            case messages.Published(figures):
                self._worker_figures = figures
            case messages.NodesRead():
                self._activity.nodes = message
            case messages.TaskReport():
                self._activity.note(message)
            case messages.Audited(actions):
                self._activity.job_changes.update(actions)
            case messages.Restore():
                self._restore(message)
            case messages.Opened(standby):
                self._store_has_opened = True
                self._activity.standby = standby
                if standby:
                    self._activity.nodes = None
                    self._host.admin_paused = None  # The daemon that acts has the last word.
                    log.warning("on standby: %s", why_not_ready(self._activity).text)
            case messages.Unusable(error) if self._store_has_opened:
                self._activity.note(messages.TaskReport("storage", time.time(), 0, error))
            case messages.Unusable(error):
                self._orders.put(JobfitError(error))

    def _restore(self, stored: messages.Restore) -> None:
        resumption = self._host.restore(stored)
        self._send(resumption)
        self._flush()
        if resumption.error is None:
            self._health.set_ready(True)
            self._configure_companions()
            settings = self._host.settings
            log.info("ready on %s in %s mode", settings.daemon.socket, settings.policy.mode)

    def _configure_companions(self) -> None:
        with self._companions_lock:  # Else an older state could be the last that they hear.
            is_acting = self._host.engine is not None and not self._stopping.is_set()
            self._companions.configure(self._host.settings if is_acting else None)

    def _tell(self, event: Event) -> Decision | None:
        try:
            return self._host.tell(event)
        except Exception:  # One event that the engine cannot take must not stop the others.
            log.exception("the engine skipped an event of kind %s", type(event).__name__)
            return None

    def _send(self, message: messages.ToWorker) -> None:
        if self._link and not self._link.send(message):
            self._activity.dropped_messages += 1

    def _flush(self) -> None:
        if self._link:
            self._link.flush()
