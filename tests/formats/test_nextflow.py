"""Nextflow's own trace files."""

import gzip

import pytest

from jobfit.units import GIB, HOUR, KIB
from tests.support.history_files import TEN_O_CLOCK, read_content, read_path

FIELDS = (
    "task_id|native_id|tag|name|status|exit|cpus|memory|time|submit|duration|realtime|%cpu|peak_rss|wchar"
)
READABLE = [
    "1|900|s1|A:BWA_MEM (s1)|COMPLETED|0|4|8 GB|2h|2025-03-01 10:00:00.120|1h 2m 3s|58m 30s"
    "|250.0%|2.5 GB|48 KB",
    "2|901|-|prepare:trim|FAILED|137|1|1 GB|1d|2025-03-01 10:01:00.000|45.2s|820ms|-|1 GB|12 B",
]
RAW = [
    f"1|900|s1|A:BWA_MEM (s1)|COMPLETED|0|4|{8 * GIB}|7200000|{TEN_O_CLOCK}120|3723000|3510000|250.0"
    f"|{5 * GIB // 2}|49152",
    f"2|901|-|prepare:trim|FAILED|137|1|{GIB}|86400000|{TEN_O_CLOCK + 60}000|45200|820|-|{GIB}|12",
]


def trace(rows, separator="\t", fields=FIELDS):
    return "\n".join([fields, *rows, ""]).replace("|", separator)


@pytest.mark.parametrize("separator", ["\t", ",", ";", "|", " ;; "])
@pytest.mark.parametrize("rows", [READABLE, RAW], ids=["readable", "raw"])
def test_every_form_gives_the_same_runs(tmp_path, rows, separator):
    read = read_content(tmp_path, gzip.compress(trace(rows, separator).encode()))
    first, second = read.runs
    assert (read.problems, read.notes) == ([], [])
    assert (first.job_id, first.name, first.state) == ("900", "nf-A:BWA_MEM (s1)", "completed")
    assert (first.submit_time, first.start_time, first.end_time) == tuple(
        TEN_O_CLOCK + seconds for seconds in (0, 213, 3723)
    )
    assert (first.elapsed_seconds, first.time_limit_seconds, first.cpu_seconds) == (3510, 2 * HOUR, 8775)
    assert (first.requested_memory_bytes, first.peak_memory_bytes) == (8 * GIB, 2.5 * GIB)
    assert (first.peak_kind, first.disk_write_bytes, first.doubted) == ("measured", 48 * KIB, frozenset())
    assert (second.exit_code, second.peak_kind, second.cpu_seconds) == (137, "lower_bound", None)


def test_the_default_trace_has_no_requests_and_says_how_to_get_them(tmp_path):
    read = read_content(
        tmp_path, trace(["1|A:B|CACHED|1m|2.0 GB"], fields="task_id|name|status|realtime|peak_rss")
    )
    assert [(run.requested_memory_bytes, run.peak_memory_bytes) for run in read.runs] == [(None, 2 * GIB)]
    assert "leaves out requested memory" in read.notes[0]
    assert "fields = 'task_id," in read.notes[0]


def test_a_tag_may_hold_the_separator(tmp_path):
    (run,) = read_content(tmp_path, trace([RAW[0].replace("s1", "[id:a, paired:true]")], ",")).runs
    assert (run.name, run.cpus) == ("nf-A:BWA_MEM ([id:a, paired:true])", 4)


def test_decimal_commas_between_commas_are_not_taken_for_a_tags(tmp_path):
    rows = ["1|A (s1)|385,2%|2,5 GB", "2|A (s1, s2)|100%|3 GB"]
    read = read_content(tmp_path, trace(rows, ",", "task_id|name|%cpu|peak_rss"))
    assert [run.name for run in read.runs] == ["nf-A (s1, s2)"]
    assert "6 fields where 4 are expected" in read.problems[0].cause


def test_a_script_may_run_over_lines(tmp_path):
    rows = ["1|A|\n  sort\n  uniq\n|5", "2|B|true|6"]
    read = read_content(tmp_path, trace(rows, fields="task_id|name|script|peak_rss"))
    assert ([run.peak_memory_bytes for run in read.runs], read.problems) == ([5, 6], [])


def test_a_total_is_no_task(tmp_path):
    read = read_content(tmp_path, trace([*RAW, "Total|||||||||||3510820||9|9"]))
    assert (len(read.runs), read.problems) == (2, [])


def test_times_that_a_spreadsheet_has_rounded_are_not_believed(tmp_path):
    read = read_content(tmp_path, trace([RAW[0].replace(f"{TEN_O_CLOCK}120", "1.74082E+12")]))
    assert read.runs[0].submit_time is None
    assert "scientific notation" in read.problems[0].cause


@pytest.mark.parametrize(
    ("name", "tasks"),
    [
        ("nanoseq-1.csv.gz", 92),
        ("nf-rangeland-21-1.txt.gz", 3291),
        ("rangeland-orig-ceph-1.csv.gz", 4420),  # Its submit times are a year after its starts.
        ("rnaseq-ceph-1.csv.gz", 1269),
    ],
)
def test_real_traces(shared, name, tasks):
    read = read_path(shared(f"data/nextflow/{name}"))
    assert (len({run.job_id for run in read.runs}), read.problems) == (tasks, [])
    assert all(run.requested_memory_bytes and run.end_time >= run.submit_time - 60 for run in read.runs)
    assert not any(run.doubted - {"cpu_seconds"} for run in read.runs)
