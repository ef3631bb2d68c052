"""What the jobs that use each module take of the cluster, and how well they use it."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import polars as pl

from jobfit.core.profile.built_in import PROFILES, profile_of
from jobfit.core.profile.match import ProfileMatcher
from jobfit.core.records.run import Run
from jobfit.features.modules.ownership import CLOCK_SLACK_SECONDS
from jobfit.features.modules.queries import LoadFilter, count_loads, module_pattern, modules_at_submit
from jobfit.formats.run_frame import runs_in
from jobfit.store.database import Store
from jobfit.store.profiles import adopted_profiles
from jobfit.store.runs import RunFilter, find_frames
from jobfit.units import DAY, HOUR

_MAX_WAIT_SECONDS = 90 * DAY  # From a decision to its array's last task, or its job's rerun.
_SCHEMA = {
    "module": pl.String,
    "users": pl.Int64,
    "runs": pl.Int64,
    "core_hours": pl.Float64,
    "cpu_efficiency": pl.Float64,
    "memory_efficiency": pl.Float64,
    "profile": pl.String,
    "profile_share": pl.Float64,
}


@dataclass(slots=True)
class _Sums:
    users: set[str | None] = field(default_factory=set)
    profiles: Counter[str] = field(default_factory=Counter)
    runs: int = 0
    core_seconds: float = 0
    # Each pair is summed only over the runs for which both are known.
    cpu_seconds: float = 0
    cpu_seconds_held: float = 0
    byte_seconds: float = 0
    byte_seconds_held: float = 0

    def add(self, run: Run, profile: str | None) -> None:
        self.users.add(run.user)
        self.runs += 1
        if profile:
            self.profiles[profile] += 1
        seconds = run.trusted_elapsed_seconds or 0
        self.core_seconds += seconds * (run.cpus or 0)
        if run.trusted_cpu_seconds is not None and run.cpus and seconds:
            self.cpu_seconds += run.trusted_cpu_seconds
            self.cpu_seconds_held += seconds * run.cpus
        if run.trusted_peak_memory_bytes and run.requested_memory_bytes:
            self.byte_seconds += run.trusted_peak_memory_bytes * seconds
            self.byte_seconds_held += run.requested_memory_bytes * seconds

    def figures(self) -> tuple[object, ...]:
        profile, count = min(self.profiles.items(), key=lambda pair: (-pair[1], pair[0]), default=(None, 0))
        return (
            len(self.users),
            self.runs,
            round(self.core_seconds / HOUR, 3),
            _share(self.cpu_seconds, self.cpu_seconds_held),
            _share(self.byte_seconds, self.byte_seconds_held),
            profile,
            _share(count, self.profiles.total()),
        )


def _share(part: float, whole: float) -> float | None:
    return round(part / whole, 6) if whole else None


def cost_by_module(store: Store, loads: LoadFilter, runs: RunFilter, cluster: str) -> pl.DataFrame:
    """A run counts in full for each module that it loaded, inherited or named. The costliest come first."""
    adopted = adopted_profiles(store, cluster)
    names, place_of = (
        (adopted.names, ProfileMatcher(adopted).profile_of) if adopted else (PROFILES, profile_of)
    )
    sums: dict[str, _Sums] = defaultdict(_Sums)
    is_wanted = module_pattern(loads.modules).match
    with closing(find_frames(store, runs)) as frames:
        for frame in frames:
            ended = [run for run in runs_in(frame) if run.has_ended]
            for run, modules in _with_modules(store, ended, loads):
                place = place_of(run)
                profile = None if place is None or place < 0 else names[place]
                for module in filter(is_wanted, modules):
                    sums[module].add(run, profile)
    rows = [(module, *each.figures()) for module, each in sums.items()]
    return pl.DataFrame(rows, _SCHEMA, orient="row").sort("core_hours", "module", descending=[True, False])


class _Loaded(NamedTuple):
    """Modules of the job that had an id at these times."""

    cluster: str
    first_time: float
    last_time: float
    modules: list[str]

    def is_of(self, run: Run) -> bool:
        """An id is used again, and by other clusters."""
        is_in_time = (
            self.first_time - CLOCK_SLACK_SECONDS <= (run.end_time or self.first_time)
            and (run.submit_time or self.last_time) <= self.last_time + CLOCK_SLACK_SECONDS
        )
        return is_in_time and (self.cluster == run.cluster or not self.cluster or not run.cluster)


def _with_modules(store: Store, runs: list[Run], wanted: LoadFilter) -> Iterator[tuple[Run, set[str]]]:
    job_ids = tuple({job_id for run in runs for job_id in (run.array_job_id, run.raw_job_id) if job_id})
    loads = _loads_by_job(store, job_ids, wanted) if job_ids else {}
    for run in runs:
        modules: set[str] = set()
        for job_id in {run.array_job_id or run.raw_job_id, run.raw_job_id}:
            for loaded in loads.get((job_id, run.user), ()):
                if loaded.is_of(run):
                    modules.update(loaded.modules)
        if modules:
            # A script names gromacs, and gromacs/2024.1 is loaded.
            yield run, modules - {module.rpartition("/")[0] for module in modules}


def _loads_by_job(
    store: Store, job_ids: tuple[str, ...], wanted: LoadFilter
) -> dict[tuple[str, str | None], list[_Loaded]]:
    """By job id and user."""
    found: dict[tuple[str, str | None], list[_Loaded]] = defaultdict(list)
    keys = ("cluster", "job_id", "user", "module")
    counted = count_loads(store, keys, replace(wanted, job_ids=job_ids, start_time=None, end_time=None))
    rows = counted.select(*keys, "first_time", "last_time")
    for cluster, job_id, user, module, first_time, last_time in rows.iter_rows():
        found[job_id, user].append(_Loaded(cluster, first_time, last_time, [module]))
    # What a job inherits was loaded elsewhere, and not by name.
    if not (wanted.hosts or wanted.only_asked):
        for cluster, job_id, user, time, names in modules_at_submit(store, job_ids):
            found[job_id, user].append(_Loaded(cluster, time, time + _MAX_WAIT_SECONDS, names))
    return found
