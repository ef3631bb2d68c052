"""Advice as a Nextflow config, a Snakemake profile or JSON. Step names are identifiers, checked before."""

import math
from collections.abc import Sequence

from jobfit.features.advise.steps import StepAdvice
from jobfit.units import MIB, printable, show_bytes, show_seconds

_PRINCIPLE = (
    "A task first gets the memory that jobfit fitted. If it fails, its retry gets what was asked before."
)
_WHEN = "It is not needed where jobfit enforces: there a task is booked so, and keeps its request."

# In Snakemake, a profile's key replaces the same key of the profiles before it, whole. Which those are is
# known only when it runs, so the profile asks it then, in the template language that it has for profiles.
_KEEP_OTHER_PROFILES = """\
# This part keeps the settings of your other profiles, which Snakemake would replace with those below.
__use_yte__: true
__definitions__:
  - |
    def read_other_profiles():
        import itertools, os, sys
        from snakemake.cli import parse_args
        if os.environ.get("JOBFIT_READS_PROFILES"):  # This file is one of them.
            return {}
        os.environ["JOBFIT_READS_PROFILES"] = "1"
        options = itertools.takewhile(lambda word: word != "--", sys.argv[1:])
        parser, _ = parse_args([*options, "--workflow-profile="])
        del os.environ["JOBFIT_READS_PROFILES"]
        sources = parser.get_source_to_settings_dict()
        files = [settings for source, settings in sources.items() if source.startswith("config_file")]
        return {a.option_strings[0][2:]: v for file in files for a, v in file.values() if a.option_strings}
  - other = read_other_profiles()
  - |
    other_resources = {}
    for entry in other.pop("set-resources", []):
        rule, name, value = entry.replace("=", ":", 1).split(":", 2)
        other_resources.setdefault(rule, {})[name] = int(value) if value.isdigit() else value
  - |
    def but_memory(rule):
        resources = other_resources.pop(rule, {})
        return {k: v for k, v in resources.items() if k not in ("mem", "mem_mb", "mem_mib", "mem_mb_per_cpu")}
?if other: ?other
"""


def nextflow_config(steps: Sequence[StepAdvice]) -> str:
    lines = [
        "// Use with: nextflow run PIPELINE -c THIS_FILE",
        f"// {_PRINCIPLE}",
        f"// {_WHEN}",
        "// For these processes it replaces the pipeline's own errorStrategy and maxRetries.",
        "process {",
    ]
    for step in steps:
        if step.attempts_bytes:
            *early, last = (f"{size // MIB}.MB" for size in step.attempts_bytes)
            choices = "".join(f"task.attempt == {n} ? {size} : " for n, size in enumerate(early, start=1))
            lines += [
                f"    // {_evidence(step)}",
                f"    withName: '{_selector(step.name)}' {{",
                f"        memory = {{ {choices}{last} }}",
                "        errorStrategy = 'retry'",
                f"        maxRetries = {len(early)}",
                "    }",
            ]
    return "\n".join([*lines, "}", *_unchanged(steps, "//"), ""])


def _selector(process: str) -> str:
    """A regular expression for the whole name. In a job's name, Nextflow has put _ for each colon."""
    return process if ":" in process else process.replace("_", "[_:]")


def snakemake_profile(steps: Sequence[StepAdvice]) -> str:
    lines = [
        "# Save as FOLDER/config.yaml, and use with: snakemake --workflow-profile FOLDER",
        f"# {_PRINCIPLE}",
        f"# {_WHEN}",
        "",
        _KEEP_OTHER_PROFILES,
    ]
    fitted = [step for step in steps if step.attempts_bytes]
    if fitted:
        retries = max(len(step.attempts_bytes) - 1 for step in fitted)
        lines += [
            f"retries: {retries}",
            f'?if int(other.get("retries", 0)) > {retries}:',
            '  retries: ?other["retries"]',
        ]
    lines.append("set-resources:")
    for step in fitted:
        # Quoted, or YAML would take a rule named `on` or `no` for a truth value.
        lines += [f"  # {_evidence(step)}", f'  "{step.name}":', f'    ?if True: ?but_memory("{step.name}")']
        lines.append(f'    mem_mb: "{_by_attempt(step, step.request.nodes)}"')
        if not step.is_per_node:  # A rule that has this one is submitted by it, whatever its mem_mb.
            lines.append(f'    mem_mb_per_cpu: "{_by_attempt(step, step.request.cpus)}"')
    return "\n".join([*lines, "  ?if True: ?other_resources", *_unchanged(steps, "#"), ""])


def _by_attempt(step: StepAdvice, parts: int) -> str:
    *early, last = (math.ceil(size / parts / MIB) for size in step.attempts_bytes)
    return "".join(f"{size} if attempt == {n} else " for n, size in enumerate(early, start=1)) + str(last)


def advice_rows(steps: Sequence[StepAdvice]) -> list[dict[str, object]]:
    return [
        {
            "name": step.name,
            "runs": step.runs,
            "requested_memory_bytes": step.request.memory_bytes,
            "memory_bytes": step.attempts_bytes[0] if step.attempts_bytes else None,
            "highest_peak_bytes": step.highest_peak_bytes,
            "estimate_seconds": step.estimate_seconds,
            "why_unchanged": step.why_unchanged,
        }
        for step in steps
    ]


def _evidence(step: StepAdvice) -> str:
    text = f"{step.runs:,} runs, which used up to {show_bytes(step.highest_peak_bytes or 0)}"
    asked_bytes = step.request.memory_bytes
    text += (
        f" of {show_bytes(asked_bytes)}."
        if asked_bytes
        else ". Its request is not known, so each retry doubles."
    )
    return (
        f"{text} Expect about {show_seconds(step.estimate_seconds)} each." if step.estimate_seconds else text
    )


def _unchanged(steps: Sequence[StepAdvice], comment: str) -> list[str]:
    lines = [
        f"{comment}   {step.name}: {printable(step.why_unchanged)}" for step in steps if step.why_unchanged
    ]
    return ["", f"{comment} Left as they are:", *lines] if lines else []
