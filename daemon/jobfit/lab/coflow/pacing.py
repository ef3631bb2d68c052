"""A host's side of the scheduler: it reports its flows, and sends at the rates that come back."""

import asyncio
import math
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Callable
from contextlib import suppress

import grpc

from jobfit.lab.coflow.peers import FRAME_OVERHEAD_BYTES
from jobfit.rpc.channels import SMALL_CALL_OPTIONS
from jobfit.v1.coflow_pb2 import FlowReport
from jobfit.v1.coflow_pb2_grpc import CoflowSchedulerStub

REPORT_SECONDS = 0.5
# Rates lapse after this long, so a dead or slow scheduler holds nothing up for longer.
LEASE_SECONDS = 2.0
_BLOCK_SECONDS = 0.02
# A sender that woke late makes up for this much.
_BURST_SECONDS = 0.1
_PACKET_BYTES = 1448
_MAX_BLOCK_PACKETS = 512
_MIN_BYTES_PER_SECOND = 100.0
_OPTIONS = (*SMALL_CALL_OPTIONS, ("grpc.enable_http_proxy", 0), ("grpc.max_reconnect_backoff_ms", 5000))


def block_bytes(bytes_per_second: float) -> int:
    """With its frame, it fills whole Ethernet packets."""
    packets = int(min(bytes_per_second * _BLOCK_SECONDS / _PACKET_BYTES, _MAX_BLOCK_PACKETS))
    return max(packets, 2) * _PACKET_BYTES - FRAME_OVERHEAD_BYTES


class Pacer:
    """Paces nothing unless `follow` runs."""

    def __init__(self, port_bytes_per_second: float | None) -> None:
        self.max_block_bytes = block_bytes(port_bytes_per_second or math.inf)
        self.remaining_bytes: dict[str, int] = {}  # By destination.
        self._rates: dict[str, float] = {}
        self._lease_end = 0.0
        self._new_rates = asyncio.Event()
        self._flow_ended = asyncio.Event()
        self._credit_bytes: dict[str, float] = defaultdict(float)
        self._credited_at: dict[str, float] = {}

    async def allowance(self, destination: str, wanted_bytes: int) -> int:
        """A token bucket for each destination."""
        await asyncio.sleep(0)  # A fast link must leave the other flows and the heartbeat their turns.
        while True:
            now, rate = time.monotonic(), self._rate(destination)
            seconds, self._credited_at[destination] = now - self._credited_at.get(destination, now), now
            if rate == math.inf:
                size = min(wanted_bytes, self.max_block_bytes)
                break
            size = min(wanted_bytes, block_bytes(rate))
            credit = min(self._credit_bytes[destination] + seconds * rate, size + _BURST_SECONDS * rate)
            self._credit_bytes[destination] = credit
            if credit >= size:
                self._credit_bytes[destination] -= size
                break
            with suppress(TimeoutError):
                async with asyncio.timeout(min((size - credit) / rate, self._lease_end - now)):
                    await self._new_rates.wait()
            # The wait is credited at the rate that held during it.
            self._credited_at[destination] = time.monotonic()
            self._credit_bytes[destination] += (self._credited_at[destination] - now) * rate
        if destination in self.remaining_bytes:
            self.remaining_bytes[destination] -= size
            if self.remaining_bytes[destination] <= 0:
                del self.remaining_bytes[destination]
                self._flow_ended.set()
        return size

    def _rate(self, destination: str) -> float:
        rate = self._rates.get(destination, math.inf) if time.monotonic() < self._lease_end else math.inf
        return max(_MIN_BYTES_PER_SECOND, rate)

    def _set_rates(self, rates: dict[str, float]) -> None:
        self._rates, self._lease_end = rates, time.monotonic() + LEASE_SECONDS
        self._new_rates.set()
        self._new_rates = asyncio.Event()

    def hold(self) -> None:
        """Until the first rates come, or would have lapsed."""
        self._set_rates(dict.fromkeys(self.remaining_bytes, 0.0))

    async def follow(
        self, address: str, report: FlowReport, started: asyncio.Event, tell: Callable[[str], None]
    ) -> None:
        """Runs until it is cancelled, and finds a scheduler that has come back."""
        has_told = False
        async with grpc.aio.insecure_channel(address, _OPTIONS) as channel:
            channel.get_state(try_to_connect=True)
            await started.wait()
            while True:
                call = CoflowSchedulerStub(channel).Pace(self._reports(report))
                try:
                    async for rates in call:
                        self._set_rates(dict(rates.bytes_per_second))
                except grpc.RpcError:
                    if not has_told:
                        tell(f"the scheduler at {address} does not answer, so the copy goes on unpaced")
                    has_told = True
                finally:
                    call.cancel()
                self._set_rates({})
                await asyncio.sleep(LEASE_SECONDS)

    async def _reports(self, fixed: FlowReport) -> AsyncIterator[FlowReport]:
        while True:
            self._flow_ended.clear()
            report = FlowReport(remaining_bytes=self.remaining_bytes)
            report.MergeFrom(fixed)
            yield report
            with suppress(TimeoutError):
                async with asyncio.timeout(REPORT_SECONDS):
                    await self._flow_ended.wait()
