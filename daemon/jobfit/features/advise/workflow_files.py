"""Advice as a Nextflow config, a Snakemake profile or JSON. Step names are identifiers, checked before."""

from collections.abc import Sequence

from jobfit.core.records.request import Memory, MemoryKind
from jobfit.features.advise.sizes import StepAdvice
from jobfit.units import MIB, printable, show_bytes, show_seconds

_PRINCIPLE = (
    "A task first gets the memory that jobfit fitted. If it fails, its retry gets what was asked before."
)
_WHEN = "It is not needed where jobfit enforces on Slurm: there a task is booked so, and keeps its request."


def nextflow_config(steps: Sequence[StepAdvice]) -> str:
    lines = [
        "// Use with: nextflow run PIPELINE -c THIS_FILE",
        f"// {_PRINCIPLE}",
        f"// {_WHEN}",
        "// For these processes it replaces the pipeline's own errorStrategy and maxRetries.",
        "process {",
    ]
    for step in steps:
        if step.attempts:
            *early, last = (f"{_job_bytes(step, memory) // MIB}.MB" for memory in step.attempts)
            choices = "".join(f"task.attempt == {n} ? {size} : " for n, size in enumerate(early, start=1))
            lines += [
                f"    // {_evidence(step)}",
                f"    withName: '{step.name}' {{",
                f"        memory = {{ {choices}{last} }}",
                "        errorStrategy = 'retry'",
                f"        maxRetries = {len(early)}",
                "    }",
            ]
    return "\n".join([*lines, "}", *_unchanged(steps, "//"), ""])


def snakemake_profile(steps: Sequence[StepAdvice]) -> str:
    lines = [
        "# Save as FOLDER/config.yaml, and use with: snakemake --workflow-profile FOLDER",
        f"# {_PRINCIPLE}",
        f"# {_WHEN}",
    ]
    fitted = [step for step in steps if step.attempts]
    lines.append(f"retries: {max((len(step.attempts) - 1 for step in fitted), default=0)}")
    if fitted:
        lines.append("set-resources:")
    for step in fitted:
        *early, last = (memory.unit_bytes // MIB for memory in step.attempts)
        choices = "".join(f"{size} if attempt == {n} else " for n, size in enumerate(early, start=1))
        resource = "mem_mb_per_cpu" if step.attempts[0].kind is MemoryKind.PER_CPU else "mem_mb"
        # Quoted, or YAML would take a rule named `on` or `no` for a truth value.
        lines += [f"  # {_evidence(step)}", f'  "{step.name}":', f'    {resource}: "{choices}{last}"']
    return "\n".join([*lines, *_unchanged(steps, "#"), ""])


def advice_rows(steps: Sequence[StepAdvice]) -> list[dict[str, object]]:
    return [
        {
            "name": step.name,
            "runs": step.runs,
            "requested_memory_bytes": step.request.memory_bytes,
            "memory_bytes": _job_bytes(step, step.attempts[0]) if step.attempts else None,
            "highest_peak_bytes": step.highest_peak_bytes,
            "estimate_seconds": step.estimate_seconds,
            "why_unchanged": step.why_unchanged,
        }
        for step in steps
    ]


def _job_bytes(step: StepAdvice, memory: Memory) -> int:
    return memory.job_bytes(step.request.nodes, step.request.cpus)


def _evidence(step: StepAdvice) -> str:
    text = f"{step.runs:,} runs, which used up to {show_bytes(step.highest_peak_bytes or 0)}"
    text += f" of {show_bytes(step.request.memory_bytes or 0)}."
    return (
        f"{text} Expect about {show_seconds(step.estimate_seconds)} each." if step.estimate_seconds else text
    )


def _unchanged(steps: Sequence[StepAdvice], comment: str) -> list[str]:
    lines = [
        f"{comment}   {step.name}: {printable(step.why_unchanged)}" for step in steps if step.why_unchanged
    ]
    return ["", f"{comment} Left as they are:", *lines] if lines else []
