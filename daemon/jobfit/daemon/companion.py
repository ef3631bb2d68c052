"""What a companion process is given by the daemon."""

import importlib
import threading
import time
from collections.abc import Callable, Sequence
from multiprocessing.connection import Connection
from typing import Any

from jobfit.core.events import Event
from jobfit.daemon import messages
from jobfit.daemon.link import Link
from jobfit.daemon.tasks import PeriodicTask, attempt
from jobfit.metrics import Metric
from jobfit.settings import Settings

_LAST_WORK_SECONDS = 4

ToCompanion = Settings | messages.Stop
FromCompanion = messages.Happened | messages.TaskReport | messages.Unusable | messages.Published


class Companion:
    """`run(companion)` starts its work and then waits for `stopping`. If it raises, it is started again."""

    def __init__(self, link: Link[FromCompanion, ToCompanion], settings: Settings) -> None:
        self.settings = settings  # Replaced at each reload.
        self.stopping = threading.Event()
        self._link = link

    def repeat(self, name: str, work: Callable[[], object], seconds: Callable[[], float]) -> PeriodicTask:
        """In a thread. How it fares shows in `jobfit status` and the task metrics."""
        return PeriodicTask(name, work, seconds, self.send).start()

    def publish(self, *figures: Metric) -> None:
        """Each stands until one of its name replaces it."""
        self.send(messages.Published(figures))

    def tell(self, events: Sequence[Event]) -> None:
        """Paced, so it can take a while."""
        for batch in messages.paced_batches(events):
            self.send(messages.Happened(batch))

    def send(self, message: FromCompanion) -> None:
        self._link.send_now(message)


def run_companion(connection: "Connection[Any, Any]", name: str, module: str, settings: Settings) -> None:
    link = Link[FromCompanion, ToCompanion](connection)
    companion = Companion(link, settings)

    def listen() -> None:
        for message in link.receive():
            if isinstance(message, messages.Stop):
                break
            companion.settings = message
        companion.stopping.set()

    def work() -> None:
        companion.send(messages.TaskReport(name, time.time(), 0, None))
        if error := attempt(name, lambda: importlib.import_module(module).run(companion)).error:
            companion.send(messages.Unusable(error))
        elif not companion.stopping.is_set():
            companion.send(messages.Unusable("it ended by itself"))
        companion.stopping.set()

    threading.Thread(target=listen, daemon=True).start()
    worker = threading.Thread(target=work, daemon=True)
    worker.start()
    companion.stopping.wait()
    worker.join(_LAST_WORK_SECONDS)
    link.finish(1)
