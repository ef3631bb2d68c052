"""What agents have sent, made into jobs' samples and runs' peaks.

A node is only ever asked about the jobs that the scheduler has put on it, so it cannot speak for another's.
"""

import json
import time
import zlib
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain
from typing import Any, TypeGuard

from jobfit.agent.sampling.reports import KEEP_SECONDS
from jobfit.core.records.request import Trait
from jobfit.core.records.run import PeakKind, Run
from jobfit.features.running.intake import Inbox, Record
from jobfit.features.running.tables import WatchedJob
from jobfit.formats.reading import MAX_NUMBER
from jobfit.schedulers.interface import RunKey, RunningJob
from jobfit.units import HOUR, MIB, MINUTE

Readings = dict[str, Any]

# A job's reading is the sum of its nodes', and unknown if any is.
_SUMMED = (
    *("cpu_seconds", "memory_bytes", "swap_bytes", "io_bytes", "written_bytes", "gpu_memory_bytes", "steps"),
)
_STALLS = ("cpu_stall_seconds", "memory_stall_seconds", "io_stall_seconds")
_GPU_TIMES = "seconds_since_gpus_busy"
_MAX_UNPACKED_BYTES = MIB  # Of one node at a time. A job takes about 500.
# A job's nodes see it start within this time of the scheduler, and end within it of one another.
_TOLERANCE_SECONDS = 2 * MINUTE
_MAX_UNCLAIMED = 512  # Of one node.


def _is_number(value: object) -> TypeGuard[float]:
    return type(value) in (int, float) and 0 <= value <= MAX_NUMBER  # type: ignore[operator]


def _unpack(records: Iterable[Record]) -> Iterator[tuple[str, Readings]]:
    """One node's, by the job's id or slot, with their time. Whatever is not a reading is left out."""
    room_bytes = _MAX_UNPACKED_BYTES
    for record in records:
        with suppress(zlib.error, ValueError, AttributeError, TypeError, RecursionError):
            text = zlib.decompressobj().decompress(record.packed, room_bytes)
            if not (room_bytes := room_bytes - len(text)):
                return
            for name, readings in json.loads(text).items():
                known = {
                    key: value
                    for key, value in readings.items()
                    if (all(map(_is_number, value)) if key == _GPU_TIMES else _is_number(value))
                }
                yield name, known | {"time": record.time}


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
        reported = dict(_unpack([records[host]]))
        for job in by_host[host]:
            readings = reported.get(job.slot or job.raw_job_id, {})
            if "cpu_seconds" in readings and readings["time"] > job.start_time:
                parts[id(job)].append(readings)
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
        self._jobs: dict[str, tuple[WatchedJob, ...]] = {}  # By id, or by SLOT@HOST.
        self._has_new_jobs = False
        self._told: dict[RunKey, tuple[WatchedJob, dict[str, Readings]]] = {}  # With each node's part.
        # By host. The round that is under way may yet list their jobs, and no later one can.
        self._unclaimed = defaultdict[str, deque[tuple[str, Readings]]](lambda: deque(maxlen=_MAX_UNCLAIMED))

    def expect(self, jobs: Iterable[WatchedJob]) -> None:
        """In place of those before, but for any that left the queue only lately. Any thread may call it."""
        old_time = time.time() - HOUR
        lately = (job for some in self._jobs.values() for job in some if (job.end_time or 0) > old_time)
        by_name: dict[str, tuple[WatchedJob, ...]] = {}
        for job in chain(lately, jobs):
            if job.hosts:
                name = f"{job.slot}@{job.hosts}" if job.slot else job.raw_job_id
                by_name[name] = (*by_name.get(name, ()), job)
        self._jobs, self._has_new_jobs = by_name, True

    def take_runs(self) -> list[Run]:
        if self._has_new_jobs:
            self._has_new_jobs, old_time = False, time.time() - KEEP_SECONDS
            while self._unclaimed:
                host, endings = self._unclaimed.popitem()
                for name, readings in endings:
                    self._claim(host, name, readings)
            self._told = {
                key: (job, parts)
                for key, (job, parts) in self._told.items()
                if any(readings["time"] > old_time for readings in parts.values())
            }
        for host, records in self._inbox.take_endings().items():
            for name, readings in _unpack(records):
                if not self._claim(host, name, readings):
                    self._unclaimed[host].append((name, readings))
        runs = []
        for job, parts in list(self._told.values()):
            if len(parts) > (job.hosts or "").count(","):
                del self._told[job.key]
                times = _each(list(parts.values()), "time")
                if max(times) - min(times) <= _TOLERANCE_SECONDS:
                    runs.append(self._run(job, list(parts.values())))
        return [
            run
            for run in runs
            if run.page_cache_bytes is not None
            or run.gpu_utilization is not None
            or run.peak_gpu_memory_bytes
        ]

    def _claim(self, host: str, name: str, readings: Readings) -> bool:
        for job in self._jobs.get(name) or self._jobs.get(f"{name}@{host}", ()):
            if host in (job.hosts or "").split(",") and _is_of(job, readings):
                self._told.setdefault(job.key, (job, {}))[1][host] = readings
                return True
        return False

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
    """Not of the run before it, with the same id or in the same slot, nor of the next in that slot."""
    first_time: float = readings.get("first_time", 0)
    if job.slot and first_time > job.time:
        return False
    is_mostly_later: bool = first_time + readings["time"] > 2 * job.start_time
    return is_mostly_later and abs(first_time - job.start_time) <= _TOLERANCE_SECONDS
