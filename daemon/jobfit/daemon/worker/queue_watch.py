"""Turns successive looks at the queue into events, and finds the jobs that need something done."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from jobfit.core.events import Claimed, Event, Evicted, Released, Started
from jobfit.core.records.queue import QueuedJob
from jobfit.core.records.run import State
from jobfit.core.tag import REHEARSAL_ID, Tag, TagState, find_wait_seconds

TaggedJob = tuple[QueuedJob, Tag]


@dataclass(slots=True)
class Findings:
    events: list[Event] = field(default_factory=list)
    claimed: list[TaggedJob] = field(default_factory=list)
    evicted: list[TaggedJob] = field(default_factory=list)
    waited: list[TaggedJob] = field(default_factory=list)  # For memory, and longer than at the last look.
    waiting: dict[str, list[TaggedJob]] = field(default_factory=dict)  # By decision id.
    completed_job_id: str | None = None  # Of the last that is listed.


class QueueWatch:
    def __init__(self, open_decision_ids: Iterable[str] = ()) -> None:
        self._open = set(open_decision_ids)
        self._claimed: set[str] = set()
        self._started: set[str] = set()
        # By decision and job.
        self._lost_runs: set[tuple[str, str]] = set()
        self._wait_seconds: dict[tuple[str, str], int] = {}
        self._gone_since: dict[str, float] = {}

    def look(self, jobs: list[QueuedJob], now: float, told_up_to: float) -> Findings:
        """`told_up_to` is the time up to which the engine has been told of ended runs."""
        by_decision: defaultdict[str, list[TaggedJob]] = defaultdict(list)
        for job in jobs:
            if job.tag and job.tag.decision_id != REHEARSAL_ID:
                by_decision[job.tag.decision_id].append((job, job.tag))
        findings = Findings()
        for decision_id, records in by_decision.items():
            self._follow(decision_id, records, now, findings)
        tagged = [record for records in by_decision.values() for record in records]
        self._find_lost_runs(tagged, now, findings)
        self._find_waits(tagged, findings)
        for job, _ in tagged:
            if job.state is State.COMPLETED:
                findings.completed_job_id = job.job_id
        self._open.update(by_decision)
        self._gone_since = {gone: self._gone_since.get(gone, now) for gone in self._open - by_decision.keys()}
        for decision_id, since in self._gone_since.items():
            if since < told_up_to:
                findings.events.append(Released(since, now, decision_id))
                for known in (self._open, self._claimed, self._started):
                    known.discard(decision_id)
        return findings

    def _find_lost_runs(self, tagged: list[TaggedJob], now: float, findings: Findings) -> None:
        lost = {
            (tag.decision_id, job.job_id): (job, tag)
            for job, tag in tagged
            if tag.state in (TagState.EVICTED, TagState.RESCUED)
        }
        for key, record in lost.items():
            if key not in self._lost_runs:
                findings.evicted.append(record)
                findings.events.append(Evicted(now, now, *key))
        self._lost_runs = set(lost)

    def _find_waits(self, tagged: list[TaggedJob], findings: Findings) -> None:
        earlier, self._wait_seconds = self._wait_seconds, {}
        for job, tag in tagged:
            if seconds := find_wait_seconds(job.tag_field):
                key = tag.decision_id, job.job_id
                self._wait_seconds[key] = seconds
                if seconds != earlier.get(key):
                    findings.waited.append((job, tag))

    def _follow(self, decision_id: str, records: list[TaggedJob], now: float, findings: Findings) -> None:
        first, _ = records[0]
        if decision_id not in self._claimed:
            self._claimed.add(decision_id)
            findings.claimed.append(records[0])
            findings.events.append(Claimed(now, now, decision_id, first.array_job_id or first.job_id))
        pending = [(job, tag) for job, tag in records if job.state is State.PENDING]
        if open_to_change := [(job, tag) for job, tag in pending if tag.is_cut or not tag.is_final]:
            findings.waiting[decision_id] = open_to_change
        running = [job for job, _ in records if job.state is State.RUNNING]
        if running and not pending and decision_id not in self._started:
            self._started.add(decision_id)
            findings.events.append(Started(now, now, decision_id, running[-1].memory))
