"""What the daemon and its worker say to each other."""

from dataclasses import dataclass, field

from jobfit.events import Event, Waiting
from jobfit.records.decision import Decision
from jobfit.records.profile import ProfileSet
from jobfit.records.request import Request
from jobfit.server.journal import Entry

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


class LookAtQueue:
    pass


class Stop:
    pass


ToWorker = Record | Resumption | Decided | Paused | OptedOut | LookAtQueue | Stop

# From the worker.


@dataclass(frozen=True, slots=True)
class Restore:
    snapshot: bytes
    journal: list[str]
    paused: bool
    opted_out_users: frozenset[str]


@dataclass(frozen=True, slots=True)
class Happened:
    events: list[Event]
    cursor: int | None = None


@dataclass(frozen=True, slots=True)
class Reconsider:
    ticket: int
    jobs: list[Waiting]


@dataclass(frozen=True, slots=True)
class Arrival:
    """A submission that the worker found in a queue, where no hook calls the daemon."""

    decision_id: str
    request: Request
    user_word: str = ""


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


FromWorker = Restore | Happened | Reconsider | Arrived | TaskReport | Audited | Opened | Unusable
