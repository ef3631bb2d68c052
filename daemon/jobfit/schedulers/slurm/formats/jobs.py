"""Job rows and their steps as runs: which column gives each field, and what stands in for it."""

from signal import SIGKILL

import polars as pl

from jobfit.core.records.request import MemoryKind
from jobfit.core.records.run import PeakKind, State
from jobfit.core.tag import TagState
from jobfit.formats.columns import Columns
from jobfit.formats.reading import MAX_NUMBER
from jobfit.formats.run_frame import IS_UNFINISHED, RUN_SCHEMA, in_run_schema, with_doubts
from jobfit.formats.values import (
    NO_VAL,
    parse_size_bytes,
    parse_tres,
)
from jobfit.schedulers.slurm.formats.job_rows import read_job_rows
from jobfit.schedulers.slurm.formats.node_sharing import NodeSharing
from jobfit.schedulers.slurm.formats.steps import (
    JOB,
    fold_steps,
    positive,
)
from jobfit.units import MIB, MINUTE

# Two columns beside a run's fields.
HAS_OPEN_STEP = "has_open_step"  # Accounting has yet to hear of a step's end.
LAST_SUBMIT_TIME = "last_submit_time"  # That of its last row, since each resize starts another.

_c = pl.col
# Peaks of steps need not coincide, so their sum is a bound, unless one step is nearly all of it.
_SHARE_THAT_IS_MEASURED = 0.9
_TRES_ROUNDING = 1 / 200
_KILLED_CODES = (9, 137)  # As srun and a shell pass SIGKILL on.
# Why a peak may leave out a part of its job, and what would settle it.
_PARTIAL_PEAKS = {
    "MaxRSS is only one task's; the column NTasks or TRESUsageInTot would settle that": _c("lacks_tasks"),
    "a job's first steps are missing; a dump with an earlier -S would settle that": _c("lacks_first"),
    "a step has not reported its usage; no column would settle that, but a later dump may": _c(HAS_OPEN_STEP),
    "a step's usage was lost when its job was resized; no column would settle that": _c("lost_in_resize"),
    "a long step was never sampled; only Jobstats' summary in the column AdminComment would settle that": (
        _c("unsampled_seconds") * 2 > _c("elapsed_seconds")
    ),
}
# Of a resized job. All else comes from its first row, which has the size that it started with.
_SUMMED_OVER_SIZES = ("elapsed_seconds", "stated_cpu", "stated_energy", "allocated_energy")
_OF_THE_LAST_SIZE = ("state", "exit_code", "exit_signal", "end_time", "last_nodes", LAST_SUBMIT_TIME)
_LATEST_KNOWN = (
    *("tag", "comment", "time_limit_seconds"),
    *("jobstats_bytes", "jobstats_node_bytes", "jobstats_gpu_utilization", "jobstats_gpu_bytes"),
)


def runs_of_jobs(jobs: Columns, steps: Columns, sharing: NodeSharing) -> pl.DataFrame:
    """`jobs` has the columns job_id and raw_job_id; `steps` has JOB and STEP."""
    frame = _with_request(_with_times(read_job_rows(jobs).with_row_index(JOB)))
    frame = frame.with_columns(_c("submit_time").alias(LAST_SUBMIT_TIME), last_nodes="nodes")
    if (frame["state"] == State.RESIZING.value).any():
        frame, new_places = _with_resizes_joined(frame)
        steps = Columns(steps.rows.with_columns(new_places.gather(steps.rows[JOB])), steps.reading)
        frame = _with_first_memory(frame, steps)
    folded = fold_steps(steps, frame["stated_cpu"].fill_null(0) == 0)
    frame = _with_gpu_usage(_with_usage(frame.join(folded, on=JOB, how="left", maintain_order="left")))

    has_sampled_peak = _c("jobstats_bytes").is_null() & _c("peak_memory_bytes").is_not_null()
    causes = frame.select((has_sampled_peak & rule).any().alias(why) for why, rule in _PARTIAL_PEAKS.items())
    for cause in causes:
        if cause.item():
            jobs.reading.note(f"some peaks are doubted, and not learned from: {cause.name}")
    is_partial = has_sampled_peak & pl.any_horizontal(_PARTIAL_PEAKS.values())
    is_metered = frame["energy_joules"].is_not_null().any() and "NodeList" in jobs
    doubts = {
        "peak_memory_bytes": is_partial,
        "peak_node_memory_bytes": is_partial,
        "energy_joules": pl.lit(sharing.is_shared(frame, frame["node_list"]) if is_metered else False),
    }
    # A run's submit time is part of its key: without it, a corrected file would import the run again.
    frame = with_doubts(in_run_schema(frame), doubts).filter(~_c("has_bad_submit"))
    return frame.select(*RUN_SCHEMA, _c(HAS_OPEN_STEP).fill_null(False), LAST_SUBMIT_TIME)


def _with_resizes_joined(frame: pl.DataFrame) -> tuple[pl.DataFrame, pl.Series]:
    """Slurm ends a job's row at each resize, and starts another. Also gives each row's new place."""
    job = ("cluster", "job_id")
    is_resized = _c("state").eq_missing(State.RESIZING.value)
    goes_on = is_resized.shift().over(job).fill_null(False)
    parts = frame.sort(*job, "submit_time", "start_time", ~is_resized, maintain_order=True)
    # In 22.05 each row starts when the job did, so its Elapsed counts the earlier rows' again.
    repeated_seconds = pl.when(goes_on).then(_c("end_time").shift() - _c("start_time")).clip(0).fill_null(0)
    parts = parts.with_columns(
        run=pl.when(~goes_on).then(JOB).forward_fill().rank("dense") - 1,
        elapsed_seconds=(_c("elapsed_seconds") - repeated_seconds).clip(0),
    )
    runs = parts.group_by("run").agg(
        pl.exclude(JOB, "own_task_bytes", *_SUMMED_OVER_SIZES, *_OF_THE_LAST_SIZE, *_LATEST_KNOWN).first(),
        *(pl.when(_c(name).count() > 0).then(_c(name).sum()) for name in _SUMMED_OVER_SIZES),
        _c(_OF_THE_LAST_SIZE).last(),
        _c(_LATEST_KNOWN).drop_nulls().last(),
        _c("own_task_bytes").max(),
        resized_seconds=pl.when(pl.len() > 1).then(_c("elapsed_seconds").last()),
    )
    # Where the next row is missing, all that is known is that the job ran on.
    runs = runs.with_columns(
        pl.when(~is_resized).then(_c("end_time", "exit_code", "exit_signal")),
        _c("state").replace(State.RESIZING.value, State.RUNNING.value),
    )
    return runs.sort("run").rename({"run": JOB}), parts.sort(JOB)["run"].alias(JOB)


def _with_first_memory(runs: pl.DataFrame, steps: Columns) -> pl.DataFrame:
    """Slurm writes a shrunk job's new memory over its first row too. Only its steps show what it had."""
    allocated = steps.parsed(
        "AllocTRES", lambda text: parse_size_bytes(parse_tres(text).get("mem", "")), pl.Int64
    )
    sizes = pl.DataFrame({JOB: steps.rows[JOB], "step_bytes": allocated})
    largest = sizes.group_by(JOB).max()
    memory = _c("requested_memory_bytes")
    was_shrunk = _c("resized_seconds").is_not_null() & (_c("step_bytes") > memory * (1 + _TRES_ROUNDING))
    return runs.join(largest, on=JOB, how="left", maintain_order="left").with_columns(
        requested_memory_bytes=pl.when(was_shrunk).then("step_bytes").otherwise(memory)
    )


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
        gpus=pl.coalesce(
            positive(_c("allocated_gpus")),
            positive(_c("gres_gpus")),  # Old releases list GPUs among the TRES only where told to.
            "allocated_gpus",
            "requested_gpus",
            _c("node_gres_gpus") * _c("nodes").fill_null(1).cast(pl.Float64),
            "gres_gpus",
        ),
        billing=pl.coalesce("allocated_billing", "requested_billing").cast(pl.Float64),
    )


def _with_usage(frame: pl.DataFrame) -> pl.DataFrame:
    is_one_node = _c("last_nodes").fill_null(1) == 1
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


def _with_gpu_usage(frame: pl.DataFrame) -> pl.DataFrame:
    # Tasks that share a GPU each report their own peak, and a MIG slice always reports no use.
    share = (_c("steps_gpu_percent") / 100 / positive(_c("gpus"))).clip(upper_bound=1).round(6)
    has_gpus = (_c("gpus") > 0) | (_c("steps_gpu_bytes") > 0)
    return frame.with_columns(
        gpu_utilization=pl.coalesce(
            "jobstats_gpu_utilization", pl.when(~_c("has_gpu_slice").fill_null(False)).then(share)
        ),
        peak_gpu_memory_bytes=pl.coalesce("jobstats_gpu_bytes", pl.when(has_gpus).then("steps_gpu_bytes")),
    )
