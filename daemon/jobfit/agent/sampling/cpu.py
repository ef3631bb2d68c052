"""CPU time."""

import os
from weakref import WeakKeyDictionary

from jobfit.agent.kernel import count_in, read_file
from jobfit.agent.sampling.source import Counter, Readings, SampledJob, Source

_TICKS_PER_SECOND = os.sysconf("SC_CLK_TCK")


def parse_stat(text: bytes) -> tuple[bytes, float, float]:
    """The state of a process or thread, its CPU seconds, and those of the children that were waited for."""
    fields = text.rpartition(b") ")[2].split(b" ", 15)
    user, system, child_user, child_system = map(int, fields[11:15])
    return fields[0], (user + system) / _TICKS_PER_SECOND, (child_user + child_system) / _TICKS_PER_SECOND


class Cpu(Source):
    def __init__(self) -> None:
        self._counters = WeakKeyDictionary[SampledJob, Counter]()

    def read(self, job: SampledJob) -> Readings:
        if job.cgroup:
            return {"cpu_seconds": count_in(read_file(f"{job.cgroup}/cpu.stat"), b"usage_usec ") / 1e6}
        seconds = sum(own + children for _, own, children in map(parse_stat, job.read_each("stat")))
        return {"cpu_seconds": round(self._counters.setdefault(job, Counter()).add(seconds), 2)}
