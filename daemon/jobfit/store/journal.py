"""The engine's stored state: a snapshot, and a journal of what came after it."""

from dataclasses import dataclass

from sqlalchemy import LargeBinary, column, delete, func, insert, select, table, update

from jobfit.store.database import Store

SNAPSHOTS = table("snapshots", column("cluster"), column("snapshot", LargeBinary), column("head"))
JOURNAL = table("journal", column("id"), column("cluster"), column("line"))


@dataclass(frozen=True, slots=True)
class StoredState:
    snapshot: bytes
    lines: list[str]
    last_line_id: int


def load_state(store: Store, cluster: str) -> StoredState | None:
    with store.engine.connect() as connection:
        found = connection.execute(select(SNAPSHOTS).filter_by(cluster=cluster)).first()
        if found is None:
            return None
        rows = connection.execute(select(JOURNAL).filter_by(cluster=cluster).order_by(JOURNAL.c.id)).all()
    lines = [*found.head.split("\n"), *(row.line for row in rows)]
    return StoredState(found.snapshot, lines, rows[-1].id if rows else 0)


def journal_length(store: Store, cluster: str) -> int | None:
    """None where there is no snapshot."""
    with store.engine.connect() as connection:
        if connection.execute(select(SNAPSHOTS.c.cluster).filter_by(cluster=cluster)).first() is None:
            return None
        return connection.execute(select(func.count()).where(JOURNAL.c.cluster == cluster)).scalar_one()


def append_to_journal(store: Store, cluster: str, lines: list[str]) -> None:
    with store.engine.begin() as connection:
        connection.execute(insert(JOURNAL), [{"cluster": cluster, "line": line} for line in lines])


def start_state(store: Store, cluster: str, snapshot: bytes, head: list[str]) -> None:
    drop_state(store, cluster)
    with store.engine.begin() as connection:
        connection.execute(insert(SNAPSHOTS).values(cluster=cluster, snapshot=snapshot, head="\n".join(head)))


def advance_state(store: Store, cluster: str, last_line_id: int, snapshot: bytes, head: list[str]) -> None:
    """Replace the snapshot, and the lines up to that one. A state that was erased meanwhile stays erased."""
    with store.engine.begin() as connection:
        connection.execute(
            update(SNAPSHOTS).filter_by(cluster=cluster).values(snapshot=snapshot, head="\n".join(head))
        )
        connection.execute(delete(JOURNAL).filter_by(cluster=cluster).where(JOURNAL.c.id <= last_line_id))


def drop_state(store: Store, cluster: str) -> None:
    with store.engine.begin() as connection:
        for part in (SNAPSHOTS, JOURNAL):
            connection.execute(delete(part).filter_by(cluster=cluster))
