"""The part of `jobfit report` on energy, and on idle CPUs and GPUs."""

from collections.abc import Iterator
from dataclasses import asdict

from jobfit.features.report.usage import Usage
from jobfit.render.table import table_by_name
from jobfit.render.wording import UNKNOWN, show_energy

_HEADINGS = (("", "predicted", "", ""), ("energy", "(measured)", "idle core-h", "idle GPU-h"))
_MOST_ROWS = 10


def usage_object(total: Usage, groups: dict[str, dict[str, Usage]]) -> dict[str, object]:
    tables = {
        f"by_{field}": [{field: name, **asdict(usage)} for name, usage in usages.items()]
        for field, usages in groups.items()
    }
    return {"total": asdict(total), **tables}


def usage_lines(total: Usage, groups: dict[str, dict[str, Usage]]) -> list[str]:
    if total == Usage():
        return []
    lines = ["", *_summary(total)]
    for field, usages in groups.items():
        if any(usages):  # Not where the history names none.
            ranked = sorted(usages.items(), key=lambda item: _weight(item[1]), reverse=True)
            title = field if len(ranked) <= _MOST_ROWS else f"{field}, top {_MOST_ROWS} of {len(ranked):,}"
            figures = {name: _cells(usage) for name, usage in ranked[:_MOST_ROWS]}
            lines += ["", *table_by_name(title, _HEADINGS, figures)]
    return lines


def _weight(usage: Usage) -> tuple[float, float]:
    return usage.energy_joules or 0, usage.idle_core_hours or 0


def _summary(total: Usage) -> Iterator[str]:
    if total.energy_joules:
        yield f"Jobs took {show_energy(total.energy_joules)}, as far as accounting measured it."
    if total.predicted_joules and total.joules_of_predicted:
        predicted, measured = show_energy(total.predicted_joules), show_energy(total.joules_of_predicted)
        yield f"Those with a prediction at submit were expected to take {predicted}, and took {measured}."
    if total.core_hours:
        idle = _idle(total.idle_core_hours, total.core_hours)
        yield f"One-node jobs that ran their course left {idle} of their core-hours idle."
    if total.gpu_hours:
        idle = _idle(total.idle_gpu_hours, total.gpu_hours)
        yield f"Jobs with a measured GPU use left {idle} of their GPU-hours idle."


def _cells(usage: Usage) -> list[str]:
    predicted, measured = usage.predicted_joules, usage.joules_of_predicted
    return [
        show_energy(usage.energy_joules) if usage.energy_joules else UNKNOWN,
        f"{show_energy(predicted)} ({show_energy(measured)})" if predicted and measured else UNKNOWN,
        _idle(usage.idle_core_hours, usage.core_hours),
        _idle(usage.idle_gpu_hours, usage.gpu_hours),
    ]


def _idle(idle_hours: float | None, hours: float | None) -> str:
    return f"{idle_hours:,.0f} ({idle_hours / hours:.0%})" if hours and idle_hours is not None else UNKNOWN
