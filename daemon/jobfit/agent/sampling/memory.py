"""Memory without page cache, and its peak."""

import contextlib
import os
from dataclasses import dataclass
from weakref import WeakKeyDictionary

from jobfit.agent import cgroup
from jobfit.agent.kernel import read_file
from jobfit.agent.sampling.source import Readings, SampledJob, Source

_PAGE_BYTES = os.sysconf("SC_PAGE_SIZE")


@dataclass(slots=True)
class _Peaks:
    used_bytes: int = 0
    cache_bytes: int = 0
    kernel_bytes: int = 0  # memory.peak, which is of both together.
    last_cache_bytes: int = 0


class Memory(Source):
    is_frequent = True

    def __init__(self) -> None:
        self._peaks = WeakKeyDictionary[SampledJob, _Peaks]()

    def read(self, job: SampledJob) -> Readings:
        if not job.cgroup:
            # No peak: accounting's has no page cache here, and counts shared memory, which this does not.
            sizes = (text.split(b" ", 3) for text in job.read_each("statm"))
            return {"memory_bytes": sum(int(size[1]) - int(size[2]) for size in sizes) * _PAGE_BYTES}
        peaks = self._peaks.setdefault(job, _Peaks())
        used, cache = cgroup.used_and_cache_bytes(job.cgroup)
        with contextlib.suppress(FileNotFoundError):  # Before Linux 5.19.
            # A new record of the kernel's shows a spike that came and went between two looks.
            if (record := int(read_file(f"{job.cgroup}/memory.peak"))) > peaks.kernel_bytes:
                spike = record - max(cache, peaks.last_cache_bytes)
                peaks.used_bytes, peaks.kernel_bytes = max(peaks.used_bytes, spike), record
        peaks.used_bytes, peaks.cache_bytes = max(peaks.used_bytes, used), max(peaks.cache_bytes, cache)
        peaks.last_cache_bytes = cache
        readings: Readings = {
            "memory_bytes": used,
            "peak_memory_bytes": peaks.used_bytes,
            "page_cache_bytes": peaks.cache_bytes,
        }
        with contextlib.suppress(FileNotFoundError):
            readings["swap_bytes"] = int(read_file(f"{job.cgroup}/memory.swap.current"))
        return readings
