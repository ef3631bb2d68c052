"""The jobs on this node: what each asked for, and its limits."""

import asyncio
import contextlib
import logging
import random
import re
import time
from collections.abc import Callable, Coroutine
from functools import partial

from jobfit.agent import tasks
from jobfit.agent.cgroups import SCOPE_OWNER, Cgroups
from jobfit.agent.config import NodeConfig
from jobfit.agent.controller import Controller, JobRecord
from jobfit.agent.errors import AgentError
from jobfit.agent.jobs import Booking, Enforcer, Job, JobFiles, Step
from jobfit.agent.kernel import node_memory
from jobfit.agent.processes import Processes

log = logging.getLogger(__name__)

_LOOKUPS_PER_SECOND = 100  # Of one job, by all its nodes together.
_MAX_SPREAD_SECONDS = 60
# With the controller away for this long, a job is taken at its word until it is back.
_TRUST_SECONDS = 10
_MAX_RETRY_SECONDS = 30
# A step's cgroups are made a moment before Slurm writes their limits, and an adopted process's limit after.
_RECHECK_SECONDS = (0.02, 0.1, 0.5, 2)
_LATER_TAG = re.compile(r"\bjobfit(?!1:)\d+:")


def make_enforcer(config: NodeConfig, controller: Controller, files: JobFiles) -> Enforcer:
    if config.cgroups:
        return Cgroups(config.node, config.cgroups, controller.facts, files)
    return Processes(config.node, config.spool, {job.name for job in files.load().values() if job.is_waiting})


class Node:
    def __init__(self, config: NodeConfig) -> None:
        self.config = config
        self.memory_bytes, _ = node_memory()
        self.controller = Controller(config)
        self.files = JobFiles(config.path("jobs"))
        self.enforcer = make_enforcer(config, self.controller, self.files)
        self.jobs = self.files.load()
        self.oom_scores: dict[str, int] = {}  # Where the guard has set another than the resting one.
        self.write_failed = False
        self._plan_now: Callable[[], None] = lambda: None
        self._lookups: dict[str, tuple[float, asyncio.Task[None]]] = {}  # With the time at which each is due.
        self._rechecks: dict[str, asyncio.Task[None]] = {}
        self._background: set[asyncio.Task[None]] = set()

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

    def spawn(self, work: Coroutine[None, None, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        self._background.add(task)
        task.add_done_callback(self._background.discard)
        return task

    def find_jobs(self) -> None:
        found = self.enforcer.find_jobs()
        for job in [job for name, job in self.jobs.items() if found.get(name) != job.run_id]:
            self._forget(job)
        for name in found.keys() - self.jobs.keys():
            job = self.jobs[name] = Job(name=name, run_id=found[name], start_time=time.monotonic())
            self._changed(job)

    def _forget(self, job: Job) -> None:
        del self.jobs[job.name]
        self.oom_scores.pop(job.name, None)
        if lookup := self._lookups.pop(job.name, None):
            lookup[1].cancel()
        if recheck := self._rechecks.pop(job.name, None):
            recheck.cancel()
        self.files.remove(job.name)
        self.enforcer.forget(job)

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
        if job.name not in self._rechecks or self._rechecks[job.name].done():
            self._rechecks[job.name] = self.spawn(self._recheck(job))

    async def _recheck(self, job: Job) -> None:
        for seconds in _RECHECK_SECONDS:
            await asyncio.sleep(seconds)
            if "extern" in job.steps:
                self.adjust_processes(job)
            if self.apply(job) and seconds > _RECHECK_SECONDS[0]:
                return

    def apply(self, job: Job) -> bool:
        try:
            is_settled = self.enforcer.apply(job)
        except OSError as error:
            if self.enforcer.find_jobs().get(job.name) != job.run_id:
                log.info("job %s: its cgroup has gone", job.name)
            elif not isinstance(error, FileNotFoundError):
                log.error("job %s: cannot set its limits: %s", job.name, error)
                self.write_failed = True
            return False
        self.write_failed = False
        return is_settled

    def claim(self, job: Job, booking: Booking | None, nodes: int, has_spoken: bool) -> None:
        """What a job says of itself is shown to it at once, but it gets no memory on its word alone."""
        if job.is_confirmed:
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
        now, lookup = time.monotonic(), self._lookups.get(job.name)
        if lookup and lookup[0] <= max(now, latest):
            return
        if lookup:
            lookup[1].cancel()
        due = random.uniform(now, max(now, latest))
        self._lookups[job.name] = due, self.spawn(self._confirm(job, due - now))

    async def await_confirmation(self, job: Job, seconds: float) -> None:
        self.look_up(job, 1)
        if lookup := self._lookups.get(job.name):
            await asyncio.wait([lookup[1]], timeout=seconds)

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

    def oom_score(self, job: Job) -> int:
        resting = tasks.resting_oom_score(job.booked_bytes, self.memory_bytes)
        return self.oom_scores.get(job.name, resting)

    def adjust_processes(self, job: Job) -> None:
        """Also reaches those that ran no TaskProlog, or ran it while the agent was away."""
        if job.booking is None:
            return
        with contextlib.suppress(OSError):
            for step_name, pids in self.enforcer.pids(job).items():
                tasks.set_oom_score(pids, self.oom_score(job))
                for pid in pids:
                    tasks.raise_rss_limit(pid, partial(self._rss_limit, job, step_name))

    def _rss_limit(self, job: Job, step_name: str, present_bytes: int) -> int:
        """A limit that is not the one that Slurm set is the job's own doing, and stands."""
        step = job.steps.get(step_name) or Step(job.booked_bytes)
        return job.step_request_bytes(step) if present_bytes == step.allocated_bytes else present_bytes


def _compare(job: Job, claimed: Booking | None, confirmed: Booking | None) -> None:
    if claimed and claimed != confirmed and not job.has_false_claim:
        job.has_false_claim = True
        log.warning("job %s claimed the booking %s, which its tag does not bear out", job.name, claimed)
