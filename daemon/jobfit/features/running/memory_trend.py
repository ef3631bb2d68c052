"""Memory that will reach its limit if it goes on as it has."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import polars as pl

from jobfit.features.running.rule import IS_RUNNING
from jobfit.features.running.usage import Usage, UsageInParts
from jobfit.units import show_bytes, show_seconds

_FIELDS = (
    *("job", "group", "user", "account", "partition", "elapsed_seconds", "memory_bytes"),
    *("memory_limit_bytes", "growth_bytes_per_second", "seconds_to_limit"),
)
_PARTS = 4
# Growth that has slowed to less than this share of its mean is levelling off.
_STEADY_SHARE = 0.4
# A trend is trusted for this many times as long as it has lasted.
_REACH = 2


def memory_warnings(usage: UsageInParts, within_seconds: float) -> pl.DataFrame:
    """Running jobs, with `memory_bytes`, `growth_bytes_per_second` and `seconds_to_limit`.

    Memory must have grown in each quarter of a window: the last half of the job's life, and at most
    `within_seconds`. A job whose time limit comes first is left out.
    """
    return pl.concat(_warnings(part, within_seconds) for part in usage.parts())


def _warnings(usage: Usage, within_seconds: float) -> pl.DataFrame:
    memory, now = usage.filled("memory_bytes"), usage.elapsed[usage.last]
    part = np.fmax(np.minimum(now / 2, within_seconds) / _PARTS, usage.cadence_seconds)
    indices = np.stack([usage.at(now - back * part) for back in range(_PARTS, -1, -1)])
    with np.errstate(divide="ignore", invalid="ignore"):
        slopes = np.diff(memory[indices], axis=0) / np.diff(usage.elapsed[indices], axis=0)
    growth = np.minimum(slopes.mean(axis=0), slopes[-1])
    is_steady = (slopes.min(axis=0) > 0) & (slopes.min(axis=0) >= _STEADY_SHARE * slopes.mean(axis=0))
    room = pl.col("memory_limit_bytes") - pl.col("memory_bytes")
    time_left = (pl.col("time_limit_seconds") - pl.col("elapsed_seconds")).fill_null(np.inf)
    return (
        usage.jobs.with_columns(
            elapsed_seconds=now,
            memory_bytes=memory[usage.last],
            growth_bytes_per_second=growth,
            reach_seconds=np.minimum(_REACH * _PARTS * part, within_seconds),
        )
        .filter(is_steady, IS_RUNNING, room > 0)
        .with_columns(seconds_to_limit=room / pl.col("growth_bytes_per_second"))
        .filter(pl.col("seconds_to_limit") < pl.min_horizontal("reach_seconds", time_left))
        .select("id", *_FIELDS)
    )


def describe_warning(warning: Mapping[str, Any]) -> str:
    owner = f" of {warning['user']}" if warning["user"] else ""
    return (
        f"Job {warning['job']}{owner} uses {show_bytes(warning['memory_bytes'])}, and at its present growth "
        f"reaches its limit of {show_bytes(warning['memory_limit_bytes'])} "
        f"in {show_seconds(warning['seconds_to_limit'])}."
    )
