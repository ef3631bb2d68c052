"""Named numbers that outlive a process, such as how far accounting has been read."""

from collections.abc import Mapping

from sqlalchemy import column, select, table, text

from jobfit.store.database import Store

MARKS = table("marks", column("name"), column("value"))
_PUT = text(
    "INSERT INTO marks VALUES (:name, :value) ON CONFLICT (name) DO UPDATE SET value = excluded.value"
)


def read_marks(store: Store, prefix: str) -> dict[str, int]:
    """The marks whose names start with the prefix, by the rest of their names."""
    with store.engine.connect() as connection:
        rows = connection.execute(select(MARKS)).all()
    return {name.removeprefix(prefix): value for name, value in rows if name.startswith(prefix)}


def write_marks(store: Store, prefix: str, values: Mapping[str, int]) -> None:
    with store.engine.begin() as connection:
        connection.execute(_PUT, [{"name": prefix + name, "value": value} for name, value in values.items()])
