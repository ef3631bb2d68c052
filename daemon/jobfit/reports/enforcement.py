"""`jobfit report`, for the terminal and as plain data."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

from rich.console import Console
from rich.table import Table
from rich.text import Text

from jobfit.control.outcomes import Arm, Tally
from jobfit.units import printable, show_seconds

_HEADINGS = (
    "jobs\ncut",
    "won\nGiB-h",
    "won\nnode-h",
    "won\nbilling-h",
    "rescues",
    "charged\ncore-h",
    "charged\nbilling-h",
    "mean wait\n(control)",
    "failed\n(control)",
)


def tally_object(tally: Tally) -> dict[str, Any]:
    def arm(side: Arm) -> dict[str, Any]:
        return {
            "jobs": side.jobs,
            "failure_rate": side.failure_rate,
            "mean_wait_seconds": side.mean_wait_seconds,
        }

    return {**asdict(tally), "enforced": arm(tally.enforced), "control": arm(tally.control)}


def print_report(total: Tally, groups: dict[str, dict[str, Tally]]) -> None:
    console = wide_console()
    for line in _summary(total):
        console.print(line, soft_wrap=True)
    for key, tallies in groups.items() if total.jobs_cut or total.enforced.jobs else ():
        ranked = sorted(tallies.items(), key=lambda item: -item[1].won.memory_gib_hours)
        print_table(console, key, _HEADINGS, {name: _cells(tally) for name, tally in ranked})


def wide_console() -> Console:
    console = Console(highlight=False, markup=False, emoji=False)
    console.width = max(console.width, 130)  # A figure that is cut short would mislead.
    return console


def print_table(
    console: Console, key: str, headings: Sequence[str], rows: Mapping[str, Sequence[str]]
) -> None:
    table = Table(box=None, pad_edge=False)
    table.add_column(key, overflow="fold")
    for heading in headings:
        table.add_column(heading, justify="right", no_wrap=True)
    for name, cells in rows.items():
        table.add_row(Text(printable(name or "(none)")), *cells)
    console.print()
    console.print(table)


def _summary(total: Tally) -> list[str]:
    if not total.jobs_cut and not total.enforced.jobs:
        return ["No job has ended under enforce mode. `jobfit replay` shows what enforcing would win."]
    won, charged, enforced, control = total.won, total.rescues_charged, total.enforced, total.control
    lines = [
        f"Cut {total.jobs_cut:,} jobs. Won back, less the rescues: "
        f"{_amount(won.memory_gib_hours)} GiB-hours, {_amount(won.node_hours)} node-hours, "
        f"{_amount(won.billing_hours)} billing-hours.",
        f"Rescued {total.rescues:,}, of which {total.rescues_failed_again:,} failed again uncut. "
        f"Their lost runs were charged {_amount(charged.core_hours)} core-hours.",
    ]
    if total.failed_unrescued:
        lines.append(f"{total.failed_unrescued:,} cut jobs failed and were NOT rerun: see `jobfit audit`.")
    if not control.jobs or not enforced.jobs:
        return [*lines, "There is no control group to compare with: set policy.enforce_share below 1."]
    # The normal approximation, with one success and one failure added so that it holds for small counts.
    rates = [((arm.failed + 1) / (arm.jobs + 2), arm.jobs + 2) for arm in (enforced, control)]
    margin = 1.96 * math.sqrt(sum(rate * (1 - rate) / count for rate, count in rates))
    return [
        *lines,
        f"{enforced.jobs:,} enforced jobs waited a mean {_wait(enforced)}, and {_failed(enforced)} failed.",
        f"{control.jobs:,} control jobs waited a mean {_wait(control)}, and {_failed(control)} failed.",
        f"Failure rates less than {margin * 100:.1f} points apart may be chance.",
    ]


def _cells(tally: Tally) -> list[str]:
    won, charged = tally.won, tally.rescues_charged
    return [
        f"{tally.jobs_cut:,}",
        *map(_amount, (won.memory_gib_hours, won.node_hours, won.billing_hours)),
        f"{tally.rescues:,}",
        *map(_amount, (charged.core_hours, charged.billing_hours)),
        f"{_wait(tally.enforced)} ({_wait(tally.control)})",
        f"{_failed(tally.enforced)} ({_failed(tally.control)})",
    ]


def _amount(value: float | None) -> str:
    return "?" if value is None else f"{value:,.0f}" if abs(value) >= 100 else f"{value:z.2f}"


def _wait(arm: Arm) -> str:
    return "-" if arm.mean_wait_seconds is None else show_seconds(arm.mean_wait_seconds)


def _failed(arm: Arm) -> str:
    return "-" if arm.failure_rate is None else f"{arm.failure_rate:.1%}"
