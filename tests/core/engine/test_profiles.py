"""Classifying at submit: from a user's own jobs, from modules and from phases, into any set of profiles."""

import json
import random
from dataclasses import replace

import pytest

from jobfit.core import events
from jobfit.core.engine.snapshot import dump_engine, load_engine
from jobfit.core.engine.training import train
from jobfit.core.records.profile import Origin, Profile, ProfileSet, Rule
from jobfit.core.records.request import Trait
from jobfit.daemon.journal import decode, encode
from jobfit.errors import JobfitError
from jobfit.units import GIB, HOUR
from tests.support.engine_story import Story, request, rules

IDLE, BUSY = {"cpu_seconds": 1}, {}
BY_LENGTH = ProfileSet(
    origin=Origin.DEFINED,
    profiles=(Profile("quick", ""), Profile("long", "")),
    rules=(Rule(profile=0, conditions=("elapsed < 10min",)), Rule(profile=1, conditions=("elapsed < 2h",))),
)


def run_once(story, asked, fields=BUSY, raw_job_id="7"):
    decision = story.submit(asked)
    story.end(decision, raw_job_id=raw_job_id, **fields)
    return decision


def use_models(story):
    story.tell(events.Trained, train(replace(story.retrains[-1], memory=None, runtime=None)))


def test_confidence_grows_with_a_steady_history_and_is_low_for_a_mixed_one():
    assert Story().teach(1).submit().profile_confidence < 0.8 < Story().teach(30).submit().profile_confidence
    mixed = Story()
    for _ in range(15):
        mixed.teach(1).teach(1, **IDLE)
    assert mixed.submit().profile_confidence < 0.65


def test_confidence_falls_to_how_often_such_guesses_are_right():
    """Each family is steady for four runs and then changes, which its own history cannot show."""
    story, stated = Story(), []
    for number in range(60):
        asked = request(user=f"user{number}")
        story.teach(4, asked=asked)
        stated.append(run_once(story, asked, IDLE if number % 2 else BUSY).profile_confidence)
    assert stated[0] > 0.85 and 0.45 < stated[-1] < 0.65


def with_modules():
    story = Story()
    for user, program, fields in (
        ("ada", "gromacs/2023", BUSY),
        ("bo", "rsync/3", IDLE),
        ("cy", "lammps", BUSY),
    ):
        for _ in range(4):
            run_once(story, request(user=user, modules=("gcc/12", program)), fields)
    return story


@pytest.mark.parametrize("field", ["modules", "script_modules"])
def test_a_new_users_first_job_gets_the_profile_of_its_modules(field):
    story = with_modules()
    for modules, profile in ((("gcc/12", "gromacs/2025"), "cpu_bound"), (("gcc/12", "rsync"), "idle")):
        decision = story.submit(request(user="new", **{field: modules}))
        assert decision.profile == profile and "profile" in rules(decision.reasons)
        assert not decision.precedents
    assert story.submit(request(user="new")).profile is None
    assert story.submit(request(user="new", **{field: ("unheard-of/1",)})).profile is None


def test_a_known_users_new_program_gets_the_profile_of_its_modules():
    asked = request(user="ada", name="fetch", cpus=1, modules=("gcc/12", "rsync/3"))
    assert with_modules().submit(asked).profile == "idle"


def test_one_users_many_jobs_do_not_outvote_the_other_users_of_a_module():
    story = Story()
    for number in range(12):
        run_once(story, request(user=f"user{number}", modules=("tool/1",)))
    for _ in range(100):
        run_once(story, request(user="prolific", modules=("tool/1",)), IDLE)
    assert story.submit(request(user="new", modules=("tool/1",))).profile == "cpu_bound"


@pytest.mark.parametrize("is_late", [False, True])
def test_modules_loaded_inside_a_script_speak_for_another_users_run_of_it(is_late):
    story, script = with_modules(), request(user="dee", script_digest="abc")
    if is_late:
        run_once(story, script, IDLE)
    story.tell(events.ModulesLoaded, "dee", "7", ("gcc/12",))
    story.tell(events.ModulesLoaded, "dee", "7", ("wget/1",))
    if not is_late:
        run_once(story, script, IDLE)
    assert story.submit(replace(script, user="new")).profile == "idle"
    assert story.submit(request(user="new", modules=("wget/2",))).profile == "idle"
    assert story.submit(request(user="new", script_digest="other")).profile is None


def test_nobody_attaches_modules_to_another_users_run():
    story = with_modules()
    story.tell(events.ModulesLoaded, "eve", "7", ("rsync/3",))
    run_once(story, request(user="dee", script_digest="abc"))
    story.tell(events.ModulesLoaded, "eve", "7", ("rsync/3",))
    assert story.submit(request(user="new", script_digest="abc")).profile is None


def test_a_workflows_new_step_is_not_judged_by_its_other_steps():
    step = request(name="nf-ALIGN_(1)", traits=frozenset({Trait.WORKFLOW}))
    assert Story().teach(asked=step).submit(replace(step, name="nf-SORT_(1)")).profile is None


def test_adopting_changes_the_profile_and_nothing_of_memory_or_time():
    story, plain = Story().teach(), Story().teach()
    waiting, _ = story.submit(), plain.submit()
    story.tell(events.ProfilesAdopted, BY_LENGTH)
    for each in (story, plain):
        each.end(waiting)
        each.teach(5)
    decision = story.submit()
    assert decision.profile == "long" and decision.resize
    assert replace(decision, profile=None, profile_confidence=None) == replace(
        plain.submit(), profile=None, profile_confidence=None
    )
    assert story.teach(30, elapsed_seconds=5 * HOUR).submit().profile is None  # Like none of them.
    story.tell(events.ProfilesAdopted, None)
    assert story.teach(3).submit().profile == "cpu_bound"


def adopted_story():
    story, chance = Story(), random.Random(1)
    story.tell(events.ProfilesAdopted, BY_LENGTH)
    for _ in range(800):
        cpus = chance.choice([1, 2])
        asked = request(user=f"user{chance.randrange(150)}", cpus=cpus, modules=(f"tool{cpus}",))
        story.teach(1, GIB, asked, elapsed_seconds=60 if cpus == 1 else HOUR)
    return story


def test_the_event_the_journal_and_the_snapshot_all_carry_an_adopted_set():
    teacher, pupil = adopted_story(), Story()
    use_models(teacher)
    profiles = teacher.engine.state.predictor.profiler.model
    assert profiles.training.model
    adopted = events.ProfilesAdopted(pupil.now, pupil.now, BY_LENGTH, profiles.to_json())
    pupil.engine.handle(decode(encode(adopted)))
    pupil.tell(events.ModulesLoaded, "user1", "7", ("tool1",))
    asked = request(user="user1", cpus=1, script_digest="abc")
    waiting = pupil.submit(asked)
    assert waiting.profile == "quick"

    restarted = load_engine(dump_engine(pupil.engine), pupil.settings)
    unbroken, pupil.engine = pupil.engine, restarted
    for engine in (unbroken, restarted):
        pupil.engine = engine
        pupil.end(waiting, raw_job_id="7", elapsed_seconds=60)
    assert dump_engine(unbroken) == dump_engine(restarted)
    newcomer = replace(asked, user="new")
    assert unbroken.preview(newcomer, pupil.now) == restarted.preview(newcomer, pupil.now)
    assert restarted.preview(newcomer, pupil.now).profile == "quick"

    before = dump_engine(restarted)
    for wrong in (replace(adopted, state=adopted.state[:-9]), replace(adopted, profiles=None)):
        with pytest.raises(JobfitError, match="what was learned"):
            restarted.handle(wrong)
    assert dump_engine(restarted) == before


def test_a_model_for_other_profiles_is_refused():
    models = train(replace(adopted_story().retrains[-1], memory=None, runtime=None))
    story = Story().teach()
    story.tell(events.Trained, models)
    assert json.loads(models)["models"]["profile"] and story.engine.status().model_trained_time is None
    assert story.submit().profile == "cpu_bound"


def test_scripts_of_one_name_that_are_submitted_together_get_their_own_profiles():
    story = Story()
    for digest, fields in (("busy", BUSY), ("idle", IDLE)) * 10:
        run_once(story, request(script_digest=digest), fields)
    profiles = [story.submit(request(script_digest=digest)).profile for digest in ("new", "busy", "idle")]
    assert profiles[1:] == ["cpu_bound", "idle"]
