"""The engine's sizes for the steps of a workflow: Nextflow's processes and Snakemake's rules."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum

from jobfit.core.engine.endings import request_of
from jobfit.core.engine.engine import Engine
from jobfit.core.family import group_keys, limit_bytes, name_family, need_bytes
from jobfit.core.policy.sizing import why_not_smaller
from jobfit.core.records.request import Memory, Request
from jobfit.core.records.run import Run
from jobfit.core.tag import find_tag
from jobfit.replay.history import submit_time
from jobfit.settings.engine import SizingSettings
from jobfit.units import DAY, MIB

_FEWEST_RUNS = 3
_LATEST_RUNS = 2000
_MARGIN = 1.05
_SNAKEJOB = re.compile(r"snakejob\.(.+)\.[0-9]+\.sh")


class Workflow(StrEnum):
    NEXTFLOW = "nextflow"
    SNAKEMAKE = "snakemake"


# The engines allow no other names, so a job that has one only looks like theirs.
_STEP_NAMES = {
    Workflow.NEXTFLOW: re.compile(r"[^\W\d]\w*(:[^\W\d]\w*)*"),
    Workflow.SNAKEMAKE: re.compile(r"[^\W\d]\w*"),
}


@dataclass(frozen=True, slots=True, kw_only=True)
class StepAdvice:
    name: str
    runs: int
    request: Request  # The usual one.
    # By attempt: the fit, the usual request and, if any run asked for more, that. Empty for no change.
    attempts: tuple[Memory, ...] = ()
    highest_peak_bytes: int | None = None
    estimate_seconds: int | None = None
    why_unchanged: str | None = None


def steps_of(runs: Iterable[Run]) -> dict[Workflow, dict[str, list[Run]]]:
    steps: dict[Workflow, dict[str, list[Run]]] = {}
    for run in runs:
        name = run.name or ""
        family = name_family(name, run.comment)
        if name.startswith("nf-"):
            workflow, step = Workflow.NEXTFLOW, family.removeprefix("nf-")
        elif match := _SNAKEJOB.fullmatch(name):
            workflow, step = Workflow.SNAKEMAKE, match[1]
        elif family.startswith("rule_") and not name.startswith("rule_"):
            workflow, step = Workflow.SNAKEMAKE, family.removeprefix("rule_")
        else:
            continue
        if run.has_ended and _STEP_NAMES[workflow].fullmatch(step):
            steps.setdefault(workflow, {}).setdefault(step, []).append(run)
    return steps


def advise_step(name: str, runs: list[Run], engine: Engine, settings: SizingSettings) -> StepAdvice:
    """One size serves a whole run of the workflow, and all its users, so it is the largest that any needs."""
    latest = [(run, request_of(run, find_tag(run.tag))) for run in runs[-_LATEST_RUNS:]]
    usual = _usual_requests([request for _, request in latest])
    request = max(usual or [latest[-1][1]], key=lambda each: each.memory_bytes or 0)
    asked = request.memory
    needs = sorted(need for run, _ in latest if (need := need_bytes(run, asked.kind if asked else None)))
    # The next run of the workflow is taken to come a day later, when the order of these tasks says little.
    time = max(run.end_time or submit_time(run) for run, _ in latest) + DAY
    decisions = [engine.preview(each, time) for each in usual]

    attempts: tuple[Memory, ...] = ()
    why = None
    if asked is None:
        why = "it asks for no memory"
    elif len(needs) < _FEWEST_RUNS:
        why = "too few of its runs have a known peak"
    elif not usual:
        why = "its tasks ask for different sizes"
    elif refused := next((decision for decision in decisions if decision.grant is None), None):
        why = why_not_smaller(refused).text
    else:
        covered_bytes = needs[math.ceil((1 - settings.risk_budget) * len(needs)) - 1] * _MARGIN
        asked_bytes = asked.job_bytes(request.nodes, request.cpus)
        fitted_bytes = max(
            math.ceil(covered_bytes * asked_bytes / limit_bytes(asked, request.cpus)),
            *(decision.memory_bytes or 0 for decision in decisions),
        )
        if fitted_bytes >= asked_bytes * (1 - settings.least_saving):
            why = "its largest tasks need about what it asks for"
        else:
            largest_bytes = max(other.memory_bytes or 0 for _, other in latest)
            sizes_bytes = dict.fromkeys((fitted_bytes, asked_bytes, largest_bytes))
            attempts = tuple(_in_whole_mib(size, asked, request) for size in sizes_bytes)
    return StepAdvice(
        name=name,
        runs=len(latest),
        request=request,
        attempts=attempts,
        highest_peak_bytes=needs[-1] if needs else None,
        estimate_seconds=max((decision.estimate_seconds or 0 for decision in decisions), default=0) or None,
        why_unchanged=why,
    )


def _in_whole_mib(job_bytes: int, asked: Memory, request: Request) -> Memory:
    """Of the kind that was asked for, and rounded up."""
    units = asked.job_bytes(request.nodes, request.cpus) // asked.unit_bytes
    return Memory(asked.kind, -(-job_bytes // (units * MIB)) * MIB)


def _usual_requests(requests: list[Request]) -> list[Request]:
    """For each user with enough runs, the request that at least half of them make. The rest are retries."""
    by_user: defaultdict[str, list[Request]] = defaultdict(list)
    for request in requests:
        by_user[request.user].append(request)
    usual = []
    for own in by_user.values():
        shapes = [group_keys(request).shape for request in own]
        shape, count = Counter(shapes).most_common(1)[0]
        if len(own) >= _FEWEST_RUNS and count * 2 >= len(own):
            usual.append(own[shapes.index(shape)])
    return usual
