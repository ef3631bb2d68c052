"""What jobs asked for, used and wasted, and what booking won back: summed, and as tables for people."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import polars as pl

from jobfit.core.records.change import Action
from jobfit.core.records.run import PeakKind, State
from jobfit.history.sizes import MEASURED_CPU_SECONDS, positive, read_sizes, won
from jobfit.render.sections import Section, Table
from jobfit.render.wording import JOULES_PER_WH, UNKNOWN, amount, change, counted, money, percent
from jobfit.settings.prices import PriceSettings
from jobfit.store.bulk import ended_span
from jobfit.store.database import Store
from jobfit.store.runs import RunFilter
from jobfit.units import GIB, HOUR, MINUTE, printable

Row = dict[str, Any]  # `name`, and sums by the names in `_amounts`. Unknown is None.
WASTES = ("wasted_memory_gib_hours", "idle_core_hours", "idle_gpu_hours")

_c = pl.col
# To rank waste of different kinds: a common node has 4 GiB for each core, and 16 cores for each GPU.
_CORES_PER_GIB, _CORES_PER_GPU = 0.25, 16
_MIN_COVERED_SHARE = 0.9  # Of the period before. With less history, a trend would mislead.


@dataclass(frozen=True, slots=True)
class Period:
    """Frames from `history.sizes`, with the `hours` that each run spent within the period."""

    runs: pl.DataFrame
    before: pl.DataFrame | None = None  # The period of the same length before it, if the history has it.


def read_period(store: Store, wanted: RunFilter, now: int) -> Period:
    start, end, span = wanted.start_time, wanted.end_time, ended_span(store)
    length = min(end or now, now) - start if start is not None else 0
    if start is None or length <= 0 or not span or span[0] > start - length * _MIN_COVERED_SHARE:
        return Period(within(read_sizes(store, wanted), start, end))
    runs = read_sizes(store, replace(wanted, start_time=start - length))
    return Period(within(runs, start, end), within(runs, start - length, start - 1, start))


def within(runs: pl.DataFrame, start: int | None, end: int | None, edge: int | None = None) -> pl.DataFrame:
    """As sreport does, it counts the part of a run that lies between the two. `edge` is `end` by default."""
    ended = pl.coalesce("end_time", _c("start_time") + _c("elapsed_seconds"), "start_time", "submit_time")
    began = pl.coalesce("start_time", ended - _c("elapsed_seconds"), ended)
    inside = ended.clip(start, edge or end) - began.clip(start, edge or end)
    share = pl.when(ended > began).then(inside / (ended - began)).otherwise(1)
    chosen = runs.lazy()
    if start is not None:
        chosen = chosen.filter(ended >= start)
    if end is not None:
        chosen = chosen.filter(pl.coalesce("submit_time", began) <= end)
    return chosen.with_columns(share=share, hours=share * _c("elapsed_seconds") / HOUR).collect()


def _amounts() -> dict[str, pl.Expr]:
    """What a run asked for counts always; what it used and wasted, only where that was measured."""
    hours, share, asked = _c("hours"), _c("share"), _c("asked_bytes")
    peak = (
        pl.when(_c("state") == State.OUT_OF_MEMORY)
        .then(pl.max_horizontal("peak_memory_bytes", "booked_bytes"))
        .when(_c("peak_kind").ne_missing(PeakKind.LOWER_BOUND))
        .then(positive("peak_memory_bytes"))
        .cast(pl.Float64)
        .clip(upper_bound=asked)
    )
    cores, gpus = _c("cpus") * hours, positive("gpus") * hours
    used_cores = (MEASURED_CPU_SECONDS / HOUR * share).clip(upper_bound=cores)
    limit = pl.when(hours > 0).then(positive("time_limit_seconds") / HOUR * share)
    soft_limit = positive("soft_limit_minutes") * MINUTE / HOUR * share
    return {
        "requested_memory_gib_hours": asked / GIB * hours,
        "used_memory_gib_hours": peak / GIB * hours,
        "wasted_memory_gib_hours": (asked - peak) / GIB * hours,
        "won_back_memory_gib_hours": won(asked, _c("booked_bytes") + _c("mean_overdraft_bytes"))
        / GIB
        * hours,
        "core_hours": cores,
        "used_core_hours": pl.when(hours > 0).then(used_cores),
        "idle_core_hours": pl.when(hours > 0).then(cores - used_cores),
        "gpu_hours": gpus,
        "used_gpu_hours": gpus * _c("gpu_utilization"),
        "idle_gpu_hours": gpus * (1 - _c("gpu_utilization")),
        "requested_time_hours": limit,
        "used_time_hours": hours,
        "unused_time_hours": (limit - hours).clip(0),
        "won_back_time_hours": (limit - soft_limit.clip(hours)).clip(0),
        "energy_kwh": positive("energy_joules") * share / JOULES_PER_WH / 1000,
    }


def as_core_hours(gib_hours: pl.Expr, core_hours: pl.Expr, gpu_hours: pl.Expr) -> pl.Expr:
    return pl.sum_horizontal(gib_hours * _CORES_PER_GIB, core_hours, gpu_hours * _CORES_PER_GPU)


def run_waste() -> pl.Expr:
    """What a run still wasted, as core-hours."""
    amounts = _amounts()
    memory, *others = (amounts[name] for name in WASTES)
    return as_core_hours((memory - amounts["won_back_memory_gib_hours"].fill_null(0)).clip(0), *others)


def known_sum(values: pl.Expr) -> pl.Expr:
    return pl.when(values.count() > 0).then(values.sum())


def sum_waste(period: Period, by: str, prices: PriceSettings) -> tuple[list[Row], Row]:
    """A row for each value of the column `by`, most waste first, and their total."""
    amounts = _amounts()
    counts = {"jobs": pl.lit(1), "evictions": _c("loss") == Action.EVICT, "memory_waits": _c("waited")}
    name = _c(by).fill_null("").alias("name")
    each = period.runs.lazy().select(name, **counts, **amounts)
    rows = each.group_by("name").agg(_c(*counts).sum(), *(known_sum(_c(column)) for column in amounts))
    earlier = {f"previous_{column}": amounts[column] for column in WASTES}
    before = (period.runs.clear() if period.before is None else period.before).lazy().select(name, **earlier)
    before = before.group_by("name").agg(known_sum(_c(column)) for column in earlier)
    both = rows.join(before, "name", "full", coalesce=True).collect()
    # The total before has those too who have run nothing since.
    total = both.select(
        pl.lit("total").alias("name"),
        _c(*counts).sum(),
        *(known_sum(_c(column)) for column in (*amounts, *earlier)),
    )
    ranked = both.filter(_c("jobs") > 0).sort(-as_core_hours(_LEFT, *map(_c, WASTES[1:])), "name")
    return _priced(ranked, prices).to_dicts(), _priced(total, prices).to_dicts()[0]


_LEFT = (_c(WASTES[0]) - _c("won_back_memory_gib_hours").fill_null(0)).clip(0)


def _priced(rows: pl.DataFrame, prices: PriceSettings) -> pl.DataFrame:
    def cost(*parts: tuple[pl.Expr, float]) -> pl.Expr:
        costs = [quantity * pl.lit(price or None, pl.Float64) for quantity, price in parts]
        return pl.when(pl.coalesce(costs).is_not_null()).then(pl.sum_horizontal(costs))

    idle = (_c("idle_core_hours"), prices.core_hour), (_c("idle_gpu_hours"), prices.gpu_hour)
    return rows.with_columns(
        wasted_cost=cost((_LEFT, prices.gib_hour), *idle),
        won_back_cost=cost((_c("won_back_memory_gib_hours"), prices.gib_hour)),
        energy_cost=cost((_c("energy_kwh"), prices.kwh)),
    )


@dataclass(frozen=True, slots=True)
class _Resource:
    key: str
    title: str
    unit: str
    asked: str
    used: str
    wasted: str
    won_back: str = ""

    def wasted_share(self, row: Row) -> float | None:
        """Of the jobs that were measured."""
        whole = (row[self.used] or 0) + (row[self.wasted] or 0)
        return row[self.wasted] / whole if whole and row[self.wasted] is not None else None


_MEMORY, _TIME = "{}_memory_gib_hours".format, "{}_time_hours".format
RESOURCES = (
    _Resource("memory", "Memory", "GiB-hours", *map(_MEMORY, ("requested", "used", "wasted", "won_back"))),
    _Resource("cores", "Cores", "core-hours", "core_hours", "used_core_hours", "idle_core_hours"),
    _Resource("gpus", "GPUs", "GPU-hours", "gpu_hours", "used_gpu_hours", "idle_gpu_hours"),
    _Resource("time", "Time limits", "hours", *map(_TIME, ("requested", "used", "unused", "won_back"))),
)
_Cell = Callable[[Row], str]


def waste_figures(total: Row, currency: str) -> list[tuple[str, str]]:
    """Headline figures, each with its label."""
    figures = []
    for each in RESOURCES[:3]:
        if (share := each.wasted_share(total)) is not None:
            label = f"{each.unit} unused ({percent(share)})"
            if (trend := _trend(total, each.wasted)) != UNKNOWN:
                words = trend.replace("+", "up ").replace("-", "down ")
                label += ", as in the period before" if trend == "0%" else f", {words} on the period before"
            figures.append((amount(total[each.wasted]), label))
    if (won_back := total["won_back_memory_gib_hours"]) is not None:
        figures.append((amount(won_back), "GiB-hours won back by jobfit"))
    if total["wasted_cost"] is not None:
        figures.append((money(total["wasted_cost"], currency), "of waste remains"))
    return figures


def waste_sections(
    rows: Sequence[Row], total: Row, by: str, currency: str, *, top: int | None, is_sorted: bool = False
) -> Iterator[Section]:
    """A table for each resource that is known, by the waste that remains of it unless the rows are sorted."""

    def section(key: str, title: str, lead: str, rank: str, cells: Mapping[str, _Cell]) -> Section:
        known = {heading: cell for heading, cell in cells.items() if cell(total) != UNKNOWN}
        won_back = "won_back_memory_gib_hours" if key == "memory" else ""
        ranked = (
            rows if is_sorted else sorted(rows, key=lambda row: (row.get(won_back) or 0) - (row[rank] or 0))
        )
        ranked = [row for row in ranked if key != "gpus" or row["gpu_hours"] is not None]
        lines = [
            [printable(row["name"]) or "(none)", *(cell(row) for cell in known.values())]
            for row in (*ranked[:top], total)
        ]
        if top and len(ranked) > top:
            lead += f" These are the first {top:,} of {len(ranked):,}; the total is of all."
        return Section(key, title, lead, Table([by, *known], lines, marked_row=len(lines) - 1))

    def shown(column: str, show: Callable[[Any], str] = amount) -> _Cell:
        return lambda row: UNKNOWN if row.get(column) is None else show(row[column])

    def resource_section(each: _Resource) -> Section:
        cells: dict[str, _Cell] = {
            "jobs": shown("jobs" if each.key != "gpus" else "", "{:,}".format),
            "asked": shown(each.asked),
            "used": shown(each.used),
            "wasted" if each.key != "time" else "unused": shown(each.wasted),
            "share": lambda row: percent(each.wasted_share(row)),
            "won back": shown(each.won_back),
            "trend": lambda row: _trend(row, each.wasted),
        }
        lead = f"In {each.unit}."
        measured = (total[each.used] or 0) + (total[each.wasted] or 0)
        if total[each.asked] and (unmeasured := 1 - measured / total[each.asked]) >= 0.005:
            lead += f" No use was measured for {percent(unmeasured)} of what was asked."
        rank = next(name for name in (each.wasted, each.asked, each.used) if total[name] is not None)
        return section(each.key, each.title, lead, rank, cells)

    for each in RESOURCES:
        if total[each.asked] or (total[each.used] and each.key != "time"):
            yield resource_section(each)
    costs = {"still wasted": "wasted_cost", "won back": "won_back_cost", "energy's cost": "energy_cost"}
    if rank := next((name for name in (*costs.values(), "energy_kwh") if total[name] is not None), None):
        cells = {head: shown(name, lambda value: money(value, currency)) for head, name in costs.items()}
        kinds = {"money": rank != "energy_kwh", "energy": total["energy_kwh"] is not None}
        title = " and ".join(kind for kind, is_known in kinds.items() if is_known).capitalize()
        lead = "By the site's prices." if kinds["money"] else "As far as accounting measured it."
        yield section("money", title, lead, rank, cells | {"kWh": shown("energy_kwh")})


def _trend(row: Row, column: str) -> str:
    return change(row.get(f"previous_{column}"), row[column])


def waste_line(total: Row) -> str:
    parts = [
        f"{amount(total[each.asked])} {each.unit}"
        + ("" if (share := each.wasted_share(total)) is None else f" ({percent(share)} unused)")
        for each in RESOURCES[:3]
        if total[each.asked]
    ]
    return counted(total["jobs"], "job") + (f" asked for {', '.join(parts)}." if parts else ".")
