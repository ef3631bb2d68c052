"""The engine's state as it is stored: a snapshot, and all that the engine was told after it.

The daemon never stops to write a snapshot. It journals its events, and another process folds them into the
last snapshot; the engine is deterministic, so that gives the same engine.
"""

from dataclasses import dataclass
from typing import Any, cast, get_args

from pydantic import TypeAdapter

from jobfit.core.events import Event
from jobfit.errors import JobfitError
from jobfit.settings import Settings


@dataclass(frozen=True, slots=True)
class Configured:
    """Later events were decided under these settings."""

    settings: Settings


@dataclass(frozen=True, slots=True)
class FedUpTo:
    """The engine has been told of every run up to this place in the store."""

    cursor: int


Entry = Event | Configured | FedUpTo

_ADAPTERS: dict[str, TypeAdapter[Any]] = {kind.__name__: TypeAdapter(kind) for kind in get_args(Entry)}


def encode(entry: Entry) -> str:
    kind = type(entry).__name__
    return f"{kind} {_ADAPTERS[kind].dump_json(entry).decode()}"


def decode(line: str) -> Entry:
    kind, _, body = line.partition(" ")
    try:
        return cast(Entry, _ADAPTERS[kind].validate_json(body))
    except (KeyError, ValueError):
        raise JobfitError(f"the journal holds an unreadable entry of kind {kind[:40]!r}") from None
