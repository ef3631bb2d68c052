"""The worker's line to the engine. Any thread may use it, and none can flood the daemon."""

import itertools
import queue
import time

from jobfit.errors import JobfitError
from jobfit.events import Event, Waiting
from jobfit.records.decision import Decision
from jobfit.server import messages
from jobfit.server.companion import Published
from jobfit.server.feed import BATCH
from jobfit.server.link import Link

_PAUSE_BETWEEN_BATCHES_SECONDS = 0.01
_BACKLOG_PAUSE_SECONDS = 0.5
_ANSWER_SECONDS = 10

Outgoing = messages.FromWorker | Published


class EngineLine:
    def __init__(self, link: Link[Outgoing, messages.ToWorker]) -> None:
        self._link = link
        self._tickets = itertools.count()
        self._awaited: dict[int, queue.Queue[list[Decision] | None]] = {}

    def send(self, message: Outgoing) -> None:
        self._link.send(message)
        self._link.flush()

    def tell(self, events: list[Event], cursor: int | None = None) -> None:
        for start in range(0, max(len(events), cursor is not None), BATCH):
            last = start + BATCH >= len(events)
            while self._link.backlog > BATCH:
                time.sleep(_BACKLOG_PAUSE_SECONDS)
            self.send(messages.Happened(events[start : start + BATCH], cursor if last else None))
            time.sleep(_PAUSE_BETWEEN_BATCHES_SECONDS)

    def reconsider(self, jobs: list[Waiting]) -> list[Decision] | None:
        """None while paused. A decision that the engine does not know is left out."""
        decisions = []
        for start in range(0, len(jobs), BATCH):
            answer = self._ask(messages.Reconsider(next(self._tickets), jobs[start : start + BATCH]))
            if answer is None:
                return None
            decisions += answer
            time.sleep(_PAUSE_BETWEEN_BATCHES_SECONDS)
        return decisions

    def decide(self, arrivals: list[messages.Arrival]) -> list[Decision]:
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
