"""Samples for other features, which find this through the registry."""

from collections.abc import Sequence

import polars as pl

from jobfit.features.running.tables import IS_OPEN, WATCHED, find_watched, read_samples_of, unpack
from jobfit.store.database import Store

_FIELDS = {
    **dict.fromkeys(("id", "start_time", "cpus", "memory_limit_bytes"), pl.Int64),
    **dict.fromkeys(("job", "user", "account"), pl.String),
    "end_time": pl.Float64,
}


def job_samples(store: Store, clusters: Sequence[str], job_id: str | None) -> pl.DataFrame:
    """A row for each sample, by run and time, with the run's fields. An open run has no end_time."""
    watched = find_watched(store, clusters, WATCHED.c.job == job_id if job_id else IS_OPEN)
    running = [job.id for job in watched if job.end_time is None]
    samples = unpack(job.samples for job in watched if job.samples and job.end_time is not None)
    if running:
        samples = pl.concat([samples, read_samples_of(store, clusters, running)])
    if not job_id:
        samples = samples.unique("id", keep="last")
    runs = pl.DataFrame({name: [getattr(job, name) for job in watched] for name in _FIELDS}, _FIELDS)
    return samples.join(runs, "id").sort("start_time", "elapsed_seconds")
