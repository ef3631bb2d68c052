"""Goal: for jobs with no history, rebooking wins back 50% of the waste at an overdraft under 5%.

The memory series are real. They have no requests and are short, so each job is GIVEN 2 or 4 times its peak as
its request, and is STRETCHED in time. A job of cnaf is the 96 minutes that were watched. Each job has
a user and a program of its own, so that none has a history, and they start in a random order over 180 days.

Each trace is split by job id. The constants of the rule and the baseline's were tuned on the even half of
genomics alone. The baseline rebooks every job at a fixed age to its peak so far times a fixed margin.

    python -m benchmarks.rebooking [--tuning]
"""

import itertools
import math
import random
import sys

import polars as pl

from benchmarks.support.usage_traces import read_rows
from jobfit.replay.rebooking import SampledJob, replay_rebooking, score_rebooking
from jobfit.settings import Settings
from jobfit.units import DAY, HOUR, MIB

STRETCHES = {"genomics": 100, "cnaf": 30}
REQUEST_FACTORS = (2, 4)
MIN_WON_BACK, MAX_OVERDRAFT = 0.50, 0.05
BASELINE_AGES = tuple(HOUR * 2**power for power in range(8))
BASELINE_MARGINS = (1.05, 1.1, 1.2, 1.3, 1.5, 1.75, 2, 2.25, 2.5, 3, 3.5)


def read_series(name):
    """By job id. A series has the stretched ages, and the bytes."""
    rows = read_rows(name).filter(pl.col("memory_bytes") > 0)
    ages = (pl.col("elapsed_seconds") - pl.col("elapsed_seconds").min()) * STRETCHES[name]
    jobs = rows.group_by("job", maintain_order=True).agg(ages, pl.col("memory_bytes").cast(pl.Int64))
    return {int(job): (ages, used) for job, ages, used in jobs.iter_rows() if ages[-1] > 0}


def as_jobs(series, half, request_factor, seed=1):
    rng = random.Random(seed)
    return [
        SampledJob(
            user=f"user{job}",
            name=f"executable-{job}",
            start_time=DAY + rng.randrange(180 * DAY),
            request_bytes=math.ceil(request_factor * max(used) / MIB) * MIB,
            ages_seconds=ages,
            used_bytes=used,
        )
        for job, (ages, used) in series.items()
        if job % 2 == half
    ]


def peaks_at(jobs, age_seconds):
    return [next((peak for _, peak, _ in job.measurements(age_seconds)), 0) for job in jobs]


def baseline(jobs, peaks_bytes, age_seconds, margin):
    bookings = [[(0, job.request_bytes)] for job in jobs]
    for job, own, peak_bytes in zip(jobs, bookings, peaks_bytes, strict=True):
        if 0 < margin * peak_bytes < job.request_bytes:
            own.append((age_seconds, math.ceil(margin * peak_bytes)))
    return score_rebooking(jobs, bookings)


def tune_baselines(series):
    """The age and margin that win most over both requests, under each of two bounds."""
    parts = [as_jobs(series, 0, factor) for factor in REQUEST_FACTORS]
    peaks = {age: peaks_at(parts[0], age) for age in BASELINE_AGES}
    scores = {
        (age, margin): [baseline(jobs, peaks[age], age, margin) for jobs in parts]
        for age, margin in itertools.product(BASELINE_AGES, BASELINE_MARGINS)
    }

    def best(max_over_booking):
        allowed = (
            (sum(score.won_back_share for score in both), choice)
            for choice, both in scores.items()
            if all(
                s.overdraft_share < MAX_OVERDRAFT and s.over_booking_share <= max_over_booking for s in both
            )
        )
        return max(allowed)[1]

    return {"the overdraft": best(1), "both it and the risk budget": best(Settings().sizing.risk_budget)}


def show(label, score):
    is_met = score.won_back_share >= MIN_WON_BACK and score.overdraft_share < MAX_OVERDRAFT
    print(
        f"  {label}: won back {score.won_back_share:.1%}, overdraft {score.overdraft_share:.2%}, "
        f"over booking {score.over_booking_share:.1%}, rebooked {score.rebooked_share:.0%}: "
        f"{'met' if is_met else 'MISSED'}"
    )


def main():
    traces = {name: read_series(name) for name in STRETCHES}
    baselines = tune_baselines(traces["genomics"])
    half = 0 if "--tuning" in sys.argv else 1
    for (name, series), factor in itertools.product(traces.items(), REQUEST_FACTORS):
        jobs = as_jobs(series, half, factor)
        print(f"{name}, {len(jobs):,} jobs, stretched x {STRETCHES[name]}, asking for their peak x {factor}")
        show("jobfit", score_rebooking(jobs, replay_rebooking(jobs, Settings())))
        for bound, (age, margin) in baselines.items():
            label = f"peak x {margin} at {age // HOUR} h, tuned within {bound}"
            show(label, baseline(jobs, peaks_at(jobs, age), age, margin))


if __name__ == "__main__":
    main()
