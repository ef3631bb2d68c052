"""`jobfit-agent run` on an execute node."""

import asyncio
import contextlib
import logging
import time
from functools import partial

from jobfit.agent import service
from jobfit.agent.commands import wait_for_event
from jobfit.agent.errors import AgentError
from jobfit.agent.fallback import Pulse
from jobfit.agent.htcondor import startd
from jobfit.agent.htcondor.config import FAULTS, KEEPS_PROMISE, find_fault, load_config, read_files
from jobfit.agent.htcondor.node import ExecuteNode
from jobfit.agent.htcondor.sampled_jobs import SampledJobs
from jobfit.agent.kernel import IN_CREATE, Watches
from jobfit.agent.node import AgentConfig
from jobfit.units import MIB

log = logging.getLogger(__name__)

_RETRY_SECONDS = 3
# A cgroup is made some time before its job is in it, so the startd is asked for a while after.
_STARTING_SECONDS, _STARTING_PAUSE_SECONDS = 5, 0.1
# Each change to what is advertised sends all the node's slots to the collector.
_MIN_CLOSED_SECONDS = 10
_FIGURES_SECONDS = 60


def run(node_name: str | None) -> None:
    config = load_config(node_name, read_files())
    service.run(config, partial(ExecuteService, config), lambda: ExecuteNode(config).release(), SampledJobs)


class ExecuteService(service.Service):
    def __init__(self, config: AgentConfig, pulse: Pulse) -> None:
        self._node = ExecuteNode(config)
        super().__init__(self._node, pulse)
        self._state, self._cause = "no_startd", ""
        self._watches = Watches()
        self._closed_until = 0.0
        self._starting_until = 0.0
        self._figures: dict[str, int] = {}
        self._figures_time = 0.0  # When they are next renewed.

    async def start(self) -> list[service.Loop]:
        asyncio.get_running_loop().add_reader(self._watches.descriptor, self._cgroup_made)
        return [self._follow_startd, self._follow_jobs]

    def note_look(self) -> None:
        node, now = self._node, time.monotonic()
        mark, was_closed = node.config.path("closed"), now < self._closed_until
        if self.guard.is_closed:
            self._closed_until = now + _MIN_CLOSED_SECONDS
        is_closed = now < self._closed_until
        if now >= self._figures_time:
            overdraft_mib = round(self.guard.overdraft_bytes // MIB, -2)
            self._figures = {"OverdraftMiB": overdraft_mib, "WaitingJobs": self.guard.waiting_jobs}
            self._figures_time = now + _FIGURES_SECONDS
        try:
            state = "no_cgroups" if node.write_failed else self._state
            startd.advertise(
                node.config, {"State": state, "Closed": is_closed, **self._figures}, node.evictions
            )
            if is_closed and not was_closed:
                log.info("memory is short, so the node takes no new jobs")
                mark.touch()
            elif not is_closed and mark.exists():
                log.info("the node takes jobs again")
                mark.unlink()
        except OSError as error:
            log.error("cannot write to %s: %s", node.config.folder, error.strerror)

    async def has_config_changed(self) -> bool:
        node = self._node
        with contextlib.suppress(AgentError):
            return load_config(node.config.node, node.settings) != node.config
        return False

    async def withdraw(self) -> None:
        startd.ad_path(self._node.config).unlink(missing_ok=True)

    async def _follow_startd(self) -> None:
        node = self._node
        while True:
            try:
                node.settings = await startd.read_settings()
                state, cause = find_fault(node.settings) or (KEEPS_PROMISE, "")
                if node.settings.get("BASE_CGROUP") and state != "no_cgroups" and not self._watch_cgroups():
                    state, cause = "no_cgroups", "the startd is not root"
                is_old = not all(slot.takes_bookings for slot in await node.read_slots())
                if is_old and state in (KEEPS_PROMISE, "no_cgroups"):
                    state, cause = "old_startd", "WithinResourceLimits"
            except AgentError as error:
                state, cause = "no_startd", str(error)
            except OSError as error:
                state, cause = "no_cgroups", str(error)
            self._note_state(state, cause)
            self.look_now()
            await asyncio.sleep(_RETRY_SECONDS if state == "no_startd" else node.config.heartbeat_seconds)

    def _watch_cgroups(self) -> bool:
        base = self._node.enforcer.base = startd.cgroup_of_jobs(self._node.settings)
        if base:
            base.mkdir(exist_ok=True)  # The first starter would make it, too late to be watched.
            self._watches.add(base, IN_CREATE, "")
        return base is not None

    def _note_state(self, state: str, cause: str) -> None:
        name = self._node.config.node
        if state in FAULTS and (state, cause) != (self._state, self._cause):
            fault, fix = FAULTS[state]
            log.warning("no job is booked on %s: %s (%s). %s", name, fault, cause, fix)
        elif state != self._state:
            log.info("guarding %s by %s", name, state)
        self._state, self._cause = state, cause

    def _cgroup_made(self) -> None:
        self._watches.read()
        self._starting_until = time.monotonic() + _STARTING_SECONDS
        self._node.has_new_job.set()

    async def _follow_jobs(self) -> None:
        """A new job has no allowance until its booking is known."""
        node = self._node
        while True:
            node.has_new_job.clear()
            node.find_jobs()
            now = time.monotonic()
            ages = [now - job.start_time for job in node.jobs.values() if not job.is_confirmed]
            # One that stays unknown is in no slot, like a job of the local universe.
            if is_new := min(ages, default=_STARTING_SECONDS) < _STARTING_SECONDS:
                with contextlib.suppress(AgentError):
                    await node.read_slots()
                self.look_now()
            if is_new or now < self._starting_until:
                await asyncio.sleep(_STARTING_PAUSE_SECONDS)
            else:
                await wait_for_event(node.has_new_job, node.config.heartbeat_seconds)
