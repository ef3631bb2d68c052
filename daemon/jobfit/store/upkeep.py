"""Taking things out of the store: by age, or all that is one user's."""

from collections.abc import Callable
from dataclasses import dataclass

from sqlalchemy import ColumnElement, TableClause, and_, delete, func, or_, select

from jobfit.registry import hooks
from jobfit.store.audit import AUDIT
from jobfit.store.choices import CHOICES
from jobfit.store.database import Store, StoreError
from jobfit.store.decisions import DECISIONS
from jobfit.store.journal import JOURNAL, SNAPSHOTS
from jobfit.store.run_table import NOT_ENDED, RUNS

_ROWS_IN_A_TRANSACTION = 10_000
# What the daemon has learned, from every user together. It learns afresh from the runs that are left.
_LEARNED = (SNAPSHOTS, JOURNAL)


@dataclass(frozen=True, slots=True)
class Upkeep:
    """How a feature's tables are pruned and erased from. Each function counts rows by table."""

    prune: Callable[[Store, int, bool], dict[str, int]]  # Takes the time before which rows go, and dry_run.
    erase: Callable[[Store, str, bool], dict[str, int]]  # Takes the user, and dry_run.


def prune(store: Store, before_time: int, *, dry_run: bool = False) -> dict[str, int]:
    """Delete what was over before the time, and count it by table. A run with no time at all stays."""
    is_old_run = or_(
        and_(RUNS.c.last_time > 0, RUNS.c.last_time < before_time),
        # It was running when a dump was made, and no record of its end ever came.
        and_(
            RUNS.c.last_time == NOT_ENDED, func.coalesce(RUNS.c.start_time, RUNS.c.submit_time) < before_time
        ),
    )
    old = {RUNS: is_old_run} | {rows: rows.c.time < before_time for rows in (DECISIONS, AUDIT)}
    counts = {rows.name: remove(store, rows, is_old, dry_run) for rows, is_old in old.items()}
    for feature in hooks(lambda each: each.upkeep):
        counts |= feature.prune(store, before_time, dry_run)
    return counts


def erase_user(store: Store, user: str, *, dry_run: bool = False) -> dict[str, int]:
    """Delete every row that names the user, and count them by table."""
    if not user:
        raise StoreError("name the user to erase")
    counts = {
        rows.name: remove(store, rows, rows.c.user == user, dry_run) for rows in (RUNS, DECISIONS, AUDIT)
    }
    for feature in hooks(lambda each: each.upkeep):
        counts |= feature.erase(store, user, dry_run)
    counts["choices"] = _count(store, CHOICES, CHOICES.c.user == user)
    if dry_run:
        return counts
    # Even where no row was found: an earlier try may have been stopped just here.
    with store.engine.begin() as connection:
        connection.execute(delete(CHOICES).where(CHOICES.c.user == user))
        for learned in _LEARNED:
            connection.execute(delete(learned))
    if store.is_sqlite:
        _rewrite_file(store)
    return counts


def _count(store: Store, rows: TableClause, condition: ColumnElement[bool]) -> int:
    with store.engine.connect() as connection:
        return connection.execute(select(func.count()).select_from(rows).where(condition)).scalar_one()


def remove(store: Store, rows: TableClause, condition: ColumnElement[bool], dry_run: bool) -> int:
    """In short transactions, between which the daemon can write. The table needs a column `id`."""
    if dry_run:
        return _count(store, rows, condition)
    some = select(rows.c.id).where(condition).limit(_ROWS_IN_A_TRANSACTION)
    deleted = 0
    while True:
        with store.engine.connect() as connection:
            ids = connection.scalars(some).all()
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
