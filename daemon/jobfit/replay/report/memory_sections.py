"""What a report says about memory."""

from jobfit.render.sections import Section, Table
from jobfit.render.wording import UNKNOWN, amount, budget, counted, percent, risk
from jobfit.replay.capacity import Capacity, Scenario
from jobfit.replay.report.memory import Gain, MemoryFindings
from jobfit.replay.score import MemoryScore
from jobfit.units import printable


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
            lead += "Evictions depend on the nodes: give --nodes or --sinfo."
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


def users_section(memory: MemoryFindings, most_users: int) -> Section | None:
    gainers = [(user, gain) for user, gain in memory.users.items() if gain.fitted.won_gib_hours > 0]
    if not gainers or len(memory.users) < 2:
        return None
    shown = gainers[:most_users]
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
