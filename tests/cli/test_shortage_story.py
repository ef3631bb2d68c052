"""What `explain`, `audit` and `report` say of a job that waited for memory and was evicted."""

import json
from dataclasses import replace

import pytest
from typer.testing import CliRunner

from jobfit.cli import audit, explain
from jobfit.core.records.change import Action, Change
from jobfit.core.records.decision import tag_for
from jobfit.core.records.run import State
from jobfit.core.tag import TagState
from jobfit.daemon.worker.recorder import Recorder
from jobfit.features.report import command as report
from jobfit.render.explanation import describe_change
from jobfit.store.audit import changes_of, record_changes
from jobfit.store.database import Store
from jobfit.store.decisions import Claim, add_decisions, claim_decisions
from jobfit.store.runs import add_runs
from jobfit.units import GIB
from tests.support.engine_story import Story, request


@pytest.fixture(params=["tagged", "tag overwritten"])
def ask(request, tmp_path, monkeypatch):
    location = str(tmp_path / "jobfit.db")
    store_an_eviction(location, keeps_tag=request.param == "tagged")
    monkeypatch.setenv("PATH", str(tmp_path))  # No cluster is to be asked.

    def run(command, *arguments):
        return (
            CliRunner().invoke(command.app, [*arguments, "--store", location], catch_exceptions=False).stdout
        )

    return run


def store_an_eviction(location, keeps_tag):
    story = Story().teach()
    decision = story.submit()
    tag = replace(tag_for(decision), state=TagState.EVICTED)
    booked = request(memory=decision.resize)
    run = story.run(booked, booked.memory_bytes + 5 * GIB, job_id="77", state=State.OUT_OF_MEMORY)
    run.tag, run.submit_time = str(tag) if keeps_tag else None, story.now
    change = Change(time=story.now, action=Action.EVICT, job_id="77", decision_id=tag.decision_id, user="ada")
    waits = [replace(change, action=Action.MEMORY_WAIT, detail=f"waited {n} s for memory") for n in (10, 40)]
    with Store.open(location, create=True) as store:
        add_runs(store, [run])
        add_decisions(store, "", [decision])
        claim_decisions(store, "", [Claim(tag.decision_id, "77", "ada")])
        # The queue and accounting both tell of each.
        assert record_changes(store, "", [*waits, change, change]) == [waits[0], change]


def test_explain(ask):
    text = ask(explain, "77")
    assert "the job may still use all its 64 GiB" in text
    assert "waited 40 s for memory" in text and "waited 10 s" not in text
    assert "evicted: it was over its booking" in text
    assert "5 GiB over its booking of" in text
    (booking,) = json.loads(ask(explain, "77", "--json"))["bookings"]
    assert (booking["requested_bytes"], booking["overdraft_bytes"]) == (64 * GIB, 5 * GIB)


def test_audit(ask):
    assert [row["action"] for row in json.loads(ask(audit, "--json"))] == ["fit", "memory_wait", "evict"]


def test_report(ask):
    total = json.loads(ask(report, "-S", "2023-01-01", "--json"))["total"]
    counts = ("jobs_cut", "jobs_over_booking", "memory_waits", "evictions", "rescues", "failed_unrescued")
    assert [total[name] for name in counts] == [1, 1, 1, 1, 0, 0]
    assert total["overdraft_gib_hours"] == 5 and total["won"]["memory_gib_hours"] < -5


@pytest.mark.parametrize("is_booking, action", [(True, Action.EVICT), (False, Action.RESCUE)])
def test_a_rerun_by_the_first_release_is_not_taken_for_an_eviction(tmp_path, is_booking, action):
    decision = replace(Story().teach().submit(), is_booking=is_booking)
    tag = tag_for(decision).restored(TagState.RESCUED)
    seen = Change(
        time=1, action=Action.EVICT, job_id="7", decision_id=tag.decision_id, user="ada", tag_after=str(tag)
    )
    with Store.open(str(tmp_path / "jobfit.db"), create=True) as store:
        recorder = Recorder(store, "", [].append)
        recorder.add_decision(decision)
        recorder.add_change(seen)
        recorder.write(is_last=True)
        audited = changes_of(store, tag.decision_id)
    assert [change.action for change in audited] == [action]
    assert "requeued as first requested" in describe_change(audited[0])
