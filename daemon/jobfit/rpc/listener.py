"""The daemon's side of sealed.py: a network port with methods of user.proto, and no Fit or admin call."""

import asyncio
import logging
import zlib
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import grpc
from google.protobuf.message import DecodeError, Message
from nacl.exceptions import CryptoError
from nacl.public import Box, PrivateKey, PublicKey

from jobfit.errors import JobfitError
from jobfit.rpc.callers import Refusal, RefusedError
from jobfit.rpc.channels import SMALL_CALL_OPTIONS
from jobfit.rpc.munge import BadCredentialError, Munge, MungeError, StaleCredentialError
from jobfit.rpc.sack import Sack, SackError
from jobfit.rpc.sealed import CALLER_KEY_LABEL, DAEMON_KEY_LABEL, REPLY_LABEL, SERVICE
from jobfit.settings import Settings
from jobfit.units import KIB
from jobfit.v1.user_pb2 import Sealed, SealedReply

log = logging.getLogger(__name__)

_MAX_REQUEST_BYTES = 256 * KIB
_MAX_TOKEN_BYTES = 64 * KIB  # Slurm may put all of a user's groups into it.
# munge takes a little under 1 MiB, counted after its own base64.
_PIECE_BYTES = 512 * KIB
_MAX_UNUSED_KEYS_PER_USER = 64
_OPTIONS = (
    ("grpc.so_reuseport", 0),
    ("grpc.max_receive_message_length", _MAX_REQUEST_BYTES),
    *SMALL_CALL_OPTIONS,
    # A caller that says nothing must not hold a descriptor for ever.
    ("grpc.server_handshake_timeout_ms", 10_000),
    ("grpc.max_connection_age_ms", 60_000),
    ("grpc.max_connection_age_grace_ms", 60_000),
    ("grpc.max_concurrent_streams", 16),
)
_CODES = {
    Refusal.MALFORMED: grpc.StatusCode.INVALID_ARGUMENT,
    Refusal.REPLAYED: grpc.StatusCode.UNAUTHENTICATED,
    Refusal.UNAUTHENTICATED: grpc.StatusCode.UNAUTHENTICATED,
}


@dataclass(frozen=True, slots=True)
class Call:
    uid: int  # As munge or Slurm vouches for it.
    body: bytes
    _seal: Callable[[bytes], SealedReply]

    def reply(self, answer: Message) -> SealedReply:
        """Only the caller can open it."""
        return self._seal(zlib.compress(answer.SerializeToString(), 1))


Method = Callable[[Call], Awaitable[SealedReply]]


class Listener:
    def __init__(
        self, settings: Settings, methods: Mapping[str, Method], on_refusal: Callable[[Refusal], None]
    ) -> None:
        self._munge = Munge(settings.users.munge_socket)
        self._sack = Sack(settings.daemon.cluster)
        # The socket may be slurmctld's own, so it gets one request at a time.
        self._sack_turn = asyncio.Lock()
        self._methods = methods
        self._on_refusal = on_refusal
        # By the daemon's public key, each of which serves one call.
        self._boxes: dict[bytes, tuple[int, Box]] = {}
        self._recent_keys: dict[int, list[bytes]] = {}

    async def serve(self, address: str, setting: str, goes_on: Callable[[], bool]) -> None:
        """`goes_on` is called twice a second, once the port is open."""
        handlers = {name: partial(self._call, name) for name in self._methods}
        # Read as a stream, since gRPC would refuse an oversized unary request before it could be counted.
        streams: dict[str, Any] = {
            name: grpc.stream_unary_rpc_method_handler(self._counting_refusals(handler))
            for name, handler in (handlers | {"ExchangeKeys": partial(self._exchange_keys)}).items()
        }
        server = grpc.aio.server(options=_OPTIONS)
        server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(SERVICE, streams)])
        try:
            server.add_insecure_port(address)
        except RuntimeError:
            raise JobfitError(f"{setting}: cannot listen on {address}; is the port taken?") from None
        await server.start()
        while goes_on():
            await asyncio.sleep(0.5)
        await server.stop(grace=0.5)

    def _counting_refusals(self, handler: Callable[[Sealed], Awaitable[SealedReply]]) -> Any:
        async def handle(_: object, context: Any) -> bytes:
            try:
                request = await context.read()
                if not isinstance(request, bytes):
                    raise RefusedError(Refusal.OVERSIZED, "no whole message of a fitting size came")
                return (await handler(Sealed.FromString(request))).SerializeToString()
            except RefusedError as error:
                refusal, text = error.refusal, str(error)
            except DecodeError:
                refusal, text = Refusal.MALFORMED, "the message cannot be read"
            except StaleCredentialError as error:
                refusal, text = Refusal.REPLAYED, str(error)
            except (BadCredentialError, CryptoError) as error:
                refusal, text = Refusal.UNAUTHENTICATED, str(error)
            except (MungeError, SackError) as error:
                log.debug("a user's call failed: %s", error)
                failed = "munged" if isinstance(error, MungeError) else "SACK socket"
                refusal, text = Refusal.UNAVAILABLE, f"its {failed} failed"
            except JobfitError as error:
                await context.abort(grpc.StatusCode.FAILED_PRECONDITION, str(error))
            self._on_refusal(refusal)
            await context.abort(_CODES.get(refusal, grpc.StatusCode.RESOURCE_EXHAUSTED), text)
            return b""

        return handle

    async def _call(self, method: str, request: Sealed) -> SealedReply:
        uid, payload, seal = self._open_box(request) if request.box else self._open_credential(request)
        named, _, body = payload.partition(b"\n")
        if named != method.encode():
            raise BadCredentialError("its credential was made for something else")
        # munge compresses, so a small credential can hold much.
        if len(body) > _MAX_REQUEST_BYTES:
            raise RefusedError(Refusal.OVERSIZED)
        return await self._methods[method](Call(uid, body, seal))

    def _open_credential(self, request: Sealed) -> tuple[int, bytes, Callable[[bytes], SealedReply]]:
        if not request.credential:
            raise BadCredentialError("it has no credential")
        uid, payload = self._munge.open(request.credential)

        def seal(reply: bytes) -> SealedReply:
            pieces = (reply[start : start + _PIECE_BYTES] for start in range(0, len(reply), _PIECE_BYTES))
            return SealedReply(credentials=[self._munge.seal(piece, uid) for piece in pieces])

        return uid, payload, seal

    def _open_box(self, request: Sealed) -> tuple[int, bytes, Callable[[bytes], SealedReply]]:
        if request.daemon_key not in self._boxes:
            raise StaleCredentialError("its key was used before, or is not this daemon's")
        uid, box = self._boxes[request.daemon_key]
        payload = box.decrypt(request.box)
        del self._boxes[request.daemon_key]
        return uid, payload, lambda reply: SealedReply(box=bytes(box.encrypt(REPLY_LABEL + reply)))

    async def _exchange_keys(self, request: Sealed) -> SealedReply:
        if len(request.credential) > _MAX_TOKEN_BYTES:
            raise RefusedError(Refusal.OVERSIZED)
        own_key = PrivateKey.generate()
        daemon_key = bytes(own_key.public_key)
        async with self._sack_turn:
            uid, payload = await asyncio.to_thread(self._sack.verify, request.credential)
            if not payload.startswith(CALLER_KEY_LABEL):
                raise BadCredentialError("its token was made for something else")
            caller_key = payload.removeprefix(CALLER_KEY_LABEL)
            box = Box(own_key, PublicKey(caller_key))
            # The daemon may be SlurmUser, whose tokens must be of no use to anyone but this caller.
            token = await asyncio.to_thread(self._sack.sign, DAEMON_KEY_LABEL + caller_key + daemon_key, uid)
        self._boxes[daemon_key] = uid, box
        recent = self._recent_keys.setdefault(uid, [])
        recent.append(daemon_key)
        if len(recent) > _MAX_UNUSED_KEYS_PER_USER:
            self._boxes.pop(recent.pop(0), None)
        return SealedReply(credentials=[token])
