"""What the engine is told from a real store."""

import time
from dataclasses import replace

import pytest

from jobfit.core.events import AccountingRead, Evicted
from jobfit.core.records.decision import Decision, Mode, tag_for
from jobfit.core.records.request import Request
from jobfit.core.records.run import State
from jobfit.core.tag import TagState, find_tag
from jobfit.daemon.worker.feed import Feed
from jobfit.daemon.worker.recorder import Recorder
from jobfit.store.audit import find_changes
from jobfit.store.database import Store
from jobfit.store.decisions import Claim, decisions_of, expire_unclaimed
from jobfit.store.runs import RunFilter, add_runs
from jobfit.units import MIB
from testbed.past import ASKED_MIB, past_runs
from tests.support.tagged_jobs import new_tag, per_node


class Rig:
    def __init__(self, store):
        self.store = store
        self.told = []
        self.recorder = Recorder(store, "", lambda changes: None)
        self.feed = Feed(store, "", 0, self.recorder, lambda events, cursor: self.told.extend(events))
        self.run = next(past_runs("alice", "sim"))

    def actions(self):
        self.recorder.write(is_last=True)
        return [change.action for change in find_changes(self.store, RunFilter())]

    def decide(self, decision_id):
        request = Request(user="alice", memory=per_node(ASKED_MIB))
        decision = Decision(
            decision_id=decision_id,
            time=self.run.submit_time,
            request=request,
            mode=Mode.ENFORCE,
            family="",
            resize=per_node(500),
        )
        self.recorder.add_decision(decision)
        return decision


@pytest.fixture
def rig(tmp_path):
    with Store.open(str(tmp_path / "store.db"), create=True) as store:
        yield Rig(store)


def test_accounting_that_answers_but_lacks_a_completed_job_does_not_count_as_read(rig):
    later = time.time() + 1000
    rig.feed.expect(rig.run.job_id)
    rig.feed.catch_up(later)
    assert rig.told[-1].time <= time.time()

    add_runs(rig.store, [rig.run])
    rig.feed.catch_up(later)
    rig.feed.expect(rig.run.job_id)
    rig.feed.catch_up(later + 1)
    assert isinstance(rig.told[-1], AccountingRead)
    assert rig.told[-1].time == later + 1


def test_an_eviction_is_audited_once_and_a_booked_jobs_own_failure_is_not(rig):
    tag = new_tag(state=TagState.EVICTED)
    first, second, third = past_runs("alice", "sim", count=3)
    rerun = replace(second, job_id=first.job_id, tag=str(tag.restored(TagState.RESCUED)))
    failed = replace(third, state=State.FAILED, tag=str(new_tag()))
    add_runs(rig.store, [replace(first, state=State.FAILED, tag=str(tag)), rerun, failed])
    rig.feed.catch_up(0)
    assert [action for action in rig.actions() if action != "fit"] == ["evict"]
    assert {event.job_id for event in rig.told if isinstance(event, Evicted)} == {first.job_id}


def test_a_booking_whose_decision_was_lost_is_audited_from_its_tag_once(rig):
    now, old = int(time.time()), list(past_runs("alice", "sim", count=2))
    runs = [
        replace(old[0], end_time=now, tag=str(new_tag())),
        replace(old[1], end_time=9, tag=str(new_tag())),
    ]
    add_runs(rig.store, runs)
    rig.feed.catch_up(0)
    assert rig.actions() == ["fit"]
    tag = find_tag(runs[0].tag)
    rig.recorder.add_claim(Claim(tag.decision_id, runs[0].job_id, "alice", tag))
    assert rig.actions() == ["fit"]


def test_a_tag_that_accounting_lost_is_recovered_from_its_claim(rig):
    decision = rig.decide("a" * 16)
    rig.recorder.add_claim(Claim(decision.decision_id, rig.run.job_id, "alice"))
    assert rig.actions() == ["fit"]
    add_runs(rig.store, [replace(rig.run, requested_memory_bytes=500 * MIB)])
    rig.feed.catch_up(0)
    assert rig.told[0].run.tag == str(tag_for(decision))


def test_only_decisions_that_no_job_claims_expire(rig):
    rig.decide("a" * 16), rig.decide("b" * 16)
    rig.recorder.add_claim(Claim("a" * 16, "7", "alice"))
    rig.recorder.add_claim(Claim("b" * 16, "8", "someone else"))
    rig.recorder.write(is_last=True)
    expire_unclaimed(rig.store, "", time.time())
    assert [len(decisions_of(rig.store, letter * 16)) for letter in "ab"] == [1, 0]
