"""The port at which agents' reports arrive. agent/sampling/reports.py describes them.

Reports are only checked and filed here. They are unpacked when a round needs them, so a backlog is small.
"""

import asyncio
import contextlib
import logging
import re
import resource
import threading
import time
from collections import Counter, deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import NamedTuple

from jobfit.agent.sampling import reports
from jobfit.errors import JobfitError
from jobfit.rpc.callers import Refusal, RefusedError
from jobfit.rpc.munge import BadCredentialError, Munge, MungeError, StaleCredentialError
from jobfit.rpc.sack import Sack, SackError
from jobfit.section import split_address
from jobfit.settings import Settings
from jobfit.units import KIB, MINUTE

log = logging.getLogger(__name__)

_SIGNED = re.compile(re.escape(reports.LABEL) + rb"(\w[\w.-]{0,63}) ([0-9]{1,7}) [0-9a-f]{64}")
_MAX_TOKEN_BYTES = 64 * KIB
_MAX_RECORD_BYTES = 128 * KIB
_MAX_ENDINGS = 1000  # Of one node, waiting for their jobs.
_MAX_AHEAD_SECONDS = 5 * MINUTE
# For each address: connections at once, and a burst of reports and then so many a second.
_MAX_CONNECTIONS, _BURST, _PER_SECOND = 8, 50, 10
_BYTES_PER_SECOND = 256 * KIB  # A large report counts as several.


class Record(NamedTuple):
    time: float
    packed: bytes


class Inbox:
    """Each node's last sample in each round's time, and its jobs' endings. Any thread may use it."""

    def __init__(self, round_seconds: Callable[[], float]) -> None:
        self._round_seconds = round_seconds
        self._lock = threading.Lock()
        self._samples: dict[str, dict[int, Record]] = {}
        self._endings: dict[str, deque[Record]] = {}

    def add(self, node: str, records: bytes) -> None:
        now, start, found = time.time(), 0, []
        while start < len(records):
            head, start = records[start : start + reports.RECORD.size], start + reports.RECORD.size
            if len(head) < reports.RECORD.size:
                raise RefusedError(Refusal.MALFORMED)
            at, has_ended, size = reports.RECORD.unpack(head)
            if size <= _MAX_RECORD_BYTES and now - reports.KEEP_SECONDS < at < now + _MAX_AHEAD_SECONDS:
                found.append((has_ended, Record(at, records[start : start + size])))
            start += size
        round_seconds = self._round_seconds()
        with self._lock:
            for has_ended, record in found:
                if has_ended:
                    self._endings.setdefault(node, deque(maxlen=_MAX_ENDINGS)).append(record)
                else:
                    own, stretch = self._samples.setdefault(node, {}), int(record.time // round_seconds)
                    own[stretch] = max(record, own.get(stretch, record))

    def latest(self, after_time: float, until_time: float) -> dict[str, Record]:
        """For each node that has a sample between those times."""
        with self._lock:
            return {
                node: max(within)
                for node, own in self._samples.items()
                if (within := [record for record in own.values() if after_time < record.time <= until_time])
            }

    def drop_samples(self, before_time: float) -> None:
        with self._lock:
            self._samples = {
                node: kept
                for node, own in self._samples.items()
                if (
                    kept := {stretch: record for stretch, record in own.items() if record.time >= before_time}
                )
            }

    def take_endings(self) -> dict[str, deque[Record]]:
        with self._lock:
            endings, self._endings = self._endings, {}
        return endings


@dataclass(slots=True)
class _Caller:
    connections: int = 0
    paid_until: float = 0


class Intake:
    def __init__(self, inbox: Inbox) -> None:
        self.refusals = Counter[Refusal]()
        self._inbox = inbox
        self._callers: dict[str, _Caller] = {}
        # One request at a time, as the SACK socket may be slurmctld's own.
        self._verifier = ThreadPoolExecutor(max_workers=1)

    async def serve(self, settings: Settings, goes_on: Callable[[], bool]) -> None:
        """`goes_on` is called twice a second, once the port is open."""
        self._munge, self._sack = Munge(settings.users.munge_socket), Sack(settings.daemon.cluster)
        _, max_descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max_descriptors, max_descriptors))
        address = settings.agent.listen
        try:
            server = await asyncio.start_server(
                self._answer, *split_address(address), limit=_MAX_TOKEN_BYTES, backlog=4096
            )
        except OSError as error:
            raise JobfitError(f"agent.listen: cannot listen on {address}: {error.strerror}") from None
        with contextlib.closing(server):
            while goes_on():
                await asyncio.sleep(0.5)
                now = time.monotonic()
                self._callers = {
                    host: each
                    for host, each in self._callers.items()
                    if each.connections or each.paid_until > now
                }

    async def _answer(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        host, now = (writer.get_extra_info("peername") or [""])[0], time.monotonic()
        caller = self._callers.setdefault(host, _Caller())
        caller.connections += 1
        refusal = None
        try:
            if caller.connections > _MAX_CONNECTIONS or caller.paid_until > now + _BURST / _PER_SECOND:
                raise RefusedError(Refusal.OVER_QUOTA)
            caller.paid_until = max(caller.paid_until, now) + 1 / _PER_SECOND
            async with asyncio.timeout(reports.TIMEOUT_SECONDS):
                await self._take(reader, caller)
        except RefusedError as error:
            refusal = error.refusal
        except StaleCredentialError:
            refusal = Refusal.REPLAYED
        except BadCredentialError:
            refusal = Refusal.UNAUTHENTICATED
        except (MungeError, SackError) as error:
            log.debug("an agent's report failed: %s", error)
            refusal = Refusal.UNAVAILABLE
        except (OSError, EOFError, asyncio.LimitOverrunError):  # A time-out is one too.
            refusal = Refusal.MALFORMED
        else:
            writer.write(reports.TAKEN)
        finally:
            caller.connections -= 1
            if refusal:
                self.refusals[refusal] += 1
                writer.write(f"{refusal}\n".encode())
            writer.close()

    async def _take(self, reader: asyncio.StreamReader, caller: _Caller) -> None:
        token = (await reader.readuntil())[:-1]
        verify = self._munge.open if token.startswith(b"MUNGE:") else self._sack.verify
        uid, payload = await asyncio.get_running_loop().run_in_executor(self._verifier, verify, token)
        if uid != 0 or not (signed := _SIGNED.fullmatch(payload)):
            raise BadCredentialError("it is not root's, or was made for something else")
        node, size = signed[1].decode(), int(signed[2])
        if size > reports.MAX_REPORT_BYTES:
            raise RefusedError(Refusal.OVERSIZED)
        caller.paid_until += size / _BYTES_PER_SECOND
        records = await reader.readexactly(size)
        if reports.payload(node, records) != payload:
            raise BadCredentialError("these are not the records that were signed")
        self._inbox.add(node, records)
