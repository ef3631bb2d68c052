"""Synthetic jobs beside real ones: how alike they are, and how near."""

from dataclasses import dataclass
from datetime import tzinfo
from itertools import combinations

import numpy as np
import polars as pl
from scipy.spatial import KDTree

from jobfit.arrays import Floats
from jobfit.formats.local_time import FROM_MONDAY_SECONDS, WEEK, wall_seconds
from jobfit.lab.synth.table import Bursts, Calendar, core_hours, floats
from jobfit.trees import Trees, fit_trees
from jobfit.units import DAY, HOUR, MINUTE

MIN_COMPARED_JOBS = 100

_FINGERPRINT = (
    "cpus",
    "elapsed_seconds",
    "time_limit_seconds",
    "requested_memory_bytes",
    "peak_memory_bytes",
)
_FIELDS = (*_FINGERPRINT, "cpu_share", "wait_seconds")
_SAMPLE_JOBS = 20_000
_NEAR_SAMPLE_JOBS = 5000
_ONE_HELD_OUT_IN = 10
_MAX_JOBS_OF_A_PIECE = 20
_PARAMS = {"objective": "binary", "num_leaves": 31, "learning_rate": 0.1}
_ROUNDS = 100


@dataclass(frozen=True, slots=True)
class Pair:
    real: float | None
    synthetic: float | None


@dataclass(frozen=True, slots=True)
class Distribution:
    median: Pair
    p99: Pair
    largest: Pair
    ks_distance: float  # The widest gap between the two cumulative distributions.


@dataclass(frozen=True, slots=True)
class NearestJob:
    """From a job to the nearest real one. For a real job: the nearest outside its own part of a burst."""

    median_distance: Pair
    identical_share: Pair
    same_user_share: Pair  # For a synthetic job, the user whom it imitates.


@dataclass(frozen=True, slots=True)
class Comparison:
    core_hours_a_job: Pair
    distributions: dict[str, Distribution]
    correlations: dict[str, Pair]  # Spearman's, keyed "field,field".
    daily_rhythm_correlation: float | None
    within_a_minute_share: Pair  # Of submissions, after the one before.
    hourly_dispersion: Pair  # Variance over mean of submissions an hour. It is 1 without bursts or rhythm.
    classifier_auc: float
    nearest_real_job: NearestJob


def compare(real: pl.DataFrame, synthetic: pl.DataFrame, calendar: Calendar) -> Comparison:
    both = real, synthetic
    fields = [name for name in _FIELDS if all(jobs[name].null_count() < jobs.height for jobs in both)]
    size = min(_SAMPLE_JOBS, real.height, synthetic.height)
    samples = [jobs.sample(size, shuffle=True, seed=seed) for seed, jobs in enumerate(both)]
    times = [jobs["submit_time"].to_numpy() for jobs in both]
    hourly = [np.bincount((each - each[0]) // HOUR) for each in times]
    rhythms = [week_shares(jobs, calendar.zone).reshape(7, 24).sum(axis=0) for jobs in both]
    return Comparison(
        core_hours_a_job=Pair(*(float(core_hours(jobs).mean()) or None for jobs in both)),
        distributions={
            name: _distribution(*(np.sort(floats(jobs[name].drop_nulls())) for jobs in both))
            for name in fields
        },
        correlations={
            f"{one},{other}": Pair(*(_correlation(jobs.select(one, other)) for jobs in samples))
            for one, other in combinations(fields, 2)
        },
        daily_rhythm_correlation=_correlation(pl.DataFrame(rhythms), by_rank=False),
        within_a_minute_share=Pair(*(float((np.diff(each) <= MINUTE).mean()) for each in times)),
        hourly_dispersion=Pair(*(float(counts.var() / counts.mean()) for counts in hourly)),
        classifier_auc=_classifier_auc(samples, fields, calendar.zone),
        nearest_real_job=_nearest_job(real, samples[1].head(_NEAR_SAMPLE_JOBS), calendar),
    )


def _time_of_week(jobs: pl.DataFrame, zone: tzinfo | None) -> Floats:
    return ((wall_seconds(jobs["submit_time"].to_numpy(), zone) + FROM_MONDAY_SECONDS) % WEEK).astype(float)


def week_shares(jobs: pl.DataFrame, zone: tzinfo | None) -> Floats:
    """Of submissions, in each hour from Monday's first."""
    return np.bincount((_time_of_week(jobs, zone) // HOUR).astype(int), minlength=WEEK // HOUR) / jobs.height


def _distribution(real: Floats, synthetic: Floats) -> Distribution:
    both, points = (real, synthetic), np.union1d(real, synthetic)
    below = [np.searchsorted(values, points, "right") / len(values) for values in both]
    median, p99, largest = (
        Pair(*(float(np.quantile(values, share)) for values in both)) for share in (0.5, 0.99, 1)
    )
    return Distribution(median, p99, largest, float(np.abs(below[0] - below[1]).max()))


def _correlation(columns: pl.DataFrame, by_rank: bool = True) -> float | None:
    columns = columns.drop_nulls()
    if min(column.n_unique() for column in columns) < 2:
        return None
    return float(np.corrcoef((columns.select(pl.all().rank()) if by_rank else columns).to_numpy().T)[0, 1])


def _classifier_auc(samples: list[pl.DataFrame], fields: list[str], zone: tzinfo | None) -> float:
    """Trained on half of each, and tested on the other half."""
    rows = []
    for jobs in samples:
        times = _time_of_week(jobs, zone)
        rows.append(
            np.column_stack([*(floats(jobs[name]) for name in fields), times % DAY // HOUR, times // DAY])
        )
    discriminator = Discriminator(rows[0][::2], rows[1][::2])
    return area_under_curve(*(discriminator.log_odds(each[1::2]) for each in rows))


def nearest(jobs: pl.DataFrame, among: pl.DataFrame) -> tuple[Floats, pl.DataFrame]:
    """The distance is between logarithms of size, runtime, limit and memory: 0.01 is 1% in one of them."""
    among = among.unique(_FINGERPRINT, keep="first", maintain_order=True)
    points, wanted = (
        np.log1p(each.select(pl.col(_FINGERPRINT).fill_null(0).cast(pl.Float64)).to_numpy())
        for each in (among, jobs)
    )
    distances, rows = KDTree(points).query(wanted)
    return distances, among[rows]


def _nearest_job(real: pl.DataFrame, synthetic: pl.DataFrame, calendar: Calendar) -> NearestJob:
    bursts = Bursts.of(real, calendar)
    pieces = bursts.pieces(_MAX_JOBS_OF_A_PIECE)
    is_held_out = np.random.default_rng(0).permutation(pieces[-1] + 1)[pieces] % _ONE_HELD_OUT_IN == 0
    held_out = real[bursts.rows[is_held_out]]
    held_out = held_out.sample(min(_NEAR_SAMPLE_JOBS, held_out.height), seed=0)
    figures = []
    for jobs, among in ((held_out, real[np.sort(bursts.rows[~is_held_out])]), (synthetic, real)):
        distances, found = nearest(jobs, among)
        is_same_user = jobs["user"].eq_missing(found["user"]).to_numpy()
        figures.append((np.median(distances), (distances == 0).mean(), is_same_user.mean()))
    return NearestJob(*(Pair(float(ours), float(theirs)) for ours, theirs in zip(*figures, strict=True)))


class Discriminator:
    """A classifier that tells synthetic rows from real ones."""

    def __init__(self, real: Floats, synthetic: Floats) -> None:
        names = [f"column_{number}" for number in range(real.shape[1])]
        labels = np.repeat([0, 1], [len(real), len(synthetic)])
        self._trees = Trees(fit_trees(np.vstack([real, synthetic]), labels, names, _PARAMS, _ROUNDS), names)

    def log_odds(self, rows: Floats) -> Floats:
        """The logarithm of the odds that each is synthetic."""
        return self._trees.predict_many(rows)


def area_under_curve(lower: Floats, higher: Floats) -> float:
    """How often one of `higher` is above one of `lower`. A half is chance."""
    lower = np.sort(lower)
    below = np.searchsorted(lower, higher) + np.searchsorted(lower, higher, "right")
    return float(below.mean() / 2 / len(lower))
