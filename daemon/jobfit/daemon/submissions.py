"""Decides and counts submissions, whether a hook sent them or the worker found them in a queue."""

import logging
import time
from collections.abc import Callable
from functools import partial
from typing import TypeVar

from jobfit.core.records.decision import Decision
from jobfit.core.records.request import Request
from jobfit.daemon.activity import Activity
from jobfit.daemon.host import EngineHost
from jobfit.daemon.messages import Arrived, Decided
from jobfit.schedulers.tasks import Arrival

log = logging.getLogger(__name__)

Answer = TypeVar("Answer")


class Submissions:
    def __init__(
        self, host: EngineHost, activity: Activity, observe_seconds: Callable[[float], None]
    ) -> None:
        self._host = host
        self._activity = activity
        self._observe_seconds = observe_seconds

    def answer(self, work: Callable[[], Answer | None], *, is_awaited: bool) -> Answer | None:
        """Whatever goes wrong in `work`, the answer is None: leave the job alone."""
        started = time.perf_counter()
        self._activity.submissions += 1
        self._activity.last_submission_time = time.time()
        try:
            if is_awaited:
                return work()
            # One that waited out a stall has no caller any more, and must not use up a family's cuts.
            self.let_through("abandoned")
        except Exception:
            log.exception("a job went through unchanged")
            self.let_through("error")
        finally:
            self._observe_seconds(time.perf_counter() - started)
        return None

    def decide(self, decision_id: str, request: Request) -> Decision | None:
        decision = self._host.submit(decision_id, request)
        if decision is None:
            self.let_through("not_ready")
        else:
            self._activity.count(decision)
        return decision

    def let_through(self, cause: str) -> None:
        self._activity.passed_through[cause] += 1

    def answer_arrivals(self, arrived: Arrived) -> Decided:
        answers = (
            self.answer(partial(self._decide_arrival, arrival), is_awaited=time.time() <= arrived.deadline)
            for arrival in arrived.arrivals
        )
        return Decided(arrived.ticket, [decision for decision in answers if decision])

    def _decide_arrival(self, arrival: Arrival) -> Decision | None:
        self._host.remember_choice(arrival.request.user, arrival.user_word)
        return self.decide(arrival.decision_id, arrival.request)
