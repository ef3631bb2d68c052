"""Impossible values. The field is flagged and kept out of learning; the rest of the job stands."""

from collections.abc import Mapping

import polars as pl

from jobfit.formats.reading import LONGEST_JOB_SECONDS
from jobfit.formats.run_frame import is_doubted
from jobfit.units import TIB

_c = pl.col
# Clocks of nodes differ a little, a step outlives its job while it is killed, and a core that is
# counted as one CPU may run two threads. Beyond this much, CPU time cannot be right.
_CPU_SLACK_SECONDS = 60
_CPU_SLACK_SHARE = 1.05
_CLOCK_SLACK_SECONDS = 60
_MOST_BYTES_IN_A_NODE = 64 * TIB
_MOST_WATTS_OF_A_NODE = 100_000

_NODES = _c("nodes").fill_null(1).cast(pl.Float64)
_SPAN = _c("end_time") - _c("start_time")
_BAD_PEAK = _c("peak_memory_bytes") > _NODES * _MOST_BYTES_IN_A_NODE
_IMPOSSIBLE = {
    "cpu_seconds": _c("cpu_seconds")
    > _c("cpus") * (_c("elapsed_seconds") * _CPU_SLACK_SHARE + _CPU_SLACK_SECONDS),
    "elapsed_seconds": (_c("elapsed_seconds") > LONGEST_JOB_SECONDS)
    | ((_SPAN >= 0) & (_c("elapsed_seconds") > _SPAN + _CLOCK_SLACK_SECONDS)),
    "end_time": _c("end_time") < pl.coalesce("start_time", "submit_time"),
    "energy_joules": _c("energy_joules")
    > _NODES * _MOST_WATTS_OF_A_NODE * (_c("elapsed_seconds") + _CLOCK_SLACK_SECONDS),
    "gpu_utilization": _c("gpu_utilization") > 1,
    "peak_memory_bytes": _BAD_PEAK,
    "peak_node_memory_bytes": _BAD_PEAK,
    "requested_memory_bytes": _c("requested_memory_bytes") > _NODES * _MOST_BYTES_IN_A_NODE,
    "start_time": _c("start_time") < _c("submit_time") - _CLOCK_SLACK_SECONDS,
}


def with_doubts(runs: pl.DataFrame, also: Mapping[str, pl.Expr] | None = None) -> pl.DataFrame:
    """Fill in `doubted`, keeping what is there. `also` holds doubts that only the source could tell."""
    rules = dict(_IMPOSSIBLE)
    for name, rule in (also or {}).items():
        rules[name] = rules[name] | rule
    for name in set(",".join(runs["doubted"].drop_nulls().unique()).split(",")) - {""}:
        stated = is_doubted(name)
        rules[name] = rules[name] | stated if name in rules else stated
    flags = runs.select((rules[name] & _c(name).is_not_null()).alias(name) for name in sorted(rules))
    raised = [pl.when(flag).then(pl.lit(flag.name)) for flag in flags if flag.any()]
    if not raised:
        return runs.with_columns(doubted=pl.lit(None, pl.String))
    names = pl.concat_str(raised, separator=",", ignore_nulls=True)
    return runs.with_columns(doubted=pl.when(names != "").then(names))
