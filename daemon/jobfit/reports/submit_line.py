"""The one line that a submitter sees."""

from jobfit.policy.rules import retries_itself
from jobfit.records.decision import Decision, Mode
from jobfit.records.request import Memory, MemoryKind, Trait
from jobfit.reports.rendering.wording import show_memory
from jobfit.units import GIB, MIB, show_seconds

_EVEN_ODDS = 0.5


def submit_line(decision: Decision) -> str:
    """Empty where nothing should be said. It holds none of the user's own text."""
    # Workflow engines parse what sbatch prints, some of them its standard error too. The control group
    # must behave as it would without us.
    if decision.mode is Mode.OBSERVE or decision.control_group or Trait.WORKFLOW in decision.request.traits:
        return ""
    outlook = []
    if decision.profile:
        is_doubtful = (decision.profile_confidence or 1) < _EVEN_ODDS
        outlook.append(f"perhaps {decision.profile} job" if is_doubtful else f"{decision.profile} job")
    if decision.estimate_seconds is not None:
        outlook.append(f"about {show_seconds(decision.estimate_seconds)}")
    parts = [", ".join(outlook)] if outlook else []
    parts.append(describe_memory(decision))
    if decision.placement:
        parts.append(f"steered to {decision.placement}")
    parts.extend(reason.text for reason in (*decision.warnings, *decision.advice))
    return f"jobfit: {'; '.join(parts)}"


def describe_memory(decision: Decision) -> str:
    asked, grant, resize = decision.request.memory, decision.grant, decision.resize
    if asked and resize:
        change = f"from {show_memory(asked)} to {show_memory(resize)}"
        if resize.unit_bytes > asked.unit_bytes:
            return f"memory raised {change}"
        rescuer = "the workflow's retry runs" if retries_itself(decision.request) else "it is rerun"
        return f"memory cut {change} (if it fails, {rescuer} as requested)"
    if asked and grant:
        return f"{as_sbatch_option(grant)} should do, in place of {show_memory(asked)}"
    if decision.expected_peak_bytes is None:
        return "too little history of jobs like this, so memory is left as requested"
    return "memory left as requested"


def as_sbatch_option(memory: Memory) -> str:
    option = "--mem-per-cpu" if memory.kind is MemoryKind.PER_CPU else "--mem"
    size = memory.unit_bytes
    return f"{option}={size // GIB}G" if size % GIB == 0 else f"{option}={size // MIB}M"
