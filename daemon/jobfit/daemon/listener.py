"""The gRPC server on its Unix socket."""

import fcntl
import os
import shutil
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from jobfit.daemon.status import Admin
from jobfit.daemon.submissions import Submissions
from jobfit.errors import JobfitError
from jobfit.rpc.channels import SMALL_CALL_OPTIONS, socket_address
from jobfit.settings.daemon import DaemonSettings
from jobfit.v1 import admin_pb2_grpc, fit_pb2_grpc

_SERVICES = ("jobfit.v1.Fitter", "jobfit.v1.Admin")


class Health(health.HealthServicer):
    def set_ready(self, ready: bool) -> None:
        states = health_pb2.HealthCheckResponse
        for service in ("", "jobfit.v1.Fitter"):
            self.set(service, states.SERVING if ready else states.NOT_SERVING)
        self.set("jobfit.v1.Admin", states.SERVING)


def new_server() -> grpc.Server:
    """The plugin's report of repeats takes one thread for as long as it is connected."""
    return grpc.server(ThreadPoolExecutor(max_workers=6), options=SMALL_CALL_OPTIONS)


@contextmanager
def listening(settings: DaemonSettings, fitter: Submissions, admin: Admin, checks: Health) -> Iterator[None]:
    path, address = settings.socket.absolute(), socket_address(settings.socket)
    server = new_server()
    fit_pb2_grpc.add_FitterServicer_to_server(fitter, server)
    admin_pb2_grpc.add_AdminServicer_to_server(admin, server)
    health_pb2_grpc.add_HealthServicer_to_server(checks, server)
    reflection.enable_server_reflection((*_SERVICES, health.SERVICE_NAME, reflection.SERVICE_NAME), server)
    with _owning(path):
        _bind(server, address, path, settings.socket_group)
        server.start()
        try:
            yield
        finally:
            server.stop(grace=1).wait()


@contextmanager
def _owning(path: Path) -> Iterator[None]:
    """gRPC replaces a socket that is in use, so a lock beside it keeps a second daemon off."""
    if path.exists() and not path.is_socket():
        raise JobfitError(f"daemon.socket: {path} exists and is not a socket")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        lock = path.with_name(f"{path.name}.lock").open("a")
    except OSError as error:
        raise JobfitError(f"daemon.socket: cannot create {path}: {error.strerror}") from None
    with lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise JobfitError(f"another daemon is serving on {path}; stop it first") from None
        yield


def _bind(server: grpc.Server, address: str, path: Path, group: str) -> None:
    usual_mask = os.umask(0o117)  # The mode is the only guard, so it is never wider, even for a moment.
    try:
        server.add_insecure_port(address)
    except RuntimeError:
        raise JobfitError(f"daemon.socket: cannot listen on {path}") from None
    finally:
        os.umask(usual_mask)
    if group:
        try:
            shutil.chown(path, group=group)
        except (LookupError, OSError) as error:
            raise JobfitError(f"daemon.socket_group: cannot give the socket to {group!r}: {error}") from None
