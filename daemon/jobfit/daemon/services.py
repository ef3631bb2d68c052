"""The gRPC services on the Unix socket."""

import logging
import os
from collections.abc import Callable
from functools import partial

import grpc

from jobfit.core.engine.deciding import STOCK_SITE
from jobfit.core.policy.opt_out import LASTING_WORDS
from jobfit.core.policy.tagging import tag_for
from jobfit.core.records.request import Request, Trait
from jobfit.daemon.activity import Activity
from jobfit.daemon.host import EngineHost
from jobfit.daemon.status import status_of, why_not_ready
from jobfit.daemon.submissions import Submissions
from jobfit.daemon.submit_line import submit_line
from jobfit.rpc.decision import to_message
from jobfit.rpc.submission import placement_traits, to_request, user_word
from jobfit.v1 import admin_pb2, admin_pb2_grpc, fit_pb2_grpc
from jobfit.v1.fit_pb2 import FitRequest, FitResponse

log = logging.getLogger(__name__)

_OPTED_OUT_LINE = "jobfit: your jobs are left alone from now on (jobfit=on takes this back)"
_OPTED_IN_LINE = "jobfit: your jobs are fitted again"


class Fitter(fit_pb2_grpc.FitterServicer):
    def __init__(
        self,
        host: EngineHost,
        activity: Activity,
        submissions: Submissions,
    ) -> None:
        self._host = host
        self._activity = activity
        self._submissions = submissions

    def Fit(self, request: FitRequest, context: grpc.ServicerContext) -> FitResponse:
        if request.dry_run:
            return self._dry_run(request, context)
        response = self._submissions.answer(partial(self._decide, request), is_awaited=context.is_active())
        return FitResponse() if response is None else response

    def _decide(self, message: FitRequest) -> FitResponse | None:
        if cause := self._why_not_decide(message):
            self._submissions.let_through(cause)
            return None
        word = user_word(message)
        request = self._request(message, word)
        if not (message.carries_request or message.interactive):
            request.traits |= {Trait.OLD_PLUGIN}
        has_chosen = self._host.remember_choice(request.user, word)
        decision = self._submissions.decide(os.urandom(8).hex(), request)
        if decision is None:
            return None
        line = submit_line(decision)
        if has_chosen:
            line = _OPTED_OUT_LINE if LASTING_WORDS[word] else _OPTED_IN_LINE
        response = FitResponse(tag=str(tag_for(decision)), message=line, profile=decision.profile or "")
        if placement := decision.placement:
            response.partition, response.prefer = placement.partition or "", placement.prefer or ""
        return response

    def _why_not_decide(self, message: FitRequest) -> str | None:
        is_stray = message.tag_field not in ("", self._host.tag_field)
        self._activity.stray_tag_field = message.tag_field if is_stray else None
        if is_stray:
            return "tag_field"
        if message.user_choice == b"doctor":
            return "probe"
        return "not_ready" if self._host.engine is None else None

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
        return request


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
