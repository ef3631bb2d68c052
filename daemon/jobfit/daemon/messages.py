"""What the daemon and its children say to each other."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from jobfit.core.events import Event, Measured, Waiting
from jobfit.core.records.decision import Decision
from jobfit.core.records.profile import ProfileSet
from jobfit.daemon.journal import Entry
from jobfit.metrics import Metric
from jobfit.schedulers.tasks import BATCH, Arrival, NodesRead
from jobfit.settings import Settings

Item = TypeVar("Item")

_PAUSE_BETWEEN_BATCHES_SECONDS = 0.01


def paced_batches(items: Sequence[Item]) -> Iterator[list[Item]]:
    """With a pause after each, in which the daemon answers Fit."""
    for start in range(0, len(items), BATCH):
        yield list(items[start : start + BATCH])
        time.sleep(_PAUSE_BETWEEN_BATCHES_SECONDS)


# From the daemon.


@dataclass(slots=True)
class Record:
    entry: Entry
    decision: Decision | None = None


@dataclass(frozen=True, slots=True)
class Resumption:
    """The answer to Restore."""

    cursor: int = 0
    open_decisions: dict[str, str | None] = field(default_factory=dict)  # Each one's partition, by id.
    profiles: ProfileSet | None = None  # Those that the engine classifies into.
    error: str | None = None


@dataclass(frozen=True, slots=True)
class Decided:
    """The answer to Arrived and to Reconsider. What the engine does not know or cannot decide is left out."""

    ticket: int
    decisions: list[Decision] | None  # None for Reconsider while paused.


@dataclass(frozen=True, slots=True)
class Paused:
    paused: bool


@dataclass(frozen=True, slots=True)
class OptedOut:
    user: str
    opted_out: bool


Choice = Paused | OptedOut


class Stop:
    pass


ToChild = Settings | Record | Resumption | Decided | Choice | Stop

# From the worker, and some from features' processes.


@dataclass(frozen=True, slots=True)
class Restore:
    snapshot: bytes
    journal: list[str]


@dataclass(frozen=True, slots=True)
class ChoicesRead:
    """What the store holds. It comes before Restore, after each choice, and when another has changed it."""

    paused: bool
    opted_out_users: frozenset[str]


@dataclass(frozen=True, slots=True)
class NamesChecked:
    faults: list[str]


@dataclass(frozen=True, slots=True)
class Backlog:
    is_full: bool  # So many records wait for the store that nothing more may be decided.


@dataclass(frozen=True, slots=True)
class Happened:
    events: list[Event]
    cursor: int | None = None


@dataclass(frozen=True, slots=True)
class Reconsider:
    ticket: int
    jobs: list[Waiting | Measured]


@dataclass(frozen=True, slots=True)
class Arrived:
    ticket: int
    arrivals: list[Arrival]
    deadline: float  # After it, nobody waits for the answer.


@dataclass(frozen=True, slots=True)
class TaskReport:
    name: str
    time: float
    duration_seconds: float
    error: str | None


@dataclass(frozen=True, slots=True)
class Audited:
    actions: list[str]


@dataclass(frozen=True, slots=True)
class Opened:
    standby: bool  # Another daemon holds the store's lease.


@dataclass(frozen=True, slots=True)
class Unusable:
    """The store cannot be opened."""

    error: str


@dataclass(frozen=True, slots=True)
class Published:
    metrics: Sequence[Metric]


FromChild = (
    Restore
    | ChoicesRead
    | NamesChecked
    | Backlog
    | Happened
    | Reconsider
    | Arrived
    | TaskReport
    | Audited
    | Opened
    | Unusable
    | Published
    | NodesRead
)
