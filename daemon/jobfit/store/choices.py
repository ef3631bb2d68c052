"""Choices that outlast the engine: an admin's pause, and users' opt-outs."""

from dataclasses import dataclass

from sqlalchemy import column, delete, insert, select, table

from jobfit.store.database import Store

CHOICES = table("choices", column("cluster"), column("name"), column("user"))


@dataclass(frozen=True, slots=True)
class Choice:
    name: str
    user: str = ""


PAUSED = Choice("paused")
OPTED_OUT = "opted_out"


def set_choices(store: Store, cluster: str, changes: list[tuple[Choice, bool]]) -> None:
    with store.engine.begin() as connection:
        for choice, is_made in changes:
            row = {"cluster": cluster, "name": choice.name, "user": choice.user}
            connection.execute(delete(CHOICES).filter_by(**row))
            if is_made:
                connection.execute(insert(CHOICES), row)


def read_choices(store: Store, cluster: str) -> set[Choice]:
    with store.engine.connect() as connection:
        rows = connection.execute(select(CHOICES.c.name, CHOICES.c.user).where(CHOICES.c.cluster == cluster))
        return {Choice(*row) for row in rows}
