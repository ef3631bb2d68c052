"""Energy and idle hardware in `jobfit report`. What enforcing won is tested on a real cluster."""

import json

import pytest
from typer.testing import CliRunner

from jobfit.core.records.decision import tag_for
from jobfit.core.tag import REHEARSAL_ID
from jobfit.features.report.command import app
from jobfit.store.database import Store
from jobfit.store.decisions import Claim, add_decisions, claim_decisions
from jobfit.store.runs import add_runs
from jobfit.units import HOUR
from tests.support.engine_story import Story, request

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
    assert "Jobs took 4.0 kWh" in text and "2.0 kWh (3.0 kWh)" in text and "[bold]bo" in text
