import gzip
from dataclasses import asdict

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jobfit.core.records.request import MemoryKind
from jobfit.core.records.run import State
from jobfit.formats.reading import Reading
from jobfit.formats.swf import looks_like_swf, read_swf, read_swf_header
from jobfit.units import MIB

HEADER = ["; Version: 2.2", ";UnixStartTime: 1000000", "; MaxNodes: 32 (batch)", "; MaxProcs: 64", ";"]
JOB = "  7  100 20 300  4 250.5 1024  4 600 2048 1 11 12 13 14 15 -1 -1"


def read(lines):
    problems = []
    runs = list(read_swf(lines, Reading(source="log", on_problem=problems.append)))
    return runs, [(problem.line, problem.cause) for problem in problems]


def with_status(status):
    fields = JOB.split()
    fields[10] = str(status)
    return " ".join(fields)


def test_per_processor_values_become_the_whole_jobs():
    (run,), problems = read([*HEADER, JOB])
    assert not problems
    assert (run.job_id, run.user, run.account, run.partition) == ("7", "11", "12", "14")
    assert (run.submit_time, run.start_time, run.end_time) == (1000100, 1000120, 1000420)
    assert (run.cpus, run.cpu_seconds, run.time_limit_seconds) == (4, 1002, 600)
    assert (run.peak_memory_bytes, run.requested_memory_bytes) == (4 * MIB, 8 * MIB)
    assert (run.state, run.memory_kind) == (State.COMPLETED, MemoryKind.PER_CPU)


def test_minus_one_is_unknown_and_never_zero():
    (run,), _ = read(["1" + " -1" * 17])
    known = {name for name, value in asdict(run).items() if value not in (None, "", frozenset())}
    assert known == {"job_id", "raw_job_id"}


def test_the_header_gives_the_machines_size():
    assert read_swf_header([*HEADER, JOB, "; MaxProcs: 1"]).processors == 64
    assert read_swf_header(HEADER[:3]).processors == 32
    assert read_swf_header([JOB]).processors is None


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("8 100 20", "has 3 fields"),
        (JOB.replace("300", "soon"), "run time 'soon' is not a number"),
        (JOB.replace("300", "nan"), "run time 'nan' is not a number"),
        (JOB.replace("600", "1e99"), "requested time '1e99' is too large"),
        (JOB.replace("  7", "-1"), "no job number"),
    ],
)
def test_a_bad_line_is_reported_and_the_rest_is_read(line, cause):
    runs, [(number, reported)] = read([*HEADER, line, "", JOB])
    assert (len(runs), number) == (1, 6)
    assert cause in reported


def test_a_long_log_is_not_given_up_while_most_of_it_can_be_read():
    runs, problems = read([JOB, "8 100 20"] * 10_001)
    assert len(runs) == len(problems) == 10_001


def test_a_job_in_parts_is_counted_once():
    runs, _ = read(["; Preemption: Double", *map(with_status, (1, 2, 3))])
    assert [run.state for run in runs] == [State.COMPLETED]


def test_exit_statuses_in_the_status_column_are_recognised():
    runs, _ = read(map(with_status, (0, 1, 127, 137, 265)))
    assert [run.state for run in runs] == [State.COMPLETED] + [State.FAILED] * 4


def test_it_is_recognised_with_or_without_a_header():
    assert looks_like_swf("\n".join(HEADER))
    assert looks_like_swf(f"; my log\n\n{JOB}\n")
    assert not looks_like_swf("JobID|User\n1|ann\n")
    assert not looks_like_swf("; an ini file\n[section]\n")
    assert not looks_like_swf("")


FIELD = st.one_of(
    st.integers(-2, 10**12).map(str), st.floats().map(str), st.text("0123456789.-e_", max_size=4)
)


@given(st.lists(st.one_of(st.lists(FIELD, min_size=18, max_size=18).map(" ".join), st.text()), max_size=5))
def test_every_line_is_a_run_a_problem_or_a_comment(lines):
    runs, problems = read(lines)
    assert len(runs) + len(problems) == sum(line.strip()[:1] not in ("", ";") for line in lines)


@given(st.lists(st.integers(-1, 2**35 - 1), min_size=18, max_size=18))
def test_what_is_read_fits_a_database_column(values):
    runs, problems = read([" ".join(map(str, values))])
    assert len(runs) + len(problems) == 1
    assert all(0 <= value < 2**63 for run in runs for value in asdict(run).values() if isinstance(value, int))


def test_a_real_log_is_read_whole(shared):
    with gzip.open(shared("data/history/kth-sp2.swf.gz"), "rt") as lines:
        runs, problems = read(lines)
    assert (len(runs), problems) == (28489, [])
