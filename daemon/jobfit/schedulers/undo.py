"""Restoring waiting jobs to what their users asked for, from their tags alone."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from threading import Thread

from jobfit.core.records.change import Action, Change
from jobfit.core.records.queue import QueuedJob, Update, undoing
from jobfit.core.records.run import State
from jobfit.errors import JobfitError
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
            # The scheduler takes `-A Physics` for the account physics.
            (frozenset(map(str.lower, self.accounts)), [(job.account or "").lower()]),
            (frozenset(map(str.lower, self.qos)), (job.qos or "").lower().split(",")),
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


# Is told how many jobs are restored, and how many are left in one queue.
Progress = Callable[[int, int], None]


class Restoration:
    """An undo of every queue at once, so that one that hangs holds up no other.

    What is done so far can be read even if `run` was interrupted.
    """

    def __init__(self, selection: Selection, *, dry_run: bool) -> None:
        self.changes: list[Change] = []
        self.errors: list[str] = []  # Why a queue could not be gone through.
        self._selection = selection
        self._dry_run = dry_run
        self._latest: dict[tuple[int, str], Outcome] = {}  # By queue and job: queues may share job ids.

    @property
    def outcomes(self) -> list[Outcome]:
        return list(self._latest.values())

    def run(self, queues: Sequence[Queue], progress: Progress) -> None:
        others = [
            Thread(target=self._go_through, args=(number, queue, progress), daemon=True)
            for number, queue in enumerate(queues[1:], start=1)
        ]
        for thread in others:
            thread.start()
        # In this thread, so that Ctrl-C stops the calls to a site's only queue at once.
        self._go_through(0, queues[0], progress)
        for thread in others:
            thread.join()

    def _go_through(self, number: int, queue: Queue, progress: Progress) -> None:
        try:
            if self._dry_run:
                for update in plan_undo(queue.queue(), self._selection):
                    self._note(number, Outcome(update, None))
                return
            for outcomes, remaining in undo(queue, self._selection):
                for outcome in outcomes:
                    self._note(number, outcome)
                    if not outcome.refusal:
                        self.changes.append(_change(outcome))
                progress(len(self.changes), remaining)
        except JobfitError as error:
            self.errors.append(str(error))

    def _note(self, number: int, outcome: Outcome) -> None:
        self._latest[number, outcome.update.job.job_id] = outcome


def _change(outcome: Outcome) -> Change:
    job, tag = outcome.update.job, outcome.update.tag
    return Change(
        time=time.time(),
        action=Action.UNDO,
        job_id=job.job_id,
        decision_id=tag.decision_id,
        user=job.user,
        tag_before=str(job.tag),
        tag_after=str(tag),
        detail="its memory was set by someone else, and stands" if job.memory_was_changed else "",
    )
