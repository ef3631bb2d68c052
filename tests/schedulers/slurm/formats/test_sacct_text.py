"""Every shape in which sacct's text arrives reads as the same runs."""

import csv
import io
from dataclasses import replace

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from benchmarks.synthetic_dump import write_dump
from jobfit.errors import JobfitError
from jobfit.formats import source
from jobfit.schedulers.slurm.formats import delimited, stream
from tests.support.history_files import DUMP, read_content

ROWS = [line.split("|") for line in DUMP.splitlines()]


def joined(rows, delimiter="|", end=""):
    return "".join(delimiter.join(row) + end + "\n" for row in rows)


def as_csv(rows, **options):
    text = io.StringIO()
    csv.writer(text, **options).writerows(rows)
    return text.getvalue()


def as_table(rows):
    rule = ["-" * 20] * len(rows[0])
    return "".join(
        b"".join(v.encode().rjust(20) + b" " for v in row).decode() + "\n"
        for row in [rows[0], rule, *rows[1:]]
    )


SHAPES = {
    "trailing delimiter": joined(ROWS, end="|"),
    "spaced out": joined(ROWS, " | "),
    "tabs": joined(ROWS, "\t"),
    "long delimiter": joined(ROWS, ";|;"),
    "delimiter beyond ASCII": joined(ROWS, "§"),
    "commas, which TRES holds too": joined(ROWS, ","),
    "CSV": as_csv(ROWS),
    "CSV with everything quoted": as_csv(ROWS, delimiter=";", quoting=csv.QUOTE_ALL),
    "aligned table": as_table(ROWS),
    "two tables": as_table(ROWS[:3]) + as_table(ROWS[:1] + ROWS[3:]),
    "columns reversed": joined(row[::-1] for row in ROWS),
    "rows reversed": joined(ROWS[:1] + ROWS[:0:-1]),
    "lower-case header": joined([[name.lower() for name in ROWS[0]], *ROWS[1:]]),
    "a prompt above": "$ sacct -P -o JobID,User | tee dump\n\n" + DUMP,
    "blank lines": DUMP.replace("\n", "\n\n") + "|||||||||||\n",
    "header repeated": joined([*ROWS[:3], ROWS[0], *ROWS[3:]]),
    "no last newline": DUMP.rstrip(),
    "Windows": ("\ufeff" + DUMP.replace("\n", "\r\n")).encode(),
    "PowerShell": DUMP.encode("utf-16"),
    "spaces in times": DUMP.replace("T1", " 1"),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_shapes(tmp_path, shape):
    clean, read = read_content(tmp_path, DUMP), read_content(tmp_path, SHAPES[shape])
    assert [run.peak_memory_bytes for run in clean.runs] == [2**31, 2**29]
    assert read.problems == []
    assert sorted(read.runs, key=lambda run: run.job_id) == clean.runs


@pytest.mark.parametrize("end", ["", "|"])
def test_a_file_with_no_header_needs_its_columns_named(tmp_path, end):
    text = joined(ROWS[1:], end=end)
    with pytest.raises(JobfitError, match="--columns"):
        read_content(tmp_path, text)
    with pytest.raises(JobfitError, match=r"names 3 columns, but most lines have 1[23]"):
        read_content(tmp_path, text, columns=ROWS[0][:3])
    assert read_content(tmp_path, text, columns=ROWS[0]).runs == read_content(tmp_path, DUMP).runs


@settings(max_examples=30, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(name=st.text("ab1 |\n\"'%é,", min_size=1, max_size=12))
def test_any_name_comes_back_whole(tmp_path, name):
    read = read_content(tmp_path, DUMP.replace("align", name))
    assert ([run.name for run in read.runs], read.problems) == ([name, "två ord"], [])
    assert read.runs[0].peak_memory_bytes == 2**31


def test_delimiters_in_two_texts_of_one_row(tmp_path):
    header = "JobID|JobName|User|SubmitLine|WorkDir|State\n"
    (run,) = read_content(
        tmp_path, header + "5|a|b|ann|sbatch --wrap=x | y || z\nmore|/home/ann|FAILED\n"
    ).runs
    assert (run.name, run.user, run.state) == ("a|b", "ann", "failed")


def test_bad_lines_are_reported_by_number_and_the_rest_is_read(tmp_path):
    lines = DUMP.splitlines()
    bad = [
        "3|ann",
        "sacct: error: lost",
        lines[1].replace("2025", "25", 1),
        lines[1].replace("1|", "x|", 1),
    ]
    read = read_content(tmp_path, "\n".join([*lines[:3], *bad, *lines[3:], "4|ann|x|COMPLETED|2|cp"]))
    assert read.runs == read_content(tmp_path, DUMP).runs
    causes = {problem.line: problem.cause for problem in read.problems}
    assert sorted(causes) == [4, 5, 6, 7, 10]
    assert "2 fields where 12" in causes[4]
    assert "JobID 'x' is not a job id" in causes[7]
    assert "Submit '25-03-01T10:00:00' is not a time" in causes[6]
    assert "truncated" in causes[10]


def test_a_bad_value_costs_only_its_field(tmp_path):
    clean, read = read_content(tmp_path, DUMP), read_content(tmp_path, DUMP.replace("04:00:00", "soon"))
    assert read.runs == [replace(clean.runs[0], time_limit_seconds=None), clean.runs[1]]
    assert [(problem.line, problem.cause[:16]) for problem in read.problems] == [(2, "Timelimit 'soon'")]


def test_a_step_without_its_job_is_reported(tmp_path):
    read = read_content(tmp_path, joined([*ROWS[:3], ROWS[4]]))
    assert [run.peak_memory_bytes for run in read.runs] == [2**31]
    assert "a step of job 2_7" in read.problems[0].cause


def test_what_the_table_cut_short_is_not_taken_for_whole(tmp_path):
    rows = [
        ["JobID", "AllocTRES", "MaxRSS"],
        ["1", "cpu=2,mem=12+", ""],
        ["1.bat+", "", "1234+"],
        ["22_1+", "", ""],
    ]
    read = read_content(tmp_path, as_table(rows))
    assert [(run.cpus, run.requested_memory_bytes, run.gpus, run.peak_memory_bytes) for run in read.runs] == [
        (2, None, None, None)
    ]
    assert ["use sacct -P" in problem.cause for problem in read.problems] == [True, True]


def test_problems_of_many_batches_are_each_told_once_and_in_order(tmp_path, monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 1)
    monkeypatch.setattr(source, "_PIECE_CHARACTERS", 64)
    monkeypatch.setattr(stream, "ROWS_AT_A_TIME", 10)
    read = read_content(tmp_path, "JobID|Elapsed\n" + "".join(f"{n}|soon\n" for n in range(40)))
    assert [run.job_id for run in read.runs] == list(map(str, range(40)))
    assert [problem.line for problem in read.problems] == list(range(2, 42))


def test_where_blocks_end_makes_no_difference(tmp_path, monkeypatch):
    dump = io.BytesIO()
    write_dump(dump, 60)
    text = dump.getvalue().decode().replace("|batch|", "|bat\n\n\nch|") + "garbage\n"
    whole = read_content(tmp_path, text)
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 1)
    monkeypatch.setattr(source, "_PIECE_CHARACTERS", 352)
    monkeypatch.setattr(stream, "ROWS_AT_A_TIME", 17)
    assert len(whole.runs) == 60
    assert read_content(tmp_path, text) == whole
