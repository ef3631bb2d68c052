"""GPU use and memory: the prediction, the advice, and steering to a smaller type."""

from dataclasses import replace

import pytest

from jobfit.core.engine.snapshot import dump_engine, load_engine
from jobfit.core.records.request import Trait
from jobfit.core.records.run import State
from jobfit.core.records.site import Destination, NodeKind, Partition, Site
from jobfit.rpc.submission import to_request
from jobfit.settings import Settings
from jobfit.units import GIB, HOUR
from jobfit.v1.fit_pb2 import FitRequest
from tests.support.engine_story import Story, request, rules

TYPES = {
    "a100": {"memory_gib": 80, "speed": 1},
    "t4": {"memory_gib": 16, "speed": 0.3, "steer": True},
    "eighth": {"memory_gib": 10, "speed": 0.125, "shards": 2, "steer": True},
}
NODE = NodeKind(32, 512 * GIB, frozenset(), 1, 1, (("gpu:a100", 2), ("gpu:t4", 1), ("shard", 16)))
OPEN = frozenset({Trait.ANY_GPU, Trait.ANY_SHARD})
ONE = request(gpus=1, traits=OPEN)


def story_of(use=0.05, gib=4, asked=ONE, count=12, node=NODE, partition=None, mode="enforce"):
    partitions, destinations = {"gpu": partition or Partition()}, {"gpu": Destination(nodes=(node,))}
    story = Story(Site(default_partition="gpu", partitions=partitions, destinations=destinations))
    story.engine.configure(Settings.model_validate({"policy": {"mode": mode}, "gpus": {"types": TYPES}}))
    return story.teach(count, asked=asked, **used(use, gib, asked.gpus))


def used(use=0.05, gib=4, gpus=1):
    return {"gpus": gpus, "gpu_utilization": use, "peak_gpu_memory_bytes": gib and gib * GIB}


def gres_of(decision):
    return decision.placement and decision.placement.gres


@pytest.mark.parametrize(
    ("use", "gib", "gres"),
    [
        (0.05, 4, "shard:2"),
        (0.05, 9, "gpu:t4:1"),
        (0.2, 4, "gpu:t4:1"),
        (0.05, 15, None),
        (0.5, 4, None),
        (None, 4, None),
        (0.05, None, None),
    ],
)
def test_a_job_goes_to_the_smallest_type_with_room_to_spare(use, gib, gres):
    decision = story_of(use, gib).submit(ONE)
    assert (decision.gpu_utilization, decision.gpu_memory_bytes) == (use, gib and gib * GIB)
    assert gres_of(decision) == gres
    advised = story_of(use, gib, mode="advise").submit(ONE)
    assert not advised.placement
    assert [each.text for each in advised.advice] == [f"--gres={gres} should do"] * bool(gres)


def test_peaks_that_scatter_get_a_wider_margin():
    story = story_of(gib=1, count=6).teach(6, asked=ONE, **used(gib=8))
    assert not story.submit(ONE).placement


@pytest.mark.parametrize(
    ("gpus", "use", "gib", "gpu_type", "advice"),
    [
        (4, 0.0, None, None, ["may need none"]),
        (4, 0.0, 300, None, []),
        (4, 0.2, 100, None, ["so 2 may do"]),
        (4, 0.05, 8, None, ["so 1 may do", "gpu:t4:1"]),
        (1, 0.2, 4, "a100", ["gpu:t4:1"]),
        (1, 0.9, 4, "t4", []),
    ],
)
def test_advice_leaves_room_for_its_gpu_memory(gpus, use, gib, gpu_type, advice):
    asked = request(gpus=gpus, gpu_type=gpu_type)
    decision = story_of(use, gib, asked).submit(asked)
    assert len(decision.advice) == len(advice) and not decision.placement
    assert all(words in reason.text for words, reason in zip(advice, decision.advice, strict=True))


@pytest.mark.parametrize(
    ("why", "story", "job"),
    [
        ("named a type", {}, {"gpu_type": "a100"}),
        ("plugin is too old", {}, {"traits": frozenset()}),
        ("a person works", {}, {"traits": OPEN | {Trait.NOTEBOOK}}),
        ("reservation", {}, {"traits": OPEN | {Trait.RESERVATION}}),
        ("the mode is observe", {}, {"traits": OPEN | {Trait.OPTED_OUT}}),
        ("only 9 runs", {"count": 9}, {}),
        ("not 100", {}, {"array_tasks": 100}),
        ("only 0 runs", {}, {"cpus": 8}),
        ("out of time", {"asked": replace(ONE, time_limit_seconds=HOUR)}, {"time_limit_seconds": HOUR}),
        ("no working node", {"node": replace(NODE, usable=0)}, {}),
        ("no working node", {"node": replace(NODE, memory_bytes=32 * GIB)}, {}),
        ("no working node", {"node": replace(NODE, gres=(("gpu:a100", 2), ("shard", 1)))}, {}),
    ],
)
def test_it_is_left_alone_and_told_why(why, story, job):
    decision = story_of(**story).submit(replace(ONE, **job))
    assert not decision.placement and any(why in reason.text for reason in decision.reasons)


def test_where_shards_would_not_do_it_gets_the_next_type():
    assert gres_of(story_of().submit(replace(ONE, traits=frozenset({Trait.ANY_GPU})))) == "gpu:t4:1"
    assert gres_of(story_of(partition=Partition(qos="gpu")).submit(ONE)) == "gpu:t4:1"


def test_a_failure_stops_steering_until_ten_runs_have_succeeded():
    story = story_of()
    story.end(story.submit(ONE), state=State.FAILED, **used(None, None, gpus=0))
    assert not story.submit(ONE).placement and not story.submit(ONE).advice
    assert not story.teach(9, asked=ONE, **used()).submit(ONE).placement
    assert story.teach(1, asked=ONE, **used()).submit(ONE).placement


def test_a_changed_script_is_not_steered_by_the_old_ones_runs():
    story, old = story_of(), replace(ONE, script_digest="old")
    story.end(story.submit(old), **used())
    assert story.submit(old).placement and not story.submit(replace(ONE, script_digest="new")).placement


def test_other_arguments_or_one_heavy_run_long_ago_rule_it_out():
    story, old = story_of(), replace(ONE, script_digest="old")
    story.end(story.submit(old), **used())
    assert not story.submit(replace(old, arguments_digest="large")).placement
    assert not story_of(gib=15, count=1).teach(60, asked=ONE, **used(gib=12)).submit(ONE).placement


def test_runs_on_a_slice_report_no_use_and_the_earlier_use_stands_also_after_a_restart():
    story = story_of().teach(40, asked=ONE, **used(None))
    loaded = load_engine(dump_engine(story.engine), Settings.model_validate({"gpus": {"types": TYPES}}))
    assert story.submit(ONE).placement and "would_steer" in rules(loaded.preview(ONE, story.now).reasons)


@pytest.mark.parametrize(
    ("tres", "script", "gpu_type", "traits"),
    [
        ("gres:gpu:1", "#SBATCH --gres=gpu:1\nsrun ./a", None, OPEN),
        ("gres/gpu", "srun --gres=gpu:1 ./a", None, {Trait.ANY_GPU}),
        ("gres/gpu:2", "", None, set()),
        ("gres/gpu:1,gres/nvme:1", "", None, set()),
        ("gres:gpu:3090:1", "", "3090", set()),
        ("gres/gpu:1g.10gb", "", "1g.10gb", set()),
    ],
)
def test_what_a_submission_leaves_open(tres, script, gpu_type, traits):
    message = FitRequest(
        tres_per_node=tres.encode(), script=script.encode(), takes_gres=True, takes_shards=True
    )
    asked = to_request(message, Site(), Settings().patterns)
    assert (asked.gpu_type, asked.traits & OPEN) == (gpu_type, traits)
