from dataclasses import astuple, replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jobfit.core.records.booking import booking_of
from jobfit.core.records.request import MemoryKind
from jobfit.core.records.run import Run, State
from jobfit.core.tag import TagState
from jobfit.formats.run_frame import frames_of
from jobfit.history.savings import best_savings
from jobfit.history.sizes import with_sizes
from jobfit.history.waste import within
from jobfit.units import GIB, MIB
from tests.support.wasteful_jobs import MONDAY, WEEK, week_of_jobs


def savings(runs):
    return best_savings(within(with_sizes(next(frames_of(runs))), None, None), 3)


def of(user, monday=MONDAY, **fields):
    return [replace(run, **fields) for run in week_of_jobs(monday) if run.user == user]


def test_the_largest_saving_comes_first_and_booked_memory_is_not_saved_twice():
    bo, ada, cy = savings(week_of_jobs(MONDAY))
    assert bo.lines == [
        "#SBATCH --mem=8G",
        "#SBATCH --ntasks=1",
        "#SBATCH --cpus-per-task=1",
        "#SBATCH --gres=gpu:1",
    ]
    assert bo.saves == "750 core-hours and 150 GPU-hours in 5 jobs"
    assert (ada.lines, ada.saves) == (
        ["#SBATCH --mem=5G", "#SBATCH --time=20:00:00"],
        "2,950 GiB-hours in 5 jobs",
    )
    assert cy.saves == "350 GiB-hours in 5 jobs"


@pytest.mark.parametrize(
    "runs, line",
    [
        (of("ada", memory_kind=MemoryKind.PER_CPU), "#SBATCH --mem-per-cpu=2560M"),
        (of("bo", memory_kind=MemoryKind.PER_CPU), "#SBATCH --mem-per-cpu=8G"),
        (of("ada", nodes=2, peak_node_memory_bytes=3 * GIB), "#SBATCH --mem=4G"),
        (of("ada", raw_job_id="schedd#1.0"), "request_memory = 5120M"),
        ([replace(run, name=f"align_{at}7") for at, run in enumerate(of("ada"))], "#SBATCH --mem=5G"),
    ],
)
def test_memory_is_advised_in_the_form_of_the_request(runs, line):
    assert savings(runs)[0].lines[0] == line


@pytest.mark.parametrize(
    "runs",
    [
        of("ada")[:2],
        of("ada", state=State.FAILED),
        of("ada", peak_memory_bytes=None),
        of("ada", doubted=frozenset({"peak_memory_bytes"})),
        [*of("ada")[:4], of("ada", state=State.OUT_OF_MEMORY)[4]],
        [*of("ada")[:4], of("ada", peak_memory_bytes=60 * GIB)[4]],
        [*of("ada"), of("ada", MONDAY + WEEK, requested_memory_bytes=5 * GIB)[0]],
        of("bo", nodes=2, gpus=None, peak_node_memory_bytes=4 * GIB),
    ],
    ids=["few", "failed", "no peak", "doubted", "ran short", "one large", "changed already", "two nodes"],
)
def test_nothing_is_advised_that_is_unsafe_or_done(runs):
    assert savings(runs) == []


_MIB = st.integers(1, 5000)
_SIZE = st.none() | _MIB.map(lambda mib: mib * MIB)
_RUNS = st.builds(
    Run,
    raw_job_id=st.just("1"),
    job_id=st.just("1"),
    tag=st.builds(
        f"jobfit1:{'a' * 16}:{{}}{{}}:{{}}:t0:{{}}".format,
        st.sampled_from("ncx"),
        _MIB,
        _MIB,
        st.sampled_from(TagState),
    ),
    nodes=st.none() | st.integers(1, 3),
    cpus=st.none() | st.integers(1, 8),
    elapsed_seconds=st.none() | st.integers(0, 100),
    resized_seconds=st.none() | st.integers(0, 120),
    requested_memory_bytes=_SIZE,
    provisioned_memory_bytes=_SIZE,
    peak_memory_bytes=_SIZE,
    peak_node_memory_bytes=_SIZE,
    doubted=st.frozensets(st.sampled_from(["peak_memory_bytes", "peak_node_memory_bytes"])),
)


@given(st.lists(_RUNS, min_size=1, max_size=8))
def test_bookings_in_bulk_are_those_of_single_runs(runs):
    for run, row in zip(runs, with_sizes(next(frames_of(runs))).sort("row").to_dicts(), strict=True):
        booking = booking_of(run)
        assert row["is_booked"] == bool(booking)
        if booking:
            names = ("asked_bytes", "last_bytes", "overdraft_bytes", "booked_bytes", "mean_overdraft_bytes")
            assert tuple(row[name] for name in names) == pytest.approx(astuple(booking), abs=1)
