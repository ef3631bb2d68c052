"""What is done to a job while it waits. At each look at the queue, the first of these that applies:

1. `plan_taking_back`: it gets its request back, with no need of a decision.
2. `plan_pause`: jobfit is paused.
3. `plan_refit`: it is decided again, and changed to match.
"""

from collections.abc import Container
from dataclasses import dataclass, replace

from jobfit.core.policy.admission import node_pauses
from jobfit.core.policy.exemptions import limit_exemption
from jobfit.core.records.change import Action
from jobfit.core.records.decision import Decision, Mode, Reason, tag_for
from jobfit.core.records.queue import QueuedJob, Update, undoing
from jobfit.core.records.request import Trait
from jobfit.core.records.site import Site
from jobfit.core.tag import Tag, TagState
from jobfit.units import MINUTE

# An estimate moves with every finished sibling; a smaller move than this is not worth a call.
_SOFT_LIMIT_TOLERANCE = 0.25
# The queue shows what the hook cannot, such as a deadline, and what the user has changed since.
_FORBID_A_SOFT_LIMIT = frozenset({Trait.DEADLINE, Trait.RESERVATION})


@dataclass(frozen=True, slots=True)
class Plan:
    update: Update
    action: Action
    detail: str = ""

    @property
    def is_safer(self) -> bool:
        """Such changes go first when not all fit in a round."""
        before = self.update.job.tag
        return self.update.tag.is_final or bool(
            before and self.update.tag.held_unit_bytes > before.held_unit_bytes
        )


def plan_taking_back(
    job: QueuedJob, tag: Tag, opted_out_users: Container[str], site: Site | None, mode: Mode = Mode.ENFORCE
) -> Plan | None:
    """What is owed to a waiting job at once. It needs no decision, and is done while paused too.

    `mode` is that of the job as the queue shows it: its user or an admin may have moved it.
    """
    if why := _why_leave(job, tag, opted_out_users):
        return Plan(undoing(job, tag), Action.LEAVE, why)
    if mode is not Mode.ENFORCE and job.bears_a_change:
        return Plan(Update(job, tag.restored(TagState.KEPT)), Action.REFIT, f"it is in {mode} mode")
    if tag.is_cut and (fault := _promise_fault(job, site)):
        return Plan(Update(job, tag.restored(TagState.KEPT)), Action.REFIT, fault)
    if tag.soft_limit_minutes and job.traits & _FORBID_A_SOFT_LIMIT:
        update = Update(job, replace(tag, soft_limit_minutes=0))
        return Plan(update, Action.REFIT, "it has a deadline or a reservation")
    return None


def _why_leave(job: QueuedJob, tag: Tag, opted_out_users: Container[str]) -> str | None:
    if tag.state is TagState.EVICTED:
        return "it was requeued after an eviction"
    if job.is_rebooked:
        return "it was requeued after it was rebooked"
    if job.memory_was_changed or (tag.soft_limit_minutes and job.time_min_was_changed):
        return "its user or an admin changed it, and that stands"
    if job.bears_a_change and (job.user in opted_out_users or Trait.OPTED_OUT in job.traits):
        return "its user opted out"
    return None


def _promise_fault(job: QueuedJob, site: Site | None) -> str | None:
    """By the partition that the job is in, to which it may have been steered."""
    faults = (*site.promise_faults, *(pause.text for pause in node_pauses(job, site))) if site else ()
    return faults[0] if faults else None


def plan_pause(job: QueuedJob, tag: Tag) -> Plan | None:
    """A booking stays, as the agents still guard it. A soft limit goes: no one watches for reservations."""
    update = Update(job, replace(tag, soft_limit_minutes=0))
    return Plan(update, Action.REFIT, "jobfit is paused") if tag.soft_limit_minutes else None


def plan_refit(
    job: QueuedJob, tag: Tag, decision: Decision | None, site: Site | None, mode: Mode = Mode.ENFORCE
) -> Plan | None:
    if mode is not Mode.ENFORCE:
        return None
    if decision is None or not _is_as_decided(job, tag, decision):
        why = "it is no longer the job that was decided" if decision else "its decision is no longer known"
        return Plan(undoing(job, tag), Action.LEAVE, why) if job.bears_a_change else None
    if decision.resize and site and (pauses := _pauses_as_queued(job, decision, site)):
        decision = replace(decision, resize=None, holds=decision.holds + pauses)
    wanted = tag_for(decision)
    old_minutes, new_minutes = tag.soft_limit_minutes, wanted.soft_limit_minutes
    if job.time_min_was_changed or abs(new_minutes - old_minutes) <= _SOFT_LIMIT_TOLERANCE * old_minutes:
        wanted = replace(wanted, soft_limit_minutes=old_minutes)
    return None if wanted == tag else Plan(Update(job, wanted, decision=decision), Action.REFIT)


def _pauses_as_queued(job: QueuedJob, decision: Decision, site: Site) -> tuple[Reason, ...]:
    """The queue shows the account, QOS and partition that the job really got."""
    queued = replace(decision.request, account=job.account, qos=job.qos, partition=job.partition)
    pauses = node_pauses(queued, site)
    if limit := limit_exemption(queued, site):
        pauses += (limit,)
    return pauses


def _is_as_decided(job: QueuedJob, tag: Tag, decision: Decision) -> bool:
    """Its mode and exemptions were judged on the request at submit, which its owner may have changed."""
    request = decision.request
    names = ((decision.partition, job.partition), (request.account, job.account))
    limit_seconds = job.time_limit_minutes and job.time_limit_minutes * MINUTE
    sizes = (
        (request.cpus, job.cpus),
        (request.max_nodes or request.nodes, job.nodes),
        (request.time_limit_seconds, limit_seconds),
    )
    has_moved = any(not _names_in(now) <= _names_in(then) for then, now in names if then and now)
    has_grown = any(now > then for then, now in sizes if then and now)
    return (job.user, tag.original) == (request.user, request.memory) and not (has_moved or has_grown)


def _names_in(listed: str) -> set[str]:
    return set(listed.lower().split(","))
