"""Someone who asks about jobs, and how their filters travel to the daemon."""

from dataclasses import asdict, dataclass

import polars as pl

from jobfit.core.records.run import State
from jobfit.errors import JobfitError
from jobfit.formats.run_frame import RUN_SCHEMA
from jobfit.rpc.callers import Refusal, RefusedError
from jobfit.rpc.sealed import ask_daemon
from jobfit.settings import Settings
from jobfit.store.database import Store
from jobfit.store.runs import RunFilter, Scope
from jobfit.v1.user_pb2 import JobsRequest, JobsResponse

# The daemon's memory is capped, and a run that is summed takes about 1 kB.
MAX_RUNS_SUMMED = 500_000
_MAX_LIST_ENTRIES = 1000
_LISTS = ("users", "accounts", "partitions", "job_ids", "clusters", "qos", "names")


@dataclass(frozen=True, slots=True)
class Viewer:
    store: Store
    settings: Settings
    scope: Scope
    is_admin: bool = False

    def run_filter(self, request: JobsRequest) -> RunFilter:
        """It passes only the jobs in the scope."""
        if set(request.users) - {self.scope.user} and not self.scope.accounts:
            raise JobfitError(f"from here you can see only your own jobs, which are {self.scope.user}'s")
        if (
            not set(request.states) <= set(State)
            or max(abs(request.start_time), abs(request.end_time)) > 2**40
        ):
            raise RefusedError(Refusal.MALFORMED)
        return RunFilter(
            start_time=request.start_time if request.HasField("start_time") else None,
            end_time=request.end_time if request.HasField("end_time") else None,
            states=tuple(map(State, set(request.states))),
            only_doubted=request.only_doubted,
            scope=self.scope,
            max_runs=MAX_RUNS_SUMMED,
            **{name: checked(list(getattr(request, name))) for name in _LISTS},
        )


def checked(texts: list[str]) -> tuple[str, ...]:
    if len(texts) > _MAX_LIST_ENTRIES:
        raise RefusedError(Refusal.OVERSIZED, f"a list may have {_MAX_LIST_ENTRIES:,} entries")
    if any("\0" in text for text in texts):
        raise RefusedError(Refusal.MALFORMED)
    return tuple(texts)


def jobs_request(wanted: RunFilter) -> JobsRequest:
    known = JobsRequest.DESCRIPTOR.fields_by_name
    return JobsRequest(**{name: value for name, value in asdict(wanted).items() if name in known})


def ask_for_jobs(settings: Settings, address: str, wanted: RunFilter) -> pl.DataFrame:
    lines = ask_daemon(settings, address, "Jobs", jobs_request(wanted), JobsResponse).json_lines
    return pl.read_ndjson(lines, schema=RUN_SCHEMA) if lines else pl.DataFrame(schema=RUN_SCHEMA)
