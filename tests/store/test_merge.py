from dataclasses import replace

import pytest

from jobfit.core.records.run import PeakKind, State
from jobfit.store.merge import is_same_run, merge
from tests.support.history_files import TEN_O_CLOCK, a_run

LIVE = a_run("60_1", raw_job_id="61", cluster="alpha", start_time=TEN_O_CLOCK + 5, name="a_long_name")


@pytest.mark.parametrize(
    ("change", "is_same"),
    [
        ({"cluster": "", "raw_job_id": "60_1"}, True),
        ({"job_id": "61"}, True),
        ({"submit_time": None}, True),
        ({"cluster": "", "user": "1001"}, True),
        ({"cluster": "beta"}, False),
        ({"cluster": "", "user": "bo"}, False),
        ({"submit_time": TEN_O_CLOCK + 1}, False),
        ({"submit_time": None, "start_time": TEN_O_CLOCK + 6}, False),
        ({"submit_time": None, "start_time": None, "end_time": None, "state": State.REQUEUED}, False),
    ],
)
def test_which_records_are_of_one_run(change, is_same):
    assert is_same_run(LIVE, replace(LIVE, **change)) == is_same_run(replace(LIVE, **change), LIVE) == is_same


FULL = replace(LIVE, peak_memory_bytes=5, peak_kind=PeakKind.MEASURED, elapsed_seconds=55)
POORER = {
    "fewer columns": {"cluster": "", "raw_job_id": "60_1", "peak_memory_bytes": None, "peak_kind": None},
    "raw id alone": {"job_id": "61", "state": None},
    "a name cut short": {"name": "a_long+"},
    "a uid for a name": {"user": "1001"},
    "a bound for a measure": {"peak_memory_bytes": 9, "peak_kind": PeakKind.UPPER_BOUND},
    "a doubted value": {"peak_memory_bytes": 1, "doubted": frozenset({"peak_memory_bytes"})},
    "still running": {"state": State.RUNNING, "end_time": None, "elapsed_seconds": 9, "cpu_seconds": 3.0},
    "still waiting": {"state": State.PENDING, "job_id": "60_[1-9]", "start_time": None, "end_time": None},
}


@pytest.mark.parametrize("poorer", POORER)
def test_a_poorer_record_changes_nothing_whichever_comes_first(poorer):
    other = replace(FULL, **POORER[poorer])
    assert merge(FULL, other) == merge(other, FULL) == FULL


def test_a_dump_that_lacks_the_early_steps_does_not_lower_the_peak():
    whole, late = replace(FULL, cpu_seconds=50.0), replace(FULL, cpu_seconds=9.0, peak_memory_bytes=1)
    assert merge(whole, late) == merge(late, whole) == whole
    assert merge(replace(whole, state=State.RUNNING), late).peak_memory_bytes == 5


def test_a_later_peak_of_the_same_steps_wins_as_jobstats_does():
    whole = replace(FULL, cpu_seconds=50.0)
    assert merge(whole, replace(whole, peak_memory_bytes=1)).peak_memory_bytes == 1


def test_a_correction_wins():
    requeued = replace(FULL, state=State.REQUEUED)
    assert merge(FULL, requeued) == requeued


def test_a_doubt_outlives_a_source_that_could_not_see_it():
    shared = replace(FULL, energy_joules=9.0, doubted=frozenset({"energy_joules"}))
    assert merge(shared, FULL) == merge(shared, replace(shared, doubted=frozenset())) == shared
