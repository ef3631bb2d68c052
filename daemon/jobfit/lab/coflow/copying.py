"""One host's part in a copy.

The manifest's first host leads. Every other tells it when its files are checked and when they have arrived,
and it answers once all have. So nothing moves before all are ready, and all end with the same result.
"""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Coroutine, Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

from jobfit.errors import JobfitError
from jobfit.lab.coflow.files import Receiver, Sender, check_destination, source_size
from jobfit.lab.coflow.manifest import Entry, Manifest
from jobfit.lab.coflow.pacing import Pacer
from jobfit.lab.coflow.peers import Link, LostError, Peers
from jobfit.v1.coflow_pb2 import FlowReport

T = TypeVar("T")
_CONTROL, _DATA = "control", "data"
_BEATS_PER_TIMEOUT = 6
# How long a broken connection waits for word of its cause.
_CAUSE_SECONDS = 2


@dataclass(frozen=True, kw_only=True)
class Copied:
    """By one host. Files that it already had count as received."""

    sent_files: int
    received_files: int
    sent_bytes: int


class Copy:
    def __init__(
        self,
        manifest: Manifest,
        peers: Peers,
        scheduler: str | None = None,
        port_bytes_per_second: float | None = None,
        tell: Callable[[str], None] = lambda remark: None,
        show: Callable[[float], None] = lambda share: None,
    ) -> None:
        """`show` is told of each further share of this host's work that is done."""
        self._manifest, self._peers, self._host = manifest, peers, peers.host
        self._scheduler, self._speed, self._tell, self._show = scheduler, port_bytes_per_second, tell, show
        self._pacer = Pacer(port_bytes_per_second)
        self._leader, *self._followers = manifest.hosts
        self._outgoing: dict[str, dict[Entry, int]] = defaultdict(dict)  # Sizes, by destination.
        self._incoming: dict[str, list[Entry]] = defaultdict(list)
        self._controls: dict[str, Link] = {}
        self._inbox: dict[str, asyncio.Queue[Any]] = defaultdict(asyncio.Queue)
        self._ready, self._started = asyncio.Event(), asyncio.Event()
        self._refusal: JobfitError | None = None
        self._background: list[asyncio.Task[Any]] = []
        self._total_bytes = 0

    async def run(self) -> Copied:
        self._outcome: asyncio.Future[Copied] = asyncio.get_running_loop().create_future()
        async with self._peers.listening():
            try:
                self._spawn(self._copy())
                return await self._outcome
            except JobfitError as error:
                await self._announce({"error": str(error)})
                raise self._refusal or error from None
            finally:
                for task in self._background:
                    task.cancel()
                await asyncio.wait(self._background)

    def _spawn(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """Its failure ends the copy."""

        def fail(error: BaseException) -> None:
            if not self._outcome.done():
                self._outcome.set_exception(error)

        def ended(task: asyncio.Task[T]) -> None:
            if not task.cancelled() and (error := task.exception()):
                task.get_loop().call_later(_CAUSE_SECONDS if isinstance(error, LostError) else 0, fail, error)

        task = asyncio.create_task(work)
        task.add_done_callback(ended)
        self._background.append(task)
        return task

    def _spawn_all(self, works: Iterable[Coroutine[Any, Any, T]]) -> list[asyncio.Task[T]]:
        return [self._spawn(work) for work in works]

    async def _copy(self) -> None:
        others = self._followers if self._host == self._leader else [self._leader]
        joining = self._spawn_all(map(self._join, others))
        try:
            await asyncio.to_thread(self._check_files)
        except JobfitError as error:
            self._refusal = error
            await self._meet(joining, {"refusal": str(error)})
            raise
        if self._scheduler and self._speed:
            hosts = len(self._manifest.hosts)
            report = FlowReport(
                coflow=self._peers.coflow, hosts=hosts, host=self._host, port_bytes_per_second=self._speed
            )
            self._spawn(self._pacer.follow(self._scheduler, report, self._started, self._tell))
        comparing = self._spawn_all(map(self._compare, self._outgoing))
        receiving = self._spawn_all(map(self._receive, self._incoming))
        sizes = {host: sum(files.values()) for host, files in self._outgoing.items()}
        self._total_bytes = sum(sizes.values()) + await self._meet(joining, {"sizes": sizes})
        self._ready.set()

        senders = [await task for task in comparing]
        lacking = {host: size for host, _, size in senders}
        self._pacer.remaining_bytes = {host: n for host, n in lacking.items() if n and host != self._host}
        if self._scheduler and self._speed:
            self._pacer.hold()
        self._started.set()
        sending = self._spawn_all(
            sender.send(partial(self._pacer.allowance, host), self._advance) for host, sender, _ in senders
        )
        for task in sending + receiving:
            await task
        await self._meet(joining, {"is_done": True})
        if not self._outcome.done():
            sent, received = (sum(map(len, files.values())) for files in (self._outgoing, self._incoming))
            self._outcome.set_result(
                Copied(sent_files=sent, received_files=received, sent_bytes=sum(lacking.values()))
            )

    def _check_files(self) -> None:
        for entry in self._manifest.entries:
            if entry.source.host == self._host:
                self._outgoing[entry.destination.host][entry] = source_size(self._manifest, entry)
            if entry.destination.host == self._host:
                check_destination(self._manifest, entry)
                self._incoming[entry.source.host].append(entry)

    def _advance(self, size_bytes: int) -> None:
        self._show(size_bytes / max(self._total_bytes, 1))

    async def _compare(self, host: str) -> tuple[str, Sender, int]:
        link = await self._peers.call(host, _DATA)
        link.tune(self._peers.timeout_seconds, self._pacer.max_block_bytes)
        sender = Sender(self._manifest, link, self._outgoing[host])
        return host, sender, await sender.compare()

    async def _receive(self, host: str) -> None:
        link = await self._peers.accept(host, _DATA)
        link.tune(self._peers.timeout_seconds, self._pacer.max_block_bytes)
        receiver = Receiver(self._manifest, link, self._incoming[host])
        await receiver.offer()
        await self._ready.wait()
        await receiver.receive(self._advance)

    async def _join(self, host: str) -> None:
        connect = self._peers.accept if self._host == self._leader else self._peers.call
        self._controls[host] = link = await connect(host, _CONTROL)
        self._spawn(self._listen(link))
        self._spawn(self._beat(link))

    async def _listen(self, link: Link) -> None:
        seconds, is_done = self._peers.timeout_seconds, False
        try:
            while True:
                async with asyncio.timeout(seconds):
                    message = await link.hear()
                if "error" in message:
                    raise JobfitError(message["error"])
                if message:
                    self._inbox[link.peer].put_nowait(message)
                    is_done = "is_done" in message
        except TimeoutError:
            raise JobfitError(
                f"{link.peer} has been silent for {seconds:g} s; run the copy again to resume"
            ) from None
        except LostError as error:
            if not is_done:
                raise JobfitError(str(error)) from None

    async def _beat(self, link: Link) -> None:
        with suppress(LostError):
            while True:
                await asyncio.sleep(self._peers.timeout_seconds / _BEATS_PER_TIMEOUT)
                await link.say({})

    async def _meet(self, joining: list[asyncio.Task[None]], message: dict[str, Any]) -> int:
        """Waits until every host has come this far. Gives the bytes that their messages have for this one."""
        for task in joining:
            await task
        if self._host != self._leader:
            await self._announce(message)
            return int((await self._inbox[self._leader].get())["incoming_bytes"])
        incoming: dict[str, int] = defaultdict(int)
        for one in [message, *[await self._inbox[host].get() for host in self._followers]]:
            if "refusal" in one:
                raise JobfitError(one["refusal"])
            for host, size in one.get("sizes", {}).items():
                incoming[host] += size
        for host, link in self._controls.items():
            with suppress(LostError):
                last = {"is_done": True} if "is_done" in message else {}
                await link.say({"incoming_bytes": incoming[host], **last})
        return incoming[self._host]

    async def _announce(self, message: dict[str, Any]) -> None:
        for link in list(self._controls.values()):
            with suppress(LostError):
                await link.say(message)
