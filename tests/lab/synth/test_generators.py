from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from jobfit.core.records.run import State
from jobfit.formats.local_time import WEEK
from jobfit.lab.synth import workload
from jobfit.lab.synth.comparison import compare, week_shares
from jobfit.lab.synth.gan import GanGenerator, Modes
from jobfit.lab.synth.table import Calendar, job_table
from jobfit.lab.synth.workload import BurstGenerator, parts, plan_workload
from jobfit.units import DAY, HOUR
from tests.support.made_up_site import OSLO, frame_of, site_runs


@pytest.fixture(scope="module")
def runs():
    return site_runs(56)


@pytest.fixture(scope="module")
def real(runs):
    return job_table([frame_of(runs)])


def generate(real, count, load=1, seed=0, kind=BurstGenerator):
    calendar = Calendar.of(real, OSLO)
    return pl.concat(parts(kind(real, calendar), plan_workload(real.height, calendar, count, load), seed))


def compared(real, synthetic):
    return compare(real, synthetic, Calendar.of(real, OSLO))


def ratio(pair):
    return pair.synthetic / pair.real


def assert_valid(jobs, count):
    assert jobs.height == count
    assert jobs["submit_time"].is_sorted()
    assert jobs["cpus"].is_between(1, 2048).all()
    assert (jobs["wait_seconds"] >= 0).all()
    assert jobs.select(pl.col("elapsed_seconds").is_between(0, "time_limit_seconds").all()).item()
    assert jobs["cpu_share"].is_between(0, 1).all()


@pytest.mark.parametrize("count", [1500, 10_000])
def test_tails_totals_rhythms_and_bursts_are_kept(real, count):
    synthetic = generate(real, count)
    assert_valid(synthetic, count)
    found = compared(real, synthetic)
    for name in ("cpus", "elapsed_seconds"):
        assert ratio(found.distributions[name].p99) == pytest.approx(1, abs=0.2)
    assert synthetic["cpus"].max() == 2048
    assert ratio(found.core_hours_a_job) == pytest.approx(1, abs=0.1)
    assert found.daily_rhythm_correlation > 0.9
    assert ratio(found.within_a_minute_share) == pytest.approx(1, abs=0.1)
    assert found.nearest_real_job.identical_share.synthetic < 0.1


@pytest.mark.parametrize("load", [0.5, 2])
def test_load_sets_the_rate_and_not_the_rhythm(real, load):
    synthetic = generate(real, real.height, load)
    times = synthetic["submit_time"]
    assert (times.max() - times.min()) / DAY == pytest.approx(56 / load, rel=0.05)
    assert np.corrcoef(week_shares(real, OSLO), week_shares(synthetic, OSLO))[0, 1] > 0.9


def test_the_users_of_one_week_are_dealt_to_different_weeks(real):
    week = (pl.col("submit_time") - real["submit_time"][0]) // WEEK
    marked = generate(real.with_columns(gpus=week), real.height)
    sources = marked.group_by(week).agg(pl.col("gpus").n_unique())["gpus"]
    assert sources.median() >= 4


def test_a_long_workload_is_made_in_parts_that_follow_on(real, monkeypatch):
    monkeypatch.setattr(workload, "_JOBS_IN_A_PART", 1)
    synthetic = generate(real, 3 * real.height + 7, load=1.3)
    assert_valid(synthetic, 3 * real.height + 7)
    assert np.corrcoef(week_shares(real, OSLO), week_shares(synthetic, OSLO))[0, 1] > 0.9


def test_a_job_that_stands_out_is_blurred_and_a_steady_kind_stays_steady(runs):
    odd = replace(
        runs[0], name="odd", time_limit_seconds=23 * HOUR + 60, elapsed_seconds=54_321, cpu_seconds=1.0
    )
    real = job_table([frame_of([odd, *runs[1:]])])
    synthetic = generate(real, 5 * real.height)
    copies = synthetic.filter(name="odd")
    assert set(copies["time_limit_seconds"]) == {24 * HOUR}
    assert len(set(copies["elapsed_seconds"]) - {54_321}) == 5
    peaks = synthetic.filter(name="blast_#")["peak_memory_bytes"]
    assert peaks.std() / peaks.mean() < 0.02


def test_overruns_are_made_valid_and_unfinished_jobs_left_out(runs):
    late = replace(runs[0], name="late", elapsed_seconds=24 * HOUR + 20, state=State.TIMEOUT)
    far = replace(runs[1], name="far", elapsed_seconds=50 * HOUR)
    real = job_table([frame_of([late, far, replace(runs[2], name="open", state=State.RUNNING), *runs[3:]])])
    synthetic = generate(real, real.height)
    assert_valid(synthetic, len(runs) - 1)
    assert synthetic.filter(name="late").select("elapsed_seconds", "state").row(0) == (24 * HOUR, "timeout")
    assert synthetic.filter(name="far")["elapsed_seconds"].item() > 48 * HOUR


def test_the_comparison_exposes_a_copy_and_a_poor_imitation(real):
    copy = compared(real, real)
    assert copy.nearest_real_job.identical_share.synthetic == 1
    assert copy.classifier_auc < 0.55
    poor = compared(
        real, real.with_columns(pl.col("peak_memory_bytes").shuffle(0), pl.col("cpus").clip(1, 4))
    )
    assert poor.classifier_auc > 0.7
    assert poor.distributions["cpus"].ks_distance > 0.25
    pair = poor.correlations["elapsed_seconds,peak_memory_bytes"]
    assert pair.real > 0.5 > 0.1 > abs(pair.synthetic)


def test_modes_give_back_what_they_coded():
    pytest.importorskip("sklearn")
    chance = np.random.default_rng(0)
    values = np.concatenate([chance.normal(0, 0.1, 900), chance.normal(50, 2, 90), np.full(10, np.nan)])
    modes = Modes.of(values, chance)
    chosen, places = modes.encode(values, chance)
    assert not set(chosen[:900]) & set(chosen[900:])
    np.testing.assert_allclose(modes.decode(chosen, places), values, atol=0.05)


def test_the_gan_makes_valid_jobs_with_the_tail_and_the_rhythm(real):
    pytest.importorskip("torch")
    steps = []
    synthetic = generate(real, 3000, kind=lambda *learned: GanGenerator(*learned, 0, steps.append, steps=120))
    assert sum(steps) == 120
    assert_valid(synthetic, 3000)
    assert synthetic["cpus"].max() == 2048
    found = compared(real, synthetic)
    assert found.daily_rhythm_correlation > 0.7
    assert ratio(found.within_a_minute_share) == pytest.approx(1, abs=0.2)
