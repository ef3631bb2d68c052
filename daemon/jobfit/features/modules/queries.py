"""Questions about module loads."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import polars as pl
from sqlalchemy import (
    ColumnElement,
    String,
    and_,
    case,
    distinct,
    func,
    literal_column,
    or_,
    select,
    type_coerce,
)

from jobfit.features.modules.tables import LOADS, SETS
from jobfit.store.database import Store, is_one_of
from jobfit.store.decisions import DECISIONS


def _text(column: ColumnElement[Any]) -> ColumnElement[str]:
    return type_coerce(column, String)


# With no parameters, since PostgreSQL must see that GROUP BY has the very same expression.
_NOTHING, _SLASH = literal_column("''", String), literal_column("'/'", String)


_FULL_NAME = case(
    (SETS.c.version == _NOTHING, SETS.c.name), else_=_text(SETS.c.name) + _SLASH + SETS.c.version
)


KEYS: dict[str, ColumnElement[Any]] = {
    "module": _FULL_NAME,
    "name": SETS.c.name,
    "version": SETS.c.version,
    "path": SETS.c.path,
    "user": LOADS.c.user,
    "job_id": LOADS.c.job_id,
    "host": LOADS.c.host,
    "cluster": LOADS.c.cluster,
}


_FIGURES: dict[str, ColumnElement[Any]] = {
    "users": func.count(distinct(LOADS.c.user)),
    "jobs": func.count(distinct(_text(LOADS.c.cluster) + _SLASH + LOADS.c.job_id)),
    "loads": func.sum(LOADS.c.loads),
    "asked": func.sum(LOADS.c.loads * SETS.c.asked),
    "first_time": func.min(LOADS.c.first_time),
    "last_time": func.max(LOADS.c.last_time),
}


@dataclass(frozen=True, slots=True, kw_only=True)
class LoadFilter:
    """Empty means any."""

    start_time: int | None = None
    end_time: int | None = None
    modules: tuple[str, ...] = ()  # Patterns.
    hosts: tuple[str, ...] = ()  # Patterns.
    users: tuple[str, ...] = ()
    job_ids: tuple[str, ...] = ()
    clusters: tuple[str, ...] = ()
    only_asked: bool = False


def count_loads(store: Store, keys: Sequence[str], wanted: LoadFilter) -> pl.DataFrame:
    """A row for each combination of these KEYS, in no order."""
    grouped = [KEYS[key] for key in keys]
    query = select(*grouped, *_FIGURES.values()).select_from(
        LOADS.join(SETS, SETS.c.set_id == LOADS.c.set_id)
    )
    query = query.where(*_conditions(store, wanted)).group_by(*grouped)
    if "job_id" in keys:
        query = query.where(LOADS.c.job_id.is_not(None))
    with store.engine.connect() as connection:
        rows = [
            (*row[: len(keys)], *(None if value is None else int(value) for value in row[len(keys) :]))
            for row in connection.execute(query)
        ]
    schema = {**dict.fromkeys(keys, pl.String), **dict.fromkeys(_FIGURES, pl.Int64)}
    return pl.DataFrame(rows, schema, orient="row")


def job_modules(store: Store, cluster: str) -> pl.DataFrame:
    """A row for each module that a job loaded by name."""
    keys, wanted = (
        ("job_id", "user", "module"),
        LoadFilter(clusters=(cluster,) if cluster else (), only_asked=True),
    )
    return count_loads(store, keys, wanted).select(keys)


def _conditions(store: Store, wanted: LoadFilter) -> Iterator[ColumnElement[bool]]:
    if wanted.start_time is not None:
        yield LOADS.c.last_time >= wanted.start_time
    if wanted.end_time is not None:
        yield LOADS.c.first_time < wanted.end_time + 1
    if wanted.modules:
        yield or_(*(_matches(_FULL_NAME, pattern, "/") for pattern in wanted.modules))
    if wanted.hosts:
        yield or_(*(_matches(LOADS.c.host, pattern, ".") for pattern in wanted.hosts))
    if wanted.users:
        yield is_one_of(store, LOADS.c.user, wanted.users)
    if wanted.job_ids:
        whole_ids = [job_id.partition("_")[0] for job_id in wanted.job_ids]
        yield and_(LOADS.c.job_id.is_not(None), is_one_of(store, LOADS.c.job_id, whole_ids))
    if wanted.clusters:
        yield LOADS.c.cluster.in_(["", *wanted.clusters])
    if wanted.only_asked:
        yield func.coalesce(SETS.c.asked, 1) == 1


def _matches(value: ColumnElement[Any], pattern: str, separator: str) -> ColumnElement[bool]:
    like = pattern.replace("!", "!!").replace("_", "!_").replace("*", "%").replace("?", "_")
    return or_(value.ilike(like, escape="!"), value.ilike(f"{like}{separator}%", escape="!"))


def module_pattern(patterns: Sequence[str]) -> re.Pattern[str]:
    """As LoadFilter.modules: `*` or `%` is any text, `?` one character, and a name takes all versions."""
    wildcards = {"*": ".*", "%": ".*", "?": "."}
    choices = (
        "".join(wildcards.get(each) or re.escape(each) for each in pattern) for pattern in patterns or "*"
    )
    return re.compile(f"(?:{'|'.join(choices)})(?:/.*)?\\Z", re.IGNORECASE | re.DOTALL)


def first_load_time(store: Store) -> float | None:
    with store.engine.connect() as connection:
        return connection.execute(select(func.min(LOADS.c.first_time))).scalar()


class ModulesAtSubmit(NamedTuple):
    cluster: str
    job_id: str
    user: str
    time: float
    modules: list[str]  # Those that the job inherited, and those that its script names.


def modules_at_submit(store: Store, job_ids: Sequence[str]) -> Iterator[ModulesAtSubmit]:
    query = select(DECISIONS).where(is_one_of(store, DECISIONS.c.job_id, job_ids))
    with store.engine.connect() as connection:
        for row in connection.execute(query):
            request = json.loads(row.body)["request"]
            modules = [*request.get("modules", ()), *request.get("script_modules", ())]
            yield ModulesAtSubmit(row.cluster, row.job_id, row.user, row.time, modules)


def loads_by(store: Store, keys: Sequence[str], wanted: LoadFilter) -> pl.DataFrame:
    """By one key, the most used come first. By several, rows are in the keys' order."""
    counts = count_loads(store, keys, wanted).sort(keys)
    if len(keys) > 1:
        return counts
    return counts.sort("users", "loads", descending=True, maintain_order=True)
