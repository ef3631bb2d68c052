"""Holds the engine. Every event passes through here, one at a time, and is journalled in that order."""

import threading
import time
from collections.abc import Callable

from jobfit.core.engine.engine import Engine
from jobfit.core.engine.training import Retrain
from jobfit.core.events import Event, PauseChanged, Submitted
from jobfit.core.policy.opt_out import LASTING_WORDS
from jobfit.core.records.decision import Decision
from jobfit.core.records.request import Request, Trait
from jobfit.daemon.checkpoint import resume
from jobfit.daemon.journal import Configured
from jobfit.daemon.messages import OptedOut, Paused, Record, Restore, Resumption, ToChild
from jobfit.schedulers.interface import scheduler_of
from jobfit.settings import Settings


class EngineHost:
    def __init__(
        self, settings: Settings, send: Callable[[ToChild], None], retrain: Callable[[Retrain], None]
    ) -> None:
        self.settings = settings
        self.tag_field = scheduler_of(settings).tag_field
        self.lock = threading.RLock()
        self.engine: Engine | None = None  # None while it is learned or loaded, and on standby.
        self.opted_out_users: set[str] = set()
        self.paused = False
        # Outranks the store, which may have been full or down when the admin spoke.
        self.admin_paused: bool | None = None
        self._send = send
        self._retrain = retrain

    def restore(self, stored: Restore) -> Resumption:
        try:
            resumed = resume(stored.snapshot, stored.journal)
        except Exception as error:  # Whatever is wrong with stored state, learning afresh mends it.
            return Resumption(error=str(error))
        with self.lock:
            self.engine = resumed.engine
            self.opted_out_users = set(stored.opted_out_users)
            self.configure(self.settings)
            self.set_paused(stored.paused if self.admin_paused is None else self.admin_paused)
            opened = resumed.engine.state.ledger.open
            partitions = {key: each.request.partition for key, each in opened.items()}
            return Resumption(resumed.cursor, partitions, resumed.engine.adopted_profiles)

    def drop(self) -> None:
        with self.lock:
            self.engine = None

    def configure(self, settings: Settings) -> None:
        with self.lock:
            self.settings = settings
            self.tag_field = scheduler_of(settings).tag_field
            if self.engine:
                self.engine.configure(settings)
                self._send(Record(Configured(settings)))

    def set_paused(self, paused: bool, *, by_admin: bool = False) -> None:
        with self.lock:
            self.paused = paused
            if by_admin:
                self.admin_paused = paused
            self._send(Paused(paused))
            # Resuming clears the engine's own stops, which a mere restart must not do.
            if self.engine and (by_admin or self.engine.status().paused != paused):
                now = time.time()
                self.tell(PauseChanged(now, now, paused))

    def remember_choice(self, user: str, word: str) -> bool:
        """True if the word changes what is done to the user's later jobs."""
        opted_out = LASTING_WORDS.get(word)
        if opted_out is None:
            return False
        with self.lock:
            changed = opted_out != (user in self.opted_out_users)
            if changed:
                self.opted_out_users ^= {user}
                self._send(OptedOut(user, opted_out))
            return changed

    def submit(self, decision_id: str, request: Request) -> Decision | None:
        now = time.time()
        return self.tell(Submitted(now, now, decision_id, self._with_choice(request)))

    def preview(self, request: Request) -> Decision | None:
        with self.lock:
            return self.engine.preview(self._with_choice(request), time.time()) if self.engine else None

    def _with_choice(self, request: Request) -> Request:
        if request.user in self.opted_out_users:
            request.traits |= {Trait.OPTED_OUT}
        return request

    def tell(self, event: Event) -> Decision | None:
        decision = None
        with self.lock:
            if self.engine is None:
                return None
            for action in self.engine.handle(event):
                if isinstance(action, Decision):
                    decision = action
                else:
                    self._retrain(action)
            # A re-fit's decision is stored by the worker, and only if it changes the job.
            self._send(Record(event, decision if isinstance(event, Submitted) else None))
        return decision
