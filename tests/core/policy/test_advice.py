"""Energy, idle CPUs and GPUs, likely failure and disk."""

from dataclasses import replace

import pytest

from jobfit.cli.fit import dry_run_lines
from jobfit.core.records.run import State
from jobfit.render.explanation import explanation_lines
from jobfit.render.submit_line import submit_line
from jobfit.replay.driver import learn_history
from jobfit.rpc.submission import to_message
from jobfit.settings import Settings
from jobfit.units import GIB, HOUR
from jobfit.v1.fit_pb2 import FitResponse
from tests.support.engine_story import Story, request, rules

KWH = 3_600_000


def shown(decision):
    dry_run = dry_run_lines(FitResponse(decision=to_message(decision)))
    return "\n".join(dry_run), "\n".join(explanation_lines("1", [decision], [], []))


def test_energy_is_that_of_its_like_in_its_partition():
    story = Story().teach(partition="old", energy_joules=3 * KWH).teach(partition="new", energy_joules=KWH)
    old, new, unmetered = (story.submit(request(partition=name)) for name in ("old", "new", "other"))
    assert (old.energy_joules, new.energy_joules, unmetered.energy_joules) == pytest.approx(
        (3 * KWH, KWH, None)
    )
    assert all("energy   about 3.0 kWh" in text for text in shown(old))
    assert all("energy" not in text for text in shown(unmetered))


def test_a_job_new_to_a_partition_draws_its_power_for_as_long_as_it_is_expected_to_run():
    story = Story().teach(asked=request(user="bo"), partition="new", energy_joules=KWH)
    story.teach(partition="old", elapsed_seconds=4 * HOUR)
    assert story.submit(request(partition="new")).energy_joules == pytest.approx(4 * KWH, rel=0.01)


def test_an_energy_of_zero_or_in_doubt_is_unknown():
    story = Story().teach(energy_joules=0).teach(energy_joules=1e30, doubted=frozenset({"energy_joules"}))
    assert story.submit().energy_joules is None


def test_energy_is_learned_from_a_history_with_no_times_or_users():
    story = Story()
    run = story.run(request(), None, user=None, start_time=None, end_time=None, elapsed_seconds=None)
    engine = learn_history([replace(run, energy_joules=KWH)], Settings())
    assert engine.preview(request(), story.now).energy_joules == KWH


def test_idle_cpus_are_advised_on_and_never_cut():
    decision = Story().teach(cpu_seconds=HOUR).submit()
    advice = "similar jobs used 1.0 of their 4 CPUs, so 1 may do"
    assert all(advice in text for text in shown(decision)) and "fewer CPUs may do" in submit_line(decision)
    assert decision.request.cpus == 4


@pytest.mark.parametrize(
    "story",
    [
        Story().teach(),
        Story().teach(2, cpu_seconds=HOUR),
        Story().teach(cpu_seconds=HOUR).teach(1).teach(3, cpu_seconds=HOUR),
        Story().teach(cpu_seconds=10, elapsed_seconds=30),
        Story().teach(cpu_seconds=None),
        Story().teach(cpu_seconds=HOUR, state=State.CANCELLED),
    ],
    ids=["busy", "too few runs", "one busy run", "start-up", "unmeasured", "cut short"],
)
def test_there_is_no_advice_without_evidence(story):
    assert not story.submit().advice


def test_cpus_of_several_nodes_are_not_judged():
    asked = request(nodes=2)
    assert not Story().teach(asked=asked, cpu_seconds=HOUR).submit(asked).advice


@pytest.mark.parametrize(
    "utilization, words",
    [(0.0, "it may need none"), (0.24, "1.0 of their 4 GPUs, so 1"), (0.6, None), (None, None)],
)
def test_idle_gpus(utilization, words):
    asked = request(gpus=4)
    advice = Story().teach(asked=asked, gpus=4, gpu_utilization=utilization).submit(asked).advice
    assert words in advice[0].text if words else not advice


def test_a_user_is_told_that_a_jobs_like_usually_fails_until_one_succeeds():
    story = Story(mode="advise").teach(3, state=State.FAILED)
    assert not story.submit().warnings
    decision = story.teach(7, state=State.FAILED).submit()
    assert rules(decision.warnings) == {"likely_to_fail"}
    assert "it may fail" in submit_line(decision)
    assert not story.submit(request(name="other")).warnings
    assert not story.teach(1).submit().warnings


def test_disk_is_only_advised_on():
    story = Story().teach(requested_disk_bytes=100 * GIB, peak_disk_bytes=GIB)
    decision = story.submit(request(disk_bytes=100 * GIB))
    assert GIB < decision.disk_grant_bytes < 10 * GIB
    assert decision.resize and decision.disk_resize_bytes is None
