"""Holds the engine. Every event passes through here, one at a time, and is journalled in that order."""

import gc
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import TypeVar

from jobfit.core.engine.engine import Engine
from jobfit.core.engine.snapshot import dump_engine, load_engine
from jobfit.core.engine.training import Retrain
from jobfit.core.events import Event, PauseChanged, Repeated, Submitted
from jobfit.core.records.decision import Decision, Reason
from jobfit.core.records.request import Request, Trait
from jobfit.daemon.bursts import Bursts, Numbers
from jobfit.daemon.children import Supervisor
from jobfit.daemon.journal import Configured, FedUpTo, decode, encode
from jobfit.daemon.messages import Choice, ChoicesRead, OptedOut, Paused, Record, Restore, Resumption
from jobfit.errors import JobfitError
from jobfit.schedulers.interface import scheduler_of
from jobfit.settings import Settings

# A worker that is this many messages behind is stuck.
_MAX_UNSENT = 20_000
_TURN_SECONDS = 0.0003

Item = TypeVar("Item")


def giving_way(items: Iterable[Item]) -> Iterator[Item]:
    """For a batch of work on the engine. Python's locks are not fair, so Fit gets in only during a sleep."""
    started = time.perf_counter()
    for item in items:
        if time.perf_counter() - started > _TURN_SECONDS:
            time.sleep(_TURN_SECONDS)
            started = time.perf_counter()
        yield item


class EngineHost:
    def __init__(self, settings: Settings, worker: Supervisor, retrain: Callable[[Retrain], None]) -> None:
        self.settings = settings
        self.scheduler = scheduler_of(settings)
        self.tag_field = self.scheduler.tag_field
        self.lock = threading.RLock()
        self.feeding = threading.Lock()  # A stop must not come between some runs and their cursor.
        self.engine: Engine | None = None  # None while it is learned or loaded, and on standby.
        self.choices = Choices(worker.send_now)
        self.bursts = Bursts()
        self.is_store_behind = False
        self._worker = worker
        self._retrain = retrain

    def restore(self, stored: Restore) -> Resumption:
        try:
            resumed = resume(stored.snapshot, stored.journal)
        except Exception as error:  # Whatever is wrong with stored state, learning afresh puts it right.
            return Resumption(error=str(error))
        with self.lock:
            self.engine = resumed.engine
            self.configure(self.settings)
            self.follow_pause()
            opened = resumed.engine.state.open
            partitions = {key: each.job.request.partition for key, each in opened.items()}
            return Resumption(resumed.cursor, partitions, resumed.engine.adopted_profiles)

    def drop(self) -> None:
        with self.feeding, self.lock:
            self.engine, self.is_store_behind = None, False

    def configure(self, settings: Settings) -> None:
        with self.lock:
            self.settings, self.scheduler = settings, scheduler_of(settings)
            self.tag_field = self.scheduler.tag_field
            if self.engine:
                self.engine.configure(settings)
                self._worker.send(Record(Configured(settings)))

    def can_record(self) -> bool:
        """No job may be changed unless that reaches the audit log."""
        return not self.is_store_behind and self._worker.backlog < _MAX_UNSENT

    def follow_pause(self, *, by_admin: bool = False) -> None:
        with self.lock:
            paused = self.choices.paused
            # Resuming clears the engine's own stops, which a mere restart must not do.
            if self.engine and (by_admin or self.engine.status().paused != paused):
                now = time.time()
                self.tell(PauseChanged(now, now, paused))

    def submit(self, decision_id: str, request: Request, warnings: tuple[Reason, ...]) -> Decision | None:
        now = time.time()
        event = Submitted(now, now, decision_id, self._with_choice(request))
        with self.lock:
            if decision := self._handle(event):
                decision.warnings = warnings + decision.warnings
                self._worker.send(Record(event, decision))
            return decision

    def offer_repeats(self, decision: Decision, script: bytes) -> int:
        """Within the hold of `lock` in which it was decided, so that no pause comes between."""
        assert self.engine
        return self.bursts.offer(decision, script, self.engine, self.settings)

    def repeat(self, decision_id: str, numbers: Numbers | None) -> Decision | None:
        """Records a job that got an earlier one's reply. None if it did not, or is recorded already."""
        with self.lock:
            taken = self.engine and self.bursts.take(decision_id, numbers)
            if not taken:
                return None
            first_id, decision = taken
            now = time.time()
            event = Repeated(now, now, decision_id, decision.request, first_id)
            self._handle(event)
            self._worker.send(Record(event, decision))
            return decision

    def tell(self, event: Event) -> Decision | None:
        """A re-fit's decision is stored by the worker, and only if it changes the job."""
        with self.lock:
            decision = self._handle(event)
            if self.engine:
                self._worker.send(Record(event))
            return decision

    def preview(self, request: Request) -> Decision | None:
        with self.lock:
            return self.engine.preview(self._with_choice(request), time.time()) if self.engine else None

    def _with_choice(self, request: Request) -> Request:
        if self.choices.has_opted_out(request.user):
            request.traits |= {Trait.OPTED_OUT}
        return request

    def _handle(self, event: Event) -> Decision | None:
        decision = None
        for action in self.engine.handle(event) if self.engine else ():
            if isinstance(action, Decision):
                decision = action
            else:
                self._retrain(action)
        return decision


@dataclass(slots=True)
class Resumed:
    engine: Engine
    settings: Settings
    cursor: int


def resume(snapshot: bytes, journal: list[str]) -> Resumed:
    # All that is made here lives long. Collecting among it would double the time, and later delay Fit calls.
    gc.disable()
    try:
        return _resume(snapshot, journal)
    finally:
        gc.freeze()
        gc.enable()


def _resume(snapshot: bytes, journal: list[str]) -> Resumed:
    """A journal starts with the settings and the cursor of its snapshot."""
    match [decode(line) for line in journal[:2]]:
        case [Configured(settings), FedUpTo(cursor)]:
            resumed = Resumed(load_engine(snapshot, settings), settings, cursor)
        case _:
            raise JobfitError("the journal has lost its start")
    for entry in map(decode, journal[2:]):
        if isinstance(entry, Configured):
            resumed.settings = entry.settings
            resumed.engine.configure(entry.settings)
        elif isinstance(entry, FedUpTo):
            resumed.cursor = entry.cursor
        else:
            resumed.engine.handle(entry)
    return resumed


def stored_form(resumed: Resumed) -> tuple[bytes, list[str]]:
    return dump_engine(resumed.engine), [
        encode(Configured(resumed.settings)),
        encode(FedUpTo(resumed.cursor)),
    ]


class Choices:
    """An admin's pause and users' opt-outs. Each is in force at once, and acknowledged once stored."""

    def __init__(self, send_now: Callable[[Choice], None]) -> None:
        self._send_now = send_now
        self._changed = threading.Condition()
        self._stored: ChoicesRead | None = None
        self._unstored_pause: bool | None = None
        self._unstored_users: dict[str, bool] = {}
        self._untold_users: set[str] = set()

    @property
    def paused(self) -> bool:
        with self._changed:
            if self._unstored_pause is not None:
                return self._unstored_pause
            return bool(self._stored and self._stored.paused)

    @property
    def is_pause_stored(self) -> bool:
        return self._unstored_pause is None

    @property
    def opted_out_users(self) -> int:
        return len(self._stored.opted_out_users) if self._stored else 0

    def has_opted_out(self, user: str) -> bool:
        with self._changed:
            return self._unstored_users.get(user, bool(self._stored and user in self._stored.opted_out_users))

    def set_paused(self, paused: bool) -> None:
        with self._changed:
            self._unstored_pause = paused
            self._send_now(Paused(paused))

    def set_opted_out(self, user: str, opted_out: bool) -> bool:
        """True if the user has yet to be told that this holds."""
        with self._changed:
            if self._stored is None or opted_out != self.has_opted_out(user):
                self._unstored_users[user] = opted_out
                self._untold_users.add(user)
                self._send_now(OptedOut(user, opted_out))
            return user in self._untold_users

    def wait_for_pause(self, timeout_seconds: float) -> None:
        with self._changed:
            self._changed.wait_for(lambda: self.is_pause_stored, timeout_seconds)

    def acknowledge(self, user: str, timeout_seconds: float) -> bool:
        """False if the user's choice was not stored in that time."""
        with self._changed:
            is_stored = self._changed.wait_for(lambda: user not in self._unstored_users, timeout_seconds)
            if is_stored:
                self._untold_users.discard(user)
            return is_stored

    def note_stored(self, stored: ChoicesRead) -> None:
        with self._changed:
            self._stored = stored
            if self._unstored_pause == stored.paused:
                self._unstored_pause = None
            self._unstored_users = {
                user: opted_out
                for user, opted_out in self._unstored_users.items()
                if opted_out != (user in stored.opted_out_users)
            }
            self._changed.notify_all()

    def send_again(self) -> None:
        """To a new worker."""
        with self._changed:
            if self._unstored_pause is not None:
                self._send_now(Paused(self._unstored_pause))
            for user, opted_out in self._unstored_users.items():
                self._send_now(OptedOut(user, opted_out))

    def forget_pause(self) -> None:
        """On standby, where the daemon that acts has the last word."""
        with self._changed:
            self._unstored_pause = None
