"""An undo over every queue of a site at once, so that a schedd that hangs holds up no other."""

import time
from collections.abc import Callable, Sequence
from threading import Thread

from jobfit.core.records.change import Action, Change
from jobfit.errors import JobfitError
from jobfit.schedulers.interface import Queue
from jobfit.schedulers.undo import Outcome, Selection, plan_undo, undo

# Is told how many jobs are restored, and how many are left in one queue.
Progress = Callable[[int, int], None]


class Restoration:
    """What is done so far can be read even if `run` was interrupted."""

    def __init__(self, selection: Selection, *, dry_run: bool) -> None:
        self.changes: list[Change] = []
        self.errors: list[str] = []  # Why a queue could not be gone through.
        self._selection = selection
        self._dry_run = dry_run
        self._latest: dict[tuple[int, str], Outcome] = {}  # By queue and job: schedds share job ids.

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
