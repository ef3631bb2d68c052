"""A decision as a message."""

from jobfit.core.records.decision import Decision
from jobfit.v1 import fit_pb2


def to_message(decision: Decision) -> fit_pb2.Decision:
    reasons = (*decision.reasons, *decision.warnings, *decision.advice, *decision.exemptions, *decision.holds)
    return fit_pb2.Decision(
        mode=decision.mode,
        family=decision.family,
        requested_memory_bytes=decision.request.memory_bytes,
        memory_bytes=decision.memory_bytes,
        enforceable=decision.enforceable,
        applied=decision.resize is not None,
        is_booking=decision.is_booking,
        estimate_seconds=decision.estimate_seconds,
        risk=decision.risk,
        profile_confidence=decision.profile_confidence,
        energy_joules=decision.energy_joules,
        steered_to=str(decision.placement) if decision.placement else None,
        reasons=[fit_pb2.Reason(rule=reason.rule, text=reason.text) for reason in reasons],
    )
