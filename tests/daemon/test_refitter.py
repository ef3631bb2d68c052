import logging
from dataclasses import replace

import pytest

from jobfit.core.events import Tick
from jobfit.core.policy.refit import plan_pause, plan_refit, plan_taking_back
from jobfit.core.records.decision import Decision, Mode
from jobfit.core.records.queue import QueuedJob
from jobfit.core.records.request import Request, Trait
from jobfit.core.records.run import State
from jobfit.core.records.site import Partition, Site
from jobfit.core.tag import TagState, put_wait
from jobfit.daemon.messages import Backlog, OptedOut
from jobfit.daemon.worker import recorder
from jobfit.daemon.worker.refitter import QueueRefitter, QueueWatch, whose_turn
from jobfit.schedulers.interface import SchedulerError
from jobfit.settings.policy import PolicySettings
from jobfit.store.audit import find_changes
from jobfit.store.database import Store
from jobfit.store.runs import RunFilter
from tests.support.tagged_jobs import new_tag, per_node


def queued(tag, job_id="7", state=State.PENDING, **fields):
    job = QueuedJob(
        job_id=job_id,
        array_job_id=job_id.partition("_")[0] if "_" in job_id else None,
        tasks=1,
        user="alice",
        state=state,
        priority=1,
        memory=tag.held,
        time_min_minutes=tag.soft_limit_minutes,
        tag_field=str(tag),
        tag=tag,
    )
    return replace(job, **fields)


def told(watch, jobs, now=100, told_up_to=0):
    return [type(event).__name__ for event in watch.look(jobs, now, told_up_to).events]


def test_a_long_queue_is_claimed_over_several_looks_from_its_newest_job(monkeypatch):
    monkeypatch.setattr("jobfit.daemon.worker.refitter._MAX_CLAIMS_PER_LOOK", 2)
    tags = [replace(new_tag(), decision_id=f"{number:016x}") for number in (1, 2, 3)]
    jobs = [queued(tag, str(number), State.RUNNING) for number, tag in enumerate(tags, start=1)]
    watch = QueueWatch()
    assert [job.job_id for job, _ in watch.look(jobs, 100, 0).claimed] == ["2", "3"]
    assert told(watch, jobs) == ["Claimed", "Started"]


def test_each_step_of_a_job_is_told_once():
    watch, tag = QueueWatch(), new_tag()
    rescued = tag.restored(TagState.RESCUED)
    assert told(watch, [queued(tag)]) == ["Claimed"]
    assert told(watch, [queued(tag)]) == []
    assert told(watch, [queued(tag, state=State.RUNNING)]) == ["Started"]
    evicted = replace(tag, state=TagState.EVICTED)
    assert told(watch, [queued(evicted, state=State.RUNNING)]) == ["Evicted"]
    assert told(watch, [queued(rescued)]) == []
    assert told(watch, [queued(rescued, state=State.RUNNING)]) == []


def test_a_requeued_job_was_evicted():
    jobs = [queued(new_tag().restored(TagState.RESCUED))]
    assert told(QueueWatch(), jobs) == ["Claimed", "Evicted"]


def test_a_wait_for_memory_is_found_each_time_that_it_grows():
    watch, tag = QueueWatch(), new_tag()
    jobs = [queued(tag, state=State.RUNNING, tag_field=put_wait(str(tag), total)) for total in (5, 5, 40)]
    assert [len(watch.look([job], 100, 0).waited) for job in jobs] == [1, 0, 1]


def test_a_decision_is_released_only_once_accounting_has_passed_its_going():
    watch = QueueWatch(["from before a restart"])
    assert told(watch, [], now=100, told_up_to=99) == []
    assert told(watch, [], now=130, told_up_to=101) == ["Released"]
    assert told(watch, [], now=160, told_up_to=131) == []


def test_an_array_waits_until_its_last_task_runs():
    tag = new_tag()
    jobs = [queued(tag, "7_1", State.RUNNING), queued(tag, "7_[2-9]", tasks=8)]
    findings = QueueWatch().look(jobs, 100, 0)
    assert [(type(event).__name__, event.job_id) for event in findings.events] == [("Claimed", "7")]
    assert findings.waiting == {tag.decision_id: [(jobs[1], tag)]}


def left_with(job, opted_out=(), site=None):
    plan = plan_taking_back(job, job.tag, opted_out, site)
    return plan and (plan.update.tag.state, plan.update.tag.held)


def test_jobs_that_are_no_longer_ours_are_left():
    tag = new_tag()
    assert left_with(queued(tag), site=Site()) is None
    assert left_with(queued(tag, memory=per_node(900))) == (TagState.UNDONE, per_node(900))
    restored = (TagState.UNDONE, tag.original)
    assert left_with(queued(tag, traits=frozenset({Trait.OPTED_OUT}))) == restored
    assert left_with(queued(tag), opted_out={"alice"}) == restored


def test_a_job_with_a_deadline_keeps_its_booking_and_loses_its_soft_limit():
    job = queued(new_tag(minutes=20), traits=frozenset({Trait.DEADLINE}))
    assert plan_taking_back(job, job.tag, (), Site()).update.tag == replace(job.tag, soft_limit_minutes=0)


def test_an_evicted_job_that_waits_again_gets_its_request():
    tag = new_tag(state=TagState.EVICTED)
    ((job, _),) = QueueWatch().look([queued(tag)], 100, 0).waiting[tag.decision_id]
    assert left_with(job) == (TagState.RESCUED, tag.original)


def test_where_the_promise_cannot_be_kept_a_job_gets_its_request_and_may_be_booked_again():
    tag, site = new_tag(), Site(partitions={"a": Partition(), "b": Partition(agent_fault="n7")})
    assert left_with(queued(tag, partition="a"), site=site) is None
    assert left_with(queued(tag, partition="a,b"), site=site) == (TagState.KEPT, tag.original)
    assert left_with(queued(tag), site=Site(promise_faults=("VSizeFactor",))) == (TagState.KEPT, tag.original)


def test_a_refit_is_sent_only_for_a_real_change_to_the_job_that_was_decided():
    tag = new_tag(held_mib=500, minutes=20)

    def plan(mib, minutes, site=None, **job):
        decision = Decision(
            decision_id=tag.decision_id,
            time=0,
            request=Request(user="alice", partition="main", memory=tag.original),
            mode=Mode.ENFORCE,
            family="",
            resize=per_node(mib) if mib else None,
            soft_limit_seconds=minutes * 60,
        )
        return plan_refit(queued(tag, **job), tag, decision, site)

    assert plan(500, 24) is None
    assert plan(500, 0).update.tag.soft_limit_minutes == 0
    assert not plan(300, 20).is_safer
    assert plan(None, 20).is_safer
    assert plan(None, 20).update.tag.state is TagState.KEPT
    assert plan(300, 20, partition="main", cpus=1).action == "refit"
    limited = Site(partitions={"main": Partition()}, qos_limits={"small": {"MaxTRES mem": 2**30}})
    assert plan(300, 20, limited, partition="main", qos="large").update.tag.is_cut
    assert plan(300, 20, limited, partition="main", qos="small").update.tag.state is TagState.KEPT
    bare = Site(partitions={"main": Partition(agent_fault="n7")})
    assert plan(300, 20, bare, partition="main").update.tag.state is TagState.KEPT
    for change in ({"user": "bob"}, {"partition": "gpu"}, {"cpus": 2}, {"nodes": 2}):
        assert plan(300, 20, **change).update.tag == tag.restored(TagState.UNDONE)


def test_a_job_whose_decision_is_lost_is_restored_and_a_pause_takes_only_the_soft_limit():
    tag = new_tag(minutes=20)
    kept = tag.restored(TagState.KEPT)
    assert plan_refit(queued(tag), tag, None, None).update.tag == tag.restored(TagState.UNDONE)
    assert plan_refit(queued(kept), kept, None, None) is None
    assert plan_pause(queued(tag), tag).update.tag == replace(tag, soft_limit_minutes=0)
    assert plan_pause(queued(kept), kept) is None


def test_the_head_of_a_long_queue_is_always_asked_about_and_the_rest_in_turn():
    tag = new_tag()
    waiting = {str(rank): [(queued(tag, priority=-rank), tag)] for rank in range(1500)}
    first = whose_turn(waiting, {})
    second = whose_turn(waiting, dict.fromkeys(first, 1.0))
    assert first[:500] == second[:500] == [str(rank) for rank in range(500)]
    assert {*first, *second} == set(waiting)


class Rig:
    """A queue whose answer to an update is set by the test, as a real race cannot be."""

    def __init__(self, store):
        self.store, self.jobs, self.sent, self.asked, self.answer = store, [], [], [], None
        self.recorder = recorder.Recorder(store, "", self.sent.append)
        policy = PolicySettings(mode="enforce", qos_modes={"urgent": "off"})
        self.refitter = QueueRefitter((), lambda: policy, self.recorder, [].append, self.reconsider)

    def reconsider(self, jobs):
        self.asked += jobs
        return []

    def queue(self):
        return self.jobs

    def update(self, updates):
        self.updates = updates
        if isinstance(self.answer, Exception):
            raise self.answer
        return [self.answer] * len(updates)

    def look(self, *jobs, refits=0):
        self.jobs = list(jobs)
        self.refitter.look(self, None, 0, refits)

    def audited(self):
        self.recorder.write(is_last=True)
        return [each.detail for each in find_changes(self.store, RunFilter()) if each.action != "fit"]


@pytest.fixture
def rig(tmp_path):
    with Store.open(str(tmp_path / "store.db"), create=True) as store:
        yield Rig(store)


def test_a_job_that_is_moved_out_of_enforce_mode_gets_its_request_back(rig):
    tag = new_tag()
    rig.look(queued(tag, qos="normal"))
    rig.look(queued(tag, qos="urgent"))
    assert [update.tag for update in rig.updates] == [tag.restored(TagState.KEPT)]
    assert rig.audited() == ["it is in off mode"]


@pytest.mark.parametrize(("state", "lines"), [(State.RUNNING, 0), (State.PENDING, 1)])
def test_a_refusal_is_logged_unless_the_job_had_started(rig, caplog, state, lines):
    caplog.set_level(logging.INFO)
    tag, rig.answer = new_tag(), "Unspecified error"
    rig.look(queued(tag, qos="urgent"))
    rig.look(queued(tag, state=state))
    assert caplog.text.count("Unspecified error") == lines


def test_an_update_whose_call_failed_is_audited_if_it_was_made(rig):
    tag, rig.answer = new_tag(), SchedulerError("scontrol timed out")
    with pytest.raises(SchedulerError):
        rig.look(queued(tag, qos="urgent"))
    rig.look(queued(tag.restored(TagState.KEPT), qos="urgent"))
    assert rig.audited() == ["it is in off mode"]


def test_a_full_recorder_drops_nothing_and_stops_refits_until_it_has_written(rig, monkeypatch):
    monkeypatch.setattr(recorder, "CAPACITY", 3)
    rig.look(*(queued(new_tag(), str(job_id), qos="urgent") for job_id in range(5)))
    rig.recorder.add_entry(Tick(0, 0))
    rig.look(waiting := queued(new_tag()), refits=10)
    assert (rig.sent, rig.asked) == ([Backlog(is_full=True)], [])
    assert len(rig.audited()) == 5
    assert rig.sent[-1] == Backlog(is_full=False)
    rig.look(waiting, refits=10)
    assert len(rig.asked) == 1


def test_a_waiting_job_with_no_booking_is_decided_as_opted_out_once_its_user_has(rig):
    kept = new_tag().restored(TagState.KEPT)
    rig.look(queued(kept), refits=10)
    rig.recorder.add_choice(OptedOut("alice", True))
    rig.look(queued(kept), refits=10)
    rig.look(queued(kept, user="bob"), refits=10)
    assert [Trait.OPTED_OUT in asked.new_traits for asked in rig.asked] == [False, True, False]
