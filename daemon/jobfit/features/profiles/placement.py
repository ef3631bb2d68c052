"""Where each profile's jobs ran best, from similar jobs that ran in two partitions."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum
from itertools import combinations

import polars as pl
from scipy.special import stdtrit

from jobfit.core.family import name_family
from jobfit.core.profile.match import Labels
from jobfit.core.records.run import State
from jobfit.features.profiles.jobs import Jobs

MEASURES = ("elapsed", "energy")
_c = pl.col
# Similar jobs share all of these, or a debug partition would look fast for running small tests.
_SIMILARITY_KEYS = ("cluster", "user", "family", "cpus", "nodes", "gpus", "time_limit", "requested_memory")
_MIN_JOBS = 5  # In each of the two partitions.
_MAX_PARTITIONS = 8
_MIN_GAIN = 0.05
_STRONG_KINDS, _STRONG_USERS = 5, 3
_MIN_KINDS_FOR_SPREAD = 4
_CHANCE_OF_ERROR = 0.05
# A kind counts for more with more jobs, but 1,000 siblings are not 1,000 experiments.
_MIN_VARIANCE_OF_A_KIND = 0.2  # As a multiple of one job's.
_MAX_LOG_MARGIN = 20  # Wider says no more, and would overflow.


class Strength(IntEnum):
    WEAK = 0  # Chance could explain it, or nothing says that the jobs were alike.
    MODERATE = 1  # Unlikely to be chance, but it rests on few kinds of job.
    STRONG = 2


@dataclass(frozen=True, slots=True, kw_only=True)
class Ratio:
    """A measure in one partition over the same in another, with its 95% interval."""

    value: float
    low: float
    high: float
    kinds: int  # Of similar jobs that ran in both.
    users: int
    jobs_there: int
    jobs_here: int

    @property
    def strength(self) -> Strength:
        if self.low <= 1 <= self.high or not self.users:
            return Strength.WEAK
        is_broad = self.kinds >= _STRONG_KINDS and self.users >= _STRONG_USERS
        return Strength.STRONG if is_broad else Strength.MODERATE


@dataclass(frozen=True, slots=True, kw_only=True)
class Suggestion:
    profile: int
    partition: str
    instead_of: str
    measure: str  # The one that it rests on.
    ratios: dict[str, Ratio]

    @property
    def strength(self) -> Strength:
        return self.ratios[self.measure].strength


def suggest_partitions(jobs: Jobs, labels: Labels) -> list[Suggestion]:
    """At most one for each profile."""
    frame = jobs.frame.with_columns(label=labels).filter(
        _c("state") == State.COMPLETED.value, _c("partition").is_not_null()
    )
    if frame["partition"].n_unique() < 2:
        return []
    kinds = _kinds(frame)
    found = [_best(int(label), own) for (label,), own in kinds.partition_by("label", as_dict=True).items()]
    return sorted((one for one in found if one), key=lambda one: one.profile)


def _kinds(frame: pl.DataFrame) -> pl.DataFrame:
    """A row for each kind of job and partition. A kind has the profile that most of its jobs have.

    A job's own profile would not do: running faster can move it to another, and hide the very gain.
    """
    names = frame.select("name", "comment").unique()
    families = [name_family(name or "", comment) for name, comment in names.iter_rows()]
    frame = frame.join(
        names.with_columns(family=pl.Series(families)), on=["name", "comment"], nulls_equal=True
    )
    frame = frame.select(
        "user",
        "partition",
        "label",
        *(pl.when(_c(measure) > 0).then(_c(measure).log()) for measure in MEASURES),
        kind=pl.struct(_SIMILARITY_KEYS).rank("dense"),
    )
    labels = frame.filter(_c("label") >= 0).group_by("kind").agg(_c("label").mode().min())
    logs = _c(*MEASURES)
    return (
        frame.group_by("kind", "partition")
        .agg(
            _c("user").first(),
            logs.mean(),
            logs.count().name.suffix("_jobs"),
            logs.var().name.suffix("_variance"),
        )
        .join(labels, on="kind")
        .filter(_c("kind").is_duplicated())
        .sort("kind", "partition")
    )


def _best(profile: int, kinds: pl.DataFrame) -> Suggestion | None:
    candidates = list(_candidates(profile, kinds))
    # A partition is not recommended where another has clearly beaten it.
    beaten = {one.instead_of for one in candidates if one.strength > Strength.WEAK}
    unbeaten = [one for one in candidates if one.partition not in beaten]

    def rank(one: Suggestion) -> tuple[int, bool, float]:
        ratio = one.ratios[one.measure]
        return one.strength, one.measure == "elapsed", (1 - ratio.value) * ratio.jobs_here

    return max(unbeaten, key=rank, default=None)


def _candidates(profile: int, kinds: pl.DataFrame) -> Iterator[Suggestion]:
    sizes = kinds.group_by("partition").agg(jobs=pl.max_horizontal(_c("elapsed_jobs", "energy_jobs").sum()))
    busiest = sizes.sort("jobs", "partition", descending=True)["partition"][:_MAX_PARTITIONS]
    by_partition = {name: kinds.filter(partition=name) for name in busiest}
    pairs = [
        (a, b)
        for a, b in combinations(busiest, 2)
        if by_partition[a]["kind"].is_in(by_partition[b]["kind"].implode()).any()
    ]
    # The best of many comparisons looks good by chance, so each is held to a higher standard.
    tests = len(pairs) * sum(bool(kinds[f"{measure}_jobs"].sum()) for measure in MEASURES)
    for pair in pairs:
        for there, here in (pair, pair[::-1]):
            both = by_partition[there].join(
                by_partition[here], on="kind", suffix="_here", maintain_order="left"
            )
            ratios = {measure: ratio for measure in MEASURES if (ratio := _ratio(both, measure, tests))}
            runtime = ratios.get("elapsed")
            is_slower = runtime and runtime.strength > Strength.WEAK and runtime.value > 1 + _MIN_GAIN
            for measure, ratio in ratios.items():
                if ratio.value <= 1 - _MIN_GAIN and not is_slower:
                    yield Suggestion(
                        profile=profile, partition=there, instead_of=here, measure=measure, ratios=ratios
                    )


def _ratio(both: pl.DataFrame, measure: str, tests: int) -> Ratio | None:
    both = both.drop_nulls([measure, f"{measure}_here"])
    jobs = both.select(f"{measure}_jobs", f"{measure}_jobs_here").to_numpy().astype(float)
    if not len(jobs) or jobs.sum(axis=0).min() < _MIN_JOBS:
        return None
    differences = (both[measure] - both[f"{measure}_here"]).to_numpy()
    kinds, rarities = len(differences), (1 / jobs).sum(axis=1)
    weights = 1 / (rarities + _MIN_VARIANCE_OF_A_KIND)
    weights /= weights.sum()
    mean = float(weights @ differences)
    if kinds >= _MIN_KINDS_FOR_SPREAD:
        freedom = 1 / (weights**2).sum() - 1
        variance = float(weights @ (differences - mean) ** 2) / freedom
    else:
        variances = both.select(f"{measure}_variance", f"{measure}_variance_here").fill_null(0).to_numpy()
        freedom = (jobs - 1).sum()
        variance = float((variances * (jobs - 1)).sum() / freedom * (weights**2 @ rarities))
    margin = float(stdtrit(freedom, 1 - _CHANCE_OF_ERROR / tests / 2)) * math.sqrt(variance)
    margin = min(margin, _MAX_LOG_MARGIN)
    low, high = mean - margin, mean + margin
    # Kinds that disagree are no evidence, however many jobs each has.
    if kinds < _MIN_KINDS_FOR_SPREAD and differences.min() < 0 < differences.max():
        low, high = min(low, differences.min()), max(high, differences.max())
    return Ratio(
        value=math.exp(mean),
        low=math.exp(low),
        high=math.exp(high),
        kinds=kinds,
        users=both["user"].drop_nulls().n_unique(),
        jobs_there=int(jobs[:, 0].sum()),
        jobs_here=int(jobs[:, 1].sum()),
    )
