"""The report as one HTML page that needs no script, no other file and no network."""

from html import escape
from importlib import metadata

from jobfit.render.page import (
    Part,
    figures_html,
    legend,
    notes_html,
    report_page,
    section_html,
    stacked_bar,
)
from jobfit.render.wording import budget, change, date, percent, risk
from jobfit.replay.capacity import Scenario
from jobfit.replay.report import charts
from jobfit.replay.report.charts import Column, Point
from jobfit.replay.report.findings import Findings
from jobfit.replay.report.memory import MemoryFindings
from jobfit.replay.report.outline import ASSUMPTIONS_TITLE, GAPS_TITLE, scope, sections
from jobfit.replay.report.queue_sections import bottleneck, node_hours_verdict
from jobfit.units import DAY, printable

_MOST_USERS = 10
_LEAST_SHARE_NAMED = 0.005  # Less would round to no whole percent.
_TITLE = "What jobfit would have done"


def html_page(findings: Findings, source: str) -> str:
    drawn = _charts(findings, findings.memory) if findings.memory else {}
    body = "\n".join(section_html(part, drawn.get(part.key, "")) for part in sections(findings, _MOST_USERS))
    source = printable(source)
    on_nodes = (
        findings.capacity and f"{bottleneck(findings.capacity)} {node_hours_verdict(findings.capacity)}"
    )
    main = f"""<header>
<h1>{_TITLE}</h1>
<p class="detail">A replay of {escape(source)}: {escape(scope(findings))}.</p>
<p class="verdict">{escape(_verdict(findings))}</p>
{_figures(findings)}
{f'<p class="verdict">{escape(on_nodes)}</p>' if on_nodes else ""}
</header>
{body}
{notes_html("gaps", GAPS_TITLE, findings.gaps)}
{notes_html("assumptions", ASSUMPTIONS_TITLE, findings.assumptions)}
<footer>Made by jobfit {metadata.version("jobfit")}, with its daemon's own engine. Dates are in UTC.</footer>
"""
    return report_page(f"{_TITLE}: {source}", main)


def _verdict(findings: Findings) -> str:
    gain = findings.memory.gain if findings.memory else None
    if gain is None:
        return f"This history cannot show whether memory is wasted. {findings.gaps[0]}"
    if not gain.fitted.cut_jobs or gain.fitted.won_back_share is None:
        return "This history shows no saving: see what the data cannot show, below."
    text = "jobfit books what similar jobs have used, and each job may still use all that it asked for. "
    if gain.enforced_gib_hours > 0:
        won = percent(gain.share_of_waste(gain.enforced_gib_hours))
        text += (
            f"Here, enforcing would have won back {won} of the wasted memory, with nothing asked of users."
        )
    else:
        text += "Here it would have won back nothing by itself."
    if (advised := gain.share_of_waste(gain.advised_gib_hours) or 0) >= _LEAST_SHARE_NAMED:
        text += f" Advice on the jobs that it leaves alone could add {percent(advised)}."
    return text


def _figures(findings: Findings) -> str:
    figures = []
    if findings.memory and (gain := findings.memory.gain).fitted.won_back_share is not None:
        score = gain.enforced
        if gain.fitted.cut_jobs:
            figures += [
                (percent(score.won_back_share), "of the waste is won back by enforcing"),
                (risk(score.over_booking_share), "of jobs go over their booking"),
                (risk(score.overdraft_share), "overdraft, as a share of what is booked"),
            ]
        if gain.fitted.cut_jobs and findings.capacity:
            evicted_share = findings.capacity.outcomes[Scenario.ENFORCED].evicted_share
            figures.append((risk(evicted_share), "of runs are evicted"))
        else:
            wasted_share = score.wasted_gib_hours / score.requested_gib_hours
            figures.append((percent(wasted_share), "of requested memory is wasted today"))
    ours, asked = (findings.estimators.get(name) for name in ("jobfit", "requests"))
    if not figures and ours and ours.accuracy:
        figures.append((percent(ours.accuracy.within_factor_two_share), "of runtimes are foreseen within 2x"))
        if ours.backfilling and asked and asked.backfilling:
            waits = asked.backfilling.mean_wait_seconds, ours.backfilling.mean_wait_seconds
            slowdowns = asked.backfilling.bounded_slowdown, ours.backfilling.bounded_slowdown
            figures.append((change(*waits), "mean wait, backfilling with these estimates"))
            figures.append((change(*slowdowns), "slowdown, which weighs short jobs most"))
    return figures_html(figures)


def _charts(findings: Findings, memory: MemoryFindings) -> dict[str, str]:
    gain, score = memory.gain, memory.gain.fitted
    drawn = {
        "waste": stacked_bar(
            [Part("Used", score.used_gib_hours, "used"), Part("Wasted", score.wasted_gib_hours, "wasted")]
        ),
        "risk": _calibration(memory, findings.risk_budget),
    }
    if min(gain.enforced_gib_hours, gain.advised_gib_hours) >= 0:
        left = score.wasted_gib_hours - gain.enforced_gib_hours - gain.advised_gib_hours
        drawn["saving"] = stacked_bar(
            [
                Part("Won by enforcing", gain.enforced_gib_hours, "enforced"),
                Part("Needs advice", gain.advised_gib_hours, "advised"),
                Part("Still wasted", left, "wasted"),
            ]
        )
    if findings.budgets:
        ours = {budget(share): other.fitted for share, other in findings.budgets.items()}
        line, peers = (
            [Point(label, s.over_booking_share or 0, s.won_back_share or 0) for label, s in scores.items()]
            for scores in (ours, memory.peers)
        )
        drawn["budgets"] = charts.trade_off(
            line, peers, "Jobs over their booking", "Waste won back"
        ) + legend([("jobfit with every job fitted, by risk budget", "enforced"), ("Simpler rules", "peer")])
    return drawn


def _calibration(memory: MemoryFindings, risk_budget: float) -> str:
    periods = memory.periods
    form = "%Y-%m-%d" if periods[-1].end_time - periods[0].start_time > 20 * DAY else "%b %d %H:%M"
    entries = [
        Column(
            date(period.start_time, form),
            f"{date(period.start_time, form)} to {date(period.end_time, form)}: "
            f"{period.score.over_booking_jobs:,} of {period.score.jobs:,} jobs over their booking, "
            f"{percent(period.score.won_back_share)} of the waste won back",
            period.score.over_booking_share or 0,
            period.expected_over_booking_share,
        )
        for period in periods
    ]
    keys = [("What happened", "advised"), ("What jobfit expected", "expected"), ("The budget", "limit")]
    return charts.columns(entries, risk_budget, "Submitted from", "Jobs over their booking") + legend(keys)
