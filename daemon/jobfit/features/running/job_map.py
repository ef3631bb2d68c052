"""Jobs laid out in a plane, so that those with like samples lie together."""

from typing import Any

import numpy as np
import polars as pl

from jobfit.arrays import Floats
from jobfit.errors import JobfitError
from jobfit.extras import require
from jobfit.features.running.learning import Rows, was_zombie, window_features
from jobfit.features.running.suspects import Suspect
from jobfit.features.running.usage import Usage

# t-SNE is slow, so unmarked jobs are drawn at random.
_MOST_JOBS = 1500
_MOST_MARKED_JOBS = 300  # Of each kind.
_FEWEST_JOBS = 10


def map_jobs(usage: Usage, kinds: pl.DataFrame, seconds: float) -> pl.DataFrame:
    """`kinds` has the `id` of each job to map, and a `kind` or null. Adds x and y, by its last seconds."""
    shuffled = kinds.sample(fraction=1, shuffle=True, seed=0).sort(
        pl.col("kind").is_null(), maintain_order=True
    )
    rank = pl.int_range(pl.len()).over("kind")
    drawn = shuffled.filter(
        rank < pl.when(pl.col("kind").is_null()).then(_MOST_JOBS).otherwise(_MOST_MARKED_JOBS)
    ).sort("id")
    if drawn.height < _FEWEST_JOBS:
        raise JobfitError(f"a map needs {_FEWEST_JOBS} sampled jobs, and there are {drawn.height}")
    rows, _ = window_features(usage.only(drawn["id"]), seconds, from_start=False)
    places = lay_out(standardized(rows))
    return drawn.with_columns(x=places[:, 0], y=places[:, 1])


def standardized(rows: Rows, scaled_by: Rows | None = None) -> Rows:
    """On a log scale, and without the group's code, which is no quantity."""

    def logs(some: Rows) -> Any:
        return np.ma.masked_invalid(np.log(np.abs(some[:, :-1]) + 0.01))

    values, known = logs(rows), logs(rows if scaled_by is None else scaled_by)
    return np.asarray(((values - known.mean(axis=0)) / (known.std(axis=0) + 0.1)).filled(0), np.float32)


def lay_out(rows: Rows) -> Floats:
    tsne = require("sklearn.manifold", "analysis").TSNE
    # A little noise, since jobs that are all alike would leave nothing to scale by.
    apart = rows + np.random.default_rng(0).normal(0, 1e-3, rows.shape)
    return np.asarray(
        tsne(perplexity=min(30, len(rows) / 4), max_iter=500, random_state=0).fit_transform(apart)
    )


def kinds_of(judged: pl.DataFrame, suspects: dict[int, Suspect]) -> pl.DataFrame:
    """How each job is marked on the map."""
    is_suspect = pl.col("id").is_in([job_id for job_id, suspect in suspects.items() if not suspect.excuse])
    kind = pl.when(was_zombie()).then(pl.lit("zombie")).when(is_suspect).then(pl.lit("suspect"))
    return judged.select("id", kind=kind)
