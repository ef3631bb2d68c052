"""Where a cut is a hard limit, as on HTCondor: slow start, blame for failures, and the guards."""

from dataclasses import replace

import pytest

from jobfit.core import events
from jobfit.core.records.request import Trait
from jobfit.core.records.run import State
from jobfit.core.records.site import Site
from jobfit.core.tag import TagState
from jobfit.units import DAY, GIB, HOUR, MINUTE
from tests.support.engine_story import Story, request, rules

HARD = Site(cuts_hard=True)


def cuts_among(story, count, asked=None):
    return [decision for decision in (story.submit(asked) for _ in range(count)) if decision.resize]


def awaiting_rerun(story):
    return len(story.engine.state.outcomes.suspects)


def holds(story):
    return rules(story.engine.status().holds)


def test_a_family_starts_with_ten_cuts_and_earns_more():
    story = Story(HARD).teach(100)
    first = cuts_among(story, 30)
    assert len(first) == 10
    assert rules(story.submit().holds) == {"slow_start"}
    for decision in first:
        story.end(decision)
    assert len(cuts_among(story, 50)) == 30


def test_cuts_that_were_only_scored_prove_nothing():
    story = Story(HARD).teach()
    story.tell(events.PauseChanged, True)
    for _ in range(50):
        story.end(story.submit())
    story.tell(events.PauseChanged, False)
    assert len(cuts_among(story, 30)) == 10


def test_an_array_counts_as_the_tasks_that_could_run_at_once():
    story = Story(HARD).teach()
    large = story.submit(request(array_tasks=60))
    assert large.grant and large.resize is None
    throttled = story.submit(request(array_tasks=1000, array_throttle=8))
    assert throttled.resize
    assert len(cuts_among(story, 5)) == 2
    for task in range(25):
        story.end(large, job_id=f"1_{task}")
    assert story.refit(large, waiting_tasks=35).resize


def test_unclaimed_decisions_expire_and_free_their_cuts():
    story = Story(HARD).teach()
    for _ in range(20):
        story.submit(claimed=False)
    assert story.submit().resize is None
    story.wait(HOUR)
    assert story.engine.status().open_decisions == 1
    assert story.submit().resize


def test_a_job_may_end_before_it_is_claimed():
    story = Story(HARD).teach()
    decision = story.submit(claimed=False)
    story.end(decision)
    story.tell(events.Claimed, decision.decision_id, "1")
    status = story.engine.status()
    assert (status.cuts, status.open_decisions) == (1, 0)


def test_a_failure_restores_the_waiting_and_resets_slow_start():
    story = Story(HARD).teach(100)
    for _ in range(20):
        story.end(story.submit())
    failed, *waiting = cuts_among(story, 40)
    story.kill(failed)
    refitted = [story.refit(decision) for decision in waiting]
    assert len(refitted) == 39 and not any(decision.resize for decision in refitted)
    story.wait(5 * MINUTE)
    again = [decision for decision in map(story.refit, waiting) if decision.resize]
    assert len(again) == 10
    assert all(decision.memory_bytes >= 1.5 * failed.memory_bytes for decision in again)


@pytest.mark.parametrize("order", ["ERr", "REr", "RRErR", "r", "Er", "RrE"])
def test_one_failure_counts_once_in_whatever_order_it_is_told(order):
    story = Story(HARD).teach()
    cut = story.submit()
    steps = {
        "E": lambda: story.end(cut, cut.memory_bytes, state=State.REQUEUED, exit_signal=9),
        "R": lambda: story.tell(events.Rescued, cut.decision_id, cut.decision_id),
        "r": lambda: story.rerun(cut, 20 * GIB),
    }
    for step in order:
        steps[step]()
    status = story.engine.status()
    assert (status.cuts, status.cuts_too_far, awaiting_rerun(story), status.open_decisions) == (1, 1, 0, 0)


def test_a_first_attempt_whose_tag_was_overwritten_is_known_by_what_it_held():
    story = Story(HARD).teach()
    cut = story.submit()
    story.end(
        cut, GIB, TagState.RESCUED, state=State.REQUEUED, exit_code=1, requested_memory_bytes=cut.memory_bytes
    )
    assert awaiting_rerun(story) == 1


def test_a_rerun_that_never_comes_leaves_the_failure_ours():
    story = Story(HARD).teach(100)
    missed, cancelled, queued = cuts_among(story, 3)
    story.kill(queued)
    story.kill(cancelled)
    story.end(missed, state=State.FAILED)
    story.rerun(cancelled, None, state=State.CANCELLED, start_time=None, elapsed_seconds=0)
    assert awaiting_rerun(story) == 2
    story.wait(DAY)
    story.wait(DAY)
    story.tell(events.Tick)
    assert awaiting_rerun(story) == 1
    story.tell(events.Released, queued.decision_id)
    assert story.engine.status().cuts_too_far == 3


def test_a_job_that_starts_before_it_can_be_restored_still_counts_as_cut():
    story = Story(HARD).teach(100)
    cut = story.submit()
    story.tell(events.PauseChanged, True)
    assert story.refit(cut).resize is None
    story.tell(events.Started, cut.decision_id, cut.resize)
    story.tell(events.PauseChanged, False)
    assert len(cuts_among(story, 20)) == 9
    story.kill(cut)
    assert rules(story.submit().holds) == {"awaiting_rerun"}


def test_outgrowing_a_limit_that_nothing_enforces_spends_the_budget():
    story = Story(HARD).teach()
    story.end(story.submit(), 30 * GIB)
    assert story.engine.status().recent_risk == 1


def test_preemption_is_no_failure():
    story = Story(HARD).teach()
    cut = story.submit()
    story.end(cut, state=State.REQUEUED)
    story.end(cut, tag_state=TagState.UNDONE)
    status = story.engine.status()
    assert (status.cuts_too_far, awaiting_rerun(story), status.open_decisions) == (0, 0, 0)


def test_a_failure_is_not_ours_if_the_rerun_fails_too():
    story = Story(HARD).teach(100)
    for _ in range(20):
        story.end(story.submit())
    cut = story.submit()
    story.end(cut, GIB, state=State.REQUEUED, exit_code=1, elapsed_seconds=5)
    assert story.submit().resize is None
    story.rerun(cut, GIB, state=State.FAILED, elapsed_seconds=5)
    status = story.engine.status()
    assert (status.cuts_too_far, status.failed_anyway, status.recent_risk) == (0, 1, 0)
    assert len(cuts_among(story, 40)) == 40


def test_a_job_that_fails_without_touching_its_limit_gets_twice_the_room():
    story = Story(HARD).teach(100)
    cut = story.submit()
    story.end(cut, 2 * GIB, state=State.REQUEUED, exit_code=1)
    story.rerun(cut, 2 * GIB)
    assert story.engine.status().cuts_too_far == 1
    assert story.submit().memory_bytes >= 2 * cut.memory_bytes


def fail_all(story, asked, count):
    story.teach(100, asked=asked)
    cuts = cuts_among(story, count, asked)
    for cut in cuts:
        story.end(cut, GIB, state=State.REQUEUED, exit_code=1)
    return cuts


def test_a_family_over_its_rate_is_stopped_alone_and_recovers_in_time():
    story = Story(HARD)
    cuts = fail_all(story, request(), 6)
    assert holds(story) == {"family_over_budget"}
    for cut in cuts:
        story.rerun(cut, 2 * GIB)
    story.wait(HOUR)
    assert "family_over_budget" in rules(story.submit().holds)
    other = request(name="other")
    assert story.teach(100, asked=other).submit(other).resize
    story.wait(5 * DAY)
    assert not holds(story) and story.submit().resize


def test_a_guard_lifts_when_the_reruns_fail_too():
    story = Story(HARD)
    for cut in fail_all(story, request(), 6):
        story.rerun(cut, GIB, state=State.FAILED)
    assert not holds(story)


@pytest.mark.parametrize("field, rule", [("name", "user_over_budget"), ("user", "cluster_over_budget")])
def test_failures_across_families_stop_a_user_or_the_cluster_until_resumed(field, rule):
    story = Story(HARD)
    families = [request(**{field: "kind" + "x" * number}) for number in range(24 if field == "user" else 15)]
    for asked in families:
        story.teach(100, asked=asked)
    for cut in [story.submit(asked) for asked in families]:
        story.kill(cut)
    assert holds(story) == {rule}
    story.teach(100)
    assert rule in rules(story.submit().holds)
    story.tell(events.PauseChanged, False)
    assert not holds(story)


@pytest.mark.parametrize("cut_seconds, stops", [(3 * HOUR, True), (HOUR + 5 * MINUTE, False)])
def test_a_family_whose_cut_jobs_run_slower_is_stopped_and_tried_again(cut_seconds, stops):
    story = Story(HARD)
    for _ in range(20):
        story.end(story.submit(request(traits=frozenset({Trait.INTERACTIVE}))))
    for cut in cuts_among(story, 10):
        story.end(cut, elapsed_seconds=cut_seconds)
    assert ("family_slower" in holds(story)) == stops
    assert (story.submit().resize is None) == stops
    for _ in range(12):
        story.end(story.submit())
    assert not holds(story)


def test_cut_jobs_that_run_slower_across_families_stop_the_cluster():
    story = Story(HARD)
    families = [request(user=f"user{number}") for number in range(30)]
    for asked in families:
        for _ in range(12):
            story.end(story.submit(replace(asked, traits=frozenset({Trait.INTERACTIVE}))))
    for cut in [story.submit(asked) for asked in families * 4]:
        story.end(cut, elapsed_seconds=int(1.4 * HOUR))
    assert holds(story) == {"cluster_slower"}
    for asked in families:
        story.end(story.submit(asked))
    assert not holds(story)


@pytest.mark.parametrize("jump", [-400 * DAY, 400 * DAY])
def test_a_clock_jump_and_its_correction_wedge_nothing(jump):
    story = Story(HARD)
    for _ in range(2):
        story.wait(jump)
        jump = -jump
        story.teach(100, GIB)
        cut = story.submit()
        story.kill(cut)
        for _ in range(20):
            story.submit(claimed=False)
    story.wait(HOUR)
    story.rerun(cut, 10 * GIB)
    story.teach(100, 10 * GIB)
    assert not holds(story)
    assert 10 * GIB < story.submit().resize.unit_bytes < 20 * GIB


def test_runtimes_in_doubt_do_not_make_cut_jobs_look_slower():
    story = Story(HARD)
    for _ in range(20):
        story.end(story.submit(request(traits=frozenset({Trait.INTERACTIVE}))))
    for cut in cuts_among(story, 10):
        story.end(cut, elapsed_seconds=900 * DAY, doubted=frozenset({"elapsed_seconds"}))
    assert not holds(story) and story.submit().resize


def test_a_family_whose_reruns_would_cost_more_than_they_save_is_exempt():
    story = Story(HARD)
    for _ in range(6):
        story.teach(1, state=State.TIMEOUT, elapsed_seconds=7 * HOUR).teach(5)
    decision = story.submit()
    assert decision.grant and decision.resize is None
    assert rules(decision.exemptions) == {"usually_fails"}
