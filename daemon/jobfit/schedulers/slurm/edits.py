"""Which fields an update is to set, or why it must not be sent."""

import math
from dataclasses import dataclass, replace

from jobfit.core.records.queue import QueuedJob, Update
from jobfit.core.records.request import Memory
from jobfit.core.records.run import State
from jobfit.core.records.site import Site, partitions_of
from jobfit.core.tag import put_notes, put_tag
from jobfit.units import MINUTE


@dataclass(frozen=True, slots=True, kw_only=True)
class Edit:
    """One call to the controller. A field that is None is left as it is."""

    job_id: str
    tag_field: str | None = None
    memory: Memory | None = None
    time_min_minutes: int | None = None
    as_user: str | None = None


def refusal(update: Update, site: Site | None) -> str | None:
    """The controller has no rollback: it would write the tag, and only then refuse the rest."""
    job, new = update.job, update.tag
    old = job.tag
    if update.notes:
        return None if job.state is State.RUNNING else "it is no longer running"
    if job.state is not State.PENDING:
        return "it is no longer waiting"
    if old is None or old.decision_id != new.decision_id or old.original != new.original:
        return "it does not carry this decision's tag"
    if job.memory_was_changed and not new.is_final:
        return "its user or an admin has changed its memory"
    if new.soft_limit_minutes not in (0, old.soft_limit_minutes):
        if job.time_min_was_changed:
            return "its user or an admin has set its time_min"
        if site is None or not site.time_min_is_soft:
            return "this controller may take a time_min as leave to cut the time limit"
        if job.time_limit_minutes is None or new.soft_limit_minutes > job.time_limit_minutes:
            return "its time limit is not finite, or is below the estimate"
        if job.time_limit_minutes * MINUTE > _longest_allowed_seconds(job, site):
            return "a time_min would get it past a partition's, QOS's or association's time limit"
    if _new_memory(update) not in (None, new.original) and site is None:
        return "the limits that it is under cannot be read"
    return None


def edits_for(update: Update, site: Site | None) -> list[Edit]:
    """The calls to make, each only if the one before it worked.

    Memory that an operator sets is exempt from limits, even from one that the job is moved under later. So
    where there are any, it is set in the name of the job's owner, who may not write the tag. Between those
    calls the job has all that it asked for.
    """
    job, whole = update.job, single_edit(update)
    may_have_limits = site is None or site.qos_limits or site.account_limits or site.user_limits
    if whole.memory is None or not may_have_limits:
        return [whole]
    asked = update.tag.original
    edits = [replace(whole, memory=None)]
    if job.memory != asked:
        edits.insert(0, Edit(job_id=job.job_id, memory=asked, as_user=job.user))
    if whole.memory != asked:
        edits.append(Edit(job_id=job.job_id, memory=whole.memory, as_user=job.user))
    return edits


def single_edit(update: Update) -> Edit:
    job, new = update.job, update.tag
    if update.notes:
        return Edit(job_id=job.job_id, tag_field=put_notes(job.tag_field, update.notes))
    keeps_time_min = job.time_min_was_changed or new.soft_limit_minutes == job.time_min_minutes
    return Edit(
        job_id=job.job_id,
        tag_field=put_tag(job.tag_field, new),
        memory=_new_memory(update),
        time_min_minutes=None if keeps_time_min else new.soft_limit_minutes,
    )


def _longest_allowed_seconds(job: QueuedJob, site: Site) -> float:
    maxima = [partition.max_time_seconds for partition in partitions_of(job, site) if partition]
    return min(filter(None, [*maxima, site.shortest_wall_limit_seconds]), default=math.inf)


def _new_memory(update: Update) -> Memory | None:
    wanted = update.tag.held
    return None if update.job.memory_was_changed or wanted == update.job.memory else wanted
