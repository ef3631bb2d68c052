"""Profiles as one HTML page that needs no script, no other file and no network."""

from dataclasses import replace
from html import escape
from importlib import metadata, resources

import numpy as np

from jobfit.core.profile.match import coordinates
from jobfit.features.profiles.census import Members
from jobfit.features.profiles.points import some_of
from jobfit.features.profiles.report import charts, sections
from jobfit.features.profiles.report.sections import Findings
from jobfit.features.profiles.traits import scaled, traits_of
from jobfit.render.page import (
    Part,
    figures_html,
    legend,
    notes_html,
    report_page,
    section_html,
    stacked_bar,
)
from jobfit.render.sections import Section
from jobfit.render.wording import counted, percent
from jobfit.units import printable

_TITLE = "Kinds of job"
_MOST_CHARTED_JOBS, _MOST_DOTS = 200_000, 2500
_MOST_CARDS, _MOST_NAMED = 32, 5


def html_page(findings: Findings, source: str) -> str:
    census, source = findings.census, printable(source)
    figures = [(f"{len(census.members):,}", "profiles"), (f"{census.jobs:,}", "jobs")]
    figures.append((percent(sections.share(census.noise_jobs, census.jobs), 1), "of them fit no profile"))
    if findings.discovery:
        figures.append(
            (sections.score(findings.discovery.grouping.chosen.silhouette), "silhouette; 1 is best")
        )
    parts = [
        f'<header><h1>{_TITLE}</h1><p class="detail">In {escape(source)}.</p>',
        f"{figures_html(figures)}</header>",
        section_html(sections.shares_section(findings), stacked_bar(_parts(findings))),
        _cards(census.members),
        *_charts(findings),
    ]
    for section in sections.findings_sections(findings):
        more = ""
        if section.key == "method" and findings.discovery:
            section = replace(section, table=sections.sweep_table(findings.discovery))
        if section.key == "suggestions" and findings.suggestions:
            more = f"<pre>{escape(sections.steering_rules(findings, findings.suggestions))}</pre>"
        parts.append(section_html(section, "") + more)
    parts.append(notes_html("notes", sections.NOTES_TITLE, list(map(printable, findings.notes))))
    parts.append(f"<footer>Made by jobfit {metadata.version('jobfit')}.</footer>")
    style = resources.files(__package__).joinpath("page.css").read_text(encoding="utf-8")
    return report_page(f"{_TITLE}: {source}", "\n".join(parts), style)


def _parts(findings: Findings) -> list[Part]:
    census = findings.census
    parts = [
        Part(f"{label + 1}. {one.profile.name}", one.jobs, charts.style_of(label))
        for label, one in enumerate(census.members[: charts.COLOURS])
    ]
    parts.append(Part("smaller profiles", sum(one.jobs for one in census.members[charts.COLOURS :]), "rest"))
    return [*parts, Part("no profile", census.noise_jobs + census.unmeasured_jobs, "none")]


def _cards(members: list[Members]) -> str:
    def card(label: int, one: Members) -> str:
        lists = {
            f"Users, of {one.user_count:,}": one.users,
            "Modules": one.modules,
            "Partitions": one.partitions,
        }
        facts = "".join(
            f"<dt>{title}</dt><dd>"
            + ", ".join(
                f"{escape(printable(name))}&nbsp;({percent(jobs / one.jobs)})"
                for name, jobs in some[:_MOST_NAMED]
            )
            + "</dd>"
            for title, some in lists.items()
            if some
        )
        about = "; ".join(filter(None, [counted(one.jobs, "job"), printable(one.profile.description)]))
        return (
            f'<article><h3><i class="{charts.style_of(label)}"></i>{label + 1}. '
            f"{escape(one.profile.name)}</h3><p>{escape(about)}.</p><dl>{facts}</dl></article>"
        )

    lead = "Beside each name stands its share of the profile's jobs."
    if not any(one.modules for one in members):
        lead += " No module is shown, since the store has no loads of these jobs."
    cards = "".join(card(label, one) for label, one in enumerate(members[:_MOST_CARDS]))
    return section_html(Section("members", "Who runs them", lead), f'<div class="grid2">{cards}</div>')


def _charts(findings: Findings) -> list[str]:
    places = np.flatnonzero(findings.jobs.has_run)
    places = places[some_of(len(places), _MOST_CHARTED_JOBS)]
    columns = {name: values[places] for name, values in findings.jobs.columns.items()}
    labels, traits = findings.labels[places], traits_of(columns)[0]
    scales = [charts.trait_scale(trait, columns) for trait in traits]
    pairs = [(scales[0], other) for other in scales[1:]]
    if len(scales) > 2:
        across, up = charts.component_scales(
            coordinates([scaled(one.axis, columns) for one in traits], columns)
        )
        pairs.append((across, up))
    drawn = some_of(len(labels), _MOST_DOTS)
    names = [one.profile.name for one in findings.census.members[: charts.COLOURS]]
    keys = legend([(part.label, part.style) for part in _parts(findings) if part.value])
    dots = f"A dot for each of {counted(len(drawn), 'job')}, drawn at random."
    boxes = "A box holds half of a profile's jobs, and its whiskers 90%."
    projections = [charts.projection(across, up, labels, drawn) for across, up in pairs]
    box_plots = [charts.box_plots(scale, labels, names) for scale in scales]
    return [
        section_html(section, f'{keys}<div class="grid2">{"".join(pictures)}</div>')
        for section, pictures in (
            (Section("projections", "Projections", dots), projections),
            (Section("boxes", "What sets them apart", boxes), box_plots),
        )
        if pictures
    ]
