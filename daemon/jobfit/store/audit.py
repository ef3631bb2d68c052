"""The audit log: every change that jobfit made to a job."""

from collections.abc import Iterator, Sequence
from dataclasses import fields

from sqlalchemy import ColumnElement, Connection, column, func, insert, or_, select, table, update

from jobfit.core.records.change import Action, Change
from jobfit.store.database import Store, is_one_of
from jobfit.store.runs import RunFilter

_FIELDS = [field.name for field in fields(Change)]
AUDIT = table("audit", *map(column, ("id", "cluster", *_FIELDS)))
# These happen once to a job, but are noticed in the queue, in accounting and again after a restart.
_ONCE = frozenset(
    {Action.FIT, Action.REBOOK, Action.EVICT, Action.RESCUE, Action.RESCUE_MISSED, Action.RESCUE_LATE}
)
_RERUNS = (Action.RESCUE, Action.RESCUE_LATE)


def record_changes(store: Store, cluster: str, changes: list[Change]) -> list[Change]:
    """Gives those that were not in the log already."""
    with store.engine.begin() as connection:
        return [change for change in changes if add_change(connection, cluster, change)]


def add_change(connection: Connection, cluster: str, change: Change) -> bool:
    alike = _RERUNS if change.action is Action.RESCUE else (change.action,)
    if change.action in _ONCE and _is_logged(connection, change.decision_id, change.job_id, alike):
        return False
    if change.action is Action.MEMORY_WAIT:
        # Its detail is the total so far, so a job has one such entry.
        entry = update(AUDIT).filter_by(
            decision_id=change.decision_id, job_id=change.job_id, action=str(change.action)
        )
        if connection.execute(entry.values(detail=change.detail)).rowcount:
            return False
    connection.execute(insert(AUDIT), _row(cluster, change))
    return True


def add_fits(store: Store, connection: Connection, cluster: str, fits: list[Change]) -> list[Change]:
    """`add_change` for changes at submit, which come by the thousand. Gives those that were new."""
    is_named = is_one_of(store, AUDIT.c.decision_id, [fit.decision_id for fit in fits])
    rows = connection.execute(select(AUDIT.c.decision_id, AUDIT.c.job_id, AUDIT.c.action).where(is_named))
    logged = set(map(tuple, rows))
    new = [fit for fit in fits if (fit.decision_id, fit.job_id, Action.FIT) not in logged]
    if new:
        connection.execute(insert(AUDIT), [_row(cluster, fit) for fit in new])
    return new


def _row(cluster: str, change: Change) -> dict[str, object]:
    return {name: getattr(change, name) for name in _FIELDS} | {
        "cluster": cluster,
        "action": str(change.action),
    }


def was_rescued(store: Store, decision_id: str, job_id: str) -> bool:
    with store.engine.connect() as connection:
        return _is_logged(connection, decision_id, job_id, _RERUNS)


def was_evicted(store: Store, decision_id: str, job_id: str) -> bool:
    with store.engine.connect() as connection:
        return _is_logged(connection, decision_id, job_id, (Action.EVICT,))


def changes_of(store: Store, decision_id: str) -> list[Change]:
    return _changes(store, AUDIT.c.decision_id == decision_id)


def find_changes(store: Store, wanted: RunFilter) -> list[Change]:
    """By time, user, job and cluster."""
    return _changes(store, *_conditions(wanted))


def count_changes(store: Store, cluster: str, actions: Sequence[Action], since_time: float) -> int:
    query = select(func.count()).where(
        AUDIT.c.cluster == cluster, AUDIT.c.time > since_time, AUDIT.c.action.in_(list(map(str, actions)))
    )
    with store.engine.connect() as connection:
        return connection.execute(query).scalar_one()


def _conditions(wanted: RunFilter) -> Iterator[ColumnElement[bool]]:
    if wanted.start_time is not None:
        yield AUDIT.c.time >= wanted.start_time
    if wanted.end_time is not None:
        yield AUDIT.c.time <= wanted.end_time
    if wanted.users:
        yield AUDIT.c.user.in_(wanted.users)
    if wanted.clusters:
        yield AUDIT.c.cluster.in_(["", *wanted.clusters])
    if wanted.job_ids:
        starts = (job_id + mark for job_id in wanted.job_ids for mark in "_.")
        tasks = (AUDIT.c.job_id.startswith(start, autoescape=True) for start in starts)
        yield or_(AUDIT.c.job_id.in_(wanted.job_ids), *tasks)


def _changes(store: Store, *conditions: ColumnElement[bool]) -> list[Change]:
    query = select(*(AUDIT.c[name] for name in _FIELDS)).where(*conditions).order_by(AUDIT.c.time, AUDIT.c.id)
    with store.engine.connect() as connection:
        rows = connection.execute(query).mappings()
        return [Change(**{**row, "action": Action(row["action"])}) for row in rows]


def _is_logged(connection: Connection, decision_id: str, job_id: str, actions: tuple[Action, ...]) -> bool:
    query = select(AUDIT.c.id).filter_by(decision_id=decision_id, job_id=job_id)
    return connection.execute(query.where(AUDIT.c.action.in_(list(map(str, actions))))).first() is not None
