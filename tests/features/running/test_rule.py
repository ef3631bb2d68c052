import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.support.usage_traces import plant_hang
from jobfit.features.running.sample_files import read_samples
from jobfit.features.running.usage import usage_of_rows
from jobfit.units import GIB, HOUR, MIB
from tests.features.running.made_up import busy, findings, job

HANG = ((120, 1), (60, 0))
ELAPSED = pl.col("elapsed_seconds")


@pytest.mark.parametrize(("every", "updates"), [(10, 1), (180, 1), (180, 5), (60, 20)])
@pytest.mark.parametrize("siblings", [1, 25])
def test_a_hang_is_found_within_an_hour_at_any_cadence(every, updates, siblings):
    sampling = {"every": every, "updates": updates}
    rows = pl.concat([job("hung", *HANG, **sampling), busy(siblings, 190, **sampling)])
    assert set(usage_of_rows(rows).cadence_seconds) == {every * updates}
    assert findings(rows) == {"hung": "zombie"}


def test_values_that_move_once_an_hour_are_not_a_hang():
    assert findings(busy(30, 237, updates=20)) == {}


def test_values_that_never_moved_are_taken_to_be_twenty_minutes_stale():
    assert findings(job("a", (45, 0))) == {}
    assert findings(job("a", (54, 0))) == {"a": "zombie"}


def test_many_siblings_that_never_pause_shorten_the_wait():
    hung = job("hung", (120, 1), (15, 0))
    assert findings(hung, busy(5)) == {}
    assert findings(hung, busy(25)) == {"hung": "zombie"}


def test_a_job_may_pause_as_it_has_before():
    past = ((30, 1), (90, 0), (30, 1))
    assert findings(job("a", *past, (120, 0), group=None)) == {}
    assert findings(job("a", *past, (150, 0), group=None)) == {"a": "zombie"}


@pytest.mark.parametrize(("group", "expected"), [("g", {}), ("other", {"a": "zombie"})])
def test_a_job_may_pause_as_its_siblings_have(group, expected):
    assert findings(job("a", *HANG), job("b", (30, 1), (90, 0), (30, 1), group=group)) == expected


def test_a_sibling_that_completed_after_a_pause_vouches_for_it():
    done = job("done", *HANG, state="completed")
    assert findings(job("a", *HANG), done, busy(3)) == {}


def test_a_trickle_is_judged_against_the_jobs_own_best():
    rows = job("was_busy", (120, 1), (60, 0.005)), job("always_slow", (180, 0.005), group="slow")
    assert findings(*rows, busy(3)) == {"was_busy": "zombie"}


def test_a_job_that_has_just_woken_is_no_zombie():
    assert findings(job("a", (60, 1), (900, 0), (3, 0.2)), busy(3)) == {}


@pytest.mark.parametrize(
    "sign",
    [
        {"io_bytes": lambda seconds: seconds * 50_000},
        {"disk_bytes": lambda seconds: seconds * 50_000},
        {"swap_bytes": lambda seconds: GIB + seconds % 360 * MIB},
        {"gpus": 1, "gpu_utilization": 0.8},
    ],
    ids=lambda sign: list(sign)[-1],
)
def test_work_without_cpu_is_progress(sign):
    assert findings(job("a", *HANG, **sign), busy(3)) == {}


@pytest.mark.parametrize(
    ("columns", "finding"),
    [
        ({"gpus": 1}, "unseen_gpu"),
        ({"gpus": 1, "gpu_utilization": 0}, "zombie"),
        ({"nodes": 4}, "unseen_nodes"),
        ({"nodes": 4, "nodes_seen": 4}, "zombie"),
        ({"memory_bytes": lambda seconds: seconds * MIB}, "memory_grows"),
        ({"io_bytes": lambda seconds: seconds * 20}, "zombie"),
    ],
)
def test_what_cannot_be_seen_is_excused(columns, finding):
    assert findings(job("a", *HANG, **columns), busy(3)) == {"a": finding}


def test_a_job_that_never_worked_is_judged_by_its_siblings():
    assert findings(job("a", (180, 0)), busy(3)) == {"a": "zombie"}
    idle = [job(f"idle{number}", (180, 0.005)) for number in range(4)]
    assert findings(job("a", (180, 0)), *idle) == {"a": "idle_like_siblings"}


@pytest.mark.parametrize("count", [2, 30])
def test_a_stalled_sampler_makes_no_zombie(count):
    frozen = [job(str(number), (120, 1), (60 + 3 * (number % 5), 0)) for number in range(count)]
    assert set(findings(*frozen).values()) == {"stalled_sampler"}


@pytest.mark.parametrize("column", ["source", "group"])
def test_one_stalled_source_hides_no_hang_elsewhere(column):
    frozen = [job(str(number), *HANG, **{column: "stalled"}) for number in range(5)]
    found = findings(*frozen, job("hung", *HANG), busy(30))
    assert found == dict.fromkeys("01234", "stalled_sampler") | {"hung": "zombie"}


def test_a_gap_does_not_count_as_quiet():
    rows = job("a", (120, 1), (600, 0))
    assert findings(rows.filter((ELAPSED <= 2 * HOUR) | (ELAPSED > 11.8 * HOUR)), busy(3)) == {}


def test_time_suspended_does_not_count_as_quiet():
    def state(seconds):
        return "suspended" if 2 * HOUR < seconds < 5.8 * HOUR else "running"

    rows = job("a", (120, 1), (240, 0), state=state)
    assert findings(rows, busy(3)) == findings(rows.head(100), busy(3)) == {}


def test_a_job_with_no_recent_cpu_time_is_not_judged():
    def blanked(hours):
        return job("a", (120, 1), (120, 0)).with_columns(pl.when(hours * HOUR > ELAPSED).then("cpu_seconds"))

    assert findings(blanked(2.1), busy(3)) == {}
    assert findings(blanked(3.5), busy(3)) == {"a": "unsampled"}


@pytest.mark.parametrize("clock_resets", [True, False])
def test_a_restart_wipes_a_hang(clock_resets):
    def restarted(*stages):
        second = job("a", *stages).with_columns(ELAPSED + (0 if clock_resets else 8 * HOUR + 180))
        return pl.concat([job("a", (120, 1), (360, 0)), second])

    assert findings(restarted((60, 0.9)), busy(3)) == {}
    assert findings(restarted((30, 0.9), (600, 0)), busy(3)) == {"a": "zombie"}


def test_two_runs_shuffled_together_are_not_judged():
    rows = pl.concat([job("a", (120, 1), (360, 0)), job("a", (60, 0.5)).with_columns(ELAPSED + 7)])
    assert findings(rows.sample(fraction=1, shuffle=True, seed=1), busy(3)) == {"a": "conflicting_samples"}


def test_halves_of_a_series_in_the_wrong_order_are_no_restart():
    rows = job("a", *HANG)
    assert findings(rows[30:], rows[:30], busy(3)) == {"a": "zombie"}


def test_one_absurd_value_makes_no_other_job_a_zombie():
    absurd = job("absurd", (180, 1)).with_columns(pl.col("cpu_seconds") * 4e14)
    assert findings(absurd, job("slow", (180, 0.01)), job("hung", *HANG), busy(3)) == {"hung": "zombie"}


HEALTHY = pl.concat([busy(24, 150, updates=5), job("light", (150, 0.03), updates=5)])


@settings(max_examples=20)
@given(st.integers(0, 2**31), st.floats(0.02, 1), st.floats(0, 3), st.booleans(), st.integers(0, 150))
def test_gaps_repeats_and_disorder_never_make_a_zombie(seed, kept, repeated, shuffle, outage_minutes):
    is_outage = ELAPSED.is_between(8400 - 60 * outage_minutes, 8400)
    rows = HEALTHY.filter(np.random.default_rng(seed).random(HEALTHY.height) < kept, ~is_outage)
    rows = pl.concat([rows, rows.sample(fraction=repeated, with_replacement=True, seed=seed)])
    assert "zombie" not in findings(rows.sample(fraction=1, shuffle=shuffle, seed=seed)).values()


def test_working_in_parts_changes_nothing(monkeypatch):
    monkeypatch.setattr("jobfit.features.running.usage.SAMPLES_IN_A_PART", 100)
    assert findings(HEALTHY, job("hung", (45, 0), updates=5)) == {"hung": "zombie"}


def test_a_hang_is_still_found_among_repeats_and_disorder():
    rows = pl.concat([HEALTHY, job("hung", *HANG, updates=5)] * 2).sample(fraction=1, shuffle=True, seed=0)
    assert findings(rows) == {"hung": "zombie"}


@pytest.mark.slow
def test_hangs_planted_in_real_series_are_all_that_is_flagged(shared):
    rows = read_samples(shared("data/usage/surf.csv.gz"), pytest.fail)
    long = rows.filter(ELAPSED == 5 * HOUR)["job"].gather_every(200).to_list()
    planted = [plant_hang(rows.filter(job=name), 3 * HOUR, 4 * HOUR) for name in long]
    assert len(long) >= 3
    assert findings(rows.filter(~pl.col("job").is_in(long)), *planted) == dict.fromkeys(long, "zombie")
