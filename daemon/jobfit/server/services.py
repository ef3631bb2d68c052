"""The gRPC services. Whatever goes wrong in Fit, the answer is to leave the job alone."""

import logging
import time
from collections.abc import Callable

import grpc

from jobfit.engine.deciding import STOCK_SITE
from jobfit.policy.tagging import tag_for
from jobfit.records.request import Request, Trait
from jobfit.reports.submit_line import submit_line
from jobfit.rpc.decision import to_message
from jobfit.rpc.submission import placement_traits, to_request, user_word
from jobfit.server.activity import Activity
from jobfit.server.host import EngineHost
from jobfit.server.status import status_of, why_not_ready
from jobfit.v1 import admin_pb2, admin_pb2_grpc, fit_pb2_grpc
from jobfit.v1.fit_pb2 import FitRequest, FitResponse

log = logging.getLogger(__name__)

_CHOICE_LINES = {
    "never": "jobfit: your jobs are left alone from now on (jobfit=on takes this back)",
    "on": "jobfit: your jobs are fitted again",
}


class Fitter(fit_pb2_grpc.FitterServicer):
    def __init__(
        self,
        host: EngineHost,
        activity: Activity,
        observe_seconds: Callable[[float], None],
        look_at_queue: Callable[[], None],
    ) -> None:
        self._host = host
        self._activity = activity
        self._observe_seconds = observe_seconds
        self._look_at_queue = look_at_queue

    def Fit(self, request: FitRequest, context: grpc.ServicerContext) -> FitResponse:
        if request.dry_run:
            return self._dry_run(request, context)
        started = time.perf_counter()
        self._activity.submissions += 1
        self._activity.last_submission_time = time.time()
        try:
            # A call that waited out a stall has no caller any more, and must not use up a family's cuts.
            return self._decide(request) if context.is_active() else self._pass("abandoned")
        except Exception:
            log.exception("a job went through unchanged")
            return self._pass("error")
        finally:
            self._observe_seconds(time.perf_counter() - started)

    def _decide(self, message: FitRequest) -> FitResponse:
        host, activity = self._host, self._activity
        stray = message.tag_field not in ("", host.settings.slurm.tag_field)
        activity.stray_tag_field = message.tag_field if stray else None
        if stray:
            return self._pass("tag_field")
        if message.user_choice == b"doctor":
            return self._pass("probe")
        if host.engine is None:
            return self._pass("not_ready")
        word = user_word(message)
        choice_line = self._remember_choice(message, word)
        decision = host.submit(self._request(message, word))
        if decision is None:
            return self._pass("not_ready")
        activity.count(decision)
        if message.dependency:
            self._look_at_queue()  # It may wait for an array that we have cut.
        line = choice_line or submit_line(decision)
        response = FitResponse(tag=str(tag_for(decision)), message=line, profile=decision.profile or "")
        if placement := decision.placement:
            response.partition, response.prefer = placement.partition or "", placement.prefer or ""
        return response

    def _dry_run(self, message: FitRequest, context: grpc.ServicerContext) -> FitResponse:
        decision = self._host.preview(self._request(message, user_word(message)))
        if decision is None:
            context.abort(grpc.StatusCode.FAILED_PRECONDITION, why_not_ready(self._activity).text)
        return FitResponse(
            message=submit_line(decision), profile=decision.profile or "", decision=to_message(decision)
        )

    def _request(self, message: FitRequest, word: str) -> Request:
        engine = self._host.engine
        site = engine.site if engine and engine.site else STOCK_SITE
        request = to_request(message, site, self._host.settings.patterns, word)
        if self._host.settings.profiles.steer:
            request.traits |= placement_traits(message)
        if request.user in self._host.opted_out_users:
            request.traits |= {Trait.OPTED_OUT}
        return request

    def _remember_choice(self, message: FitRequest, word: str) -> str | None:
        if word not in _CHOICE_LINES:
            return None
        changed = self._host.set_opted_out(message.user.decode(errors="replace"), word == "never")
        return _CHOICE_LINES[word] if changed else None

    def _pass(self, cause: str) -> FitResponse:
        self._activity.passed_through[cause] += 1
        return FitResponse()


class Admin(admin_pb2_grpc.AdminServicer):
    def __init__(self, host: EngineHost, activity: Activity, flush: Callable[[], None]) -> None:
        self._host = host
        self._activity = activity
        self._flush = flush

    def Status(
        self, request: admin_pb2.StatusRequest, context: grpc.ServicerContext
    ) -> admin_pb2.StatusResponse:
        return status_of(self._host, self._activity)

    def SetPaused(
        self, request: admin_pb2.SetPausedRequest, context: grpc.ServicerContext
    ) -> admin_pb2.StatusResponse:
        if self._activity.standby:
            context.abort(
                grpc.StatusCode.FAILED_PRECONDITION, "it is on standby; ask the daemon that is acting"
            )
        self._host.set_paused(request.paused, by_admin=True)
        self._flush()
        log.info("paused" if request.paused else "resumed")
        return status_of(self._host, self._activity)
