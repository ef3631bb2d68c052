"""Job rows and their steps as runs: which column gives each field, and what stands in for it."""

from signal import SIGKILL

import polars as pl

from jobfit.core.records.request import MemoryKind
from jobfit.core.records.run import PeakKind, State
from jobfit.core.tag import TagState
from jobfit.formats.columns import Columns
from jobfit.formats.reading import MAX_NUMBER
from jobfit.formats.run_frame import IS_UNFINISHED, RUN_SCHEMA, with_doubts
from jobfit.formats.values import (
    NO_VAL,
)
from jobfit.schedulers.slurm.formats.job_rows import read_job_rows
from jobfit.schedulers.slurm.formats.node_sharing import NodeSharing
from jobfit.schedulers.slurm.formats.steps import (
    JOB,
    fold_steps,
    positive,
)
from jobfit.units import MIB, MINUTE

HAS_OPEN_STEP = "has_open_step"  # Beside a run's fields: accounting has yet to hear of a step's end.

_c = pl.col
# Peaks of steps need not coincide, so their sum is a bound, unless one step is nearly all of it.
_SHARE_THAT_IS_MEASURED = 0.9
_TRES_ROUNDING = 1 / 200
_KILLED_CODES = (9, 137)  # As srun and a shell pass SIGKILL on.


def runs_of_jobs(jobs: Columns, steps: Columns, sharing: NodeSharing) -> pl.DataFrame:
    """`jobs` has the columns job_id and raw_job_id; `steps` has JOB and STEP."""
    frame = _with_request(_with_times(read_job_rows(jobs).with_row_index(JOB)))
    folded = fold_steps(steps, frame["stated_cpu"].fill_null(0) == 0)
    frame = _with_usage(frame.join(folded, on=JOB, how="left", maintain_order="left"))
    is_metered = frame["energy_joules"].is_not_null().any() and "NodeList" in jobs
    is_partial = _c("jobstats_bytes").is_null() & (
        _c("lacks_tasks")
        | _c("lacks_first")
        | _c(HAS_OPEN_STEP)
        | (_c("unsampled_seconds") * 2 > _c("elapsed_seconds"))
    )
    doubts = {
        "peak_memory_bytes": is_partial,
        "peak_node_memory_bytes": is_partial,
        "energy_joules": pl.lit(sharing.is_shared(frame, jobs.text("NodeList")) if is_metered else False),
    }
    frame = with_doubts(_in_run_schema(frame), doubts)
    # A run's submit time is part of its key: without it, a corrected file would import the run again.
    return frame.select(*RUN_SCHEMA, _c(HAS_OPEN_STEP).fill_null(False)).filter(~jobs.unreadable("Submit"))


def _in_run_schema(frame: pl.DataFrame) -> pl.DataFrame:
    """Each field of a run, in its type. What is too large for that is unknown."""
    present = frame.schema
    fields = []
    for name, dtype in RUN_SCHEMA.items():
        if name not in present:
            fields.append(pl.lit(None, dtype).alias(name))
        elif dtype.is_numeric() and present[name] != dtype:
            fields.append(pl.when(_c(name).abs() < MAX_NUMBER).then(_c(name)).cast(dtype, strict=False))
    return frame.with_columns(fields)


def _with_times(frame: pl.DataFrame) -> pl.DataFrame:
    # Old releases give a job that was cancelled while it waited its end as its start.
    never_ran = (_c("never_placed") | (_c("state") == State.PENDING.value)).fill_null(False)
    span = _c("end_time") - _c("start_time") - _c("suspended").fill_null(0)
    # Not by ReqCPUS: a job that asks for one CPU may be given a whole node.
    held_cpus = positive(pl.coalesce("stated_cpus", "allocated_cpus"))
    waited = pl.coalesce("planned", _c("planned_cpu") / positive(_c("asked_cpus")))
    frame = frame.with_columns(
        start_time=pl.when(~never_ran).then("start_time"), end_time=pl.when(~IS_UNFINISHED).then("end_time")
    ).with_columns(
        elapsed_seconds=pl.coalesce(
            "elapsed_seconds", pl.when(span >= 0).then(span), _c("reserved_cpu") / held_cpus
        ).cast(pl.Int64, strict=False)
    )
    ran = ~never_ran & (_c("elapsed_seconds") > 0)
    frame = frame.with_columns(
        start_time=pl.coalesce(
            "start_time",
            pl.when(ran).then(pl.coalesce(_c("end_time") - _c("elapsed_seconds"), _c("eligible") + waited)),
        ).cast(pl.Int64, strict=False)
    )
    limit_minutes = pl.when(_c("limit_minutes") < NO_VAL).then("limit_minutes")
    has_ended = _c("state").is_not_null() & ~IS_UNFINISHED
    return frame.with_columns(
        end_time=pl.coalesce("end_time", pl.when(has_ended).then(_c("start_time") + _c("elapsed_seconds"))),
        time_limit_seconds=positive(pl.coalesce("limit", limit_minutes * MINUTE)),
        exit_code=pl.when(~IS_UNFINISHED).then("exit_code"),
        exit_signal=pl.when(~IS_UNFINISHED).then("exit_signal"),
        # An array's waiting tasks go by the array's own id, which its last task then takes.
        raw_job_id=pl.when(IS_UNFINISHED & _c("raw_job_id").str.contains("_[", literal=True))
        .then("array_job_id")
        .otherwise("raw_job_id"),
    )


def _with_request(frame: pl.DataFrame) -> pl.DataFrame:
    def first_known(what: str) -> pl.Expr:
        return pl.coalesce(
            positive(_c(f"{source}_{what}")) for source in ("stated", "allocated", "asked", "requested")
        )

    frame = frame.with_columns(cpus=first_known("cpus"), nodes=first_known("nodes"))
    units = (
        pl.when(_c("memory_kind") == MemoryKind.PER_CPU.value).then("cpus")
        .when(_c("memory_kind") == MemoryKind.PER_NODE.value).then(_c("nodes").fill_null(1))
        .otherwise(1)
    )  # fmt: skip
    asked_bytes = _c("unit_bytes") * units
    # A requeue overwrites an earlier attempt's ReqMem, so AllocTRES comes first. But it is rounded to
    # hundredths of a unit, so where the two agree that far, ReqMem is the exact one.
    agree = (asked_bytes - _c("allocated_bytes")).abs() < _c("allocated_bytes") * _TRES_ROUNDING
    is_rounded = _c("allocated_bytes") % MIB != 0
    return frame.with_columns(
        requested_memory_bytes=pl.coalesce(
            pl.when(agree & (is_rounded | _c("memory_kind").is_not_null())).then(asked_bytes),
            "allocated_bytes",
            asked_bytes,
            "requested_bytes",
        ),
        gpus=pl.coalesce("allocated_gpus", "requested_gpus"),
        billing=pl.coalesce("allocated_billing", "requested_billing").cast(pl.Float64),
    )


def _with_usage(frame: pl.DataFrame) -> pl.DataFrame:
    is_one_node = _c("nodes").fill_null(1) == 1
    # The batch step runs on the first node alone, and says nothing of what ssh or mpirun ran on the others.
    sampled = pl.when(is_one_node | _c("has_launched")).then("steps_bytes")
    # Old releases and converted dumps put the peak on the job's own row.
    own = pl.when(is_one_node).then(
        positive(_c("own_task_bytes")) * _c("stated_tasks").fill_null(1).cast(pl.Float64)
    )
    frame = frame.with_columns(peak_memory_bytes=pl.coalesce("jobstats_bytes", sampled, own))
    frame = frame.with_columns(pl.when(_c("peak_memory_bytes") < MAX_NUMBER).then("peak_memory_bytes"))
    peak = _c("peak_memory_bytes")
    frame = frame.with_columns(
        peak_node_memory_bytes=pl.when(is_one_node | peak.is_null())
        .then(peak)
        .otherwise(pl.coalesce("jobstats_node_bytes", "steps_node_bytes")),
        own_exact=pl.when(sampled.is_null() & (_c("stated_tasks").fill_null(1) == 1)).then(peak),
    )
    # A booked job may fail by itself above its allocation. Only SIGKILL tells of a limit.
    tag = _c("tag").cast(pl.String).fill_null("")
    may_be_limit = (
        ~tag.str.ends_with(f":{TagState.CUT}")
        | (_c("exit_signal") == SIGKILL.value)
        | _c("exit_code").is_in(_KILLED_CODES)
    )
    was_killed = (_c("state") == State.FAILED.value) & (peak >= _c("requested_memory_bytes")) & may_be_limit
    is_lower = (
        (_c("state") == State.OUT_OF_MEMORY.value)
        | _c("ran_out")
        | was_killed
        | tag.str.ends_with(f":{TagState.EVICTED}")
        | (_c("lacks_tasks") & _c("jobstats_bytes").is_null())
    )

    def kind(size: pl.Expr, exact: pl.Expr) -> pl.Expr:
        is_measured = pl.coalesce("jobstats_bytes", "own_exact", exact) >= size * _SHARE_THAT_IS_MEASURED
        return (
            pl.when(size.is_null()).then(None)
            .when(is_lower).then(pl.lit(PeakKind.LOWER_BOUND.value))
            .when(is_measured).then(pl.lit(PeakKind.MEASURED.value))
            .otherwise(pl.lit(PeakKind.UPPER_BOUND.value))
        )  # fmt: skip

    exact_on_node = pl.when(is_one_node).then("exact_bytes").otherwise("exact_node_bytes")
    # sacct -X, and a job that still runs, show no CPU time. Zero is believed only from steps that ended.
    steps_cpu = pl.when((_c("steps_cpu") > 0) | ~(IS_UNFINISHED | _c(HAS_OPEN_STEP))).then("steps_cpu")
    return frame.with_columns(
        peak_kind=kind(peak, _c("exact_bytes")),
        peak_node_kind=kind(_c("peak_node_memory_bytes"), exact_on_node),
        cpu_seconds=pl.coalesce(positive(_c("stated_cpu")), steps_cpu).round(3),
        tasks=pl.coalesce(positive(_c("stated_tasks")), "steps_tasks"),
        disk_read_bytes="steps_read",
        disk_write_bytes="steps_written",
        energy_joules=pl.coalesce(positive(_c("stated_energy")), positive(_c("allocated_energy"))).cast(
            pl.Float64
        ),
    )
