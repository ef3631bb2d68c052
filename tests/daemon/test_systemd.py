"""What the daemon tells systemd. tests/packaging/test_install.py has systemd itself."""

import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

from jobfit.daemon import systemd
from jobfit.v1 import fit_pb2_grpc
from testbed.daemon import PrivateDaemon
from testbed.isolation import wait_until


@pytest.fixture
def manager(tmp_path, monkeypatch):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as listener:
        listener.bind(f"\0{tmp_path}"[:100])
        listener.settimeout(120)
        monkeypatch.setenv("NOTIFY_SOCKET", f"@{tmp_path}"[:100])
        monkeypatch.setenv("WATCHDOG_USEC", "2000000")
        yield listener


def said_so_far(manager):
    manager.settimeout(0)
    said = []
    try:
        while True:
            said.append(manager.recv(100))
    except BlockingIOError:
        manager.settimeout(120)
        return said


def test_the_daemon_says_that_it_is_ready_alive_and_stopping(manager, tmp_path):
    with PrivateDaemon(tmp_path).start(wait=False) as daemon:
        assert manager.recv(100) == b"READY=1"
        daemon.wait_for(lambda status: status.ready, "the daemon to be ready")
        said_so_far(manager)
        assert [manager.recv(100), manager.recv(100)] == [b"WATCHDOG=1"] * 2
        assert daemon.status().submissions == 0
        said_so_far(manager)
    assert b"STOPPING=1" in said_so_far(manager)


def test_a_daemon_that_cannot_open_its_store_is_never_ready(manager, tmp_path):
    with PrivateDaemon(tmp_path, {"daemon.store": str(tmp_path)}).start(wait=False) as daemon:
        assert daemon.process.wait(120) == 1
    assert said_so_far(manager) == [b"STOPPING=1"]


def test_the_watchdog_starves_while_fit_hangs(manager, tmp_path, caplog, monkeypatch):
    monkeypatch.setattr(systemd.faulthandler, "enable", lambda: None)  # pytest has its own.
    released = threading.Event()

    class StuckThenLearning(fit_pb2_grpc.FitterServicer):
        def Fit(self, request, context):
            released.wait()
            context.abort(grpc.StatusCode.FAILED_PRECONDITION, "learning")

    server = grpc.server(ThreadPoolExecutor(1))
    fit_pb2_grpc.add_FitterServicer_to_server(StuckThenLearning(), server)
    server.add_insecure_port(f"unix:{tmp_path}/s")
    server.start()
    try:
        with systemd.reporting_to_systemd(tmp_path / "s", lambda: True):
            wait_until(lambda: caplog.text.count("Fit does not answer") >= 2, "two probes to fail")
            assert said_so_far(manager) == [b"READY=1"]
            released.set()
            assert manager.recv(100) == b"WATCHDOG=1"
    finally:
        released.set()
        server.stop(0).wait()
