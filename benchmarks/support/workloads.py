"""What the benchmarks of `forecast` and `synth` share."""

from zoneinfo import ZoneInfo

import polars as pl

from benchmarks.support.traces import HISTORY, read_trace
from jobfit.features.forecast.demand import Arrivals, arrival_columns
from jobfit.formats.local_time import WEEK
from jobfit.formats.run_frame import RUN_SCHEMA, frames_of
from jobfit.history.selection import swf_header
from jobfit.lab.synth.gan import STEPS, GanGenerator
from jobfit.lab.synth.table import Calendar, job_table
from jobfit.lab.synth.workload import BurstGenerator, parts, plan_workload

GOAL_TRACES = ("kth-sp2", "ctc-sp2", "hpc2n")
_c = pl.col


def read_frame(name):
    """The runs and their time zone."""
    runs = pl.concat(frames_of(read_trace(name)))
    zone = swf_header(list(HISTORY.glob(f"{name}.*"))).time_zone
    return runs, ZoneInfo(zone) if zone else None


def arrivals(runs):
    return Arrivals.of(arrival_columns(runs))


def known_at(runs, time):
    return runs.filter(_c("end_time") <= time)


class Imitator:
    """A trained generator, whose jobs keep the real names."""

    def __init__(self, kind, runs, zone, steps=STEPS):
        self.real = job_table([runs])
        self.calendar = Calendar.of(self.real, zone)
        if kind == "gan":
            self._generator = GanGenerator(self.real, self.calendar, seed=0, steps=steps)
        else:
            self._generator = BurstGenerator(self.real, self.calendar)

    def table(self, rounds=1, seed=0):
        plan = plan_workload(self.real.height, self.calendar, round(rounds * self.real.height), 1)
        return pl.concat(parts(self._generator, plan, seed))

    def runs(self, rounds=1, seed=0):
        start = _c("submit_time") + _c("wait_seconds").fill_null(0)
        job_id = pl.format("synthetic-{}", pl.int_range(pl.len()))
        jobs = self.table(rounds, seed).with_columns(
            start_time=start,
            end_time=start + _c("elapsed_seconds"),
            cluster=pl.lit(""),
            job_id=job_id,
            raw_job_id=job_id,
            peak_node_memory_bytes="peak_memory_bytes",
            cpu_seconds=_c("cpu_share") * _c("cpus") * _c("elapsed_seconds"),
            **dict.fromkeys(
                ("peak_kind", "peak_node_kind"), pl.when(_c("peak_memory_bytes") > 0).then(pl.lit("measured"))
            ),
        )
        return jobs.select(
            (_c(name) if name in jobs else pl.lit(None)).cast(dtype).alias(name)
            for name, dtype in RUN_SCHEMA.items()
        )

    def runs_before(self, rounds, column="submit_time"):
        """Moved back by whole weeks, until this column lies before the real history."""
        runs = self.runs(rounds)
        back = ((runs[column].max() - self.calendar.start_time) // WEEK + 1) * WEEK
        return runs.with_columns(_c("submit_time", "start_time", "end_time") - back)
