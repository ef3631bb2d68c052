"""`jobfit report`, on a history solved by hand. What enforcing won is tested on a real cluster."""

import csv
import io
import json
from dataclasses import replace

import pytest
from typer.testing import CliRunner

from jobfit.core.records.decision import tag_for
from jobfit.core.tag import REHEARSAL_ID
from jobfit.errors import JobfitError
from jobfit.features.report.command import app
from jobfit.store.database import Store
from jobfit.store.decisions import Claim, add_decisions, claim_decisions
from jobfit.store.runs import add_runs
from jobfit.units import HOUR
from tests.support import browsers
from tests.support.engine_story import Story, request
from tests.support.history_files import DUMP, jobfit
from tests.support.wasteful_jobs import MONDAY, WEEK, week_of_jobs

KWH = 3_600_000


def test_energy_is_shown_beside_its_prediction_with_what_was_left_idle(tmp_path, monkeypatch):
    story, location = Story(mode="observe").teach(energy_joules=2 * KWH), str(tmp_path / "jobfit.db")
    decision = story.submit()
    decided = story.run(request(), None, tag=str(tag_for(decision)), energy_joules=3 * KWH, cpu_seconds=HOUR)
    imported = story.run(request(user="[bold]bo"), None, energy_joules=KWH, gpus=2, gpu_utilization=0.25)
    rehearsal = story.run(request(), None, tag=f"jobfit1:{REHEARSAL_ID}:n64:32:t0:cut")
    with Store.open(location, create=True) as store:
        add_runs(store, [decided, imported, rehearsal])
        add_decisions(store, "", [decision])
        claim_decisions(store, "", [Claim(decision.decision_id, decided.job_id, "ada")])
    monkeypatch.setenv("PATH", str(tmp_path))  # No cluster is to be asked.

    def report(*options):
        arguments = ["--store", location, "-S", "2023-01-01", *options]
        return CliRunner().invoke(app, arguments, catch_exceptions=False).stdout

    usage = json.loads(report("--json"))["usage"]
    assert usage["total"] == pytest.approx(
        {
            "energy_joules": 4 * KWH,
            "predicted_joules": 2 * KWH,
            "joules_of_predicted": 3 * KWH,
            "core_hours": 8,
            "idle_core_hours": 3,
            "gpu_hours": 2,
            "idle_gpu_hours": 1.5,
        }
    )
    assert [(row["user"], row["gpu_hours"]) for row in usage["by_user"]] == [("[bold]bo", 2), ("ada", None)]
    text = report()
    assert "No job has ended under enforce mode" in text
    assert "to take 2.0 kWh, and took 3.0 kWh" in text and "[bold]bo" in text


def test_a_job_whose_tag_was_lost_counts_in_its_arm(store, location):
    story = Story().teach()
    decisions = [story.submit(), replace(story.submit(), control_group=True)]
    times = {"submit_time": story.now, "start_time": story.now, "end_time": story.now + HOUR}
    lost, control = (story.run(request(), None, **times) for _ in decisions)
    runs = [lost, replace(control, tag=str(tag_for(decisions[1])))]
    add_runs(store, runs)
    add_decisions(store, "", decisions)
    claims = [Claim(each.decision_id, run.job_id, "ada") for each, run in zip(decisions, runs, strict=True)]
    claim_decisions(store, "", claims)
    total = json.loads(jobfit("report", "--store", location, "-S", "2023-01-01", "--json"))["total"]
    assert (total["enforced"]["jobs"], total["control"]["jobs"]) == (1, 1)


@pytest.fixture
def report(store, location, tmp_path):
    """On the second of two weeks. In it, ada asks for less, and bo goes on as before."""
    add_runs(store, [*week_of_jobs(MONDAY - WEEK), *week_of_jobs(MONDAY, ada_gib=8)])
    config = tmp_path / "jobfit.toml"
    config.write_text(
        'daemon.scheduler = "none"\n[prices]\ncurrency = "EUR"\ngib_hour = 0.01\ngpu_hour = 2\nkwh = 0.5\n'
    )
    period = ["-S", MONDAY, "-E", MONDAY + WEEK]
    return lambda *options: jobfit("report", "--store", location, "--config", config, *period, *options)


def test_waste_trend_money_and_advice_solved_by_hand(report):
    found = json.loads(report("--json"))
    bo, cy, ada = found["rows"]
    assert [row["name"] for row in found["rows"]] == ["bo", "cy", "ada"]
    # Each ran 5 jobs of 10 hours.
    assert (ada["wasted_memory_gib_hours"], ada["previous_wasted_memory_gib_hours"]) == (4 * 50, 60 * 50)
    assert (ada["idle_core_hours"], ada["idle_gpu_hours"], ada["won_back_memory_gib_hours"]) == (
        0,
        None,
        None,
    )
    assert (bo["core_hours"], bo["idle_core_hours"], bo["idle_gpu_hours"]) == (16 * 50, 15 * 50, 3 * 50)
    assert (bo["requested_time_hours"], bo["used_time_hours"], bo["energy_kwh"]) == (240, 50, 10)
    assert (bo["wasted_cost"], bo["energy_cost"]) == (0.01 * 2 * 50 + 2 * 150, 5)
    # A booked job's waste goes by its user's request, and not by its booking.
    assert (cy["requested_memory_gib_hours"], cy["wasted_memory_gib_hours"]) == (100 * 50, 90 * 50)
    assert (cy["won_back_memory_gib_hours"], cy["won_back_cost"], cy["wasted_cost"]) == (4000, 40, 5)
    assert found["sum"]["wasted_memory_gib_hours"] == 96 * 50
    assert found["total"]["won"]["memory_gib_hours"] == 4000
    assert found["advice"] == {"advised": 3, "followed": 1}

    by_account = json.loads(report("--json", "--by", "account", "--sort", "name"))["rows"]
    assert [(row["name"], row["jobs"]) for row in by_account] == [("lab", 10), ("other", 5)]
    listed = list(csv.DictReader(io.StringIO(report("--csv", "--sort", "core_hours", "--top", "1"))))
    assert [(row["name"], float(row["idle_gpu_hours"])) for row in listed] == [("bo", 150)]
    assert ["ada", "5", "400", "200", "200", "50%", "-", "-93%"] in map(str.split, report().splitlines())
    with pytest.raises(JobfitError, match="the fields are name, jobs"):
        report("--sort", "waste")


def test_only_the_part_of_a_run_within_the_period_counts(report):
    found = json.loads(report("--json", "-u", "bo", "-S", MONDAY + 6 * HOUR, "-E", MONDAY + 8 * HOUR))
    assert found["sum"]["core_hours"] == pytest.approx(16 * 2)
    assert json.loads(report("--json", "-u", "nobody"))["rows"] == []
    assert "0 jobs" in report("-u", "nobody") and report("--csv", "-u", "nobody").count("\n") == 1


def test_a_file_is_reported_whole_and_without_what_it_does_not_know(tmp_path):
    (tmp_path / "dump").write_text(DUMP)
    ann, _ = json.loads(jobfit("report", tmp_path / "dump", "--json"))["rows"]
    assert (ann["wasted_memory_gib_hours"], ann["idle_core_hours"], ann["idle_gpu_hours"]) == (6, 0.5, None)
    text = jobfit("report", tmp_path / "dump")
    assert "Memory" in text and not any(word in text for word in ("GPU", "trend", "won back", "Money"))


def test_use_is_shown_where_no_request_is_known(tmp_path):
    (tmp_path / "trace").write_text(
        "task_id,name,status,realtime,%cpu,peak_rss\n1,A,COMPLETED,2h,300%,8 GB\n"
    )
    rows = [line.split() for line in jobfit("report", tmp_path / "trace").splitlines()]
    assert [row for row in rows if row[:1] == ["total"]] == [["total", "1", "16"], ["total", "1", "6"]]


@pytest.mark.parametrize(("peak", "idle_hours"), [("1G", 8), ("", None)])
def test_no_cpu_time_is_waste_only_where_the_job_was_sampled(tmp_path, peak, idle_hours):
    rows = ["JobID|User|State|AllocCPUS|MaxRSS|TotalCPU|Elapsed", "1|ann|COMPLETED|8||00:00:00|01:00:00"]
    (tmp_path / "dump").write_text("\n".join([*rows, f"1.batch||COMPLETED|8|{peak}|00:00:00|01:00:00"]))
    assert json.loads(jobfit("report", tmp_path / "dump", "--json"))["sum"]["idle_core_hours"] == idle_hours


@pytest.mark.parametrize("location", ["sqlite"], indirect=True)
def test_the_page_in_a_browser(report, store, tmp_path):
    vast = {"user": browsers.HOSTILE, "requested_memory_bytes": 2**50, "nodes": 1000}
    add_runs(store, [replace(week_of_jobs(MONDAY)[0], raw_job_id="1", job_id="1", **vast)])
    report("--html", tmp_path / "report.html")
    with browsers.browser_at(tmp_path / "report.html") as browser:
        browsers.assert_self_contained(browser)
        titles = [title.text for title in browsers.select(browser, "h2")]
        assert titles[:4] == ["What was won", "What it cost", "Advice followed", "Memory"]
        assert browsers.SHOWN_HOSTILE in [cell.text for cell in browsers.select(browser, "td")]
        browsers.assert_nothing_spills(browser, 360)
        wasted, *_, small, _ = browsers.select(browser, ".figures b")
        assert len(wasted.text) == len("10,000,000") and wasted.size["height"] == small.size["height"]
