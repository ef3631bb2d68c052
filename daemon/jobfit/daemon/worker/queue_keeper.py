"""One look at the queue, and what follows: claims, evictions and re-fits."""

import logging
import time
from collections.abc import Callable, Container, Iterable

from jobfit.core.events import Event, Waiting
from jobfit.core.policy.refit import Plan, plan_pause, plan_refit, plan_taking_back
from jobfit.core.records.change import Action, Change, show_wait
from jobfit.core.records.decision import Decision
from jobfit.core.records.queue import QueuedJob
from jobfit.core.records.run import State
from jobfit.core.records.site import Site
from jobfit.core.tag import Tag, find_wait_seconds
from jobfit.daemon.worker.queue_watch import Findings, QueueWatch, TaggedJob
from jobfit.daemon.worker.recorder import Recorder
from jobfit.schedulers.interface import Queue
from jobfit.store.decisions import Claim

log = logging.getLogger(__name__)

# Someone may change a job after we have looked at it, so an old look is not acted on.
_LOOK_LASTS_SECONDS = 15
_UPDATES_PER_BATCH = 25
# Each round asks about the head of the queue, and about as many others in turn.
_JOBS_PER_GROUP = 500


class QueueKeeper:
    def __init__(
        self,
        open_decision_ids: Iterable[str],
        opted_out_users: Container[str],
        recorder: Recorder,
        tell: Callable[[list[Event]], None],
        reconsider: Callable[[list[Waiting]], list[Decision] | None],
    ) -> None:
        self.completed_job_id: str | None = None  # One that accounting must come to show.
        self.is_behind = False  # The last look ran out before every job had what it was owed.
        self._watch = QueueWatch(open_decision_ids)
        self._opted_out_users = opted_out_users
        self._recorder = recorder
        self._tell = tell
        self._reconsider = reconsider
        self._last_asked: dict[str, float] = {}
        self._refusals: dict[str, str] = {}  # Since the last look, by job id.

    def keep(self, scheduler: Queue, site: Site | None, told_up_to: float, most_refits: int) -> None:
        jobs = scheduler.queue()
        expires = time.monotonic() + _LOOK_LASTS_SECONDS
        findings = self._watch.look(jobs, time.time(), told_up_to)
        self.completed_job_id = findings.completed_job_id
        self._log_refusals(jobs)
        try:
            owed = self._plans_to_take_back(findings, site)
            made = self._carry_out(owed, scheduler, expires)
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
        if most_refits and not self._recorder.is_full:
            refits = sorted(self._plans_to_refit(findings.waiting, site), key=lambda plan: not plan.is_safer)
            self._carry_out(refits[:most_refits], scheduler, expires)

    def _plans_to_take_back(self, findings: Findings, site: Site | None) -> list[Plan]:
        """Takes those jobs out of `findings.waiting`."""
        plans = []
        for decision_id, records in list(findings.waiting.items()):
            staying = []
            for job, tag in records:
                if plan := plan_taking_back(job, tag, self._opted_out_users, site):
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
        questions = [as_waiting(waiting[decision_id], now) for decision_id in chosen]
        decisions = self._reconsider(questions)
        records = [record for decision_id in chosen for record in waiting[decision_id]]
        if decisions is None:
            plans = [plan_pause(job, tag) for job, tag in records]
        else:
            decided = {decision.decision_id: decision for decision in decisions}
            plans = [plan_refit(job, tag, decided.get(tag.decision_id), site) for job, tag in records]
        return [plan for plan in plans if plan]

    def _carry_out(self, plans: list[Plan], scheduler: Queue, expires: float) -> int:
        """Gives the number of changes made."""
        made = 0
        for start in range(0, len(plans), _UPDATES_PER_BATCH):
            if time.monotonic() > expires:
                break
            batch = plans[start : start + _UPDATES_PER_BATCH]
            for plan, refusal in zip(batch, scheduler.update([plan.update for plan in batch]), strict=True):
                job = plan.update.job
                if refusal:
                    self._refusals[job.job_id] = refusal
                    continue
                made += 1
                self._audit(plan.action, job, job.tag, plan.update.tag, plan.detail)
                if plan.update.decision:
                    self._recorder.add_decision(plan.update.decision)
        return made

    def _log_refusals(self, jobs: list[QueuedJob]) -> None:
        """A job that started or ended just before its update refuses it too, which is no fault."""
        refusals, self._refusals = self._refusals, {}
        for job in jobs:
            if job.state is State.PENDING and job.job_id in refusals:
                log.info("job %s was left as it is: %s", job.job_id, refusals[job.job_id])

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


def as_waiting(records: list[TaggedJob], now: float) -> Waiting:
    first, tag = records[0]
    traits = first.traits.union(*(job.traits for job, _ in records))
    return Waiting(now, now, tag.decision_id, sum(job.tasks for job, _ in records), traits)


def whose_turn(waiting: dict[str, list[TaggedJob]], last_asked: dict[str, float]) -> list[str]:
    by_priority = sorted(waiting, key=lambda decision_id: -waiting[decision_id][0][0].priority)
    others = sorted(by_priority[_JOBS_PER_GROUP:], key=lambda decision_id: last_asked.get(decision_id, 0))
    return by_priority[:_JOBS_PER_GROUP] + others[:_JOBS_PER_GROUP]
