"""Agents' reports: who is believed, what a flood costs, and what becomes of a job's peak."""

import asyncio
import math
import os
import socket
import threading
import time
import tracemalloc
import zlib
from contextlib import ExitStack
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jobfit.agent.node import AgentConfig, SamplingConfig
from jobfit.agent.sampling import reports
from jobfit.core.records.run import PeakKind, Run, State
from jobfit.features.running import intake
from jobfit.features.running.from_agents import Endings, fill
from jobfit.features.running.intake import Inbox, Intake
from jobfit.features.running.watch import first_seen
from jobfit.rpc.callers import RefusedError
from jobfit.rpc.sack import Sack
from jobfit.schedulers.interface import RunningJob
from jobfit.settings import Settings
from jobfit.store.database import Store
from jobfit.store.runs import RunFilter, add_runs, ended_since, find_runs
from jobfit.units import GIB, KIB, MIB
from testbed.isolation import free_port, wait_until
from testbed.sack import stand_in_sackd

START = int(time.time()) - 1000
needs_root = pytest.mark.skipif(os.getuid() != 0, reason="only root's reports are taken")


def running(*hosts, **fields):
    return RunningJob(
        source="c",
        raw_job_id="7",
        job="7",
        start_time=START,
        user="ada",
        elapsed_seconds=0,
        hosts=hosts,
        **fields,
    )


def sampled(inbox, job):
    return None if fill([job], inbox.latest(0, math.inf), 300) else job


@pytest.fixture
def port(tmp_path, monkeypatch):
    """Under auth/slurm. test_on_slurm.py has munge."""
    monkeypatch.setenv("SLURM_SACK_SOCKET", str(tmp_path / "sack"))
    inbox, number, stop, is_open = Inbox(lambda: 300), free_port(), threading.Event(), threading.Event()
    serve = Intake(inbox).serve(
        Settings(agent={"listen": f"127.0.0.1:{number}"}), lambda: is_open.set() or not stop.is_set()
    )
    with stand_in_sackd(tmp_path / "sack"):
        thread = threading.Thread(target=asyncio.run, args=[serve])
        thread.start()
        assert is_open.wait(90)
        yield inbox, ("127.0.0.1", number)
        stop.set()
        thread.join()


def answer_to(address, data, source="127.0.0.1"):
    with socket.create_connection(address, 90, (source, 0)) as daemon:
        daemon.sendall(data)
        return daemon.recv(64)


@needs_root
def test_only_what_root_has_signed_is_taken(port, monkeypatch):
    inbox, address = port
    records = reports.record(time.time(), False, {"7": {"cpu_seconds": 5}})
    token = Sack("").sign(reports.payload("n1", records), 0)
    assert answer_to(address, token + b"\n" + records[:-1] + b"!") == b"unauthenticated\n"
    assert answer_to(address, Sack("").sign(b"jobfit caller key\n", 0) + b"\n") == b"unauthenticated\n"
    with monkeypatch.context() as patch:
        patch.setattr(Sack, "verify", lambda *_: (1000, reports.payload("n1", records)))
        assert answer_to(address, token + b"\n" + records) == b"unauthenticated\n"
    assert not sampled(inbox, running("n1"))
    assert answer_to(address, token + b"\n" + records) == reports.TAKEN
    assert sampled(inbox, running("n1")).cpu_seconds == 5
    assert not sampled(inbox, running("n2"))


@needs_root
def test_an_agent_that_stalls_and_floods_costs_no_other_its_reports(port, tmp_path):
    inbox, address = port
    sampling = SamplingConfig(server=f"127.0.0.1:{address[1]}")
    config = AgentConfig(
        node="n1", folder=tmp_path, max_wait_seconds=0, heartbeat_seconds=1, sampling=sampling
    )
    with ExitStack() as stack:
        stalled = [
            stack.enter_context(socket.create_connection(address, 90, ("127.0.0.2", 0))) for _ in range(60)
        ]
        assert stalled[-1].recv(64) == b"over_quota\n"
        outbox = reports.Outbox(config)
        outbox.add(time.time(), False, {"7": {"cpu_seconds": 5}})
        threading.Thread(target=outbox.send_for_ever, daemon=True).start()
        wait_until(lambda: sampled(inbox, running("n1")), "the other's report")


@needs_root
def test_large_reports_use_up_only_their_own_address_s_quota(port, monkeypatch):
    monkeypatch.setattr(intake, "_BYTES_PER_SECOND", 100)
    _, address = port

    def answer_to_size(size, source):
        records = reports.RECORD.pack(time.time(), False, size) + bytes(size)
        return answer_to(address, Sack("").sign(reports.payload("n1", records), 0) + b"\n" + records, source)

    assert answer_to_size(900 * KIB, "127.0.0.2") == reports.TAKEN
    assert answer_to(address, b"", "127.0.0.2") == b"over_quota\n"
    assert answer_to_size(10, "127.0.0.1") == reports.TAKEN


def test_a_job_of_several_nodes_needs_them_all():
    inbox = Inbox(lambda: 300)
    first = {"cpu_seconds": 5, "io_bytes": 1, "spin_seconds": 60, "seconds_since_gpus_busy": [0, 4000]}
    inbox.add("n1", reports.record(START + 900, False, {"7": first}))
    assert not sampled(inbox, running("n1", "n2"))
    second = {"cpu_seconds": 6, "spin_seconds": 0, "seconds_since_gpus_busy": []}
    inbox.add("n2", reports.record(START + 910, False, {"7": second}))
    job = sampled(inbox, running("n1", "n2", gpus=4))
    assert (job.cpu_seconds, job.io_bytes, job.spin_seconds, job.idle_gpus) == (11, None, 0, 3)
    assert (job.elapsed_seconds, job.gpu_utilization) == (910, None)


_NAMES = st.sampled_from(["7", "cpu_seconds", "gpus_in_use", "seconds_since_gpus_busy", "first_time", "time"])
_JSON = st.recursive(
    st.none() | st.floats() | st.integers() | _NAMES, lambda inner: st.lists(inner, max_size=2)
)


@settings(max_examples=100, derandomize=True, deadline=None)
@given(_JSON | st.dictionaries(_NAMES, _JSON | st.dictionaries(_NAMES, _JSON)), st.binary(max_size=20))
def test_a_damaged_report_gives_numbers_or_nothing(jobs, tail):
    inbox = Inbox(lambda: 300)
    inbox.add("n1", reports.record(START + 900, False, jobs) + reports.record(START + 900, True, jobs))
    try:
        inbox.add("n2", reports.RECORD.pack(START + 900, False, 9) + zlib.compress(b"{")[:9] + tail)
    except RefusedError:
        assert tail
    assert not sampled(inbox, running("n2"))
    job = sampled(inbox, running("n1", gpus=1))
    assert job is None or 0 <= job.cpu_seconds < math.inf
    endings = Endings(inbox, "c")
    endings.expect([first_seen(running("n1"), START)])
    assert endings.take_runs() == []


def agents_run(**changes):
    inbox = Inbox(lambda: 300)
    endings = Endings(inbox, "c")
    endings.expect([first_seen(running("n1", gpus=2), START)])
    readings = {"first_time": START + 3, "peak_memory_bytes": 2 * GIB, "page_cache_bytes": 14 * GIB}
    readings |= {"mean_gpus_in_use": 0.5, "peak_gpu_memory_bytes": GIB} | changes
    for node in ("n1", "stranger"):
        inbox.add(node, reports.record(START + 900, True, {"7": readings}))
    return endings.take_runs()


ACCOUNTED = Run(
    cluster="c",
    raw_job_id="7",
    job_id="7",
    user="ada",
    state=State.COMPLETED,
    submit_time=START - 5,
    start_time=START,
    end_time=START + 899,
    gpu_utilization=1,
    peak_memory_bytes=16 * GIB,
    peak_node_memory_bytes=16 * GIB,
    peak_kind=PeakKind.MEASURED,
)


@pytest.mark.parametrize("is_first", [True, False])
@pytest.mark.parametrize(
    ("accounted", "peak_gib", "kind"),
    [
        (ACCOUNTED, 2, PeakKind.MEASURED),
        # A spike that the agent has missed.
        (replace(ACCOUNTED, peak_memory_bytes=20 * GIB), 6, PeakKind.MEASURED),
        (replace(ACCOUNTED, state=State.OUT_OF_MEMORY), 2, PeakKind.LOWER_BOUND),
    ],
)
def test_the_true_peak_replaces_accounting_s_whichever_comes_first(
    tmp_path, is_first, accounted, peak_gib, kind
):
    with Store.open(str(tmp_path / "jobfit.db"), create=True) as store:
        for runs in (agents_run(), [accounted]) if is_first else ([accounted], agents_run()):
            add_runs(store, runs)
        add_runs(store, [accounted])  # Accounting is read again later.
        (run,) = find_runs(store, RunFilter())
        assert (run.peak_memory_bytes, run.peak_node_memory_bytes, run.peak_kind) == (
            peak_gib * GIB,
            2 * GIB,
            kind,
        )
        assert (run.state, run.gpu_utilization, run.peak_gpu_memory_bytes) == (accounted.state, 0.25, GIB)
        assert ended_since(store, "c", 0, 10)[0] == [run]


def test_the_peak_of_another_run_or_of_a_part_is_not_taken():
    assert agents_run(first_time=START + 500) == agents_run(first_time=START - 5000) == []


def ending(name, start_time, end_time, peak_bytes=GIB):
    readings = {"first_time": start_time, "peak_memory_bytes": peak_bytes, "page_cache_bytes": 0}
    return reports.record(end_time, True, {name: readings})


def test_a_job_does_not_get_the_peak_of_the_next_in_its_slot():
    inbox = Inbox(lambda: 300)
    endings = Endings(inbox, "c")
    first = running("n1", slot="slot1_1")
    second = replace(first, raw_job_id="8", job="8", start_time=START + 70)
    endings.expect([first_seen(first, START + 30), first_seen(second, START + 330)])
    inbox.add("n1", ending("slot1_1", START + 2, START + 65, GIB))
    inbox.add("n1", ending("slot1_1", START + 72, START + 900, 9 * GIB))
    assert [(run.job_id, run.peak_memory_bytes) for run in endings.take_runs()] == [
        ("7", GIB),
        ("8", 9 * GIB),
    ]


def test_an_ending_waits_for_the_round_under_way_and_for_the_job_s_other_nodes():
    inbox = Inbox(lambda: 300)
    endings = Endings(inbox, "c")
    inbox.add("n2", ending("7", START, START + 900))
    assert endings.take_runs() == []
    for _ in range(2):
        endings.expect([first_seen(running("n1", "n2"), START)])
        assert endings.take_runs() == []
    inbox.add("n1", ending("7", START, START + 901, 2 * GIB))
    assert [(run.peak_memory_bytes, run.peak_node_memory_bytes) for run in endings.take_runs()] == [
        (3 * GIB, 2 * GIB)
    ]
    assert endings.take_runs() == []


def test_a_flood_of_endings_neither_stays_nor_pushes_out_another_node_s():
    inbox = Inbox(lambda: 300)
    endings = Endings(inbox, "c")
    inbox.add("n1", ending("7", START, START + 900))
    endings.take_runs()
    flood = reports.record(START + 900, True, {f"slot{number}": {} for number in range(2000)})
    tracemalloc.start()
    try:
        inbox.add("n2", flood * 200)
        endings.take_runs()
        held_bytes, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert held_bytes < 4 * MIB
    endings.expect([first_seen(running("n1"), START)])
    assert [run.job_id for run in endings.take_runs()] == ["7"]
