"""The tag: one word on a job that joins it to our decision, and holds its request.

    jobfit1:3fa9c0d2e1b44a07:n65536:8192:t90:cut

That is the grammar's version, the decision id, the original request (n per node, c per CPU, x0 unknown)
in MiB, the MiB that the job has now, the time_min that we set in minutes (t0 for none), and the state.
Up to three notes follow it: `waited:40s` for a wait for memory, then a PeakNote, then a RebookNote.
tests/vectors/tags.tsv holds the Lua and Python readers to one grammar.
"""

import json
import re
from dataclasses import astuple, dataclass, replace
from enum import StrEnum

from jobfit.core.records.request import Memory, MemoryKind
from jobfit.units import MIB

# The decision id and the name of the job that `jobfit doctor` rehearses with. Nothing is learned from it.
REHEARSAL_ID = "0" * 16
REHEARSAL_NAME = "jobfit-rehearsal"
_MAX_ANSWER_SECONDS = 600


class TagState(StrEnum):
    KEPT = "kept"  # Memory is as requested, or raised. A re-fit may still book it lower.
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
_END = "(?![0-9A-Za-z])"
_TAG_AND_NOTES = re.compile(
    rf"(?P<tag>{_TAG.pattern})(?: waited:(?P<seconds>[0-9]{{1,12}})s{_END})?"
    rf"(?: peak(?P<peak>(?::[0-9]{{1,12}}){{6}}){_END})?(?: rebook(?P<rebook>(?::[0-9]{{1,12}}){{2}}){_END})?"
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


@dataclass(frozen=True, slots=True)
class PeakNote:
    """What the agents have measured of a long run, on its heaviest node. Each adds to it."""

    peak_mib: int
    earlier_peak_mib: int  # At half its age.
    node_mib: int  # What the scheduler has reserved on each node.
    start_time: int
    age_seconds: int
    node_mask: int  # A bit for each node that has added to it.

    def __str__(self) -> str:
        return ":".join(map(str, ("peak", *astuple(self))))

    @property
    def answer_seconds(self) -> int:
        """How long the agents look for a RebookNote."""
        return min(_MAX_ANSWER_SECONDS, self.age_seconds)

    def is_from_all(self, nodes: int) -> bool:
        return self.node_mask == (1 << nodes) - 1


@dataclass(frozen=True, slots=True)
class RebookNote:
    """The booking that the daemon has chosen for a running job. It holds once the job has that memory."""

    unit_mib: int  # Per node or per CPU, as the request is.
    node_mib: int  # A running job's memory can only be set per node.

    def __str__(self) -> str:
        return f"rebook:{self.unit_mib}:{self.node_mib}"


@dataclass(frozen=True, slots=True)
class Notes:
    waited_seconds: int = 0
    peak: PeakNote | None = None
    rebook: RebookNote | None = None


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
    return _TAG_AND_NOTES.sub("", field).strip()


def find_notes(field: str) -> Notes:
    match = _TAG_AND_NOTES.search(field)
    if match is None:
        return Notes()
    peak, rebook = ([int(text) for text in (match[name] or "").split(":")[1:]] for name in ("peak", "rebook"))
    return Notes(
        int(match["seconds"] or 0), PeakNote(*peak) if peak else None, RebookNote(*rebook) if rebook else None
    )


def put_notes(field: str, notes: Notes) -> str:
    """They follow the tag, so in a JSON object they are part of the tag's member."""
    wait = notes.waited_seconds and f"waited:{notes.waited_seconds}s"
    text = "".join(f" {note}" for note in (wait, notes.peak, notes.rebook) if note)
    return _TAG_AND_NOTES.sub(lambda match: match["tag"] + text, field, count=1)


def find_wait_seconds(field: str) -> int:
    """How long the job has waited for memory, by its node's agent."""
    return find_notes(field).waited_seconds


def put_wait(field: str, seconds: int) -> str:
    return put_notes(field, replace(find_notes(field), waited_seconds=seconds))


def rebooked_tag(field: str, node_bytes: int | None) -> Tag | None:
    """The tag of a job that was rebooked while it ran, or None. `node_bytes` is its memory, if per node.

    The tag itself is written only after the memory, so that a crash between the two leaves no job misread.
    """
    tag, note = find_tag(field), find_notes(field).rebook
    if not (tag and note and node_bytes == note.node_mib * MIB and (tag.is_cut or not tag.is_final)):
        return None
    return replace(tag, held_unit_bytes=note.unit_mib * MIB, state=tag.state if tag.is_cut else TagState.CUT)
