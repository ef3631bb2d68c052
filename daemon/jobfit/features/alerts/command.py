"""jobfit alerts"""

import polars as pl

from jobfit.core.records.run import PeakKind, State
from jobfit.errors import JobfitError
from jobfit.formats.run_frame import HAS_ENDED, trusted
from jobfit.history.options import History
from jobfit.history.selection import open_frames, why_no_jobs
from jobfit.options.common import JsonOption
from jobfit.options.groups import CommandApp
from jobfit.options.terminal import print_json, print_lines
from jobfit.render.table import aligned
from jobfit.render.wording import UNKNOWN
from jobfit.units import HOUR

app = CommandApp()
_c = pl.col

_MIN_SECONDS = HOUR  # A shorter job may be a trial.
_USERS_SHOWN = 5
_SIZES = ("cpus", "gpus", "memory")
_HAS_GPUS = _c("gpus") > 0
_CPU_SHARE, _MEMORY_SHARE = _c("busy_cpus") / _c("cpus"), _c("peak") / _c("memory")
_IS_SERIAL = (_c("cpus") > 1) & _c("busy_cpus").is_between(0.01 * _c("cpus"), 1.02)
_IS_SPREAD = _c("nodes") >= 2 * pl.max_horizontal(
    (_c(name) / _c(f"node_{name}")).fill_nan(0).ceil() for name in _SIZES
)


def _strands_gpus(name: str) -> pl.Expr:
    """It takes a larger share of a node's CPUs or memory than of its GPUs."""
    return _HAS_GPUS & (_c(name) / _c(f"node_{name}") > 1.5 * _c("gpus") / _c("node_gpus"))


# What each is counted in, and the jobs that raise it. An unknown value raises none.
ALERTS = {
    "zero_gpu": ("gpus", _HAS_GPUS & (_c("gpu_utilization") <= 0.02)),
    "low_gpu": ("gpus", _HAS_GPUS & _c("gpu_utilization").is_between(0.02, 0.25, "none")),
    "gpu_fragmentation": ("gpus", _HAS_GPUS & _IS_SPREAD),
    "cores_per_gpu": ("gpus", _strands_gpus("cpus") & (_CPU_SHARE < 0.5)),
    "memory_per_gpu": ("gpus", _strands_gpus("memory") & (_MEMORY_SHARE < 0.5)),
    "gpu_time_limit": ("gpus", _HAS_GPUS & (_c("time_share") < 0.2)),
    "zero_cpu": ("cpus", _CPU_SHARE < 0.01),
    "serial": ("cpus", ~_HAS_GPUS & _IS_SERIAL),
    "low_cpu": ("cpus", ~_HAS_GPUS & ~_IS_SERIAL & _CPU_SHARE.is_between(0.01, 0.5, "left")),
    "cpu_fragmentation": ("cpus", ~_HAS_GPUS & _IS_SPREAD),
    "excess_memory": ("cpus", ~_HAS_GPUS & (_MEMORY_SHARE < 0.2)),
    "time_limit": ("cpus", ~_HAS_GPUS & (_c("time_share") < 0.2)),
}


@app.command()
def alerts(history: History, as_json: JsonOption = False) -> None:
    """List the users whose finished jobs ask for what they do not use, by the kind of waste.

    Hours are all that those jobs held. The table has the first five users of each kind, and --json all.
    """
    with open_frames(history, history.wanted) as frames:
        parts = list(map(_figures, frames))
    if not parts:
        raise JobfitError(why_no_jobs(history.wanted))
    found = find_alerts(pl.concat(parts))
    if as_json:
        print_json(found.to_dicts())
    elif found.is_empty():
        print_lines(["No job raises an alert."])
    else:
        shown = found.filter(pl.int_range(pl.len()).over("alert") < _USERS_SHOWN)
        rows = [
            (alert, user or UNKNOWN, f"{jobs:,}", f"{hours:,.0f}", unit, job_id)
            for alert, user, jobs, hours, unit, job_id in shown.iter_rows()
        ]
        print_lines(aligned([("Alert", "User", "Jobs", "Held", "", "Largest"), *rows], left=(0, 1, 4, 5)))


def _figures(runs: pl.DataFrame) -> pl.DataFrame:
    seconds = trusted("elapsed_seconds")
    is_whole = _c("peak_kind").ne_missing(PeakKind.LOWER_BOUND.value)
    return runs.filter(HAS_ENDED).select(
        *("job_id", "user", "cluster", "partition", "nodes", "cpus", "gpu_utilization"),
        _c("gpus").fill_null(0),
        seconds=seconds,
        memory=pl.when(_c("requested_memory_bytes") > 0).then("requested_memory_bytes"),
        peak=pl.when(is_whole).then(trusted("peak_memory_bytes")),
        busy_cpus=trusted("cpu_seconds") / seconds,
        time_share=pl.when(_c("state") == State.COMPLETED.value).then(seconds / _c("time_limit_seconds")),
    )


def find_alerts(jobs: pl.DataFrame) -> pl.DataFrame:
    """A row for each alert and user. A node is taken to be as large as the most that a job has had of one."""
    node_sizes = {
        f"node_{name}": (_c(name) / _c("nodes")).max().over("cluster", "partition") for name in _SIZES
    }
    jobs = jobs.with_columns(**node_sizes).filter(_c("seconds") >= _MIN_SECONDS)
    return pl.concat(
        jobs.filter(raises)
        .with_columns(hours=_c(size) * _c("seconds") / HOUR)
        .group_by("user")
        .agg(_c("hours").sum().round(1), jobs=pl.len(), job_id=_c("job_id").sort_by("hours").last())
        .sort("hours", "user", descending=[True, False])
        .select(
            pl.lit(alert).alias("alert"),
            *("user", "jobs", "hours"),
            unit=pl.lit("GPU-hours" if size == "gpus" else "core-hours"),
            largest_job_id="job_id",
        )
        for alert, (size, raises) in ALERTS.items()
    )
