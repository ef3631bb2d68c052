"""Calls to a running daemon, and its answers as plain data."""

import socket
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self, TypeVar

import grpc
from google.protobuf.message import Message

from jobfit.errors import JobfitError
from jobfit.rpc.channels import socket_channel
from jobfit.v1 import admin_pb2, admin_pb2_grpc, fit_pb2, fit_pb2_grpc

Reply = TypeVar("Reply")


class NoDaemonError(JobfitError):
    """Nothing listens on the socket, or what does is stuck."""


class Client:
    def __init__(self, socket_path: Path, timeout_seconds: float = 10) -> None:
        self._path = socket_path.absolute()
        self._timeout_seconds = timeout_seconds
        self._channel = socket_channel(socket_path)
        self._fitter = fit_pb2_grpc.FitterStub(self._channel)
        self._admin = admin_pb2_grpc.AdminStub(self._channel)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._channel.close()

    def fit(self, request: fit_pb2.FitRequest) -> fit_pb2.FitResponse:
        return self._call(self._fitter.Fit, request)

    def status(self) -> admin_pb2.StatusResponse:
        return self._call(self._admin.Status, admin_pb2.StatusRequest())

    def set_paused(self, paused: bool) -> admin_pb2.StatusResponse:
        return self._call(self._admin.SetPaused, admin_pb2.SetPausedRequest(paused=paused))

    def _call(self, method: Callable[..., Reply], request: object) -> Reply:
        try:
            return method(request, timeout=self._timeout_seconds)
        except grpc.RpcError as error:
            if error.code() is grpc.StatusCode.UNAVAILABLE:
                raise self._why_unavailable() from None
            if error.code() is grpc.StatusCode.DEADLINE_EXCEEDED:
                raise NoDaemonError(
                    f"the daemon at {self._path} did not answer in {self._timeout_seconds:g} s; restart it"
                ) from None
            raise JobfitError(f"the daemon at {self._path} refused: {error.details()}") from None

    def _why_unavailable(self) -> JobfitError:
        # gRPC buries the reason in a long text; a plain connect gives it.
        with socket.socket(socket.AF_UNIX) as probe:
            probe.settimeout(self._timeout_seconds)
            try:
                probe.connect(str(self._path))
            except PermissionError:
                return JobfitError(f"no right to use {self._path}; run as root or in the socket's group")
            except OSError:
                return NoDaemonError(
                    f"no daemon at {self._path}; start `jobfit serve` or its service, or give --socket"
                )
        return JobfitError(f"what listens at {self._path} does not answer as jobfit; restart the daemon")


def plain(message: Message) -> dict[str, Any]:
    """Unlike protobuf's own JSON, sizes stay numbers and an absent field is null."""
    result: dict[str, Any] = {}
    for field in message.DESCRIPTOR.fields:
        value = getattr(message, field.name)
        if field.is_repeated:
            result[field.name] = [plain(item) if field.message_type else item for item in value]
        elif field.has_presence and not message.HasField(field.name):
            result[field.name] = None
        else:
            result[field.name] = plain(value) if field.message_type else value
    return result


def dry_run_object(response: fit_pb2.FitResponse) -> dict[str, Any]:
    reasons = response.decision.reasons
    return {
        "profile": response.profile or None,
        **plain(response.decision),
        "reasons": [reason.text for reason in reasons],
        "rules": [reason.rule for reason in reasons],
    }
