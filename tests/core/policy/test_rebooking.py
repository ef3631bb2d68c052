"""The rule for rebooking a running job, as the engine applies it."""

import itertools

import pytest

from jobfit.core import events
from jobfit.core.engine.snapshot import dump_engine, load_engine
from jobfit.core.records.request import Memory, MemoryKind, Trait
from jobfit.core.records.run import State
from jobfit.core.records.site import Partition, Site
from jobfit.core.tag import TagState
from jobfit.settings import Settings
from jobfit.units import GIB, HOUR
from tests.support.engine_story import Story, request, rules

AGE = 4 * HOUR
_USERS = itertools.count()


def start(story, **changes):
    """A job of a new user, unless one is named."""
    return story.submit(request(**{"user": f"user{next(_USERS)}", "time_limit_seconds": None} | changes))


def measure(story, job, peak_gib=4, earlier_gib=None, age=AGE, job_id=None, **shown):
    held = job.resize or job.request.memory
    sizes = (
        held.node_bytes(job.request.cpus),
        age,
        int(peak_gib * GIB),
        int((earlier_gib or peak_gib) * GIB),
    )
    return story.tell(events.Measured, job.decision_id, job_id or job.decision_id, held, *sizes, **shown)[0]


def watch(story, factor=1.0, count=40, **end):
    for job in [start(story) for _ in range(count)]:
        measure(story, job)
        story.end(job, 4 * factor * GIB, **end)
    return story


@pytest.fixture
def story():
    return watch(Story())


@pytest.mark.parametrize("factor", [1, 1.5, 2])
def test_a_job_with_no_history_gets_its_peak_times_the_growth_of_others(factor):
    story = watch(Story(), factor)
    job = start(story)
    assert job.memory_bytes > 24 * GIB
    decision = measure(story, job, peak_gib=8)
    assert decision.resize.unit_bytes == pytest.approx(8 * GIB * factor * 1.05, rel=0.001)
    assert (decision.running_job_id, decision.risk) == (job.decision_id, pytest.approx(1 / 41))


def test_no_job_is_rebooked_below_the_latest_peaks_of_its_program(story):
    job = start(story)
    assert measure(story, job, peak_gib=1).resize.unit_bytes == pytest.approx(4 * GIB, rel=0.001)
    assert measure(story, start(story, name="other"), peak_gib=1).resize.unit_bytes < 2 * GIB


def test_only_runs_that_have_ended_teach():
    story = Story()
    jobs = [start(story) for _ in range(40)]
    assert all("growth_unknown" in rules(measure(story, job).reasons) for job in jobs)


@pytest.mark.parametrize("state", [State.PREEMPTED, State.REQUEUED, State.NODE_FAIL])
def test_a_run_that_was_cut_short_teaches_nothing(state):
    story = watch(Story(), state=state)
    assert "growth_unknown" in rules(measure(story, start(story)).reasons)


@pytest.mark.parametrize(
    ("measurement", "rule"),
    [
        ({"earlier_gib": 3}, "unsettled"),
        ({"age": 8 * AGE}, "growth_unknown"),
        ({"time_limit_seconds": AGE + 600}, "ends_soon"),
        ({"peak_gib": 58}, "may_grow"),
        ({"new_traits": frozenset({Trait.OPTED_OUT})}, "opted_out"),
        ({"new_traits": frozenset({Trait.EXCLUSIVE})}, "exclusive"),
    ],
)
def test_a_job_is_left_alone_by_a_named_rule(story, measurement, rule):
    decision = measure(story, start(story), **measurement)
    assert decision.resize is None
    assert rule in rules(decision.reasons + decision.exemptions)


def test_a_job_keeps_its_one_chance_where_little_is_to_gain():
    story = watch(Story(), factor=2)
    assert "may_grow" in rules(measure(story, start(story), peak_gib=25).reasons)


@pytest.mark.parametrize(
    "policy",
    [
        {"mode": "observe"},
        {"mode": "advise"},
        {"mode": "enforce", "enforce_share": 0},
        {"mode": "enforce", "qos_modes": {"low": "observe"}},
    ],
)
def test_outside_enforce_mode_it_is_only_decided(story, policy):
    job = start(story)
    story.engine.configure(Settings.model_validate({"policy": policy}))
    decision = measure(story, job, qos="low")
    assert decision.grant
    assert decision.resize is None


def test_every_pause_stops_it(story):
    job = start(story)

    def pauses():
        decision = measure(story, job)
        assert (decision.resize is None) == bool(decision.holds)
        return rules(decision.holds)

    story.tell(events.PauseChanged, True)
    assert pauses() == {"paused"}
    story.tell(events.PauseChanged, False)
    story.now += HOUR
    assert pauses() == {"accounting_stale"}
    story.wait(0)
    assert pauses() == set()
    dead = Partition(agent_fault="node n1: it has no agent")
    story.tell(events.SiteChanged, Site(partitions={"main": dead}, default_partition="main"))
    assert pauses() == {"no_agent"}


def test_memory_per_cpu_stays_per_cpu(story):
    job = start(story, memory=Memory(MemoryKind.PER_CPU, 16 * GIB))
    resize = measure(story, job, peak_gib=8).resize
    assert (resize.kind, resize.unit_bytes) == (MemoryKind.PER_CPU, pytest.approx(2.1 * GIB, rel=0.001))


def test_an_array_is_rebooked_a_few_tasks_at_a_time_however_often_it_is_asked(story):
    array = start(story, array_tasks=100)
    for _ in range(2):
        assert sum(bool(measure(story, array, job_id=f"1_{task}").resize) for task in range(100)) == 10
    story.end(array, 4 * GIB, job_id="1_0")
    assert sum(bool(measure(story, array, job_id=f"1_{task}").resize) for task in range(1, 100)) == 11
    story.tell(events.Released, array.decision_id)
    assert story.engine.state.policy.rebooked_runs == {}


def test_a_family_is_not_rebooked_below_what_it_has_shown(story):
    story.teach(2, 60 * GIB, request(user="late"))
    assert measure(story, start(story, user="late")).resize is None


def test_overdrafts_and_evictions_count_against_the_budgets(story):
    policy, (overdrawn, evicted) = story.engine.state.policy, (start(story), start(story, user="eve"))
    story.end(measure(story, overdrawn), 20 * GIB)
    assert (round(policy.risk.recent_mistakes), policy.evictions.recent_evictions) == (1, 0)
    story.end(measure(story, evicted), 20 * GIB, TagState.EVICTED, state=State.OUT_OF_MEMORY)
    assert (round(policy.risk.recent_mistakes), policy.evictions.recent_evictions) == (2, 1)
    assert "after_eviction" in rules(measure(story, start(story, user="eve")).reasons)


def test_a_spent_risk_budget_stops_it(story):
    for _ in range(65):
        story.engine.state.policy.risk.settle(True, 0.01)
    assert measure(story, start(story)).resize is None


def test_a_snapshot_keeps_what_was_learned_and_measured(story):
    job = start(story)
    decision = measure(story, job)
    state, story.engine = story.engine.state, load_engine(dump_engine(story.engine), story.settings)
    assert story.engine.state.open[job.decision_id].measured_runs == state.open[job.decision_id].measured_runs
    assert measure(story, job) == decision
