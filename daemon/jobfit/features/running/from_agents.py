"""What agents have sent, made into jobs' samples and runs' peaks.

A node is only ever asked about the jobs that the scheduler has put on it, so it cannot speak for another's.
"""

import json
import time
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeGuard

from jobfit.core.records.request import Trait
from jobfit.core.records.run import PeakKind, Run
from jobfit.features.running.intake import Inbox, Record
from jobfit.features.running.tables import WatchedJob
from jobfit.formats.reading import MAX_NUMBER
from jobfit.schedulers.interface import RunningJob
from jobfit.units import HOUR, MIB, MINUTE

Readings = dict[str, Any]

# A job's reading is the sum of its nodes', and unknown if any is.
_SUMMED = (
    *("cpu_seconds", "memory_bytes", "swap_bytes", "io_bytes", "written_bytes", "gpu_memory_bytes", "steps"),
)
_STALLS = ("cpu_stall_seconds", "memory_stall_seconds", "io_stall_seconds")
_GPU_TIMES = "seconds_since_gpus_busy"
_MAX_UNPACKED_BYTES = 4 * MIB
# A job's nodes see it start within this time of the scheduler, and end within it of one another.
_TOLERANCE_SECONDS = 2 * MINUTE
_MAX_ENDINGS = 100_000


def _is_number(value: object) -> TypeGuard[float]:
    return type(value) in (int, float) and 0 <= value <= MAX_NUMBER  # type: ignore[operator]


def _unpack(record: Record) -> dict[str, Readings]:
    """By the job's id or slot. Whatever is not a reading is left out."""
    try:
        jobs = json.loads(zlib.decompressobj().decompress(record.packed, _MAX_UNPACKED_BYTES))
        return {
            name: {
                key: value
                for key, value in readings.items()
                if (all(map(_is_number, value)) if key == _GPU_TIMES else _is_number(value))
            }
            for name, readings in jobs.items()
        }
    except (zlib.error, ValueError, AttributeError, TypeError, RecursionError):
        return {}


def _each(nodes: Sequence[Readings], name: str) -> list[Any]:
    """Empty unless every node has it."""
    values = [readings[name] for readings in nodes if name in readings]
    return values if len(values) == len(nodes) else []


def fill(jobs: Sequence[RunningJob], records: Mapping[str, Record], round_seconds: float) -> list[RunningJob]:
    """Gives a sample to each job whose nodes have all sent one. Returns the others."""
    by_host: defaultdict[str, list[RunningJob]] = defaultdict(list)
    for job in jobs:
        for host in job.hosts:
            by_host[host].append(job)
    parts: defaultdict[int, list[Readings]] = defaultdict(list)
    filled = set()
    for host in by_host.keys() & records.keys():
        record, reported = records[host], _unpack(records[host])
        for job in by_host[host]:
            readings = reported.get(job.slot or job.raw_job_id, {})
            if "cpu_seconds" in readings and record.time > job.start_time:
                parts[id(job)].append(readings | {"time": record.time})
                if len(parts[id(job)]) == len(job.hosts):
                    _fill(job, parts.pop(id(job)), round_seconds)
                    filled.add(id(job))
    return [job for job in jobs if id(job) not in filled]


def _fill(job: RunningJob, nodes: list[Readings], round_seconds: float) -> None:
    job.elapsed_seconds = max(_each(nodes, "time")) - job.start_time
    # One part of a heterogeneous job may wait while another works.
    job.nodes_seen = 0 if Trait.HETEROGENEOUS in job.traits else len(nodes)
    for names, combine in ((_SUMMED, sum), (_STALLS, max), (("spin_seconds",), min)):
        for name in names:
            values = _each(nodes, name)
            setattr(job, name, combine(values) if values else None)
    # A node that has had no connection reports none.
    network = [readings["network_bytes"] for readings in nodes if "network_bytes" in readings]
    job.network_bytes = sum(network) if network else None
    times = _each(nodes, _GPU_TIMES)
    # With a margin, since two rounds' samples can be more than a round apart.
    busy = sum(seconds <= 1.5 * round_seconds for own in times for seconds in own)
    if not job.gpus and job.gpu_memory_bytes:
        job.gpus = busy  # It has a shard, or GPUs that the scheduler does not count. Its work must show.
    if not job.gpus:
        job.gpu_memory_bytes = job.gpu_memory_bytes or None
        return
    if in_use := _each(nodes, "gpus_in_use"):
        job.gpu_utilization = min(1, sum(in_use) / job.gpus)
    if times:
        job.idle_gpus = max(0, job.gpus - busy)


class Endings:
    """Joins what each node says at a job's end. Only jobs that a round has listed can be told."""

    def __init__(self, inbox: Inbox, cluster: str) -> None:
        self._inbox = inbox
        self._cluster = cluster
        self._waiting: dict[tuple[str, str], list[Readings]] = {}  # By host, and id or slot.
        self._jobs: dict[tuple[str, str], tuple[WatchedJob, ...]] = {}
        self._has_new_jobs = False

    def expect(self, jobs: Iterable[WatchedJob]) -> None:
        """In place of those before, but for any that left the queue only lately. Any thread may call it."""
        old_time = time.time() - HOUR
        lately = {
            id(job): job for some in self._jobs.values() for job in some if (job.end_time or 0) > old_time
        }
        by_place: dict[tuple[str, str], tuple[WatchedJob, ...]] = {}
        for job in (*lately.values(), *jobs):
            if job.hosts:
                place = job.hosts.partition(",")[0], job.slot or job.raw_job_id
                by_place[place] = (*by_place.get(place, ()), job)
        self._jobs, self._has_new_jobs = by_place, True

    def take_runs(self) -> list[Run]:
        names = set()
        for host, records in self._inbox.take_endings().items():
            for record in records:
                for name, readings in _unpack(record).items():
                    self._waiting.setdefault((host, name), []).append(readings | {"time": record.time})
                    names.add(name)
        if self._has_new_jobs:
            self._has_new_jobs, old_time = False, time.time() - 2 * HOUR
            recent = [each for each in self._waiting.items() if each[1][-1]["time"] > old_time]
            self._waiting = dict(recent[-_MAX_ENDINGS:])
            names |= {name for _, name in self._waiting}
        places = [place for place in self._waiting if place[1] in names]
        return [run for place in places for run in self._runs_at(place)]

    def _runs_at(self, place: tuple[str, str]) -> Iterator[Run]:
        for job in self._jobs.get(place, ()):
            places = [(host, place[1]) for host in (job.hosts or "").split(",")]
            nodes = [
                own[-1]
                for each in places
                if (own := [readings for readings in self._waiting.get(each, ()) if _is_of(job, readings)])
            ]
            times = [readings["time"] for readings in nodes]
            if len(nodes) == len(places) and max(times) - min(times) <= _TOLERANCE_SECONDS:
                for each, readings in zip(places, nodes, strict=True):
                    self._waiting[each].remove(readings)
                    if not self._waiting[each]:
                        del self._waiting[each]
                run = self._run(job, nodes)
                if (
                    run.page_cache_bytes is not None
                    or run.gpu_utilization is not None
                    or run.peak_gpu_memory_bytes
                ):
                    yield run

    def _run(self, job: WatchedJob, nodes: list[Readings]) -> Run:
        """It has no state and no end, so accounting's record of it leads whichever comes first."""
        run = Run(
            cluster=self._cluster,
            raw_job_id=job.raw_job_id,
            job_id=job.job,
            submit_time=job.submit_time,
            start_time=job.start_time,
            user=job.user,
        )
        if (peaks := _each(nodes, "peak_memory_bytes")) and (caches := _each(nodes, "page_cache_bytes")):
            run.peak_memory_bytes, run.peak_node_memory_bytes = int(sum(peaks)), int(max(peaks))
            run.peak_kind = run.peak_node_kind = PeakKind.MEASURED
            run.page_cache_bytes = int(sum(caches))
        if job.gpus and (in_use := _each(nodes, "mean_gpus_in_use")):
            run.gpu_utilization = min(1, sum(in_use) / job.gpus)
        if (sizes := _each(nodes, "peak_gpu_memory_bytes")) and (job.gpus or any(sizes)):
            run.peak_gpu_memory_bytes = int(sum(sizes))
        return run


def _is_of(job: WatchedJob, readings: Readings) -> bool:
    """Not of the run before it, with the same id or in the same slot."""
    first_time: float = readings.get("first_time", 0)
    is_mostly_later: bool = first_time + readings["time"] > 2 * job.start_time
    return is_mostly_later and abs(first_time - job.start_time) <= _TOLERANCE_SECONDS
