"""One round of looking at the queue and acting on it: claims, missed rescues and re-fits."""

import logging
import time
from collections.abc import Callable, Container, Iterable

from jobfit.control.queue_watch import Findings, QueueWatch, TaggedJob
from jobfit.control.refit import Plan, as_waiting, plan_leaving, plan_refit, whose_turn
from jobfit.events import Event, Waiting
from jobfit.records.change import Action, Change
from jobfit.records.decision import Decision
from jobfit.records.site import Site
from jobfit.schedulers.interface import QueuedJob, Scheduler
from jobfit.server.recorder import Recorder
from jobfit.store.decisions import Claim
from jobfit.tag import Tag, TagState

log = logging.getLogger(__name__)

# Someone may change a job after we have looked at it, so an old look is not acted on.
_LOOK_LASTS_SECONDS = 15
_UPDATES_PER_BATCH = 25


class QueueKeeper:
    def __init__(
        self,
        open_decision_ids: Iterable[str],
        opted_out_users: Container[str],
        recorder: Recorder,
        tell: Callable[[list[Event]], None],
        reconsider: Callable[[list[Waiting]], list[Decision]],
    ) -> None:
        self._watch = QueueWatch(open_decision_ids)
        self._opted_out_users = opted_out_users
        self._recorder = recorder
        self._tell = tell
        self._reconsider = reconsider
        self._last_asked: dict[str, float] = {}
        self._past_repair: set[str] = set()

    def keep(self, scheduler: Scheduler, site: Site | None, told_up_to: float, most_refits: int) -> None:
        jobs = scheduler.queue()
        expires = time.monotonic() + _LOOK_LASTS_SECONDS
        findings = self._watch.look(jobs, time.time(), told_up_to)
        plans = self._plans_to_leave(findings, site)
        self._carry_out(plans, scheduler, expires)
        self._tell(findings.events)
        for job, tag in findings.claimed:
            self._recorder.add_claim(Claim(tag.decision_id, job.array_job_id or job.job_id, job.user))
        for job, tag in findings.rescued:
            self._audit(Action.RESCUE, job, None, tag)
        self._repair(findings.missed_rescues, scheduler)
        if most_refits:
            refits = sorted(self._plans_to_refit(findings.waiting), key=lambda plan: not plan.is_safer)
            self._carry_out(refits[:most_refits], scheduler, expires)

    def _plans_to_leave(self, findings: Findings, site: Site | None) -> list[Plan]:
        """Takes those jobs out of `findings.waiting`."""
        plans = []
        for decision_id, records in list(findings.waiting.items()):
            staying = []
            for job, tag in records:
                if plan := plan_leaving(job, tag, findings.awaited_arrays, self._opted_out_users, site):
                    plans.append(plan)
                else:
                    staying.append((job, tag))
            findings.waiting[decision_id] = staying
            if not staying:
                del findings.waiting[decision_id]
        return plans

    def _plans_to_refit(self, waiting: dict[str, list[TaggedJob]]) -> list[Plan]:
        now = time.time()
        chosen = whose_turn(waiting, self._last_asked)
        self._last_asked = {key: asked for key, asked in self._last_asked.items() if key in waiting}
        self._last_asked.update(dict.fromkeys(chosen, time.monotonic()))
        questions = [as_waiting(waiting[decision_id], now) for decision_id in chosen]
        return [
            plan
            for decision in self._reconsider(questions)
            for job, tag in waiting.get(decision.decision_id, ())
            if (plan := plan_refit(job, tag, decision))
        ]

    def _carry_out(self, plans: list[Plan], scheduler: Scheduler, expires: float) -> None:
        for start in range(0, len(plans), _UPDATES_PER_BATCH):
            if time.monotonic() > expires:
                return
            batch = plans[start : start + _UPDATES_PER_BATCH]
            for plan, refusal in zip(batch, scheduler.update([plan.update for plan in batch]), strict=True):
                job = plan.update.job
                if refusal:
                    log.info("job %s was left as it is: %s", job.job_id, refusal)
                    continue
                self._audit(plan.action, job, job.tag, plan.update.tag, plan.detail)
                if plan.decision:
                    self._recorder.add_decision(plan.decision)

    def _repair(self, missed: list[TaggedJob], scheduler: Scheduler) -> None:
        self._past_repair &= {job.job_id for job, _ in missed}
        for job, tag in missed:
            if job.job_id in self._past_repair:
                continue
            refusal = scheduler.rescue(job)
            self._audit(Action.RESCUE_MISSED, job, None, tag, refusal or "the epilog did not rerun it")
            if refusal:
                self._past_repair.add(job.job_id)
            else:
                self._audit(Action.RESCUE_LATE, job, tag, tag.restored(TagState.RESCUED))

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
