"""What a report says about waits, throughput and runtime estimates."""

from jobfit.render.sections import Section, Table
from jobfit.render.wording import UNKNOWN, amount, change, counted, percent, risk
from jobfit.replay.capacity import Capacity, Scenario
from jobfit.replay.easy import Order
from jobfit.replay.estimates import PERTURBATION_SECONDS, Backfilling
from jobfit.replay.report.findings import Estimator, Options
from jobfit.units import show_bytes, show_seconds

_SCENARIO_LABELS = {
    Scenario.REQUESTED: "As requested",
    Scenario.ENFORCED: "Enforcing",
    Scenario.ENFORCED_WITH_ESTIMATES: "Enforcing, with estimates",
    Scenario.ALL_FITTED: "All advice followed too",
    Scenario.TRUE_PEAKS: "If peaks were known",
    Scenario.UNLIMITED_MEMORY: "If memory had no limit",
}
_ESTIMATOR_LABELS = {"requests": "Users' limits", "last_two": "Mean of user's last two", "jobfit": "jobfit"}
_ORDER_LABELS = {Order.PRIORITY: "in priority order, as Slurm does", Order.SHORTEST_FIRST: "shortest first"}


def bottleneck(capacity: Capacity) -> str:
    if capacity.memory_lengthens_waits:
        return "Memory is a bottleneck on these nodes: jobs wait for it while cores stand idle."
    if capacity.memory_limits_throughput:
        return "Memory is not the bottleneck at this load, though it would be if the queue were always full."
    return "Memory is not the bottleneck on these nodes: even with no limit on it, waits would hardly change."


def node_hours_verdict(capacity: Capacity) -> str:
    today, enforced = (capacity.outcomes[s].node_hours for s in (Scenario.REQUESTED, Scenario.ENFORCED))
    freed, share = amount(abs(today - enforced)), percent(abs(today - enforced) / today)
    if enforced > today:
        return f"Enforcing would cost {freed} node-hours ({share}): its evictions take more than it frees."
    if enforced < today:
        return f"Enforcing would free {freed} node-hours ({share})."
    return "Enforcing would free no node-hours."


def capacity_section(capacity: Capacity) -> Section:
    today = capacity.outcomes[Scenario.REQUESTED]
    rows = []
    for scenario, outcome in capacity.outcomes.items():
        wait, rate = show_seconds(outcome.mean_wait_seconds), amount(outcome.full_queue_jobs_per_day)
        node_hours = amount(outcome.node_hours)
        if scenario is not Scenario.REQUESTED:
            wait += _in_brackets(today.mean_wait_seconds, outcome.mean_wait_seconds)
            rate += _in_brackets(today.full_queue_jobs_per_day, outcome.full_queue_jobs_per_day)
            node_hours += _in_brackets(today.node_hours, outcome.node_hours)
        rows.append([_SCENARIO_LABELS[scenario], wait, rate, node_hours, risk(outcome.evicted_share)])
    enforced = capacity.outcomes[Scenario.ENFORCED]
    nodes = ", ".join(
        f"{g.nodes:,} x ({g.cpus} cores, {show_bytes(g.memory_bytes)})" for g in capacity.cluster
    )
    lead = (
        f"{bottleneck(capacity)} {node_hours_verdict(capacity)} Runs evicted: {enforced.reruns:,} "
        f"({risk(enforced.full_queue_evicted_share)} if the queue were always full). Jobs that wait for "
        f"memory and go on: {enforced.memory_waits:,}. Node-hours closed to new jobs: "
        f"{amount(enforced.closed_node_hours)}. "
        f"Simulated: {counted(capacity.jobs, 'job')} on {nodes}."
    )
    if capacity.recorded_mean_wait_seconds is not None:
        lead += f" The recorded mean wait was {show_seconds(capacity.recorded_mean_wait_seconds)}."
    return Section(
        "capacity",
        "Waits, throughput and node-hours",
        lead,
        Table(["", "Mean wait", "Jobs a day", "Node-hours", "Evicted"], rows, marked_row=1),
        [
            "The wait is the time in the queue, over all jobs. Jobs a day is the throughput: what "
            "the nodes would finish if work never ran out. For node-hours, a job takes up its share of a "
            "node's cores or memory, whichever is larger. Waits for memory and evicted runs count.",
            "Real schedulers have limits and priorities that a history does not show, so trust the changes "
            "more than the waits themselves. A change of under a tenth in a wait may be chance.",
        ],
    )


def runtime_section(estimators: dict[str, Estimator], options: Options) -> Section:
    ours, asked = estimators["jobfit"], estimators["requests"]
    assert ours.accuracy
    headings = ["Estimate", "Within 2x", "Typical error", "Outlived"]
    lead = (
        f"jobfit's estimate is within a factor of 2 for {percent(ours.accuracy.within_factor_two_share)} of "
        "jobs"
    )
    lead += (
        f", and users' limits for {percent(asked.accuracy.within_factor_two_share)}."
        if asked.accuracy
        else "."
    )
    details = [
        "A job that outlives its estimate keeps its full limit and runs on. The estimate leans short where "
        "it is unsure, since that lets short jobs start sooner."
    ]
    if ours.backfilling and asked.backfilling:
        headings += ["Mean wait", "Slowdown"]
        lead += (
            f" Backfilling {_ORDER_LABELS[options.order]}, on {counted(options.processors or 0, 'core')}, "
            f"bounded slowdown goes from {asked.backfilling.bounded_slowdown:.1f} to "
            f"{ours.backfilling.bounded_slowdown:.1f}."
        )
        if len(shaken := ours.backfilling.perturbed_slowdowns) > 1:
            lead += f" In brackets: its range over {len(shaken)} perturbed runs."
        else:
            lead += " It is a noisy figure; --html gives its spread."
        details.append(
            "Slowdown is a job's wait and run together, over its run of at least 10 s, as a mean over "
            "jobs. A perturbed run delays each user's day of jobs by up to "
            f"{show_seconds(PERTURBATION_SECONDS)}. Slurm plans with estimates from release 23.11, where "
            "time_min_as_soft_limit is set."
        )
    rows = []
    for name, estimator in estimators.items():
        if found := estimator.accuracy:
            row = [
                _ESTIMATOR_LABELS[name],
                percent(found.within_factor_two_share),
                f"{found.median_error_factor:,.2f}x",
                percent(found.outlived_share),
            ]
            rows.append((row + _backfilling_cells(estimator.backfilling))[: len(headings)])
    return Section(
        "runtime", "Runtime estimates", lead, Table(headings, rows, marked_row=len(rows) - 1), details
    )


def _backfilling_cells(simulated: Backfilling | None) -> list[str]:
    if simulated is None:
        return [UNKNOWN, UNKNOWN]
    shaken = simulated.perturbed_slowdowns
    spread = f" ({min(shaken):.1f} to {max(shaken):.1f})" if len(shaken) > 1 else ""
    return [show_seconds(simulated.mean_wait_seconds), f"{simulated.bounded_slowdown:.1f}{spread}"]


def _in_brackets(before: float | None, after: float | None) -> str:
    return f" ({change(before, after)})" if before and after is not None else ""
