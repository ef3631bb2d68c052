"""What the daemon writes on a measured job, and how it reads one that was rebooked. On any Slurm."""

from dataclasses import astuple, replace

import pytest

from jobfit.agent.jobs import Booking
from jobfit.agent.slurm.controller import JobRecord
from jobfit.core.policy.refit import plan_taking_back
from jobfit.core.records.booking import booking_of
from jobfit.core.records.decision import Decision, Mode
from jobfit.core.records.queue import with_rebooking
from jobfit.core.records.request import Request, Trait
from jobfit.core.records.run import Run, State
from jobfit.core.records.site import Site
from jobfit.core.tag import TagState
from jobfit.daemon.worker.rebooker import Rebooker
from jobfit.daemon.worker.recorder import Recorder
from jobfit.render.explanation import describe_change
from jobfit.schedulers.slurm.edits import Edit, edits_for, refusal
from jobfit.store.audit import find_changes
from jobfit.store.database import Store
from jobfit.store.runs import RunFilter
from jobfit.units import MIB
from tests.daemon.test_refitter import queued
from tests.support.tagged_jobs import new_tag, per_cpu, per_node

KEPT = new_tag(per_cpu(1000), 1000, state=TagState.KEPT)
MEASURED = f"mine {KEPT} waited:9s peak:700:690:8000:1798700000:3600:3"
OFFERED = f"{MEASURED} rebook:100:800"


def running(field, **fields):
    """It has two nodes of eight CPUs."""
    job = queued(KEPT, "7_1", State.RUNNING, tag_field=field, cpus=16, nodes=2)
    return with_rebooking(replace(job, **fields))


class Rig:
    """The engine's answer is set by the test."""

    def __init__(self, store):
        self.store, self.asked, self.is_paused = store, [], False
        self.recorder = Recorder(store, "", [].append)
        self.rebooker = Rebooker(self.recorder, self.ask)

    def ask(self, questions):
        self.asked += questions
        return None if self.is_paused else list(map(self.decide, questions))

    def decide(self, measured):
        return Decision(
            decision_id=measured.decision_id,
            time=0,
            request=Request(user="alice", memory=KEPT.original),
            mode=Mode.ENFORCE,
            family="",
            running_job_id=measured.job_id,
            resize=None if Trait.OPTED_OUT in measured.new_traits else per_cpu(100),
        )

    def update(self, updates):
        self.edits += [edit for each in updates if not refusal(each, None) for edit in edits_for(each, None)]
        return [None] * len(updates)

    def look(self, job, max_offers=10):
        self.edits = []
        self.rebooker.look([job], self, max_offers)
        return self.edits


@pytest.fixture
def rig(tmp_path):
    with Store.open(str(tmp_path / "store.db"), create=True) as store:
        yield Rig(store)


def test_a_measurement_is_answered_once_and_only_by_a_note(rig):
    assert rig.look(running(MEASURED), max_offers=0) == []
    assert rig.look(running(MEASURED)) == [Edit(job_id="7_1", tag_field=OFFERED)]
    assert rig.look(running(MEASURED)) == rig.look(running(OFFERED)) == []


@pytest.mark.parametrize(
    "job",
    [
        running(MEASURED, nodes=3),
        running(MEASURED, state=State.SUSPENDED),
        running(MEASURED, memory=per_node(5000)),
        running(MEASURED, tag=replace(KEPT, state=TagState.UNDONE)),
        running(OFFERED, memory=per_node(800)),
    ],
    ids=["a node is silent", "suspended", "shrunk by its owner", "left alone", "rebooked"],
)
def test_a_job_is_not_asked_about(rig, job):
    assert (rig.look(job), rig.asked) == ([], [])


def test_a_pause_or_an_opt_out_withdraws_an_offer(rig):
    withdrawal = [Edit(job_id="7_1", tag_field=MEASURED)]
    rig.is_paused = True
    assert rig.look(running(OFFERED), max_offers=0) == withdrawal
    rig.is_paused = False
    rig.recorder.opted_out_users.add("alice")
    assert rig.look(running(OFFERED)) == withdrawal


def test_a_rebooking_is_audited_once_even_if_its_tag_was_never_written(rig):
    for _ in range(2):
        Rebooker(rig.recorder, rig.ask).look([running(OFFERED, memory=per_node(800))], rig, 0)
    rig.recorder.write(is_last=True)
    (change,) = find_changes(rig.store, RunFilter())
    assert (change.tag_before, change.tag_after) == (
        str(KEPT),
        str(replace(KEPT, held_unit_bytes=100 * MIB, state=TagState.CUT)),
    )
    assert describe_change(change).startswith("rebooked while it ran; memory 1000 MiB")


def test_a_requeued_job_gets_its_request_back_per_cpu():
    job = running(OFFERED, memory=per_node(800), state=State.PENDING)
    update = plan_taking_back(job, job.tag, (), Site(), Mode.ENFORCE).update
    (edit,) = edits_for(update, Site())
    assert (refusal(update, Site()), edit.memory, update.tag.state) == (None, per_cpu(1000), TagState.UNDONE)


def test_a_size_per_cpu_is_not_taken_for_the_offered_one_per_node():
    assert not running(OFFERED, memory=per_cpu(800)).is_rebooked


@pytest.mark.parametrize(
    ("changes", "booking"),
    [
        ({}, Booking(True, 1000, 100)),
        ({"memory_mib": 1000, "node_bytes": 8000 * MIB}, None),
        ({"memory_mib": 500, "node_bytes": 500 * MIB}, None),
        ({"start_time": 1798800000, "nodes": 1}, Booking(True, 1000, 50)),
    ],
    ids=["shrunk", "not yet shrunk", "shrunk by its owner", "run again on one node"],
)
def test_an_agent_knows_the_request_whichever_call_was_the_last(changes, booking):
    record = JobRecord(
        raw_id="8",
        address="7_1",
        state="RUNNING",
        memory_mib=800,
        node_bytes=800 * MIB,
        nodes=2,
        node_list="n[1-2]",
        cpus=16,
        start_time=1798700000,
        uid="1000",
        has_time_limit=True,
        may_requeue=True,
        logs={},
        tag_field=OFFERED,
    )
    assert replace(record, **changes).booking == booking


def test_only_the_time_after_a_rebooking_counts_as_won():
    run = Run(
        raw_job_id="7",
        job_id="7",
        tag=str(new_tag(per_node(4000), 1000)),
        requested_memory_bytes=4000 * MIB,
        elapsed_seconds=400,
        resized_seconds=300,
        peak_memory_bytes=1200 * MIB,
    )
    assert astuple(booking_of(run)) == tuple(mib * MIB for mib in (4000, 1000, 200, 1750, 150))
