"""A user's call to the daemon on another host, which proves who makes it and which nobody else can read.

With munge the call goes inside a credential. Under auth/slurm, Slurm signs a new key of each side, and the
call is encrypted with those. proto/jobfit/v1/user.proto describes both; listener.py is the daemon's side.
"""

import pwd
import zlib
from collections.abc import Callable
from functools import partial
from typing import TypeVar

import grpc
from google.protobuf.message import DecodeError, Message
from nacl.exceptions import CryptoError
from nacl.public import Box, PrivateKey, PublicKey

from jobfit.errors import JobfitError
from jobfit.rpc.munge import BadCredentialError, Munge
from jobfit.rpc.sack import Sack
from jobfit.settings import Settings
from jobfit.units import MIB
from jobfit.v1.user_pb2 import Sealed, SealedReply

SERVICE = "jobfit.v1.User"
# These keep a token or a box that was made for anything else from serving here.
CALLER_KEY_LABEL = b"jobfit caller key\n"
DAEMON_KEY_LABEL = b"jobfit daemon key\n"
REPLY_LABEL = b"jobfit reply\n"

_MAX_REPLY_BYTES = 64 * MIB
_TIMEOUT_SECONDS = 60
_WRONG_USER = "what answered in the daemon's place does not run as users.daemon_user"
_OPTIONS = (("grpc.enable_http_proxy", 0), ("grpc.max_receive_message_length", _MAX_REPLY_BYTES))

Reply = TypeVar("Reply", bound=Message)
_Send = Callable[[str, Sealed], SealedReply]


def ask_daemon(settings: Settings, address: str, method: str, body: Message, kind: type[Reply]) -> Reply:
    request = f"{method}\n".encode() + body.SerializeToString()
    daemon_uid = _daemon_uid(settings.users.daemon_user)
    sack = Sack(settings.daemon.cluster)
    with grpc.insecure_channel(address, _OPTIONS) as channel:
        send = partial(_send, channel)
        try:
            # A munged may run under auth/slurm too, as packages start it, but with a key of its own.
            if sack.is_served():
                reply = _ask_with_sack(send, sack, daemon_uid, method, request)
            else:
                reply = _ask_with_munge(send, Munge(settings.users.munge_socket), daemon_uid, method, request)
            return kind.FromString(zlib.decompress(reply))
        except grpc.RpcError as error:
            raise JobfitError(_describe(error, address)) from None
        except (BadCredentialError, CryptoError, DecodeError, zlib.error):
            raise JobfitError(f"what listens at {address} does not answer as jobfit") from None


def _ask_with_munge(send: _Send, munge: Munge, daemon_uid: int | None, method: str, request: bytes) -> bytes:
    reply = send(method, Sealed(credential=munge.seal(request, daemon_uid)))
    pieces = [munge.open(credential) for credential in reply.credentials]
    if daemon_uid is not None and any(uid != daemon_uid for uid, _ in pieces):
        raise JobfitError(_WRONG_USER)
    return b"".join(piece for _, piece in pieces)


def _ask_with_sack(send: _Send, sack: Sack, daemon_uid: int | None, method: str, request: bytes) -> bytes:
    if daemon_uid is None:
        raise JobfitError("under auth/slurm, set users.daemon_user to the user that the daemon runs as")
    own_key = PrivateKey.generate()
    offer = sack.sign(CALLER_KEY_LABEL + bytes(own_key.public_key), daemon_uid)
    uid, payload = sack.verify(b"".join(send("ExchangeKeys", Sealed(credential=offer)).credentials))
    if uid != daemon_uid:
        raise JobfitError(_WRONG_USER)
    daemon_key = _after(DAEMON_KEY_LABEL + bytes(own_key.public_key), payload)
    box = Box(own_key, PublicKey(daemon_key))
    reply = send(method, Sealed(daemon_key=daemon_key, box=bytes(box.encrypt(request))))
    return _after(REPLY_LABEL, box.decrypt(reply.box))


def _after(label: bytes, payload: bytes) -> bytes:
    if not payload.startswith(label):
        raise BadCredentialError("it was made for something else")
    return payload.removeprefix(label)


def _send(channel: grpc.Channel, method: str, request: Sealed) -> SealedReply:
    call: Callable[..., bytes] = channel.unary_unary(f"/{SERVICE}/{method}")
    return SealedReply.FromString(call(request.SerializeToString(), timeout=_TIMEOUT_SECONDS))


def _daemon_uid(user: str) -> int | None:
    if not user:
        return None
    try:
        return int(user) if user.isdecimal() and int(user) < 2**32 - 1 else pwd.getpwnam(user).pw_uid
    except (KeyError, ValueError):
        raise JobfitError(f"users.daemon_user: this host has no user {user!r}; give the uid") from None


def _describe(error: grpc.RpcError, address: str) -> str:
    match error.code():
        case grpc.StatusCode.UNAVAILABLE:
            return f"cannot reach the daemon at {address}; is it running, with users.listen set?"
        case grpc.StatusCode.UNIMPLEMENTED:
            return f"the daemon at {address} does not answer users there; see its users.listen"
        case grpc.StatusCode.DEADLINE_EXCEEDED:
            return f"the daemon at {address} did not answer in {_TIMEOUT_SECONDS} s"
        case grpc.StatusCode.FAILED_PRECONDITION:
            return str(error.details())
    return f"the daemon at {address} refused: {error.details()}"
