"""Telling systemd that the daemon has started, and that it still answers (sd_notify)."""

import faulthandler
import logging
import os
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import grpc

from jobfit.rpc.channels import socket_channel
from jobfit.v1.fit_pb2 import FitRequest
from jobfit.v1.fit_pb2_grpc import FitterStub

log = logging.getLogger(__name__)

# So that one probe which times out costs no restart.
_PROBES_PER_PERIOD = 4
_START_POLL_SECONDS = 0.05
_PROBE = FitRequest(dry_run=True, user=b"jobfit", name=b"watchdog")
_NO_ANSWER = (grpc.StatusCode.DEADLINE_EXCEEDED, grpc.StatusCode.UNAVAILABLE)


@contextmanager
def reporting_to_systemd(socket_path: Path, has_started: Callable[[], bool]) -> Iterator[None]:
    """Does nothing unless a service manager asks for it."""
    # Taken out, so that no child speaks in our name.
    address = os.environ.pop("NOTIFY_SOCKET", "")
    microseconds = os.environ.pop("WATCHDOG_USEC", "")
    if not address:
        yield
        return
    # The watchdog ends us with SIGABRT, and the journal then shows where each thread stood.
    faulthandler.enable()
    pause_seconds = int(microseconds) / 1e6 / _PROBES_PER_PERIOD if microseconds.isdecimal() else 0
    stopping = threading.Event()

    def report() -> None:
        while not has_started():
            if stopping.wait(_START_POLL_SECONDS):
                return
        _notify(address, "READY=1")
        while pause_seconds and not stopping.wait(pause_seconds):
            if _answers_fit(socket_path, pause_seconds):
                _notify(address, "WATCHDOG=1")
            elif not stopping.is_set():
                log.warning(
                    "Fit does not answer on %s; systemd restarts the daemon if that lasts", socket_path
                )

    threading.Thread(target=report, name="systemd", daemon=True).start()
    try:
        yield
    finally:
        stopping.set()
        _notify(address, "STOPPING=1")


def _answers_fit(socket_path: Path, timeout_seconds: float) -> bool:
    """By the plugin's own road: a new connection, a server thread, and the engine's lock."""
    with socket_channel(socket_path) as channel:
        try:
            FitterStub(channel).Fit(_PROBE, timeout=timeout_seconds)
        except grpc.RpcError as error:
            # A daemon that is learning, or on standby, refuses; a restart would not help it.
            return error.code() not in _NO_ANSWER
    return True


def _notify(address: str, state: str) -> None:
    abstract_or_path = f"\0{address[1:]}" if address.startswith("@") else address
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender:
        try:
            sender.sendto(state.encode(), socket.MSG_DONTWAIT, abstract_or_path)
        except OSError as error:
            log.warning("cannot tell systemd %s: %s", state, error)
