import json
import subprocess
import threading
from dataclasses import replace

import pytest
from sqlalchemy import text

from benchmarks.synthetic_dump import write_dump
from jobfit.core.records.request import MemoryKind
from jobfit.core.records.run import PeakKind, State
from jobfit.store.database import Store
from jobfit.store.marks import read_marks, write_marks
from jobfit.store.run_writer import Added
from jobfit.store.runs import RunFilter, add_runs, ended_since, find_runs, latest_ended
from testbed.isolation import wait_until
from tests.support.history_files import JOBFIT, TEN_O_CLOCK, a_run, jobfit

ALL = RunFilter()
BIG_JOBS = 60_000  # Three blocks of text: the first is stored once the third has been read.


def ids(runs):
    return [run.job_id for run in runs]


def count_runs(store):
    with store.engine.connect() as connection:
        return connection.execute(text("SELECT count(*) FROM runs")).scalar()


def test_a_run_comes_back_as_it_went_in(store):
    runs = [
        a_run("1", name="'; DROP TABLE runs; --\n\\.\n\"%s\\N,é", comment="", cpu_seconds=0.1 + 0.2),
        a_run("2", peak_memory_bytes=2**61, peak_kind=PeakKind.LOWER_BOUND, memory_kind=MemoryKind.PER_CPU),
        a_run("3", submit_time=None, state=None, doubted=frozenset({"end_time", "cpu_seconds"})),
    ]
    assert add_runs(store, runs) == Added(new=3)
    assert find_runs(store, ALL) == runs
    assert add_runs(store, runs) == Added(unchanged=3)


def test_a_bare_dump_and_the_live_cluster_give_one_run(store):
    bare = [a_run("60_1", name="x"), a_run("70+1", name="y"), a_run("81", name="z")]
    live = [
        a_run(job, raw_job_id=raw, cluster="alpha")
        for job, raw in (("60_1", "61"), ("70+1", "71"), ("80_1", "81"))
    ]
    assert [add_runs(store, runs) for runs in (bare, live, bare)] == [
        Added(new=3),
        Added(updated=3),
        Added(unchanged=3),
    ]
    assert find_runs(store, ALL) == [replace(run, name=name) for run, name in zip(live, "xyz", strict=True)]


def test_records_of_one_run_within_a_batch_are_merged_in_place(store):
    running = a_run("1", state=State.RUNNING, end_time=None, name="x")
    add_runs(
        store,
        [a_run("2"), running, a_run("2"), a_run("1"), a_run("3"), a_run("1", submit_time=TEN_O_CLOCK + 9)],
    )
    assert [(run.job_id, run.name) for run in find_runs(store, ALL)] == [
        ("2", None),
        ("1", "x"),
        ("3", None),
        ("1", None),
    ]


def test_a_file_that_corrects_itself_ends_the_same_each_time(store):
    runs = [a_run(state=State.FAILED), a_run(state=State.REQUEUED)]
    for _ in range(2):
        add_runs(store, runs)
        assert find_runs(store, ALL) == runs[1:]


def test_clusters_do_not_collide(store):
    add_runs(store, [a_run(cluster="alpha"), a_run("2")])
    add_runs(store, [a_run(cluster="beta")])
    assert [run.cluster for run in find_runs(store, ALL)] == ["alpha", "", "beta"]
    assert [run.cluster for run in ended_since(store, "beta", 0, 9)[0]] == ["", "beta"]
    assert len(latest_ended(store, None, 9)[0]) == 3


def test_each_run_is_given_once_when_first_known_to_have_ended(store):
    add_runs(store, [a_run("1", state=State.RUNNING, end_time=None), a_run("2"), a_run("3")])
    first, cursor = ended_since(store, None, 0, 1)
    second, cursor = ended_since(store, None, cursor, 9)
    add_runs(store, [a_run("1"), a_run("2", name="learned later")])
    third, cursor = ended_since(store, None, cursor, 9)
    assert [ids(first), ids(second), ids(third)] == [["2"], ["3"], ["1"]]
    assert ended_since(store, None, cursor, 9) == ([], cursor)


def test_the_latest_are_by_their_end_and_not_by_their_import(store):
    add_runs(
        store,
        [a_run(str(n), end_time=TEN_O_CLOCK + n) for n in (7, 9, 8, 1)] + [a_run("5", state=State.PENDING)],
    )
    runs, cursor = latest_ended(store, "alpha", 2)
    assert ids(runs) == ["9", "8"]
    assert ended_since(store, "alpha", cursor, 9)[0] == []


def test_filters(store):
    add_runs(
        store,
        [
            a_run("6_1", raw_job_id="7", account="lab", end_time=TEN_O_CLOCK + 500),
            a_run("6_2", partition="gpu", state=State.FAILED),
            a_run("60", user="bo", cluster="beta", doubted=frozenset({"end_time"})),
            a_run("8+1", raw_job_id="9", submit_time=TEN_O_CLOCK + 9, end_time=None, state=State.RUNNING),
        ],
    )
    expected = {
        RunFilter(job_ids=("6",)): ["6_1", "6_2"],
        RunFilter(job_ids=tuple(map(str, range(8, 5000)))): ["60", "8+1"],
        RunFilter(job_ids=("7", "8")): ["6_1", "8+1"],
        RunFilter(job_ids=("6_1",), accounts=("lab",)): ["6_1"],
        RunFilter(users=("bo", "cy"), clusters=("beta",), only_doubted=True): ["60"],
        RunFilter(partitions=("gpu",), states=(State.FAILED,)): ["6_2"],
        RunFilter(start_time=TEN_O_CLOCK + 100): ["6_1", "8+1"],
        RunFilter(start_time=TEN_O_CLOCK + 100, end_time=TEN_O_CLOCK + 1): ["6_1"],
    }
    assert {wanted: ids(find_runs(store, wanted)) for wanted in expected} == expected


def test_writers_at_once_neither_double_nor_hide_a_run(store):
    def write():
        for first in range(0, 200, 20):
            add_runs(store, [a_run(str(n)) for n in range(first, first + 20)])

    writers = [threading.Thread(target=write) for _ in range(3)]
    for writer in writers:
        writer.start()
    seen, cursor, is_writing = [], 0, True
    while is_writing:
        is_writing = any(writer.is_alive() for writer in writers)
        runs, cursor = ended_since(store, None, cursor, 1000)
        seen += ids(runs)
        writers[0].join(0.02)
    assert sorted(seen, key=int) == list(map(str, range(200)))


@pytest.fixture(scope="module")
def big_dump(tmp_path_factory):
    path = tmp_path_factory.mktemp("dump") / "dump"
    with path.open("wb") as file:
        columns = "JobID,JobIDRaw,User,State,Submit,End,NTasks,MaxRSS,Comment,TRESUsageInTot"
        write_dump(file, BIG_JOBS, columns.split(","))
    return path


def test_an_import_holds_no_lock_while_it_reads_and_killing_it_loses_nothing(store, location, big_dump):
    with subprocess.Popen([JOBFIT, "import", "-", "--store", location], stdin=subprocess.PIPE) as importer:
        try:
            # All but the end of the file, so that the import cannot finish.
            importer.stdin.write(big_dump.read_bytes()[:-1])
            importer.stdin.flush()
            wait_until(lambda: count_runs(store), "the first jobs")
            write_marks(store, "daemon ", {"wrote": 1})
        finally:
            importer.kill()
    with Store.open(location, create=False) as reopened:
        kept = count_runs(reopened)
        assert 0 < kept < BIG_JOBS
        assert read_marks(reopened, "daemon ") == {"wrote": 1}
        if reopened.is_sqlite:
            with reopened.engine.connect() as connection:
                assert connection.exec_driver_sql("PRAGMA integrity_check").scalar() == "ok"
    result = json.loads(jobfit("import", big_dump, "--store", location, "--json"))
    assert result["new"] + result["unchanged"] == count_runs(store) == BIG_JOBS
    assert result["unchanged"] >= kept
