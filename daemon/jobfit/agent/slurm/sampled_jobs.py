"""The jobs that the sampler reads. They are found by their slurmstepds, however Slurm confines them."""

import contextlib
import re
from pathlib import Path

from jobfit.agent import cgroup
from jobfit.agent.sampling.source import SampledJob
from jobfit.agent.slurm.config import NodeConfig
from jobfit.agent.slurm.processes import Processes

_INTERACTIVE_STEP = "4294967290"
_JOB_CGROUP = re.compile(r"(.*slurmstepd\.scope/[^/]+)/step_")


class SampledJobs:
    def __init__(self, config: NodeConfig) -> None:
        self._processes = Processes(config.node, config.spool, set())
        self._mount = config.cgroups.mount if config.cgroups else cgroup.MOUNT
        self._jobs: dict[str, SampledJob] = {}

    def __call__(self) -> list[SampledJob]:
        before, self._jobs = self._jobs, {}
        for name, stepd in self._processes.find_jobs().items():
            steps = self._processes.pids_by_step(name)
            step_names = frozenset("interactive" if step == _INTERACTIVE_STEP else step for step in steps)
            job = self._jobs[name] = SampledJob(name, 0, None, steps=step_names)
            job.descendants = [pid for pids in steps.values() for pid in pids]
            job.cgroup = (before[name].cgroup if name in before else None) or self._cgroup_of(stepd)
        return list(self._jobs.values())

    def _cgroup_of(self, pid: int) -> str | None:
        with contextlib.suppress(OSError):
            if match := _JOB_CGROUP.match(cgroup.name_of(pid)):
                folder = Path(self._mount, match[1])
                return str(folder) if (folder / "memory.stat").exists() else None
        return None
