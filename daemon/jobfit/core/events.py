"""What the engine is told.

`time` is when a thing happened and `learned` is when we heard of it. The engine's clock is the latest
`learned`. Every event is plain data, so that a journal of them rebuilds the engine.
"""

from dataclasses import dataclass

from jobfit.core.records.profile import ProfileSet
from jobfit.core.records.request import Memory, Request, Trait
from jobfit.core.records.run import Run
from jobfit.core.records.site import Site


@dataclass(slots=True)
class _Timed:
    time: float
    learned: float


@dataclass(slots=True)
class Submitted(_Timed):
    """Answered with a decision, which expires unless a job claims it."""

    decision_id: str
    request: Request


@dataclass(slots=True)
class Repeated(_Timed):
    """A job was submitted and given the decision of a like job just before it. It needs no answer."""

    decision_id: str
    request: Request
    first_decision_id: str


@dataclass(slots=True)
class Claimed(_Timed):
    """A job in the queue carries this decision's tag."""

    decision_id: str
    job_id: str


@dataclass(slots=True)
class Waiting(_Timed):
    """The job still waits, and may be re-fitted: answered with a fresh decision."""

    decision_id: str
    waiting_tasks: int = 1
    new_traits: frozenset[Trait] = frozenset()


@dataclass(slots=True)
class Started(_Timed):
    """The job runs, or the last task of the array does."""

    decision_id: str
    held: Memory | None


@dataclass(slots=True)
class Measured(_Timed):
    """A job or task has run for long, and may be rebooked: answered with a decision. May be told again."""

    decision_id: str
    job_id: str
    held: Memory
    booked_bytes: int  # What that comes to on each of its nodes.
    age_seconds: int
    peak_bytes: int  # On its heaviest node, without page cache.
    earlier_peak_bytes: int  # At half that age.
    # As the queue shows them now.
    account: str | None = None
    qos: str | None = None
    partition: str | None = None
    time_limit_seconds: int | None = None
    new_traits: frozenset[Trait] = frozenset()


@dataclass(slots=True)
class Ended(_Timed):
    """Told once a run. Its tag, if any, names the decision and holds the user's own request."""

    run: Run


@dataclass(slots=True)
class Evicted(_Timed):
    """A job or task over its booking was ended in a shortage. May be told twice, or after its end."""

    decision_id: str
    job_id: str


@dataclass(slots=True)
class ModulesLoaded(_Timed):
    """Modules were loaded inside a run. May be told in parts, and shortly after the run's end."""

    user: str  # Who loaded them. They count only for a run of this user's.
    raw_job_id: str
    modules: tuple[str, ...]


@dataclass(slots=True)
class Released(_Timed):
    """Nothing more is to come of this decision: its jobs left the queue, and accounting was read since."""

    decision_id: str


@dataclass(slots=True)
class AccountingRead(_Timed):
    """Every run that ended up to `time` has been told. When these stop, so does booking."""


@dataclass(slots=True)
class SiteChanged(_Timed):
    site: Site


@dataclass(slots=True)
class ProfilesAdopted(_Timed):
    """Jobs are classified into this set from now on. None goes back to the built-in profiles."""

    profiles: ProfileSet | None
    # What the history teaches about them, as JSON. Without it, they are learned from the runs to come.
    state: str | None = None


@dataclass(slots=True)
class PauseChanged(_Timed):
    """An admin paused or resumed jobfit. Resuming also clears a pause that evictions caused."""

    paused: bool


@dataclass(slots=True)
class Trained(_Timed):
    """The answer to a Retrain action: the models to use from now on, as data. None keeps the old ones."""

    models: str | None


@dataclass(slots=True)
class Tick(_Timed):
    """Time has passed, so decisions that no job claimed may expire."""


Event = (
    Submitted
    | Repeated
    | Claimed
    | Waiting
    | Started
    | Measured
    | Ended
    | Evicted
    | ModulesLoaded
    | Released
    | AccountingRead
    | SiteChanged
    | ProfilesAdopted
    | PauseChanged
    | Trained
    | Tick
)
