"""Module loads, and adding them to the store with repeats merged."""

import hashlib
import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, column, delete, func, select, table, text

from jobfit.store.database import Store
from jobfit.store.upkeep import Upkeep
from jobfit.units import DAY

SETS = table(
    "module_sets", *map(column, ("set_id", "place", "user", "day", "name", "version", "path", "asked"))
)
LOADS = table(
    "module_loads",
    *map(column, ("id", "cluster", "user", "day", "host", "set_id", "named_job_id", "job_id")),
    *map(column, ("loads", "first_time", "last_time")),
)
LOGS = table("module_logs", *map(column, ("head", "digest", "size")))

_ADD_SET = text(
    "INSERT INTO module_sets VALUES (:set_id, :place, :user, :day, :name, :version, :path, :asked) "
    "ON CONFLICT DO NOTHING"
)
_ADD_LOADS = text("""
    INSERT INTO module_loads AS old
    VALUES (:id, :cluster, :user, :day, :host, :set_id, :named_job_id, :job_id, :loads, :first, :last)
    ON CONFLICT (id) DO UPDATE SET
        loads = old.loads + excluded.loads,
        first_time = CASE WHEN old.first_time < excluded.first_time THEN old.first_time ELSE :first END,
        last_time = CASE WHEN old.last_time > excluded.last_time THEN old.last_time ELSE :last END
""")
_PUT_LOG = text(
    "INSERT INTO module_logs VALUES (:head, :digest, :size) "
    "ON CONFLICT (head, digest) DO UPDATE SET size = excluded.size"
)
_IDS_IN_A_QUERY = 2000
_MAX_QUOTAS_REMEMBERED = 100_000
# Against a quota, long text counts as several rows.
_CHARACTERS_IN_A_ROW = 200


class Module(NamedTuple):
    name: str
    version: str  # Empty where it has none.
    path: str
    asked: bool | None  # False if another module pulled it in.

    @property
    def full_name(self) -> str:
        return f"{self.name}/{self.version}" if self.version else self.name


class ModuleLoad(NamedTuple):
    user: str
    host: str
    time: float
    modules: tuple[Module, ...]
    raw_job_id: str | None = None
    array_job_id: str | None = None

    @property
    def whole_job_id(self) -> str | None:
        return self.array_job_id or self.raw_job_id


class LoadKey(NamedTuple):
    user: str
    day: int
    host: str
    job_id: str | None
    modules: tuple[Module, ...]


@dataclass(slots=True)
class Tally:
    loads: int
    first_time: float
    last_time: float


class LogMark(NamedTuple):
    head: str
    digest: str
    size: int


class LoadBatch(dict[LoadKey, Tally]):
    """Loads that differ only in their time of day, or their array task, are one entry."""

    def add(self, load: ModuleLoad) -> None:
        key = key_of(load)
        if tally := self.get(key):
            tally.loads += 1
            tally.first_time = min(tally.first_time, load.time)
            tally.last_time = max(tally.last_time, load.time)
        else:
            self[key] = Tally(1, load.time, load.time)


def key_of(load: ModuleLoad) -> LoadKey:
    return LoadKey(load.user, int(load.time // DAY), load.host, load.whole_job_id, load.modules)


def rows_of_set(modules: Iterable[Module]) -> int:
    return sum(1 + len(each.name + each.version + each.path) // _CHARACTERS_IN_A_ROW for each in modules)


class LoadWriter:
    """With a quota, it writes users' own reports: their job ids wait to be checked. Without, an import."""

    def __init__(self, store: Store, cluster: str) -> None:
        self._store = store
        self._cluster = cluster
        self._rows_used: dict[tuple[str, int], int] = {}

    def write(
        self, batch: LoadBatch, marks: Iterable[LogMark] = (), rows_per_day: int | None = None
    ) -> list[LoadKey]:
        """The loads and the marks of where they were read, or neither. Gives those that are over quota."""
        sets = {each: _digest(*each) for each in {(key.user, key.modules) for key in batch}}
        ids = {key: _digest(self._cluster, key[:4], sets[key.user, key.modules]) for key in batch}
        with self._store.engine.connect() as connection:
            known_sets = _known(connection, SETS.c.set_id, list(sets.values()))
            known_loads = _known(connection, LOADS.c.id, list(ids.values())) if rows_per_day else set()
        used: dict[tuple[str, int], int] = {}
        new_sets: list[dict[str, Any]] = []
        rows, refused = [], []
        for key, tally in batch.items():
            set_id = sets[key.user, key.modules]
            if rows_per_day:
                cost = 0 if ids[key] in known_loads else 1
                cost += 0 if set_id in known_sets else rows_of_set(key.modules)
                whose = key.user, key.day
                so_far = used.get(whose) or self._used_by(whose)
                if cost and so_far + cost > rows_per_day:
                    refused.append(key)
                    continue
                used[whose] = so_far + cost
            if set_id not in known_sets:
                known_sets.add(set_id)
                new_sets += _set_rows(set_id, key)
            rows.append(self._load_row(ids[key], set_id, key, tally, is_trusted=not rows_per_day))
        statements = (_ADD_SET, new_sets), (_ADD_LOADS, rows), (_PUT_LOG, [mark._asdict() for mark in marks])
        with self._store.engine.begin() as connection:
            for statement, values in statements:
                if values:
                    connection.execute(statement, values)
        if len(self._rows_used) >= _MAX_QUOTAS_REMEMBERED:
            self._rows_used.clear()
        self._rows_used.update(used)
        return refused

    def _load_row(
        self, row_id: int, set_id: int, key: LoadKey, tally: Tally, is_trusted: bool
    ) -> dict[str, Any]:
        return {
            "id": row_id,
            "cluster": self._cluster,
            "user": key.user,
            "day": key.day,
            "host": key.host,
            "set_id": set_id,
            "named_job_id": None if is_trusted else key.job_id,
            "job_id": key.job_id if is_trusted else None,
            "loads": tally.loads,
            "first": tally.first_time,
            "last": tally.last_time,
        }

    def _used_by(self, whose: tuple[str, int]) -> int:
        if whose not in self._rows_used:
            user, day = whose
            loads = select(func.count()).select_from(LOADS).filter_by(user=user, day=day)
            members = select(SETS.c.name, SETS.c.version, SETS.c.path, SETS.c.asked).filter_by(
                user=user, day=day
            )
            with self._store.engine.connect() as connection:
                count: int = connection.execute(loads).scalar_one()
                self._rows_used[whose] = count + rows_of_set(map(Module._make, connection.execute(members)))
        return self._rows_used[whose]


def _set_rows(set_id: int, key: LoadKey) -> list[dict[str, Any]]:
    shared = {"set_id": set_id, "user": key.user, "day": key.day}
    return [
        {
            **shared,
            **module._asdict(),
            "place": place,
            "asked": None if module.asked is None else int(module.asked),
        }
        for place, module in enumerate(key.modules)
    ]


def _digest(*values: object) -> int:
    return int.from_bytes(hashlib.blake2b(json.dumps(values).encode(), digest_size=8).digest(), signed=True)


def _known(connection: Connection, ids: ColumnElement[Any], wanted: list[int]) -> set[int]:
    return {
        found
        for batch in _batches(wanted)
        for found in connection.scalars(select(ids).where(ids.in_(batch)).distinct())
    }


def log_sizes(store: Store, head: str) -> Mapping[str, int]:
    """How much was taken in of the logs that start so, by digest."""
    with store.engine.connect() as connection:
        rows = connection.execute(select(LOGS.c.digest, LOGS.c.size).filter_by(head=head))
        return {row.digest: row.size for row in rows}


def prune_loads(store: Store, before_time: int, dry_run: bool = False) -> dict[str, int]:
    is_old = LOADS.c.last_time < before_time
    unused = select(SETS.c.set_id).except_(select(LOADS.c.set_id).where(~is_old))
    return _remove(store, is_old, SETS.c.set_id.in_(unused), dry_run)


def erase_loads(store: Store, user: str, dry_run: bool = False) -> dict[str, int]:
    return _remove(store, LOADS.c.user == user, SETS.c.user == user, dry_run)


UPKEEP = Upkeep(prune_loads, erase_loads)


def _remove(
    store: Store, loads: ColumnElement[bool], sets: ColumnElement[bool], dry_run: bool
) -> dict[str, int]:
    """In short transactions, between which the daemon can write."""
    counts = {}
    for rows, key, condition in ((LOADS, LOADS.c.id, loads), (SETS, SETS.c.set_id, sets)):
        with store.engine.connect() as connection:
            keys = list(connection.scalars(select(key).where(condition)))
        counts[rows.name] = len(keys)
        for batch in () if dry_run else _batches(keys):
            with store.engine.begin() as connection:
                connection.execute(delete(rows).where(key.in_(batch)))
    return counts


def _batches(ids: list[int]) -> Iterator[list[int]]:
    return (ids[start : start + _IDS_IN_A_QUERY] for start in range(0, len(ids), _IDS_IN_A_QUERY))
