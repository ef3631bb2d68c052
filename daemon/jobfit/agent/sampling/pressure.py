"""The time in which some of a job's tasks were stalled. It takes a cgroup, and a kernel with PSI on."""

from jobfit.agent.kernel import read_file
from jobfit.agent.sampling.source import Readings, SampledJob, Source


class Pressure(Source):
    def read(self, job: SampledJob) -> Readings:
        readings: Readings = {}
        for resource in ("cpu", "memory", "io") if job.cgroup else ():
            some = read_file(f"{job.cgroup}/{resource}.pressure").partition(b"\n")[0]
            readings[f"{resource}_stall_seconds"] = round(int(some.rpartition(b"total=")[2]) / 1e6, 2)
        return readings
