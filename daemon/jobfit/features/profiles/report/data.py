"""Profiles as JSON, and each job's as CSV."""

from dataclasses import asdict
from typing import IO

import polars as pl

from jobfit.features.profiles.discover import Discovery
from jobfit.features.profiles.placement import Suggestion
from jobfit.features.profiles.report.sections import Findings, share
from jobfit.render.export import write_csv

_ROWS_AT_A_TIME = 100_000


def summary(findings: Findings, is_adopted: bool) -> dict[str, object]:
    census, contest = findings.census, findings.contest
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
    if findings.standings:
        found["comparison"] = list(map(asdict, findings.standings))
    if contest:
        found["examples"] = {
            "jobs": contest.examples,
            "macro_f1": {"naive_bayes": contest.bayes_f1, "trees": contest.trees_f1},
            "model": "trees" if contest.trees_win else "naive_bayes",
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
