"""What a user on another host is told: only ever of their own jobs."""

import json
from collections.abc import Callable
from contextlib import closing

from jobfit.core.records.run import State
from jobfit.errors import JobfitError
from jobfit.features.modules.hook_report import Refusal, RefusedError
from jobfit.rpc.client import Client
from jobfit.settings import Settings
from jobfit.store.database import Store
from jobfit.store.job_story import find_story
from jobfit.store.runs import RunFilter, find_frames
from jobfit.v1.fit_pb2 import FitRequest, FitResponse
from jobfit.v1.user_pb2 import ExplainRequest, ExplainResponse, JobsRequest, JobsResponse

_MOST_RUNS = 50_000
_MOST_CHOICES = 1000
_LISTS = ("accounts", "partitions", "job_ids", "clusters", "qos", "names")


class Answers:
    def __init__(self, store: Store, settings: Callable[[], Settings]) -> None:
        self._store = store
        self._settings = settings
        self._socket = settings().daemon.socket

    def advise(self, user: str, request: FitRequest) -> FitResponse:
        request.user = user.encode(errors="replace")
        request.dry_run = True
        with Client(self._socket) as client:
            return client.fit(request)

    def explain(self, user: str, request: ExplainRequest) -> ExplainResponse:
        clusters = _checked(list(request.clusters)) or tuple(filter(None, [self._settings().daemon.cluster]))
        job_id, decision_id = _checked([request.job_id, request.decision_id])
        story = find_story(self._store, job_id, () if clusters == ("all",) else clusters, decision_id, user)
        return ExplainResponse(lines=story.lines(), json=json.dumps(story.as_object()))

    def jobs(self, user: str, request: JobsRequest) -> JobsResponse:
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
        with closing(find_frames(self._store, wanted)) as frames:
            for frame in frames:
                runs += frame.height
                if runs > _MOST_RUNS:
                    raise JobfitError(f"you have over {_MOST_RUNS:,} such jobs; ask for fewer with -S and -E")
                parts.append(frame.write_ndjson().encode())
        return JobsResponse(json_lines=b"".join(parts))


def _checked(texts: list[str]) -> tuple[str, ...]:
    if len(texts) > _MOST_CHOICES:
        raise RefusedError(Refusal.OVERSIZED, f"a list may have {_MOST_CHOICES:,} entries")
    if any("\0" in text for text in texts):
        raise RefusedError(Refusal.MALFORMED)
    return tuple(texts)
