"""Containers that clear their oldest entries, so that the engine's state is bounded."""

import base64
from array import array
from collections import OrderedDict, deque
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from typing import Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from jobfit.core.records.request import Request

V = TypeVar("V")

MIN_NEW_RUNS = 100  # Between two trainings.
_KEPT_ROWS = 12_000
_NEW_ROWS_PER_HELD_OUT = 3
_MAX_HELD_OUT = 400
_MAX_ANSWERS = 1000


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


class SiblingCache(Generic[V]):
    """Siblings come in bursts, and get the same answer until something is learned."""

    def __init__(self) -> None:
        self._answers: dict[Hashable, V] = {}

    def get(self, request: Request, context: Hashable, compute: Callable[[], V]) -> V:
        """`context` is the key of its group, and whatever else the answer rests on."""
        memory = request.memory
        key = (
            context,
            memory and (memory.kind, memory.unit_bytes),  # A dataclass is slow to hash and compare.
            request.nodes,
            request.time_limit_seconds,
            request.account,
            request.partition,
            request.traits,
        )
        answer = self._answers.get(key)
        if answer is None:
            if len(self._answers) >= _MAX_ANSWERS:
                self._answers.clear()
            answer = self._answers[key] = compute()
        return answer

    def clear(self) -> None:
        self._answers.clear()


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


@dataclass(frozen=True, slots=True)
class TrainingSet:
    rows: Rows
    held_out: int  # The latest rows, which the model in use has not seen, and on which the two are compared.
    current: str | None


@dataclass(slots=True)
class TrainingData:
    """One model's training rows, and the model in use."""

    rows: Rows
    new_rows: int = 0
    model: str | None = None

    @staticmethod
    def of(row_width: int) -> "TrainingData":
        return TrainingData(Rows(row_width, _KEPT_ROWS))

    def add(self, features: bytes, *outcome: float) -> None:
        self.rows.append_packed(features + pack(outcome))
        self.new_rows += 1

    def training_set(self, min_rows: int) -> TrainingSet | None:
        if len(self.rows) < min_rows or self.new_rows < MIN_NEW_RUNS // 2:
            return None
        held_out = min(self.new_rows // _NEW_ROWS_PER_HELD_OUT, _MAX_HELD_OUT)
        self.new_rows = 0
        return TrainingSet(self.rows.copy(), held_out, self.model)
