"""A child that outlives the agent, and if that does not come back, frees its jobs and tells the scheduler.

A restart or an upgrade takes seconds, in which waiting jobs are best left waiting. After that the kernel has
the last word, and it kills a borrower.
"""

import logging
import os
import secrets
import signal
import time
from collections.abc import Callable

from jobfit.agent.node import AgentConfig

log = logging.getLogger(__name__)

PATIENCE_SECONDS = 20


class Pulse:
    def __init__(self, config: AgentConfig) -> None:
        self._path = config.path("pulse")
        self._token = secrets.token_hex(8)
        self._descriptor = os.open(self._path, os.O_WRONLY | os.O_CREAT, 0o600)
        # Only a look at the jobs beats, so an agent that fails at every start leaves the last fallback be.
        self._time = time.monotonic()

    def beat(self) -> None:
        self._time = time.monotonic()
        os.pwrite(self._descriptor, f"{self._token} {self._time:20.3f}".encode(), 0)

    def silent_seconds(self) -> float:
        return time.monotonic() - self._time

    def start_fallback(self, lock: int, give_up: Callable[[], None]) -> None:
        agent_pid = os.getpid()
        if os.fork():
            return
        try:
            os.close(lock)
            os.setsid()
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            self._watch(agent_pid, give_up)
        finally:
            os._exit(0)

    def _watch(self, agent_pid: int, give_up: Callable[[], None]) -> None:
        while os.getppid() == agent_pid and not self._read():
            time.sleep(1)
        last, silent_seconds = "", 0
        while pulse := self._read():
            last, silent_seconds = pulse, silent_seconds + 1 if pulse == last else 0
            if silent_seconds == PATIENCE_SECONDS:
                log.warning(
                    "the agent has been silent for %d s, so no job is slowed any more", PATIENCE_SECONDS
                )
                give_up()
            if silent_seconds >= PATIENCE_SECONDS and os.getppid() != agent_pid:
                return
            time.sleep(1)

    def _read(self) -> str:
        """Empty unless the last beat was this agent's."""
        pulse = self._path.read_text() if self._path.exists() else ""
        return pulse if pulse.startswith(self._token) else ""
