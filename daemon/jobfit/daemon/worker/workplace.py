"""What the tasks that follow a scheduler share, whichever scheduler it is."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from jobfit.daemon.tasks import PeriodicTask
from jobfit.daemon.worker.engine_line import EngineLine
from jobfit.daemon.worker.feed import Feed
from jobfit.daemon.worker.queue_keeper import QueueKeeper
from jobfit.daemon.worker.recorder import Recorder
from jobfit.settings import Settings
from jobfit.store.database import Store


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
        return QueueKeeper(
            open_decision_ids,
            self.opted_out_users,
            self.recorder,
            line.tell,
            line.reconsider,
        )
