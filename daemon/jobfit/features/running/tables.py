"""Running jobs in the store: their samples, packed and thinned with age, and what became of each job."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
import polars as pl
import zstandard
from sqlalchemy import ColumnElement, bindparam, column, delete, func, insert, select, table, update

from jobfit.arrays import Floats
from jobfit.features.running.usage import JOB_SCHEMA, SAMPLE_SCHEMA, Usage, by_job
from jobfit.schedulers.interface import RunningJob
from jobfit.store.database import Store
from jobfit.store.upkeep import Upkeep, remove

# The latest rounds all stay. Of each doubling of age beyond them, half as many as this do.
_RECENT_ROUNDS = 24
# With so many jobs that those rounds would hold more samples than this, fewer stay.
_MAX_RECENT_SAMPLES, _MIN_RECENT_ROUNDS = 1_000_000, 6
# A stored format: a column after another, each of little-endian doubles with NaN for unknown, compressed.
# A byte before that counts the columns, so new ones go at the end. Release 0.1.0 wrote 11, and no such byte.
_RELEASED_COLUMNS = 11
_PACKED = (
    *("id", "round", "elapsed_seconds", "cpu_seconds", "memory_bytes", "swap_bytes", "disk_bytes"),
    *("io_bytes", "gpu_utilization", "steps", "suspended", "written_bytes", "network_bytes", "spin_seconds"),
    *("cpu_stall_seconds", "memory_stall_seconds", "io_stall_seconds", "gpu_memory_bytes", "idle_gpus"),
)


@dataclass(slots=True, kw_only=True)
class WatchedJob:
    """A row of watched_jobs, whose migration explains the fields."""

    id: int = 0
    time: float  # In memory, when the scheduler last listed it.
    source: str
    raw_job_id: str
    start_time: int
    job: str
    user: str
    account: str | None
    partition: str | None
    group: str
    cpus: int | None
    memory_limit_bytes: int | None
    time_limit_seconds: float | None
    gpus: int | None = None
    hosts: str | None = None
    slot: str | None = None
    submit_time: int | None = None
    gpu_pause_seconds: float | None = None
    best_cores: float | None = None
    still_pause_seconds: float | None = None
    trickle_pause_seconds: float | None = None
    early: bytes | None = None
    evidence: str | None = None
    flagged_time: float | None = None
    notice: str | None = None
    notice_time: float | None = None
    memory_warning_time: float | None = None
    stop_result: str | None = None
    end_time: float | None = None
    flat_seconds: float | None = None
    state: str | None = None
    samples: bytes | None = None

    @property
    def key(self) -> tuple[str, str, int]:
        return self.source, self.raw_job_id, self.start_time


_FIELDS = [field.name for field in fields(WatchedJob)]


WATCHED = table("watched_jobs", column("cluster"), *map(column, _FIELDS))


ROUNDS = table("sample_rounds", *map(column, ("id", "cluster", "round", "time", "samples")))


ZOMBIE_MODELS = table("zombie_models", column("cluster"), column("body"))


IS_OPEN = WATCHED.c.end_time.is_(None)


_JOBS_WITH_SAMPLES = 20_000


_ROWS_IN_A_TRANSACTION = 5000


def _values(job: WatchedJob) -> dict[str, Any]:
    return {name: getattr(job, name) for name in _FIELDS if name != "id"}


def find_watched(store: Store, clusters: Sequence[str], *conditions: ColumnElement[bool]) -> list[WatchedJob]:
    """By id. No clusters means all."""
    query = select(*(WATCHED.c[name] for name in _FIELDS)).where(*conditions).order_by(WATCHED.c.id)
    if clusters:
        query = query.where(WATCHED.c.cluster.in_(clusters))
    with store.engine.connect() as connection:
        texts: dict[str, Any] = {}  # Jobs share most of them.
        return [
            WatchedJob(
                **{
                    name: texts.setdefault(value, value) if type(value) is str else value
                    for name, value in zip(_FIELDS, row, strict=True)
                }
            )
            for row in connection.execute(query)
        ]


def latest_ended(
    store: Store, cluster: str, names: Sequence[str], limit: int, *conditions: ColumnElement[bool]
) -> list[Any]:
    """These columns of the jobs that ended last, earliest first."""
    query = select(*(WATCHED.c[name] for name in names)).where(
        WATCHED.c.cluster == cluster, ~IS_OPEN, *conditions
    )
    with store.engine.connect() as connection:
        return list(connection.execute(query.order_by(WATCHED.c.end_time.desc()).limit(limit)))[::-1]


def add_watched(store: Store, cluster: str, jobs: Sequence[WatchedJob]) -> None:
    """Gives each its id."""
    if not jobs:
        return
    by_key = {job.key: job for job in jobs}
    with store.engine.begin() as connection:
        last_id = connection.execute(select(func.max(WATCHED.c.id))).scalar() or 0
        connection.execute(insert(WATCHED), [{**_values(job), "cluster": cluster} for job in jobs])
        added = select(*(WATCHED.c[name] for name in ("id", "source", "raw_job_id", "start_time")))
        for row in connection.execute(added.where(WATCHED.c.id > last_id, WATCHED.c.cluster == cluster)):
            by_key[row.source, row.raw_job_id, row.start_time].id = row.id


def save_watched(store: Store, jobs: Sequence[WatchedJob], now: float) -> None:
    statement = update(WATCHED).where(WATCHED.c.id == bindparam("row_id"))
    # In short transactions, between which the daemon's worker can write.
    for start in range(0, len(jobs), _ROWS_IN_A_TRANSACTION):
        some = jobs[start : start + _ROWS_IN_A_TRANSACTION]
        rows = [{**_values(job), "time": now, "row_id": job.id} for job in some]
        with store.engine.begin() as connection:
            connection.execute(statement, rows)


def forget_watched(store: Store, ids: Sequence[int]) -> None:
    if ids:
        with store.engine.begin() as connection:
            statement = delete(WATCHED).where(WATCHED.c.id == bindparam("row_id"))
            connection.execute(statement, [{"row_id": job_id} for job_id in ids])


def expire_watched(store: Store, cluster: str, before_time: float) -> None:
    ours = WATCHED.c.cluster == cluster
    latest = select(WATCHED.c.end_time).where(ours, ~IS_OPEN).order_by(WATCHED.c.end_time.desc())
    with store.engine.begin() as connection:
        connection.execute(delete(WATCHED).where(ours, WATCHED.c.end_time < before_time))
        if edge := connection.execute(latest.offset(_JOBS_WITH_SAMPLES).limit(1)).scalar():
            is_old = (ours, WATCHED.c.end_time < edge, WATCHED.c.samples.is_not(None))
            connection.execute(update(WATCHED).where(*is_old).values(samples=None))


def add_round(
    store: Store, cluster: str, number: int, now: float, samples: bytes, thinned: Sequence[int]
) -> None:
    with store.engine.begin() as connection:
        connection.execute(
            insert(ROUNDS), {"cluster": cluster, "round": number, "time": now, "samples": samples}
        )
        connection.execute(delete(ROUNDS).where(ROUNDS.c.cluster == cluster, ROUNDS.c.round.in_(thinned)))


def read_rounds(store: Store, clusters: Sequence[str]) -> Iterator[tuple[int, bytes]]:
    """Each round's number and samples, earliest first."""
    query = select(ROUNDS.c.round, ROUNDS.c.samples).order_by(ROUNDS.c.id)
    with store.engine.connect() as connection:
        rows = connection.execute(query.where(ROUNDS.c.cluster.in_(clusters)) if clusters else query)
        yield from ((number, samples) for number, samples in rows)


def last_round_time(store: Store, clusters: Sequence[str]) -> float | None:
    query = select(func.max(ROUNDS.c.time))
    with store.engine.connect() as connection:
        time: float | None = connection.scalar(
            query.where(ROUNDS.c.cluster.in_(clusters)) if clusters else query
        )
        return time


def read_zombie_model(store: Store, cluster: str) -> str | None:
    with store.engine.connect() as connection:
        body: str | None = connection.scalar(
            select(ZOMBIE_MODELS.c.body).where(ZOMBIE_MODELS.c.cluster == cluster)
        )
        return body


def write_zombie_model(store: Store, cluster: str, body: str) -> None:
    with store.engine.begin() as connection:
        connection.execute(delete(ZOMBIE_MODELS).where(ZOMBIE_MODELS.c.cluster == cluster))
        connection.execute(insert(ZOMBIE_MODELS), {"cluster": cluster, "body": body})


def _prune(store: Store, before_time: int, dry_run: bool) -> dict[str, int]:
    old = {ROUNDS: ROUNDS.c.time < before_time, WATCHED: WATCHED.c.end_time < before_time}
    return {rows.name: remove(store, rows, is_old, dry_run) for rows, is_old in old.items()}


def _erase(store: Store, user: str, dry_run: bool) -> dict[str, int]:
    counts = {WATCHED.name: remove(store, WATCHED, WATCHED.c.user == user, dry_run)}
    if not dry_run:  # They were learned from every user together.
        with store.engine.begin() as connection:
            connection.execute(delete(ZOMBIE_MODELS))
    return counts


UPKEEP = Upkeep(_prune, _erase)


@dataclass(frozen=True, slots=True)
class TrackedJob:
    """A job's row in the store, with its latest sample."""

    watched: WatchedJob
    job: RunningJob


def is_kept(number: int, latest: int, jobs: int = 1) -> bool:
    """Once false for a round, it stays so while there are as many jobs."""
    recent = max(_MIN_RECENT_ROUNDS, min(_RECENT_ROUNDS, _MAX_RECENT_SAMPLES // max(1, jobs)))
    return number % (1 << ((latest - number) // recent).bit_length()) == 0


def pack(samples: pl.DataFrame) -> bytes:
    columns = samples.select(_PACKED).cast(pl.Float64).to_numpy().T.astype("<f8")
    return bytes([len(_PACKED)]) + zstandard.compress(columns.tobytes())


def _columns(packed: bytes) -> Floats:
    is_counted = not packed.startswith(zstandard.FRAME_HEADER)
    count, frame = (packed[0], packed[1:]) if is_counted else (_RELEASED_COLUMNS, packed)
    columns = np.frombuffer(zstandard.decompress(frame), "<f8").reshape(count, -1)
    return np.vstack([columns, np.full((len(_PACKED) - count, columns.shape[1]), np.nan)])


def unpack(packed: Iterable[bytes]) -> pl.DataFrame:
    tables = list(map(_columns, packed))
    table = np.hstack(tables) if tables else np.empty((len(_PACKED), 0))
    samples = pl.DataFrame(dict(zip(_PACKED, table, strict=True)), nan_to_null=True)
    return samples.select(SAMPLE_SCHEMA.names()).cast(SAMPLE_SCHEMA)


def read_samples_of(store: Store, clusters: Sequence[str], ids: Sequence[int]) -> pl.DataFrame:
    """These running jobs' samples, by job and time."""
    is_wanted = pl.col("id").is_in(pl.Series(ids, dtype=pl.Int64).implode())
    # A copy, since a filter that drops nothing would keep the whole round alive as doubles.
    wanted = pl.all().gather(is_wanted.arg_true())
    return by_job(
        [unpack([]), *(unpack([packed]).select(wanted) for _, packed in read_rounds(store, clusters))]
    )


def stored_usage(store: Store, clusters: Sequence[str], *conditions: ColumnElement[bool]) -> Usage:
    """Running jobs, and the finished ones that still have samples."""
    watched = find_watched(store, clusters, IS_OPEN | WATCHED.c.samples.is_not(None), *conditions)
    running = read_samples_of(store, clusters, [job.id for job in watched if job.end_time is None])
    finished = unpack(job.samples for job in watched if job.samples)
    samples = by_job([running, finished])
    return Usage(jobs_frame(watched).filter(pl.col("id").is_in(samples["id"].unique().implode())), samples)


def jobs_frame(watched: Sequence[WatchedJob]) -> pl.DataFrame:
    return pl.DataFrame(
        {name: [getattr(job, name, None) for job in watched] for name in JOB_SCHEMA}, JOB_SCHEMA, strict=False
    ).with_columns(
        state=pl.Series([job.state or (job.end_time and "ended") for job in watched], dtype=pl.String),
        went_flat=pl.Series([job.flat_seconds is not None for job in watched], dtype=pl.Boolean),
    )
