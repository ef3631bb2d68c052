import csv
import json
from dataclasses import replace

import pytest
from typer.testing import CliRunner

from jobfit.errors import JobfitError
from jobfit.history import import_command as import_history
from jobfit.render.wording import money
from jobfit.replay.command import app
from jobfit.replay.report.findings import Options, find
from jobfit.replay.sample import sample_history
from jobfit.settings import Settings
from jobfit.units import GIB, HOUR
from tests.support.sacct_files import write_sacct

RUNS = sample_history(500)


def replay(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def as_json(*arguments):
    return json.loads(replay(*arguments, "--json"), parse_constant=pytest.fail)


def rows_of(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


@pytest.fixture
def history(tmp_path):
    return write_sacct(tmp_path / "history.txt", RUNS)


def test_the_summary_follows_from_the_rows_of_the_jobs(history, tmp_path):
    memory = as_json(history, "--per-job", tmp_path / "jobs.csv")["memory"]
    rows = rows_of(tmp_path / "jobs.csv")
    assert [row["job_id"] for row in rows] == [run.job_id for run in RUNS]
    assert {row["enforceable"] for row in rows} == {"true", "false"}
    assert rows[0]["estimate_seconds"] == "" and int(rows[-1]["estimate_seconds"]) > 0

    wasted = won = enforced = too_far = overdraft = booked = 0
    for row, run in zip(rows, RUNS, strict=True):
        asked, grant = run.requested_memory_bytes, int(row["memory_bytes"])
        peak, hours = min(asked, int(row["peak_memory_bytes"])), run.elapsed_seconds / HOUR / GIB
        gain = (asked - max(grant, peak)) * hours
        assert row["over_booking"] == row["cut_too_far"] == str(peak > grant).lower()
        overdraft, booked = overdraft + int(row["overdraft_bytes"]) * hours, booked + grant * hours
        wasted, won, too_far = wasted + (asked - peak) * hours, won + gain, too_far + (grant < peak)
        if row["enforceable"] == "true":
            enforced += gain
    assert 0 < enforced < won < wasted
    assert memory["won_back_share"] == pytest.approx(won / wasted)
    assert memory["enforced_gib_hours"] == pytest.approx(enforced)
    assert memory["cut_too_far_share"] == memory["over_booking_share"] == too_far / len(RUNS)
    assert memory["overdraft_share"] == pytest.approx(overdraft / booked) and overdraft > 0
    assert sum(period["jobs"] for period in memory["periods"]) == len(RUNS)
    assert sum(user["won_back_gib_hours"] for user in memory["users"]) == pytest.approx(won)

    text = " ".join(replay(history).split())
    assert text.index(f"Enforcing wins back {enforced / wasted:.0%}") < text.index("What is wasted today")
    assert f"Over their booking: {memory['enforced_over_booking_share']:.2%}" in text
    assert "HTCondor" not in text


def test_the_store_gives_what_its_files_give(history, tmp_path):
    store = str(tmp_path / "jobfit.db")
    CliRunner().invoke(import_history.app, [str(history), "--store", store], catch_exceptions=False)
    assert as_json("--store", store) == as_json(history)


def test_filters_and_the_budget_apply(history):
    result = as_json(history, "-u", "ada,bo", "--risk-budget", "0.5%")
    assert (result["users"], result["risk_budget"]) == (2, 0.005)


def test_a_workflows_tasks_are_booked(tmp_path):
    tasks = [run for run in sample_history(2000) if run.name.startswith("nf-")]
    memory = as_json(write_sacct(tmp_path / "tasks", tasks))["memory"]
    assert memory["enforced_gib_hours"] == memory["won_back_gib_hours"] > 0
    assert memory["exemptions"] == []


def test_an_htcondor_history_is_scored_as_slurms_is():
    runs = [replace(run, raw_job_id=f"schedd#{run.raw_job_id}.0") for run in RUNS]
    pool, cluster = (find(history, Settings(), Options()) for history in (runs, RUNS))
    assert pool.memory.gain == cluster.memory.gain
    assert pool.gaps == cluster.gaps


def test_it_says_whether_memory_is_the_bottleneck(history, tmp_path):
    sinfo = tmp_path / "sinfo.txt"
    sinfo.write_text("NODELIST CPUS MEMORY\nn1 128 131072\nn2 128 131072\n")
    tight = as_json(history, "--sinfo", sinfo)["capacity"]
    before, after = tight["scenarios"]["requested"], tight["scenarios"]["enforced"]
    assert tight["memory_is_bottleneck"]
    assert after["mean_wait_seconds"] < before["mean_wait_seconds"]
    assert after["full_queue_jobs_per_day"] > before["full_queue_jobs_per_day"]
    assert tight["scenarios"]["true_peaks"]["node_hours"] < after["node_hours"] < before["node_hours"]
    assert f"Evicted: {after['evicted_share']:.2%} of runs" in " ".join(
        replay(history, "--sinfo", sinfo).split()
    )
    assert "Memory is not the bottleneck on these nodes" in replay(history, "--nodes", "2x16:2T")


def test_with_no_nodes_it_infers_them_and_ends_with_a_recommendation(history):
    result = as_json(history, "--price", "2.5")
    gains, scenarios = result["gains"], result["capacity"]["scenarios"]
    (batch,) = gains["partitions"]
    assert (batch["nodes_source"], batch["recommended_mode"]) == ("inferred", "enforce")
    freed = scenarios["requested"]["node_hours"] - scenarios["enforced"]["node_hours"]
    assert gains["money"] == batch["money"] == pytest.approx(2.5 * freed) and freed > 0
    assert sum(user["simulated_jobs"] for user in gains["users"]) == len(RUNS)
    text = " ".join(replay(history, "--price", "2.5").split())
    assert "The nodes were inferred from the history." in text and "Who loses" in text
    assert text.endswith(result["recommendation"]) and f"worth {money(2.5 * freed, 'USD')}" in text


def test_an_swf_log_brings_its_machines_size(tmp_path):
    log = tmp_path / "log.swf"
    jobs = (
        f"{n} {n * 50} 0 {60 + n % 3} {1 + n % 4} -1 -1 -1 9000 -1 1 {n % 3} 1 -1 1 -1 -1 -1"
        for n in range(60)
    )
    log.write_text("\n".join(["; MaxProcs: 5", *jobs]))
    runtime = as_json(log, "--backfill-order", "shortest_first")["runtime"]
    assert (runtime["processors"], runtime["backfill_order"]) == (5, "shortest_first")
    ours = runtime["estimators"]["jobfit"]
    assert ours["accuracy"]["within_factor_two_share"] == 1
    assert ours["backfilling"]["jobs"] == 60
    assert len(set(ours["backfilling"]["perturbed_slowdowns"])) > 1


@pytest.mark.parametrize(
    ("change", "note"),
    [
        (lambda run: {"peak_memory_bytes": None}, "No job has a peak memory"),
        (lambda run: {"requested_memory_bytes": None}, "No job has a memory request"),
        (
            lambda run: {"peak_memory_bytes": None, "requested_memory_bytes": None},
            "neither requested nor used",
        ),
        (lambda run: {"peak_memory_bytes": run.requested_memory_bytes}, "only repeats the request"),
    ],
)
def test_a_history_without_memory_gets_a_note_and_no_saving(tmp_path, change, note):
    history = write_sacct(tmp_path / "history", [replace(run, **change(run)) for run in RUNS[:150]])
    page, jobs = tmp_path / "page.html", tmp_path / "jobs.csv"
    text = " ".join(replay(history, "--html", page, "--per-job", jobs, "--nodes", "2x32:256G").split())
    for output in (text, page.read_text()):
        assert note in output and "Runtime estimates" in output
        assert "won back" not in output.lower() and "would free" not in output
    assert all(row["memory_bytes"] == row["requested_memory_bytes"] for row in rows_of(jobs))
    assert as_json(history)["memory"] is None


@pytest.mark.parametrize(
    ("count", "change", "note"),
    [
        (1, {}, "No job would have been booked lower"),
        (5, {}, "With only 5 jobs"),
        (5, {}, "Waits are not simulated"),
        (150, {"time_limit_seconds": None}, "No job has a time limit"),
        (150, {"user": None}, "No job names its user"),
        (150, {"submit_time": None}, "No job has a submit time"),
        (
            20,
            {"submit_time": None, "start_time": None, "end_time": None},
            "No job has a start or an end time",
        ),
        (20, {"elapsed_seconds": None, "start_time": None, "end_time": None}, "No job has a runtime"),
    ],
)
def test_a_thin_history_gets_what_can_be_said(tmp_path, count, change, note):
    history = write_sacct(tmp_path / "history", [replace(run, **change) for run in RUNS[:count]])
    page = tmp_path / "page.html"
    assert note in " ".join(replay(history, "--html", page, "--nodes", "2x32:256G").split())
    assert note in page.read_text()


def test_users_text_stays_text(tmp_path):
    runs = [replace(run, user=f"={run.user}\x1b[2J", name='@x,"y"') for run in RUNS[:200]]
    text = replay(write_sacct(tmp_path / "history", runs), "--per-job", tmp_path / "jobs.csv")
    assert "\x1b" not in text and "\\x1b[2J" in text
    row = rows_of(tmp_path / "jobs.csv")[0]
    assert (row["user"][:2], row["name"]) == ("'=", '\'@x,"y"')


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["-u", "nobody"], "no job passes the filters"),
        (["--risk-budget", "low"], "is not a share"),
        (["--risk-budget", "5"], "is not a share"),
        (["--price", "nan"], "prices.node_hour"),
        (["--nodes", "16"], "is not COUNTxCORES:MEMORY"),
        (["--nodes", "1x1:1G", "--sinfo", "history.txt"], "not both"),
        (["--sinfo", "history.txt"], "lists no nodes"),
        (["--html", "missing/page.html"], "there is no folder"),
        (["--per-job", "history.txt"], "also uses it"),
    ],
)
def test_a_wrong_call_is_refused_and_harms_nothing(history, monkeypatch, arguments, cause):
    monkeypatch.chdir(history.parent)
    before = history.read_text()
    with pytest.raises(JobfitError, match=cause):
        replay(history, *arguments)
    assert history.read_text() == before
