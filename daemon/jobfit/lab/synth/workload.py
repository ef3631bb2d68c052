"""A synthetic history of any length, in parts of bounded size."""

import hashlib
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import polars as pl

from jobfit.errors import JobfitError
from jobfit.lab.synth.timing import Calendar
from jobfit.units import DAY

_JOBS_IN_A_PART = 1_000_000
_LAST_TIME = 9_000_000_000  # In the year 2255. Later times have too many digits to be read back.


class Generator(Protocol):
    def generate(self, count: int, days: range, random: np.random.Generator) -> pl.DataFrame: ...


@dataclass(frozen=True, slots=True)
class Plan:
    jobs: int
    days: int
    load: float  # As it comes out, since a synthetic history lasts whole days.
    jobs_in_a_part: int


def plan_workload(real_jobs: int, calendar: Calendar, jobs: int, load: float) -> Plan:
    """At a load of 1, jobs arrive as often as the real ones did."""
    usual_days = jobs / real_jobs * calendar.span_seconds / DAY
    if calendar.start_time + usual_days / load * DAY > _LAST_TIME:
        raise JobfitError(
            f"{jobs:,} jobs at a load of {load:g} would go on past the year 2255: ask for fewer, or more load"
        )
    days = max(1, round(usual_days / load))
    # A part is whole rounds of the real jobs, and at least a day.
    rounds = max(_JOBS_IN_A_PART // real_jobs, math.ceil(jobs / (days * real_jobs)))
    return Plan(jobs, days, usual_days / days, rounds * real_jobs)


def private_seed(real: pl.DataFrame, seed: int) -> int:
    """A seed may be known or guessed. Without the history, it must not be enough to undo the shuffles."""
    digest = hashlib.sha256(f"{seed} ".encode() + real["submit_time"].to_numpy().tobytes()).digest()
    return int.from_bytes(digest)


def parts(generator: Generator, plan: Plan, seed: int) -> Iterator[pl.DataFrame]:
    """In order of submission, and still under the real names."""
    random = np.random.default_rng(seed)
    done, last_time = 0, 0
    while done < plan.jobs:
        until = min(plan.jobs, done + plan.jobs_in_a_part)
        days = range(done * plan.days // plan.jobs, until * plan.days // plan.jobs)
        jobs = generator.generate(until - done, days or range(days.start, days.start + 1), random)
        # Parts meet on the wall clock, which may go back just there.
        jobs = jobs.with_columns(pl.col("submit_time").clip(last_time)).sort(
            "submit_time", maintain_order=True
        )
        done, last_time = until, jobs["submit_time"][-1]
        yield jobs
