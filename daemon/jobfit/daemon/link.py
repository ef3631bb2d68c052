"""One end of the pipe between the daemon and one of its children. Sending never blocks."""

import threading
from collections import deque
from collections.abc import Iterator
from multiprocessing.connection import Connection
from typing import Any, Generic, TypeVar

Outgoing = TypeVar("Outgoing")
Incoming = TypeVar("Incoming")

# Pickling holds the interpreter, so batches are small enough not to delay a Fit call.
_BATCH = 20
_FLUSH_SECONDS = 0.2


class Link(Generic[Outgoing, Incoming]):
    def __init__(self, connection: "Connection[Any, Any]") -> None:
        self._connection = connection
        self._outbox: deque[Outgoing] = deque()
        self._wake = threading.Event()
        self._closing = False
        self._sender = threading.Thread(target=self._send_batches, daemon=True)
        self._sender.start()

    def send(self, message: Outgoing) -> None:
        """Queues it for the next batch. A sender that could flood the other end watches `backlog`."""
        self._outbox.append(message)

    def send_now(self, message: Outgoing) -> None:
        self.send(message)
        self.flush()

    def flush(self) -> None:
        self._wake.set()

    @property
    def backlog(self) -> int:
        return len(self._outbox)

    def receive(self) -> Iterator[Incoming]:
        """Messages until the other end goes."""
        while True:
            try:
                batch = self._connection.recv()
            except (EOFError, OSError):
                return
            yield from batch

    def finish(self, timeout_seconds: float) -> None:
        """Send what is queued, and no more."""
        self._closing = True
        self._wake.set()
        self._sender.join(timeout_seconds)

    def _send_batches(self) -> None:
        while self._outbox or not self._closing:
            if not self._outbox:
                self._wake.wait(_FLUSH_SECONDS)
                self._wake.clear()
            batch = [self._outbox.popleft() for _ in range(min(_BATCH, len(self._outbox)))]
            try:
                if batch:
                    self._connection.send(batch)
            except OSError:
                return
