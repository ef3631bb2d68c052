from jobfit.features.advise.steps import advise_step
from jobfit.settings import Settings
from jobfit.units import GIB
from tests.support.engine_story import Story, request


def test_a_step_that_keeps_its_size_is_told_why_and_not_where_it_is_steered():
    story = Story()
    story.engine.configure(
        Settings.model_validate({"profiles": {"steer": {"memory_heavy": {"partition": "big"}}}})
    )
    task = request(name="nf-ALIGN")
    story.teach(peak_bytes=60 * GIB, asked=task)
    assert story.engine.preview(task, story.now).reasons[-1].rule == "not_steered"
    runs = [story.run(task, 60 * GIB) for _ in range(5)]
    advice = advise_step("ALIGN", runs, story.engine, story.settings.sizing)
    assert (advice.attempts_bytes, advice.why_unchanged) == (
        (),
        "it asks for little more than similar jobs need",
    )
