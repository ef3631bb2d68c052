"""What a job's steps say about the job: its peak memory, CPU time, I/O and use of GPUs."""

import polars as pl

from jobfit.core.records.run import State
from jobfit.formats.columns import Columns
from jobfit.formats.run_frame import IS_UNFINISHED
from jobfit.formats.times import read_span
from jobfit.formats.values import parse_state

JOB = "job"  # The place of a step's job among the job rows.
STEP = "step"  # What follows the dot in its id.

_c = pl.col
# Not one of LASTING_STEPS, which overlap all else. The aligned table may cut their names.
_IS_LAUNCHED = ~_c(STEP).str.contains("^[bei]")
_IS_EXTERN = _c(STEP).str.starts_with("e")
_END_OF_TIME = 2**40
# These add up over the steps that run at once.
_AMOUNTS = ("bytes", "node_bytes", "gpu_percent", "gpu_bytes")


def positive(values: pl.Expr) -> pl.Expr:
    """Slurm prints 0 for what it never measured."""
    return pl.when(values > 0).then(values)


def read_elapsed_seconds(columns: Columns) -> pl.Series:
    elapsed = columns.count("ElapsedRaw")
    return elapsed.fill_null(columns.only_where(elapsed.is_null()).seconds("Elapsed").cast(pl.Int64))


def read_cpu_seconds(columns: Columns) -> pl.Series:
    """Time used. CPUTime is time reserved, and never stands in for it."""
    if "TotalCPU" in columns:
        return columns.seconds("TotalCPU")
    return columns.seconds("UserCPU") + columns.seconds("SystemCPU").fill_null(0)


def fold_steps(columns: Columns, job_lacks_cpu: pl.Series) -> pl.DataFrame:
    """One row for each job that has steps."""
    steps = _sized(_read_steps(columns, job_lacks_cpu.gather(columns.rows[JOB])))
    launched = _c("is_launched")
    folded = (
        steps.with_columns(
            **{f"lasting_{amount}": pl.when(~launched).then(amount) for amount in _AMOUNTS},
            **{f"launched_{amount}": pl.when(launched).then(amount) for amount in _AMOUNTS},
            exact_bytes=pl.when("is_exact").then("bytes"),
            exact_node_bytes=pl.when("is_node_exact").then("node_bytes"),
            own_bytes=pl.when(~_IS_EXTERN).then("bytes"),
            own_tasks=pl.when(~_IS_EXTERN).then("tasks"),
            unsampled_seconds=pl.when(launched & _c("bytes").is_null()).then("elapsed"),
            has_cpu=_c("cpu").is_not_null(),
        )
        .group_by(JOB)
        .agg(
            _c(*(f"lasting_{amount}" for amount in _AMOUNTS), "cpu", "read", "written").sum(),
            _c(*(f"launched_{amount}" for amount in _AMOUNTS), "exact_bytes", "exact_node_bytes").max(),
            _c("own_bytes", "mean_bytes", "own_tasks", "unsampled_seconds", "gpu_percent", "gpu_bytes").max(),
            _c("is_open", "ran_out", "lacks_tasks", "lost_in_resize", "has_cpu").any(),
            _c("number").min(),
        )
    )
    together = _launched_together(steps.filter(launched & pl.any_horizontal(_c(_AMOUNTS).is_not_null())))

    def peak(amount: str) -> pl.Expr:
        return _c(f"lasting_{amount}") + pl.coalesce(f"together_{amount}", f"launched_{amount}", 0)

    return folded.join(together, on=JOB, how="left").select(
        JOB,
        "exact_bytes",
        "exact_node_bytes",
        "unsampled_seconds",
        "ran_out",
        "lacks_tasks",
        "lost_in_resize",
        steps_bytes=pl.when(_c("own_bytes").is_not_null()).then(peak("bytes")),
        steps_node_bytes=peak("node_bytes"),
        steps_gpu_percent=pl.when(_c("gpu_percent").is_not_null()).then(peak("gpu_percent")),
        steps_gpu_bytes=pl.when(_c("gpu_bytes").is_not_null()).then(peak("gpu_bytes")),
        # sacct leaves out the steps that ended before its -S.
        lacks_first=_c("number") > 0,
        has_launched=_c("launched_bytes").is_not_null(),
        has_open_step="is_open",
        steps_tasks="own_tasks",
        mean_memory_bytes="mean_bytes",
        steps_cpu=pl.when("has_cpu").then("cpu"),
        steps_read=positive(_c("read")),
        steps_written=positive(_c("written")),
    )


def _read_steps(columns: Columns, lacks_cpu: pl.Series) -> pl.DataFrame:
    is_launched = columns.rows.select(_IS_LAUNCHED).to_series()
    task_bytes = (
        columns.size_bytes("MaxRSS") if "MaxRSS" in columns else columns.size_bytes("TRESUsageInMax", "mem")
    )
    total_bytes = columns.size_bytes("TRESUsageInTot", "mem")
    is_silent = task_bytes.is_null() & total_bytes.is_null() & ("MaxRSS" in columns)
    timed = columns.only_where(is_launched | is_silent)
    elapsed = read_elapsed_seconds(timed)
    start, end = read_span(timed, timed.unknown(pl.Int64), elapsed)
    for_cpu = columns.only_where(lacks_cpu | is_silent)
    task_usage = "TRESUsageInAve" if "TRESUsageInAve" in columns else "TRESUsageInMax"
    return columns.rows.select(JOB, STEP).with_columns(
        number=_c(STEP).str.splitn("+", 2).struct[0].cast(pl.Int64, strict=False),
        is_launched=is_launched,
        state=columns.parsed("State", parse_state, pl.String),
        start=start,
        end=end,
        elapsed=elapsed.fill_null(end - start),
        nodes=columns.count("NNodes"),
        cpus=timed.count("AllocCPUS"),
        tasks=columns.count("NTasks"),
        task_bytes=task_bytes,
        total_bytes=total_bytes,
        mean_task_bytes=columns.size_bytes("AveRSS"),
        is_silent=is_silent,
        stated_cpu=read_cpu_seconds(for_cpu),
        sampled_cpu=for_cpu.seconds("TRESUsageInTot", "cpu"),
        total_read=columns.size_bytes("TRESUsageInTot", "fs/disk"),
        total_written=columns.size_bytes("TRESUsageOutTot", "fs/disk"),
        total_gpu_percent=columns.size_bytes("TRESUsageInTot", "gres/gpuutil"),
        total_gpu_bytes=columns.size_bytes("TRESUsageInTot", "gres/gpumem"),
        task_gpu_percent=columns.size_bytes(task_usage, "gres/gpuutil"),
        task_gpu_bytes=columns.size_bytes(task_usage, "gres/gpumem"),
        task_read=_task_disk_bytes(columns, "AveDiskRead", "MaxDiskRead"),
        task_written=_task_disk_bytes(columns, "AveDiskWrite", "MaxDiskWrite"),
    )


def _task_disk_bytes(columns: Columns, mean: str, most: str) -> pl.Series:
    return columns.size_bytes(mean if mean in columns else most)


def _sized(steps: pl.DataFrame) -> pl.DataFrame:
    """MaxRSS is the heaviest task's. Sums are floats, so that absurd input cannot wrap round."""
    steps = steps.with_columns(
        positive(_c("task_bytes", "total_bytes").cast(pl.Float64)).name.keep(),
        nodes=positive(_c("nodes")),
        tasks=pl.coalesce(positive(_c("tasks")), pl.when(~_c("is_launched") | (_c("cpus") == 1)).then(1)),
    )
    tasks = _c("tasks").fill_null(1).cast(pl.Float64)
    nodes = _c("nodes").fill_null(1)
    size = pl.coalesce("total_bytes", _c("task_bytes") * tasks)
    is_exact = _c("total_bytes").is_not_null() | (tasks == 1)
    is_silent = _c("is_silent") & ~_IS_EXTERN
    # In 22.05 a resize ends the rows of the steps that run, and they never report.
    was_resized = _c("state").eq_missing(State.RESIZING.value)
    return steps.with_columns(
        bytes=size,
        mean_bytes=pl.coalesce(positive(_c("mean_task_bytes")) * tasks, "total_bytes"),
        is_exact=is_exact,
        # Accounting does not say how tasks were spread over nodes, so they are taken as spread evenly.
        node_bytes=pl.when(nodes == 1)
        .then(size)
        .otherwise(pl.min_horizontal(size, _c("task_bytes") * (tasks / nodes).ceil())),
        is_node_exact=pl.when(nodes == 1)
        .then(is_exact)
        .otherwise((tasks == nodes) & _c("task_bytes").is_not_null()),
        lacks_tasks=_c("tasks").is_null() & _c("total_bytes").is_null() & _c("task_bytes").is_not_null(),
        # Once a job has ended, sacct lends its state and end to a step that has not. Only its silence tells.
        is_open=IS_UNFINISHED | (is_silent & (_c("stated_cpu") == 0) & (_c("elapsed") > 0) & ~was_resized),
        lost_in_resize=is_silent & was_resized,
        ran_out=_c("state") == State.OUT_OF_MEMORY.value,
        cpu=pl.coalesce(positive(_c("stated_cpu")), "sampled_cpu", "stated_cpu"),
        gpu_percent=pl.coalesce("total_gpu_percent", _c("task_gpu_percent") * tasks),
        gpu_bytes=pl.coalesce("total_gpu_bytes", _c("task_gpu_bytes") * tasks),
        read=pl.coalesce("total_read", _c("task_read") * tasks),
        written=pl.coalesce("total_written", _c("task_written") * tasks),
    )


def _launched_together(steps: pl.DataFrame) -> pl.DataFrame:
    """The most that a job's launched steps held at once. Steps with no times count as one after another."""
    is_component = _c(STEP).str.contains(r"^[0-9]+\+[0-9]")  # 0+0 and 0+1 are one step.
    steps = (
        steps.select(
            JOB,
            "start",
            *_AMOUNTS,
            end=pl.coalesce("end", _c("start") + _c("elapsed"), _END_OF_TIME),
            order=pl.when(is_component).then(-1 - _c("number")).otherwise(pl.int_range(pl.len())),
        )
        .filter(_c(JOB).is_duplicated())
        .with_columns(_c("start").fill_null(0), end=pl.when(_c("start").is_null()).then(0).otherwise("end"))
    )
    # Within one second: ends first, then each step that took no time, on its own, then starts.
    is_instant = _c("end") <= _c("start")
    starts = steps.select(
        JOB, "order", *_AMOUNTS, time="start", turn=pl.when(is_instant).then(1).otherwise(2)
    )
    ends = steps.select(
        JOB,
        "order",
        -_c(_AMOUNTS),
        time=pl.max_horizontal("start", "end"),
        turn=pl.when(is_instant).then(1).otherwise(0),
    )
    events = pl.concat([starts, ends]).sort(JOB, "time", "turn", "order", maintain_order=True)
    return events.group_by(JOB).agg(_c(_AMOUNTS).cum_sum().max().name.prefix("together_"))
