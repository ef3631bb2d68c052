"""The running agent: the guard's loop, and starting and stopping."""

import asyncio
import contextlib
import fcntl
import logging
import math
import os
import signal
import socket
import sys
import time

from jobfit.agent.config import NodeConfig, load_config
from jobfit.agent.controller import slurm_release
from jobfit.agent.errors import AgentError
from jobfit.agent.fallback import PATIENCE_SECONDS, Pulse
from jobfit.agent.guard import Guard
from jobfit.agent.node import Node
from jobfit.agent.prolog import PrologServer
from jobfit.agent.reporter import Reporter, wait_for_event

log = logging.getLogger(__name__)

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
    slurm_release()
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
        self._reporter = Reporter(self._node, self._guard)
        self._stop = asyncio.Event()
        self._looked = asyncio.Event()
        self._next_look_time = 0.0
        self._is_outdated = False

    async def serve(self) -> bool:
        """True if it has to start again."""
        node, loop = self._node, asyncio.get_running_loop()
        for signal_number in (signal.SIGTERM, signal.SIGINT):
            loop.add_signal_handler(signal_number, self._stop.set)
        await PrologServer(node).start()
        node.start(self._look_now)
        _tell_systemd("READY=1")
        # A fault in any of these ends the agent, and systemd starts it again.
        async with asyncio.TaskGroup() as group:
            works = (self._look, self._follow_config, self._reporter.beat, self._reporter.open_and_close)
            loops = [group.create_task(work()) for work in works]
            await self._stop.wait()
            for task in loops:
                task.cancel()
        if not self._is_outdated:
            with contextlib.suppress(AgentError, TimeoutError):
                await asyncio.wait_for(node.controller.withdraw(), _FAREWELL_SECONDS)
        return self._is_outdated

    async def _look(self) -> None:
        while True:
            self._look_now()
            self._looked.clear()
            # A look that a new job has caused may call for the next one sooner.
            while (seconds := self._next_look_time - time.monotonic()) > 0:
                await wait_for_event(self._looked, seconds)
                self._looked.clear()

    def _look_now(self) -> None:
        if self._pulse.silent_seconds() >= PATIENCE_SECONDS:
            # We hung, and the fallback has freed the jobs. What it wrote of them is read at the start.
            self._is_outdated, self._next_look_time = True, math.inf
            self._stop.set()
            return
        self._next_look_time = self._guard.look() + time.monotonic()
        self._reporter.note_look()
        self._looked.set()
        self._pulse.beat()
        _tell_systemd("WATCHDOG=1")

    async def _follow_config(self) -> None:
        while not self._is_outdated:
            await asyncio.sleep(self._config.heartbeat_seconds)
            try:
                config, self._reporter.config_error = load_config(self._config.node), None
            except AgentError as error:
                config, self._reporter.config_error = self._config, str(error)
            # The last agent's fallback may have taken the socket away just as we started.
            self._is_outdated = config != self._config or not config.path("sock").exists()
        log.info("the configuration has changed; starting again")
        self._stop.set()


def _tell_systemd(message: str) -> None:
    if address := os.environ.get("NOTIFY_SOCKET"):
        with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender:
            sender.sendto(
                message.encode(), socket.MSG_DONTWAIT, address.replace("@", "\0", address[0] == "@")
            )
