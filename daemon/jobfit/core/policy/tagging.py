"""The tag that carries out a decision."""

from jobfit.core.records.decision import Decision
from jobfit.core.tag import Tag, TagState
from jobfit.units import MINUTE


def tag_for(decision: Decision) -> Tag:
    original = decision.request.memory
    held = decision.resize or original
    state = TagState.KEPT
    if original and held and held.unit_bytes < original.unit_bytes:
        state = TagState.CUT
    soft_limit_minutes = (decision.soft_limit_seconds or 0) // MINUTE
    return Tag(decision.decision_id, original, held.unit_bytes if held else 0, soft_limit_minutes, state)
