"""The Lua gRPC client, against a real server and against sockets that misbehave."""

import contextlib
import itertools
import random
import socket
import threading
from pathlib import Path

import grpc
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jobfit.v1 import fit_pb2
from testbed.isolation import wait_until
from tests.plugins.fitter import Fitter, tag
from tests.plugins.lua_process import PLUGINS

CUT = tag("n4000:500:t0:cut")
APPLIED = {"admin_comment": CUT, "min_mem_per_node": "500"}
DOCTOR = {"JOBFIT": "doctor"}
DATA, HEADERS, RST_STREAM, SETTINGS, PING, GOAWAY, WINDOW_UPDATE = 0, 1, 3, 4, 6, 7, 8


def open_sockets(lua):
    targets = [str(path.readlink()) for path in Path(f"/proc/{lua.process.pid}/fd").iterdir()]
    return [target for target in targets if target.startswith("socket:")]


def test_one_connection_outlasts_both_flow_control_windows(hook, fitter):
    fitter.answer(CUT, "x" * 500)
    hook.submit()
    kept = open_sockets(hook)
    for _ in range(300):
        assert hook.submit(script="#" * 20000) == {**APPLIED, "user": "x" * 500}
    assert (len(kept), open_sockets(hook), len(fitter.requests)) == (1, kept, 301)


def test_a_request_larger_than_the_servers_window_waits_for_room(lua, folder):
    options = [("grpc.http2.lookahead_bytes", 1000), ("grpc.http2.bdp_probe", 0)]
    with Fitter(folder / "fit.sock", options) as fitter:
        fitter.answer(CUT)
        lua.install(folder, fitter.socket)
        for _ in range(6):
            assert lua.submit(script="#" * 16000) == APPLIED


def test_the_daemon_is_found_when_it_starts_and_when_it_restarts(lua, folder):
    fitter = Fitter(folder / "fit.sock")
    fitter.answer(CUT)
    lua.install(folder, fitter.socket)
    assert "No such file" in lua.submit()["log"]
    for _ in range(2):
        with fitter:
            assert lua.submit() == APPLIED
    assert (lua.submit(), open_sockets(lua)) == ({}, [])


def test_reloading_the_script_leaks_no_connection(hook, folder):
    for _ in range(3):
        hook.submit()
        assert len(open_sockets(hook)) == 1
        hook.call("load", folder / "job_submit.lua")
        assert open_sockets(hook) == []


def test_an_error_from_the_daemon_is_not_retried(hook, fitter):
    hook.submit()
    fitter.answer(action=lambda _, context: context.abort(grpc.StatusCode.UNAVAILABLE, "starting"))
    assert "answered with an error" in hook.submit()["log"]
    assert len(fitter.requests) == 2


def test_a_late_answer_is_never_applied_to_the_next_job(lua, folder, fitter):
    lua.install(folder, fitter.socket, plugin__deadline_milliseconds=1000)
    released = threading.Event()
    fitter.answer(action=lambda *_: released.wait() and fit_pb2.FitResponse(tag=CUT))
    assert "deadline" in lua.submit()["log"]
    fitter.answer(message="the second job's")
    released.set()
    assert lua.submit() == {"user": "the second job's"}


def frame(kind, flags, stream, payload=b""):
    return len(payload).to_bytes(3) + bytes([kind, flags]) + stream.to_bytes(4) + payload


def message(body, compressed=0):
    return bytes([compressed]) + len(body).to_bytes(4) + body


BODY = fit_pb2.FitResponse(tag=CUT).SerializeToString()
OPENING = frame(SETTINGS, 0, 0) + frame(HEADERS, 4, 1, b"\x88")
TRAILERS = frame(HEADERS, 5, 1, b"\x00\x0bgrpc-status\x010")


def reply(data):
    return OPENING + frame(DATA, 0, 1, data) + TRAILERS


@contextlib.contextmanager
def raw_server(path, replies, hang_up=True):
    """Sends each caller the next reply, which is a sequence of chunks."""
    listener = socket.create_server(str(path), family=socket.AF_UNIX)

    def serve():
        for chunks in replies:
            with contextlib.suppress(OSError), listener.accept()[0] as connection:
                connection.recv(65536)
                for chunk in chunks:
                    connection.sendall(chunk)
                if hang_up:
                    connection.shutdown(socket.SHUT_WR)
                while connection.recv(65536):
                    pass

    threading.Thread(target=serve, daemon=True).start()
    with listener:
        yield
        listener.shutdown(socket.SHUT_RDWR)
    path.unlink()


def test_a_reply_may_come_in_any_lawful_shape(lua, folder):
    unknown_fields = b"\x78\x81\x01" + b"\x81\x01" + bytes(8) + b"\x8d\x01" + bytes(4)
    data = message(unknown_fields + BODY)
    padded = frame(DATA, 8, 1, b"\x03" + data[:9] + bytes(3))
    whole = (
        OPENING
        + frame(PING, 0, 0, bytes(8))
        + frame(99, 0, 1)
        + padded
        + frame(DATA, 0, 1, data[9:])
        + TRAILERS
    )
    with raw_server(folder / "raw.sock", [[bytes([byte]) for byte in whole]]):
        assert lua.install(folder, folder / "raw.sock").submit() == APPLIED


def test_a_garbled_or_half_sent_reply_changes_nothing(lua, folder):
    good = reply(message(BODY))
    noise = random.Random(1)
    bad = [
        *(good[:length] for length in range(len(good))),
        *(noise.randbytes(noise.randrange(1, 200)) for _ in range(50)),
        *(OPENING + frame(kind, 0, stream, b"\x01") for kind in range(10) for stream in (0, 1)),
        b"HTTP/1.1 400 Bad Request\r\n\r\n",
        OPENING + frame(RST_STREAM, 0, 1, bytes(4)),
        OPENING + frame(GOAWAY, 0, 0, bytes(8)),
        OPENING + frame(DATA, 0, 3, message(BODY)) + TRAILERS,
        OPENING + frame(DATA, 0, 1, bytes(16000)) * 3 + TRAILERS,
        reply(message(BODY, compressed=1)),
        reply(message(BODY) * 2),
        reply(message(BODY)[:-1]),
        reply(message(BODY[:-1])),
        reply(message(BODY + b"\x12" + b"\xff" * 9 + b"\x01")),
    ]
    with raw_server(folder / "raw.sock", [[data] for data in (*bad, good)]):
        lua.install(folder, folder / "raw.sock")
        for data in bad:
            said = lua.submit(environment=DOCTOR)
            assert said.pop("user").startswith("jobfit: doctor: ") and set(said) <= {"log"}, data
            # A well-framed reply leaves the connection open, and this server answers once on each.
            if open_sockets(lua):
                lua.call("load", folder / "job_submit.lua")
        assert lua.submit() == APPLIED


@pytest.mark.parametrize(
    "chunks",
    [list, lambda: [reply(message(BODY))[:-3]], lambda: itertools.repeat(frame(99, 0, 0) * 1000)],
    ids=["silence", "half a reply", "an endless flood"],
)
def test_the_deadline_ends_the_wait(lua, folder, chunks):
    with raw_server(folder / "raw.sock", [chunks()], hang_up=False):
        said = lua.install(folder, folder / "raw.sock", plugin__deadline_milliseconds=50).submit()
        assert (set(said), "deadline" in said["log"], open_sockets(lua)) == ({"log"}, True, [])


def test_a_daemon_that_never_answers_is_seldom_called(lua, folder):
    with socket.create_server(str(folder / "raw.sock"), family=socket.AF_UNIX, backlog=500) as listener:
        lua.install(folder, folder / "raw.sock", plugin__deadline_milliseconds=50)
        for _ in range(300):
            lua.submit()
        listener.setblocking(False)
        calls = 0
        with contextlib.suppress(BlockingIOError):
            while True:
                listener.accept()[0].close()
                calls += 1
    assert 2 <= calls <= 20
    (folder / "raw.sock").unlink()
    with Fitter(folder / "raw.sock") as fitter:
        fitter.answer(CUT)
        wait_until(lambda: lua.submit() == APPLIED, "the breaker to close")


def test_no_job_waits_for_a_hung_daemon_until_it_has_answered_a_probe(lua, folder):
    with socket.create_server(str(folder / "raw.sock"), family=socket.AF_UNIX) as listener:
        lua.install(folder, folder / "raw.sock", plugin__deadline_milliseconds=50)
        wait_until(lambda: lua.submit() is not None and open_sockets(lua), "the probe")
        lua.call("stop_clock", 10)  # Past any pause. A wait would now never end.
        assert set(lua.submit()) <= {"log"}
        assert b"Health/Check" in [listener.accept()[0].recv(9000) for _ in range(3)][-1]


def test_the_breakers_pause(any_lua):
    def pause_seconds(steps):
        return max(
            0, float(any_lua.call("breaker", PLUGINS / "lua/breaker.lua", steps)["paused_until"]) - 100
        )

    late, refused, answer = [99.98, 100], [99.9999, 100], []
    pauses = [pause_seconds([late] * count) for count in range(1, 8)]
    assert pauses == pytest.approx([0, 0.06, 0.3, 1.2, 2, 2, 2])
    assert pause_seconds([refused] * 10) == 0
    assert pause_seconds([answer, late] * 10) == pytest.approx(2)
    assert pause_seconds([late] * 10 + [answer] * 20 + [late]) == 0


@given(tag=st.text(), line=st.text(max_size=300), risk=st.floats(), size=st.integers(0, 2**64 - 1))
def test_lua_decodes_what_protobuf_encodes(any_lua, tag, line, risk, size):
    data = fit_pb2.FitResponse(tag=tag, message=line).SerializeToString()
    data += fit_pb2.Decision(risk=risk, estimate_seconds=size).SerializeToString()
    strings = any_lua.call("decode", PLUGINS / "lua/protobuf.lua", data)
    assert strings == {number: text for number, text in (("1", tag), ("2", line)) if text}


@given(data=st.binary(max_size=30))
def test_any_bytes_are_decoded_or_refused(any_lua, data):
    strings = any_lua.call("decode", PLUGINS / "lua/protobuf.lua", data)
    assert strings.get("problem") in (None, "the reply is not a protobuf message")
