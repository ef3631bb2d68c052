"""Jobs under cgroup v2: SCOPE/JOB/step_STEP/user holds the user's processes.

Slurm writes the job's limits again at each step's start, with the allocation as memory.high. Each write is
answered with the limits of the request. Only `user` is ever slowed or killed, as slurmstepd lives beside it.
"""

import contextlib
import math
import os
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from jobfit.agent import cgroup
from jobfit.agent.jobs import Job, JobFiles, Step
from jobfit.agent.kernel import IN_CLOSE_WRITE, IN_CREATE, Watches
from jobfit.agent.slurm.config import CgroupRules, Limits
from jobfit.agent.slurm.controller import NodeFacts
from jobfit.units import MIB

SCOPE_OWNER = ""  # Of the watch for new jobs.

_JOB_FOLDER = re.compile(r"job_(\d+)|(s[0-9A-Z]{13})")


class Cgroups:
    is_held_by_kernel = True

    def __init__(self, node: str, rules: CgroupRules, facts: NodeFacts, files: JobFiles) -> None:
        self.watches = Watches()
        self.scope: Path | None = None
        # Whether the latest job came with lifted limits, which shows what slurmd has read. None before any.
        self.is_slurmd_lifted: bool | None = None
        self.unlifted_time = 0.0  # When one last did not.
        self._node = node
        self._rules = rules
        self._facts = facts
        self._files = files
        self._scope_inode = 0

    def find_jobs(self) -> dict[str, int]:
        self._find_scope()
        found = {}
        for entry in os.scandir(self.scope) if self.scope else ():
            if match := _JOB_FOLDER.fullmatch(entry.name):
                found[match[1] or match[2]] = entry.inode()
        return found

    def _folder(self, job: Job) -> str:
        if self.scope is None:
            raise FileNotFoundError
        return f"{self.scope}/{'job_' if job.name.isdecimal() else ''}{job.name}"

    def _find_scope(self) -> None:
        """slurmd makes it, perhaps after we have started, and perhaps again."""
        with contextlib.suppress(FileNotFoundError):
            if self.scope and self.scope.stat().st_ino == self._scope_inode:
                return
        self.watches.remove(SCOPE_OWNER)
        names = (f"{self._node}_slurmstepd.scope", "slurmstepd.scope")
        self.scope = next(
            (path for name in names for path in self._rules.mount.glob(f"*.slice/{name}")), None
        )
        if self.scope:
            self._scope_inode = self.scope.stat().st_ino
            self.watches.add(self.scope, IN_CREATE, SCOPE_OWNER)

    def locate(self, pid: int) -> tuple[str, str] | None:
        self._find_scope()
        path = self._rules.mount / cgroup.name_of(pid)
        if self.scope is None or not path.is_relative_to(self.scope):
            return None
        job, step, part, *_ = (*path.relative_to(self.scope).parts, "", "", "")
        match = _JOB_FOLDER.fullmatch(job)
        return (match[1] or match[2], step.removeprefix("step_")) if match and part == "user" else None

    def has_batch_step(self, job: Job) -> bool:
        return "batch" in dict(self._steps(job))

    def apply(self, job: Job) -> bool:
        folder = self._folder(job)
        self.watches.add(Path(folder), IN_CREATE, job.name)
        self.watches.add(Path(folder, "memory.high"), IN_CLOSE_WRITE, job.name)
        steps = dict(self._steps(job))
        if "extern" in steps:
            with contextlib.suppress(FileNotFoundError):  # An ssh session is adopted by a write to this.
                adopted = Path(steps["extern"], "task_special/cgroup.procs")
                self.watches.add(adopted, IN_CLOSE_WRITE, job.name)
        is_settled = self._read_allocations(job, folder, steps)
        is_known = job.booked_bytes and (job.is_claimed or job.is_confirmed)
        if not is_known or job.is_evicted or (job.has_own_limits and job.booking is None):
            return is_settled
        _set_limits(folder, self._limits(job.request_bytes))
        cap = min(filter(None, (job.allowance_bytes, job.unconfirmed_bytes)), default=None)
        job.outside_bytes = job_used = cgroup.used_bytes(folder) if cap else 0
        for name, step in job.steps.items():
            with cgroup.unless_gone():
                limits = self._limits(job.step_request_bytes(step))
                if cap:
                    used = cgroup.used_bytes(steps[name])
                    high = cgroup.high_bytes(used, used + cap - job_used, job.is_waiting)
                    job.outside_bytes = min(job.outside_bytes, max(0, job_used - used))
                    limits = replace(limits, high_bytes=min(limits.high_bytes, high))
                _set_limits(steps[name], limits)
        return is_settled

    def read_allocations(self, job: Job) -> None:
        with cgroup.unless_gone():
            self._read_allocations(job, self._folder(job), dict(self._steps(job)))

    def _read_allocations(self, job: Job, folder: str, steps: dict[str, str]) -> bool:
        """Notes what Slurm has written, before it is written over. False while more is to come."""
        before = (job.booked_bytes, job.resized_bytes, list(job.steps))
        high = cgroup.read_limit(f"{folder}/memory.high")
        if high and not job.booked_bytes:
            job.booked_bytes = high
            self._note_whether_lifted(job, folder)
        elif high and self._facts.can_shrink_jobs and high < self._limits(job.booked_bytes).high_bytes - MIB:
            job.is_resizing, job.resized_bytes = True, high
        job.steps = {name: step for name, step in job.steps.items() if name in steps}
        for name in steps.keys() - job.steps.keys():
            with cgroup.unless_gone():
                if high := cgroup.read_limit(f"{steps[name]}/memory.high"):
                    job.steps[name] = Step(high)
        if (job.booked_bytes, job.resized_bytes, list(job.steps)) != before:
            self._files.save(job)
        return bool(steps) and len(job.steps) == len(steps)

    def _note_whether_lifted(self, job: Job, folder: str) -> None:
        hard = cgroup.read_limit(f"{folder}/memory.max") or math.inf
        job.has_own_limits = hard <= 1.01 * job.booked_bytes * max(1, self._rules.allowed_ram_percent / 100)
        # A job that fills the node has the same limit either way, and shows nothing of slurmd.
        is_small = hard < self._rules.max_ram_bytes(self._facts.scheduled_bytes) / 2
        if not job.has_own_limits:
            self.is_slurmd_lifted = True
        elif is_small:
            self.is_slurmd_lifted, self.unlifted_time = False, Path(folder).stat().st_ctime

    def _limits(self, size_bytes: int) -> Limits:
        return self._rules.limits(size_bytes, self._facts.real_bytes, self._facts.swap_counts_ram)

    def _steps(self, job: Job) -> Iterator[tuple[str, str]]:
        for entry in os.scandir(self._folder(job)):
            if entry.name.startswith("step_"):
                yield entry.name.removeprefix("step_"), f"{entry.path}/user"

    def used_bytes(self, job: Job) -> int:
        return cgroup.used_bytes(self._folder(job))

    def pids(self, job: Job) -> dict[str, list[int]]:
        return {name: cgroup.pids(user) for name, user in self._steps(job)}

    def was_killed_by_kernel(self, job: Job) -> bool:
        return cgroup.was_killed_by_node(self._folder(job))

    def kill(self, job: Job) -> None:
        """By the kernel's OOM killer, since Slurm's OUT_OF_MEMORY comes from its count."""
        # The script goes first, so that it cannot carry on after a step.
        for _, user in sorted(self._steps(job), key=lambda step: step[0] != "batch"):
            cgroup.kill_as_out_of_memory(user)

    def forget(self, job: Job) -> None:
        self.watches.remove(job.name)


def _set_limits(folder: str, limits: Limits) -> None:
    wanted = {"high": limits.high_bytes, "max": limits.max_bytes, "swap.max": limits.swap_bytes}
    for name, size_bytes in wanted.items():
        with contextlib.suppress(FileNotFoundError):  # A kernel may not count swap.
            if size_bytes is not None:
                cgroup.set_limit(f"{folder}/memory.{name}", size_bytes)
