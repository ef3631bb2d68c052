import random

import polars as pl
from polars.testing import assert_frame_equal

from jobfit.features.running import rounds
from jobfit.features.running.rule import assess
from jobfit.features.running.settings import RunningSettings
from jobfit.features.running.tables import TrackedJob, read_samples_of
from jobfit.features.running.usage import Usage
from jobfit.features.running.watch import first_seen
from jobfit.schedulers.interface import RunningJob
from jobfit.store.database import Store


def tracked(job_id, elapsed_seconds):
    job = RunningJob(
        source="c",
        raw_job_id=str(job_id),
        job=str(job_id),
        start_time=0,
        user="ada",
        elapsed_seconds=elapsed_seconds,
        cpu_seconds=min(elapsed_seconds, 1000 * (job_id % 7)),
    )
    watched = first_seen(job, 0)
    watched.id = job_id
    return TrackedJob(watched, job)


def test_many_blocks_hold_what_the_store_has_as_jobs_come_and_go_and_after_a_restart(tmp_path, monkeypatch):
    monkeypatch.setattr(rounds, "SAMPLES_IN_A_PART", 40)
    monkeypatch.setattr(rounds, "_JOBS_SORTED_TOGETHER", 3)
    draw, starts = random.Random(0), {}
    with Store.open(str(tmp_path / "jobfit.db"), create=True) as store:
        for number in range(40):
            if number % 15 == 0:
                own = rounds.Rounds(store, "c", list(starts))
            starts = {job_id: start for job_id, start in starts.items() if draw.random() > 0.06}
            starts[number + 1] = number
            usage = own.add([tracked(job_id, 300 * (number - start)) for job_id, start in starts.items()], 0)
            stored = read_samples_of(store, ["c"], list(starts))
            assert_frame_equal(own.samples_of(list(starts)), stored)
    assert len(list(usage.parts())) > 2
    assessed = assess(usage, RunningSettings())
    assert assessed["is_quiet"].any()
    assert_frame_equal(assessed, assess(Usage(usage.jobs, stored), RunningSettings()))
    assert_frame_equal(usage.only(pl.Series([40])).samples, stored.filter(id=40))
