import gzip

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jobfit.errors import JobfitError
from jobfit.features.running.memory_trend import memory_warnings
from jobfit.features.running.phases import markov_model, timeline_of
from jobfit.features.running.phases_detectors import naive
from jobfit.features.running.phases_series import series_of
from jobfit.features.running.sample_files import read_samples
from jobfit.features.running.settings import RunningSettings
from jobfit.features.running.suspects import assess_file
from jobfit.features.running.usage import usage_of_rows

HEADER = "job,group,cpus,elapsed_seconds,cpu_seconds,memory_bytes\n"
CLEAN = HEADER + "007,é,2,180,1200.5,3000000\n007,é,2,360,1300,\n"


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("samples") / "s.csv"

    def read(content):
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        problems = []
        return read_samples(path, problems.append), [(problem.line, problem.cause) for problem in problems]

    return read


def test_values_keep_their_meaning(read):
    rows, problems = read(CLEAN)
    assert not problems
    assert rows.select(HEADER.strip().split(",")).rows() == [
        ("007", "é", 2, 180, 1200.5, 3e6),
        ("007", "é", 2, 360, 1300, None),
    ]


@pytest.mark.parametrize(
    "saved",
    [
        gzip.compress(CLEAN.encode(), mtime=0),
        CLEAN.replace("\n", "\r\n").encode("utf-16"),
        "\ufeffsep=;\n" + CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", "\t").replace("cpu_seconds", "CPU Seconds"),
        CLEAN.replace(",", " , ").replace("\n", "\n\n"),
        CLEAN.replace("3000000", '"3,000,000"').replace("007", '"007"'),
        "# by cron\n" + CLEAN.replace("1300,\n", "1300,NA\n") + HEADER + ",,,,,\n",
        CLEAN.replace(",", ";")
        .replace("1200.5", "1.200,5")
        .replace("1300", "1.300")
        .replace("000000", ".000.000"),
        CLEAN.removesuffix(",\n"),
        CLEAN + "Total,,4,540,2500.5,3000000\n",
    ],
    ids=range(10),
)
def test_a_file_as_people_save_it_reads_the_same(read, saved):
    rows, problems = read(saved)
    assert not problems
    assert rows.equals(read(CLEAN)[0])


def test_a_job_id_loses_its_thousands_separators(read):
    rows, _ = read(HEADER + '"1,002",g,1,1,1,1\n1.003,g,1,1,1,1\n12.100,g,1,1,1,1\n')
    assert rows["job"].to_list() == ["1002", "1003", "12.100"]


def test_what_cannot_be_read_is_named_by_line_and_the_rest_is_kept(read):
    rows, problems = read(CLEAN + "8,g,1,180,lots,-1\n8,g,1,,5,5\n,g,1,1,1,1\n8,g,1,2,3,4,5\n8,g,1,inf,1,1\n")
    assert sorted(line for line, _ in problems) == [4, 4, 5, 6, 7, 8]
    assert any("cpu_seconds 'lots'" in cause for _, cause in problems)
    assert rows["cpu_seconds"].to_list() == [1200.5, 1300, None]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("job,elapsed_seconds\n1,2\n", "no header names cpu_seconds"),
        ("job,job,elapsed_seconds,cpu_seconds\n", "line 1: the column job is there twice"),
        (CLEAN + '8,"g,1,1,1,1\n8,g,1,2,2,2\n8,g,1,3,3,3\n', "line 4: a quotation mark is never closed"),
        ("", "is empty"),
        (CLEAN.replace("007", "1.23E+07"), "line 2: job .* has lost digits to scientific notation"),
    ],
)
def test_a_file_that_is_no_samples_is_refused(read, content, message):
    with pytest.raises(JobfitError, match=message):
        read(content)


CELLS = st.sampled_from(
    ["", "0", "1", "2", "1e-9", "5000", "4e18", "-1", "nan", "x", '"', "timeout", "suspended"]
)


@settings(max_examples=20)
@given(st.lists(st.lists(CELLS, min_size=3, max_size=9), max_size=12))
def test_any_rows_are_judged_or_refused(read, lines):
    header = "job,elapsed_seconds,cpu_seconds,memory_bytes,memory_limit_bytes,cpus,state,io_bytes\n"
    try:
        rows, _ = read(header + "\n".join(map(",".join, lines)))
    except JobfitError:
        return
    usage = usage_of_rows(rows)
    assert assess_file(usage, RunningSettings())[0].height == rows["job"].n_unique()
    assert (memory_warnings(usage, 3600)["seconds_to_limit"] >= 0).all()
    model = markov_model([timeline_of(series, naive) for series in series_of(usage)])
    assert not model or sum(phase.share for phase in model) == pytest.approx(1)
