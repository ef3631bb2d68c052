"""Containers that forget their oldest entries, so that the engine's state is bounded."""

import base64
from array import array
from collections import OrderedDict, deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

V = TypeVar("V")


def pack(values: Iterable[float]) -> bytes:
    return array("f", values).tobytes()


@dataclass(slots=True)
class Recent(Generic[V]):
    """A table that drops the key written longest ago. Reading changes nothing."""

    capacity: int
    entries: OrderedDict[str, V] = field(default_factory=OrderedDict)

    def get(self, key: str) -> V | None:
        return self.entries.get(key)

    def put(self, key: str, value: V) -> None:
        self.entries[key] = value
        self.entries.move_to_end(key)
        if len(self.entries) > self.capacity:
            self.entries.popitem(last=False)

    def touch(self, key: str, create: Callable[[], V]) -> V:
        """The entry, made if it is missing, for the caller to change."""
        value = self.entries.get(key)
        if value is None:
            self.put(key, value := create())
        else:
            self.entries.move_to_end(key)
        return value


@dataclass(slots=True)
class Rows:
    """The latest training rows, as float32."""

    width: int
    capacity: int
    packed: deque[bytes] = field(default_factory=deque)

    def __len__(self) -> int:
        return len(self.packed)

    def append(self, row: Iterable[float]) -> None:
        self.append_packed(pack(row))

    def append_packed(self, row: bytes) -> None:
        self.packed.append(row)
        if len(self.packed) > self.capacity:
            self.packed.popleft()

    def copy(self) -> "Rows":
        return Rows(self.width, self.capacity, self.packed.copy())

    def array(self) -> NDArray[np.float32]:
        """Oldest first."""
        return np.frombuffer(b"".join(self.packed), dtype=np.float32).reshape(-1, self.width)

    def dump(self) -> str:
        return base64.b64encode(b"".join(self.packed)).decode()

    def load(self, dumped: str) -> None:
        rows = np.frombuffer(base64.b64decode(dumped), dtype=np.float32).reshape(-1, self.width)
        self.packed = deque(row.tobytes() for row in rows)
