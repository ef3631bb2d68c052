"""The list of jobs: its columns, with efficiency as seff and reportseff have it, and its table."""

import difflib
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import datetime
from typing import Any
from zoneinfo import ZoneInfo

import polars as pl

from jobfit.errors import JobfitError
from jobfit.formats.run_frame import RUN_FIELDS, RUNS_IN_A_FRAME
from jobfit.render.table import Columns
from jobfit.render.wording import UNKNOWN
from jobfit.units import DAY, HOUR, MINUTE, show_bytes

# Each is its first field over the product of the others.
_EFFICIENCIES = {
    "time_efficiency": ("elapsed_seconds", "time_limit_seconds"),
    "cpu_efficiency": ("cpu_seconds", "cpus", "elapsed_seconds"),
    "memory_efficiency": ("peak_memory_bytes", "requested_memory_bytes"),
}
ALL_COLUMNS = ("job_id", *(name for name in RUN_FIELDS if name != "job_id"), *_EFFICIENCIES)
TABLE_COLUMNS = (
    *("job_id", "user", "state", "elapsed_seconds", "cpus", "requested_memory_bytes", "peak_memory_bytes"),
    *_EFFICIENCIES,
    "name",
)
# As sacct and reportseff name them. Either spelling picks a column.
_HEADINGS = {
    "job_id": "JobID",
    "raw_job_id": "JobIDRaw",
    "array_job_id": "ArrayJobID",
    "name": "JobName",
    "qos": "QOS",
    "submit_time": "Submit",
    "start_time": "Start",
    "end_time": "End",
    "elapsed_seconds": "Elapsed",
    "time_limit_seconds": "Timelimit",
    "nodes": "NNodes",
    "cpus": "NCPUS",
    "tasks": "NTasks",
    "gpus": "GPUs",
    "requested_memory_bytes": "ReqMem",
    "peak_memory_bytes": "PeakMem",
    "peak_node_memory_bytes": "PeakNodeMem",
    "cpu_seconds": "TotalCPU",
    "disk_read_bytes": "DiskRead",
    "disk_write_bytes": "DiskWrite",
    "energy_joules": "Joules",
    "gpu_utilization": "GPUEff",
    "peak_gpu_memory_bytes": "GPUMem",
    "time_efficiency": "TimeEff",
    "cpu_efficiency": "CPUEff",
    "memory_efficiency": "MemEff",
}
_BOUND_MARKS = {"upper_bound": "<", "lower_bound": ">"}
_KIND_OF = {
    "peak_memory_bytes": "peak_kind",
    "memory_efficiency": "peak_kind",
    "peak_node_memory_bytes": "peak_node_kind",
}


def _heading(name: str) -> str:
    return _HEADINGS.get(name) or name.title().replace("_", "")


def pick_columns(asked: Sequence[str], usual: Sequence[str]) -> list[str]:
    """`all` is every column, and a list that starts with + adds to the usual ones."""
    spellings = {spelling.lower(): name for name in ALL_COLUMNS for spelling in (name, _heading(name))}
    spellings |= {"alloccpus": "cpus", "maxrss": "peak_memory_bytes"}
    picked = list(usual) if not asked or asked[0].startswith("+") else []
    for text in asked:
        word = text.removeprefix("+").partition("%")[0].lower()
        if word != "all" and word not in spellings:
            close = difflib.get_close_matches(word, spellings, 1)
            hint = f"did you mean {spellings[close[0]]}?" if close else f"there are {', '.join(ALL_COLUMNS)}"
            raise JobfitError(f"no column {text!r}; {hint}")
        picked += ALL_COLUMNS if word == "all" else [spellings[word]]
    return list(dict.fromkeys(picked))


def pick_order(asked: Sequence[str]) -> dict[str, bool]:
    """For each column, whether the largest goes first."""
    return {name: text.startswith("-") for text in asked for name in pick_columns([text.lstrip("+-")], ())}


def with_gpu_columns(columns: Sequence[str], runs: pl.DataFrame) -> list[str]:
    """Before the last one, if some of these runs have GPUs."""
    has_gpus = runs.filter(pl.col("gpus") > 0)
    known = [name for name in ("gpus", "gpu_utilization", "peak_gpu_memory_bytes") if has_gpus[name].count()]
    return [*columns[:-1], *known, columns[-1]]


def with_arrays_folded(frames: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """Frames come by submit time, so only their last array can go on in the next."""
    held = None
    for frame in frames:
        if held is not None:
            frame = pl.concat([held, frame])
        is_last = pl.col("submit_time").eq_missing(pl.col("submit_time").last())
        may_go_on = is_last & pl.col("array_job_id").is_not_null() & (frame.height >= RUNS_IN_A_FRAME)
        held = frame.filter(may_go_on)
        yield _folded(frame.filter(~may_go_on))
    if held is not None and held.height:
        yield _folded(held)


def _folded(runs: pl.DataFrame) -> pl.DataFrame:
    array, key = pl.col("array_job_id"), ("cluster", "user", "array_job_id")
    runs = runs.with_row_index("place")
    is_task = array.is_not_null() & (pl.col("job_id").n_unique().over(key) > 1)
    figures = {
        name: pl.col(name).max() if dtype.is_numeric() else pl.col(name).first()
        for name, dtype in runs.schema.items()
    }
    state = pl.col("state").value_counts(sort=True).struct
    states = pl.format("{} {}", state.field("count"), state.field("state")).str.join(", ")
    figures |= {
        "job_id": pl.format("{}_[{} tasks]", array.first(), pl.col("job_id").n_unique()),
        "state": pl.when(pl.col("state").n_unique() > 1).then(states).otherwise(pl.col("state").first()),
        "peak_kind": pl.col("peak_kind").sort_by("peak_memory_bytes").last(),
        "doubted": pl.col("doubted").explode().drop_nulls().unique().sort(),
        **{name: pl.col(name).min() for name in ("place", "submit_time", "start_time")},
        **{name: pl.col(name).mean() for name in ("cpu_efficiency", "gpu_utilization")},
    }
    arrays = (
        runs.filter(is_task).group_by(key).agg(**{name: figures[name] for name in figures if name not in key})
    )
    return pl.concat([runs.filter(~is_task), arrays.select(runs.columns)]).sort("place").drop("place")


def with_efficiency(runs: pl.DataFrame) -> pl.DataFrame:
    """Also turns `doubted` into a list."""
    shares = {}
    for name, (used, *held) in _EFFICIENCIES.items():
        whole = pl.fold(
            pl.lit(1.0), lambda product, factor: product * factor, [pl.col(held).cast(pl.Float64)]
        )
        shares[name] = pl.when(whole > 0).then((pl.col(used) / whole).round(6))
    return runs.with_columns(**shares, doubted=pl.col("doubted").str.split(",").fill_null([]))


def table_lines(
    frames: Iterable[pl.DataFrame], columns: Sequence[str], zone: ZoneInfo | None
) -> Iterator[str]:
    """A frame at a time, so that the first lines come at once."""
    shows = {name: _way_to_show(name, zone) for name in columns}
    table = None
    for frame in frames:
        rows = [
            [_cell(job, name, show) for name, show in shows.items()] for job in frame.iter_rows(named=True)
        ]
        if table is None:
            table = Columns({at for at, name in enumerate(columns) if not frame.schema[name].is_numeric()})
            rows.insert(0, list(map(_heading, columns)))
        yield from table.lines(rows)


def _cell(job: dict[str, Any], name: str, show: Callable[[Any], str]) -> str:
    if job[name] in (None, "", []):
        return UNKNOWN
    # A table of sums has none of the columns that mark a single job's values.
    bound = _BOUND_MARKS.get(job.get(_KIND_OF[name], ""), "") if name in _KIND_OF else ""
    is_doubted = any(field in job.get("doubted", ()) for field in _EFFICIENCIES.get(name, (name,)))
    return f"{bound}{show(job[name])}{'?' if is_doubted else ''}"


def _way_to_show(name: str, zone: ZoneInfo | None) -> Callable[[Any], str]:
    if name.endswith("_time"):
        return lambda time: _show_time(time, zone)
    if name.endswith(("_efficiency", "_utilization")):
        return "{:.1%}".format
    ways: dict[str, Callable[[Any], str]] = {
        "seconds": _show_duration,
        "bytes": show_bytes,
        "joules": "{:.0f}".format,
        "billing": "{:g}".format,
        "doubted": ",".join,
    }
    return ways.get(name.rpartition("_")[2], str)


def _show_time(time: int, zone: ZoneInfo | None) -> str:
    try:
        return datetime.fromtimestamp(time, zone).strftime("%Y-%m-%dT%H:%M:%S")
    except (ValueError, OverflowError, OSError):
        return str(time)


def _show_duration(seconds: float) -> str:
    days, rest = divmod(round(seconds), DAY)
    return f"{f'{days}-' if days else ''}{rest // HOUR:02}:{rest % HOUR // MINUTE:02}:{rest % MINUTE:02}"
