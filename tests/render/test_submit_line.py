from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jobfit.cli.fit import dry_run_lines
from jobfit.core.records.decision import Decision, Mode, Placement, Reason
from jobfit.core.records.request import Memory, MemoryKind, Trait
from jobfit.render.submit_line import submit_line
from jobfit.rpc.submission import to_message
from jobfit.units import GIB, HOUR, MIB
from jobfit.v1.fit_pb2 import FitResponse
from tests.support.engine_story import Story, request

SHORT_OF_TIME = Reason("may_run_out_of_time", "it may run out of time: its latest runs needed more than 8 h")
IDLE = Reason("idle_cpus", "similar jobs used 1 of their 16 CPUs, so 1 may do, with the same memory in all")


def per_node(gib):
    return Memory(MemoryKind.PER_NODE, int(gib * GIB))


def decided(asked_gib=32, **fields):
    asked = request(memory=per_node(asked_gib))
    plain = Decision(decision_id="", time=0, request=asked, mode=Mode.ENFORCE, family="", is_booking=True)
    return replace(plain, **fields)


def booked(**fields):
    return decided(grant=per_node(8.5), resize=per_node(8.5), **fields)


FORECAST = {"profile": "cpu_bound", "estimate_seconds": 5 * HOUR}


@pytest.mark.parametrize(
    "decision, line",
    [
        (booked(), "booked 8.5 GiB; the job may still use all its 32 GiB"),
        (
            booked(**FORECAST),
            "booked 8.5 GiB; the job may still use all its 32 GiB; cpu_bound job, about 5 h",
        ),
        (
            booked(warnings=(SHORT_OF_TIME,), **FORECAST),
            "booked 8.5 GiB; the job may still use all its 32 GiB; it may run out of time",
        ),
        (
            booked(warnings=(SHORT_OF_TIME,), advice=(IDLE,)),
            "booked 8.5 GiB, may use 32 GiB; it may run out of time; fewer CPUs may do",
        ),
        (decided(grant=per_node(48), resize=per_node(48)), "memory raised from 32 GiB to 48 GiB"),
        (decided(grant=per_node(8), mode=Mode.ADVISE), "--mem=8G should do, in place of 32 GiB"),
        (decided(warnings=(SHORT_OF_TIME,)), SHORT_OF_TIME.text),
        (decided(placement=Placement(partition="big")), "steered to partition big"),
    ],
)
def test_the_line(decision, line):
    assert submit_line(decision) == f"jobfit: {line}"


@pytest.mark.parametrize(
    "decision",
    [
        decided(**FORECAST),
        decided(grant=per_node(28), **FORECAST),
        decided(0.25, grant=per_node(0.125)),
        booked(mode=Mode.OBSERVE),
        decided(grant=per_node(8), control_group=True),
        booked(request=request(traits=frozenset({Trait.WORKFLOW}))),
    ],
    ids=["no change", "a small share", "a small size", "observe", "control group", "workflow"],
)
def test_it_is_left_out_with_nothing_to_say(decision):
    assert submit_line(decision) == ""


NAMES = st.none() | st.text(max_size=120)
SIZES = st.integers(1, 2**40).map(lambda mib: mib * MIB)
REASONS = st.lists(st.builds(Reason, st.sampled_from(["idle_cpus", "other"]), st.text(max_size=150))).map(
    tuple
)


@given(
    st.sampled_from(MemoryKind),
    SIZES,
    SIZES,
    st.booleans(),
    st.fixed_dictionaries(
        {
            "profile": NAMES,
            "profile_confidence": st.none() | st.floats(0, 1),
            "estimate_seconds": st.none() | st.integers(0, 2**32),
            "placement": st.none() | st.builds(Placement, partition=NAMES, prefer=NAMES),
            "warnings": REASONS,
            "advice": REASONS,
        }
    ),
)
def test_it_fits_in_100_characters_and_never_hides_a_resize(kind, asked_bytes, size_bytes, resized, fields):
    size = Memory(kind, size_bytes)
    asked = request(memory=Memory(kind, asked_bytes))
    line = submit_line(decided(request=asked, grant=size, resize=size if resized else None, **fields))
    assert len(f"sbatch: {line}") <= 100
    assert not resized or line.startswith(("jobfit: booked", "jobfit: memory"))


def dry_run(decision):
    return "\n".join(dry_run_lines(FitResponse(decision=to_message(decision))))


def test_a_booking_is_said_to_leave_the_request():
    booking = Story().teach().submit()
    assert "may still use all its 64 GiB" in submit_line(booking)
    assert "could still use all" in dry_run(booking)


def test_a_dry_run_says_why_where_the_line_is_empty():
    decision = Story().submit()
    assert submit_line(decision) == ""
    assert "it would keep its request for now" in dry_run(decision)
    assert "[too_little_history]" in dry_run(decision)
