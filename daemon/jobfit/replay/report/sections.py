"""The sections of a replay's report, for the terminal and the page. One that lacks data is left out."""

from jobfit.render.sections import Section, Table, terminal_text
from jobfit.render.wording import UNKNOWN, amount, budget, change, counted, date, percent, risk
from jobfit.replay.capacity import Capacity, Scenario
from jobfit.replay.estimates import PERTURBATION_SECONDS, Backfilling, Order
from jobfit.replay.report.answer import losers_section, partitions_section, recommendation, show_nodes
from jobfit.replay.report.findings import Estimator, Findings, Options
from jobfit.replay.report.memory import Gain, MemoryFindings
from jobfit.replay.score import MemoryScore
from jobfit.units import printable, show_seconds

GAPS_TITLE = "What the data cannot show"
ASSUMPTIONS_TITLE = "What was assumed"
_USERS_IN_TERMINAL = 3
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


def scope(findings: Findings) -> str:
    text = counted(len(findings.jobs), "job")
    if findings.users:
        text += f" of {counted(findings.users, 'user')}"
    if findings.submit_span:
        first, last = map(date, findings.submit_span)
        text += f", submitted on {first}" if first == last else f", submitted from {first} to {last}"
    return text


def sections(findings: Findings, max_users: int) -> list[Section]:
    memory = findings.memory
    found: list[Section | None] = []
    has_hours = memory is not None and memory.gain.fitted.requested_gib_hours > 0
    has_cuts = memory is not None and has_hours and memory.gain.fitted.cut_jobs > 0
    if memory and has_cuts:
        found.append(saving_section(memory.gain, findings.risk_budget, findings.capacity))
    if memory and has_hours:
        found.append(waste_section(memory.gain.fitted))
    if findings.gains:
        found.append(partitions_section(findings.gains))
    if findings.capacity:
        found.append(capacity_section(findings.capacity))
    if memory and has_cuts:
        found.append(risk_section(memory))
        if findings.budgets:
            found.append(budgets_section(findings.budgets, findings.risk_budget))
        found += [
            peers_section(memory),
            users_section(memory, max_users),
            losers_section(findings.gains, max_users) if findings.gains else None,
            exempt_section(memory),
        ]
    if findings.estimators:
        found.append(runtime_section(findings.estimators, findings.options))
    return [section for section in found if section]


def terminal_report(findings: Findings, width: int) -> str:
    notes = {GAPS_TITLE: findings.gaps, ASSUMPTIONS_TITLE: findings.assumptions}
    text = terminal_text(f"Replayed {scope(findings)}.", sections(findings, _USERS_IN_TERMINAL), notes, width)
    return text + terminal_text("", [recommendation_section(findings)], {}, width)


def recommendation_section(findings: Findings) -> Section:
    return Section("recommendation", "Recommendation", recommendation(findings))


def waste_section(score: MemoryScore) -> Section:
    share = score.wasted_gib_hours / score.requested_gib_hours
    return Section(
        "waste",
        "What is wasted today",
        f"Jobs asked for {amount(score.requested_gib_hours)} GiB-hours of memory and at their peaks used "
        f"{amount(score.used_gib_hours)}. The other {amount(score.wasted_gib_hours)} ({percent(share)}) "
        "were wasted.",
        details=[
            "A GiB-hour is one GiB held for one hour. Memory that one job holds is closed to all others."
        ],
    )


def saving_section(gain: Gain, risk_budget: float, capacity: Capacity | None) -> Section:
    enforced = gain.enforced
    rows = [
        [
            label,
            amount(score.won_gib_hours),
            percent(score.won_back_share),
            f"{score.cut_jobs:,}",
            f"{score.over_booking_jobs:,} ({risk(score.over_booking_share)})",
            risk(score.overdraft_share),
        ]
        for label, score in (("Enforcing", enforced), ("Every job fitted", gain.fitted))
    ]
    if enforced.cut_jobs:
        lead = (
            f"Enforcing wins back {percent(enforced.won_back_share)} of the waste. Over their booking: "
            f"{risk(enforced.over_booking_share)} of jobs, with a risk budget of {budget(risk_budget)}. "
            f"Overdraft: {risk(enforced.overdraft_share)} of what is booked. "
        )
        if capacity:
            lead += f"Evicted: {risk(capacity.outcomes[Scenario.ENFORCED].evicted_share)} of runs."
    else:
        lead = "Enforcing wins back none of the waste: every job that would gain is exempt."
    return Section(
        "saving",
        "What enforcing would win back",
        lead,
        Table(["", "GiB-hours", "Won back", "Booked lower", "Over booking", "Overdraft"], rows, marked_row=0),
        [
            "The scheduler books what a job is likely to use, and the job may still use all that it asked "
            "for. Use above the booking is overdraft, and is counted against the saving. Such a job runs on "
            "while its node has memory. In a shortage it waits, and only then is it evicted."
        ],
    )


def risk_section(memory: MemoryFindings) -> Section:
    score = memory.gain.fitted
    lead = (
        f"With every job fitted, {risk(score.over_booking_share)} of jobs go over their booking: "
        f"{risk(score.over_booking_share_of_cuts)} of those booked lower, and "
        f"{risk(score.over_booking_share_of_run_hours)} of run-hours."
    )
    if score.worst_user is not None and len(memory.users) > 1:
        lead += (
            f" That happens most to {_user(score.worst_user)}, in {risk(score.worst_user_share)} of their "
            "jobs."
        )
    return Section(
        "risk",
        "The risk, and how it held over time",
        lead,
        details=[
            "Each bar is an equal number of jobs, in order of submission. Similar jobs grow together, so "
            "single bars can pass the budget; jobfit then books more until it is met again."
        ],
    )


def budgets_section(budgets: dict[float, Gain], chosen: float) -> Section:
    rows = [
        [
            budget(share),
            percent(gain.enforced.won_back_share),
            risk(gain.enforced.over_booking_share),
            risk(gain.enforced.overdraft_share),
        ]
        for share, gain in budgets.items()
    ]
    headings = ["Risk budget", "Won back by enforcing", "Over booking", "Overdraft"]
    return Section(
        "budgets",
        "What more or less risk would buy",
        "The history was replayed once at each budget. The site chooses one.",
        Table(headings, rows, marked_row=list(budgets).index(chosen)),
    )


def peers_section(memory: MemoryFindings) -> Section:
    rows = [
        [name, percent(score.won_back_share), risk(score.over_booking_share), risk(score.overdraft_share)]
        for name, score in {"jobfit": memory.gain.fitted, **memory.peers}.items()
    ]
    return Section(
        "peers",
        "Beside simpler rules",
        "On the same jobs, exempt or not, and with the same delays.",
        Table(["Rule", "Won back", "Over booking", "Overdraft"], rows, marked_row=0),
        [
            "Both rules look at earlier jobs of the same user, name and request. Peak + 15%, the rule of "
            "Robusta KRR, adds that margin to their highest peak. Spread adds one that grows with the "
            "spread of the peaks and shrinks with their count."
        ],
    )


def users_section(memory: MemoryFindings, max_users: int) -> Section | None:
    gainers = [(user, gain) for user, gain in memory.users.items() if gain.fitted.won_gib_hours > 0]
    if not gainers or len(memory.users) < 2:
        return None
    shown = gainers[:max_users]
    rows = [
        [
            _user(user),
            f"{gain.fitted.jobs:,}",
            amount(gain.fitted.wasted_gib_hours),
            amount(gain.fitted.won_gib_hours),
            amount(gain.enforced_gib_hours),
            risk(gain.fitted.over_booking_share),
        ]
        for user, gain in shown
    ]
    share = sum(g.fitted.won_gib_hours for _, g in shown) / sum(g.fitted.won_gib_hours for _, g in gainers)
    return Section(
        "users",
        "Who gains most",
        f"Of {counted(len(memory.users), 'user')}, the jobs of {len(shown)} make up {percent(share)} of the "
        "gains, here in GiB-hours.",
        Table(["User", "Jobs", "Wasted", "If all fitted", "By enforcing", "Over booking"], rows),
        [
            "A smaller job fits more gaps, so it tends to start sooner, and it costs less where memory is "
            "billed."
        ],
    )


def exempt_section(memory: MemoryFindings) -> Section:
    gain = memory.gain
    rows = [
        [
            entry.rule,
            entry.text,
            f"{entry.score.jobs:,}",
            percent(gain.share_of_waste(entry.score.wasted_gib_hours)),
        ]
        for entry in memory.exempt
    ]
    lead = "These jobs get advice, and are booked in full. A job counts under each rule that it meets."
    return Section(
        "exempt",
        "What keeps its full request, and why",
        lead if rows else "No job meets an exemption that accounting can show.",
        Table(["Rule", "Why", "Jobs", "Of the waste"], rows, text_columns=2) if rows else None,
        ["Only memory is booked lower. CPUs and GPUs are advised on, and no time limit is ever lowered."],
    )


def _user(name: str) -> str:
    return printable(name) or UNKNOWN


def bottleneck(capacity: Capacity) -> str:
    if capacity.memory_lengthens_waits:
        return "Memory is a bottleneck on these nodes: jobs wait for it while cores stand idle."
    if capacity.memory_limits_throughput:
        return "Memory is not the bottleneck at this load, though it would be if the queue were always full."
    if capacity.outcomes[Scenario.REQUESTED].full_queue_evicted_share is None:
        return "At this load, waits would hardly change even with no limit on memory."
    return "Memory is not the bottleneck on these nodes: even with no limit on it, waits would hardly change."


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
    evicted = f"{enforced.reruns:,}"
    if enforced.full_queue_evicted_share is not None:
        evicted += f" ({risk(enforced.full_queue_evicted_share)} if the queue were always full)"
    lead = (
        f"{bottleneck(capacity)} Runs evicted: {evicted}. Jobs that wait for memory and go on: "
        f"{enforced.memory_waits:,}. Node-hours closed to new jobs: {amount(enforced.closed_node_hours)}. "
        f"Simulated: {counted(capacity.jobs, 'job')} on {show_nodes(capacity.cluster)}."
    )
    table = [["", "Mean wait", "Jobs a day", "Node-hours", "Evicted"], *rows]
    if enforced.full_queue_evicted_share is None:
        table = [row[:2] + row[3:] for row in table]
    if capacity.recorded_mean_wait_seconds is not None:
        lead += f" The recorded mean wait was {show_seconds(capacity.recorded_mean_wait_seconds)}."
    return Section(
        "capacity",
        "Waits, throughput and node-hours",
        lead,
        Table(table[0], table[1:], marked_row=1),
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
        if len(perturbed := ours.backfilling.perturbed_slowdowns) > 1:
            lead += f" In brackets: its range over {len(perturbed)} perturbed runs."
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
    perturbed = simulated.perturbed_slowdowns
    spread = f" ({min(perturbed):.1f} to {max(perturbed):.1f})" if len(perturbed) > 1 else ""
    return [show_seconds(simulated.mean_wait_seconds), f"{simulated.bounded_slowdown:.1f}{spread}"]


def _in_brackets(before: float | None, after: float | None) -> str:
    return f" ({change(before, after)})" if before and after is not None else ""
