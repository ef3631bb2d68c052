"""Suspects with their evidence, as `jobfit zombies` lists them and notices carry them."""

import json
from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray

from jobfit.features.running.learning import Learner, Outcomes, learn_in_order, was_zombie, window_features
from jobfit.features.running.rule import IS_RUNNING, assess, is_flagged, was_ever_flagged
from jobfit.features.running.settings import RunningSettings
from jobfit.features.running.tables import IS_OPEN, WATCHED, find_watched
from jobfit.features.running.usage import Usage
from jobfit.store.database import Store
from jobfit.units import DAY, HOUR


@dataclass(slots=True, kw_only=True)
class Suspect:
    """Its fields are those of the JSON."""

    job: str
    group: str | None
    user: str | None
    account: str | None
    partition: str | None
    kind: str = "hung"  # Or idle_gpu, whatever its CPUs do.
    found_by: str  # rule, or model.
    excuse: str | None  # Why it is no suspect after all.
    cpus: float | None
    elapsed_seconds: float
    time_limit_seconds: float | None
    cpu_seconds: float | None
    memory_bytes: float | None
    quiet_seconds: float
    quiet_cpu_seconds: float | None
    allowed_seconds: float
    cadence_seconds: float | None
    best_cores: float | None
    own_pause_seconds: float
    siblings: int
    sibling_cores: float | None
    sibling_pause_seconds: float | None
    core_hours_lost: float
    core_hours_at_stake: float  # Until its time limit or, with none, for a day.
    spin_seconds: float | None = None
    gpus: float | None = None
    idle_gpus: float | None = None  # This and the rest are known for the kind idle_gpu.
    gpu_idle_seconds: float | None = None
    gpu_allowed_seconds: float | None = None
    gpu_hours_lost: float | None = None
    gpu_hours_at_stake: float | None = None
    status: str = "reported"

    @property
    def is_flagged_by_rule(self) -> bool:
        """As one that makes no progress, which a job with idle GPUs may well do."""
        is_quiet = self.kind == "hung" or self.quiet_seconds >= self.allowed_seconds
        return self.found_by == "rule" and is_quiet and not self.excuse


def suspects_among(assessed: pl.DataFrame, predicted: pl.Series) -> dict[int, Suspect]:
    """By job id, those with most at stake first. `predicted` holds the ids that the model flags."""
    cores = pl.coalesce("cpus", pl.col("best_cores").round().clip(1), 1)
    time_left = (pl.col("time_limit_seconds") - pl.col("elapsed_seconds")).clip(0).fill_null(DAY)
    is_predicted = pl.col("id").is_in(predicted.implode()) & pl.col("is_sampled") & ~pl.col("is_quiet")
    # A pause that is usual for its GPUs does not hide that a job hangs.
    by_gpus = pl.col("has_idle_gpus") & (pl.col("gpu_excuse").is_null() | ~(is_flagged() | is_predicted))
    found = assessed.filter(IS_RUNNING, pl.col("is_quiet") | by_gpus | is_predicted).with_columns(
        pl.when(by_gpus).then(
            pl.col("idle_gpus", "gpu_idle_seconds", "gpu_allowed_seconds", "gpu_hours_lost")
        ),
        kind=pl.when(by_gpus).then(pl.lit("idle_gpu")).otherwise(pl.lit("hung")),
        found_by=pl.when(pl.col("is_quiet") | by_gpus).then(pl.lit("rule")).otherwise(pl.lit("model")),
        excuse=pl.when(by_gpus).then("gpu_excuse").otherwise("excuse"),
        core_hours_lost=cores * pl.col("quiet_seconds") / HOUR * (pl.col("is_quiet") | ~by_gpus),
        core_hours_at_stake=cores * time_left / HOUR * (pl.col("is_quiet") | ~by_gpus),
        gpu_hours_at_stake=pl.when(by_gpus).then(pl.col("idle_gpus") * time_left / HOUR),
    )
    order = ("gpu_hours_at_stake", "core_hours_at_stake", "core_hours_lost")
    found = found.sort(order, descending=True, nulls_last=True, maintain_order=True)
    names = [name for name in Suspect.__slots__ if name != "status"]
    rows = found.select(names).with_columns(pl.col(pl.Float64).round(4)).iter_rows(named=True)
    return {job_id: Suspect(**row) for job_id, row in zip(found["id"], rows, strict=True)}


def groups_of(jobs: pl.DataFrame) -> NDArray[np.str_]:
    return np.array(jobs["group"].fill_null("").to_list(), np.str_)


def assess_file(usage: Usage, settings: RunningSettings) -> tuple[pl.DataFrame, dict[int, Suspect], Learner]:
    """Jobs with a final state are outcomes to learn from, in the file's order."""
    assessed = assess(usage, settings).with_columns(went_flat=is_flagged())
    learner, predicted = Learner(), pl.Series(dtype=pl.Int64)
    has_ended = ~assessed.select(IS_RUNNING).to_series().to_numpy()
    if has_ended.any():
        rows, is_covered = window_features(usage, settings.early_seconds)
        groups = groups_of(assessed)
        marks = assessed.select(zombie=was_zombie().fill_null(False), flagged=was_ever_flagged())
        outcomes = Outcomes(rows, groups, marks["zombie"].to_numpy(), marks["flagged"].to_numpy())
        learner = learn_in_order(outcomes[is_covered & has_ended])
        if learner.model and learner.model_leads:
            predicted = assessed["id"].filter(is_covered & (learner.model.margins(rows, groups) >= 0))
    return assessed, suspects_among(assessed, predicted), learner


def stored_suspects(store: Store, clusters: tuple[str, ...]) -> dict[int, Suspect]:
    """As the daemon's last round left them."""
    quiet = find_watched(store, clusters, IS_OPEN, WATCHED.c.evidence.is_not(None))
    return {job.id: Suspect(**json.loads(job.evidence or "")) for job in quiet}


def wanted_suspects(suspects: list[Suspect], is_wanted: pl.Expr) -> list[Suspect]:
    names = ("job", "user", "account", "partition", "group")
    frame = pl.DataFrame(
        {name: [getattr(suspect, name) for suspect in suspects] for name in names},
        dict.fromkeys(names, pl.String),
    )
    wanted = [
        suspect
        for suspect, passes in zip(suspects, frame.select(is_wanted).to_series(), strict=True)
        if passes
    ]
    return sorted(
        wanted,
        key=lambda each: (-(each.gpu_hours_at_stake or 0), -each.core_hours_at_stake, -each.core_hours_lost),
    )
