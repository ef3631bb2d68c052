"""Restoring waiting jobs to what their users asked for, from their tags alone."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from jobfit.core.records.queue import QueuedJob, Update, undoing
from jobfit.core.records.run import State
from jobfit.schedulers.interface import Queue
from jobfit.schedulers.spans import task_ids_in

# Small enough that progress shows.
_BATCH = 20
# A second look finds jobs that were on their way in at the pause, and tries refused ones again.
_LOOKS = 2


@dataclass(frozen=True, slots=True, kw_only=True)
class Selection:
    """An empty set selects every job."""

    users: frozenset[str] = frozenset()
    accounts: frozenset[str] = frozenset()
    partitions: frozenset[str] = frozenset()
    qos: frozenset[str] = frozenset()
    job_ids: frozenset[str] = frozenset()  # An array's id selects all its tasks.

    def parts_of(self, job: QueuedJob) -> list[QueuedJob]:
        """The record, or those of its tasks that are named, or nothing."""
        pairs = (
            (self.users, [job.user]),
            (self.accounts, [job.account]),
            (self.qos, (job.qos or "").split(",")),
            (self.partitions, (job.partition or "").split(",")),
        )
        if any(wanted and wanted.isdisjoint(values) for wanted, values in pairs):
            return []
        if not self.job_ids or not self.job_ids.isdisjoint([job.job_id, job.array_job_id]):
            return [job]
        if job.tasks == 1:
            return []
        whole, mark, listed = job.job_id.partition("_" if "_" in job.job_id else ".")
        tasks = (f"{whole}{mark}{task}" for task in task_ids_in(listed))
        return [replace(job, job_id=task, tasks=1) for task in tasks if task in self.job_ids]


@dataclass(frozen=True, slots=True)
class Outcome:
    update: Update
    refusal: str | None


def plan_undo(jobs: list[QueuedJob], selection: Selection) -> list[Update]:
    """Those that may start soonest come first. A job that is named is also kept from a later booking."""
    return [
        undoing(part, job.tag)
        for job in sorted(jobs, key=lambda job: -job.priority)
        if job.state is State.PENDING and job.tag
        if job.bears_a_change or (selection.job_ids and not job.tag.is_final)
        for part in selection.parts_of(job)
    ]


def undo(scheduler: Queue, selection: Selection) -> Iterator[tuple[list[Outcome], int]]:
    """Gives each batch as it is done, with the number of updates still to send."""
    for _ in range(_LOOKS):
        updates = plan_undo(scheduler.queue(), selection)
        if not updates:
            return
        for start in range(0, len(updates), _BATCH):
            batch = updates[start : start + _BATCH]
            outcomes = [Outcome(*pair) for pair in zip(batch, scheduler.update(batch), strict=True)]
            yield outcomes, len(updates) - start - len(batch)
