"""What sacct's columns say about a run."""

import base64
import gzip
import json
import tomllib
from pathlib import Path

import pytest

from jobfit.errors import JobfitError
from jobfit.formats import source
from jobfit.schedulers.slurm.formats import delimited, stream
from jobfit.units import GIB, MIB
from tests.support.history_files import TEN_O_CLOCK, jobfit, read_content

CASES = tomllib.loads(Path(__file__).with_name("sacct_cases.toml").read_text())["case"]
TAG = "jobfit1:3fa9c0d2e1b44a07:n65536:8192:t0:cut"


@pytest.fixture
def read(tmp_path):
    return lambda *lines, **options: read_content(tmp_path, "\n".join(lines), **options).runs


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_cases(tmp_path, case):
    (tmp_path / "dump").write_text(case["input"])
    jobs = json.loads(jobfit("jobs", tmp_path / "dump", "--json"))
    expected = [
        {key: None if value == "unknown" else value for key, value in job.items()} for job in case["expect"]
    ]
    assert [{key: job[key] for key in keys} for job, keys in zip(jobs, expected, strict=True)] == expected


STEPS = "JobID|State|NNodes|NTasks|AllocCPUS|ReqMem|MaxRSS|TRESUsageInTot|Elapsed"


@pytest.mark.parametrize(
    ("job", "step", "peak", "node_peak"),
    [
        ("COMPLETED|1", "COMPLETED|1|1|4||1G|", (1, "measured"), (1, "measured")),
        ("COMPLETED|1", "COMPLETED|1|4|4||1G|", (4, "upper_bound"), (4, "upper_bound")),
        ("COMPLETED|2", "COMPLETED|2|2|4||2G|mem=3G", (3, "measured"), (2, "measured")),
        ("COMPLETED|2", "COMPLETED|2|4|4||2G|mem=5G", (5, "measured"), (4, "upper_bound")),
        ("COMPLETED|1", "OUT_OF_MEMORY|1|1|4||1G|", (1, "lower_bound"), (1, "lower_bound")),
        ("FAILED|1", "CANCELLED by 0|1|1|4||9G|", (9, "lower_bound"), (9, "lower_bound")),
    ],
)
def test_a_peak_says_what_kind_it_is(read, job, step, peak, node_peak):
    (run,) = read(STEPS, f"1|{job}||4|8G|||01:00:00", f"1.0|{step}|01:00:00")
    assert (run.peak_memory_bytes / GIB, run.peak_kind) == peak
    assert (run.peak_node_memory_bytes / GIB, run.peak_node_kind) == node_peak
    assert not run.doubted


@pytest.mark.parametrize(
    "step", ["COMPLETED|1|1|4||0||00:59:00", "RUNNING|1|1|4||||00:00:01", "COMPLETED|1||4||1G||00:59:00"]
)
def test_a_peak_that_misses_part_of_the_job_is_doubted(read, step):
    (run,) = read(
        STEPS, "1|COMPLETED|1||4|8G|||01:00:00", "1.batch|COMPLETED|1|1|4||4M||01:00:00", f"1.0|{step}"
    )
    assert run.doubted == {"peak_memory_bytes", "peak_node_memory_bytes"}


def test_a_peak_whose_first_steps_are_missing_is_doubted(read):
    assert "peak_memory_bytes" in read("JobID|NTasks|MaxRSS", "1||", "1.3|1|1G")[0].doubted


def test_the_extern_step_alone_is_no_peak(read):
    (run,) = read("JobID|MaxRSS", "1|", "1.batch|0", "1.extern|100K")
    assert run.peak_memory_bytes is None


def test_steps_within_one_second_do_not_add_up(read):
    times = f"{TEN_O_CLOCK}|{TEN_O_CLOCK}"
    (run,) = read("JobID|NTasks|MaxRSS|Start|End", f"1|||{times}", *(f"1.{n}|1|1G|{times}" for n in range(5)))
    assert run.peak_memory_bytes == GIB


def test_no_cpu_time_is_unknown_without_steps(read):
    runs = read(
        "JobID|State|TotalCPU", "1|COMPLETED|00:00:00", "2|COMPLETED|00:00:00", "2.batch|COMPLETED|00:00:00"
    )
    assert [run.cpu_seconds for run in runs] == [None, 0]


def test_disk_use_adds_up_over_steps(read):
    steps = ["1.0|fs/disk=10,mem=1K|fs/disk=1", "1.1|cpu=00:00:01,fs/disk=1K|energy=0,fs/disk=2"]
    (run,) = read("JobID|TRESUsageInTot|TRESUsageOutTot", "1||", *steps)
    assert (run.disk_read_bytes, run.disk_write_bytes) == (1034, 3)


@pytest.mark.parametrize(
    ("columns", "values", "field", "expected"),
    [
        ("End|Elapsed", f"{TEN_O_CLOCK}|00:01:00", "start_time", TEN_O_CLOCK - 60),
        ("Start|ElapsedRaw", f"{TEN_O_CLOCK}|60", "end_time", TEN_O_CLOCK + 60),
        ("Eligible|Reserved|Elapsed", f"{TEN_O_CLOCK}|00:00:09|00:01:00", "start_time", TEN_O_CLOCK + 9),
        ("Start|End|Suspended", f"{TEN_O_CLOCK}|{TEN_O_CLOCK + 60}|00:00:10", "elapsed_seconds", 50),
        ("CPUTimeRAW|NCPUS", "7200|4", "elapsed_seconds", 1800),
        ("CPUTimeRAW|ReqCPUS", "7200|1", "elapsed_seconds", None),
        ("UserCPU|SystemCPU", "01:00.000|00:00.500", "cpu_seconds", 60.5),
        ("TimelimitRaw", "90", "time_limit_seconds", 5400),
        ("ReqTRES", "cpu=1,gres/gpu=2,mem=3G", "requested_memory_bytes", 3 * GIB),
        ("AllocTRES|ReqMem", "cpu=1,mem=2.93G|3000M", "requested_memory_bytes", 3000 * MIB),
        ("AllocTRES|ReqMem", "cpu=1,mem=8000M|8001M", "requested_memory_bytes", 8000 * MIB),
        ("ConsumedEnergy", "1.50M", "energy_joules", 1_500_000),
        ("ConsumedEnergyRaw", "18446744073709551614", "energy_joules", None),
        ("Start|NodeList", f"{TEN_O_CLOCK}|None assigned", "start_time", None),
    ],
)
def test_what_can_be_derived_is(read, columns, values, field, expected):
    (run,) = read(f"JobID|State|{columns}", f"1|COMPLETED|{values}")
    assert getattr(run, field) == expected


def test_missing_columns_are_named_with_the_command_that_gets_them(tmp_path):
    (note,) = read_content(tmp_path, "JobID|User|ElapsedRaw\n1|ann|5\n").notes
    assert "without MaxRSS, peak memory is unknown" in note
    assert "Elapsed," not in note.partition("sacct -a")[0]
    assert "sacct -a -D -P --noconvert" in note


def test_rows_with_no_id_get_the_same_one_each_time(read):
    rows = ["ann|COMPLETED||7", "|COMPLETED|1G|", "ann|COMPLETED||7", "ann|COMPLETED||8"]
    runs = read("User|State|MaxRSS|Priority", *rows)
    assert len({run.job_id for run in runs}) == 3
    assert runs[0].peak_memory_bytes == GIB
    assert read("User|State|MaxRSS|Priority", rows[3])[0].job_id == runs[2].job_id


def test_the_tag_is_cut_out_and_the_admins_field_wins(read):
    forged = TAG.replace("cut", "kept")
    runs = read("JobID|Comment|AdminComment", f"1|mine {forged}|site {TAG}", f"2|{TAG}|", "3|jobfit=off|")
    assert [(run.tag, run.comment) for run in runs] == [(TAG, "mine"), (TAG, None), (None, "jobfit=off")]


@pytest.mark.parametrize(
    ("state", "exit_code", "kind"),
    [("cut", "1:0", "measured"), ("cut", "0:9", "lower_bound"), ("evicted", "1:0", "lower_bound")],
)
def test_a_booked_job_that_fails_by_itself_above_its_booking_has_a_true_peak(read, state, exit_code, kind):
    (run,) = read(
        "JobID|State|ExitCode|ReqMem|NTasks|MaxRSS|AdminComment",
        f"1|FAILED|{exit_code}|8G|||{TAG.replace('cut', state)}",
        f"1.batch|FAILED|{exit_code}||1|9G|",
    )
    assert run.peak_kind == kind


def test_jobstats_gives_the_peak_and_gpu_use(tmp_path):
    nodes = {
        "a": {"used_memory": 3 * GIB, "gpu_utilization": {"0": 90.0, "1": 10.0}},
        "b": {"used_memory": GIB, "gpu_utilization": {"0": 20.0}, "gpu_used_memory": {"0": 5 * GIB}},
    }
    summary = "JS1:" + base64.b64encode(gzip.compress(json.dumps({"nodes": nodes}).encode())).decode()
    rows = [f"{n}|2|||{text}\n{n}.0|2|2|9G|\n" for n, text in enumerate([summary, "JS1:Short", summary[:30]])]
    read = read_content(tmp_path, "JobID|NNodes|NTasks|MaxRSS|AdminComment\n" + "".join(rows))
    assert [run.peak_memory_bytes / GIB for run in read.runs] == [4, 18, 18]
    first = read.runs[0]
    assert (first.peak_node_memory_bytes, first.peak_kind, first.gpu_utilization) == (
        3 * GIB,
        "measured",
        0.4,
    )
    assert first.peak_gpu_memory_bytes == 5 * GIB
    assert [problem.line for problem in read.problems] == [6]


@pytest.mark.parametrize(
    ("columns", "values", "doubted"),
    [
        ("AllocCPUS|Elapsed|TotalCPU", "2|01:00:00|02:01:00", set()),
        ("AllocCPUS|Elapsed|TotalCPU", "2|01:00:00|03:00:00", {"cpu_seconds"}),
        ("Start|End", f"{TEN_O_CLOCK}|{TEN_O_CLOCK - 1}", {"end_time"}),
        ("Submit|Start", f"{TEN_O_CLOCK}|{TEN_O_CLOCK - 999}", {"start_time"}),
        ("Start|End|Elapsed", f"{TEN_O_CLOCK}|{TEN_O_CLOCK + 5}|01:00:00", {"elapsed_seconds"}),
        ("Elapsed|ConsumedEnergyRaw", "00:00:01|999999999", {"energy_joules"}),
        ("MaxRSS", "900T", {"peak_memory_bytes", "peak_node_memory_bytes"}),
    ],
)
def test_impossible_values_are_flagged(read, columns, values, doubted):
    assert read(f"JobID|{columns}", f"1|{values}")[0].doubted == doubted


def test_energy_on_a_shared_node_is_flagged(read):
    jobs = [("n1", 8, 0, 100), ("n[1-2]", 16, 50, 150), ("n2", 8, 150, 200), ("n2", 4, 300, 400)]
    rows = (
        f"{n}|{on}|{cpus}|{TEN_O_CLOCK + start}|{TEN_O_CLOCK + end}|5000"
        for n, (on, cpus, start, end) in enumerate(jobs)
    )
    runs = read("JobID|NodeList|AllocCPUS|Start|End|ConsumedEnergyRaw", *rows)
    assert ["energy_joules" in run.doubted for run in runs] == [True, True, False, True]


def test_only_times_with_no_zone_follow_the_setting(read):
    times = ["2025-03-01T11:00:00", "2025-03-01T10:00:00Z", "2025-03-01T05:00:00-05:00", TEN_O_CLOCK]
    runs = read("JobID|Submit", *(f"{n}|{time}" for n, time in enumerate(times)), zone="Europe/Oslo")
    assert [run.submit_time for run in runs] == [TEN_O_CLOCK] * 4


@pytest.mark.parametrize(
    ("day", "submit", "start", "end", "elapsed", "wait_minutes", "minutes"),
    [
        ("03-30", "01:00", "01:30", "03:30", "", 30, 60),
        ("10-26", "01:00", "01:30", "03:30", "", 30, 180),
        ("10-26", "01:00", "02:50", "02:10", "", 110, 20),
        ("10-26", "01:00", "02:10", "02:20", "01:10:00", 70, 70),
        ("10-26", "01:00", "02:30", "03:30", "01:00:00", 150, 60),
        ("10-26", "02:50", "02:10", "02:20", "00:10:00", 20, 10),
    ],
)
def test_daylight_saving(read, day, submit, start, end, elapsed, wait_minutes, minutes):
    times = "|".join(f"2025-{day}T{clock}:00" for clock in (submit, start, end))
    (run,) = read("JobID|Submit|Start|End|Elapsed", f"1|{times}|{elapsed}", zone="Europe/Oslo")
    assert (run.start_time - run.submit_time, run.end_time - run.start_time) == (
        wait_minutes * 60,
        minutes * 60,
    )
    assert not run.doubted


def test_an_ambiguous_date_is_not_guessed(read):
    with pytest.raises(JobfitError, match="no job in it could be read"):
        read("JobID|Submit", "1|01/02/2024 10:00")


RESIZED = "JobID|User|State|ReqMem|NTasks|MaxRSS|TotalCPU|AdminComment|Submit|Start|End"


def span(start_minutes, end_minutes):
    start = TEN_O_CLOCK + 60 * start_minutes
    return f"{start}|{start}|{TEN_O_CLOCK + 60 * end_minutes}"


@pytest.mark.parametrize("rows_at_a_time", [1000, 2])
def test_a_resized_job_is_one_run_however_far_apart_its_rows_are(read, monkeypatch, rows_at_a_time):
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 1)
    monkeypatch.setattr(source, "_PIECE_CHARACTERS", 128)
    monkeypatch.setattr(stream, "ROWS_AT_A_TIME", rows_at_a_time)
    last_tag = TAG.replace("cut", "evicted")
    runs = read(
        RESIZED,
        f"1|ann|REQUEUED|8G|||||{span(-9, -5)}",
        f"1|ann|RESIZING|8G|||00:05:00|{TAG}|{span(0, 10)}",
        f"1.batch||FAILED||1|1G|00:05:00||{span(0, 60)}",
        *(f"{number}|bo|COMPLETED|1G|||||{span(1, 2)}" for number in range(2, 9)),
        f"1|ann|RESIZING|4G||||{TAG}|{span(10, 20)}",
        *(f"{number}|bo|COMPLETED|1G|||||{span(11, 12)}" for number in range(9, 14)),
        f"1|ann|FAILED|3G|||00:01:00|{last_tag}|{span(20, 60)}",
        f"1.0||FAILED||1|2G|00:01:00||{span(30, 60)}",
    )
    requeued, run = (run for run in runs if run.job_id == "1")
    assert (len(runs), requeued.state, run.state, run.tag) == (14, "requeued", "failed", last_tag)
    assert (run.submit_time, run.start_time, run.end_time) == (TEN_O_CLOCK, TEN_O_CLOCK, TEN_O_CLOCK + 3600)
    assert (run.elapsed_seconds, run.cpu_seconds, run.doubted) == (3600, 360, frozenset())
    assert (run.requested_memory_bytes, run.peak_memory_bytes) == (8 * GIB, 3 * GIB)


def test_rows_of_a_resized_job_that_all_start_when_it_did(read):
    (run,) = read(
        RESIZED,
        f"1|ann|RESIZING|8G|||||{span(0, 10)}",
        f"1.batch||RESIZING||1||00:00:00||{span(0, 10)}",
        f"1.0||COMPLETED||1|1G|00:01:00||{span(0, 9)}",
        f"1|ann|COMPLETED|4G|||||{TEN_O_CLOCK + 600}|{TEN_O_CLOCK}|{TEN_O_CLOCK + 3600}",
    )
    assert (run.elapsed_seconds, run.resized_seconds) == (3600, 3000)
    assert run.doubted == {"peak_memory_bytes", "peak_node_memory_bytes"}


def test_a_resize_alone_ends_no_run(read):
    (run,) = read(RESIZED, f"1|ann|RESIZING|8G|||||{span(0, 10)}")
    assert (run.state, run.end_time, run.has_ended) == ("running", None, False)


@pytest.mark.parametrize(
    ("gpus", "column", "usage", "expected"),
    [
        ("gres/gpu=2", "TRESUsageInTot", "gres/gpumem=3G,gres/gpuutil=120", (0.6, 3 * GIB)),
        ("gres/gpu=2", "TRESUsageInAve", "gres/gpumem=1G,gres/gpuutil=30", (0.3, 2 * GIB)),
        ("gres/gpu=1", "TRESUsageInTot", "gres/gpumem=1G,gres/gpuutil=180", (1, GIB)),
        ("gres/gpu=1", "TRESUsageInTot", "gres/gpumem=0,gres/gpuutil=0", (0, 0)),
        ("gres/gpu:1g.5gb=1", "TRESUsageInTot", "gres/gpumem=1G,gres/gpuutil=0", (None, GIB)),
        ("gres/gpu=1", "TRESUsageInTot", "mem=1G", (None, None)),
        ("node=1", "TRESUsageInTot", "gres/gpumem=0,gres/gpuutil=0", (None, None)),
    ],
)
def test_use_of_gpus_survives_the_store(tmp_path, gpus, column, usage, expected):
    steps = "".join(f"1.{number}|2||{usage}\n" for number in range(2))
    (tmp_path / "dump").write_text(f"JobID|NTasks|AllocTRES|{column}\n1||cpu=2,{gpus}|\n{steps}")
    jobfit("import", tmp_path / "dump", "--store", tmp_path / "db")
    (job,) = json.loads(jobfit("jobs", "--store", tmp_path / "db", "--json"))
    assert (job["gpu_utilization"], job["peak_gpu_memory_bytes"]) == expected


@pytest.mark.parametrize(
    ("step", "remedy"), [("1.0|8||1G", "NTasks or TRESUsageInTot"), ("1.2|8|1|1G", "an earlier -S")]
)
def test_a_doubted_peak_comes_with_what_would_settle_it(tmp_path, step, remedy):
    notes = read_content(tmp_path, f"JobID|AllocCPUS|NTasks|MaxRSS\n1|8||\n{step}\n").notes
    assert "peaks are doubted" in notes[0]
    assert remedy in notes[0]


@pytest.mark.parametrize("column", ["Partition", "Account"])  # Only the first tells jobs from steps.
def test_steps_whose_ids_the_table_cut_before_the_dot(read, column):
    rows = [
        ("JobID", "JobName", column, "MaxRSS"),
        ("-" * 12,) * 4,
        ("7654321_1234", "relax", "main", ""),
    ]
    rows += [("7654321_123+", "batch", "", "1G"), ("7654321_123+", "solve", "", "2G")]
    (run,) = read("\n".join("".join(f"{value:>12} " for value in row) for row in rows))
    assert (run.job_id, run.peak_memory_bytes) == ("7654321_1234", 3 * GIB)
