"""The figures of `jobfit report`: waste, what enforcing won and cost, and energy."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from typing import Any

import polars as pl

from jobfit.core.records.change import Action
from jobfit.core.records.run import State
from jobfit.core.records.site import Partition, Site
from jobfit.history.savings import advice_followed
from jobfit.history.sizes import CPUS, NODES, WHOLE_JOB_ID, positive, with_arms, won
from jobfit.history.waste import Period, Row, known_sum, read_period, sum_waste
from jobfit.settings.prices import PriceSettings
from jobfit.store.database import Store
from jobfit.store.decisions import CONTROL, ENFORCED, claimed_by
from jobfit.store.runs import RunFilter
from jobfit.units import GIB, HOUR, MINUTE

GROUPED_BY = ("user", "account", "partition", "qos")
_c = pl.col
_HOURS = _c("elapsed_seconds").fill_null(0) / HOUR
_MIN_TELLING_SECONDS = 2 * MINUTE


@dataclass(frozen=True, slots=True)
class Cost:
    """What runs took from the cluster. None where a run's partition does not say."""

    memory_gib_hours: float = 0
    core_hours: float = 0
    node_hours: float | None = 0
    billing_hours: float | None = 0


@dataclass(frozen=True, slots=True)
class Arm:
    """All the jobs on one side of the draw, booked or not, since only those compare fairly."""

    jobs: int = 0
    failure_rate: float | None = None
    mean_wait_seconds: float | None = None  # A rerun's wait included.


@dataclass(frozen=True, slots=True)
class Tally:
    jobs_cut: int = 0  # Booked below their request.
    jobs_rebooked: int = 0  # Those of them that were booked lower while they ran.
    won: Cost = field(default_factory=Cost)  # Less the overdrafts, and the runs that were lost.
    jobs_over_booking: int = 0
    jobs_with_no_peak: int = 0
    booked_gib_hours: float = 0
    overdraft_gib_hours: float = 0  # A peak is taken to last the whole run.
    memory_waits: int = 0  # Jobs that waited for memory.
    evictions: int = 0
    evictions_charged: Cost = field(default_factory=Cost)
    # Reruns after a hard cut, in the history of release 0.1.0.
    rescues: int = 0
    rescues_failed_again: int = 0
    failed_unrescued: int = 0
    rescues_charged: Cost = field(default_factory=Cost)
    enforced: Arm = field(default_factory=Arm)
    control: Arm = field(default_factory=Arm)


@dataclass(frozen=True, slots=True)
class Usage:
    """Each pair is over the runs for which both are known, and is None where there is no such run."""

    energy_joules: float | None = None
    predicted_joules: float | None = None
    joules_of_predicted: float | None = None  # What the runs that had a prediction really took.
    # Of one-node jobs that ran their course.
    core_hours: float | None = None
    idle_core_hours: float | None = None
    gpu_hours: float | None = None
    idle_gpu_hours: float | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Report:
    """`tallies` and `usages` are by field, and then by the field's value."""

    by: str
    start_time: int | None
    end_time: int | None
    currency: str
    rows: list[Row]
    sum: Row
    advised: int
    followed: int
    peaks_include_cache: bool
    total: Tally
    tallies: dict[str, dict[str, Tally]]
    usage: Usage
    usages: dict[str, dict[str, Usage]]


def make_report(
    store: Store, wanted: RunFilter, by: str, prices: PriceSettings, read_site: Callable[[], Site], now: int
) -> Report:
    """The cluster is asked for its configuration only if there is a job to price."""
    period = read_period(store, wanted, now)
    runs = period.runs
    site = read_site() if runs.select(won(pl.lit(0), pl.lit(0)).count()).item() else Site()
    rows, total = sum_waste(period, by, prices)
    if not prices.gib_hour and site.partitions:
        _price_by_nodes(runs, site, by, prices, rows, total)
    first, last = runs.select(_c("start_time").min(), _c("end_time").max()).row(0)
    advised, followed = advice_followed(*_halves(period, ((first or 0) + (last or 0)) // 2))
    whole, tallies = tally(with_arms(store, wanted, runs), site)
    usage, usages = _usage(runs, _predicted_joules(store, wanted.clusters, runs))
    return Report(
        by=by,
        start_time=wanted.start_time or first,
        end_time=wanted.end_time or (now if wanted.start_time else last),
        currency=prices.currency,
        rows=rows,
        sum=total,
        advised=advised,
        followed=followed,
        peaks_include_cache=site.peaks_include_cache,
        total=whole,
        tallies=tallies,
        usage=usage,
        usages=usages,
    )


def _halves(period: Period, middle_time: int) -> tuple[pl.LazyFrame, pl.LazyFrame]:
    """The period before and this one, or else the two halves of this one."""
    runs = period.runs.lazy()
    if period.before is not None:
        return period.before.lazy(), runs.filter(~_c("row").is_in(period.before["row"].implode()))
    is_early = _c("submit_time") < middle_time
    return runs.filter(is_early), runs.filter(~is_early)


def _price_by_nodes(
    runs: pl.DataFrame, site: Site, by: str, prices: PriceSettings, rows: list[Row], total: Row
) -> None:
    price = _of_partition({name: prices.of_node_hour(name) for name in site.partitions})
    gain = won(*(cost["node_hours"] for cost in _costs(site))) * _c("share") * price
    gains = dict(runs.group_by(_c(by).fill_null("")).agg(gain=known_sum(gain)).iter_rows())
    for row in rows:
        row["won_back_cost"] = gains[row["name"]]
    known = [gain for gain in gains.values() if gain is not None]
    total["won_back_cost"] = sum(known) if known else None


def _of_partition(values: Mapping[str, float | None]) -> pl.Expr:
    known = {name: float(value) for name, value in values.items() if value is not None}
    return _c("partition").replace_strict(known, default=None, return_dtype=pl.Float64)


def _costs(site: Site) -> tuple[dict[str, pl.Expr], dict[str, pl.Expr]]:
    """The fields of Cost for a run as it asked, and as it held."""

    def setting(pick: Callable[[Partition], float | None]) -> pl.Expr:
        return _of_partition({name: pick(partition) for name, partition in site.partitions.items()})

    def cost(billed_bytes: pl.Expr, memory_bytes: pl.Expr) -> dict[str, pl.Expr]:
        shares = (
            CPUS / setting(lambda each: each.largest_node_cpus or None),
            memory_bytes / setting(lambda each: each.largest_node_bytes or None),
        )
        bills = (
            CPUS * setting(lambda each: each.billing_per_cpu),
            billed_bytes / GIB * setting(lambda each: each.billing_per_gib),
            _c("gpus").fill_null(0) * setting(lambda each: each.billing_per_gpu),
        )
        bill = pl.max_horizontal(bills) if site.billing_is_max else bills[0] + bills[1] + bills[2]
        # A job keeps others off a node by whichever it takes the larger share of.
        node_share = pl.when((shares[0] + shares[1]).is_not_null()).then(pl.max_horizontal(shares))
        amounts = (memory_bytes / GIB, CPUS, node_share, bill)
        return {each.name: value * _HOURS for each, value in zip(fields(Cost), amounts, strict=True)}

    # A run holds its overdraft too, but is billed for its booking alone.
    asked, booked = _c("asked_bytes"), _c("booked_bytes")
    return cost(asked, asked), cost(booked, booked + _c("mean_overdraft_bytes"))


def tally(runs: pl.DataFrame, site: Site) -> tuple[Tally, dict[str, dict[str, Tally]]]:
    as_asked, as_held = _costs(site)
    booked, loss = _c("is_booked"), _c("loss")
    amounts = {
        "jobs_cut": booked,
        "jobs_rebooked": booked & (_c("booked_bytes") != _c("last_bytes")),
        "jobs_over_booking": _c("overdraft_bytes") > 0,
        "jobs_with_no_peak": booked & _c("overdraft_bytes").is_null(),
        "booked_gib_hours": pl.when(booked).then(_c("booked_bytes") / GIB * _HOURS),
        "overdraft_gib_hours": _c("mean_overdraft_bytes") / GIB * _HOURS,
        "memory_waits": _c("waited"),
        "evictions": loss == Action.EVICT,
        "rescues": loss == Action.RESCUE,
        "rescues_failed_again": (loss == Action.RESCUE) & _c("failed"),
        "failed_unrescued": loss == Action.RESCUE_MISSED,
    }
    plain = list(amounts)
    costs = {
        "won": (booked | _c("is_raised"), {name: won(as_asked[name], as_held[name]) for name in as_held}),
        "evictions_charged": (loss == Action.EVICT, as_held),
        "rescues_charged": (loss == Action.RESCUE, as_held),
    }
    for kind, (applies, cost) in costs.items():
        for name, value in cost.items():  # NaN makes the sum unknown.
            amounts[f"{kind}.{name}"] = pl.when(applies).then(value.fill_null(float("nan")))
    for arm in (ENFORCED, CONTROL):
        is_in = _c("arm") == arm
        amounts[f"{arm}.jobs"], amounts[f"{arm}.failed"] = is_in, is_in & _c("failed")
        amounts[f"{arm}.wait"] = pl.when(is_in).then("wait_seconds")

    def build(sums: dict[str, Any]) -> Tally:
        values = {name: sums[name] for name in plain}
        for kind in costs:
            values[kind] = Cost(*(sums[f"{kind}.{name}"] for name in as_held))
        for arm in (ENFORCED, CONTROL):
            jobs = sums[f"{arm}.jobs"]
            values[arm] = (
                Arm(jobs, sums[f"{arm}.failed"] / jobs, sums[f"{arm}.wait"] / jobs) if jobs else Arm()
            )
        return Tally(**values)

    total, groups = _sums(runs.lazy().filter("is_job"), amounts, pl.Expr.sum)
    return build(total), {by: {name: build(row) for name, row in rows.items()} for by, rows in groups.items()}


def _sums(
    runs: pl.LazyFrame, amounts: Mapping[str, pl.Expr], add: Callable[[pl.Expr], pl.Expr]
) -> tuple[Row, dict[str, dict[str, Row]]]:
    sums = [add(_c(name)) for name in amounts]
    each = runs.select(_c(GROUPED_BY).fill_null(""), **amounts)
    finest = each.group_by(GROUPED_BY).agg(sums).collect()
    groups = {
        by: {row.pop(by): row for row in finest.group_by(by).agg(sums).fill_nan(None).sort(by).to_dicts()}
        for by in GROUPED_BY
    }
    return finest.select(sums).fill_nan(None).to_dicts()[0], groups


def _usage(runs: pl.DataFrame, predicted: Mapping[str, float]) -> tuple[Usage, dict[str, dict[str, Usage]]]:
    is_whole = _c("state").is_in([State.COMPLETED, State.TIMEOUT]).fill_null(True)
    is_telling = is_whole & (_c("elapsed_seconds") >= _MIN_TELLING_SECONDS)
    joules = positive("energy_joules")
    prediction = _c("decision_id").replace_strict(predicted, default=None, return_dtype=pl.Float64)
    cores = pl.when(is_telling & (NODES == 1) & (_c("cpu_seconds") > 0)).then(positive("cpus") * _HOURS)
    gpus = pl.when(is_telling & _c("gpu_utilization").is_not_null()).then(positive("gpus") * _HOURS)
    amounts = {
        "energy_joules": joules,
        "predicted_joules": pl.when(joules > 0).then(prediction),
        "joules_of_predicted": pl.when(prediction > 0).then(joules),
        "core_hours": cores,
        "idle_core_hours": (cores - _c("cpu_seconds") / HOUR).clip(0),
        "gpu_hours": gpus,
        "idle_gpu_hours": gpus * (1 - _c("gpu_utilization")),
    }
    total, groups = _sums(runs.lazy(), amounts, known_sum)
    return Usage(**total), {
        by: {name: usage for name, row in rows.items() if (usage := Usage(**row)) != Usage()}
        for by, rows in groups.items()
    }


def _predicted_joules(store: Store, clusters: tuple[str, ...], runs: pl.DataFrame) -> dict[str, float]:
    """By decision, for the runs whose energy was measured."""
    is_metered = _c("tag").is_not_null() & (_c("energy_joules") > 0)
    job_ids = runs.select(WHOLE_JOB_ID.filter(is_metered).unique()).to_series().to_list()
    return {
        decision.decision_id: decision.energy_joules
        for _, decision in claimed_by(store, job_ids, clusters)
        if decision.energy_joules
    }
