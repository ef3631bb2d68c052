"""A load counts for the job that it names only once that job is known to be its sender's."""

from collections import defaultdict
from collections.abc import Collection
from typing import NamedTuple

from sqlalchemy import bindparam, func, select, update

from jobfit.features.modules.tables import LOADS
from jobfit.store.database import Store, is_one_of
from jobfit.store.decisions import DECISIONS
from jobfit.store.run_table import RUNS
from jobfit.units import DAY, MINUTE

# As far as munge lets two hosts' clocks differ.
CLOCK_SLACK_SECONDS = 5 * MINUTE
# A job that was over for longer than this says nothing of who has its id now.
_ID_KEPT_SECONDS = 30 * DAY


class KnownJob(NamedTuple):
    first_time: float
    last_time: float
    user: str
    whole_job_id: str


def known_jobs(store: Store, cluster: str, raw_job_ids: Collection[str]) -> dict[str, list[KnownJob]]:
    """From accounting, and from the decisions that jobs in the queue have claimed."""
    runs, decisions = RUNS.c, DECISIONS.c
    run_start = func.coalesce(runs.submit_time, runs.start_time, 0)
    whole_job_id = func.coalesce(runs.array_job_id, runs.raw_job_id)
    sources = (
        (runs, runs.raw_job_id, (run_start, runs.last_time, runs.user, whole_job_id)),
        (decisions, decisions.job_id, (decisions.time, decisions.time, decisions.user, decisions.job_id)),
    )
    found = defaultdict(list)
    with store.engine.connect() as connection:
        for columns, job_id, fields in sources:
            query = select(job_id, *fields).where(is_one_of(store, job_id, list(raw_job_ids)))
            query = query.where(columns.cluster.in_(["", cluster])) if cluster else query
            for raw_job_id, *values in connection.execute(query.where(columns.user.is_not(None))):
                found[raw_job_id].append(KnownJob(*values))
    return dict(found)


def job_at(jobs: list[KnownJob], time: float) -> KnownJob | None:
    """Of the jobs that have had an id, the one that had it then."""
    possible = (
        job
        for job in jobs
        if job.first_time - CLOCK_SLACK_SECONDS <= time <= job.last_time + _ID_KEPT_SECONDS
    )
    return max(possible, default=None)


def check_named_jobs(store: Store, cluster: str, since_time: float) -> int:
    """Settles the loads since then whose jobs are known by now. Counts those that named another's job."""
    is_named = LOADS.c.named_job_id.is_not(None)
    query = select(LOADS.c.day).where(is_named, LOADS.c.day >= int(since_time // DAY)).distinct()
    with store.engine.connect() as connection:
        days = connection.scalars(query).all()
    # Made-up jobs never become known, so all days together may be more than memory holds.
    return sum(_check_day(store, cluster, since_time, day) for day in days)


def _check_day(store: Store, cluster: str, since_time: float, day: int) -> int:
    loads = LOADS.c
    query = select(loads.id, loads.named_job_id, loads.user, loads.first_time, loads.loads).where(
        loads.named_job_id.is_not(None),
        loads.day == day,
        loads.last_time >= since_time,
        loads.cluster == cluster,
    )
    with store.engine.connect() as connection:
        rows = connection.execute(query).all()
    jobs = known_jobs(store, cluster, {row.named_job_id for row in rows}) if rows else {}
    settled, wrong = [], 0
    for row in rows:
        if job := job_at(jobs.get(row.named_job_id, []), row.first_time):
            settled.append({"row": row.id, "job": job.whole_job_id if job.user == row.user else None})
            wrong += row.loads * (job.user != row.user)
    if settled:
        settle = update(LOADS).where(loads.id == bindparam("row"))
        with store.engine.begin() as connection:
            connection.execute(settle.values(named_job_id=None, job_id=bindparam("job")), settled)
    return wrong
