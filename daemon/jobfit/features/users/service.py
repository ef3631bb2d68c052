"""Answers users on other hosts, each only about their own jobs, and none at the cost of the others."""

import asyncio
import json
import logging
import os
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial

from google.protobuf.message import Message

from jobfit.core.records.run import State
from jobfit.daemon.feature_process import ProcessContext
from jobfit.daemon.network import LISTEN_AGAIN_SECONDS, listen, refusals_metric
from jobfit.errors import JobfitError
from jobfit.history.job_story import find_story
from jobfit.rpc.callers import Refusal, RefusedError, user_name
from jobfit.rpc.client import Client
from jobfit.rpc.listener import Call, Method
from jobfit.store.database import Store, StoreError
from jobfit.store.runs import RunFilter, find_frames
from jobfit.v1.fit_pb2 import FitRequest, FitResponse
from jobfit.v1.user_pb2 import ExplainRequest, ExplainResponse, JobsRequest, JobsResponse, SealedReply

log = logging.getLogger(__name__)

_NICENESS = 5  # Where cores are short, Fit goes first.
_MAX_RUNS = 50_000
_MAX_LIST_ENTRIES = 1000
_LISTS = ("accounts", "partitions", "job_ids", "clusters", "qos", "names")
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
    turns = _Turns()
    return {
        "Advise": partial(turns.answer, partial(_advise, context)),
        "Explain": partial(turns.answer, partial(_explain, context, store)),
        "Jobs": partial(turns.answer, partial(_jobs, store)),
    }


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
            started = time.thread_time()
            try:
                return call.reply(answer(user_name(uid, time.time()), call.body))
            except StoreError as error:
                log.debug("a user's call failed: %s", error)
                raise RefusedError(Refusal.UNAVAILABLE, "its store failed") from None
            finally:
                self._paid_until[uid] += (time.thread_time() - started) * _QUESTIONS_PER_SECOND_OF_WORK

        # One at a time, so that a user's burst leaves a worker for the others.
        async with self._locks[uid]:
            return await asyncio.get_running_loop().run_in_executor(_WORKERS, work)


def _advise(context: ProcessContext, user: str, body: bytes) -> FitResponse:
    request = FitRequest.FromString(body)
    request.user = user.encode(errors="replace")
    request.dry_run = True
    with Client(context.settings.daemon.socket) as client:
        return client.fit(request)


def _explain(context: ProcessContext, store: Store, user: str, body: bytes) -> ExplainResponse:
    request = ExplainRequest.FromString(body)
    clusters = _checked(list(request.clusters)) or tuple(filter(None, [context.settings.daemon.cluster]))
    job_id, decision_id = _checked([request.job_id, request.decision_id])
    story = find_story(store, job_id, () if clusters == ("all",) else clusters, decision_id, user)
    return ExplainResponse(lines=story.lines(), json=json.dumps(story.as_object()))


def _jobs(store: Store, user: str, body: bytes) -> JobsResponse:
    request = JobsRequest.FromString(body)
    if set(request.users) - {user}:
        raise JobfitError(f"from here you can see only your own jobs, which are {user}'s")
    if not set(request.states) <= set(State):
        raise RefusedError(Refusal.MALFORMED)
    wanted = RunFilter(
        start_time=request.start_time if request.HasField("start_time") else None,
        end_time=request.end_time if request.HasField("end_time") else None,
        users=(user,),
        states=tuple(map(State, set(request.states))),
        only_doubted=request.only_doubted,
        **{name: _checked(list(getattr(request, name))) for name in _LISTS},
    )
    parts, runs = [], 0
    with closing(find_frames(store, wanted)) as frames:
        for frame in frames:
            runs += frame.height
            if runs > _MAX_RUNS:
                raise JobfitError(f"you have over {_MAX_RUNS:,} such jobs; ask for fewer with -S and -E")
            parts.append(frame.write_ndjson().encode())
    return JobsResponse(json_lines=b"".join(parts))


def _checked(texts: list[str]) -> tuple[str, ...]:
    if len(texts) > _MAX_LIST_ENTRIES:
        raise RefusedError(Refusal.OVERSIZED, f"a list may have {_MAX_LIST_ENTRIES:,} entries")
    if any("\0" in text for text in texts):
        raise RefusedError(Refusal.MALFORMED)
    return tuple(texts)
