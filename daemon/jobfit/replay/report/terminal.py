"""The report in brief, for a terminal."""

from jobfit.render.sections import terminal_text
from jobfit.replay.report.findings import Findings
from jobfit.replay.report.outline import ASSUMPTIONS_TITLE, GAPS_TITLE, scope, sections

_MOST_USERS = 3


def terminal_report(findings: Findings, width: int) -> str:
    notes = {GAPS_TITLE: findings.gaps, ASSUMPTIONS_TITLE: findings.assumptions}
    return terminal_text(f"Replayed {scope(findings)}.", sections(findings, _MOST_USERS), notes, width)
