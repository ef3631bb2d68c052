"""The agent's sampler, over real processes. The GPUs are a stand-in's; tests/guest has cgroups."""

import ctypes
import os
import sys
import time
from unittest import mock

import pynvml
import pytest

from jobfit.agent.sampling import gpu, sampler, spin
from jobfit.agent.sampling.source import SampledJob
from jobfit.units import MIB
from testbed.isolation import wait_until
from testbed.sampling import Programs, Samples, build_loops, build_nvml, set_gpus


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("programs")
    environment = build_nvml(folder)
    build_loops(folder)
    with (
        mock.patch.dict(os.environ, STAND_IN_GPUS=environment["STAND_IN_GPUS"]),
        mock.patch.object(pynvml, "nvmlLib", ctypes.CDLL(folder / "libnvidia-ml.so.1")),
    ):
        yield folder


@pytest.fixture
def programs(folder, monkeypatch):
    monkeypatch.setattr(sampler, "_PATIENCE_SECONDS", 90)
    (folder / "gpus").unlink(missing_ok=True)
    with Programs(folder) as programs:
        yield programs


def looking(programs):
    """Gives what takes another sample."""
    samples = Samples()
    own = sampler.Sampler(programs, samples, 1)

    def look():
        time.sleep(0.2)
        own.look(True)
        return samples[-1][2]

    return look


def test_counters_and_memory_are_the_job_s_own_and_the_rest_is_unknown(programs):
    program = (
        "import socket, time; held = b'x' * (64 << 20); open('out', 'wb').write(bytes(3_000_000));"
        "server = socket.create_server(('127.0.0.1', 0));"
        "near = socket.create_connection(server.getsockname());"
        "far = server.accept()[0]; near.send(bytes(5000)); far.recv(5000); time.sleep(900)"
    )
    programs.start("worker", f'{sys.executable} -S -c "{program}"; true')
    programs.start("sleeper", "sleep 900")
    look = looking(programs)
    wait_until(lambda: look()["worker"].get("network_bytes", 0) >= 10_000, "its traffic")
    worker, sleeper = look().values()
    assert 3e6 <= worker["written_bytes"] < 1e7
    assert worker["io_bytes"] > worker["written_bytes"]
    assert sleeper["memory_bytes"] < 8 * MIB < 64 * MIB < worker["memory_bytes"] < 100 * MIB
    assert not {"network_bytes", "cpu_stall_seconds", "peak_memory_bytes", "gpus_in_use"} & sleeper.keys()


def test_a_spinlock_spins_and_a_computation_does_not(programs, caplog):
    programs.start("spinlock", "exec ./loops spinlock")
    programs.start("series", "exec ./loops series")
    look = looking(programs)

    def spinning():
        jobs = look()
        if "perf_event_open" in caplog.text:
            pytest.skip("this kernel or container does not allow profiling")
        return jobs if jobs["spinlock"].get("spin_seconds") else None

    assert wait_until(spinning, "it to be found")["series"]["spin_seconds"] == 0


@pytest.mark.parametrize(
    "script", ["exec ./loops floats", "exec awk 'BEGIN { for (;;) sum += sqrt(++n) }'"], ids=["floats", "awk"]
)
def test_work_whose_numbers_are_in_no_general_register_does_not_spin(programs, monkeypatch, script):
    monkeypatch.setattr(spin, "_PERIOD_NANOSECONDS", 200_000)
    thread = spin._Thread(programs.start("job", script))
    for _ in range(20):
        try:
            ring = spin._open_ring(thread.pid)
        except OSError:
            pytest.skip("this kernel or container does not allow profiling")
        with ring:
            wait_until(lambda ring=ring: len(list(spin._states(ring))) >= 50, "a probe")
            assert not spin._spins(thread, list(spin._states(ring)))


def test_a_job_s_end_is_told_only_if_its_start_was_seen(programs, monkeypatch):
    monkeypatch.setattr(sampler, "_MIN_COVERED_SHARE", 0)
    samples = Samples()
    own = sampler.Sampler(programs, samples, 0.01)
    for name in ("earlier", "whole"):
        programs.start(name, "sleep 900")
        own.look(True)
    time.sleep(0.01)
    programs.pids.clear()
    own.look(False)
    _, has_ended, jobs = samples[-1]
    assert (has_ended, list(jobs), jobs["whole"]["cpu_seconds"] < 1) == (True, ["whole"], True)


def read_gpus(source, folder, jobs, *lines):
    set_gpus(folder, *lines)
    source.prepare(jobs)
    found = [source.read(job) for job in jobs]
    busy = [each["seconds_since_gpus_busy"].count(0) for each in found]
    return [
        (count, each.get("gpus_in_use"), each.get("gpu_memory_bytes"))
        for count, each in zip(busy, found, strict=True)
    ]


@pytest.mark.parametrize(
    ("lines", "first", "second"),
    [
        (["busy 90 1:100", "busy 0 1:50", "busy 0"], (1, 0.9, 150 * MIB), (0, 0, 0)),
        # Shards or MPS: whose work it is cannot be told, unless there is none.
        (["busy 80 1:100 2:200"], (1, None, 100 * MIB), (1, None, 200 * MIB)),
        (["busy 0 1:100 2:200"], (0, 0, 100 * MIB), (0, 0, 200 * MIB)),
        (["mig", "slice 0 1:100", "gap", "slice 0"], (1, None, 100 * MIB), (0, 0, 0)),
        # A container that a daemon has started for one of them.
        (["busy 70 99:100"], (1, None, None), (1, None, None)),
        (["lost", "busy 50 1:10"], (2, 0.5, 10 * MIB), (1, None, None)),
        (["forbidden"], (1, None, None), (1, None, None)),
    ],
)
def test_a_gpu_is_idle_only_where_that_is_known(folder, lines, first, second):
    jobs = [SampledJob(str(pid), 0, None, [pid]) for pid in (1, 2)]
    assert read_gpus(gpu.Gpu(), folder, jobs, *lines) == [first, second]


def test_a_gpu_stays_its_job_s_between_processes_and_when_it_is_lost(folder):
    source, jobs = gpu.Gpu(), [SampledJob(str(pid), 0, None, [pid]) for pid in (1, 2)]
    read_gpus(source, folder, jobs, "busy 50 1:100")
    assert read_gpus(source, folder, jobs, "busy 50") == [(1, 0.5, 0), (0, 0, 0)]
    assert read_gpus(source, folder, jobs, "lost") == [(1, None, None), (0, 0, 0)]
    assert source.read(jobs[0])["peak_gpu_memory_bytes"] == 100 * MIB


def test_a_driver_that_hangs_costs_only_its_own_readings(programs, folder, caplog, monkeypatch):
    monkeypatch.setattr(sampler, "_PATIENCE_SECONDS", 1)
    pid = programs.start("job", "exec sleep 900")
    set_gpus(folder, "hang")
    look = looking(programs)
    for _ in range(2):
        assert "gpus_in_use" not in wait_until(lambda: "cpu_seconds" in (job := look()["job"]) and job, "CPU")
    assert caplog.text.count("the samples lack gpu: it does not answer") == 1
    set_gpus(folder, f"busy 40 {pid}:10")
    wait_until(lambda: look()["job"].get("gpus_in_use") == 0.4, "the driver's answer")
