"""The jobs on an execute node. Each has a cgroup, whose memory.max the starter has set to its request.

The agent writes only memory.high, so nothing that it does or fails to do can lower a job's limit.
"""

import asyncio
import contextlib
import logging
import os
from collections.abc import Mapping
from functools import partial
from pathlib import Path

from jobfit.agent import cgroup
from jobfit.agent.htcondor import startd
from jobfit.agent.htcondor.eviction import Eviction
from jobfit.agent.jobs import Booking, Job
from jobfit.agent.kernel import count_in, read_file, set_oom_score
from jobfit.agent.node import AgentConfig, Node
from jobfit.units import MIB

log = logging.getLogger(__name__)


class SlotCgroups:
    is_held_by_kernel = True

    def __init__(self, base: Path | None) -> None:
        self.base = base

    def folder(self, job: Job) -> str:
        return f"{self.base}/{job.name}"

    def find_jobs(self) -> dict[str, int]:
        found = {}
        with cgroup.unless_gone():
            for entry in os.scandir(self.base) if self.base else ():
                with cgroup.unless_gone():
                    if entry.is_dir() and count_in(read_file(f"{entry.path}/cgroup.events"), b"populated "):
                        found[entry.name] = entry.inode()
        return found

    def apply(self, job: Job) -> bool:
        if job.booking and not job.is_evicted:
            folder, high_bytes = self.folder(job), job.allowance_bytes
            if high_bytes:
                high_bytes = cgroup.high_bytes(cgroup.used_bytes(folder), high_bytes, job.is_waiting)
            cgroup.set_limit(f"{folder}/memory.high", high_bytes)
        return True

    def used_bytes(self, job: Job) -> int:
        return cgroup.used_bytes(self.folder(job))

    def pids(self, job: Job) -> dict[str, list[int]]:
        return {"": cgroup.pids(self.folder(job))}

    def was_killed_by_kernel(self, job: Job) -> bool:
        return False  # The kernel kills the whole cgroup, and the starter reports that by itself.

    def kill(self, job: Job) -> None:
        """The starter holds a job that ends so. It would take a plain signal for the job's own end."""
        if self.find_jobs().get(job.name) == job.run_id:
            cgroup.kill_as_out_of_memory(self.folder(job))

    def forget(self, job: Job) -> None:
        """There is nothing to let go of."""


class ExecuteNode(Node):
    enforcer: SlotCgroups

    def __init__(self, config: AgentConfig) -> None:
        super().__init__(config)
        self.settings: Mapping[str, str] = {}  # The startd's.
        self.evictions: dict[str, str] = {}  # The reason, by the startd's name for the run.
        self.unseen_bytes: dict[str, int] = {}  # For the guard.
        self.has_new_job = asyncio.Event()
        # A restarted agent must find its jobs, and not take the node for larger than it is.
        try:
            size, base = config.path("sizes").read_text().split(" ", 1)
            self._scheduled_bytes, self.enforcer = int(size), SlotCgroups(Path(base))
        except (OSError, ValueError):
            self._scheduled_bytes, self.enforcer = self.memory_bytes, SlotCgroups(None)

    @property
    def scheduled_bytes(self) -> int:
        return self._scheduled_bytes

    def job_started(self, job: Job) -> None:
        self.has_new_job.set()

    def job_checked(self, job: Job) -> None:
        """HTCondor has no note of a wait, and no limit that one could extend."""

    def adjust_processes(self, job: Job) -> None:
        with contextlib.suppress(OSError):
            set_oom_score(cgroup.pids(self.enforcer.folder(job)), self.oom_score(job))

    def release(self) -> None:
        """A job whose eviction was not finished runs on."""
        for job in self.jobs.values():
            job.is_evicted = False
        super().release()
        startd.ad_path(self.config).unlink(missing_ok=True)

    async def read_slots(self) -> list[startd.Slot]:
        """Learns each new job's booking from its slot."""
        self.find_jobs()
        # A slot can get another job while the startd is asked, so only those that were there before count.
        before = list(self.jobs.values())
        slots = await startd.read_slots(self.settings)
        self.find_jobs()
        busy = [slot for slot in slots if slot.run]
        found = {slot.name: job for job in self.jobs.values() if (slot := startd.slot_of(job.name, busy))}
        # Such a slot is still taking in its job's files, or runs it in Docker.
        self.unseen_bytes = {slot.name: slot.memory_mib * MIB for slot in busy if slot.name not in found}
        if slots:
            self._scheduled_bytes = slots[0].node_mib * MIB
        with contextlib.suppress(OSError):
            if self.enforcer.base:
                self.config.path("sizes").write_text(f"{self._scheduled_bytes} {self.enforcer.base}")
        for slot in busy:
            job = found.get(slot.name)
            if job and job in before and not job.is_confirmed:
                with cgroup.unless_gone():
                    self._confirm(job, slot)
        # HTCondor gives all jobs one score, by which the kernel would take the largest and not a borrower.
        if any(job.booking for job in self.jobs.values()):
            for job in self.jobs.values():
                if job.is_confirmed:
                    self.adjust_processes(job)
        return slots

    def _confirm(self, job: Job, slot: startd.Slot) -> None:
        folder = self.enforcer.folder(job)
        # The starter moves the job into its cgroup, sets the limit, and last turns on this.
        if read_file(f"{folder}/memory.oom.group") != b"1\n":
            return
        limit_bytes = cgroup.read_limit(f"{folder}/memory.max")
        request_mib = limit_bytes // MIB if limit_bytes else slot.request_mib
        if 0 < slot.memory_mib < min(slot.request_mib, request_mib):
            job.booking = Booking(False, request_mib, slot.memory_mib)
            log.info(
                "job %s is job %s, booked at %d of %d MiB",
                job.name,
                slot.job_id,
                slot.memory_mib,
                request_mib,
            )
        job.booked_bytes, job.is_confirmed = slot.memory_mib * MIB, True
        self.files.save(job)

    async def evict(self, job: Job, why: str) -> None:
        eviction = Eviction(job.name, self.enforcer.folder(job), partial(self.enforcer.kill, job))
        await eviction.carry_out(why, self.settings, self.evictions)
