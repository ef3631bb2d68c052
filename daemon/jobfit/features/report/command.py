"""jobfit report"""

import math
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace

from jobfit.core.records.site import Site
from jobfit.features.report.outcomes import Arm, Tally, Usage, summarise
from jobfit.history.filters import Filters, StartOption
from jobfit.options.common import JsonOption
from jobfit.options.groups import CommandApp
from jobfit.options.store import StoreOptions
from jobfit.options.terminal import print_json, print_lines, tell
from jobfit.render.table import table_by_name
from jobfit.render.wording import UNKNOWN, counted, percent, show_energy
from jobfit.schedulers.interface import SchedulerError, scheduler_of
from jobfit.settings import Settings
from jobfit.units import show_seconds

app = CommandApp()
_WON = (("won", "GiB-h"), ("won", "node-h"), ("won", "billing-h"))
_ARMS = (("mean wait", "(control)"), ("failed", "(control)"))
_BOOKING_HEADINGS = (("jobs", "booked"), *_WON, ("over", "booking"), ("", "waited"), ("runs", "lost"), *_ARMS)
_NORMAL_95 = 1.96
_HEADINGS = (("", "predicted", "", ""), ("energy", "(measured)", "idle core-h", "idle GPU-h"))
_MAX_ROWS = 10


@dataclass(frozen=True, kw_only=True)
class _LastMonth(Filters):
    start: StartOption = "now-30days"


@app.command()
def report(filters: _LastMonth, storage: StoreOptions, as_json: JsonOption = False) -> None:
    """Show what enforcing won back and cost, energy, and idle CPUs and GPUs. Default: the last 30 days."""
    wanted = replace(filters.run_filter(storage.settings), clusters=storage.clusters_or_own(filters.clusters))
    with storage.open_store() as store:
        found = summarise(store, wanted, lambda: _read_site(storage.settings))
    if as_json:
        usage = usage_object(found.usage, found.usages)
        print_json({**enforcement_object(found.total, found.tallies), "usage": usage})
    else:
        print_lines(enforcement_lines(found.total, found.tallies, found.site))
        print_lines(usage_lines(found.usage, found.usages))


def _read_site(settings: Settings) -> Site:
    try:
        return scheduler_of(settings).site()
    except SchedulerError as error:
        tell(f"node-hours and billing are unknown, as they need the cluster's configuration: {error}")
        return Site()


def enforcement_object(total: Tally, groups: dict[str, dict[str, Tally]]) -> dict[str, object]:
    tables = {
        f"by_{field}": [{field: name, **_tally_object(tally)} for name, tally in tallies.items()]
        for field, tallies in groups.items()
    }
    return {"total": _tally_object(total), **tables}


def _tally_object(tally: Tally) -> dict[str, object]:
    return {**asdict(tally), "enforced": _arm_object(tally.enforced), "control": _arm_object(tally.control)}


def _arm_object(arm: Arm) -> dict[str, object]:
    return {"jobs": arm.jobs, "failure_rate": arm.failure_rate, "mean_wait_seconds": arm.mean_wait_seconds}


def enforcement_lines(total: Tally, groups: dict[str, dict[str, Tally]], site: Site) -> list[str]:
    if not total.jobs_cut and not total.enforced.jobs:
        return ["No job has ended under enforce mode. `jobfit replay` shows what enforcing would win."]
    won = total.won
    lines = [
        f"Booked {counted(total.jobs_cut, 'job')} below the request. Won back: "
        f"{_amount(won.memory_gib_hours)} GiB-hours, {_amount(won.node_hours)} node-hours, "
        f"{_amount(won.billing_hours)} billing-hours."
    ]
    if total.jobs_rebooked:
        lines.append(f"Rebooked while running: {counted(total.jobs_rebooked, 'job')} of those.")
    if total.jobs_cut:
        lines += _overdraft_lines(total, site.peaks_include_cache)
    lines += [*_rerun_lines(total), *_control_lines(total)]
    above, below = zip(*_BOOKING_HEADINGS, strict=True)
    for field, tallies in groups.items():
        ranked = sorted(tallies.items(), key=lambda item: -item[1].won.memory_gib_hours)
        rows = {name: _tally_cells(tally) for name, tally in ranked}
        lines += ["", *table_by_name(field, (above, below), rows)]
    return lines


def _overdraft_lines(total: Tally, peaks_include_cache: bool) -> Iterator[str]:
    overdraft = f"Over booking: {counted(total.jobs_over_booking, 'job')}."
    if total.jobs_over_booking and total.booked_gib_hours:
        share = percent(total.overdraft_gib_hours / total.booked_gib_hours, 1)
        overdraft += f" Overdraft: {_amount(total.overdraft_gib_hours)} GiB-hours, {share} of those booked."
        if peaks_include_cache:
            overdraft += " Peaks here count page cache, so the truth is lower."
    if total.jobs_with_no_peak:
        overdraft += f" No peak is known for {counted(total.jobs_with_no_peak, 'job')}."
    yield overdraft
    shortages = f"Waited for memory: {counted(total.memory_waits, 'job')}. Evicted: {total.evictions:,}"
    if total.evictions:
        shortages += f", at a loss of {_amount(total.evictions_charged.core_hours)} core-hours"
    yield f"{shortages}."


def _rerun_lines(total: Tally) -> Iterator[str]:
    if total.rescues:
        yield (
            f"Rerun after a hard cut: {total.rescues:,}, of which {total.rescues_failed_again:,} failed "
            f"again. Their lost runs were charged {_amount(total.rescues_charged.core_hours)} core-hours."
        )
    if total.failed_unrescued:
        yield f"{counted(total.failed_unrescued, 'cut job')} failed and got NO rerun: see `jobfit audit`."


def _control_lines(total: Tally) -> list[str]:
    enforced, control = total.enforced, total.control
    if not control.jobs or not enforced.jobs:
        return ["There is no control group to compare with: set policy.enforce_share below 1."]
    # The normal approximation, with one success and one failure added so that it holds for small counts.
    rates = [((arm.failed + 1) / (arm.jobs + 2), arm.jobs + 2) for arm in (enforced, control)]
    margin = _NORMAL_95 * math.sqrt(sum(rate * (1 - rate) / count for rate, count in rates))
    return [
        _arm_line(enforced, "enforced job"),
        _arm_line(control, "control job"),
        f"Failure rates less than {margin * 100:.1f} points apart may be chance.",
    ]


def _arm_line(arm: Arm, noun: str) -> str:
    return f"{counted(arm.jobs, noun)} waited a mean {_wait(arm)}, and {_failed(arm)} failed."


def _tally_cells(tally: Tally) -> list[str]:
    won = tally.won
    lost_runs = tally.evictions + tally.rescues + tally.failed_unrescued
    costs = [f"{count:,}" for count in (tally.jobs_over_booking, tally.memory_waits, lost_runs)]
    return [
        f"{tally.jobs_cut:,}",
        *map(_amount, (won.memory_gib_hours, won.node_hours, won.billing_hours)),
        *costs,
        f"{_wait(tally.enforced)} ({_wait(tally.control)})",
        f"{_failed(tally.enforced)} ({_failed(tally.control)})",
    ]


def _amount(value: float | None) -> str:
    if value is None:
        return "?"
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:z.2f}"


def _wait(arm: Arm) -> str:
    return UNKNOWN if arm.mean_wait_seconds is None else show_seconds(arm.mean_wait_seconds)


def _failed(arm: Arm) -> str:
    return UNKNOWN if arm.failure_rate is None else f"{arm.failure_rate:.1%}"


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
            title = field if len(ranked) <= _MAX_ROWS else f"{field}, top {_MAX_ROWS} of {len(ranked):,}"
            figures = {name: _usage_cells(usage) for name, usage in ranked[:_MAX_ROWS]}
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


def _usage_cells(usage: Usage) -> list[str]:
    predicted, measured = usage.predicted_joules, usage.joules_of_predicted
    return [
        show_energy(usage.energy_joules) if usage.energy_joules else UNKNOWN,
        f"{show_energy(predicted)} ({show_energy(measured)})" if predicted and measured else UNKNOWN,
        _idle(usage.idle_core_hours, usage.core_hours),
        _idle(usage.idle_gpu_hours, usage.gpu_hours),
    ]


def _idle(idle_hours: float | None, hours: float | None) -> str:
    return f"{idle_hours:,.0f} ({idle_hours / hours:.0%})" if hours and idle_hours is not None else UNKNOWN
