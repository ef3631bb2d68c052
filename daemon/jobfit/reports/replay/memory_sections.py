"""What a report says about memory."""

from jobfit.replay.score import MemoryScore
from jobfit.reports.rendering.sections import Section, Table
from jobfit.reports.rendering.wording import UNKNOWN, amount, budget, counted, percent, risk
from jobfit.reports.replay.memory import Gain, MemoryFindings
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


def saving_section(gain: Gain, risk_budget: float) -> Section:
    fitted, enforced = gain.fitted, gain.enforced

    def row(label: str, gib_hours: float, cut_jobs: int, too_far_jobs: int | None) -> list[str]:
        too_far = "" if too_far_jobs is None else f"{too_far_jobs:,} ({risk(too_far_jobs / fitted.jobs)})"
        return [label, amount(gib_hours), percent(gain.share_of_waste(gib_hours)), f"{cut_jobs:,}", too_far]

    advised_jobs = fitted.cut_jobs - enforced.cut_jobs, fitted.too_far_jobs - enforced.too_far_jobs
    enforced_jobs = enforced.cut_jobs, enforced.too_far_jobs
    rows = [
        row("Every job fitted", fitted.won_gib_hours, fitted.cut_jobs, fitted.too_far_jobs),
        row("Less what needs advice or opting in", -gain.advised_gib_hours, *advised_jobs),
        row(
            "Less reruns of jobs that fail anyway",
            -enforced.needless_rerun_gib_hours,
            enforced.needless_reruns,
            None,
        ),
        row("Won by enforcing alone", gain.enforced_gib_hours, *enforced_jobs),
    ]
    lead = (
        f"Waste won back: {percent(fitted.won_back_share)}. Jobs cut too far: {risk(fitted.too_far_share)}, "
        f"with a risk budget of {budget(risk_budget)}. "
    )
    if enforced.cut_jobs:
        lead += f"Enforcing alone wins {percent(gain.share_of_waste(gain.enforced_gib_hours))} of the waste."
    else:
        lead += "Enforcing alone wins none of it: every job that would gain is exempt."
    return Section(
        "saving",
        "What jobfit would win back",
        lead,
        Table(["", "GiB-hours", "Of the waste", "Jobs cut", "Cut too far"], rows, marked_row=3),
        [
            "A job is cut too far when it gets less memory than it turns out to need. It fails, and jobfit "
            "runs it again as first requested, so its user loses time but not the job. Both runs are "
            "counted against the saving. The risk budget is the share of jobs to which this may happen. A "
            "cut job that fails for a reason of its own is run again too, since nobody can tell the two "
            "apart."
        ],
    )


def risk_section(memory: MemoryFindings) -> Section:
    score = memory.gain.fitted
    lead = (
        f"Cut too far: {risk(score.too_far_share)} of jobs, {risk(score.too_far_share_of_cuts)} of those "
        f"cut, and {risk(score.too_far_share_of_run_hours)} of run-hours."
    )
    if score.worst_user is not None and len(memory.users) > 1:
        lead += (
            f" The worst-hit user is {_user(score.worst_user)}, at {risk(score.worst_user_share)} of their "
            "jobs."
        )
    return Section(
        "risk",
        "The risk, and how it held over time",
        lead,
        details=[
            "Each bar is an equal number of jobs, in order of submission. Similar jobs fail together, so "
            "single bars can pass the budget; jobfit then cuts less until it is met again."
        ],
    )


def budgets_section(budgets: dict[float, Gain], chosen: float) -> Section:
    rows = [
        [
            budget(share),
            risk(gain.fitted.too_far_share),
            percent(gain.fitted.won_back_share),
            percent(gain.share_of_waste(gain.enforced_gib_hours)),
        ]
        for share, gain in budgets.items()
    ]
    headings = ["Risk budget", "Cut too far", "Won back, all jobs", "Enforcing alone"]
    return Section(
        "budgets",
        "What more or less risk would buy",
        "The history was replayed once at each budget. The site chooses one.",
        Table(headings, rows, marked_row=list(budgets).index(chosen)),
    )


def peers_section(memory: MemoryFindings) -> Section:
    rows = [
        [name, percent(score.won_back_share), risk(score.too_far_share), risk(score.too_far_share_of_cuts)]
        for name, score in {"jobfit": memory.gain.fitted, **memory.peers}.items()
    ]
    return Section(
        "peers",
        "Beside simpler rules",
        "On the same jobs, exempt or not, and with the same delays.",
        Table(["Rule", "Won back", "Cut too far", "Of jobs cut"], rows, marked_row=0),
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
            risk(gain.fitted.too_far_share),
        ]
        for user, gain in shown
    ]
    share = sum(g.fitted.won_gib_hours for _, g in shown) / sum(g.fitted.won_gib_hours for _, g in gainers)
    return Section(
        "users",
        "Who gains most",
        f"Of {counted(len(memory.users), 'user')}, the jobs of {len(shown)} make up {percent(share)} of the "
        "gains, here in GiB-hours.",
        Table(["User", "Jobs", "Wasted", "Won back", "Enforcing alone", "Cut too far"], rows),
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
    lead = "These jobs get advice in place of a cut. A job counts under each rule that it meets."
    if any(entry.rule == "workflow" for entry in memory.exempt):
        lead += " For workflows, the command jobfit advise writes the fitted sizes as a configuration."
    return Section(
        "exempt",
        "What is never cut, and why",
        lead if rows else "No job meets an exemption that accounting can show.",
        Table(["Rule", "Why", "Jobs", "Of the waste"], rows, text_columns=2) if rows else None,
        [
            "jobfit cuts a job only where it can undo a mistake by running the job again. It never cuts "
            "CPUs or GPUs, and never lowers a time limit."
        ],
    )


def _user(name: str) -> str:
    return printable(name) or UNKNOWN
