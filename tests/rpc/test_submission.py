import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import TypeAdapter

from jobfit.core.records.request import Memory, MemoryKind, Request, Trait
from jobfit.core.records.site import Partition, Site
from jobfit.rpc.submission import placement_traits, to_request
from jobfit.settings.policy import PatternSettings
from jobfit.units import GIB, HOUR, MIB
from jobfit.v1.fit_pb2 import FitRequest

PER_CPU = Memory(MemoryKind.PER_CPU, 1000 * MIB)
SITE = Site(
    default_partition="main",
    partitions={
        "main": Partition(default_memory=PER_CPU, default_time_seconds=HOUR, max_time_seconds=9 * HOUR),
        "gpu": Partition(
            default_memory=Memory(MemoryKind.PER_NODE, GIB),
            defaults_to_memory_per_gpu=True,
            max_time_seconds=5 * HOUR,
        ),
    },
)


def request(**fields):
    return to_request(FitRequest(**{"user": b"alice", **fields}), SITE, PatternSettings())


def test_the_clusters_defaults_are_filled_in():
    job = request(cpus_per_task=4)
    assert (job.partition, job.memory, job.memory_bytes) == ("main", PER_CPU, 4000 * MIB)
    assert job.time_limit_seconds == HOUR
    assert request(partition=b"gpu").time_limit_seconds is None


def test_defaults_that_partitions_disagree_on_are_unknown():
    job = request(partition=b"main,gpu")
    assert (job.memory, job.time_limit_seconds) == (None, None)


def test_what_the_user_named_outranks_the_defaults():
    job = request(nodes=2, tasks_per_node=3, cpus_per_task=2, memory_per_node_mib=512, time_limit_minutes=5)
    assert (job.tasks, job.cpus, job.memory_bytes, job.time_limit_seconds) == (6, 12, GIB, 300)
    assert request(memory_per_node_mib=0).memory is None
    assert request(time_limit_minutes=0xFFFFFFFF).time_limit_seconds is None


@pytest.mark.parametrize(
    ("tres", "gpus"),
    [
        (b"gres:gpu:a100:2", 2),
        (b"gres/gpu:2", 2),
        (b"gres/gpu=3", 3),
        (b"gres:gpu", 1),
        (b"gres:gpu:3090:2", 2),
        (b"gres/gpu:3090=2", 2),
        (b"gres:gpu:2080ti", 1),
        (b"gres:ssd:5,gres:gpu:1g.5gb:4", 4),
        (b"gres:gpumem:4", 0),
    ],
)
def test_gpus(tres, gpus):
    assert request(tres_per_node=tres, nodes=2).gpus == 2 * gpus


def test_a_default_memory_per_gpu_is_noticed():
    assert Trait.MEMORY_PER_GPU in request(partition=b"gpu", tres_per_job=b"gres:gpu:1").traits
    assert not request(partition=b"gpu", tres_per_job=b"gres:gpu:1", memory_per_node_mib=9).traits


@pytest.mark.parametrize(
    "word", [{"comment": b"x jobfit=off"}, {"script": b"#!/bin/sh\n#JOBFIT off\n"}, {"user_choice": b"OFF"}]
)
def test_one_word_opts_out(word):
    assert request(**word).traits == {Trait.OPTED_OUT}


def test_a_word_that_means_nothing_hides_no_opt_out():
    assert request(comment=b"jobfit=retry", user_choice=b"off").traits == {Trait.OPTED_OUT}
    assert request(script=b"#jobfit retry\n#jobfit off\n").traits == {Trait.OPTED_OUT}
    assert request(user_choice=b"retry").traits == set()


def test_arrays_and_long_scripts():
    job = request(array=b"1-99:2%5", script=b"true", script_size_bytes=4_000_000)
    assert (job.array_tasks, job.array_throttle, job.traits) == (50, 5, set())


TEXT_FIELDS = [field.name for field in FitRequest.DESCRIPTOR.fields if field.type == field.TYPE_BYTES]


@given(
    st.dictionaries(
        st.sampled_from(TEXT_FIELDS), st.binary(max_size=40) | st.text("0-9,:%gpu=").map(str.encode)
    )
)
def test_any_bytes_give_a_request_that_can_be_stored(fields):
    job = request(**fields)
    text = f"{job.user}{job.name}{job.account}{job.partition}{job.comment}{job.modules}"
    assert b"\0" not in text.encode()
    assert job.cpus == 1


def test_a_job_may_spread_as_far_as_its_range_or_else_its_tasks():
    assert request(nodes=1, max_nodes=3, node_count_is_range=True).max_nodes == 3
    assert request(tasks=8).max_nodes == 8
    assert request(tasks=8, nodes=2).max_nodes is request().max_nodes is None


def test_a_trait_of_another_release_can_be_read_from_the_store():
    stored = '{"user": "alice", "traits": ["sizes_steps", "workflow"]}'
    assert TypeAdapter(Request).validate_json(stored).traits == {Trait.UNKNOWN, Trait.WORKFLOW}


def test_modules_loaded_at_submit_and_named_in_the_script_are_kept_apart():
    job = request(modules=b"gcc/12:cuda/11", script=b"#!/bin/sh\nmodule load gromacs\n")
    assert (job.modules, job.script_modules) == (("cuda/11", "gcc/12"), ("gromacs",))


@pytest.mark.parametrize(
    ("tres", "is_placed"), [(b"", False), (b"cpu=4", False), (b"cpu:4", False), (b"cpu=4,gres/gpu=1", True)]
)
def test_cpus_per_task_do_not_settle_where_a_job_runs(tres, is_placed):
    assert (Trait.OWN_PLACEMENT in placement_traits(FitRequest(tres_per_task=tres))) == is_placed
