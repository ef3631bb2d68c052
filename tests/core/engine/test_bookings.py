"""Where a job may use all that it asked for: overdrafts, evictions, and the two budgets."""

import math
from dataclasses import replace
from string import ascii_lowercase

import pytest

from jobfit.core import events
from jobfit.core.engine.snapshot import dump_engine, load_engine
from jobfit.core.records.request import Memory, MemoryKind, Trait
from jobfit.core.records.run import State
from jobfit.core.records.site import Destination, NodeKind, Partition, Site
from jobfit.core.tag import TagState
from jobfit.units import DAY, GIB, HOUR, MINUTE
from tests.support.engine_story import ASKED, Story, request, rules

WORDS = [first + second for first in ascii_lowercase for second in ascii_lowercase]


def holds(story):
    return rules(story.engine.status().holds)


def scored(story):
    """Jobs, and those over their booking. The counts fade a little."""
    risk = story.engine.state.policy.risk
    return math.ceil(risk.recent_jobs), math.ceil(risk.recent_mistakes)


def is_booked_in_full(decision):
    return decision.grant is decision.resize is None and "after_eviction" in rules(decision.reasons)


def run_now(story, peak_bytes, asked=None):
    """A job is submitted, and ends an hour later."""
    decision = story.submit(asked)
    story.wait(HOUR)
    story.end(decision, peak_bytes)
    return decision


def test_a_job_is_held_back_only_where_a_node_that_it_could_get_has_no_agent():
    partitions = {"good": Partition(), "bad": Partition(agent_fault="node n7 has no agent")}
    story = Story(Site(partitions=partitions)).teach()
    booked, either = story.submit(request(partition="good")), story.submit(request(partition="good,bad"))
    assert booked.resize and either.grant and either.resize is None
    assert rules(either.holds) == {"no_agent"}
    story.tell(events.SiteChanged, Site(partitions={"good": partitions["bad"]}))
    assert story.refit(booked).resize is None


@pytest.mark.parametrize("asked", [ASKED, Memory(MemoryKind.PER_CPU, 16 * GIB)])
@pytest.mark.parametrize("small_gib, booked_gib", [(24, 24), (62, 64), (64, 3)])
def test_a_booking_keeps_a_job_off_nodes_that_are_too_small_for_its_request(asked, small_gib, booked_gib):
    kinds = tuple(NodeKind(32, gib * GIB, frozenset(), 1, 1) for gib in (small_gib, 512))
    site = Site(partitions={"": Partition()}, destinations={"": Destination(nodes=kinds)})
    decision = Story(site).teach(asked=request(memory=asked)).submit(request(memory=asked))
    assert decision.memory_bytes == pytest.approx(booked_gib * GIB, abs=GIB / 10)
    if small_gib < 64:
        assert decision.memory_bytes > small_gib * GIB and "small_nodes" in rules(decision.reasons)


@pytest.mark.parametrize("state", [State.FAILED, State.TIMEOUT, State.CANCELLED])
def test_a_booked_job_that_fails_is_not_our_failure(state):
    story = Story().teach(100)
    first = story.submit()
    for _ in range(30):
        story.end(story.submit(), state=state, exit_code=1)
    status, after = story.engine.status(), story.submit()
    assert (scored(story), status.recent_risk, status.recent_evictions) == ((30, 0), 0, 0)
    assert after.memory_bytes < 1.05 * first.memory_bytes and after.resize and not after.holds


@pytest.mark.parametrize("state", [State.COMPLETED, State.FAILED])
@pytest.mark.parametrize("factor", [1.01, 10])
def test_an_overdraft_spends_the_risk_budget_and_raises_the_next_booking(state, factor):
    story = Story().teach(100)
    booked = story.submit()
    peak_bytes = factor * booked.memory_bytes
    story.end(booked, peak_bytes, state=state)
    status = story.engine.status()
    assert (scored(story), status.recent_risk, status.recent_evictions) == ((1, 1), 1, 0)
    assert peak_bytes < story.submit().resize.unit_bytes


@pytest.mark.parametrize("mode", ["observe", "enforce"])
def test_a_family_with_a_history_has_a_whole_array_booked_at_once(mode):
    story = Story(mode=mode)
    for _ in range(10):
        story.end(story.submit())
    story.engine.configure(Story().settings)
    assert story.submit(request(array_tasks=5000)).resize
    assert all(story.submit().resize for _ in range(50))


def test_the_more_jobs_rest_on_one_guess_the_higher_they_are_booked():
    alone = guessing_story().submit()
    story = guessing_story()
    burst = [story.submit(request(name=f"new_{word}")).memory_bytes for word in WORDS[:150]]
    assert burst[0] == alone.memory_bytes < burst[-1] / 2
    assert guessing_story().submit(request(array_tasks=5000)).resize is None


def test_a_large_array_is_booked_low_once_some_of_it_has_ended():
    story = guessing_story()
    array = story.submit(request(array_tasks=500))
    for task in range(10):
        story.end(array, job_id=f"1_{task}")
    assert story.refit(array).memory_bytes < array.memory_bytes / 4


def guessing_story():
    """Its user's other jobs all stay small, so a new family is booked low on a guess."""
    story = Story()
    for word in WORDS[:60]:
        story.teach(3, asked=request(name=f"kind_{word}"))
    return story


def test_an_array_counts_as_the_tasks_that_could_run_at_once():
    throttled, small = request(array_tasks=1000, array_throttle=8), request(array_tasks=8)
    assert guessing_story().submit(throttled).resize == guessing_story().submit(small).resize is not None


def test_unclaimed_decisions_expire_and_no_longer_count_as_siblings():
    story = guessing_story()
    burst = [story.submit(claimed=False) for _ in range(150)]
    for _ in range(3):  # Only so many expire at once.
        story.wait(HOUR)
    assert story.engine.status().open_decisions == 0
    assert story.submit().memory_bytes == burst[0].memory_bytes < burst[-1].memory_bytes


def test_a_job_may_end_before_it_is_claimed():
    story = Story().teach()
    decision = story.submit(claimed=False)
    story.end(decision)
    story.tell(events.Claimed, decision.decision_id, "1")
    status = story.engine.status()
    assert (scored(story), status.open_decisions) == ((1, 0), 0)


@pytest.mark.parametrize("jump", [-400 * DAY, 400 * DAY])
def test_booking_goes_on_after_a_clock_jump_and_its_correction(jump):
    story = Story()
    for seconds in (jump, -jump):
        story.wait(seconds)
        story.teach(100, GIB)
        evicted = story.submit()
        story.evict(evicted)
        for _ in range(20):
            story.submit(claimed=False)
    story.wait(HOUR)
    story.rerun(evicted, 10 * GIB)
    story.teach(100, 10 * GIB)
    assert not holds(story)
    assert 10 * GIB < story.submit().resize.unit_bytes < 20 * GIB


def test_a_workflows_new_step_is_booked_with_room_to_spare():
    workflow = frozenset({Trait.WORKFLOW})
    story = Story().teach(asked=request(name="nf-TRIM_(s1)", traits=workflow))
    tasks = [story.submit(request(name=f"nf-ALIGN_(s{n})", traits=workflow)) for n in range(20)]
    assert all(task.memory_bytes > ASKED.unit_bytes / 4 for task in tasks)


@pytest.mark.parametrize("state", [State.REQUEUED, State.PREEMPTED, State.NODE_FAIL])
def test_a_job_that_slurm_requeues_keeps_its_booking(state):
    story = Story().teach()
    booked = story.submit()
    story.end(booked, state=state)
    assert story.refit(booked).resize
    story.tell(events.Released, booked.decision_id)
    assert story.engine.status().open_decisions == 0


@pytest.mark.parametrize("order", ["V", "E", "VVE", "EV", "Q", "VQ", "QV"])
def test_an_eviction_counts_once_however_it_is_told_and_the_next_try_is_booked_in_full(order):
    story = Story().teach(100)
    booked, waiting = story.submit(), story.submit(request(name="align_8"))
    first_attempt = {"state": State.REQUEUED, "requested_memory_bytes": booked.memory_bytes}
    steps = {
        "V": lambda: story.tell(events.Evicted, booked.decision_id, booked.decision_id),
        "E": lambda: story.evict(booked),
        "Q": lambda: story.end(booked, 10 * GIB, TagState.RESCUED, **first_attempt),
    }
    for step in order:
        steps[step]()
    story.engine = load_engine(dump_engine(story.engine), story.settings)
    status = story.engine.status()
    assert (scored(story), status.recent_evictions, status.holds) == ((1, 1), 1, ())
    assert is_booked_in_full(story.refit(waiting))
    assert is_booked_in_full(story.submit(request(memory=replace(ASKED, unit_bytes=100 * GIB))))
    assert story.teach(asked=request(name="other")).submit(request(name="other")).resize


def test_only_the_next_try_shows_the_true_peak():
    story = Story().teach(100)
    evicted, sibling = story.submit(), story.submit()
    story.evict(evicted, 10 * GIB)
    story.end(sibling, 12 * GIB)
    assert is_booked_in_full(run_now(story, 2 * GIB))
    assert is_booked_in_full(run_now(story, None))
    assert is_booked_in_full(run_now(story, 20 * GIB))
    assert story.submit().resize.unit_bytes > 20 * GIB


def test_a_siblings_peak_frees_the_family_but_not_the_evicted_job():
    story = Story().teach(100)
    story.evict(story.submit(), 10 * GIB)
    run_now(story, 12 * GIB, request(name="align_8"))
    assert story.submit(request(name="align_9")).resize
    assert is_booked_in_full(story.submit())


def test_a_requeued_job_shows_the_true_peak():
    story = Story().teach(100)
    booked = story.submit()
    story.tell(events.Evicted, booked.decision_id, booked.decision_id)
    story.rerun(booked, 20 * GIB)
    assert story.submit().resize.unit_bytes > 20 * GIB
    assert scored(story) == (1, 1)


@pytest.mark.parametrize("seconds", [8 * DAY, -400 * DAY])
def test_an_evicted_job_that_never_returns_is_forgotten_but_what_it_reached_is_not(seconds):
    story = Story().teach(100)
    story.evict(story.submit(), 10 * GIB)
    story.wait(seconds)
    after = story.submit()
    assert after.resize.unit_bytes > 10 * GIB and not after.warnings


def test_a_job_that_ends_just_before_its_eviction_was_not_evicted():
    story = Story().teach(100)
    story.end(story.submit(), 10 * GIB, TagState.EVICTED)
    assert story.engine.status().recent_evictions == 0 and story.submit().resize


def test_running_out_of_memory_books_the_next_try_in_full_but_is_no_eviction():
    story = Story().teach(100)
    for booked in [story.submit() for _ in range(10)]:
        story.end(booked, GIB, state=State.OUT_OF_MEMORY)
    after = story.submit()
    assert after.grant is None and rules(after.warnings) == {"may_run_out_of_memory"}
    assert (story.engine.status().recent_evictions, holds(story)) == (0, set())


def evict_strangers(story, count, seconds_apart=1):
    for _ in range(count):
        story.wait(seconds_apart)
        stranger = request(user=f"user{story.now}")
        story.evict(story.teach(asked=stranger).submit(stranger))


@pytest.mark.parametrize("lift", [lambda s: s.wait(DAY), lambda s: s.tell(events.PauseChanged, False)])
def test_a_burst_of_evictions_stops_booking_for_a_while(lift):
    story = Story().teach(100)
    evict_strangers(story, 3)
    assert not holds(story)
    evict_strangers(story, 1)
    assert holds(story) == rules(story.submit().holds) == {"evictions_over_budget"}
    lift(story)
    assert not holds(story) and story.submit().resize


def test_evictions_within_their_budget_change_nothing():
    story = Story(eviction_budget=0.05).teach(100)
    for _ in range(8):
        evict_strangers(story, 1)
        for _ in range(20):
            story.end(story.submit())
    assert story.engine.status().recent_evictions == pytest.approx(1 / 21, rel=0.01)
    assert not holds(story) and story.engine.state.policy.evictions.caution == 1


def test_a_steady_excess_of_evictions_raises_bookings():
    def booking(eviction_state):
        story = Story().teach(4)
        for number in range(12):
            stranger = request(user=f"user{number}")
            story.wait(3 * DAY)
            story.end(story.teach(asked=stranger).submit(stranger), 10 * GIB, **eviction_state)
        assert not holds(story)
        return story.submit().memory_bytes

    assert booking({"tag_state": TagState.EVICTED, "state": State.OUT_OF_MEMORY}) > booking({})


def test_observing_scores_would_be_bookings_and_so_steers_the_sizes():
    story, calm = Story(mode="observe").teach(12), Story(mode="observe").teach(12)
    for number in range(55):
        other = request(user=f"user{number}")
        story.teach(asked=other)
        story.end(story.submit(other), 60 * GIB)
    status, (jobs, over_booking) = story.engine.status(), scored(story)
    assert (status.recent_evictions, status.holds) == (None, ()) and jobs > 50 and over_booking > 10
    assert story.submit().memory_bytes > calm.submit().memory_bytes


def test_booking_stops_while_outcomes_do_not_arrive():
    story = Story(Site(time_min_is_soft=True, partitions={"": Partition()})).teach()
    story.now += 10 * MINUTE
    assert story.submit().soft_limit_seconds is None
    assert rules(story.submit().holds) == holds(story) == {"accounting_stale"}
    story.wait(1)
    decision = story.submit()
    assert decision.resize and decision.soft_limit_seconds


def test_a_new_way_of_measuring_stops_cuts_until_new_peaks_are_in():
    story = Story(Site(peak_method="rss")).teach(100)
    story.tell(events.SiteChanged, Site(peak_method="cgroup"))
    assert holds(story) == {"peak_method_changed"}
    story.teach(30)  # These started before the change.
    assert story.submit().grant is None and holds(story)
    story.wait(2 * HOUR)
    story.teach(30, 10 * GIB)
    assert not holds(story)
    assert 10 * GIB < story.submit().resize.unit_bytes < 16 * GIB
