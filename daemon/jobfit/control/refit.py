"""Which waiting jobs to ask the engine about, and what to change once it has answered."""

from collections.abc import Container
from dataclasses import dataclass, replace

from jobfit.control.queue_watch import TaggedJob
from jobfit.control.undo import undoing
from jobfit.events import Waiting
from jobfit.policy.rules import is_memory_limited
from jobfit.policy.tagging import tag_for
from jobfit.records.change import Action
from jobfit.records.decision import Decision
from jobfit.records.request import Trait
from jobfit.records.site import Site
from jobfit.schedulers.interface import QueuedJob, Update
from jobfit.tag import Tag, TagState
from jobfit.units import MINUTE, show_bytes

# Each round asks about the head of the queue, and about as many others in turn.
_JOBS_PER_GROUP = 500
# An estimate moves with every finished sibling; a smaller move than this is not worth a call.
_SOFT_LIMIT_TOLERANCE = 0.25
# The queue shows what the hook cannot, such as a deadline, and what the user has changed since.
_FORBID_ANY_CHANGE = frozenset({Trait.OPTED_OUT, Trait.DEADLINE, Trait.RESERVATION})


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


def plan_leaving(
    job: QueuedJob,
    tag: Tag,
    awaited_arrays: Container[str],
    opted_out_users: Container[str],
    site: Site | None,
) -> Plan | None:
    """For a job that is no longer ours to fit. This needs the tag alone."""
    if job.memory_was_changed or (tag.soft_limit_minutes and job.time_min_was_changed):
        why = "its user or an admin changed it, and that stands"
    elif job.bears_a_change and (job.user in opted_out_users or job.traits & _FORBID_ANY_CHANGE):
        why = "its user opted out, or it has a deadline or a reservation"
    elif tag.state is TagState.CUT and Trait.NO_REQUEUE in job.traits:
        why = "it may no longer be requeued"
    elif job.array_job_id in awaited_arrays:
        why = "a job waits for this whole array"
    elif tag.is_cut and site and is_memory_limited(job, site):
        why = "it is now under a QOS or association memory limit"
    else:
        return None
    return Plan(undoing(job, tag), Action.LEAVE, why)


def plan_pause(job: QueuedJob, tag: Tag) -> Plan | None:
    """A cut stays, as the epilog still rescues it. A soft limit goes, as no one watches for reservations."""
    update = Update(job, replace(tag, soft_limit_minutes=0))
    return Plan(update, Action.REFIT, "jobfit is paused") if tag.soft_limit_minutes else None


def plan_refit(job: QueuedJob, tag: Tag, decision: Decision | None) -> Plan | None:
    if decision is None or not _is_as_decided(job, tag, decision):
        why = "it is no longer the job that was decided" if decision else "its decision is no longer known"
        return Plan(undoing(job, tag), Action.LEAVE, why) if job.bears_a_change else None
    wanted = tag_for(decision)
    old_minutes, new_minutes = tag.soft_limit_minutes, wanted.soft_limit_minutes
    if job.time_min_was_changed or abs(new_minutes - old_minutes) <= _SOFT_LIMIT_TOLERANCE * old_minutes:
        wanted = replace(wanted, soft_limit_minutes=old_minutes)
    disk_bytes = decision.disk_resize_bytes
    if (wanted, disk_bytes) == (tag, job.cut_disk_bytes):
        return None
    detail = ""
    if disk_bytes != job.cut_disk_bytes:
        detail = f"disk {show_bytes(disk_bytes) if disk_bytes else 'as requested'}"
    return Plan(Update(job, wanted, disk_bytes, decision), Action.REFIT, detail)


def _is_as_decided(job: QueuedJob, tag: Tag, decision: Decision) -> bool:
    """Its mode and exemptions were judged on the request at submit, which its owner may have changed."""
    request = decision.request
    names = ((decision.partition, job.partition), (request.account, job.account))
    limit_seconds = job.time_limit_minutes and job.time_limit_minutes * MINUTE
    sizes = (
        (request.cpus, job.cpus),
        (request.nodes, job.nodes),
        (request.time_limit_seconds, limit_seconds),
    )
    has_moved = any(not _names_in(now) <= _names_in(then) for then, now in names if then and now)
    has_grown = any(now > then for then, now in sizes if then and now)
    return (job.user, tag.original) == (request.user, request.memory) and not (has_moved or has_grown)


def _names_in(listed: str) -> set[str]:
    return set(listed.lower().split(","))


def as_waiting(records: list[TaggedJob], now: float) -> Waiting:
    first, tag = records[0]
    traits = first.traits.union(*(job.traits for job, _ in records))
    return Waiting(now, now, tag.decision_id, first.memory, sum(job.tasks for job, _ in records), traits)


def whose_turn(waiting: dict[str, list[TaggedJob]], last_asked: dict[str, float]) -> list[str]:
    by_priority = sorted(waiting, key=lambda decision_id: -waiting[decision_id][0][0].priority)
    others = sorted(by_priority[_JOBS_PER_GROUP:], key=lambda decision_id: last_asked.get(decision_id, 0))
    return by_priority[:_JOBS_PER_GROUP] + others[:_JOBS_PER_GROUP]
