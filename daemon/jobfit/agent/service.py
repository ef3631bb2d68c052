"""The running agent: the guard's loop, the heartbeat, and starting and stopping."""

import asyncio
import contextlib
import fcntl
import logging
import math
import os
import random
import signal
import socket
import sys
import time

from jobfit.agent import heartbeat
from jobfit.agent.cgroups import Cgroups
from jobfit.agent.config import NodeConfig, load_config
from jobfit.agent.controller import CLOSED_SECONDS
from jobfit.agent.errors import AgentError
from jobfit.agent.fallback import PATIENCE_SECONDS, Pulse
from jobfit.agent.guard import Guard
from jobfit.agent.node import Node
from jobfit.agent.prolog import PrologServer
from jobfit.units import MIB

log = logging.getLogger(__name__)

_MISSED_BEATS = 3
_RETRY_SECONDS = 5
_FAREWELL_SECONDS = 3


def run(node_name: str) -> None:
    config = load_config(node_name)
    try:
        config.folder.mkdir(parents=True, exist_ok=True)
        config.folder.chmod(0o755)
        lock = os.open(config.path("lock"), os.O_WRONLY | os.O_CREAT, 0o600)
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise AgentError(f"an agent is already running for {node_name}") from None
    except OSError as error:
        raise AgentError(f"cannot use {config.folder}: {error.strerror}; the agent runs as root") from None
    pulse = Pulse(config)
    pulse.start_fallback(lock)
    if asyncio.run(_Service(config, pulse).serve()):
        os.execv(sys.executable, [sys.executable, *sys.orig_argv[1:]])


class _Service:
    def __init__(self, config: NodeConfig, pulse: Pulse) -> None:
        self._config = config
        self._pulse = pulse
        self._node = Node(config)
        self._guard = Guard(self._node, was_closed=config.path("closed").exists())
        self._state = ""
        self._stop = asyncio.Event()
        self._news = asyncio.Event()
        self._closing = asyncio.Event()
        self._looked = asyncio.Event()
        self._next_look_time = 0.0
        self._is_outdated = False

    async def serve(self) -> bool:
        """True if it has to start again."""
        node, loop = self._node, asyncio.get_running_loop()
        for signal_number in (signal.SIGTERM, signal.SIGINT):
            loop.add_signal_handler(signal_number, self._stop.set)
        node.start(self._look_now)
        await PrologServer(node).start()
        _tell_systemd("READY=1")
        # A fault in any of these ends the agent, and systemd starts it again.
        async with asyncio.TaskGroup() as group:
            loops = [group.create_task(work()) for work in (self._look, self._beat, self._open_and_close)]
            await self._stop.wait()
            for task in loops:
                task.cancel()
        if not any(job.allowance_bytes or job.unconfirmed_bytes for job in node.jobs.values()):
            self._pulse.dismiss()
        if self._state and not self._is_outdated:
            with contextlib.suppress(AgentError, TimeoutError):
                await asyncio.wait_for(
                    node.controller.beat(heartbeat.Heartbeat(0, self._state)), _FAREWELL_SECONDS
                )
        return self._is_outdated

    async def _look(self) -> None:
        while True:
            self._look_now()
            self._looked.clear()
            # A look that a new job has caused may call for the next one sooner.
            while (seconds := self._next_look_time - time.monotonic()) > 0:
                await _wait(self._looked, seconds)
                self._looked.clear()

    def _look_now(self) -> None:
        guard = self._guard
        if self._pulse.silent_seconds() >= PATIENCE_SECONDS:
            # We hung, and the fallback has freed the jobs. What it wrote of them is read at the start.
            self._is_outdated, self._next_look_time = True, math.inf
            self._stop.set()
            return
        was_closed, was_waiting = guard.is_closed, guard.waiting_jobs
        self._next_look_time = guard.look() + time.monotonic()
        if guard.is_closed != was_closed:
            self._closing.set()
        if bool(guard.waiting_jobs) != bool(was_waiting):
            self._news.set()
        self._looked.set()
        self._pulse.beat()
        _tell_systemd("WATCHDOG=1")

    async def _open_and_close(self) -> None:
        controller, mark = self._node.controller, self._config.path("closed")
        while True:
            self._closing.clear()
            seconds: float = CLOSED_SECONDS / 3
            try:
                if self._guard.is_closed:
                    if not mark.exists():
                        log.info("memory is short, so the node takes no new jobs")
                    mark.touch()
                    await controller.close_node()
                elif mark.exists():
                    await controller.open_node()
                    mark.unlink()
                    log.info("the node takes jobs again")
            except AgentError as error:
                log.warning("cannot close or open the node: %s", error)
                seconds = _RETRY_SECONDS
            await _wait(self._closing, seconds)

    async def _beat(self) -> None:
        controller, period = self._node.controller, self._config.heartbeat_seconds
        complaint, has_counted = "", False
        while True:
            self._news.clear()
            seconds = period * random.uniform(0.9, 1.0)
            try:
                if load_config(self._config.node) != self._config:
                    log.info("the configuration has changed; starting again")
                    self._is_outdated = True
                    return self._stop.set()
                self._note_state(await self._read_state())
                expiry_time = int(time.time()) + _MISSED_BEATS * period
                figures = (self._guard.overdraft_bytes // MIB, self._guard.waiting_jobs)
                await controller.beat(heartbeat.Heartbeat(expiry_time, self._state, *figures))
                if not has_counted:
                    await controller.count_nodes()
                complaint, has_counted = "", True
            except AgentError as error:
                if str(error) != complaint:
                    log.warning("no heartbeat was sent: %s", error)
                complaint, seconds = str(error), min(seconds, random.uniform(1, 3) * _RETRY_SECONDS)
            await asyncio.sleep(min(seconds, _RETRY_SECONDS))
            await _wait(self._news, seconds - _RETRY_SECONDS)

    async def _read_state(self) -> str:
        node, cgroups = self._node, self._node.enforcer
        if self._config.fault or not isinstance(cgroups, Cgroups):
            return self._config.fault or heartbeat.BY_PROCESSES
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
        is_old = int(self._config.cgroup_conf.stat().st_mtime) > start_time
        return "old_slurmd" if is_old or cgroups.unlifted_time > start_time + 1 else heartbeat.BY_CGROUPS

    def _note_state(self, state: str) -> None:
        if state != self._state and state in heartbeat.FAULTS:
            log.warning(
                "jobs that could land on %s are not booked: %s. %s",
                self._config.node,
                *heartbeat.FAULTS[state],
            )
        elif state != self._state:
            log.info("guarding %s by %s", self._config.node, state)
        self._state = state


async def _wait(event: asyncio.Event, seconds: float) -> None:
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()


def _tell_systemd(message: str) -> None:
    if address := os.environ.get("NOTIFY_SOCKET"):
        with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender:
            sender.sendto(
                message.encode(), socket.MSG_DONTWAIT, address.replace("@", "\0", address[0] == "@")
            )
