"""Samples as the store keeps them: packed, and thinned as they age."""

from collections.abc import Iterable, Sequence

import numpy as np
import polars as pl
import zstandard

from jobfit.features.running.tables import IS_OPEN, WATCHED, Watched, find_watched, read_rounds
from jobfit.features.running.usage import JOB_SCHEMA, SAMPLE_SCHEMA, Usage, by_job
from jobfit.store.database import Store

# The latest rounds all stay. Of each doubling of age beyond them, half as many as this do.
_RECENT_ROUNDS = 24
# A stored format: a column after another, each of little-endian doubles with NaN for unknown.
_PACKED = (
    *("id", "round", "elapsed_seconds", "cpu_seconds", "memory_bytes", "swap_bytes", "disk_bytes"),
    *("io_bytes", "gpu_utilization", "steps", "suspended"),
)


def is_kept(number: int, latest: int) -> bool:
    """Once false for a round, it stays so."""
    return number % (1 << ((latest - number) // _RECENT_ROUNDS).bit_length()) == 0


def pack(samples: pl.DataFrame) -> bytes:
    return zstandard.compress(samples.select(_PACKED).cast(pl.Float64).to_numpy().T.astype("<f8").tobytes())


def unpack(packed: Iterable[bytes]) -> pl.DataFrame:
    tables = [np.frombuffer(zstandard.decompress(one), "<f8").reshape(len(_PACKED), -1) for one in packed]
    table = np.hstack(tables) if tables else np.empty((len(_PACKED), 0))
    return pl.DataFrame(dict(zip(_PACKED, table, strict=True)), nan_to_null=True).cast(SAMPLE_SCHEMA)


def read_samples_of(
    store: Store, clusters: Sequence[str], ids: Sequence[int]
) -> tuple[list[int], pl.DataFrame]:
    """The rounds that there are, and these running jobs' samples in them, by job and time."""
    is_wanted = pl.col("id").is_in(pl.Series(ids, dtype=pl.Int64).implode())
    numbers, frames = [], [unpack([])]
    for number, packed in read_rounds(store, clusters):
        numbers.append(number)
        frames.append(unpack([packed]).filter(is_wanted))
    return numbers, by_job(frames)


def stored_usage(store: Store, clusters: Sequence[str]) -> Usage:
    """Running jobs, and the finished ones that still have samples."""
    watched = find_watched(store, clusters, IS_OPEN | WATCHED.c.samples.is_not(None))
    _, running = read_samples_of(store, clusters, [job.id for job in watched if job.end_time is None])
    finished = unpack(job.samples for job in watched if job.samples)
    samples = by_job([running, finished])
    return Usage(jobs_frame(watched).filter(pl.col("id").is_in(samples["id"].unique().implode())), samples)


def jobs_frame(watched: Sequence[Watched]) -> pl.DataFrame:
    return pl.DataFrame(
        {name: [getattr(job, name, None) for job in watched] for name in JOB_SCHEMA}, JOB_SCHEMA, strict=False
    ).with_columns(
        state=pl.Series([job.state or (job.end_time and "ended") for job in watched], dtype=pl.String),
        went_flat=pl.Series([job.flat_seconds is not None for job in watched], dtype=pl.Boolean),
    )
