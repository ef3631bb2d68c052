"""Answers users on other hosts, each only about the jobs that they may see, and none at others' cost."""

import asyncio
import json
import logging
import math
import os
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial

from google.protobuf.message import Message

from jobfit.daemon.feature_process import ProcessContext
from jobfit.daemon.network import LISTEN_AGAIN_SECONDS, listen, refusals_metric
from jobfit.errors import JobfitError
from jobfit.history.job_story import find_story
from jobfit.history.viewer import Viewer, checked
from jobfit.registry import capabilities, load
from jobfit.rpc.callers import Refusal, RefusedError, user_name
from jobfit.rpc.client import Client
from jobfit.rpc.listener import Call, Method
from jobfit.schedulers.interface import Role, SchedulerError, scheduler_of
from jobfit.settings import Settings
from jobfit.store.database import Store, StoreError
from jobfit.store.runs import Scope, find_frames
from jobfit.v1.fit_pb2 import FitRequest, FitResponse
from jobfit.v1.user_pb2 import ExplainRequest, ExplainResponse, JobsRequest, JobsResponse, SealedReply

log = logging.getLogger(__name__)

_NICENESS = 5  # Where cores are short, Fit goes first.
_MAX_RUNS = 50_000
_ROLE_SECONDS = 60
# A user may ask a burst of questions and then one a second. A slow one counts as many.
_BURST_QUESTIONS = 60
_QUESTIONS_PER_SECOND_OF_WORK = 5
_WORKERS = ThreadPoolExecutor(max_workers=2)


def run(context: ProcessContext) -> None:
    os.nice(_NICENESS)
    store = Store.open(context.settings.daemon.store, create=True)
    refusals: Counter[tuple[str, str]] = Counter()

    def count(refusal: Refusal) -> None:
        refusals["users", refusal.value] += 1

    serve = partial(listen, context, "user_listener", "users", partial(user_methods, context, store), count)
    context.repeat("user_listener", serve, lambda: LISTEN_AGAIN_SECONDS)
    while not context.stopping.wait(1):
        context.publish(refusals_metric(dict(refusals)))


def user_methods(context: ProcessContext, store: Store) -> dict[str, Method]:
    turns, roles = _Turns(), _Roles()
    answers: dict[str, Callable[[Viewer, bytes], Message]] = {"Explain": _explain, "Jobs": _jobs}
    for folder, capability in capabilities():
        answers |= {method: load(folder, name) for method, name in capability.user_calls.items()}

    def for_viewer(answer: Callable[[Viewer, bytes], Message], user: str, body: bytes) -> Message:
        settings = context.settings
        role = roles.of(user, settings)
        # These two can read the store anyway.
        is_admin = role.is_admin or user in {user_name(uid, time.time()) for uid in (0, os.getuid())}
        scope = Scope(user, role.accounts, settings.daemon.cluster)
        return answer(Viewer(store, settings, scope, is_admin), body)

    methods: dict[str, Method] = {"Advise": partial(turns.answer, partial(_advise, context))}
    return methods | {
        name: partial(turns.answer, partial(for_viewer, each)) for name, each in answers.items()
    }


class _Roles:
    """While the scheduler does not answer, everyone sees only their own jobs."""

    def __init__(self) -> None:
        self._known: dict[str, tuple[float, Role]] = {}

    def of(self, user: str, settings: Settings) -> Role:
        until, role = self._known.get(user, (-math.inf, Role()))
        if time.monotonic() > until and settings.daemon.scheduler != "none":
            try:
                role = scheduler_of(settings).roles(user).get(user, Role())
            except SchedulerError as error:
                log.warning("coordinators and admins see only their own jobs for now: %s", error)
                role = Role()
            self._known[user] = time.monotonic() + _ROLE_SECONDS, role
        return role


class _Turns:
    """Shares the workers between users."""

    def __init__(self) -> None:
        self._paid_until: dict[int, float] = {}
        self._locks: dict[int, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def answer(self, answer: Callable[[str, bytes], Message], call: Call) -> SealedReply:
        uid, now = call.uid, time.monotonic()
        paid_until = max(self._paid_until.get(uid, now), now)
        if paid_until > now + _BURST_QUESTIONS:
            raise RefusedError(Refusal.OVER_QUOTA, "you have asked too much at once; try again in a minute")
        self._paid_until[uid] = paid_until + 1

        def work() -> SealedReply:
            started = time.process_time()  # Sums are worked out in many threads.
            try:
                return call.reply(answer(user_name(uid, time.time()), call.body))
            except StoreError as error:
                log.debug("a user's call failed: %s", error)
                raise RefusedError(Refusal.UNAVAILABLE, "its store failed") from None
            finally:
                self._paid_until[uid] += (time.process_time() - started) * _QUESTIONS_PER_SECOND_OF_WORK

        # One at a time, so that a user's burst leaves a worker for the others.
        async with self._locks[uid]:
            return await asyncio.get_running_loop().run_in_executor(_WORKERS, work)


def _advise(context: ProcessContext, user: str, body: bytes) -> FitResponse:
    request = FitRequest.FromString(body)
    request.user = user.encode(errors="replace")
    request.dry_run = True
    with Client(context.settings.daemon.socket) as client:
        return client.fit(request)


def _explain(viewer: Viewer, body: bytes) -> ExplainResponse:
    request = ExplainRequest.FromString(body)
    clusters = checked(list(request.clusters)) or tuple(filter(None, [viewer.settings.daemon.cluster]))
    job_id, decision_id = checked([request.job_id, request.decision_id])
    scope = viewer.scope
    if scope.cluster and clusters != (scope.cluster,):  # Another cluster's account may have the same name.
        scope = Scope(scope.user)
    story = find_story(viewer.store, job_id, () if clusters == ("all",) else clusters, decision_id, scope)
    return ExplainResponse(lines=story.lines(), json=json.dumps(story.as_object()))


def _jobs(viewer: Viewer, body: bytes) -> JobsResponse:
    wanted = viewer.run_filter(JobsRequest.FromString(body))
    parts, runs = [], 0
    with closing(find_frames(viewer.store, wanted)) as frames:
        for frame in frames:
            runs += frame.height
            if runs > _MAX_RUNS:
                raise JobfitError(f"you have over {_MAX_RUNS:,} such jobs; ask for fewer with -S and -E")
            parts.append(frame.write_ndjson().encode())
    return JobsResponse(json_lines=b"".join(parts))
