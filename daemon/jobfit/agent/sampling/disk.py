"""I/O, by process: a cgroup's io.stat has only block devices, and so nothing of NFS, Lustre or GPFS."""

from weakref import WeakKeyDictionary

from jobfit.agent.kernel import count_in
from jobfit.agent.sampling.source import Counter, Readings, SampledJob, Source

# Calls leave out mapped files, and storage leaves out the cache and some file systems.
_KEYS = ((b"rchar:", b"read_bytes:"), (b"wchar:", b"write_bytes:"))


class Disk(Source):
    def __init__(self) -> None:
        self._counters = WeakKeyDictionary[SampledJob, tuple[Counter, Counter]]()

    def read(self, job: SampledJob) -> Readings:
        if not (texts := job.read_each("io")):
            return {}
        read, written = (
            counter.add(max(sum(count_in(text, key) for text in texts) for key in keys))
            for counter, keys in zip(
                self._counters.setdefault(job, (Counter(), Counter())), _KEYS, strict=True
            )
        )
        return {"io_bytes": read + written, "written_bytes": written}
