"""What the daemon hands to the tasks that run in its worker process: a scheduler's, and a feature's."""

import math
import threading
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Protocol

from jobfit.core.events import Event
from jobfit.core.records.change import Change
from jobfit.core.records.decision import Decision
from jobfit.core.records.profile import ProfileSet
from jobfit.core.records.request import Request
from jobfit.core.records.site import Site
from jobfit.metrics import Metric
from jobfit.schedulers.interface import Queue
from jobfit.settings import Settings

if TYPE_CHECKING:  # The process that answers Fit does not load SQLAlchemy.
    from jobfit.store.database import Store

# The daemon takes a batch in one go, so it is small enough not to delay a Fit call.
BATCH = 20
# However often a look is wanted, the scheduler is asked no more often than this.
_MIN_QUEUE_GAP_SECONDS = 2


@dataclass(frozen=True, slots=True)
class Arrival:
    """A submission that a task found in a queue, where no hook calls the daemon."""

    decision_id: str
    request: Request
    user_word: str = ""


@dataclass(frozen=True, slots=True, kw_only=True)
class NodesRead:
    """What the agents last said through their nodes."""

    agents: Mapping[str, int]  # Nodes, by whether their agent is live, dead, faulty or none.
    closed_nodes: int
    overdraft_bytes: int
    waiting_jobs: int  # For memory.


class Refitter(Protocol):
    """Follows one queue: notes claims, starts and evictions, and re-fits the jobs that wait."""

    completed_job_id: str | None  # One that accounting must come to show.
    is_behind: bool  # The last look ran out before every job had what it was owed.

    def look(self, queue: Queue, site: Site | None, told_up_to: float, max_refits: int, /) -> None: ...


class TaskContext(Protocol):
    """Any thread may use it."""

    store: "Store"
    # As the engine was loaded: the partition of each decision whose job has not ended, by its id.
    open_decisions: Mapping[str, str | None]
    profiles: ProfileSet | None  # Likewise: the site's own profiles.

    def settings(self) -> Settings:
        """As of the last reload."""

    def repeat(self, name: str, work: Callable[[], object], seconds: Callable[[], float]) -> None:
        """Runs `work` in a thread of its own. Its errors show in `jobfit status` and the metrics."""

    def tell(self, events: Sequence[Event]) -> None:
        """Gives events to the engine."""

    def decide(self, arrivals: list[Arrival]) -> list[Decision]:
        """At most a BATCH. One that could not be decided is left out."""

    def new_refitter(self, open_decision_ids: Iterable[str]) -> Refitter: ...

    def claim(self, decision_id: str, job_id: str, user: str) -> None:
        """Stores which job got a decision."""

    def audit(self, change: Change) -> None: ...

    def can_audit(self) -> bool:
        """False while the store is so far behind that no job may be changed, except to restore it."""

    def note_read(self, up_to: float) -> None:
        """Ended runs are in the store up to this time. The engine stops booking when that is old."""

    def told_up_to(self) -> float:
        """The time up to which the engine has been told of ended runs."""

    def expect_run(self, job_id: str) -> None:
        """This job has ended, so accounting is stale until it shows."""

    def publish(self, *metrics: Metric) -> None:
        """Each stands until one of its name replaces it."""

    def report_nodes(self, nodes: NodesRead) -> None: ...


@dataclass(slots=True)
class QueuePace:
    """When to look at a queue, and how many re-fits a look may make."""

    look_wanted: threading.Event = field(default_factory=threading.Event)
    _next_refit: float | None = None

    def wait(self, refit_seconds: float, updates_per_second: float) -> int:
        """Until the next look. Gives the re-fits that it may make: none, where it was asked for early."""
        self._next_refit = self._next_refit or time.monotonic() + refit_seconds
        time.sleep(min(_MIN_QUEUE_GAP_SECONDS, refit_seconds))
        self.look_wanted.wait(max(0, min(refit_seconds, self._next_refit - time.monotonic())))
        self.look_wanted.clear()
        if time.monotonic() < self._next_refit:
            return 0
        self._next_refit = time.monotonic() + refit_seconds
        return math.ceil(updates_per_second * refit_seconds)
