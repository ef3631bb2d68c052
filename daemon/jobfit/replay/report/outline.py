"""Which sections a report has. One that the history cannot support is left out."""

from jobfit.render.sections import Section
from jobfit.render.wording import counted, date
from jobfit.replay.report import memory_sections, queue_sections
from jobfit.replay.report.findings import Findings

GAPS_TITLE = "What the data cannot show"
ASSUMPTIONS_TITLE = "What was assumed"


def scope(findings: Findings) -> str:
    text = counted(len(findings.jobs), "job")
    if findings.users:
        text += f" of {counted(findings.users, 'user')}"
    if findings.submit_span:
        first, last = map(date, findings.submit_span)
        text += f", submitted on {first}" if first == last else f", submitted from {first} to {last}"
    return text


def sections(findings: Findings, most_users: int) -> list[Section]:
    memory = findings.memory
    found: list[Section | None] = []
    has_hours = memory is not None and memory.gain.fitted.requested_gib_hours > 0
    has_cuts = memory is not None and has_hours and memory.gain.fitted.cut_jobs > 0
    if memory and has_cuts:
        found.append(memory_sections.saving_section(memory.gain, findings.risk_budget, findings.capacity))
    if memory and has_hours:
        found.append(memory_sections.waste_section(memory.gain.fitted))
    if findings.capacity:
        found.append(queue_sections.capacity_section(findings.capacity))
    if memory and has_cuts:
        found.append(memory_sections.risk_section(memory))
        if findings.budgets:
            found.append(memory_sections.budgets_section(findings.budgets, findings.risk_budget))
        found += [
            memory_sections.peers_section(memory),
            memory_sections.users_section(memory, most_users),
            memory_sections.exempt_section(memory),
        ]
    if findings.estimators:
        found.append(queue_sections.runtime_section(findings.estimators, findings.options))
    return [section for section in found if section]
