"""Copies between loopback addresses in this process, and by the commands between network namespaces."""

import asyncio
import os
import signal
import socket
import subprocess
from contextlib import asynccontextmanager

import pytest

from jobfit.errors import JobfitError
from jobfit.lab.coflow.copying import Copy
from jobfit.lab.coflow.files import partial_path
from jobfit.lab.coflow.manifest import read_manifest
from jobfit.lab.coflow.peers import Link, Peers, load_secret, port_speed
from jobfit.lab.coflow.scheduler import listening
from jobfit.v1.coflow_pb2 import FlowRates
from testbed.isolation import is_isolated, wait_until
from testbed.network import network
from tests.support.history_files import JOBFIT, jobfit

A, B, C = "127.0.0.1", "127.0.0.2", "127.0.0.3"
SIZE = 100_000


def write_manifest(folder, *flows, name="list"):
    lines = []
    for number, (source, destination, size) in enumerate(flows):
        (folder / f"{name}{number}").write_bytes(os.urandom(size))
        lines.append(f"{source}:{folder}/{name}{number} {destination}:{folder}/out/{name}{number}\n")
    (folder / name).write_text("".join(lines))
    return read_manifest(folder / name)


def has_arrived(manifest):
    return all(e.destination.path.read_bytes() == e.source.path.read_bytes() for e in manifest.entries)


def start(manifest, host, secret=b"ours", timeout=120, scheduler=None, **options):
    copy = Copy(manifest, Peers(manifest, host, secret, timeout), scheduler, 1e5, **options)
    return asyncio.create_task(copy.run())


async def copy_on_all(manifest, **options):
    copies = [start(manifest, host, **options) for host in manifest.hosts]
    return await asyncio.gather(*copies, return_exceptions=True)


def run(manifest, **options):
    return asyncio.run(copy_on_all(manifest, **options))


def test_files_arrive_whole_and_a_second_run_moves_nothing(tmp_path):
    manifest = write_manifest(tmp_path, (A, B, SIZE), (A, B, 0), (B, C, 1), (C, A, SIZE), (C, C, 7))
    manifest.entries[0].source.path.chmod(0o4750)
    shares = []
    assert [one.sent_bytes for one in run(manifest, show=shares.append)] == [SIZE, 1, SIZE + 7]
    assert has_arrived(manifest)
    assert sum(shares) == pytest.approx(3)
    assert len(list((tmp_path / "out").iterdir())) == 5
    assert manifest.entries[0].destination.path.stat().st_mode & 0o7777 == 0o750
    assert [one.sent_bytes for one in run(manifest)] == [0, 0, 0]
    manifest.entries[0].source.path.write_bytes(os.urandom(SIZE))
    assert [one.sent_bytes for one in run(manifest)] == [SIZE, 0, 0]
    assert has_arrived(manifest)


@pytest.mark.parametrize(
    ("kept", "extra", "sent"),
    [(999, b"", SIZE - 999), (SIZE, b"", 0), (999, b"junk", SIZE), (SIZE, b"x", SIZE)],
)
def test_only_a_sound_partial_file_is_resumed(tmp_path, kept, extra, sent):
    manifest = write_manifest(tmp_path, (A, B, SIZE))
    (tmp_path / "out").mkdir()
    _, source, destination = manifest.entries[0]
    partial_path(destination).write_bytes(source.path.read_bytes()[:kept] + extra)
    assert run(manifest)[0].sent_bytes == sent
    assert has_arrived(manifest)


@pytest.mark.parametrize("line", [1, 3])
@pytest.mark.parametrize("fault", ["No such file", "not a plain file"])
def test_a_fault_on_one_host_stops_all_before_anything_moves(tmp_path, line, fault):
    manifest = write_manifest(tmp_path, (A, B, 9), (B, C, 9), (C, A, 9))
    entry = manifest.entries[line - 1]
    (tmp_path / "out").mkdir()
    if fault == "No such file":
        entry.source.path.unlink()
    else:
        entry.destination.path.symlink_to(tmp_path / "elsewhere")
    for error in run(manifest):
        assert f"list, line {line}: " in str(error)
        assert fault in str(error)
    assert not any(path.is_file() for path in (tmp_path / "out").iterdir())


def test_a_copy_that_ends_as_a_peer_calls_stops_waiting_for_it(tmp_path):
    async def cancel_as_it_calls():
        peers = Peers(write_manifest(tmp_path, (A, B, 9)), B, b"ours", 120)
        accepting = asyncio.create_task(peers.accept(A, "data"))
        await asyncio.sleep(0.01)
        peers._callers[A, "data"].put_nowait(Link(None, None))
        accepting.cancel()
        await asyncio.wait([accepting])
        return accepting

    assert asyncio.run(cancel_as_it_calls()).cancelled()


def test_a_link_in_place_of_the_partial_file_is_not_followed(tmp_path):
    manifest = write_manifest(tmp_path, (A, B, 9))
    (tmp_path / "out").mkdir()
    partial_path(manifest.entries[0].destination).symlink_to(tmp_path / "elsewhere")
    assert all("line 1" in str(error) for error in run(manifest))
    assert not (tmp_path / "elsewhere").exists()


def test_a_source_that_changes_does_not_arrive(tmp_path):
    manifest = write_manifest(tmp_path, (A, B, SIZE))
    errors = run(manifest, show=lambda share: share and os.truncate(tmp_path / "list0", SIZE // 2))
    assert all("changed while it was being copied" in str(error) for error in errors)
    assert not (tmp_path / "out/list0").exists()


def test_a_file_that_differs_from_its_source_does_not_arrive(tmp_path, monkeypatch):
    manifest, send = write_manifest(tmp_path, (A, B, 500)), Link.send
    monkeypatch.setattr(Link, "send", lambda link, data: send(link, data[::-1] if len(data) == 500 else data))
    assert all("differs from its source" in str(error) for error in run(manifest))
    assert not list((tmp_path / "out").iterdir())


@pytest.mark.parametrize("difference", ["secret", "manifest"])
def test_a_peer_with_another_secret_or_manifest_writes_nothing(tmp_path, difference):
    ours = write_manifest(tmp_path, (A, B, 9))
    theirs = write_manifest(tmp_path, (A, B, 9), name="other") if difference == "manifest" else ours
    with socket.create_server((A, 0)) as free:
        port = free.getsockname()[1]

    async def both():
        secret = b"theirs" if difference == "secret" else b"ours"
        sender, receiver = Peers(theirs, A, secret, 1, port), Peers(ours, B, b"ours", 1, port)
        return await asyncio.gather(
            Copy(theirs, sender).run(), Copy(ours, receiver).run(), return_exceptions=True
        )

    assert all("did not join in 1 s" in str(error) for error in asyncio.run(both()))
    assert not (tmp_path / "out").exists()


def test_the_secret_is_made_once_and_must_be_private(tmp_path):
    path = tmp_path / "new/key"
    assert load_secret(path) == load_secret(path) != load_secret(tmp_path / "other")
    path.chmod(0o640)
    with pytest.raises(JobfitError, match="not yours alone"):
        load_secret(path)


@pytest.mark.parametrize(("text", "speed"), [("25000\n", 25e9 / 8), ("-1\n", None)])
def test_a_ports_speed_is_that_of_the_interface_to_the_peer(tmp_path, text, speed):
    (tmp_path / "lo").mkdir()
    (tmp_path / "lo/speed").write_text(text)
    assert port_speed(A, tmp_path) == speed


@asynccontextmanager
async def stingy_scheduler(answers):
    """It gives a trickle so many times, and then hangs."""

    class Stingy:
        async def Pace(self, reports, context):
            for _ in range(answers):
                yield FlowRates(bytes_per_second={B: 0})
            await asyncio.Event().wait()

    async with listening(Stingy(), f"{A}:0") as port:
        yield f"{A}:{port}"


@pytest.mark.parametrize("answers", [0, 1])
def test_a_hung_scheduler_leaves_the_copy_unpaced(tmp_path, answers):
    manifest = write_manifest(tmp_path, (A, B, SIZE))

    async def copy():
        async with stingy_scheduler(answers) as address:
            return await copy_on_all(manifest, scheduler=address)

    assert asyncio.run(copy())[0].sent_bytes == SIZE
    assert has_arrived(manifest)


def test_a_spare_node_of_the_job_has_nothing_to_do(tmp_path, monkeypatch):
    write_manifest(tmp_path, ("n1", "n2", 9))
    monkeypatch.setattr(socket, "gethostbyname", lambda name: A)
    monkeypatch.setenv("SLURMD_NODENAME", "n3")
    monkeypatch.setenv("SLURM_STEP_NODELIST", "n[1-3]")
    assert "no file for this host" in jobfit("coflow", "copy", tmp_path / "list")
    monkeypatch.setenv("SLURM_STEP_NODELIST", "n[2-3]")
    with pytest.raises(JobfitError, match="name it with --host"):
        jobfit("coflow", "copy", tmp_path / "list")


@pytest.mark.skipif(not is_isolated(), reason="needs scripts/isolated")
def test_a_dead_host_fails_only_its_coflow_which_resumes_without_the_scheduler(tmp_path):
    with network(3, 4e6) as net:
        a, b, c = net.hosts
        address = f"{net.HEAD}:7466"
        scheduler = net.start(net.HEAD, JOBFIT, "coflow", "serve", "--listen", address)
        assert address in scheduler.stdout.readline()

        def start_copy(manifest):
            words = [
                "--scheduler",
                address,
                "--port-gbps",
                0.004,
                "--secret",
                tmp_path / "key",
                "--timeout",
                200,
            ]
            command = [JOBFIT, "coflow", "copy", manifest.name, *words]
            return [net.start(host, *command, stderr=subprocess.STDOUT) for host in manifest.hosts]

        # Too large to end, however late this test gets its turn.
        doomed = write_manifest(tmp_path, (a, c, 200_000), name="doomed")
        _, source, destination = doomed.entries[0]
        os.truncate(source.path, 10**9)
        other = write_manifest(tmp_path, (b, c, 500_000), name="other")
        (sender, receiver), others = start_copy(doomed), start_copy(other)
        part = partial_path(destination)
        wait_until(lambda: part.exists() and part.stat().st_size > 200_000, "a partial file", 200)
        sender.send_signal(signal.SIGKILL)
        assert f"jobfit: lost the connection to {a}; " in receiver.stdout.read()
        assert receiver.wait() == 1
        assert not destination.path.exists()
        assert [copy.wait() for copy in others] == [0, 0]
        assert has_arrived(other)

        scheduler.terminate()
        assert scheduler.wait() == 0
        os.truncate(source.path, part.stat().st_size + 100 * 1024)
        sender, receiver = start_copy(doomed)
        said = sender.stdout.read()
        assert "(100 KiB moved)" in said
        assert (sender.wait(), receiver.wait()) == (0, 0)
        assert has_arrived(doomed)
