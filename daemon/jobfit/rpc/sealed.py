"""Calls between hosts, each inside a munge credential (proto/jobfit/v1/user.proto)."""

import pwd
import zlib
from collections.abc import Callable
from typing import TypeVar

import grpc
from google.protobuf.message import DecodeError, Message

from jobfit.errors import JobfitError
from jobfit.features.modules.hook_report import (
    MOST_MODULES,
    WHOLE,
    Refusal,
    RefusedError,
    Report,
    checked_job_id,
    checked_module,
    checked_text,
)
from jobfit.features.modules.settings import ModuleSettings
from jobfit.rpc.munge import BadCredentialError, Munge, StaleCredentialError
from jobfit.units import KIB, MIB
from jobfit.v1.user_pb2 import LoadReport, Sealed, SealedReply

SERVICE = "jobfit.v1.User"
LONGEST_REQUEST_BYTES = 256 * KIB
# munge takes a little under 1 MiB, counted after its own base64.
_PIECE_BYTES = 512 * KIB
_LONGEST_REPLY_BYTES = 64 * MIB
_TIMEOUT_SECONDS = 60

Body = TypeVar("Body", bound=Message)


def seal_request(munge: Munge, method: str, body: Message, reader_uid: int | None = None) -> bytes:
    """The method's name keeps a credential that was made for anything else from serving here."""
    payload = f"{method}\n".encode() + body.SerializeToString()
    return Sealed(credential=munge.seal(payload, reader_uid)).SerializeToString()


def open_request(munge: Munge, method: str, request: bytes, kind: type[Body]) -> tuple[int, Body]:
    """The caller's uid and message. Raises RefusedError."""
    if len(request) > LONGEST_REQUEST_BYTES:
        raise RefusedError(Refusal.OVERSIZED)
    try:
        credential = Sealed.FromString(request).credential
        if not credential:
            raise BadCredentialError("it has no munge credential")
        uid, payload = munge.open(credential)
        named, _, body = payload.partition(b"\n")
        if named != method.encode():
            raise BadCredentialError("its credential was made for something else")
        # munge compresses, so a small credential can hold much.
        if len(body) > LONGEST_REQUEST_BYTES:
            raise RefusedError(Refusal.OVERSIZED)
        return uid, kind.FromString(body)
    except DecodeError:
        raise RefusedError(Refusal.MALFORMED) from None
    except StaleCredentialError as error:
        raise RefusedError(Refusal.REPLAYED, str(error)) from None
    except BadCredentialError as error:
        raise RefusedError(Refusal.UNAUTHENTICATED, str(error)) from None


def seal_reply(munge: Munge, body: Message, reader_uid: int) -> bytes:
    packed = zlib.compress(body.SerializeToString(), 1)
    pieces = (packed[start : start + _PIECE_BYTES] for start in range(0, len(packed), _PIECE_BYTES))
    return SealedReply(credentials=[munge.seal(piece, reader_uid) for piece in pieces]).SerializeToString()


def to_report(message: LoadReport) -> Report:
    """Raises RefusedError."""
    if len(message.modules) > MOST_MODULES:
        raise RefusedError(Refusal.OVERSIZED)
    return Report(
        checked_job_id(message.job_id),
        checked_job_id(message.array_job_id),
        checked_text(message.host),
        message.time_microseconds,
        message.process_id,
        WHOLE,
        tuple([checked_module(each.name, each.version, each.path, each.asked) for each in message.modules]),
    )


def ask_daemon(settings: ModuleSettings, address: str, method: str, body: Message, kind: type[Body]) -> Body:
    munge = Munge(settings.munge_socket)
    daemon_uid = _daemon_uid(settings.daemon_user)
    request = seal_request(munge, method, body, daemon_uid)
    options = (("grpc.enable_http_proxy", 0), ("grpc.max_receive_message_length", _LONGEST_REPLY_BYTES))
    with grpc.insecure_channel(address, options) as channel:
        call: Callable[..., bytes] = channel.unary_unary(f"/{SERVICE}/{method}")
        try:
            reply = call(request, timeout=_TIMEOUT_SECONDS)
        except grpc.RpcError as error:
            raise JobfitError(_complaint(error, address)) from None
    try:
        pieces = [munge.open(credential) for credential in SealedReply.FromString(reply).credentials]
        if daemon_uid is not None and any(uid != daemon_uid for uid, _ in pieces):
            raise JobfitError(f"what listens at {address} does not run as modules.daemon_user")
        return kind.FromString(zlib.decompress(b"".join(piece for _, piece in pieces)))
    except (DecodeError, zlib.error):
        raise JobfitError(f"what listens at {address} does not answer as jobfit") from None


def _daemon_uid(user: str) -> int | None:
    if not user or user.isdecimal():
        return int(user) if user else None
    try:
        return pwd.getpwnam(user).pw_uid
    except KeyError:
        raise JobfitError(f"modules.daemon_user: this host has no user {user!r}; give the uid") from None


def _complaint(error: grpc.RpcError, address: str) -> str:
    match error.code():
        case grpc.StatusCode.UNAVAILABLE:
            return f"cannot reach the daemon at {address}; is it running, with modules.listen set?"
        case grpc.StatusCode.DEADLINE_EXCEEDED:
            return f"the daemon at {address} did not answer in {_TIMEOUT_SECONDS} s"
        case grpc.StatusCode.FAILED_PRECONDITION:
            return str(error.details())
    return f"the daemon at {address} refused: {error.details()}"
