"""How the hosts of a copy find each other, and prove that they are one user with one manifest.

Each side sends a random number. The connection's keys come from those, the manifest and the user's secret, so
a recorded connection cannot be played again. Every frame after that is encrypted and numbered.
"""

import asyncio
import fcntl
import hashlib
import itertools
import json
import os
import secrets
import socket
import struct
import tempfile
from collections import defaultdict
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from pathlib import Path
from typing import Any

from nacl.exceptions import CryptoError
from nacl.secret import SecretBox

from jobfit.errors import JobfitError
from jobfit.lab.coflow.manifest import Manifest

_LENGTH = struct.Struct("!I")
FRAME_OVERHEAD_BYTES = _LENGTH.size + SecretBox.MACBYTES
_RANDOM_BYTES = 32
_MAX_GREETING_BYTES = 1024
_MAX_FRAME_BYTES = 2**25
_GREETING_SECONDS = 15
# Below the ports that the kernel gives to outgoing connections.
_PORTS = range(24000, 32000)
_SIOCGIFADDR = 0x8915
_BULK = 2  # TC_PRIO_BULK


class LostError(JobfitError):
    """A connection broke. The cause may be a failure that its host is about to report."""


def load_secret(path: Path) -> bytes:
    """Makes it if there is none. Hosts that share the folder may do so at once, and all get the same."""
    if not path.exists():
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=path.parent) as draft, suppress(FileExistsError):
            draft.write(secrets.token_hex(_RANDOM_BYTES).encode())
            draft.flush()
            os.link(draft.name, path)
    with path.open("rb") as file:
        status, secret = os.fstat(file.fileno()), file.read(4096).strip()
    if status.st_uid != os.geteuid() or status.st_mode & 0o077:
        raise JobfitError(f"{path} is not yours alone; delete it, and a new secret is made")
    if len(secret) < _RANDOM_BYTES:
        raise JobfitError(f"{path} is too short for a secret; delete it, and a new one is made")
    return secret


def resolve(manifest: Manifest) -> dict[str, str]:
    addresses = {}
    for host, line in manifest.hosts.items():
        try:
            addresses[host] = socket.gethostbyname(host)
        except (OSError, UnicodeError):
            raise manifest.error(line, f"the host {host} has no IPv4 address") from None
    return addresses


def is_local(address: str) -> bool:
    with socket.socket(type=socket.SOCK_DGRAM) as probe, suppress(OSError):
        probe.bind((address, 0))
        return True
    return False


def port_speed(peer_address: str, devices: Path = Path("/sys/class/net")) -> float | None:
    """In bytes a second, of the interface that leads to this peer. Nothing is sent."""
    with socket.socket(type=socket.SOCK_DGRAM) as probe:
        for _, name in socket.if_nameindex():
            with suppress(OSError, ValueError):
                probe.connect((peer_address, _PORTS[0]))
                address = fcntl.ioctl(probe, _SIOCGIFADDR, struct.pack("256s", name.encode()))[20:24]
                if socket.inet_ntoa(address) == probe.getsockname()[0]:
                    megabits = int((devices / name / "speed").read_text())
                    return megabits * 1e6 / 8 if megabits > 0 else None
    return None


class Link:
    """A connection to a peer."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self.peer = "a peer"
        self._reader, self._writer = reader, writer
        self._sent, self._received = itertools.count(), itertools.count()

    async def greet(self, key: bytes, greeting: list[str], *, is_caller: bool) -> Any:
        """Gives the peer's greeting, which only a holder of the key can have made."""
        mine = secrets.token_bytes(_RANDOM_BYTES)
        self._writer.write(mine)
        with self._naming_the_peer():
            theirs = await self._reader.readexactly(_RANDOM_BYTES)
        both = mine + theirs if is_caller else theirs + mine
        keys = hashlib.blake2b(both, key=key).digest()
        boxes = SecretBox(keys[:32]), SecretBox(keys[32:])
        self._sealing, self._opening = boxes if is_caller else boxes[::-1]
        await self.say(greeting)
        return json.loads(await self.receive(_MAX_GREETING_BYTES))

    def tune(self, timeout_seconds: float, unsent_bytes: int) -> None:
        """A cut path ends the connection, and little waits in the kernel, where it could not be paced."""
        self._writer.transport.set_write_buffer_limits(0)
        with self._naming_the_peer():
            set_option = self._writer.get_extra_info("socket").setsockopt
            set_option(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
            set_option(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, 10)
            set_option(socket.IPPROTO_TCP, socket.TCP_KEEPINTVL, 10)
            set_option(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, int(timeout_seconds * 1000))
            set_option(socket.IPPROTO_TCP, socket.TCP_NOTSENT_LOWAT, unsent_bytes)

    def give_way(self) -> None:
        """In this host's queue, rates, greetings and acknowledgements go ahead of what is sent next."""
        with self._naming_the_peer():
            self._writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_PRIORITY, _BULK)

    async def send(self, data: bytes) -> None:
        sealed = self._sealing.encrypt(data, next(self._sent).to_bytes(SecretBox.NONCE_SIZE)).ciphertext
        with self._naming_the_peer():
            self._writer.write(_LENGTH.pack(len(sealed)) + sealed)
            await self._writer.drain()

    async def receive(self, max_bytes: int = _MAX_FRAME_BYTES) -> bytes:
        with self._naming_the_peer():
            (length,) = _LENGTH.unpack(await self._reader.readexactly(_LENGTH.size))
            if length > max_bytes:
                raise CryptoError
            sealed = await self._reader.readexactly(length)
            return self._opening.decrypt(sealed, next(self._received).to_bytes(SecretBox.NONCE_SIZE))

    async def say(self, message: object) -> None:
        await self.send(json.dumps(message).encode())

    async def hear(self) -> Any:
        return json.loads(await self.receive())

    def close(self) -> None:
        self._writer.close()

    @contextmanager
    def _naming_the_peer(self) -> Iterator[None]:
        try:
            yield
        except (OSError, EOFError):
            raise LostError(f"lost the connection to {self.peer}; run the copy again to resume") from None
        except CryptoError:
            raise JobfitError(f"data from {self.peer} was changed on its way; run the copy again") from None


class Peers:
    """One host's connections. Hosts meet on ports that follow from the manifest, and need no scheduler."""

    def __init__(
        self, manifest: Manifest, host: str, secret: bytes, timeout_seconds: float, port: int | None = None
    ) -> None:
        self.host, self.timeout_seconds = host, timeout_seconds
        self.addresses = resolve(manifest)
        self._key = hashlib.sha256(b"jobfit coflow 1" + manifest.digest + secret).digest()
        self.coflow = hashlib.sha256(self._key).hexdigest()[:32]
        # The first may be another program's.
        numbers = struct.unpack_from("!3I", manifest.digest)
        self._ports = [port] if port else [_PORTS[number % len(_PORTS)] for number in numbers]
        self._links: set[Link] = set()
        self._callers: dict[tuple[str, str], asyncio.Queue[Link]] = defaultdict(asyncio.Queue)

    def _key_of(self, called_host: str) -> bytes:
        """So that one host cannot answer for another."""
        return hashlib.blake2b(called_host.encode(), key=self._key).digest()

    @asynccontextmanager
    async def listening(self) -> AsyncIterator[None]:
        with socket.socket(socket.AF_UNIX) as lock:
            try:
                lock.bind(b"\0jobfit" + hashlib.sha256(self._key_of(self.host)).digest())
            except OSError:
                raise JobfitError(f"this copy already runs on {self.host}; start one on each host") from None
            server = await self._listen()
            try:
                yield
            finally:
                server.close()
                for link in self._links:
                    link.close()

    async def _listen(self) -> asyncio.Server:
        address = self.addresses[self.host]
        # Debian gives a host's own name a loopback address, which is not the one that its peers call.
        if address.startswith("127.") and not all(one.startswith("127.") for one in self.addresses.values()):
            address = "0.0.0.0"
        for port in self._ports:
            with suppress(OSError):
                return await asyncio.start_server(self._answer, address, port, backlog=1024)
        raise JobfitError(f"cannot listen on {address}:{self._ports[0]}; check --host, or give a free --port")

    async def _answer(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        link = Link(reader, writer)
        self._links.add(link)
        try:
            async with asyncio.timeout(_GREETING_SECONDS):
                link.peer, purpose = await link.greet(self._key_of(self.host), [], is_caller=False)
            self._callers[link.peer, purpose].put_nowait(link)
        except (JobfitError, TimeoutError, asyncio.CancelledError):
            self._links.remove(link)
            link.close()

    async def accept(self, peer: str, purpose: str) -> Link:
        try:
            # Python 3.11's wait_for would drop a cancellation that comes together with the caller.
            async with asyncio.timeout(self.timeout_seconds):
                return await self._callers[peer, purpose].get()
        except TimeoutError:
            raise self._absent(peer) from None

    async def call(self, peer: str, purpose: str) -> Link:
        with suppress(TimeoutError):
            async with asyncio.timeout(self.timeout_seconds):
                for attempt in itertools.count():
                    for port in self._ports:
                        with suppress(OSError, JobfitError):
                            return await self._call_port(peer, port, purpose)
                    await asyncio.sleep(min(0.01 * (attempt + 1) ** 2, 0.5))
        raise self._absent(peer)

    async def _call_port(self, peer: str, port: int, purpose: str) -> Link:
        async with asyncio.timeout(_GREETING_SECONDS):
            link = Link(*await asyncio.open_connection(self.addresses[peer], port))
            link.peer = peer
            try:
                await link.greet(self._key_of(peer), [self.host, purpose], is_caller=True)
            except BaseException:
                link.close()
                raise
        self._links.add(link)
        return link

    def _absent(self, peer: str) -> JobfitError:
        return JobfitError(
            f"{peer} did not join in {self.timeout_seconds:g} s; start the copy there, with the same "
            f"manifest and the same secret, and let port {self._ports[0]} through"
        )
