"""A report in words, for the terminal and for the page."""

import math
from collections.abc import Iterator
from datetime import datetime
from zoneinfo import ZoneInfo

from jobfit.features.report.outcomes import Arm, Report, Tally
from jobfit.history.waste import waste_figures, waste_line, waste_sections
from jobfit.render.page import BarPart, render_page
from jobfit.render.sections import Section, Table, terminal_text
from jobfit.render.wording import UNKNOWN, amount, counted, money, percent, show_energy
from jobfit.units import printable, show_seconds

_NORMAL_95 = 1.96
_ROWS_ON_A_PAGE = 10


def report_text(report: Report, zone: ZoneInfo | None, top: int | None, is_sorted: bool, width: int) -> str:
    booking = _booking_table(report, top)
    sections = [
        Section("won", "Won back", " ".join(won_lines(report.total)), booking),
        *_other_sections(report, top, is_sorted),
    ]
    return terminal_text(f"{_period(report, zone)}: {waste_line(report.sum)}", sections, {}, width)


def report_page(report: Report, zone: ZoneInfo | None, top: int | None, is_sorted: bool) -> str:
    total = report.sum
    won = total["won_back_memory_gib_hours"] or 0
    left = (total["wasted_memory_gib_hours"] or 0) - won
    bar = [
        BarPart(f"{label}: {amount(value)} GiB-hours", value, f"var(--{colour})")
        for label, value, colour in (
            ("used", total["used_memory_gib_hours"] or 0, "used"),
            ("won back", won, "enforced"),
            ("still wasted", left, "wasted"),
        )
    ]
    lines = list(won_lines(report.total))
    if total["won_back_cost"] is not None:
        lines.append(f"That is worth {money(total['won_back_cost'], report.currency)}.")
    return render_page(
        "features/report/page.html",
        title="What jobs asked for and used",
        period=_period(report, zone),
        summary=waste_line(total),
        figures=waste_figures(total, report.currency),
        bar=bar if total["used_memory_gib_hours"] else [],
        won=Section("won", "What was won", " ".join(lines)),
        sections=list(_other_sections(report, top or _ROWS_ON_A_PAGE, is_sorted)),
    )


def _other_sections(report: Report, top: int | None, is_sorted: bool) -> Iterator[Section]:
    if cost := " ".join(cost_lines(report.total, report.peaks_include_cache)):
        yield Section("cost", "What it cost", cost)
    if report.advised:
        lead = (
            f"{counted(report.advised, 'kind')} of job could have asked for less earlier, and ran again. "
            f"Of those, {report.followed:,} ({percent(report.followed / report.advised)}) did ask for less."
        )
        yield Section("advice", "Advice followed", lead)
    yield from waste_sections(
        report.rows, report.sum, report.by, report.currency, top=top, is_sorted=is_sorted
    )
    if (predicted := report.usage.predicted_joules) and (measured := report.usage.joules_of_predicted):
        lead = f"Jobs with a prediction were expected to take {show_energy(predicted)}"
        yield Section("predicted", "Predicted energy", f"{lead}, and took {show_energy(measured)}.")


def _period(report: Report, zone: ZoneInfo | None) -> str:
    try:
        times = (report.start_time, report.end_time)
        return (
            " to ".join(f"{datetime.fromtimestamp(time, zone):%Y-%m-%d}" for time in times if time) or "All"
        )
    except (ValueError, OverflowError, OSError):
        return "All"


def won_lines(total: Tally) -> Iterator[str]:
    if not total.jobs_cut and not total.enforced.jobs:
        yield "No job has ended under enforce mode. `jobfit replay` shows what enforcing would win."
        return
    won = total.won
    gains = {"GiB": won.memory_gib_hours, "node": won.node_hours, "billing": won.billing_hours}
    known = ", ".join(f"{amount(gain)} {unit}-hours" for unit, gain in gains.items() if gain is not None)
    yield f"Booked {counted(total.jobs_cut, 'job')} below the request. Won back: {known}."
    if total.jobs_rebooked:
        yield f"Rebooked while running: {counted(total.jobs_rebooked, 'job')} of those."


def cost_lines(total: Tally, peaks_include_cache: bool) -> Iterator[str]:
    if total.jobs_cut:
        yield f"Waited for memory: {counted(total.memory_waits, 'job')}."
        loss = f", at a loss of {amount(total.evictions_charged.core_hours)} core-hours"
        yield f"Evicted: {total.evictions:,}{loss if total.evictions else ''}."
        yield f"Over booking: {counted(total.jobs_over_booking, 'job')}."
    if total.jobs_over_booking and total.booked_gib_hours:
        share = percent(total.overdraft_gib_hours / total.booked_gib_hours, 1)
        yield f"Overdraft: {amount(total.overdraft_gib_hours)} GiB-hours, {share} of those booked."
        if peaks_include_cache:
            yield "Peaks here count page cache, so the truth is lower."
    if total.jobs_with_no_peak:
        yield f"No peak is known for {counted(total.jobs_with_no_peak, 'job')}."
    if total.rescues:
        yield (
            f"Rerun after a hard cut: {total.rescues:,}, of which {total.rescues_failed_again:,} failed "
            f"again. Their lost runs were charged {amount(total.rescues_charged.core_hours)} core-hours."
        )
    if total.failed_unrescued:
        yield f"{counted(total.failed_unrescued, 'cut job')} failed and got NO rerun: see `jobfit audit`."
    if total.enforced.jobs:
        yield from _control_lines(total.enforced, total.control)


def _control_lines(enforced: Arm, control: Arm) -> Iterator[str]:
    if not control.jobs:
        yield "There is no control group to compare with, as policy.enforce_share below 1 would give."
        return
    variance = 0.0
    for arm, noun in ((enforced, "enforced job"), (control, "control job")):
        yield f"{counted(arm.jobs, noun)} waited a mean {_wait(arm)}, and {_failed(arm)} failed."
        # The normal approximation, with one success and one failure added so that it holds for small counts.
        rate = ((arm.failure_rate or 0) * arm.jobs + 1) / (arm.jobs + 2)
        variance += rate * (1 - rate) / (arm.jobs + 2)
    yield f"Failure rates less than {_NORMAL_95 * math.sqrt(variance) * 100:.1f} points apart may be chance."


def _booking_table(report: Report, top: int | None) -> Table | None:
    def cells(tally: Tally) -> dict[str, str]:
        found = {
            "booked": f"{tally.jobs_cut:,}",
            "GiB-h": amount(tally.won.memory_gib_hours),
            "node-h": amount(tally.won.node_hours),
            "billing-h": amount(tally.won.billing_hours),
            "over": f"{tally.jobs_over_booking:,}",
            "waited": f"{tally.memory_waits:,}",
            "runs lost": f"{tally.evictions + tally.rescues + tally.failed_unrescued:,}",
        }
        if report.total.control.jobs:
            found["wait (control)"] = f"{_wait(tally.enforced)} ({_wait(tally.control)})"
            found["failed (control)"] = f"{_failed(tally.enforced)} ({_failed(tally.control)})"
        return found

    ranked = sorted(report.tallies[report.by].items(), key=lambda item: -item[1].won.memory_gib_hours)
    rows = [(name, cells(tally)) for name, tally in ranked if tally.jobs_cut or tally.enforced.jobs][:top]
    if not rows:
        return None
    known = [heading for heading in rows[0][1] if any(row[heading] != UNKNOWN for _, row in rows)]
    lines = [[printable(name) or "(none)", *(row[heading] for heading in known)] for name, row in rows]
    return Table([report.by, *known], lines)


def _wait(arm: Arm) -> str:
    return UNKNOWN if arm.mean_wait_seconds is None else show_seconds(arm.mean_wait_seconds)


def _failed(arm: Arm) -> str:
    return UNKNOWN if arm.failure_rate is None else f"{arm.failure_rate:.1%}"
