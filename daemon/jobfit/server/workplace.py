"""What the tasks that follow a scheduler share, whichever scheduler it is."""

import math
import threading
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from jobfit.server.engine_line import EngineLine
from jobfit.server.feed import Feed
from jobfit.server.queue_keeper import QueueKeeper
from jobfit.server.recorder import Recorder
from jobfit.server.tasks import PeriodicTask
from jobfit.settings import Settings
from jobfit.store.database import Store

# However many jobs with dependencies come in, the scheduler is asked no more often than this.
_SHORTEST_QUEUE_GAP_SECONDS = 2


@dataclass(frozen=True, slots=True, kw_only=True)
class Workplace:
    settings: Callable[[], Settings]
    store: Store
    recorder: Recorder
    line: EngineLine
    feed: Feed
    opted_out_users: set[str]
    # Takes the time up to which ended runs are in the store. The engine stops cutting when that is old.
    note_read: Callable[[float], None]

    def repeat(self, name: str, work: Callable[[], object], seconds: Callable[[], float]) -> None:
        PeriodicTask(name, work, seconds, self.line.send).start()

    def new_keeper(self, open_decision_ids: Iterable[str]) -> QueueKeeper:
        line = self.line
        return QueueKeeper(open_decision_ids, self.opted_out_users, self.recorder, line.tell, line.reconsider)


@dataclass(slots=True)
class QueuePace:
    """When to look at a queue, and how many re-fits a look may make."""

    look_wanted: threading.Event = field(default_factory=threading.Event)
    _next_refit: float | None = None

    def wait(self, refit_seconds: float, updates_per_second: float) -> int:
        self._next_refit = self._next_refit or time.monotonic() + refit_seconds
        time.sleep(min(_SHORTEST_QUEUE_GAP_SECONDS, refit_seconds))
        self.look_wanted.wait(max(0, min(refit_seconds, self._next_refit - time.monotonic())))
        self.look_wanted.clear()
        if time.monotonic() < self._next_refit:
            return 0
        self._next_refit = time.monotonic() + refit_seconds
        return math.ceil(updates_per_second * refit_seconds)
