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
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Coroutine

from jobfit.agent.commands import wait_for_event
from jobfit.agent.errors import AgentError
from jobfit.agent.fallback import PATIENCE_SECONDS, Pulse
from jobfit.agent.guard import Guard
from jobfit.agent.node import AgentConfig, Node
from jobfit.agent.sampling import sampler

log = logging.getLogger(__name__)

_FAREWELL_SECONDS = 3


Loop = Callable[[], Coroutine[None, None, None]]


def run(
    config: AgentConfig,
    make_service: Callable[[Pulse], "Service"],
    give_up: Callable[[], None],
    make_finder: Callable[[], sampler.FindJobs],
) -> None:
    """`give_up` is called in a child, if the agent dies or hangs and does not come back."""
    try:
        config.folder.mkdir(parents=True, exist_ok=True)
        config.folder.chmod(0o755)
        lock = os.open(config.path("lock"), os.O_WRONLY | os.O_CREAT, 0o600)
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise AgentError(f"an agent is already running for {config.node}") from None
    except OSError as error:
        raise AgentError(f"cannot use {config.folder}: {error.strerror}; the agent runs as root") from None
    pulse = Pulse(config)
    pulse.start_fallback(lock, give_up)
    if config.sampling.server:
        sampler.start(config, lock, make_finder)
    if asyncio.run(make_service(pulse).serve()):
        start_again()


def start_again() -> None:
    """From another thread. The kernel then ends this one, and lets go of the processes that it traces.

    They would otherwise stay stopped, for a tracer that no longer knows of them.
    """
    thread = threading.Thread(target=os.execv, args=(sys.executable, [sys.executable, *sys.orig_argv[1:]]))
    thread.start()
    thread.join()


class Service(ABC):
    """Each scheduler has a subclass."""

    def __init__(self, node: Node, pulse: Pulse) -> None:
        self.guard = Guard(node, was_closed=node.config.path("closed").exists())
        self._config = node.config
        self._pulse = pulse
        self._stop = asyncio.Event()
        self._looked = asyncio.Event()
        self._next_look_time = 0.0
        self._is_outdated = False

    @abstractmethod
    async def start(self) -> list[Loop]:
        """Takes up the running jobs. Gives what has to run beside the guard."""

    @abstractmethod
    def note_look(self) -> None:
        """The guard has looked, and may have news for the scheduler."""

    @abstractmethod
    async def has_config_changed(self) -> bool: ...

    @abstractmethod
    async def withdraw(self) -> None:
        """Says that the agent has stopped."""

    async def serve(self) -> bool:
        """True if it has to start again."""
        loop = asyncio.get_running_loop()
        for signal_number in (signal.SIGTERM, signal.SIGINT):
            loop.add_signal_handler(signal_number, self._stop.set)
        works = (self._look, self._follow_config, *await self.start())
        _tell_systemd("READY=1")
        # A fault in any of these ends the agent, and systemd starts it again.
        async with asyncio.TaskGroup() as group:
            loops = [group.create_task(work()) for work in works]
            await self._stop.wait()
            for task in loops:
                task.cancel()
        if not self._is_outdated:
            with contextlib.suppress(AgentError, TimeoutError):
                await asyncio.wait_for(self.withdraw(), _FAREWELL_SECONDS)
        # asyncio closes this descriptor before it lets go of it, and a child may end in between.
        signal.set_wakeup_fd(-1)
        return self._is_outdated

    async def _look(self) -> None:
        while True:
            self.look_now()
            self._looked.clear()
            # A look that a new job has caused may call for the next one sooner.
            while (seconds := self._next_look_time - time.monotonic()) > 0:
                await wait_for_event(self._looked, seconds)
                self._looked.clear()

    def look_now(self) -> None:
        if self._pulse.silent_seconds() >= PATIENCE_SECONDS:
            # We hung, and the fallback has freed the jobs. What it wrote of them is read at the start.
            self._is_outdated, self._next_look_time = True, math.inf
            self._stop.set()
            return
        self._next_look_time = self.guard.look() + time.monotonic()
        self.note_look()
        self._looked.set()
        self._pulse.beat()
        _tell_systemd("WATCHDOG=1")

    async def _follow_config(self) -> None:
        while not self._is_outdated:
            await asyncio.sleep(self._config.heartbeat_seconds)
            self._is_outdated = await self.has_config_changed()
        log.info("the configuration has changed; starting again")
        self._stop.set()


def _tell_systemd(message: str) -> None:
    if address := os.environ.get("NOTIFY_SOCKET"):
        with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender:
            sender.sendto(
                message.encode(), socket.MSG_DONTWAIT, address.replace("@", "\0", address[0] == "@")
            )
