"""The worker's line to the engine. Any thread may use it, and none can flood the daemon."""

import itertools
import queue
import time
from collections.abc import Sequence

from jobfit.core.events import Event, Waiting
from jobfit.core.records.decision import Decision
from jobfit.daemon import messages
from jobfit.daemon.link import Link
from jobfit.errors import JobfitError
from jobfit.schedulers.tasks import BATCH, Arrival

_BACKLOG_PAUSE_SECONDS = 0.5
_ANSWER_SECONDS = 10


class EngineLine:
    def __init__(self, link: Link[messages.FromChild, messages.ToChild]) -> None:
        self._link = link
        self._tickets = itertools.count()
        self._awaited: dict[int, queue.Queue[list[Decision] | None]] = {}

    def send(self, message: messages.FromChild) -> None:
        self._link.send_now(message)

    def tell(self, events: Sequence[Event], cursor: int | None = None) -> None:
        """The cursor goes with the last of the events, or alone if there are none."""
        untold = len(events)
        for batch in messages.paced_batches(events):
            untold -= len(batch)
            while self._link.backlog > BATCH:
                time.sleep(_BACKLOG_PAUSE_SECONDS)
            self.send(messages.Happened(batch, None if untold else cursor))
        if not events and cursor is not None:
            self.send(messages.Happened([], cursor))

    def reconsider(self, jobs: list[Waiting]) -> list[Decision] | None:
        """None while paused. A decision that the engine does not know is left out."""
        decisions = []
        for batch in messages.paced_batches(jobs):
            answer = self._ask(messages.Reconsider(next(self._tickets), batch))
            if answer is None:
                return None
            decisions += answer
        return decisions

    def decide(self, arrivals: list[Arrival]) -> list[Decision]:
        """At most a batch. One that could not be decided is left out."""
        return self._ask(messages.Arrived(next(self._tickets), arrivals, time.time() + _ANSWER_SECONDS)) or []

    def hear(self, answer: messages.Decided) -> None:
        if waiting := self._awaited.get(answer.ticket):
            waiting.put(answer.decisions)

    def _ask(self, question: messages.Reconsider | messages.Arrived) -> list[Decision] | None:
        waiting = self._awaited[question.ticket] = queue.Queue()
        try:
            self.send(question)
            return waiting.get(timeout=_ANSWER_SECONDS)
        except queue.Empty:
            raise JobfitError("the daemon did not answer about waiting jobs") from None
        finally:
            del self._awaited[question.ticket]
