"""The agent's part in rebooking a running job, which Slurm allows from 26.05.

Each time a job's age doubles, its nodes add their peaks to a note after its tag. The daemon may answer with a
booking, to which the script's node then shrinks the job. Slurm refuses a step while that goes on, so a file
makes the cli_filter wait, and then tells it by how much to scale the job's later steps.
"""

import asyncio
import contextlib
import logging
import math
import random
import time
from dataclasses import replace

from jobfit.agent.commands import wait_for_event
from jobfit.agent.errors import AgentError
from jobfit.agent.jobs import Job
from jobfit.agent.kernel import read_process
from jobfit.agent.slurm.controller import JobRecord
from jobfit.agent.slurm.node import SlurmNode
from jobfit.core.tag import Notes, PeakNote, find_notes, find_tag, put_notes, put_tag
from jobfit.units import MIB, show_bytes

log = logging.getLogger(__name__)

_SAMPLE_SECONDS = 5
_MAX_NODES = 32  # Each writes to the job.
_MAX_FIELD_LENGTH = 880  # Slurm takes a comment of 1024 bytes, and an eviction must still fit.
_POLLS = 6  # For the daemon's answer. The other nodes outlast the script's.
_LATER_POLLS = 2
_MAX_GROWTH = 1.02  # Since the job was measured.
_STEP_START_SECONDS = 30
_SRUN_WAIT_SECONDS = 120
# slurmd refuses a step's credential from the second in which it changed the job's limits.
_CREDENTIAL_SECONDS = 2


class Rebooker:
    def __init__(self, node: SlurmNode) -> None:
        self._node = node
        self._controller = node.controller
        self._srun_folder = node.config.path("rebooked")
        self._reports: dict[str, asyncio.Task[None]] = {}
        self._lookups: dict[str, asyncio.Task[None]] = {}
        self._shrinking: set[str] = set()

    async def run(self) -> None:
        node = self._node
        if not self._controller.facts.can_shrink_jobs:
            return
        self._srun_folder.mkdir(exist_ok=True)
        self._srun_folder.chmod(0o755)
        for job in node.jobs.values():
            job.is_resizing |= job.is_rebooked  # The last agent may not have finished.
        after_seconds = node.config.rebook_after_seconds
        while True:
            node.resize_seen.clear()
            self._forget_ended()
            for job in node.jobs.values():
                lookup = self._lookups.get(job.name)
                if job.is_resizing and job.name not in self._shrinking and (not lookup or lookup.done()):
                    self._lookups[job.name] = node.spawn(self._follow_resize(job))
                if after_seconds and not job.is_rebooked:
                    with contextlib.suppress(OSError):
                        self._sample(job, after_seconds)
            await wait_for_event(node.resize_seen, min(_SAMPLE_SECONDS, after_seconds / 8 or math.inf))

    def _forget_ended(self) -> None:
        jobs = self._node.jobs
        for tasks in (self._reports, self._lookups):
            for name in tasks.keys() - jobs.keys():
                tasks.pop(name).cancel()
        raw_ids = {job.raw_id for job in jobs.values()}
        with contextlib.suppress(OSError):
            for path in self._srun_folder.iterdir():
                if path.name not in raw_ids:
                    path.unlink()

    def _sample(self, job: Job, after_seconds: int) -> None:
        before_bytes, earlier_bytes = job.peak_bytes, job.earlier_peak_bytes
        job.peak_bytes = max(before_bytes, self._node.enforcer.used_bytes(job))
        age_seconds = 2 * job.measured_age_seconds or after_seconds / 2
        is_due = time.monotonic() - job.start_time >= age_seconds
        if is_due:
            job.measured_age_seconds, job.earlier_peak_bytes = age_seconds, job.peak_bytes
        if is_due or job.peak_bytes // MIB > before_bytes // MIB:
            self._node.files.save(job)
        # After a long absence of the agent, only the last of the ages that have passed counts.
        is_latest = time.monotonic() - job.start_time < 2 * age_seconds
        if is_due and is_latest and age_seconds >= after_seconds and job.name not in self._shrinking:
            peaks_mib = (math.ceil(size / MIB) or 1 for size in (job.peak_bytes, earlier_bytes))
            own = PeakNote(next(peaks_mib), next(peaks_mib), job.booked_bytes // MIB, 0, int(age_seconds), 0)
            if report := self._reports.get(job.name):
                report.cancel()
            self._reports[job.name] = self._node.spawn(self._report(job, own))

    def _can_be_rebooked(self, job: Job) -> bool:
        node = self._node
        keeps_promise = job.is_confirmed and not (
            node.config.fault or node.write_failed or job.has_own_limits
        )
        is_busy = job.is_rebooked or job.is_evicted or job.is_waiting
        return keeps_promise and not is_busy and job.nodes <= _MAX_NODES and job.peak_bytes < job.booked_bytes

    async def _report(self, job: Job, own: PeakNote) -> None:
        pause_seconds = own.answer_seconds / _POLLS
        # An array's tasks are all of one age, and so are a job's nodes.
        await asyncio.sleep(random.uniform(0, pause_seconds))
        for poll in range(_POLLS + _LATER_POLLS):
            try:
                has_script = self._node.enforcer.has_batch_step(job)
                is_over = has_script and poll >= _POLLS
                # A node that has added to the note must learn of the outcome, whatever has changed here.
                if is_over or not (poll or self._can_be_rebooked(job)):
                    return
                record = await self._controller.job(job.name)
                if not (record and await self._take_turn(job, record, own, has_script)):
                    return
            except (AgentError, OSError) as error:
                log.info("job %s is not rebooked for now: %s", job.name, error)
            await asyncio.sleep(pause_seconds)

    async def _take_turn(self, job: Job, record: JobRecord, own: PeakNote, has_script: bool) -> bool:
        """False once there is nothing more to wait for."""
        if record.is_rebooked:
            self._node.expect_resize(job)
            return False
        notes = find_notes(record.tag_field)
        if notes.peak is None or notes.peak.start_time != record.start_time:
            notes = Notes(notes.waited_seconds)  # Those of an earlier run go.
        if not self._is_as_tagged(job, record) or (notes.peak and notes.peak.age_seconds > own.age_seconds):
            return False
        noted = notes.peak if notes.peak and notes.peak.age_seconds == own.age_seconds else None
        # An offer for an earlier measurement lapses. But one that Slurm tried and gave up must stay, since a
        # requeue may bring that memory back.
        if noted is None and has_script and not job.was_shrink_sent:
            notes = replace(notes, rebook=None)
        if notes.rebook is None:
            await self._add_peak(record, notes, noted or replace(own, start_time=record.start_time), own)
        elif noted and has_script:
            await self._shrink(job, record, noted, notes.rebook.node_mib)
            return False
        return True

    def _is_as_tagged(self, job: Job, record: JobRecord) -> bool:
        """It runs with the memory that its tag says, and with the same on every node."""
        tag = record.tag
        if not (tag and tag.original) or tag.is_final or record.state != "RUNNING":
            return False
        is_unchanged = record.memory_mib * MIB == tag.held_unit_bytes <= tag.original.unit_bytes
        # Only a cgroup shows a node its own share of memory that is per CPU.
        is_share_known = self._node.config.cgroups or record.nodes == 1 or record.is_per_node
        is_even = bool(is_share_known) and record.node_bytes == job.booked_bytes
        return is_unchanged and is_even and len(record.tag_field.encode(errors="replace")) < _MAX_FIELD_LENGTH

    async def _add_peak(self, record: JobRecord, notes: Notes, noted: PeakNote, own: PeakNote) -> None:
        """Where two nodes write at once, the loser's bit is lost with its peak, and it writes again."""
        bit = 1 << await self._controller.node_index(record)
        if not noted.node_mask & bit:
            peak = replace(
                noted,
                peak_mib=max(noted.peak_mib, own.peak_mib),
                earlier_peak_mib=max(noted.earlier_peak_mib, own.earlier_peak_mib),
                node_mask=noted.node_mask | bit,
            )
            await self._controller.update_job(record, put_notes(record.tag_field, replace(notes, peak=peak)))

    async def _shrink(self, job: Job, record: JobRecord, noted: PeakNote, node_mib: int) -> None:
        if job.is_resizing or not (self._can_be_rebooked(job) and noted.is_from_all(record.nodes)):
            raise AgentError("it has changed since it was measured")
        if job.peak_bytes > min(node_mib, _MAX_GROWTH * noted.peak_mib + 1) * MIB:
            raise AgentError("it has grown since it was measured")
        self._shrinking.add(job.name)
        job.raw_id, job.is_resizing = record.raw_id, True
        self._node.files.save(job)
        try:
            # First, so that an srun either sees this or is there to be seen.
            self._tell_srun(job, f"wait {int(time.time()) + _SRUN_WAIT_SECONDS}")
            await self._check_steps(job, record, min(_STEP_START_SECONDS, noted.age_seconds / 2))
            job.was_shrink_sent = True
            self._node.files.save(job)
            # With the field as it was read, so that the modify hook refuses a booking that was withdrawn.
            await self._controller.update_job(record, record.tag_field, f"MinMemoryNode={node_mib}")
        finally:
            self._shrinking.discard(job.name)
            self._node.expect_resize(job)

    async def _check_steps(self, job: Job, record: JobRecord, start_seconds: float) -> None:
        """Slurm goes on counting a running step at its old size, which could keep later steps waiting."""
        sruns = self._count_sruns(job)
        steps = await self._controller.steps(record)
        if sruns > len(steps) or any(
            time.time() - (step.start_time or math.inf) < start_seconds for step in steps
        ):
            raise AgentError("a step is starting, or waits")
        if any(step.node_bytes != job.booked_bytes for step in steps):
            raise AgentError("a step has only a part of its memory")

    def _count_sruns(self, job: Job) -> int:
        self._node.find_jobs()
        parents = {}
        for pids in self._node.enforcer.pids(job).values():
            for pid in pids:
                with contextlib.suppress(OSError):
                    if (process := read_process(pid)).name == "srun":
                        parents[pid] = process.parent
        return sum(parent not in parents for parent in parents.values())  # Each forks a helper.

    async def _follow_resize(self, job: Job) -> None:
        """Only the controller knows whether the job's memory has changed, and who changed it."""
        pause_seconds = 0.2
        while job.is_resizing:
            try:
                written_bytes = job.resized_bytes
                record = await self._controller.job(job.name)
                if job.resized_bytes == written_bytes:
                    self._node.finish_resize(job, record)
                    await self._announce(job, record)
            except (AgentError, OSError) as error:
                log.debug("job %s: its new memory is not confirmed yet: %s", job.name, error)
                job.is_resizing = True
                await asyncio.sleep(random.uniform(1, 2) * pause_seconds)
                pause_seconds = min(2 * pause_seconds, _SAMPLE_SECONDS)

    async def _announce(self, job: Job, record: JobRecord | None) -> None:
        if not (record and record.is_rebooked and record.tag):
            if job.raw_id:
                (self._srun_folder / job.raw_id).unlink(missing_ok=True)
            return
        job.raw_id = record.raw_id
        has_script = self._node.enforcer.has_batch_step(job)
        await asyncio.sleep(_CREDENTIAL_SECONDS if has_script else 0)
        self._tell_srun(job, str(job.booking))
        self._node.files.save(job)
        if has_script and record.state == "RUNNING" and find_tag(record.tag_field) != record.tag:
            await self._controller.update_job(record, put_tag(record.tag_field, record.tag))
            booked, asked = show_bytes(job.booked_bytes), show_bytes(job.request_bytes)
            log.info("job %s is rebooked at %s, and may still use %s", job.name, booked, asked)

    def _tell_srun(self, job: Job, text: str) -> None:
        part = self._srun_folder / f"{job.raw_id}.part"
        part.write_text(text)
        part.chmod(0o644)
        part.replace(self._srun_folder / job.raw_id)
