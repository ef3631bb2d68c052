"""The one line that a submitter sees."""

from collections.abc import Iterator

from jobfit.core.records.decision import Decision, Mode
from jobfit.core.records.request import Memory, MemoryKind, Trait
from jobfit.render.wording import show_memory
from jobfit.units import GIB, MIB, show_seconds

MAX_LINE_LENGTH = 100 - len("sbatch: ")  # Slurm puts the command's name in front.

UNKNOWN_WORD = "unknown_word"  # The rule of the warning about a word such as `jobfit=of`.

_EVEN_ODDS = 0.5
# A smaller saving is not worth editing a script for.
_MIN_ADVISED_SHARE = 0.25
_MIN_ADVISED_BYTES = 256 * MIB
_SHORT_ADVICE = {"idle_cpus": "fewer CPUs may do", "idle_gpus": "fewer GPUs may do"}

_Point = tuple[str, str]  # One thing to say: in full, and in short.


def submit_line(decision: Decision) -> str:
    """Empty where there is nothing to say."""
    # Workflow engines parse what sbatch prints, some of them its standard error too.
    if decision.mode is Mode.OFF or Trait.WORKFLOW in decision.request.traits:
        return ""
    # The control group must behave as it would without us.
    if decision.mode is Mode.OBSERVE or decision.control_group:
        return next((_line([each.text]) for each in decision.warnings if each.rule == UNKNOWN_WORD), "")
    # As many points as fit in short; then as many of those in full; then the forecast, if there is room.
    points: list[_Point] = []
    parts: list[str] = []
    for full, short in _points(decision):
        if _fits([*parts, short]):
            points.append((full, short))
            parts.append(short)
    if not parts:
        return ""
    for at, (full, _) in enumerate(points):
        if _fits(longer := [*parts[:at], full, *parts[at + 1 :]]):
            parts = longer
    forecast = next((text for text in _forecasts(decision) if _fits([*parts, text])), None)
    return _line([*parts, forecast] if forecast else parts)


def as_sbatch_option(memory: Memory) -> str:
    option = "--mem-per-cpu" if memory.kind is MemoryKind.PER_CPU else "--mem"
    size = memory.unit_bytes
    return f"{option}={size // GIB}G" if size % GIB == 0 else f"{option}={size // MIB}M"


def _line(parts: list[str]) -> str:
    return f"jobfit: {'; '.join(parts)}"


def _fits(parts: list[str]) -> bool:
    return len(_line(parts)) <= MAX_LINE_LENGTH


def _points(decision: Decision) -> Iterator[_Point]:
    """The most important first: what is done to the job, then what may go wrong, then advice."""
    asked, grant = decision.request.memory, decision.advised
    if asked and decision.resize:
        yield _resize(asked, decision.resize)
    if decision.placement:
        yield (
            f"steered to {decision.placement}",
            "steered to a smaller GPU" if decision.placement.gres else "steered to other nodes",
        )
    for warning in decision.warnings:
        yield warning.text, warning.text.partition(":")[0]
    if asked and grant and not decision.resize and _is_worth_advising(decision):
        advice = f"{as_sbatch_option(grant)} should do"
        yield f"{advice}, in place of {show_memory(asked)}", advice
    for reason in decision.advice:
        yield reason.text, _SHORT_ADVICE.get(reason.rule, reason.text)


def _resize(asked: Memory, resize: Memory) -> _Point:
    before, after = show_memory(asked), show_memory(resize)
    if resize.unit_bytes > asked.unit_bytes:
        return f"memory raised from {before} to {after}", f"memory raised to {after}"
    return f"booked {after}; the job may still use all its {before}", f"booked {after}, may use {before}"


def _is_worth_advising(decision: Decision) -> bool:
    asked_bytes = decision.request.memory_bytes or 0
    saved_bytes = asked_bytes - (decision.memory_bytes or 0)
    return saved_bytes < 0 or saved_bytes >= max(_MIN_ADVISED_BYTES, _MIN_ADVISED_SHARE * asked_bytes)


def _forecasts(decision: Decision) -> list[str]:
    """Its profile and runtime, and each alone."""
    parts = []
    if decision.profile:
        is_doubtful = (decision.profile_confidence or 1) < _EVEN_ODDS
        parts.append(f"perhaps {decision.profile} job" if is_doubtful else f"{decision.profile} job")
    if decision.estimate_seconds is not None:
        parts.append(f"about {show_seconds(decision.estimate_seconds)}")
    return [", ".join(parts), *reversed(parts)]
