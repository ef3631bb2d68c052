"""A made-up site whose habits are known, for the tests of forecasts and synthetic jobs."""

from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import polars as pl

from jobfit.core.records.run import PeakKind, Run, State
from jobfit.formats.run_frame import frames_of
from jobfit.units import GIB, HOUR, MIB

OSLO = ZoneInfo("Europe/Oslo")
MONDAY = datetime(2025, 2, 17, tzinfo=OSLO)  # The clocks go forward 41 days later, on 30 March.
USERS = ("annika", "bjorn", "chen", "dagny", "emeka", "farah", "gunnar", "hiro")
PROGRAMS = ("align", "blast", "relax")


def at(days, hours=0, start=MONDAY):
    """By the wall clock."""
    return int((start + timedelta(days=days, hours=hours)).timestamp())


def bursts_an_hour(moment):
    """Office hours are busy, and nobody works from 2 to 6 at night on a Sunday."""
    if moment.weekday() == 6 and 2 <= moment.hour < 6:
        return 0
    return 4 if moment.weekday() < 5 and 9 <= moment.hour < 17 else 0.8


def site_runs(days, start=MONDAY, rate=bursts_an_hour, seed=0):
    chance = np.random.default_rng(seed)
    runs = []
    for hour in range(at(0, start=start), at(days, start=start), HOUR):
        for _ in range(chance.poisson(rate(datetime.fromtimestamp(hour, start.tzinfo)))):
            user, program = int(chance.integers(len(USERS))), int(chance.integers(len(PROGRAMS)))
            cpus = 2048 if chance.random() < 0.004 else 2 ** min(8, int(chance.geometric(0.4)))
            first = hour + int(chance.integers(HOUR - 60))
            for sibling in range(chance.integers(1, 4)):
                submit, elapsed = (
                    first + 5 * sibling,
                    int(min(chance.lognormal(6 + program, 1), 20 * HOUR)) + 1,
                )
                job_id = str(len(runs) + 1)
                peak = int(chance.normal(1 + program, 0.02) * 1024) * MIB
                runs.append(
                    Run(
                        raw_job_id=job_id,
                        job_id=job_id,
                        user=USERS[user],
                        account=f"lab{user % 3}",
                        partition="night" if user == 0 else "main",
                        name=f"{PROGRAMS[program]}_{job_id}",
                        state=State.FAILED if chance.random() < 0.1 else State.COMPLETED,
                        submit_time=submit,
                        start_time=submit + 30,
                        end_time=submit + 30 + elapsed,
                        elapsed_seconds=elapsed,
                        time_limit_seconds=24 * HOUR,
                        nodes=1,
                        cpus=cpus,
                        requested_memory_bytes=16 * GIB,
                        peak_memory_bytes=peak,
                        peak_kind=PeakKind.MEASURED,
                        cpu_seconds=0.8 * cpus * elapsed,
                    )
                )
    return runs


def frame_of(runs):
    return pl.concat(frames_of(runs))


def write_history(path, runs):
    """As sacct's text, with times that need no zone."""
    columns = {
        "JobID": "job_id",
        "User": "user",
        "Account": "account",
        "Partition": "partition",
        "JobName": "name",
        "State": pl.col("state").str.to_uppercase(),
        "Submit": "submit_time",
        "Start": "start_time",
        "End": "end_time",
        "TimelimitRaw": pl.col("time_limit_seconds") // 60,
        "NNodes": "nodes",
        "AllocCPUS": "cpus",
        "ReqMem": pl.format("{}M", pl.col("requested_memory_bytes") // MIB),
        "MaxRSS": pl.format("{}M", pl.col("peak_memory_bytes") // MIB),
    }
    frame_of(runs).select(**columns).write_csv(path, separator="|", quote_style="never")
    return path
