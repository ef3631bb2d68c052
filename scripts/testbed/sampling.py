"""Real programs and a stand-in for NVML, and the agent's sampler over processes that a test has started."""

import contextlib
import os
import signal
import subprocess
from collections import defaultdict
from pathlib import Path

from jobfit.agent.kernel import read_process
from jobfit.agent.sampling.source import SampledJob

_PROGRAMS = Path(__file__).with_name("programs")


def build_nvml(folder):
    """Gives the environment in which it is found. The GPUs are described in FOLDER/gpus."""
    library = folder / "libnvidia-ml.so.1"
    argv = ["gcc", "-shared", "-fPIC", f"-Wl,-soname,{library.name}", "-o", library, _PROGRAMS / "nvml.c"]
    subprocess.run(argv, check=True)
    return {"LD_LIBRARY_PATH": str(folder), "STAND_IN_GPUS": str(folder / "gpus")}


def set_gpus(folder, *lines):
    (folder / "gpus.part").write_text("".join(f"{line}\n" for line in lines))
    (folder / "gpus.part").replace(folder / "gpus")


def build_loops(folder, with_mpi=False):
    compiler = ["mpicc", "-DWITH_MPI"] if with_mpi else ["gcc"]
    subprocess.run([*compiler, "-O2", "-o", folder / "loops", _PROGRAMS / "loops.c", "-lm"], check=True)
    return folder / "loops"


class Programs(contextlib.ExitStack):
    """Stands in for the scheduler, as what finds a sampler's jobs."""

    def __init__(self, folder):
        super().__init__()
        self._folder = folder
        self.pids = {}

    def start(self, name, script):
        process = subprocess.Popen(
            ["bash", "-c", script],
            cwd=self._folder,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            start_new_session=True,
        )
        self.pids[name] = process.pid
        self.callback(self._end, process)
        return process.pid

    def __call__(self):
        children = defaultdict(list)
        for pid in map(int, filter(str.isdecimal, os.listdir("/proc"))):  # noqa: PTH208
            with contextlib.suppress(OSError, ValueError):
                children[read_process(pid).parent].append(pid)
        jobs = [SampledJob(name, pid, None, [pid]) for name, pid in self.pids.items()]
        for job in jobs:
            for pid in job.descendants:
                job.descendants += children[pid]
        return jobs

    def _end(self, process):
        os.killpg(process.pid, signal.SIGTERM)  # mpirun passes it on.
        process.wait()


class Samples(list):
    """Stands in for a sampler's outbox."""

    def add(self, at, has_ended, jobs):
        self.append((at, has_ended, jobs))
