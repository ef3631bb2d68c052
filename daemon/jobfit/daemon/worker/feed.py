"""Tells the engine of ended runs. They all come through the store, whether imported or read live."""

import math
import time
from collections.abc import Callable

from jobfit.core.events import AccountingRead, Ended, Event, Evicted
from jobfit.core.records.change import Action, Change
from jobfit.core.records.run import Run
from jobfit.core.tag import TagState, find_tag
from jobfit.daemon.worker.recorder import Recorder
from jobfit.schedulers.tasks import BATCH
from jobfit.store.database import Store
from jobfit.store.decisions import Claim, recover_tags
from jobfit.store.runs import RunFilter, ended_since, find_runs
from jobfit.units import DAY

# Past this, learning afresh in another process is quicker than telling the daemon run by run.
_MAX_BACKLOG = 20_000


class Feed:
    def __init__(
        self,
        store: Store,
        cluster: str,
        cursor: int,
        recorder: Recorder,
        tell: Callable[[list[Event], int | None], None],
    ) -> None:
        self.told_up_to = 0.0
        self._store = store
        self._cluster = cluster
        self._cursor = cursor
        self._recorder = recorder
        self._tell = tell
        self._awaited_since: float | None = None

    def expect(self, job_id: str) -> None:
        """sacct can answer while the controller's records are stuck, which only the queue gives away."""
        if self._awaited_since is None:
            cursor, runs = self._cursor, find_runs(self._store, RunFilter(job_ids=(job_id,)))
            if not any(run.has_ended for run in runs) and cursor == self._cursor:
                self._awaited_since = time.time()

    def catch_up(self, accounting_read_up_to: float) -> bool:
        """False if the backlog is too long to tell."""
        for _ in range(_MAX_BACKLOG // BATCH):
            runs, cursor = ended_since(self._store, self._cluster or None, self._cursor, BATCH)
            now = time.time()
            if runs:
                self._awaited_since = None
                recover_tags(self._store, [self._cluster], runs)
                self._tell([event for run in runs for event in self._events_of(run, now)], cursor)
            self._cursor = cursor
            if len(runs) < BATCH:
                accounting_read_up_to = min(accounting_read_up_to, self._awaited_since or math.inf)
                if accounting_read_up_to != self.told_up_to:
                    self._tell([AccountingRead(accounting_read_up_to, now)], None)
                    self.told_up_to = accounting_read_up_to
                return True
        return False

    def _events_of(self, run: Run, now: float) -> list[Event]:
        if run.is_rehearsal:
            return []
        events: list[Event] = [Ended(run.end_time or now, now, run)]
        tag = find_tag(run.tag)
        if tag is None:
            return events
        # An old run comes from an import, and its tag is not this daemon's to audit.
        own_tag = tag if (run.end_time or now) > now - DAY else None
        self._recorder.add_claim(
            Claim(tag.decision_id, run.array_job_id or run.job_id, run.user or "", own_tag)
        )
        if tag.state in (TagState.EVICTED, TagState.RESCUED):
            events.insert(0, Evicted(run.end_time or now, now, tag.decision_id, run.job_id))
            self._recorder.add_change(
                Change(
                    time=now,
                    action=Action.EVICT,
                    job_id=run.job_id,
                    decision_id=tag.decision_id,
                    user=run.user or "",
                    tag_after=run.tag,
                )
            )
        return events
