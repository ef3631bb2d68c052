"""A submission's way through the daemon: from the plugin's call, or from a queue, to a recorded decision."""

import logging
import os
import re
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import TypeVar

import grpc

from jobfit.core.policy.modes import configured_mode
from jobfit.core.policy.opt_out import KNOWN_WORDS, LASTING_WORDS
from jobfit.core.records.decision import Decision, Mode, Reason, tag_for
from jobfit.core.records.request import Request, Trait
from jobfit.core.records.site import STOCK_SITE
from jobfit.daemon.activity import Activity
from jobfit.daemon.bursts import Numbers
from jobfit.daemon.host import EngineHost
from jobfit.daemon.messages import Arrived, Decided
from jobfit.render.submit_line import UNKNOWN_WORD, submit_line
from jobfit.rpc.submission import (
    placement_traits,
    to_arguments_digest,
    to_message,
    to_request,
    to_text,
    user_word,
)
from jobfit.schedulers.tasks import Arrival
from jobfit.v1.fit_pb2 import FitRequest, FitResponse, Repeat, RepeatsReported
from jobfit.v1.fit_pb2_grpc import FitterServicer

log = logging.getLogger(__name__)

Answer = TypeVar("Answer")

_OPTED_OUT_LINE = "jobfit: your jobs are left alone from now on (jobfit=on takes this back)"
_OPTED_IN_LINE = "jobfit: your jobs are fitted again"
_NOT_STORED_LINE = "jobfit: your choice holds for now, but is not stored yet; say it again on a later job"
_MAX_STORE_WAIT_SECONDS = 5
_REPEATS_WORK_SECONDS, _REPEATS_REST_SECONDS = 0.005, 0.03


class Submissions(FitterServicer):
    def __init__(
        self, host: EngineHost, activity: Activity, observe_seconds: Callable[[float], None]
    ) -> None:
        self._host = host
        self._activity = activity
        self._observe_seconds = observe_seconds

    def Fit(self, request: FitRequest, context: grpc.ServicerContext) -> FitResponse:
        if request.dry_run:
            return self._dry_run(request, context)
        response = self._answer(partial(self._fit, request, context), is_awaited=context.is_active())
        return FitResponse() if response is None else response

    def ReportRepeats(
        self, request_iterator: Iterator[Repeat], context: grpc.ServicerContext
    ) -> RepeatsReported:
        rested = time.monotonic()
        for repeat in request_iterator:
            numbers = Numbers(to_text(repeat.name), to_arguments_digest(repeat.arguments))
            self.record_repeat(repeat.decision_id, numbers)
            # Nobody waits for these, and several at once cost far less than waking for each.
            if time.monotonic() - rested > _REPEATS_WORK_SECONDS:
                time.sleep(_REPEATS_REST_SECONDS)
                rested = time.monotonic()
        return RepeatsReported()

    def record_repeat(self, decision_id: str, numbers: Numbers | None = None) -> None:
        """If it is one. A job whose report was lost is recorded from its tag, under the first job's name."""
        if decision := self._host.repeat(decision_id, numbers):
            self._activity.submissions += 1
            self._activity.last_submission_time = time.time()
            mode = configured_mode(decision.request, self._host.settings.policy)
            self._activity.count(decision, is_enforced=mode is Mode.ENFORCE)

    def answer_arrivals(self, arrived: Arrived) -> Decided:
        answers = (
            self._answer(partial(self._decide_arrival, arrival), is_awaited=time.time() <= arrived.deadline)
            for arrival in arrived.arrivals
        )
        return Decided(arrived.ticket, [decision for decision in answers if decision])

    def _answer(self, work: Callable[[], Answer | None], *, is_awaited: bool) -> Answer | None:
        """Whatever goes wrong in `work`, the answer is None: leave the job alone."""
        started = time.perf_counter()
        self._activity.submissions += 1
        self._activity.last_submission_time = time.time()
        try:
            if is_awaited:
                return work()
            # One that waited out a stall has no caller any more, and must not use up a family's bookings.
            self._activity.let_through("abandoned")
        except Exception:
            log.exception("a job went through unchanged")
            self._activity.let_through("error")
        finally:
            self._observe_seconds(time.perf_counter() - started)
        return None

    def _fit(self, message: FitRequest, context: grpc.ServicerContext) -> FitResponse | None:
        is_stray = message.tag_field not in ("", self._host.tag_field)
        self._activity.stray_tag_field = message.tag_field if is_stray else None
        if message.user_choice == b"doctor":
            self._activity.let_through("tag_field" if is_stray else "probe")
            return None
        word = user_word(message)
        request = self._request(message, word)
        if not (message.carries_request or message.interactive):
            request.traits |= {Trait.OLD_PLUGIN}
        if not message.hides_soft_limit:
            request.traits |= {Trait.SEES_SOFT_LIMIT}
        has_chosen = self._remember(request.user, word)

        host, response, decision = self._host, FitResponse(), None
        if is_stray:
            self._activity.let_through("tag_field")
        else:
            with host.lock:
                decision = self._decide(os.urandom(8).hex(), request, word)
                if decision and message.can_repeat and not word:
                    response.repeats = host.offer_repeats(decision, message.script)
        if decision:
            response.tag, response.message = str(tag_for(decision)), submit_line(decision)
            response.profile = decision.profile or ""
            if placement := decision.placement:
                response.partition, response.prefer = placement.partition or "", placement.prefer or ""
                response.gres = placement.gres or ""
        if has_chosen:
            is_stored = self._host.choices.acknowledge(request.user, self._spare_seconds(message, context))
            stored_line = _OPTED_OUT_LINE if LASTING_WORDS[word] else _OPTED_IN_LINE
            response.message = stored_line if is_stored else _NOT_STORED_LINE
        return response

    def _decide_arrival(self, arrival: Arrival) -> Decision | None:
        self._remember(arrival.request.user, arrival.user_word)
        return self._decide(arrival.decision_id, arrival.request, arrival.user_word)

    def _decide(self, decision_id: str, request: Request, word: str) -> Decision | None:
        host, activity = self._host, self._activity
        mode = configured_mode(request, host.settings.policy)
        if mode is Mode.OFF:
            activity.let_through("off")
        elif not host.can_record():
            activity.let_through("store_behind")
        elif decision := host.submit(decision_id, request, _warnings_about(word)):
            activity.count(decision, is_enforced=mode is Mode.ENFORCE)
            return decision
        else:
            activity.let_through("not_ready")
        return None

    def _dry_run(self, message: FitRequest, context: grpc.ServicerContext) -> FitResponse:
        word = user_word(message)
        decision = self._host.preview(self._request(message, word))
        if decision is None:
            context.abort(grpc.StatusCode.FAILED_PRECONDITION, self._activity.why_not_ready.text)
        decision.warnings = _warnings_about(word) + decision.warnings
        return FitResponse(
            message=submit_line(decision), profile=decision.profile or "", decision=to_message(decision)
        )

    def _request(self, message: FitRequest, word: str) -> Request:
        engine = self._host.engine
        site = engine.site if engine and engine.site else STOCK_SITE
        request = to_request(message, site, self._host.settings.patterns, word)
        if self._host.settings.profiles.steer:
            request.traits |= placement_traits(message)
        return request

    def _remember(self, user: str, word: str) -> bool:
        """True if the word changes what is done to the user's later jobs."""
        if word not in LASTING_WORDS or self._activity.standby:
            return False
        return self._host.choices.set_opted_out(user, LASTING_WORDS[word])

    def _spare_seconds(self, message: FitRequest, context: grpc.ServicerContext) -> float:
        """How long the reply may wait for the store. The plugin has a deadline, though it sends none."""
        seconds = (
            self._host.scheduler.submit_deadline_seconds if message.tag_field else context.time_remaining()
        )
        return min(seconds / 2, _MAX_STORE_WAIT_SECONDS)


def _warnings_about(word: str) -> tuple[Reason, ...]:
    if not word or word in KNOWN_WORDS:
        return ()
    shown = f" '{word}'" if re.fullmatch(r"\w{1,16}", word, re.ASCII) else ""
    return (Reason(UNKNOWN_WORD, f"unknown word{shown} ignored: jobfit knows off, never and on"),)
