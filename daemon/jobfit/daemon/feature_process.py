"""Features that run in processes of their own, so that none can slow or stop a decision."""

import threading
import time
from collections.abc import Callable, Sequence
from functools import partial
from multiprocessing.connection import Connection
from typing import Any

from jobfit.core.events import Event
from jobfit.daemon import messages
from jobfit.daemon.children import Exit, Link, PeriodicTask, Supervisor, attempt
from jobfit.metrics import Metric
from jobfit.registry import Process, capabilities, load
from jobfit.settings import Settings

_LAST_WORK_SECONDS = 4


class ProcessContext:
    """`run(context)` starts its work and then waits for `stopping`. If it raises, it is started again."""

    def __init__(self, link: Link[messages.FromChild, messages.ToChild], settings: Settings) -> None:
        self.settings = settings  # Replaced at each reload.
        self.stopping = threading.Event()
        self._link = link

    def repeat(self, name: str, work: Callable[[], object], seconds: Callable[[], float]) -> PeriodicTask:
        """In a thread. Its errors show in `jobfit status` and the metrics."""
        return PeriodicTask(name, work, seconds, self.send).start()

    def publish(self, *metrics: Metric) -> None:
        """Each stands until one of its name replaces it."""
        self.send(messages.Published(metrics))

    def tell(self, events: Sequence[Event]) -> None:
        """Gives events to the engine. It is paced, so it can take a while."""
        for batch in messages.paced_batches(events):
            self.send(messages.Happened(batch))

    def send(self, message: messages.FromChild) -> None:
        self._link.send_now(message)


class FeatureProcess:
    """The daemon's side of one."""

    def __init__(
        self,
        folder: str,
        process: Process,
        tell: Callable[[Event], object],
        report: Callable[[messages.TaskReport], None],
    ) -> None:
        self.metrics: dict[str, Metric] = {}  # Replaced and never changed, since a scrape may be reading it.
        self._process = process
        self._tell = tell
        self._report = report
        main = partial(_main, folder, process.name, process.run)
        self.supervisor = Supervisor(main, self._receive, self._forget_metrics, self._note_exit)

    def configure(self, settings: Settings | None) -> None:
        """None stops it."""
        self.supervisor.configure(settings if settings and self._process.is_wanted(settings) else None)

    def _receive(self, message: messages.FromChild) -> None:
        match message:
            case messages.Happened(events):
                for event in events:
                    self._tell(event)
            case messages.Published(metrics):
                self.metrics = self.metrics | {metric.name: metric for metric in metrics}
            case messages.TaskReport():
                self._report(message)

    def _forget_metrics(self) -> None:
        self.metrics = {}

    def _note_exit(self, ended: Exit) -> None:
        if ended.error or ended.code:
            error = ended.error or f"its process ended with code {ended.code}"
            self._report(messages.TaskReport(self._process.name, time.time(), 0, error))


def feature_processes(
    tell: Callable[[Event], object], report: Callable[[messages.TaskReport], None]
) -> list[FeatureProcess]:
    return [
        FeatureProcess(folder, process, tell, report)
        for folder, capability in capabilities()
        for process in capability.processes
    ]


def _main(folder: str, name: str, run: str, connection: "Connection[Any, Any]", settings: Settings) -> None:
    link = Link[messages.FromChild, messages.ToChild](connection)
    context = ProcessContext(link, settings)

    def listen() -> None:
        for message in link.receive():
            if not isinstance(message, Settings):
                break
            context.settings = message
        context.stopping.set()

    def work() -> None:
        context.send(messages.TaskReport(name, time.time(), 0, None))
        error = attempt(name, lambda: load(folder, run)(context)).error
        if error or not context.stopping.is_set():
            context.send(messages.TaskReport(name, time.time(), 0, error or "it ended by itself"))
        context.stopping.set()

    threading.Thread(target=listen, daemon=True).start()
    worker = threading.Thread(target=work, daemon=True)
    worker.start()
    context.stopping.wait()
    worker.join(_LAST_WORK_SECONDS)
    link.finish(1)
