"""Taking things out of the store: by age, or all that is one user's."""

from sqlalchemy import ColumnElement, TableClause, and_, column, delete, func, or_, select, table

from jobfit.store.database import Store, StoreError
from jobfit.store.module_loads import erase_loads, prune_loads
from jobfit.store.run_table import NOT_ENDED, RUNS
from jobfit.store.watched import ROUNDS, WATCHED

_ROWS_IN_A_TRANSACTION = 10_000
_DECISIONS, _AUDIT = (
    table(name, column("id"), column("time"), column("user")) for name in ("decisions", "audit")
)
_CHOICES = table("choices", column("user"))
# What the daemon has learned, from every user together. It learns afresh from the runs that are left.
_LEARNED = (table("snapshots"), table("journal"), table("zombie_models"))


def prune(store: Store, before_time: int, *, dry_run: bool = False) -> dict[str, int]:
    """Delete what was over before the time, and count it by table. A run with no time at all stays."""
    is_old_run = or_(
        and_(RUNS.c.last_time > 0, RUNS.c.last_time < before_time),
        # It was running when a dump was made, and no record of its end ever came.
        and_(
            RUNS.c.last_time == NOT_ENDED, func.coalesce(RUNS.c.start_time, RUNS.c.submit_time) < before_time
        ),
    )
    old = {RUNS: is_old_run} | {rows: rows.c.time < before_time for rows in (_DECISIONS, _AUDIT, ROUNDS)}
    old[WATCHED] = WATCHED.c.end_time < before_time
    counts = {
        rows.name: (_count if dry_run else _delete)(store, rows, is_old) for rows, is_old in old.items()
    }
    return counts | prune_loads(store, before_time, dry_run=dry_run)


def erase_user(store: Store, user: str, *, dry_run: bool = False) -> dict[str, int]:
    """Delete every row that names the user, and count them by table."""
    if not user:
        raise StoreError("name the user to erase")
    theirs = {rows: rows.c.user == user for rows in (RUNS, _DECISIONS, _AUDIT, WATCHED)}
    counts = {
        rows.name: (_count if dry_run else _delete)(store, rows, is_theirs)
        for rows, is_theirs in theirs.items()
    }
    counts |= erase_loads(store, user, dry_run=dry_run)
    counts["choices"] = _count(store, _CHOICES, _CHOICES.c.user == user)
    if dry_run:
        return counts
    # Even where no row was found: an earlier try may have been stopped just here.
    with store.engine.begin() as connection:
        connection.execute(delete(_CHOICES).where(_CHOICES.c.user == user))
        for learned in _LEARNED:
            connection.execute(delete(learned))
    if store.is_sqlite:
        _rewrite_file(store)
    return counts


def _count(store: Store, rows: TableClause, condition: ColumnElement[bool]) -> int:
    with store.engine.connect() as connection:
        return connection.execute(select(func.count()).select_from(rows).where(condition)).scalar_one()


def _delete(store: Store, rows: TableClause, condition: ColumnElement[bool]) -> int:
    """In short transactions, between which the daemon can write."""
    deleted = 0
    while True:
        with store.engine.connect() as connection:
            ids = (
                connection.execute(select(rows.c.id).where(condition).limit(_ROWS_IN_A_TRANSACTION))
                .scalars()
                .all()
            )
        if not ids:
            return deleted
        with store.engine.begin() as connection:
            deleted += connection.execute(delete(rows).where(rows.c.id.in_(ids))).rowcount


def _rewrite_file(store: Store) -> None:
    """Deleted text stays in a file's free space, and in its log, until both are written anew."""
    with store.engine.connect() as connection:
        connection.exec_driver_sql("VACUUM")
        is_blocked = connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").scalar()
    if is_blocked:
        raise StoreError(
            f"the rows are deleted, but a reader of {store.name} keeps old pages alive; run this again"
        )
