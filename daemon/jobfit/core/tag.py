"""The tag: one word on a job that joins it to our decision, and holds its request.

    jobfit1:3fa9c0d2e1b44a07:n65536:8192:t90:cut

That is the grammar's version, the decision id, the original request (n per node, c per CPU, x0 unknown)
in MiB, the MiB that the job has now, the time_min that we set in minutes (t0 for none), and the state.
A job that has waited for memory has a note after its tag, such as `waited:40s`.
tests/vectors/tags.tsv holds the Lua and Python readers to one grammar.
"""

import json
import re
from dataclasses import dataclass, replace
from enum import StrEnum

from jobfit.core.records.request import Memory, MemoryKind
from jobfit.units import MIB

# The decision id of the job that `jobfit doctor` rehearses with. The daemon ignores it.
REHEARSAL_ID = "0" * 16


class TagState(StrEnum):
    KEPT = "kept"  # Memory is as requested, or raised. A re-fit may still cut it.
    CUT = "cut"  # Booked below its request.
    RETRY = "retry"  # As cut. Only release 0.1.0 wrote it, and histories hold it.
    EVICTED = "evicted"  # Booked below its request, and ended in a shortage. Final.
    RESCUED = "rescued"  # Requeued as first requested. Final.
    UNDONE = "undone"  # Restored or changed by someone, and left alone. Final.


_KIND_OF_LETTER = {"n": MemoryKind.PER_NODE, "c": MemoryKind.PER_CPU}
_LETTER_OF_KIND = {kind: letter for letter, kind in _KIND_OF_LETTER.items()}
_NUMBER = "(0|[1-9][0-9]{0,11})"
_TAG = re.compile(
    rf"(?<![0-9A-Za-z])jobfit1:([0-9a-f]{{16}}):([ncx]){_NUMBER}:{_NUMBER}:t{_NUMBER}:"
    rf"({'|'.join(TagState)})(?![0-9A-Za-z])"
)
_TAG_AND_WAIT = re.compile(rf"{_TAG.pattern}(?: waited:(?P<seconds>[0-9]{{1,12}})s(?![0-9A-Za-z]))?")


@dataclass(frozen=True, slots=True)
class Tag:
    decision_id: str
    original: Memory | None
    held_unit_bytes: int
    soft_limit_minutes: int
    state: TagState

    def __str__(self) -> str:
        original = self.original
        request = f"{_LETTER_OF_KIND[original.kind]}{original.unit_bytes // MIB}" if original else "x0"
        held_mib = self.held_unit_bytes // MIB
        return f"jobfit1:{self.decision_id}:{request}:{held_mib}:t{self.soft_limit_minutes}:{self.state}"

    @property
    def held(self) -> Memory | None:
        return self.original and Memory(self.original.kind, self.held_unit_bytes)

    @property
    def is_cut(self) -> bool:
        return self.state in (TagState.CUT, TagState.RETRY, TagState.EVICTED)

    @property
    def is_final(self) -> bool:
        return self.state in (TagState.EVICTED, TagState.RESCUED, TagState.UNDONE)

    @property
    def bears_a_change(self) -> bool:
        """The job has a size or a time_min of ours."""
        is_resized = self.held != self.original and (self.is_cut or not self.is_final)
        return is_resized or bool(self.soft_limit_minutes)

    def restored(self, state: TagState) -> "Tag":
        original_bytes = self.original.unit_bytes if self.original else 0
        return replace(self, held_unit_bytes=original_bytes, soft_limit_minutes=0, state=state)


def find_tag(field: str | None) -> Tag | None:
    """The first tag in a job's field, whatever else the field holds."""
    match = _TAG.search(field) if field else None
    if match is None:
        return None
    decision_id, letter, original_mib, held_mib, minutes, state = match.groups()
    kind = _KIND_OF_LETTER.get(letter)
    original = Memory(kind, int(original_mib) * MIB) if kind else None
    return Tag(decision_id, original, int(held_mib) * MIB, int(minutes), TagState(state))


def put_tag(field: str | None, tag: Tag) -> str:
    """The field with this tag in place of any other. A JSON object stays one."""
    if not field:
        return str(tag)
    replaced, count = _TAG.subn(str(tag), field)
    if count:
        return replaced
    text = field.strip()
    if text.startswith("{") and text.endswith("}"):
        members = text[1:-1]
        return f'{{{members}{"," if members.strip() else ""}"jobfit":{json.dumps(str(tag))}}}'
    return f"{field} {tag}"


def without_tag(field: str) -> str:
    return _TAG_AND_WAIT.sub("", field).strip()


def find_wait_seconds(field: str) -> int:
    """How long the job has waited for memory, by its node's agent."""
    match = _TAG_AND_WAIT.search(field)
    return int(match["seconds"] or 0) if match else 0


def put_wait(field: str, seconds: int) -> str:
    """The note follows the tag, so in a JSON object it is part of the tag's member."""
    return _TAG_AND_WAIT.sub(lambda match: f"{match[0].partition(' ')[0]} waited:{seconds}s", field, count=1)
