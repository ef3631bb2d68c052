"""The jobs on a Slurm node: what each asked for, and its limits."""

import asyncio
import contextlib
import logging
import random
import re
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from jobfit.agent.errors import AgentError
from jobfit.agent.jobs import Booking, Job, Step
from jobfit.agent.kernel import read_process, set_oom_score
from jobfit.agent.node import Node
from jobfit.agent.slurm import eviction, tasks
from jobfit.agent.slurm.cgroups import SCOPE_OWNER, Cgroups
from jobfit.agent.slurm.config import NodeConfig
from jobfit.agent.slurm.controller import Controller, JobRecord
from jobfit.agent.slurm.processes import Processes
from jobfit.core.tag import TagState, find_notes

log = logging.getLogger(__name__)

_LOOKUPS_PER_SECOND = 100  # Of one job, by all its nodes together.
_MAX_SPREAD_SECONDS = 60
# With the controller away for this long, a job is taken at its word until it is back.
_TRUST_SECONDS = 10
_MAX_RETRY_SECONDS = 30
# A step's cgroups are made a moment before Slurm writes their limits, and an adopted process's limit after.
_RECHECK_SECONDS = (0.02, 0.1, 0.5, 2)
_STOPPED_RECHECK_SECONDS = 10
_LATER_TAG = re.compile(r"\bjobfit(?!1:)\d+:")


@dataclass(slots=True)
class _Errands:
    """The calls to the controller and the checks that are under way for one job."""

    lookup: asyncio.Task[None] | None = None
    lookup_time: float = 0.0  # When it is due.
    recheck: asyncio.Task[None] | None = None
    wait_report: asyncio.Task[None] | None = None
    script_check_time: float = 0.0  # When the next is due.
    is_evicted_elsewhere: bool = False


class SlurmNode(Node):
    config: NodeConfig
    enforcer: Cgroups | Processes

    def __init__(self, config: NodeConfig) -> None:
        super().__init__(config)
        self.controller = Controller(config)
        if config.cgroups:
            self.enforcer = Cgroups(config.node, config.cgroups, self.controller.facts, self.files)
        else:
            stopped = {job.name for job in self.jobs.values() if job.is_waiting}
            self.enforcer = Processes(config.node, config.spool, stopped)
        self.resize_seen = asyncio.Event()
        self._plan_now: Callable[[], None] = lambda: None
        self._errands: defaultdict[str, _Errands] = defaultdict(_Errands)

    @property
    def scheduled_bytes(self) -> int:
        return self.controller.facts.scheduled_bytes

    def start(self, plan_now: Callable[[], None]) -> None:
        """`plan_now` gives every job its allowance, before a new one may go over its booking."""
        self._plan_now = plan_now
        if isinstance(self.enforcer, Cgroups):
            watches = self.enforcer.watches
            asyncio.get_running_loop().add_reader(watches.descriptor, lambda: self._written(watches.read()))
        self.find_jobs()
        for job in self.jobs.values():
            self.look_up(job, self.controller.facts.cluster_nodes)
            self.apply(job)
            self.adjust_processes(job)

    def job_started(self, job: Job) -> None:
        self._changed(job)

    def apply(self, job: Job) -> bool:
        is_settled = super().apply(job)
        if job.is_resizing:
            self.resize_seen.set()
        return is_settled

    def expect_resize(self, job: Job) -> None:
        job.is_resizing = True
        self.resize_seen.set()

    def finish_resize(self, job: Job, record: JobRecord | None) -> None:
        """Slurm has written every step's limits by the time that the controller shows the new memory."""
        written_bytes, job.resized_bytes, job.is_resizing = job.resized_bytes, None, False
        if record and record.is_rebooked:
            job.booked_bytes, job.booking, job.is_rebooked = record.node_bytes, record.booking, True
            self._plan_now()
        elif written_bytes and not (record and _was_given_up(job, record)):
            # Its owner has lowered its memory, and that stands.
            job.booked_bytes, job.booking = written_bytes, None
            job.steps = {
                name: Step(min(written_bytes, step.allocated_bytes)) for name, step in job.steps.items()
            }
        if self.jobs.get(job.name) is job:
            self.files.save(job)
            self.apply(job)
            self.adjust_processes(job)

    def forget(self, job: Job) -> None:
        super().forget(job)
        errands = self._errands.pop(job.name, _Errands())
        for task in filter(None, (errands.lookup, errands.recheck, errands.wait_report)):
            task.cancel()

    def release(self) -> None:
        """No task waits for the agent any more, either."""
        with contextlib.suppress(OSError):
            self.config.path("sock").unlink()
        super().release()

    def job_checked(self, job: Job) -> None:
        errands, now = self._errands[job.name], time.monotonic()
        is_reported = errands.wait_report and not errands.wait_report.done()
        if job.is_waiting and not is_reported:
            errands.wait_report = self.spawn(eviction.report_wait(job, self.controller, self.files.save))
        # An agent that evicts a job on another node stops its script, which is for us to end.
        if job.nodes > 1 and now >= errands.script_check_time:
            with contextlib.suppress(OSError):
                if any(read_process(pid).state == "T" for pid in self.enforcer.pids(job).get("batch", ())):
                    errands.script_check_time = now + _STOPPED_RECHECK_SECONDS
                    self.spawn(self._end_if_evicted(job))

    async def _end_if_evicted(self, job: Job) -> None:
        with contextlib.suppress(AgentError, OSError):
            record = await self.controller.job(job.name)
            if record and record.tag and record.tag.state is TagState.EVICTED:
                log.warning("job %s was evicted on another node", job.name)
                job.is_evicted = self._errands[job.name].is_evicted_elsewhere = True
                self.enforcer.kill(job)

    async def evict(self, job: Job, why: str) -> None:
        if not self._errands[job.name].is_evicted_elsewhere:
            await eviction.evict(job, why, self.controller, self.enforcer)

    def _written(self, names: set[str]) -> None:
        if SCOPE_OWNER in names:
            self.find_jobs()
        for name in names & self.jobs.keys():
            self._changed(self.jobs[name])

    def _changed(self, job: Job) -> None:
        self.apply(job)
        # Nothing here tells how many nodes the job has, so it may have them all.
        self.look_up(job, self.controller.facts.cluster_nodes)
        if "extern" in job.steps:
            self.adjust_processes(job)
        errands = self._errands[job.name]
        if errands.recheck is None or errands.recheck.done():
            errands.recheck = self.spawn(self._recheck(job))

    async def _recheck(self, job: Job) -> None:
        for seconds in _RECHECK_SECONDS:
            await asyncio.sleep(seconds)
            if "extern" in job.steps:
                self.adjust_processes(job)
            if self.apply(job) and seconds > _RECHECK_SECONDS[0]:
                return

    def claim(self, job: Job, booking: Booking | None, nodes: int, has_spoken: bool) -> None:
        """What a job says of itself is shown to it at once, but it gets no memory on its word alone."""
        if job.is_confirmed and job.measured_age_seconds:
            # Its environment may be from before a rebooking, or tell of one before Slurm has told us.
            if booking and booking != job.booking and not job.is_rebooked:
                self.expect_resize(job)
        elif job.is_confirmed:
            _compare(job, booking, job.booking)
        if job.is_confirmed or job.booking:
            return
        job.is_claimed, job.booking, job.nodes = True, booking, nodes
        if job.booking and not job.is_trusted:
            job.unconfirmed_bytes = job.booked_bytes or None
        elif job.nodes > 1 and not (has_spoken or job.is_trusted):
            # It may be booked, and have lost its word on the way here. It is slowed before it can be killed.
            job.unconfirmed_bytes = int(0.85 * job.booked_bytes) or None
        self.files.save(job)
        self.look_up(job, job.nodes)

    def look_up(self, job: Job, nodes: int) -> None:
        """The nodes of one job spread their calls, so that the controller does not get them all at once."""
        if job.is_confirmed:
            return
        with contextlib.suppress(OSError):
            nodes = 1 if self.enforcer.has_batch_step(job) else nodes
        latest = job.start_time + min(_MAX_SPREAD_SECONDS, (nodes - 1) / _LOOKUPS_PER_SECOND)
        now, errands = time.monotonic(), self._errands[job.name]
        if errands.lookup and errands.lookup_time <= max(now, latest):
            return
        if errands.lookup:
            errands.lookup.cancel()
        errands.lookup_time = random.uniform(now, max(now, latest))
        errands.lookup = self.spawn(self._confirm(job, errands.lookup_time - now))

    async def await_confirmation(self, job: Job, seconds: float) -> None:
        self.look_up(job, 1)
        if lookup := self._errands[job.name].lookup:
            await asyncio.wait([lookup], timeout=seconds)

    async def _confirm(self, job: Job, delay_seconds: float) -> None:
        await asyncio.sleep(delay_seconds)
        trust = asyncio.get_running_loop().call_later(_TRUST_SECONDS, self._trust, job)
        pause_seconds = 1.0
        try:
            while True:
                try:
                    return self._confirmed(job, await self.controller.job(job.name))
                except AgentError as error:
                    log.warning("job %s: its request is not confirmed yet: %s", job.name, error)
                spread_seconds = min(_MAX_SPREAD_SECONDS, job.nodes / _LOOKUPS_PER_SECOND)
                await asyncio.sleep(random.uniform(1, 2) * max(pause_seconds, spread_seconds))
                pause_seconds = min(2 * pause_seconds, _MAX_RETRY_SECONDS)
        finally:
            trust.cancel()

    def _trust(self, job: Job) -> None:
        self._plan_now()
        job.is_trusted, job.unconfirmed_bytes = True, None
        self.apply(job)

    def _confirmed(self, job: Job, record: JobRecord | None) -> None:
        booking = record.booking if record else None
        if record and record.is_rebooked:
            self.expect_resize(job)
        else:
            _compare(job, job.booking, booking)
        if record and record.tag is None and _LATER_TAG.search(record.tag_field):
            log.warning("job %s has the tag of a later jobfit, and keeps Slurm's own limit", job.name)
        self.apply(job)
        if record:
            job.nodes = record.nodes
            rules = self.config.cgroups
            # The allocation is hidden by MinRAMSpace, and by our own limits where the job's file was lost.
            is_hidden = (booking and job.has_own_limits) or (
                rules and job.booked_bytes <= rules.min_ram_bytes
            )
            if rules is None or (is_hidden and 0 < record.node_bytes < job.booked_bytes):
                job.booked_bytes = record.node_bytes or self.controller.facts.scheduled_bytes
        job.booking, job.is_confirmed = booking, True
        if any(each.booking for each in self.jobs.values()):
            self._plan_now()
        if self.jobs.get(job.name) is not job:
            return
        job.unconfirmed_bytes = None
        self.files.save(job)
        self.apply(job)
        self.adjust_processes(job)

    def adjust_processes(self, job: Job) -> None:
        """Also reaches those that ran no TaskProlog, or ran it while the agent was away."""
        if job.booking is None:
            return
        with contextlib.suppress(OSError):
            for step_name, pids in self.enforcer.pids(job).items():
                set_oom_score(pids, self.oom_score(job))
                for pid in pids:
                    tasks.raise_rss_limit(pid, partial(self._rss_limit, job, step_name))

    def _rss_limit(self, job: Job, step_name: str, present_bytes: int) -> int:
        """A limit that is not the one that Slurm set is the job's own doing, and stands."""
        step = job.steps.get(step_name) or Step(job.booked_bytes)
        return job.step_request_bytes(step) if present_bytes == step.allocated_bytes else present_bytes


def _was_given_up(job: Job, record: JobRecord) -> bool:
    """Slurm takes a rebooking back if any node fails at it, and leaves the others' cgroups as they are."""
    return find_notes(record.tag_field).peak is not None and record.node_bytes == job.booked_bytes


def _compare(job: Job, claimed: Booking | None, confirmed: Booking | None) -> None:
    if claimed and claimed != confirmed and not job.has_false_claim:
        job.has_false_claim = True
        log.warning("job %s claimed the booking %s, which its tag does not bear out", job.name, claimed)
