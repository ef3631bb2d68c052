"""Profiles as text, as sections of the page, as JSON and as CSV."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import IO

import polars as pl

from jobfit.core.profile.expressions import parse_expression
from jobfit.core.profile.match import Labels
from jobfit.core.records.profile import Origin
from jobfit.features.profiles.define import CrossValidation
from jobfit.features.profiles.discover import Discovery, MethodScore
from jobfit.features.profiles.jobs import Census, Jobs, ProfileStats
from jobfit.features.profiles.placement import Ratio, Strength, Suggestion
from jobfit.render.export import write_csv
from jobfit.render.sections import Section, Table, terminal_text
from jobfit.render.wording import UNKNOWN, counted, percent
from jobfit.settings.profiles import ProfileSettings
from jobfit.units import printable

NOTES_TITLE = "Notes"
_MAX_ROWS = 32
_MEASURE_WORDS = {"elapsed": "runtime", "energy": "energy"}
_ROWS_AT_A_TIME = 100_000


@dataclass(frozen=True, slots=True, kw_only=True)
class Findings:
    jobs: Jobs
    labels: Labels
    census: Census
    origin: Origin | None  # None for the built-in profiles.
    notes: list[str]
    discovery: Discovery | None = None
    method_scores: Sequence[MethodScore] = ()
    validation: CrossValidation | None = None
    suggestions: Sequence[Suggestion] | None = None
    steered: Mapping[str, str | None] = field(default_factory=dict)  # By profile, its rule's partition.

    def name_of(self, label: int) -> str:
        return self.census.members[label].profile.name


def _headline(findings: Findings) -> str:
    kind = "built-in " if findings.origin is None else ""
    census = findings.census
    return f"{counted(len(census.members), kind + 'profile')} of {counted(census.jobs, 'job')} that ran."


def share(part: float | None, whole: float | None) -> float | None:
    return part / whole if whole and part is not None else None


def score(value: float | None) -> str:
    return UNKNOWN if value is None else f"{value:z.2f}"


def shares_section(findings: Findings) -> Section:
    census = findings.census
    shown, rest = census.members[:_MAX_ROWS], census.members[_MAX_ROWS:]
    rows = [
        [
            one.profile.name,
            f"{one.jobs:,}",
            percent(share(one.jobs, census.jobs)),
            percent(share(one.cpu_hours, census.cpu_hours)),
            f"{one.user_count:,}" if one.user_count or not one.jobs else UNKNOWN,
        ]
        for one in shown
    ]
    others = [
        (f"({counted(len(rest), 'smaller profile')})", sum(one.jobs for one in rest), None),
        (
            "(in no class)" if findings.origin is Origin.DEFINED else "(noise)",
            census.noise_jobs,
            census.noise_cpu_hours,
        ),
        ("(too little is known)", census.unmeasured_jobs, None),
    ]
    rows += [
        [name, f"{jobs:,}", percent(jobs / census.jobs), percent(share(hours, census.cpu_hours)), ""]
        for name, jobs, hours in others
        if jobs
    ]
    table = Table(["Profile", "Jobs", "Of jobs", "Of CPU-hours", "Users"], rows)
    return Section("shares", "Shares", "CPU-hours count the CPUs that jobs held, whether used or not.", table)


def _descriptions(members: Sequence[ProfileStats]) -> list[str]:
    return [f"{one.profile.name}: {printable(one.profile.description)}" for one in members[:_MAX_ROWS]]


def _method_section(discovery: Discovery) -> Section:
    grouping, chosen = discovery.grouping, discovery.grouping.chosen
    titles = [parse_expression(axis.expression).title for axis in grouping.axes]
    if grouping.epsilon is None:
        axes = ", ".join(
            f"log {title}" if axis.is_log else title
            for title, axis in zip(titles, grouping.axes, strict=True)
        )
        lead = (
            f"k-means on {axes}, standardised. Of {counted(len(grouping.trials), 'count')} tried, "
            f"{chosen.groups} groups were kept: silhouette {score(chosen.silhouette)}, "
            f"with {percent(chosen.noise_share, 1)} of jobs as noise."
        )
    else:
        lead = (
            f"DBSCAN on {', '.join(titles)}, standardised; their principal components hold "
            f"{', '.join(map(percent, grouping.variance_shares))} of the variance. With epsilon "
            f"{grouping.epsilon:.3g}, the best of {counted(len(grouping.trials), 'value')} of MinPts was "
            f"{chosen.setting:,}: silhouette {score(chosen.silhouette)}, counting the noise as a group, "
            f"with {percent(chosen.noise_share, 1)} of jobs as noise."
        )
    return Section("method", "How they were found", lead)


def sweep_table(discovery: Discovery) -> Table:
    grouping = discovery.grouping
    is_kmeans = grouping.epsilon is None
    headings = ["Asked for" if is_kmeans else "MinPts", "Groups", "Noise", "Silhouette"]
    rows = [
        [f"{one.setting:,}", f"{one.groups:,}", percent(one.noise_share, 1), score(one.silhouette)]
        for one in grouping.trials
    ]
    if is_kmeans:
        headings += ["With bursts damped", "Stability"]
        for row, trial in zip(rows, grouping.trials, strict=True):
            row += [score(trial.damped_silhouette), score(trial.stability)]
    marked = grouping.trials.index(grouping.chosen) if grouping.chosen in grouping.trials else None
    return Table(headings, rows, text_columns=0, marked_row=marked)


def comparison_section(method_scores: Sequence[MethodScore]) -> Section:
    rows = [
        ["Profiles", *(f"{one.profiles:,}" for one in method_scores)],
        ["Noise", *(percent(one.noise_share, 1) for one in method_scores)],
        ["Silhouette on logs and ratios", *(score(one.log_silhouette) for one in method_scores)],
        ["Silhouette on raw values", *(score(one.raw_silhouette) for one in method_scores)],
        ["Pairs of months", *(str(one.month_pairs) for one in method_scores)],
        ["Agreement, each month afresh", *(score(one.agreement_afresh) for one in method_scores)],
        ["Agreement, given the month before", *(score(one.agreement_carried_on) for one in method_scores)],
        ["Names kept a month later", *(percent(one.names_kept_share) for one in method_scores)],
    ]
    lead = (
        "Silhouettes leave out the noise; k-means works on logs and ratios, and DBSCAN on raw values. "
        "Agreement is the adjusted Rand index of a month's jobs under its own and the last month's profiles."
    )
    return Section(
        "comparison",
        "The methods side by side",
        lead,
        Table(["", *(one.method for one in method_scores)], rows),
    )


def _validation_section(validation: CrossValidation) -> Section:
    rows = [["naive Bayes", score(validation.bayes_f1)], ["boosted trees", score(validation.trees_f1)]]
    used = (
        "The trees do better, and are used."
        if validation.trees_win
        else "Naive Bayes does as well, and is used."
    )
    examples = counted(validation.examples, "example")
    lead = f"Each of {examples} was held out in turn, and classified from the others. {used}"
    return Section(
        "examples",
        "Learned from examples",
        lead,
        Table(["Model", "Macro-F1"], rows, marked_row=int(validation.trees_win)),
    )


def _change(ratio: Ratio | None) -> str:
    return (
        f"{ratio.value - 1:+z.0%} ({ratio.low - 1:+z.0%} to {min(ratio.high, 100) - 1:+z.0%})"
        if ratio
        else UNKNOWN
    )


def _suggestions_section(findings: Findings, suggestions: Sequence[Suggestion]) -> Section:
    title = "Where they run best"
    if not suggestions:
        lead = (
            "This history shows no partition to be better than another for any profile. That takes "
            "similar jobs (one user, name and request) that completed in two partitions."
        )
        return Section("suggestions", title, lead)
    rows = [
        [
            findings.name_of(one.profile),
            printable(one.partition),
            printable(one.instead_of),
            one.strength.name.lower(),
            *(_change(one.ratios.get(measure)) for measure in _MEASURE_WORDS),
        ]
        for one in suggestions
    ]
    lead = "From similar jobs (one user, name and request) completed in both, with 95% intervals."
    headings = ["Profile", "Better in", "Than in", "Evidence", "Runtime", "Energy"]
    return Section("suggestions", title, lead, Table(headings, rows, text_columns=4))


def steering_rules(findings: Findings, suggestions: Sequence[Suggestion]) -> str:
    """As TOML for the configuration. A rule on weak evidence is left as a comment."""
    blocks = []
    for one in suggestions:
        name, ratio = findings.name_of(one.profile), one.ratios[one.measure]
        users = counted(ratio.users, "user") if ratio.users else "unknown users"
        why = (
            f"# {one.strength.name.capitalize()} evidence: {percent(1 - ratio.value)} less "
            f"{_MEASURE_WORDS[one.measure]} than in {printable(one.instead_of)}, over "
            f"{counted(ratio.kinds, 'kind')} of job of {users}; "
            f"{ratio.jobs_there:,} jobs against {ratio.jobs_here:,}."
        )
        rule = [f"[profiles.steer.{name}]", f"partition = {json.dumps(one.partition)}"]
        if findings.steered.get(name) == one.partition:
            rule = [f"# {name} is steered to {printable(one.partition)} already."]
        elif one.strength is Strength.WEAK:
            rule = [f"# {line}" for line in rule]
        blocks.append("\n".join([why, *rule]))
    return "\n\n".join(blocks)


def unused_rule_notes(settings: ProfileSettings, names: Sequence[str]) -> list[str]:
    return [
        f"The rule [profiles.steer.{name}] names none of these profiles, so it would steer nothing."
        for name in settings.steer
        if name not in names
    ]


def findings_sections(findings: Findings) -> list[Section]:
    """All but the shares."""
    found = [_method_section(findings.discovery)] if findings.discovery else []
    if findings.method_scores:
        found.append(comparison_section(findings.method_scores))
    if findings.validation:
        found.append(_validation_section(findings.validation))
    if findings.suggestions is not None:
        found.append(_suggestions_section(findings, findings.suggestions))
    return found


def terminal_report(findings: Findings, width: int) -> str:
    described = {"What they are": _descriptions(findings.census.members)}
    shares = [shares_section(findings)] if findings.census.jobs else []
    text = terminal_text(_headline(findings), shares, described, width)
    text = terminal_text(text, findings_sections(findings), {}, width)
    if findings.suggestions:
        text += f"\n\n{steering_rules(findings, findings.suggestions)}"
    return terminal_text(text, [], {NOTES_TITLE: list(map(printable, findings.notes))}, width)


def summary(findings: Findings, is_adopted: bool) -> dict[str, object]:
    census, validation = findings.census, findings.validation
    found: dict[str, object] = {
        "origin": findings.origin or "built_in",
        "adopted": is_adopted,
        "jobs": census.jobs,
        "noise_jobs": census.noise_jobs,
        "noise_share": share(census.noise_jobs, census.jobs),
        "unmeasured_jobs": census.unmeasured_jobs,
        "profiles": [
            {
                "name": one.profile.name,
                "description": one.profile.description,
                "jobs": one.jobs,
                "share": share(one.jobs, census.jobs),
                "cpu_hours": one.cpu_hours,
                "user_count": one.user_count,
                "users": dict(one.users),
                "partitions": dict(one.partitions),
                "modules": dict(one.modules),
            }
            for one in census.members
        ],
    }
    if findings.discovery:
        found |= _discovery(findings.discovery)
    if findings.method_scores:
        found["comparison"] = list(map(asdict, findings.method_scores))
    if validation:
        found["examples"] = {
            "jobs": validation.examples,
            "macro_f1": {"naive_bayes": validation.bayes_f1, "trees": validation.trees_f1},
            "model": "trees" if validation.trees_win else "naive_bayes",
        }
    if findings.suggestions is not None:
        found["suggestions"] = [_suggestion(findings, one) for one in findings.suggestions]
    return found | {"notes": findings.notes}


def _discovery(discovery: Discovery) -> dict[str, object]:
    grouping = discovery.grouping
    found = {
        "silhouette": grouping.chosen.silhouette,
        "variables": [axis.expression for axis in grouping.axes],
        "kept_names": discovery.kept_names,
        "gone_names": discovery.gone_names,
        "sweep": list(map(asdict, grouping.trials)),
    }
    if grouping.epsilon is None:
        return dict(found)
    return {
        **found,
        "epsilon": grouping.epsilon,
        "min_points": grouping.chosen.setting,
        "variance_shares": grouping.variance_shares,
    }


def _suggestion(findings: Findings, one: Suggestion) -> dict[str, object]:
    return {
        "profile": findings.name_of(one.profile),
        "partition": one.partition,
        "instead_of": one.instead_of,
        "strength": one.strength.name.lower(),
        "measure": one.measure,
        "ratios": {measure: asdict(ratio) for measure, ratio in one.ratios.items()},
    }


def write_per_job(findings: Findings, file: IO[bytes]) -> None:
    names = {label: one.profile.name for label, one in enumerate(findings.census.members)}
    profiles = pl.Series(findings.labels).replace_strict(names, default=None, return_dtype=pl.String)
    rows = findings.jobs.frame.select("job_id").with_columns(profile=profiles)
    write_csv(rows.iter_slices(_ROWS_AT_A_TIME) if rows.height else [rows], file)
