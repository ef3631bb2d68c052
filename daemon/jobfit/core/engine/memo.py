"""Siblings come in bursts, and get the same answer until something is learned."""

from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

from jobfit.core.records.request import Request

_MOST_ANSWERS = 1000

Answer = TypeVar("Answer")


class SiblingMemo(Generic[Answer]):
    def __init__(self) -> None:
        self._answers: dict[Hashable, Answer] = {}

    def recall(self, request: Request, context: Hashable, work_out: Callable[[], Answer]) -> Answer:
        """`context` is the key of its circle, and whatever else the answer rests on."""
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
            if len(self._answers) >= _MOST_ANSWERS:
                self._answers.clear()
            answer = self._answers[key] = work_out()
        return answer

    def forget(self) -> None:
        self._answers.clear()
