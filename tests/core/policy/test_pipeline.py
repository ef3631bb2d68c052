from dataclasses import replace

import pytest

from jobfit.core import events
from jobfit.core.engine.engine import Engine
from jobfit.core.engine.snapshot import dump_engine
from jobfit.core.records.request import Memory, MemoryKind, Trait
from jobfit.core.records.run import State
from jobfit.core.records.site import Partition, Site
from jobfit.core.tag import Tag, TagState
from jobfit.settings import Settings
from jobfit.units import DAY, GIB, HOUR, MIB
from tests.support.engine_story import ASKED, Story, request, rules


def test_a_job_with_no_history_is_left_alone_and_told_so():
    decision = Story().teach().submit(request(user="newcomer", name="unheard-of"))
    assert (decision.grant, decision.resize, decision.profile, decision.estimate_seconds) == (None,) * 4
    assert rules(decision.reasons) == {"too_little_history"}
    assert decision.memory_bytes == ASKED.unit_bytes


@pytest.mark.parametrize(
    "known, new",
    [
        ({"name": "blast_1"}, {"name": "blast_2"}),
        ({"name": "secret", "script_modules": ("blast/2",)}, {"name": "mine"}),
    ],
)
def test_a_first_job_is_sized_by_other_users_jobs_of_its_program_and_told_nothing_of_them(known, new):
    def first_job(peak_gib):
        story = Story()
        for number in range(20):
            story.end(story.submit(request(user=f"other{number}", **known)), peak_gib * GIB)
            story.teach(3, 8 * GIB, request(user=f"other{number}", name="unrelated"))
        return story.submit(request(user="newcomer", **known | new))

    small, large = first_job(1), first_job(50)
    assert small.memory_bytes < 50 * GIB < large.memory_bytes
    assert small.reasons[0] == large.reasons[0] and not small.precedents
    assert not any(word in repr(small) for word in ("other0", "other19", "secret", "blast_1"))


def test_a_script_is_sized_by_its_runs_with_the_same_arguments():
    story = Story()
    for arguments, peak in (("small", GIB), ("large", 30 * GIB)) * 30:
        story.end(story.submit(request(script_digest="one", arguments_digest=arguments)), peak)
    small, large, unseen = (
        story.submit(request(script_digest="one", arguments_digest=each))
        for each in ("small", "large", "new")
    )
    assert small.memory_bytes < 8 * GIB < 30 * GIB < min(large.memory_bytes, unseen.memory_bytes)


def test_a_guess_is_booked_but_not_advised_as_a_request():
    story = Story().teach()
    guessed, known = story.submit(request(user="newcomer")), story.submit()
    assert guessed.resize and guessed.advised is None and known.advised == known.resize is not None


def test_a_new_time_limit_does_not_make_a_new_family():
    decision = Story().teach().submit(request(time_limit_seconds=7 * HOUR))
    assert "this family" in decision.reasons[0].text and decision.memory_bytes < 6 * GIB


def test_a_job_that_takes_much_of_a_node_is_booked_with_more_room():
    def booking(node_gib):
        site = Site(partitions={"": Partition(smallest_node_bytes=node_gib * GIB)})
        return Story(site).teach(1).submit().memory_bytes

    assert booking(1024) == booking(256) < booking(96)


def test_a_known_family_is_cut_with_its_reasons():
    decision = Story().teach().submit()
    assert decision.resize == decision.grant
    assert 2.08 * GIB < decision.resize.unit_bytes < 6 * GIB
    assert decision.resize.unit_bytes % MIB == 0
    assert 0 < decision.risk <= 0.05
    assert (decision.profile, decision.estimate_seconds) == ("cpu_bound", HOUR)
    assert rules(decision.reasons) == {"history", "fit"}
    assert max(earlier.peak_memory_bytes for earlier in decision.precedents) == int(2.08 * GIB)


@pytest.mark.parametrize(
    "changes",
    [
        {
            "script_digest": "abc",
            "modules": ("gcc/13",),
            "qos": "normal",
            "account": "other",
            "partition": "p",
        },
        {"memory": Memory(MemoryKind.PER_NODE, 60 * GIB), "time_limit_seconds": 2 * HOUR},
        {"time_limit_seconds": 2 * HOUR, "cpus": 1},
    ],
)
def test_a_live_job_finds_its_imported_like(changes):
    decision = Story().teach().submit(request(**changes))
    assert 2.08 * GIB < decision.resize.unit_bytes < decision.request.memory_bytes / 2
    assert decision.profile and decision.estimate_seconds


def test_scripts_of_one_name_are_sized_apart():
    story = Story()
    for digest, peak in (("small", GIB), ("large", 30 * GIB)) * 30:
        story.end(story.submit(request(script_digest=digest, traits=frozenset({Trait.INTERACTIVE}))), peak)
    assert story.submit(request(script_digest="small")).grant.unit_bytes < 8 * GIB
    assert story.submit(request(script_digest="large")).grant.unit_bytes > 30 * GIB


def test_a_finished_job_informs_the_very_next_decision():
    story = Story().teach()
    before = story.submit().memory_bytes
    story.teach(2, 20 * GIB)
    assert before < 20 * GIB < story.submit().memory_bytes


def test_old_history_that_arrives_late_displaces_nothing():
    story = Story().teach(100, 20 * GIB)
    story.teach(200, GIB, end_time=story.now - 400 * DAY)
    decision = story.submit()
    assert decision.memory_bytes > 20 * GIB
    assert all(earlier.end_time == story.now for earlier in decision.precedents)


def test_a_tagged_run_of_an_unknown_decision_counts_under_its_first_request():
    story = Story()
    tag = str(Tag("f" * 16, ASKED, 4 * GIB, 0, TagState.CUT))
    story.teach(tag=tag, requested_memory_bytes=4 * GIB)
    assert "this family" in story.submit().reasons[0].text


@pytest.mark.parametrize(
    "kind, unit_gib, least_gib", [(MemoryKind.PER_NODE, 64, 8), (MemoryKind.PER_CPU, 16, 2)]
)
def test_the_heaviest_node_sets_the_size_and_the_kind_stays(kind, unit_gib, least_gib):
    asked = request(nodes=4, cpus=16, memory=Memory(kind, unit_gib * GIB))
    story = Story().teach(30, 11 * GIB, asked, peak_node_memory_bytes=8 * GIB)
    resize = story.submit(asked).resize
    assert resize.kind is kind
    assert least_gib * GIB < resize.unit_bytes < 1.5 * least_gib * GIB


@pytest.mark.parametrize(
    "changes",
    [{"peak_memory_bytes": None}, {"doubted": frozenset({"peak_memory_bytes"})}, {"state": State.RUNNING}],
)
def test_an_unknown_peak_is_no_small_peak(changes):
    assert Story().teach(**changes).submit().grant is None


def test_a_job_that_fills_its_request_keeps_it():
    decision = Story().teach(30, 60 * GIB).submit()
    assert decision.grant is None
    assert "fills_request" in rules(decision.reasons)
    assert not decision.warnings


def test_no_cut_goes_below_the_least_size():
    asked = request(memory=Memory(MemoryKind.PER_NODE, GIB))
    assert Story(least_memory_mib=300).teach(50, MIB, asked).submit(asked).memory_bytes == 300 * MIB


@pytest.mark.parametrize("mode", ["observe", "advise"])
def test_only_enforce_changes_a_job(mode):
    decision = Story(Site(time_min_is_soft=True, partitions={"": Partition()}), mode).teach().submit()
    assert decision.grant and decision.enforceable
    assert (decision.resize, decision.soft_limit_seconds, decision.holds) == (None, None, ())


def test_the_control_group_is_decided_in_full_and_left_alone():
    story = Story().teach()
    story.engine.configure(Settings.model_validate({"policy": {"mode": "enforce", "enforce_share": 0}}))
    decision = story.submit()
    assert decision.control_group and decision.grant and decision.resize is None


def test_an_exempt_job_gets_advice_and_a_new_trait_restores_a_waiting_one():
    story = Story().teach()
    exempt = story.submit(request(traits=frozenset({Trait.INTERACTIVE})))
    assert exempt.grant and not exempt.enforceable and exempt.resize is None
    cut = story.submit(request(array_tasks=5))
    assert cut.resize
    assert story.refit(cut, new_traits=frozenset({Trait.OPTED_OUT})).resize is None
    assert story.refit(cut).resize is None


def test_a_waiting_job_is_cut_once_its_siblings_have_ended():
    story = Story()
    waiting = story.submit()
    assert waiting.resize is None
    assert story.teach().refit(waiting).resize
    assert story.tell(events.Waiting, "e" * 16) == []


def test_pause_stops_cuts_and_soft_limits():
    story = Story(Site(time_min_is_soft=True, partitions={"": Partition()})).teach()
    assert story.submit().soft_limit_seconds == HOUR
    story.tell(events.PauseChanged, True)
    paused = story.submit()
    assert (paused.resize, paused.soft_limit_seconds, rules(paused.holds)) == (None, None, {"paused"})
    story.tell(events.PauseChanged, False)
    assert story.submit().resize


def test_nothing_is_cut_before_the_site_is_known_but_a_dry_run_assumes_a_stock_one():
    story = Story()
    story.engine = Engine(story.settings)
    story.teach()
    before = dump_engine(story.engine)
    assert story.engine.preview(request(), story.now).resize
    assert dump_engine(story.engine) == before
    assert rules(story.submit().holds) == {"site_unknown"}


def test_jobs_that_ran_out_get_a_warning_and_more_memory_only_on_request():
    site = Site(partitions={"": Partition(smallest_node_bytes=80 * GIB)})
    for raise_memory, resize in ((False, None), (True, replace(ASKED, unit_bytes=80 * GIB))):
        story = Story(site, raise_memory=raise_memory).teach(3, 64 * GIB, state=State.OUT_OF_MEMORY)
        decision = story.submit()
        assert rules(decision.warnings) == {"may_run_out_of_memory"}
        assert decision.resize == resize
    assert not story.submit(request(memory=replace(ASKED, unit_bytes=78 * GIB))).warnings


def test_jobs_that_timed_out_get_a_warning_until_they_ask_for_longer():
    story = Story().teach(3, state=State.TIMEOUT, elapsed_seconds=8 * HOUR)
    assert rules(story.submit().warnings) == {"may_run_out_of_time"}
    assert not story.submit(request(time_limit_seconds=20 * HOUR)).warnings


@pytest.mark.parametrize("memory", [None, Memory(MemoryKind.PER_NODE, 0), Memory(MemoryKind.PER_CPU, 1)])
def test_odd_requests_are_left_alone(memory):
    story = Story().teach()
    odd = request(memory=memory, time_limit_seconds=None, name="\udcff%s\n" * 5000)
    story.teach(10, asked=odd)
    assert story.submit(odd).grant is None
