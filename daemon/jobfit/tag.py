"""The tag: one word on a job that joins it to our decision, and is enough to rescue or undo it.

    jobfit1:3fa9c0d2e1b44a07:n65536:8192:t90:cut

That is the grammar's version, the decision id, the original request (n per node, c per CPU, x0 unknown)
in MiB, the MiB that the job has now, the time_min that we set in minutes (t0 for none), and the state.
tests/vectors/tags.tsv holds the Lua, shell and Python readers to one grammar.
"""

import json
import re
from dataclasses import dataclass, replace
from enum import StrEnum

from jobfit.records.request import Memory, MemoryKind
from jobfit.units import MIB

# The decision id of the job that `jobfit doctor` makes fail on purpose. The daemon ignores it.
REHEARSAL_ID = "0" * 16


class TagState(StrEnum):
    KEPT = "kept"  # Memory is as requested, or raised. A re-fit may still cut it.
    CUT = "cut"  # The epilog rescues it if it fails.
    RETRY = "retry"  # Cut, with a workflow engine's own retry as the rescue.
    RESCUED = "rescued"  # Requeued as first requested. Final.
    UNDONE = "undone"  # Restored or changed by someone, and left alone. Final.


_KIND_OF_LETTER = {"n": MemoryKind.PER_NODE, "c": MemoryKind.PER_CPU}
_LETTER_OF_KIND = {kind: letter for letter, kind in _KIND_OF_LETTER.items()}
_NUMBER = "(0|[1-9][0-9]{0,11})"
_TAG = re.compile(
    rf"(?<![0-9A-Za-z])jobfit1:([0-9a-f]{{16}}):([ncx]){_NUMBER}:{_NUMBER}:t{_NUMBER}:"
    rf"({'|'.join(TagState)})(?![0-9A-Za-z])"
)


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
        return self.state in (TagState.CUT, TagState.RETRY)

    @property
    def is_final(self) -> bool:
        return self.state in (TagState.RESCUED, TagState.UNDONE)

    @property
    def bears_a_change(self) -> bool:
        """The job has a size or a time_min of ours."""
        return bool(self.soft_limit_minutes) or (not self.is_final and self.held != self.original)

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
    return _TAG.sub("", field).strip()
