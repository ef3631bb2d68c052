import json

import polars as pl
import pytest
from typer.testing import CliRunner

from jobfit.errors import JobfitError
from jobfit.features.running import phases_command as phases
from jobfit.features.running import zombies_command as zombies
from jobfit.units import GIB, HOUR, MIB
from tests.features.running.made_up import busy, job

HOSTILE = "<script>$\\alpha$\x1b[2J"


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    path = tmp_path_factory.mktemp("samples") / "samples.csv"
    rows = [
        job("12_1", (120, 8), (60, 0), cpus=8, user="alice", time_limit_seconds=13 * HOUR),
        job(HOSTILE, (120, 1), (60, 0), cpus=None, user="bob", group=HOSTILE),
        job("mpi", (120, 1), (60, 0), nodes=2),
        job("over", (120, 1), (60, 0), state="timeout"),
        job("leak", (180, 1), memory_bytes=lambda seconds: seconds * MIB, memory_limit_bytes=12 * GIB),
        busy(12),
    ]
    pl.concat(rows).write_csv(path)
    return path


def run(command, *arguments):
    return CliRunner().invoke(command.app, list(map(str, arguments)), catch_exceptions=False).stdout


def listed(*arguments):
    return [suspect["job"] for suspect in json.loads(run(zombies, *arguments, "--json"))]


def test_suspects_come_with_evidence_and_what_is_at_stake(samples):
    first, second = json.loads(run(zombies, samples, "--json"))
    expected = {"job": "12_1", "quiet_seconds": HOUR, "allowed_seconds": 1800, "best_cores": 8}
    assert (expected | {"core_hours_lost": 8, "core_hours_at_stake": 80}).items() <= first.items()
    assert (second["job"], second["cpus"], second["core_hours_at_stake"]) == (HOSTILE, None, 24)


def test_filters_choose_what_is_listed(samples):
    assert listed(samples, "-u", "alice") == listed(samples, "-j", "12") == ["12_1"]
    assert listed(samples, "--all", "--group", "g") == ["12_1", "mpi"]
    assert listed(samples, "-A", "none") == []


def test_the_table_keeps_text_as_text(samples):
    printed = run(zombies, samples) + run(phases, samples)
    assert "2 suspects: 9.0 core-hours lost while watched, and 104.0 more at stake" in printed
    assert "Quiet but excused: 1" in printed
    assert "\x1b" not in printed
    assert "accounting sees none" in run(zombies, samples, "--all")


def test_a_file_with_only_a_header_has_no_suspects(tmp_path):
    (tmp_path / "s.csv").write_text("job,elapsed_seconds,cpu_seconds\n")
    assert listed(tmp_path / "s.csv") == []
    with pytest.raises(JobfitError, match="no samples"):
        run(phases, tmp_path / "s.csv")


def test_outcomes_in_a_file_teach_a_model_that_flags_a_job_before_it_goes_flat(tmp_path):
    def begun(name, is_doomed, *later, **columns):
        return job(name, (60, 0.4 if is_doomed else 1), *later, every=900, **columns)

    doomed = begun("", True, (120, 0), state="timeout")
    healthy = begun("", False, (120, 1), state="completed")
    past = [(healthy if n % 4 else doomed).with_columns(job=pl.lit(str(n))) for n in range(400)]
    pl.concat([*past, begun("doomed", True), begun("fine", False)]).write_csv(tmp_path / "s.csv")
    (suspect,) = json.loads(run(zombies, tmp_path / "s.csv", "--json"))
    assert (suspect["job"], suspect["found_by"]) == ("doomed", "model")


@pytest.mark.parametrize("detector", ["changepoint", "svm", "naive"])
def test_phases_of_a_job(samples, detector):
    result = json.loads(run(phases, samples, "-j", "12_1", "--detector", detector, "--json"))
    assert result["jobs"][0]["timeline"] == [
        {"phase": "cpu_high", "start_seconds": 0, "end_seconds": 2 * HOUR},
        {"phase": "cpu_low", "start_seconds": 2 * HOUR, "end_seconds": 3 * HOUR},
    ]


def test_phases_of_groups_and_the_memory_warning(samples):
    result = json.loads(run(phases, samples, "--json"))
    assert [(group["group"], group["jobs"]) for group in result["groups"]] == [("g", 16), (HOSTILE, 1)]
    assert [warning["job"] for warning in result["memory_warnings"]] == ["leak"]
    assert "reaches its limit of 12 GiB in 25 min" in run(phases, samples, "-j", "leak")


def test_pictures(samples, tmp_path):
    page = tmp_path / "picture.html"
    run(phases, samples, "-o", page)
    assert "&lt;script&gt;$\\alpha$" in page.read_text()
    run(phases, samples, "-j", "leak", "-o", page)
    assert "memory, GiB" in page.read_text()
    run(zombies, samples, "--map", page)
    assert "suspects (2 drawn)" in page.read_text()
    assert "going flat (1 drawn)" in page.read_text()
