"""The network listener. It has the methods of user.proto and no others: no Fit, and nothing for admins."""

import asyncio
import logging
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import grpc
from google.protobuf.message import Message

from jobfit.errors import JobfitError
from jobfit.features.modules.hook_report import Refusal, RefusedError
from jobfit.features.modules.intake import Intake, user_name
from jobfit.features.users.answers import Answers
from jobfit.rpc.channels import SMALL_CALL_OPTIONS
from jobfit.rpc.munge import Munge, MungeError
from jobfit.rpc.sealed import LONGEST_REQUEST_BYTES, SERVICE, open_request, seal_reply, to_report
from jobfit.store.database import StoreError
from jobfit.v1.fit_pb2 import FitRequest
from jobfit.v1.user_pb2 import ExplainRequest, JobsRequest, LoadReport

log = logging.getLogger(__name__)

_OPTIONS = (
    ("grpc.so_reuseport", 0),
    ("grpc.max_receive_message_length", LONGEST_REQUEST_BYTES),
    *SMALL_CALL_OPTIONS,
    # A caller that says nothing must not hold a descriptor for ever.
    ("grpc.server_handshake_timeout_ms", 10_000),
    ("grpc.max_connection_age_ms", 60_000),
    ("grpc.max_connection_age_grace_ms", 60_000),
    ("grpc.max_concurrent_streams", 16),
)
_CODES = {
    Refusal.MALFORMED: grpc.StatusCode.INVALID_ARGUMENT,
    Refusal.REPLAYED: grpc.StatusCode.UNAUTHENTICATED,
    Refusal.UNAUTHENTICATED: grpc.StatusCode.UNAUTHENTICATED,
}
# A user may ask a burst of questions and then one a second. A slow one counts as many.
_BURST_QUESTIONS = 60
_QUESTIONS_IN_A_SECOND_OF_WORK = 5


async def serve(
    address: str,
    munge_socket: Path,
    intake: Intake,
    answers: Answers,
    on_listening: Callable[[], None],
    goes_on: Callable[[], bool],
) -> None:
    server = grpc.aio.server(options=_OPTIONS)
    with ThreadPoolExecutor(max_workers=2) as workers:
        server.add_generic_rpc_handlers([_Service(Munge(munge_socket), intake, answers, workers).handler()])
        try:
            server.add_insecure_port(address)
        except RuntimeError:
            raise JobfitError(f"modules.listen: cannot listen on {address}; is the port taken?") from None
        await server.start()
        while goes_on():
            on_listening()
            await asyncio.sleep(0.5)
        await server.stop(grace=0.5)


class _Service:
    def __init__(self, munge: Munge, intake: Intake, answers: Answers, workers: ThreadPoolExecutor) -> None:
        self._munge = munge
        self._intake = intake
        self._answers = answers
        self._workers = workers
        self._paid_until: dict[int, float] = {}
        self._turns: dict[int, asyncio.Lock] = defaultdict(asyncio.Lock)

    def handler(self) -> grpc.GenericRpcHandler:
        methods: dict[str, Callable[[bytes], Awaitable[bytes]]] = {
            "ReportLoads": self._report_loads,
            "Advise": partial(self._answer, "Advise", FitRequest, self._answers.advise),
            "Explain": partial(self._answer, "Explain", ExplainRequest, self._answers.explain),
            "Jobs": partial(self._answer, "Jobs", JobsRequest, self._answers.jobs),
        }
        # Read as a stream, since gRPC would refuse an oversized unary request before it could be counted.
        handlers: dict[str, Any] = {
            name: grpc.stream_unary_rpc_method_handler(self._guarded(method))
            for name, method in methods.items()
        }
        return grpc.method_handlers_generic_handler(SERVICE, handlers)

    def _guarded(self, method: Callable[[bytes], Awaitable[bytes]]) -> Any:
        async def handle(_: object, context: Any) -> bytes:
            try:
                request = await context.read()
                if not isinstance(request, bytes):
                    raise RefusedError(Refusal.OVERSIZED, "no whole message of a fitting size came")
                return await method(request)
            except RefusedError as error:
                refusal, text = error.refusal, str(error)
            except (MungeError, StoreError) as error:
                log.debug("a user's call failed: %s", error)
                refusal = Refusal.UNAVAILABLE
                text = "its munged failed" if isinstance(error, MungeError) else "its store failed"
            except JobfitError as error:
                await context.abort(grpc.StatusCode.FAILED_PRECONDITION, str(error))
            self._intake.refuse("grpc", refusal)
            await context.abort(_CODES.get(refusal, grpc.StatusCode.RESOURCE_EXHAUSTED), text)
            return b""

        return handle

    async def _report_loads(self, request: bytes) -> bytes:
        uid, message = open_request(self._munge, "ReportLoads", request, LoadReport)
        now = time.time()
        self._intake.accept(to_report(message), user_name(uid, now), now, "grpc")
        return b""

    async def _answer(
        self, method: str, kind: type[Message], answer: Callable[[str, Any], Message], request: bytes
    ) -> bytes:
        uid, message = open_request(self._munge, method, request, kind)
        now = time.monotonic()
        paid_until = max(self._paid_until.get(uid, now), now)
        if paid_until > now + _BURST_QUESTIONS:
            raise RefusedError(Refusal.OVER_QUOTA, "you have asked too much at once; try again in a minute")
        self._paid_until[uid] = paid_until + 1

        def work() -> bytes:
            started = time.thread_time()
            try:
                return seal_reply(self._munge, answer(user_name(uid, time.time()), message), uid)
            finally:
                self._paid_until[uid] += (time.thread_time() - started) * _QUESTIONS_IN_A_SECOND_OF_WORK

        # One at a time, so that a user's burst leaves a worker for the others.
        async with self._turns[uid]:
            return await asyncio.get_running_loop().run_in_executor(self._workers, work)
