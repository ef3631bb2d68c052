"""What the two ways of reading the queue share: how a record is addressed, and what its words mean."""

import re
from collections.abc import Iterable
from itertools import groupby

from jobfit.records.request import Memory, MemoryKind, Trait
from jobfit.records.run import State
from jobfit.tag import Tag

_WAITING = ("REQUEUED", "REQUEUE_FED", "REQUEUE_HOLD", "RESV_DEL_HOLD", "SPECIAL_EXIT")
_STATES = {state.name: state for state in State if state is not State.RESIZING} | dict.fromkeys(
    _WAITING, State.PENDING
)
# Such as 12, 12_*(unfulfilled) or 12+30, but not the single task 12_3.
_WHOLE_JOB = re.compile(r":(\d+)(?:_\*)?(?=$|[:(+])")
_OPT_OUT = re.compile(r"\bjobfit=(off|never)\b", re.IGNORECASE)


def state_of(word: str) -> State:
    """A job that is completing, or in a state that we do not know, counts as running: it is left alone."""
    return _STATES.get(word, State.RUNNING)


def array_address(array_job_id: str, task_ids: Iterable[int]) -> str:
    """Never the bare id, which stands for every task of the array, the running ones too."""
    ordered = sorted(task_ids)
    if len(ordered) == 1:
        return f"{array_job_id}_{ordered[0]}"
    ranges = []
    for _, pairs in groupby(enumerate(ordered), lambda pair: pair[1] - pair[0]):
        run = [task_id for _, task_id in pairs]
        ranges.append(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]))
    return f"{array_job_id}_[{','.join(ranges)}]"


def task_ids_in(expression: str) -> list[int]:
    """Of an expression that Slurm or `array_address` wrote, such as 1-9:2,12."""
    task_ids: list[int] = []
    for item in expression.strip("[]").partition("%")[0].split(","):
        span, _, step = item.partition(":")
        first, _, last = span.partition("-")
        task_ids += range(int(first), int(last or first) + 1, int(step or 1))
    return task_ids


def whole_dependencies(dependency: str) -> frozenset[str]:
    return frozenset(
        job_id
        for item in re.split("[,?]", dependency)
        if not item.startswith("aftercorr")
        for job_id in _WHOLE_JOB.findall(item)
    )


def traits_of(
    *, deadline: bool, requeue: bool, reservation: bool, exclusive: bool, restarts: int, comment: str
) -> frozenset[Trait]:
    present = {
        Trait.DEADLINE: deadline,
        Trait.NO_REQUEUE: not requeue,
        Trait.RESERVATION: reservation,
        Trait.EXCLUSIVE: exclusive,
        Trait.RERUN: restarts,
        Trait.OPTED_OUT: _OPT_OUT.search(comment),
    }
    return frozenset(trait for trait, holds in present.items() if holds)


def presumed_kind(tag: Tag | None) -> MemoryKind:
    """For a job with one CPU on each node, whose memory is the same under either kind."""
    return tag.original.kind if tag and tag.original else MemoryKind.PER_NODE


def memory_of(kind: MemoryKind, unit_bytes: int) -> Memory | None:
    """A size of 0 asks for all of each node."""
    return Memory(kind, unit_bytes) if unit_bytes else None
