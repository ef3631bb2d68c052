"""Answers the TaskProlog, which waits so that a task's limits are set before its first instruction.

The call is one line of five words: the job's booking, its node count, whether it asked for requeueing, the
step's own request, and its CPUs here. The answer is the booking as we know it. The kernel tells who calls.
"""

import asyncio
import contextlib
import logging
import re
import signal
import socket
import struct
import time
from collections import Counter

from jobfit.agent.errors import AgentError
from jobfit.agent.jobs import Job, Step, parse_booking
from jobfit.agent.kernel import set_oom_score
from jobfit.agent.slurm import tasks
from jobfit.agent.slurm.node import SlurmNode
from jobfit.units import MIB

log = logging.getLogger(__name__)

_CALL = re.compile(rb"([\w:-]{1,40}) (\d{1,7}) ([01]) ([\w:-]{1,40}) (\d{1,7})\n")
_CREDENTIALS = struct.Struct("iII")
_MAX_CALL_BYTES = 256
_CALL_SECONDS = 5
_MAX_CALLS_OF_JOB = 1024  # At once.
_QUIET_SECONDS = 10
# The controller was asked when the job appeared, and has usually answered. Only it knows if the user changed
# the job's memory while it waited, so a script's start gives it a moment more, and then goes on without.
_CONFIRMATION_SECONDS = 0.2
_UNDER_DEBUGGER = ":debugged"


class PrologServer:
    def __init__(self, node: SlurmNode) -> None:
        self._node = node
        self._tracer = tasks.ExecTracer()
        self._may_raise_limits = tasks.may_raise_limits()
        if not self._may_raise_limits:
            log.warning("without CAP_SYS_RESOURCE, `ulimit -m` shows a job its booking and not its request")
        self._open_calls: Counter[str] = Counter()
        self._complained: dict[int, float] = {}

    async def start(self) -> None:
        asyncio.get_running_loop().add_signal_handler(signal.SIGCHLD, self._tracer.resume)
        path = self._node.config.path("sock")
        try:
            await asyncio.start_unix_server(
                self._answer, path, limit=_MAX_CALL_BYTES, backlog=_MAX_CALLS_OF_JOB
            )
        except OSError as error:
            raise AgentError(f"cannot listen on {path}: {error.strerror or error}") from None
        path.chmod(0o666)

    async def _answer(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        peer = writer.get_extra_info("socket").getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
        pid, uid, _ = _CREDENTIALS.unpack(peer)
        # asyncio would log a traceback for each call that is cancelled as the agent stops.
        with contextlib.closing(writer), contextlib.suppress(OSError, asyncio.CancelledError):
            try:
                job, step_name, words = await self._read_call(pid, reader)
            except AgentError as error:
                self._complain(uid, pid, str(error))
                return
            if step_name == "batch" and parse_booking(words[0]):
                await self._node.await_confirmation(job, _CONFIRMATION_SECONDS)
            self._admit(job, step_name, pid, *words)
            known = job.booking or ("none" if job.is_confirmed else "-")
            writer.write(f"{'-' if job.is_resizing and step_name != 'batch' else known}\n".encode())

    async def _read_call(self, pid: int, reader: asyncio.StreamReader) -> tuple[Job, str, list[str]]:
        name, step_name = self._node.enforcer.locate(pid) or ("", "")
        if not name:
            raise AgentError("it is in no job on this node")
        if self._open_calls[name] >= _MAX_CALLS_OF_JOB:
            raise AgentError(f"job {name} has too many calls open")
        self._open_calls[name] += 1
        try:
            call = _CALL.fullmatch(await asyncio.wait_for(reader.readline(), _CALL_SECONDS))
        except (ValueError, TimeoutError):
            call = None
        finally:
            self._open_calls -= Counter([name])
        if call is None:
            raise AgentError("it is not the TaskProlog's")
        self._node.find_jobs()
        if name not in self._node.jobs:
            raise AgentError(f"job {name} has ended")
        return self._node.jobs[name], step_name, [word.decode() for word in call.groups()]

    def _admit(
        self, job: Job, step_name: str, pid: int, claim: str, nodes: str, requeue: str, asked: str, cpus: str
    ) -> None:
        node = self._node
        node.enforcer.read_allocations(job)
        node.claim(job, parse_booking(claim), max(1, int(nodes)), has_spoken=claim != "-")
        step_booking = parse_booking(asked.removesuffix(_UNDER_DEBUGGER))
        asked_bytes = None
        if step_booking and step_booking.is_per_cpu:
            asked_bytes = step_booking.request_mib * int(cpus) * MIB
        elif step_booking:
            asked_bytes = step_booking.request_mib * MIB
        step, rules = job.steps.get(step_name), node.config.cgroups
        if step and step_booking and rules and step.allocated_bytes > rules.min_ram_bytes:
            # Slurm may count threads or cores.
            asked_bytes = step_booking.request_bytes(step.allocated_bytes)
        if (step and step.asked_bytes is None and asked_bytes) or (requeue == "1" and not job.asks_requeue):
            job.asks_requeue |= requeue == "1"
            if step:
                step.asked_bytes = asked_bytes
            node.files.save(job)
        node.apply(job)

        booking = job.booking
        if booking is None or (task := tasks.task_of_prolog(pid)) is None:
            return
        set_oom_score([task], node.oom_score(job))
        if not self._may_raise_limits:
            return

        def rss_bytes(allocated_bytes: int) -> int:
            if step:
                return job.step_request_bytes(Step(step.allocated_bytes, asked_bytes))
            return (step_booking or booking).request_bytes(allocated_bytes)

        def raise_limit() -> None:
            tasks.raise_rss_limit(task, rss_bytes)

        # A process has only one tracer, and a parallel debugger must be it.
        if asked.endswith(_UNDER_DEBUGGER) or not self._tracer.catch(task, raise_limit):
            asyncio.get_running_loop().call_later(0.1, raise_limit)

    def _complain(self, uid: int, pid: int, why: str) -> None:
        now = time.monotonic()
        if now - self._complained.get(uid, -_QUIET_SECONDS) >= _QUIET_SECONDS:
            self._complained[uid] = now
            log.warning("ignored a call from process %d of uid %d: %s", pid, uid, why)
