"""A replay's report as an HTML page."""

import math

from markupsafe import Markup

from jobfit.render.figures import COLOURS, GREY, chart_svg, new_chart
from jobfit.render.page import BarPart, render_page
from jobfit.render.wording import budget, change, date, percent, risk
from jobfit.replay.capacity import Scenario
from jobfit.replay.report.findings import Findings
from jobfit.replay.report.memory import Gain, MemoryFindings
from jobfit.replay.report.sections import (
    ASSUMPTIONS_TITLE,
    GAPS_TITLE,
    recommendation_section,
    scope,
    sections,
)
from jobfit.replay.score import MemoryScore
from jobfit.units import DAY, printable

_USERS_ON_PAGE = 10
_MIN_SHARE_NAMED = 0.005  # Less would round to no whole percent.
_MAX_DATE_LABELS = 6
_LABEL_WIDTH_SHARE = 0.05  # Of the axis.


def html_page(findings: Findings, source: str) -> str:
    parts, memory = sections(findings, _USERS_ON_PAGE), findings.memory
    keys, charts = {part.key for part in parts}, {}
    if memory and "risk" in keys:
        charts["risk"] = _risk_chart(memory, findings.risk_budget)
    if memory and "budgets" in keys:
        charts["budgets"] = _budgets_chart(memory, findings.budgets)
    return render_page(
        "replay/report/page.html",
        source=printable(source),
        scope=scope(findings),
        summary=_summary(findings),
        figures=_figures(findings),
        recommendation=recommendation_section(findings),
        sections=parts,
        bars=_bars(memory.gain) if memory else {},
        charts=charts,
        notes=[("gaps", GAPS_TITLE, findings.gaps), ("assumptions", ASSUMPTIONS_TITLE, findings.assumptions)],
    )


def _summary(findings: Findings) -> str:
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
    if (advised := gain.share_of_waste(gain.advised_gib_hours) or 0) >= _MIN_SHARE_NAMED:
        text += f" Advice on the jobs that it leaves alone could add {percent(advised)}."
    return text


def _figures(findings: Findings) -> list[tuple[str, str]]:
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
    return figures


def _bars(gain: Gain) -> dict[str, list[BarPart]]:
    used, wasted = gain.fitted.used_gib_hours, gain.fitted.wasted_gib_hours
    enforced, advised = gain.enforced_gib_hours, gain.advised_gib_hours
    bars = {"waste": [BarPart("Used", used, "var(--used)"), BarPart("Wasted", wasted, "var(--wasted)")]}
    if min(enforced, advised) >= 0:
        bars["saving"] = [
            BarPart("Won by enforcing", enforced, "var(--enforced)"),
            BarPart("Needs advice", advised, "var(--advised)"),
            BarPart("Still wasted", wasted - enforced - advised, "var(--wasted)"),
        ]
    return bars


def _risk_chart(memory: MemoryFindings, risk_budget: float) -> Markup:
    periods, axes = memory.periods, new_chart(8.4, 3.3)
    columns = range(len(periods))
    happened = [100 * (period.score.over_booking_share or 0) for period in periods]
    expected = [100 * period.expected_over_booking_share for period in periods]
    for column, bar in enumerate(axes.bar(columns, happened, 0.7, color=COLOURS[5], label="What happened")):
        bar.set_gid(f"period-{column}")
    axes.plot(columns, expected, "o", color=GREY, label="What jobfit expected")
    axes.axhline(100 * risk_budget, color=COLOURS[3], linestyle="--", label="The budget")
    form = "%Y-%m-%d" if periods[-1].end_time - periods[0].start_time > 20 * DAY else "%b %d %H:%M"
    labelled = columns[:: 1 + (len(periods) - 1) // _MAX_DATE_LABELS]
    axes.set_xticks(labelled, [date(periods[column].start_time, form) for column in labelled])
    axes.yaxis.set_major_formatter("{x:g}%")
    axes.set(xlabel="Submitted from", ylabel="Jobs over their booking")
    axes.figure.legend(loc="outside lower center", ncols=3)
    return chart_svg(axes)


def _budgets_chart(memory: MemoryFindings, budgets: dict[float, Gain]) -> Markup:
    def point(score: MemoryScore) -> tuple[float, float]:
        return 100 * (score.over_booking_share or 0), 100 * (score.won_back_share or 0)

    axes, ours = new_chart(8.4, 3.3), {share: point(gain.fitted) for share, gain in budgets.items()}
    label = "jobfit with every job fitted, by risk budget"
    axes.plot(*zip(*ours.values(), strict=True), "o-", label=label, gid="ours", clip_on=False)
    for number, (name, score) in enumerate(memory.peers.items()):
        axes.plot(*point(score), "sD^"[number % 3], label=name, gid=f"peer-{number}", clip_on=False)
    axes.update_datalim([(0, 0)])
    axes.margins(0.15)
    axes.set_xlim(left=0)
    axes.set_ylim(bottom=min(0, axes.dataLim.ymin))
    last_x = -math.inf
    for share, (x, y) in ours.items():
        if abs(x - last_x) > _LABEL_WIDTH_SHARE * axes.get_xlim()[1]:  # Labels must not overlap.
            axes.annotate(budget(share), (x, y), (4, -13), textcoords="offset points", size=9)
            last_x = x
    axes.xaxis.set_major_formatter("{x:g}%")
    axes.yaxis.set_major_formatter("{x:g}%")
    axes.set(xlabel="Jobs over their booking", ylabel="Waste won back")
    axes.figure.legend(loc="outside lower center", ncols=3)
    return chart_svg(axes)
