"""The engine's sizes for the steps of a workflow: Nextflow's processes and Snakemake's rules."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from enum import StrEnum

from jobfit.core.engine.endings import request_of
from jobfit.core.engine.engine import Engine
from jobfit.core.family import group_keys, name_family, need_bytes
from jobfit.core.policy.sizing import why_not_smaller
from jobfit.core.records.request import MemoryKind, Request
from jobfit.core.records.run import Run
from jobfit.core.tag import find_tag
from jobfit.replay.driver import submit_time
from jobfit.settings.engine import SizingSettings
from jobfit.units import DAY, MIB

_MIN_RUNS = 3
_LATEST_RUNS = 2000
_MARGIN = 1.05
# With no request to go back to, the first size has more room, and each retry doubles it.
_MULTIPLES_OF_PEAK = (1.25, 2.5, 5)

# The engines allow no other names, so a job that has one only looks like theirs.
_IDENTIFIER = r"[^\W\d]\w*"
_NEXTFLOW_JOB = re.compile(rf"nf-({_IDENTIFIER}?(?::{_IDENTIFIER}?)*)(?:[_ ]\(.*)?", re.DOTALL)
_SNAKEMAKE_FAMILY = re.compile(rf"(?:rule_|smk-|snakejob\.)({_IDENTIFIER})")


class Workflow(StrEnum):
    NEXTFLOW = "nextflow"
    SNAKEMAKE = "snakemake"


@dataclass(frozen=True, slots=True, kw_only=True)
class StepAdvice:
    name: str
    runs: int
    request: Request  # The usual one.
    is_per_node: bool  # It is known to ask for memory by the node. Accounting often does not say.
    attempts_bytes: tuple[int, ...] = ()  # The whole job's memory at each attempt. Empty for no change.
    highest_peak_bytes: int | None = None
    estimate_seconds: int | None = None
    why_unchanged: str | None = None


def steps_of(runs: Iterable[Run]) -> dict[Workflow, dict[str, list[Run]]]:
    steps: dict[Workflow, dict[str, list[Run]]] = {}
    for run in runs:
        name = run.name or ""
        if match := _NEXTFLOW_JOB.fullmatch(name):
            workflow = Workflow.NEXTFLOW
        elif match := _SNAKEMAKE_FAMILY.fullmatch(name_family(name, run.comment)):
            workflow = Workflow.SNAKEMAKE
        # Snakemake puts rule_NAME in a job's comment, never in its name.
        if match and run.has_ended and not name.startswith("rule_"):
            steps.setdefault(workflow, {}).setdefault(match[1], []).append(run)
    if processes := steps.get(Workflow.NEXTFLOW):
        # A trace has A:B where the scheduler has A_B.
        for name in [name for name in processes if ":" in name]:
            processes[name] = sorted(
                processes[name] + processes.pop(name.replace(":", "_"), []), key=submit_time
            )
    return steps


def advise_steps(
    workflow: Workflow, steps: dict[str, list[Run]], engine: Engine, settings: SizingSettings
) -> list[StepAdvice]:
    advice = [advise_step(name, runs, engine, settings) for name, runs in sorted(steps.items())]
    if workflow is Workflow.SNAKEMAKE:
        return advice
    # Nextflow applies a selector for SORT to MAIN:SORT too, unless that has one of its own.
    unchanged = [step.name for step in advice if not step.attempts_bytes]
    for index, step in enumerate(advice):
        other = next((name for name in unchanged if _may_end_in(name, step.name)), None)
        if other and step.attempts_bytes and ":" not in step.name:
            advice[index] = replace(
                step, attempts_bytes=(), why_unchanged=f"its size might apply to {other} too"
            )
    return advice


def _may_end_in(name: str, process: str) -> bool:
    return name.endswith(f":{process}" if ":" in name else f"_{process}")


def advise_step(name: str, runs: list[Run], engine: Engine, settings: SizingSettings) -> StepAdvice:
    """One size serves a whole run of the workflow, and all its users, so it is the largest that any needs."""
    runs = runs[-_LATEST_RUNS:]
    requests = [request_of(run, find_tag(run.tag)) for run in runs]
    usual = _usual_requests([request for request in requests if request.memory] or requests)
    request = max(usual or requests[-1:], key=lambda each: each.memory_bytes or 0)
    needs = sorted(need for run in runs if (need := _job_need_bytes(run)))
    # The next run of the workflow is taken to come a day later, when the order of these tasks says little.
    time = max(run.end_time or submit_time(run) for run in runs) + DAY
    decisions = [engine.preview(each, time) for each in usual]

    sizes: Iterable[float] = ()
    why, largest_bytes = None, max(each.memory_bytes or 0 for each in requests)
    if len(needs) < _MIN_RUNS:
        why = "too few of its runs have a known peak"
    elif not largest_bytes:
        peak_bytes = max(needs[-1], settings.least_memory_mib * MIB)
        sizes = (peak_bytes * multiple for multiple in _MULTIPLES_OF_PEAK)
    elif not (usual and request.memory_bytes):
        why = "its tasks ask for different sizes"
    elif refused := next((decision for decision in decisions if decision.grant is None), None):
        why = why_not_smaller(refused).text
    else:
        covered_bytes = needs[math.ceil((1 - settings.risk_budget) * len(needs)) - 1] * _MARGIN
        fitted_bytes = max(covered_bytes, *(decision.memory_bytes or 0 for decision in decisions))
        if fitted_bytes >= request.memory_bytes * (1 - settings.least_saving):
            why = "its largest tasks need about what it asks for"
        else:
            sizes = dict.fromkeys((fitted_bytes, request.memory_bytes, largest_bytes))
    return StepAdvice(
        name=name,
        runs=len(runs),
        request=request,
        is_per_node=all(run.memory_kind is MemoryKind.PER_NODE for run in runs),
        attempts_bytes=tuple(math.ceil(size / MIB) * MIB for size in sizes),
        highest_peak_bytes=needs[-1] if needs else None,
        estimate_seconds=max((decision.estimate_seconds or 0 for decision in decisions), default=0) or None,
        why_unchanged=why,
    )


def _job_need_bytes(run: Run) -> int | None:
    """With every node as heavy as the heaviest."""
    return need_bytes(run, MemoryKind.PER_CPU)


def _usual_requests(requests: list[Request]) -> list[Request]:
    """For each user with enough runs, the request that at least half of them make. The rest are retries."""
    by_user: defaultdict[str, list[Request]] = defaultdict(list)
    for request in requests:
        by_user[request.user].append(request)
    usual = []
    for own in by_user.values():
        shapes = [group_keys(request).shape for request in own]
        shape, count = Counter(shapes).most_common(1)[0]
        if len(own) >= _MIN_RUNS and count * 2 >= len(own):
            usual.append(own[shapes.index(shape)])
    return usual
