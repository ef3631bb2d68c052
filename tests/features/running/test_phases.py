import numpy as np
import polars as pl
import pytest

from jobfit.features.running.memory_trend import memory_warnings
from jobfit.features.running.phases import markov_model, timeline_of
from jobfit.features.running.phases_detectors import DETECTORS, changepoint, phase_of
from jobfit.features.running.phases_series import series_of
from jobfit.features.running.usage import usage_of_rows
from jobfit.units import GIB, HOUR
from tests.features.running.made_up import job


def timelines(*rows):
    return [timeline_of(series, changepoint) for series in series_of(usage_of_rows(pl.concat(rows)))]


@pytest.mark.parametrize("detector", DETECTORS)
def test_each_detector_finds_all_nine_phases_through_noise_and_outliers(detector):
    centres = [(cpu, memory) for cpu in (0.12, 0.5, 0.88) for memory in (0.12, 0.5, 0.88)]
    points = np.repeat(centres, 32, axis=0) + np.random.default_rng(0).normal(0, 0.03, (9 * 32, 2))
    points[13::32, 0] = (points[13::32, 0] + 0.4) % 1
    assert len(set(phase_of(points[:32]))) > 1
    # To the SVM, an outlier is an island that can outweigh its packet.
    least = 0.9 if detector == "svm" else 0.98
    assert np.mean(DETECTORS[detector](points) == np.repeat(np.arange(9), 32)) > least


@pytest.mark.parametrize("detector", DETECTORS)
@pytest.mark.parametrize("length", [1, 3, 4, 9])
def test_a_short_flat_series_has_one_phase(detector, length):
    assert DETECTORS[detector](np.tile([1.0, 0.0], (length, 1))).tolist() == [6] * length


def test_the_markov_model_of_a_job():
    stages = ((60, 4), (30, 0), (60, 4), (30, 2))
    (timeline,) = timelines(job("a", *stages, every=60, cpus=4, memory_bytes=GIB, memory_limit_bytes=2 * GIB))
    model = {phase.phase: phase for phase in markov_model([timeline])}
    high = model["cpu_high/memory_medium"]
    assert (high.visits, high.seconds, high.mean_cores, high.mean_memory_bytes) == (2, 2 * HOUR, 4, GIB)
    assert high.transitions == pytest.approx(
        {
            "cpu_high/memory_medium": 118 / 120,
            "cpu_low/memory_medium": 1 / 120,
            "cpu_medium/memory_medium": 1 / 120,
        }
    )


def test_a_groups_model_has_no_transition_between_jobs():
    model = markov_model(timelines(job("a", (90, 1)), job("b", (30, 0))))
    assert [(phase.phase, phase.share, phase.transitions, phase.mean_memory_bytes) for phase in model] == [
        ("cpu_high", 0.75, {"cpu_high": 1}, None),
        ("cpu_low", 0.25, {"cpu_low": 1}, None),
    ]


def test_stale_values_are_no_phases_but_a_pause_is():
    steady, paused = timelines(
        job("a", (309, 1), updates=5), job("b", (150, 1), (150, 0), (150, 1), updates=5)
    )
    assert steady.series.cores == pytest.approx(1)
    assert [(paused.name(phase), paused.seconds(steps) / 60) for phase, steps in paused.stretches()] == [
        ("cpu_high", 135),
        ("cpu_low", 150),
        ("cpu_high", 150),
    ]


@pytest.mark.parametrize(
    ("gib", "options", "hours"),
    [
        (lambda hours: 1 + hours, {}, [1]),
        (lambda hours: 1 + hours, {"time_limit_seconds": 6.5 * HOUR}, []),
        (lambda hours: 1 + hours, {"state": "completed"}, []),
        (lambda hours: 1 + hours / 2, {}, []),
        (lambda hours: min(7.5, 1.4 * hours), {}, []),
        (lambda hours: 7.5 if hours > 5.7 else 1, {}, []),
    ],
    ids=["leak", "time limit first", "ended", "far off", "levelled off", "one step"],
)
def test_memory_that_will_reach_its_limit(gib, options, hours):
    rows = job(
        "a", (360, 1), memory_bytes=lambda s: gib(s / HOUR) * GIB, memory_limit_bytes=8 * GIB, **options
    )
    found = memory_warnings(usage_of_rows(rows), 2 * HOUR)["seconds_to_limit"] / HOUR
    assert found.to_list() == pytest.approx(hours, rel=1e-3)
