"""GPUs that sit idle for longer than the job or its siblings have ever left them before using them."""

import numpy as np
import polars as pl

from jobfit.arrays import Floats, Mask
from jobfit.features.running.sample_files import BUSY_GPU
from jobfit.features.running.settings import RunningSettings
from jobfit.features.running.usage import Usage
from jobfit.schedulers.interface import RunningJob
from jobfit.units import HOUR

# GPUs may be idle this many times as long as a job may be quiet, since most jobs begin by loading data.
_QUIET_SPANS = 2
_PAUSE_MARGIN = 1.5
_MIN_SAMPLES = 3


def _idle_counts(usage: Usage) -> Floats:
    """For each sample. A mean over several GPUs tells only whether they are all idle."""
    mean, gpus = usage.column("gpu_utilization"), usage.spread(usage.jobs["gpus"].to_numpy())
    counted = usage.column("idle_gpus")
    return np.where(np.isnan(counted), np.where(np.isnan(mean), np.nan, (mean <= BUSY_GPU) * gpus), counted)


def measure(usage: Usage, watched: Floats, woke: Mask, window_seconds: float) -> dict[str, Floats]:
    """For each job: its idle GPUs, and in time that was watched, this pause of theirs and the longest."""
    counts = _idle_counts(usage)
    is_known, gpus = ~np.isnan(counts), usage.spread(usage.jobs["gpus"].to_numpy())
    steps = usage.changes(watched) * is_known
    clock, known_count = np.cumsum(steps), np.cumsum(is_known)
    lost = np.cumsum(steps * np.nan_to_num(counts))
    all_work = counts == 0
    # A job that leaves some GPUs idle for good has still come back from a pause when it takes up the others.
    some_work = (counts < gpus) | all_work
    since = usage.latest(all_work | woke)[usage.last]
    recent = usage.spread(np.maximum(usage.before(_QUIET_SPANS * window_seconds)[usage.last], since))
    is_recent = np.arange(len(counts)) > recent
    pauses = [works * usage.since_previous(works | woke, clock) for works in (all_work, some_work)]
    return {
        "idle_gpus": np.where(
            is_known[usage.last], -usage.highest(np.where(is_recent, -counts, np.nan)), np.nan
        ),
        "gpu_idle_seconds": clock[usage.last] - clock[since],
        "gpu_idle_samples": (known_count[usage.last] - known_count[since]).astype(np.float64),
        "gpu_hours_lost": (lost[usage.last] - lost[since]) / HOUR,
        "gpu_pause_seconds": usage.highest(np.maximum(*pauses) * ~np.roll(all_work, 1)),
    }


def judge(jobs: pl.DataFrame, settings: RunningSettings) -> pl.DataFrame:
    """Adds `has_idle_gpus`, `gpu_allowed_seconds`, and a `gpu_excuse` or null."""
    min_seconds, idle_seconds = _QUIET_SPANS * settings.quiet_seconds, pl.col("gpu_idle_seconds")
    allowed = pl.max_horizontal(
        min_seconds, _PAUSE_MARGIN * pl.max_horizontal("gpu_pause_seconds", "gpu_usual")
    )
    is_long = (idle_seconds >= min_seconds) & (pl.col("gpu_idle_samples") >= _MIN_SAMPLES)
    return jobs.with_columns(
        has_idle_gpus=((pl.col("idle_gpus") > 0) & is_long).fill_null(False),
        gpu_allowed_seconds=allowed,
        gpu_excuse=pl.when(pl.col("nodes_seen").fill_null(pl.col("nodes")) < pl.col("nodes"))
        .then(pl.lit("unseen_nodes"))
        .when(idle_seconds < allowed)
        .then(pl.lit("usual_gpu_pause")),
    )


def are_all_idle(job: RunningJob) -> bool:
    if job.suspended:
        return False
    if job.idle_gpus is not None:
        return job.idle_gpus >= job.gpus
    return job.gpu_utilization is not None and job.gpu_utilization <= BUSY_GPU
