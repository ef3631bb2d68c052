"""The answer to `jobfit advise SCRIPT`: lines that can be pasted into the script as they are."""

from typing import Any

from jobfit.core.records.decision import MAX_ADVISED_RISK
from jobfit.core.records.request import Memory, MemoryKind
from jobfit.core.records.site import Site
from jobfit.render.submit_line import as_sbatch_option
from jobfit.render.wording import show_profile
from jobfit.rpc.client import dry_run_object
from jobfit.rpc.submission import to_request
from jobfit.settings.policy import PatternSettings
from jobfit.units import MIB, printable, show_bytes, show_seconds
from jobfit.v1.fit_pb2 import FitRequest, FitResponse


def script_advice(request: FitRequest, response: FitResponse) -> dict[str, Any]:
    return {"sbatch_options": suggested_options(request, response), **dry_run_object(response)}


def suggested_options(message: FitRequest, response: FitResponse) -> list[str]:
    """Memory keeps the kind in which the script asks for it."""
    decision = response.decision
    if not decision.memory_bytes or decision.memory_bytes == decision.requested_memory_bytes:
        return []
    if decision.risk > MAX_ADVISED_RISK:
        return []
    request = to_request(message, Site(), PatternSettings())
    kind = request.memory.kind if request.memory else MemoryKind.PER_NODE
    units = Memory(kind, 1).job_bytes(request.nodes, request.cpus)
    return [as_sbatch_option(Memory(kind, -(-decision.memory_bytes // (units * MIB)) * MIB))]


def script_advice_lines(request: FitRequest, response: FitResponse) -> list[str]:
    decision = response.decision
    options = suggested_options(request, response)
    notes = [] if options else ["jobfit suggests no change to this script."]
    if options and decision.requested_memory_bytes:
        sizes = show_bytes(decision.memory_bytes), show_bytes(decision.requested_memory_bytes)
        notes.append("memory: {} in all, in place of {}".format(*sizes))
        is_lower = decision.memory_bytes < decision.requested_memory_bytes
        if is_lower and decision.applied:
            notes.append("jobfit books only this much anyway. Asking for it makes it the job's limit too.")
    if response.profile:
        notes.append(f"profile: {show_profile(response.profile, decision.profile_confidence)}")
    if decision.estimate_seconds:
        notes.append(f"runtime: about {show_seconds(decision.estimate_seconds)}")
    notes += (reason.text for reason in decision.reasons)
    return [*(f"#SBATCH {option}" for option in options), *(f"# {printable(note)}" for note in notes)]
