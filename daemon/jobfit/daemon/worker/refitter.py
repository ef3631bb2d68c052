"""Follows a queue. Each look tells the engine what has happened, and re-fits the jobs that wait."""

import logging
import time
from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Sequence
from dataclasses import dataclass, field

from jobfit.core.events import Claimed, Event, Evicted, Measured, Released, Started, Waiting
from jobfit.core.policy.modes import configured_mode
from jobfit.core.policy.refit import Plan, plan_pause, plan_refit, plan_taking_back
from jobfit.core.records.change import Action, Change, show_wait
from jobfit.core.records.decision import Decision, Mode
from jobfit.core.records.queue import QueuedJob
from jobfit.core.records.request import Trait
from jobfit.core.records.run import State
from jobfit.core.records.site import Site
from jobfit.core.tag import REHEARSAL_ID, Tag, TagState, find_wait_seconds
from jobfit.daemon.worker.rebooker import Rebooker
from jobfit.daemon.worker.recorder import Recorder
from jobfit.schedulers.interface import Queue
from jobfit.settings.policy import PolicySettings
from jobfit.store.decisions import Claim

TaggedJob = tuple[QueuedJob, Tag]

# The newest first. After a restart, a long queue would fill the recorder, and so stop all decisions.
_MAX_CLAIMS_PER_LOOK = 15_000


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
        unclaimed = [decision_id for decision_id in by_decision if decision_id not in self._claimed]
        for decision_id in unclaimed[-_MAX_CLAIMS_PER_LOOK:]:
            self._claim(decision_id, by_decision[decision_id][0], now, findings)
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

    def _claim(self, decision_id: str, record: TaggedJob, now: float, findings: Findings) -> None:
        job, _ = record
        self._claimed.add(decision_id)
        findings.claimed.append(record)
        findings.events.append(Claimed(now, now, decision_id, job.array_job_id or job.job_id))

    def _follow(self, decision_id: str, records: list[TaggedJob], now: float, findings: Findings) -> None:
        pending = [(job, tag) for job, tag in records if job.state is State.PENDING]
        if open_to_change := [(job, tag) for job, tag in pending if tag.is_cut or not tag.is_final]:
            findings.waiting[decision_id] = open_to_change
        running = [job for job, _ in records if job.state is State.RUNNING]
        if running and not pending and decision_id in self._claimed and decision_id not in self._started:
            self._started.add(decision_id)
            findings.events.append(Started(now, now, decision_id, running[-1].memory))


log = logging.getLogger(__name__)

# Someone may change a job after we have looked at it, so an old look is not acted on.
_LOOK_LASTS_SECONDS = 15
_UPDATES_PER_BATCH = 25
# Each round asks about the head of the queue, and about as many others in turn.
_JOBS_PER_GROUP = 500


class QueueRefitter:
    def __init__(
        self,
        open_decision_ids: Iterable[str],
        policy: Callable[[], PolicySettings],
        recorder: Recorder,
        tell: Callable[[list[Event]], None],
        reconsider: Callable[[Sequence[Waiting | Measured]], list[Decision] | None],
    ) -> None:
        self.completed_job_id: str | None = None  # One that accounting must come to show.
        self.is_behind = False  # The last look ran out before every job had what it was owed.
        self._watch = QueueWatch(open_decision_ids)
        self._policy = policy
        self._recorder = recorder
        self._tell = tell
        self._reconsider = reconsider
        self._rebooker = Rebooker(recorder, reconsider)
        self._last_asked: dict[str, float] = {}
        # Updates since the last look that were refused, with why, or got no answer. By job id.
        self._unconfirmed: dict[str, tuple[Plan, str | None]] = {}

    def look(self, queue: Queue, site: Site | None, told_up_to: float, max_refits: int) -> None:
        jobs = queue.queue()
        expires = time.monotonic() + _LOOK_LASTS_SECONDS
        findings = self._watch.look(jobs, time.time(), told_up_to)
        self.completed_job_id = findings.completed_job_id
        self._settle_unconfirmed(jobs)
        try:
            owed = self._plans_to_take_back(findings, site)
            made = self._carry_out(owed, queue, expires)
            self.is_behind = made > 0 and time.monotonic() > expires
        finally:  # The watch tells each of these only once.
            self._tell(findings.events)
            for job, tag in findings.claimed:
                self._recorder.add_claim(
                    Claim(tag.decision_id, job.array_job_id or job.job_id, job.user, tag)
                )
            for job, tag in findings.waited:
                self._audit(Action.MEMORY_WAIT, job, None, tag, show_wait(find_wait_seconds(job.tag_field)))
            for job, tag in findings.evicted:
                self._audit(Action.EVICT, job, None, tag)
        if max_refits and not self._recorder.is_full:
            refits = sorted(self._plans_to_refit(findings.waiting, site), key=lambda plan: not plan.is_safer)
            self._carry_out(refits[:max_refits], queue, expires)
        self._rebooker.look(jobs, queue, 0 if self._recorder.is_full else max_refits)

    def _plans_to_take_back(self, findings: Findings, site: Site | None) -> list[Plan]:
        """Takes those jobs out of `findings.waiting`."""
        plans = []
        for decision_id, records in list(findings.waiting.items()):
            staying = []
            for job, tag in records:
                if plan := plan_taking_back(
                    job, tag, self._recorder.opted_out_users, site, self._mode_of(job)
                ):
                    plans.append(plan)
                else:
                    staying.append((job, tag))
            findings.waiting[decision_id] = staying
            if not staying:
                del findings.waiting[decision_id]
        return sorted(plans, key=lambda plan: -plan.update.job.priority)

    def _plans_to_refit(self, waiting: dict[str, list[TaggedJob]], site: Site | None) -> list[Plan]:
        now = time.time()
        chosen = whose_turn(waiting, self._last_asked)
        self._last_asked = {key: asked for key, asked in self._last_asked.items() if key in waiting}
        self._last_asked.update(dict.fromkeys(chosen, time.monotonic()))
        opted_out_users = self._recorder.opted_out_users
        questions = [as_waiting(waiting[decision_id], opted_out_users, now) for decision_id in chosen]
        decisions = self._reconsider(questions)
        records = [record for decision_id in chosen for record in waiting[decision_id]]
        if decisions is None:
            plans = [plan_pause(job, tag) for job, tag in records]
        else:
            decided = {decision.decision_id: decision for decision in decisions}
            plans = [
                plan_refit(job, tag, decided.get(tag.decision_id), site, self._mode_of(job))
                for job, tag in records
            ]
        return [plan for plan in plans if plan]

    def _mode_of(self, job: QueuedJob) -> Mode:
        return configured_mode(job, self._policy())

    def _carry_out(self, plans: list[Plan], queue: Queue, expires: float) -> int:
        """Gives the number of changes made."""
        made = 0
        for start in range(0, len(plans), _UPDATES_PER_BATCH):
            if time.monotonic() > expires:
                break
            batch = plans[start : start + _UPDATES_PER_BATCH]
            self._unconfirmed |= {plan.update.job.job_id: (plan, None) for plan in batch}
            for plan, refusal in zip(batch, queue.update([plan.update for plan in batch]), strict=True):
                if refusal:
                    self._unconfirmed[plan.update.job.job_id] = plan, refusal
                else:
                    del self._unconfirmed[plan.update.job.job_id]
                    self._record(plan)
                    made += 1
        return made

    def _settle_unconfirmed(self, jobs: list[QueuedJob]) -> None:
        """An update whose call failed may have been made. One that came after its job's start is no fault."""
        unconfirmed, self._unconfirmed = self._unconfirmed, {}
        for job in jobs:
            plan, refusal = unconfirmed.get(job.job_id, (None, None))
            if plan and job.tag == plan.update.tag:
                self._record(plan)
            elif refusal and job.state is State.PENDING:
                log.info("job %s was left as it is: %s", job.job_id, refusal)

    def _record(self, plan: Plan) -> None:
        update = plan.update
        self._audit(plan.action, update.job, update.job.tag, update.tag, plan.detail)
        if update.decision:
            self._recorder.add_decision(update.decision)

    def _audit(
        self, action: Action, job: QueuedJob, before: Tag | None, after: Tag, detail: str = ""
    ) -> None:
        self._recorder.add_change(
            Change(
                time=time.time(),
                action=action,
                job_id=job.job_id,
                decision_id=after.decision_id,
                user=job.user,
                tag_before=str(before) if before else None,
                tag_after=str(after),
                detail=detail,
            )
        )


def as_waiting(records: list[TaggedJob], opted_out_users: Container[str], now: float) -> Waiting:
    first, tag = records[0]
    traits = first.traits.union(*(job.traits for job, _ in records))
    if first.user in opted_out_users:  # They may have done so since it was submitted.
        traits |= {Trait.OPTED_OUT}
    return Waiting(now, now, tag.decision_id, sum(job.tasks for job, _ in records), traits)


def whose_turn(waiting: dict[str, list[TaggedJob]], last_asked: dict[str, float]) -> list[str]:
    by_priority = sorted(waiting, key=lambda decision_id: -waiting[decision_id][0][0].priority)
    others = sorted(by_priority[_JOBS_PER_GROUP:], key=lambda decision_id: last_asked.get(decision_id, 0))
    return by_priority[:_JOBS_PER_GROUP] + others[:_JOBS_PER_GROUP]
