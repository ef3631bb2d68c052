"""What the two ways of reading the queue share: how a record is addressed, and what its words mean."""

from collections.abc import Iterable

from jobfit.core.policy.opt_out import OPT_OUT_WORDS, word_in_comment
from jobfit.core.records.request import Memory, MemoryKind, Trait
from jobfit.core.records.run import State
from jobfit.core.tag import Tag
from jobfit.schedulers.spans import show_spans, spans_of

_WAITING = ("EXPEDITING", "REQUEUED", "REQUEUE_FED", "REQUEUE_HOLD", "RESV_DEL_HOLD", "SPECIAL_EXIT")
_STATES = {state.name: state for state in State if state is not State.RESIZING} | dict.fromkeys(
    _WAITING, State.PENDING
)


def state_of(word: str) -> State:
    """A job that is completing, or in a state that we do not know, counts as running: it is left alone."""
    return _STATES.get(word, State.RUNNING)


def array_address(array_job_id: str, task_ids: Iterable[int]) -> str:
    """Never the bare id, which stands for every task of the array, the running ones too."""
    return f"{array_job_id}_{show_spans(spans_of(task_ids))}"


def traits_of(*, deadline: bool, reservation: bool, exclusive: bool, comment: str) -> frozenset[Trait]:
    present = {
        Trait.DEADLINE: deadline,
        Trait.RESERVATION: reservation,
        Trait.EXCLUSIVE: exclusive,
        Trait.OPTED_OUT: word_in_comment(comment) in OPT_OUT_WORDS,
    }
    return frozenset(trait for trait, holds in present.items() if holds)


def presumed_kind(tag: Tag | None) -> MemoryKind:
    """For a job with one CPU on each node, whose memory is the same under either kind."""
    return tag.original.kind if tag and tag.original else MemoryKind.PER_NODE


def memory_of(kind: MemoryKind, unit_bytes: int) -> Memory | None:
    """A size of 0 asks for all of each node."""
    return Memory(kind, unit_bytes) if unit_bytes else None
