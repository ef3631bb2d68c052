import csv
import io
import json
from dataclasses import replace

import polars as pl
import pytest

from jobfit.core.records.run import State
from jobfit.errors import JobfitError
from jobfit.store.database import Store
from jobfit.store.runs import add_runs
from jobfit.units import GIB, printable
from tests.support.history_files import DUMP, jobfit
from tests.support.wasteful_jobs import MONDAY, week_of_jobs


@pytest.fixture
def dump(tmp_path):
    (tmp_path / "dump").write_text(DUMP)
    return tmp_path / "dump"


def test_the_table_shows_efficiency(dump):
    assert jobfit("jobs", dump).splitlines() == [
        "JobID  User  State       Elapsed  NCPUS  ReqMem  PeakMem  TimeEff  CPUEff  MemEff  JobName",
        "1      ann   completed  01:00:00      2   8 GiB    2 GiB    25.0%   75.0%   25.0%  align",
        "2_7    bo    failed     00:01:00      1   1 GiB  512 MiB    10.0%   50.8%   50.0%  två ord",
    ]


def test_bounds_doubts_and_unknowns_are_marked(dump):
    dump.write_text(DUMP.replace("COMPLETED", "OUT_OF_MEMORY").replace("01:30:00", "04:00:00"))
    assert jobfit("jobs", dump, "-j1", "-o", "MemEff,CPUEff,account").split()[3:] == [
        ">25.0%",
        "200.0%?",
        "-",
    ]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("-u bo,cy", ["2_7"]),
        ("-j 2", ["2_7"]),
        ("-s CD,timeout", ["1"]),
        ("--name align", ["1"]),
        ("-S 2025-03-01T11:00:01", ["2_7"]),
        ("-S 2025-03-01T11:00 -E 2025-03-02", ["1"]),
        ("-S now-1week", []),
        ("-A lab", []),
    ],
)
def test_files_and_the_store_are_filtered_alike(dump, tmp_path, options, expected):
    jobfit("import", dump, "--store", tmp_path / "db")
    for source in ([dump], ["--store", tmp_path / "db"]):
        assert [
            job["job_id"] for job in json.loads(jobfit("jobs", *source, *options.split(), "--json"))
        ] == expected


def test_overlapping_files_list_a_job_once(dump):
    assert jobfit("jobs", dump, dump) == jobfit("jobs", dump)


@pytest.mark.parametrize("user", ["ann,bo", "nobody"])
def test_every_export_holds_the_same(dump, tmp_path, user):
    for suffix in ("json", "csv", "parquet"):
        jobfit("jobs", dump, "-u", user, "--export", tmp_path / f"jobs.{suffix}")
    jobs = json.loads((tmp_path / "jobs.json").read_text())
    parquet = pl.read_parquet(tmp_path / "jobs.parquet")
    assert parquet.to_dicts() == jobs
    flat = parquet.drop("doubted")
    assert pl.read_csv(tmp_path / "jobs.csv", schema_overrides=flat.schema).drop("doubted").equals(flat)


@pytest.mark.parametrize("name", ["=1+1", "+x", "-x", "@x", " =x", "\tx"])
def test_a_name_is_no_formula(dump, name):
    dump.write_text(DUMP.replace("align", name))
    assert next(csv.DictReader(io.StringIO(jobfit("jobs", dump, "--csv"))))["name"] == "'" + printable(name)


def test_a_name_cannot_steer_the_terminal(dump):
    name = "\x1b[2J\x9b\n[red]"
    dump.write_text(DUMP.replace("align", name))
    table, as_json = jobfit("jobs", dump), jobfit("jobs", dump, "--json")
    assert r"\x1b[2J\x9b\n[red]" in table
    assert as_json.replace("\n", "").isprintable()
    assert json.loads(as_json)[0]["name"] == name
    as_csv = jobfit("jobs", dump, "--csv")
    assert as_csv.replace("\n", "").isprintable()
    assert next(csv.DictReader(io.StringIO(as_csv)))["name"] == r"\x1b[2J\x9b\n[red]"


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("-o MemEf", "did you mean memory_efficiency"),
        ("-o out.csv", "use --export out.csv"),
        ("-s broken", "the states are"),
        ("--export jobs.xlsx", "must end in"),
        ("--export absent/jobs.csv", "cannot write absent/jobs.csv"),
        ("--json --csv", "choose one"),
        ("-S today -E yesterday", "is before"),
    ],
)
def test_mistakes(dump, options, cause):
    with pytest.raises(JobfitError, match=cause):
        jobfit("jobs", dump, *options.split())


def test_an_array_is_one_line_and_the_table_sorts_sums_and_shows_gpus(tmp_path):
    runs = week_of_jobs(MONDAY)
    tasks = [
        replace(run, array_job_id="9", job_id=f"9_{at}", peak_memory_bytes=(at + 1) * GIB)
        for at, run in enumerate(run for run in runs if run.user == "ada")
    ]
    tasks[0].state = State.FAILED
    with Store.open(str(tmp_path / "db"), create=True) as store:
        add_runs(store, [*tasks, next(run for run in runs if run.gpus)])

    def jobs(*options):
        return [
            " ".join(line.split())
            for line in jobfit("jobs", "--store", tmp_path / "db", *options).splitlines()
        ]

    headings, array, single, _, total = jobs("--sum")
    assert "GPUs GPUEff JobName" in headings and "4 25.0% train" in single
    assert array.startswith("9_[5 tasks] ada 4 completed, 1 failed 10:00:00 2 64 GiB 5 GiB")
    assert "6 jobs asked for 3,280 GiB-hours (94% unused), 260 core-hours" in total
    assert jobs("--sort", "-NCPUS")[1:] == [single, array]
    assert len(jobs("--array")) == 7 and len(jobs("-j", "9")) == 6
    by_peak = json.loads("".join(jobs("--json", "--sort", "User,-PeakMem")))
    assert [job["job_id"] for job in by_peak[:2]] == ["9_4", "9_3"]
