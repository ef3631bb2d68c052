"""Writes what the daemon sends to the store, in batches, and keeps it while the store is unwell."""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TypeVar

from jobfit.core.records.change import Change
from jobfit.core.records.decision import Decision
from jobfit.daemon import journal
from jobfit.store import audit, decisions
from jobfit.store.choices import Choice, set_choices
from jobfit.store.database import Store
from jobfit.store.decisions import Claim
from jobfit.store.journal import append_to_journal

Item = TypeVar("Item")

# Some hours of a busy cluster, and some tens of MB. Past this, new records are dropped.
_CAPACITY = 30_000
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
    def __init__(self, store: Store, cluster: str, on_audited: Callable[[list[Change]], None]) -> None:
        self._store = store
        self._cluster = cluster
        self._on_audited = on_audited
        self._unwritten = _Unwritten()
        self._writing = threading.Lock()

    def add_entry(self, entry: journal.Entry) -> None:
        if len(self._unwritten.journal) < _CAPACITY:
            self._unwritten.journal.append(journal.encode(entry))

    def add_decision(self, decision: Decision) -> None:
        if len(self._unwritten.decisions) < _CAPACITY:
            self._unwritten.decisions.append(decision)

    def add_claim(self, claim: Claim) -> None:
        if len(self._unwritten.claims) < _CAPACITY:
            self._unwritten.claims.append((time.monotonic(), claim))

    def add_change(self, change: Change) -> None:
        if len(self._unwritten.changes) < _CAPACITY:
            self._unwritten.changes.append(change)

    def set_choice(self, choice: Choice, is_made: bool) -> None:
        self._unwritten.choices.append((choice, is_made))

    @property
    def is_full(self) -> bool:
        return max(len(self._unwritten.changes), len(self._unwritten.decisions)) >= _CAPACITY

    def write(self, is_last: bool) -> None:
        store, cluster, unwritten = self._store, self._cluster, self._unwritten
        with self._writing:
            due = time.monotonic() - (0 if is_last else _CLAIM_DELAY_SECONDS)
            claims = [claim for seen, claim in unwritten.claims if seen <= due]
            _drain(unwritten.choices, lambda batch: set_choices(store, cluster, batch))
            _drain(unwritten.journal, lambda lines: append_to_journal(store, cluster, lines))
            _drain(unwritten.decisions, lambda batch: decisions.add_decisions(store, cluster, batch))
            if claims:
                self._on_audited(decisions.claim_decisions(store, cluster, claims))
                del unwritten.claims[: len(claims)]
            _drain(unwritten.changes, self._write_changes)

    def _write_changes(self, batch: list[Change]) -> None:
        changes = [decisions.corrected_action(self._store, change) for change in batch]
        self._on_audited(audit.record_changes(self._store, self._cluster, changes))


def _drain(pending: list[Item], write: Callable[[list[Item]], None]) -> None:
    """Other threads append meanwhile, and a failed write leaves everything in place."""
    if batch := pending[:]:
        write(batch)
        del pending[: len(batch)]
