"""The energy that ended runs took, and the CPUs and GPUs that they left idle."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from jobfit.core.groups import busy_cpus, busy_gpus
from jobfit.core.records.run import Run
from jobfit.core.tag import find_tag
from jobfit.units import HOUR


@dataclass(slots=True)
class Usage:
    """Each pair is over the runs for which both are known, and is None where there is no such run."""

    energy_joules: float | None = None
    predicted_joules: float | None = None
    joules_of_predicted: float | None = None  # What the runs that had a prediction really took.
    core_hours: float | None = None
    idle_core_hours: float | None = None
    gpu_hours: float | None = None
    idle_gpu_hours: float | None = None

    def add(self, **amounts: float) -> None:
        for name, amount in amounts.items():
            setattr(self, name, (getattr(self, name) or 0) + amount)


def usage_of(runs: Iterable[Run], predicted_joules: Mapping[str, float]) -> Usage:
    """Predictions are by decision."""
    usage = Usage()
    for run in runs:
        if not run.has_ended:
            continue
        if joules := run.trusted_energy_joules:
            usage.add(energy_joules=joules)
            if (tag := find_tag(run.tag)) and (predicted := predicted_joules.get(tag.decision_id)):
                usage.add(predicted_joules=predicted, joules_of_predicted=joules)
        hours = (run.elapsed_seconds or 0) / HOUR
        if run.cpus and (busy := busy_cpus(run)) is not None:
            usage.add(core_hours=run.cpus * hours, idle_core_hours=max(0, run.cpus - busy) * hours)
        if run.gpus and (busy := busy_gpus(run)) is not None:
            usage.add(gpu_hours=run.gpus * hours, idle_gpu_hours=max(0, run.gpus - busy) * hours)
    return usage


def usage_by(field: str, runs: Iterable[Run], predicted_joules: Mapping[str, float]) -> dict[str, Usage]:
    groups: defaultdict[str, list[Run]] = defaultdict(list)
    for run in runs:
        groups[getattr(run, field) or ""].append(run)
    usages = {name: usage_of(members, predicted_joules) for name, members in sorted(groups.items())}
    return {name: usage for name, usage in usages.items() if usage != Usage()}
