"""The answer to `jobfit fit`."""

from typing import Any

from jobfit.render.wording import show_energy, show_profile
from jobfit.rpc.client import plain
from jobfit.units import printable, show_bytes, show_seconds
from jobfit.v1.fit_pb2 import Decision, FitResponse


def dry_run_object(response: FitResponse) -> dict[str, Any]:
    reasons = response.decision.reasons
    return {
        "profile": response.profile or None,
        **plain(response.decision),
        "reasons": [reason.text for reason in reasons],
        "rules": [reason.rule for reason in reasons],
    }


def dry_run_lines(response: FitResponse) -> list[str]:
    decision = response.decision
    memory = "as requested"
    if decision.memory_bytes != decision.requested_memory_bytes:
        memory = (
            f"{show_bytes(decision.memory_bytes)}, of {show_bytes(decision.requested_memory_bytes)} requested"
        )
    rows = [
        ("profile", show_profile(response.profile, decision.profile_confidence)),
        ("memory", memory),
        (
            "runtime",
            f"about {show_seconds(decision.estimate_seconds)}" if decision.estimate_seconds else "unknown",
        ),
        *([("energy", f"about {show_energy(decision.energy_joules)}")] if decision.energy_joules else []),
        ("mode", f"{decision.mode}: {_effect(decision)}"),
        *(("because", f"{reason.text} [{reason.rule}]") for reason in decision.reasons),
    ]
    return [f"{label:<8} {printable(text)}" for label, text in rows]


def _effect(decision: Decision) -> str:
    if not decision.applied:
        return "it would keep its request" + (" for now" if decision.enforceable else ", as it is exempt")
    if decision.memory_bytes > decision.requested_memory_bytes:
        return "its memory would be raised"
    return "that much would be booked, and it could still use all that it asks for"
