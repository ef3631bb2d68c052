"""Telling the controller of the node: the heartbeat, and closing and opening it.

Each such update takes the controller's write locks and can make backfill start again. So news is sent when
there is some, and the more nodes a cluster has, the more seldom each says that nothing has changed.
"""

import asyncio
import contextlib
import logging
import random
import time

from jobfit.agent.commands import wait_for_event
from jobfit.agent.errors import AgentError
from jobfit.agent.guard import Guard
from jobfit.agent.slurm import heartbeat
from jobfit.agent.slurm.cgroups import Cgroups
from jobfit.agent.slurm.controller import CLOSED_SECONDS
from jobfit.agent.slurm.heartbeat import Heartbeat, find_heartbeat
from jobfit.agent.slurm.node import SlurmNode
from jobfit.units import MIB

log = logging.getLogger(__name__)

_BEATS_PER_PERIOD = 6  # Of a whole cluster.
_READS_PER_PERIOD = 100
_MISSED_BEATS = 3
_RETRY_SECONDS = 5
_NEWSWORTHY_OVERDRAFT = 0.02  # A change by this share of the node.


class Reporter:
    def __init__(self, node: SlurmNode, guard: Guard) -> None:
        self.config_error: str | None = None
        self._node = node
        self._guard = guard
        self._sent = Heartbeat(0, "")
        self._has_counted = False
        self._beat_time = self._read_time = 0.0  # When each is next due.
        self._was_closed = guard.is_closed
        self._news = asyncio.Event()
        self._closing = asyncio.Event()

    def note_look(self) -> None:
        if self._guard.is_closed != self._was_closed:
            self._was_closed = self._guard.is_closed
            self._closing.set()
        if bool(self._guard.waiting_jobs) != bool(self._sent.waiting_jobs):
            self._news.set()

    async def open_and_close(self) -> None:
        controller, config = self._node.controller, self._node.config
        mark, is_known = config.path("closed"), False  # A reservation can outlast a reboot, and the mark not.
        while True:
            self._closing.clear()
            seconds = CLOSED_SECONDS * 2 / 3
            try:
                if self._guard.is_closed:
                    if not mark.exists():
                        log.info("memory is short, so the node takes no new jobs")
                    mark.touch()
                    await controller.close_node()
                    await asyncio.sleep(min(config.heartbeat_seconds, 60))  # A node does not flap.
                elif mark.exists() or not is_known:
                    await controller.open_node()
                    if mark.exists():
                        mark.unlink()
                        log.info("the node takes jobs again")
                is_known = True
            except AgentError as error:
                log.warning("cannot close or open the node: %s", error)
                seconds = _RETRY_SECONDS if self._guard.is_closed else config.heartbeat_seconds
            await wait_for_event(self._closing, seconds)

    async def beat(self) -> None:
        complaint = ""
        while True:
            self._news.clear()
            seconds = self._node.config.heartbeat_seconds * random.uniform(0.9, 1.0)
            try:
                await self._beat_if_due()
                complaint = ""
            except AgentError as error:
                if str(error) != complaint:
                    log.warning("no heartbeat was sent: %s", error)
                complaint, self._beat_time = str(error), 0
                await asyncio.sleep(min(seconds, random.uniform(1, 3) * _RETRY_SECONDS))
                continue
            await asyncio.sleep(min(seconds, _RETRY_SECONDS))
            await wait_for_event(self._news, seconds - _RETRY_SECONDS)

    async def _beat_if_due(self) -> None:
        controller, guard, sent = self._node.controller, self._guard, self._sent
        if not self._has_counted:
            await controller.count_nodes()
            self._has_counted = True
        state, overdraft_mib = await self._read_state(), guard.overdraft_bytes // MIB
        change_share = (
            abs(overdraft_mib - sent.overdraft_mib) * MIB / max(1, controller.facts.scheduled_bytes)
        )
        has_changed = (state, guard.waiting_jobs) != (sent.state, sent.waiting_jobs)
        has_news, now = has_changed or change_share > _NEWSWORTHY_OVERDRAFT, time.monotonic()
        if not has_news and self._read_time <= now < self._beat_time:
            # Someone may have written over the Comment.
            has_news = find_heartbeat(await controller.read_node()) != sent
            self._read_time = now + 0.85 * self._period_seconds(_READS_PER_PERIOD)
        if not has_news and now < self._beat_time:
            return
        if state != sent.state:
            self._log_state(state)
        period_seconds = self._period_seconds(_BEATS_PER_PERIOD)
        expiry_time = int(time.time() + _MISSED_BEATS * period_seconds)
        word = Heartbeat(expiry_time, state, overdraft_mib, guard.waiting_jobs)
        await controller.beat(word)
        # The nodes of a cluster start together, and must not stay in step.
        self._sent, self._beat_time = word, now + random.uniform(0.5, 0.9) * period_seconds

    def _period_seconds(self, calls_of_cluster: int) -> float:
        nodes = self._node.controller.facts.cluster_nodes
        return self._node.config.heartbeat_seconds * max(1, nodes / calls_of_cluster)

    async def _read_state(self) -> str:
        node, config, cgroups = self._node, self._node.config, self._node.enforcer
        if self.config_error:
            return "bad_config"
        if config.fault or not isinstance(cgroups, Cgroups):
            return config.fault or heartbeat.BY_PROCESSES
        if node.write_failed:
            return "no_cgroups"
        if cgroups.is_slurmd_lifted:
            return heartbeat.BY_CGROUPS
        start_time = await node.controller.slurmd_start_time()
        if start_time is None:
            return heartbeat.BY_CGROUPS  # It reads the file when it starts.
        node.find_jobs()
        if cgroups.scope is None:
            return "no_cgroups"
        is_old = cgroups.unlifted_time > start_time + 1
        with contextlib.suppress(OSError):
            is_old |= int(config.cgroup_conf.stat().st_mtime) > start_time
        return "old_slurmd" if is_old else heartbeat.BY_CGROUPS

    def _log_state(self, state: str) -> None:
        name = self._node.config.node
        if state in heartbeat.FAULTS:
            fault, fix = heartbeat.FAULTS[state]
            log.warning(
                "jobs that could land on %s are not booked: %s. %s", name, fault, self.config_error or fix
            )
        else:
            log.info("guarding %s by %s", name, state)
