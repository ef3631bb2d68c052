"""Writes what the daemon sends to the store, in batches, and keeps it while the store is unwell."""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TypeVar

from jobfit.core.records.change import Change
from jobfit.core.records.decision import Decision
from jobfit.daemon import journal, messages
from jobfit.store import audit, decisions
from jobfit.store.choices import OPTED_OUT, PAUSED, Choice, read_choices, set_choices
from jobfit.store.database import Store
from jobfit.store.decisions import Claim
from jobfit.store.journal import append_to_journal

Item = TypeVar("Item")

# Some hours of a busy cluster, and some tens of MB. Nothing is dropped: past this, nothing more is decided.
CAPACITY = 30_000
# A job can show in the queue before its decision has come from the daemon, so a claim waits this long.
_CLAIM_DELAY_SECONDS = 2


@dataclass(slots=True)
class _Unwritten:
    journal: list[str] = field(default_factory=list)
    decisions: list[Decision] = field(default_factory=list)
    claims: list[tuple[float, Claim]] = field(default_factory=list)
    changes: list[Change] = field(default_factory=list)
    choices: list[tuple[Choice, bool]] = field(default_factory=list)


class Recorder:
    def __init__(self, store: Store, cluster: str, send: Callable[[messages.FromChild], None]) -> None:
        self.opted_out_users: set[str] = set()  # Stored or not.
        self._store = store
        self._cluster = cluster
        self._send = send
        self._unwritten = _Unwritten()
        self._writing = threading.RLock()
        self._choices_read: messages.ChoicesRead | None = None
        self._was_full = False
        self._noting_backlog = threading.Lock()

    @property
    def backlog(self) -> int:
        unwritten = self._unwritten
        return max(
            len(unwritten.journal), len(unwritten.decisions), len(unwritten.claims), len(unwritten.changes)
        )

    @property
    def is_full(self) -> bool:
        return self.backlog >= CAPACITY

    def add_entry(self, entry: journal.Entry) -> None:
        self._unwritten.journal.append(journal.encode(entry))
        self._note_backlog()

    def add_decision(self, decision: Decision) -> None:
        self._unwritten.decisions.append(decision)

    def add_claim(self, claim: Claim) -> None:
        self._unwritten.claims.append((time.monotonic(), claim))

    def add_change(self, change: Change) -> None:
        self._unwritten.changes.append(change)

    def add_choice(self, choice: messages.Choice) -> None:
        if isinstance(choice, messages.Paused):
            self._unwritten.choices.append((PAUSED, choice.paused))
        else:
            self._unwritten.choices.append((Choice(OPTED_OUT, choice.user), choice.opted_out))
            (self.opted_out_users.add if choice.opted_out else self.opted_out_users.discard)(choice.user)

    def write(self, is_last: bool) -> None:
        store, cluster, unwritten = self._store, self._cluster, self._unwritten
        with self._writing:
            due = time.monotonic() - (0 if is_last else _CLAIM_DELAY_SECONDS)
            claims = [claim for seen, claim in unwritten.claims if seen <= due]
            self.write_choices()
            _drain(unwritten.decisions, lambda batch: decisions.add_decisions(store, cluster, batch))
            if claims:
                self._note_audited(decisions.claim_decisions(store, cluster, claims))
                del unwritten.claims[: len(claims)]
            _drain(unwritten.changes, self._write_changes)
            _drain(unwritten.journal, lambda lines: append_to_journal(store, cluster, lines))
        self._note_backlog()

    def write_choices(self) -> None:
        with self._writing:
            has_news = bool(self._unwritten.choices)
            _drain(self._unwritten.choices, lambda batch: set_choices(self._store, self._cluster, batch))
            if has_news:
                self._choices_read = None  # Someone waits to hear of them, even if they changed nothing.
            self.read_choices()

    def read_choices(self) -> None:
        """Tells the daemon what has changed. `jobfit pause` writes here itself when no daemon answers."""
        with self._writing:
            stored = read_choices(self._store, self._cluster)
            users = frozenset(choice.user for choice in stored if choice.name == OPTED_OUT)
            if (read := messages.ChoicesRead(PAUSED in stored, users)) != self._choices_read:
                self._choices_read = read
                self.opted_out_users |= users - {choice.user for choice, _ in self._unwritten.choices}
                self._send(read)

    def _note_backlog(self) -> None:
        with self._noting_backlog:
            if self.is_full != self._was_full:
                self._was_full = not self._was_full
                self._send(messages.Backlog(self._was_full))

    def _note_audited(self, changes: list[Change]) -> None:
        if changes:
            self._send(messages.Audited([change.action for change in changes]))

    def _write_changes(self, batch: list[Change]) -> None:
        changes = [decisions.corrected_action(self._store, change) for change in batch]
        self._note_audited(audit.record_changes(self._store, self._cluster, changes))


def _drain(pending: list[Item], write: Callable[[list[Item]], None]) -> None:
    """Other threads append meanwhile, and a failed write leaves everything in place."""
    if batch := pending[:]:
        write(batch)
        del pending[: len(batch)]
