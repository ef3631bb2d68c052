"""Job rows and their steps as runs: which column gives each field, and what stands in for it."""

import re

import polars as pl

from jobfit.formats.doubts import with_doubts
from jobfit.formats.run_frame import RUN_SCHEMA
from jobfit.formats.slurm.to_runs import jobstats
from jobfit.formats.slurm.to_runs.column_values import Columns
from jobfit.formats.slurm.to_runs.node_sharing import NodeSharing
from jobfit.formats.slurm.to_runs.steps import (
    JOB,
    fold_steps,
    positive,
    read_cpu_seconds,
    read_elapsed_seconds,
)
from jobfit.formats.slurm.to_runs.times import read_span, read_time
from jobfit.formats.slurm.values import (
    LARGEST_NUMBER,
    count_gpus,
    parse_count,
    parse_exit_code,
    parse_memory_request,
    parse_size_bytes,
    parse_state,
    parse_tres,
)
from jobfit.records.request import MemoryKind
from jobfit.records.run import UNFINISHED_STATES, PeakKind, State
from jobfit.tag import find_tag, without_tag
from jobfit.units import MINUTE

HAS_OPEN_STEP = "has_open_step"  # Beside a run's fields: accounting has yet to hear of a step's end.

_c = pl.col
# Peaks of steps need not coincide, so their sum is a bound, unless one step is nearly all of it.
_SHARE_THAT_IS_MEASURED = 0.9
_UNSET_32_BITS = 0xFFFFFFFE
_TRES_FIELDS = ("cpus", "nodes", "gpus", "bytes", "billing", "energy")


def runs_of_jobs(jobs: Columns, steps: Columns, sharing: NodeSharing) -> pl.DataFrame:
    """`jobs` has the columns job_id and raw_job_id; `steps` has JOB and STEP."""
    frame = _read_jobs(jobs).with_row_index(JOB)
    folded = fold_steps(steps, frame["stated_cpu"].fill_null(0) == 0)
    frame = _with_usage(
        _with_request(_with_times(frame)).join(folded, on=JOB, how="left", maintain_order="left")
    )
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
    frame = frame.with_columns(
        pl.lit(None, dtype).alias(name) for name, dtype in RUN_SCHEMA.items() if name not in frame.schema
    )
    frame = frame.with_columns(
        pl.when(_c(name).abs() < LARGEST_NUMBER).then(_c(name)).cast(dtype, strict=False)
        for name, dtype in RUN_SCHEMA.items()
        if dtype.is_numeric() and frame.schema[name] != dtype
    )
    frame = with_doubts(frame.with_columns(doubted=pl.lit(None, pl.String)), doubts)
    # A run's submit time is part of its key: without it, a mended file would import the run again.
    return frame.select(*RUN_SCHEMA, _c(HAS_OPEN_STEP).fill_null(False)).filter(~jobs.unreadable("Submit"))


def _read_jobs(jobs: Columns) -> pl.DataFrame:
    submit = read_time(jobs, "Submit")[0]
    elapsed = read_elapsed_seconds(jobs)
    start, end = read_span(jobs, submit, elapsed)
    for_start = jobs.only_where(start.is_null())
    for_elapsed = jobs.only_where(elapsed.is_null())
    allocated = _read_tres(jobs, "AllocTRES", "allocated_")
    unallocated = jobs.only_where(allocated["allocated_bytes"].is_null())
    cpus, nodes = jobs.count("AllocCPUS"), jobs.count("NNodes")
    exits = jobs.parsed("ExitCode", _exit_fields, pl.Struct({"exit_code": pl.Int64, "exit_signal": pl.Int64}))
    memory = jobs.parsed(
        "ReqMem", _memory_fields, pl.Struct({"unit_bytes": pl.Float64, "memory_kind": pl.String})
    )
    frame = jobs.rows.select("job_id", "raw_job_id").with_columns(
        *allocated,
        *_read_tres(unallocated, "ReqTRES", "requested_"),
        *exits.struct.unnest(),
        *memory.struct.unnest(),
        *_read_comments(jobs),
        cluster=_word(jobs, "Cluster").fill_null(""),
        user=_word(jobs, "User" if "User" in jobs else "UID"),
        account=_word(jobs, "Account"),
        partition=_word(jobs, "Partition"),
        qos=_word(jobs, "QOS"),
        name=jobs.text("JobName"),
        state=jobs.parsed("State", parse_state, pl.String),
        attempt=jobs.count("Restarts"),
        never_placed=jobs.text("NodeList") == "None assigned",
        submit_time=submit,
        start_time=start,
        end_time=end,
        elapsed_seconds=elapsed,
        suspended=for_elapsed.seconds("Suspended"),
        eligible=read_time(for_start, "Eligible")[0],
        planned=for_start.seconds("Planned"),
        planned_cpu=for_start.count("PlannedCPURAW"),
        reserved_cpu=for_elapsed.count("CPUTimeRAW")
        .cast(pl.Float64)
        .fill_null(for_elapsed.seconds("CPUTime")),
        limit=jobs.seconds("Timelimit"),
        limit_minutes=jobs.count("TimelimitRaw"),
        stated_cpus=cpus,
        stated_nodes=nodes.fill_null(jobs.only_where(nodes.is_null()).count("AllocNodes")),
        asked_cpus=jobs.only_where((cpus.fill_null(0) == 0) | start.is_null()).count("ReqCPUS"),
        asked_nodes=jobs.only_where(nodes.fill_null(0) == 0).count("ReqNodes"),
        stated_tasks=jobs.count("NTasks"),
        stated_cpu=read_cpu_seconds(jobs),
        own_task_bytes=jobs.size_bytes("MaxRSS"),
        stated_energy=jobs.count("ConsumedEnergyRaw")
        .cast(pl.Float64)
        .fill_null(jobs.parsed("ConsumedEnergy", _parse_joules, pl.Float64)),
    )
    return frame.with_columns(array_job_id=_c("job_id").str.extract(r"^([0-9]+)_"))


def _word(jobs: Columns, name: str) -> pl.Series:
    words = jobs.text(name).str.strip_chars()
    return words.set(words.eq_missing(""), None)


def _exit_fields(text: str) -> dict[str, int | None]:
    return dict(zip(("exit_code", "exit_signal"), parse_exit_code(text), strict=True))


def _memory_fields(text: str) -> dict[str, object]:
    return dict(zip(("unit_bytes", "memory_kind"), parse_memory_request(text), strict=True))


def _parse_joules(text: str) -> float | None:
    """Alone among sacct's figures, energy is shortened in thousands."""
    if parse_count(text) is None:
        return None
    number, unit = re.split(r" ?(?=[KMGTP]|$)", text.strip().upper(), maxsplit=1)
    return float(number) * 1000.0 ** " KMGTP".index(unit[:1])


def _read_tres(jobs: Columns, column: str, prefix: str) -> pl.DataFrame:
    def fields(text: str) -> dict[str, int | None]:
        tres = parse_tres(text)
        is_whole = bool(tres) and not text.rstrip().endswith("+")
        return {
            "cpus": parse_count(tres.get("cpu", "")),
            "nodes": parse_count(tres.get("node", "")),
            "gpus": min(count_gpus(tres), LARGEST_NUMBER) or (0 if is_whole else None),
            "bytes": parse_size_bytes(tres.get("mem", "")) or None,
            "billing": parse_count(tres.get("billing", "")),
        }

    # Energy differs from job to job, and would make every list distinct.
    texts = jobs.text(column)
    energy = jobs.unknown(pl.Int64)
    if texts.str.contains("energy=", literal=True).any():
        energy, texts = jobs.size_bytes(column, "energy"), texts.str.replace(r"energy=[^,+]*", "")
    dtype = pl.Struct(dict.fromkeys(_TRES_FIELDS[:-1], pl.Int64))
    frame = jobs.parsed(column, fields, dtype, texts=texts).struct.unnest().with_columns(energy=energy)
    return frame.rename(lambda name: prefix + name)


def _read_comments(jobs: Columns) -> pl.DataFrame:
    def where_holding(name: str, mark: str) -> pl.Series:
        texts = jobs.text(name)
        return texts.set(~texts.str.contains(mark, literal=True).fill_null(False), None)

    def tag_in(text: str) -> str | None:
        tag = find_tag(text)
        return str(tag) if tag else None

    tagged = where_holding("Comment", "jobfit")
    tags = [
        jobs.parsed(name, tag_in, pl.String, texts=where_holding(name, "jobfit"))
        for name in jobs.reading.tag_columns
    ]
    comment = jobs.parsed("Comment", without_tag, pl.String, texts=tagged).fill_null(jobs.text("Comment"))
    summaries = jobs.parsed(
        "AdminComment",
        jobstats.parse_summary,
        pl.Struct(dict.fromkeys(("jobstats_bytes", "jobstats_node_bytes", "gpu_utilization"), pl.Float64)),
        texts=where_holding("AdminComment", jobstats.MARK),
    )
    return summaries.struct.unnest().with_columns(
        tag=pl.coalesce(tags),
        comment=comment.set(comment.eq_missing(""), None),
    )


def _with_times(frame: pl.DataFrame) -> pl.DataFrame:
    is_unfinished = _c("state").is_in(list(UNFINISHED_STATES)).fill_null(False)
    # Old releases give a job that was cancelled while it waited its end as its start.
    never_ran = (_c("never_placed") | (_c("state") == State.PENDING.value)).fill_null(False)
    span = _c("end_time") - _c("start_time") - _c("suspended").fill_null(0)
    # Not by ReqCPUS: a job that asks for one CPU may be given a whole node.
    held_cpus = positive(pl.coalesce("stated_cpus", "allocated_cpus"))
    waited = pl.coalesce("planned", _c("planned_cpu") / positive(_c("asked_cpus")))
    frame = frame.with_columns(
        start_time=pl.when(~never_ran).then("start_time"), end_time=pl.when(~is_unfinished).then("end_time")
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
    limit_minutes = pl.when(_c("limit_minutes") < _UNSET_32_BITS).then("limit_minutes")
    has_ended = _c("state").is_not_null() & ~is_unfinished
    return frame.with_columns(
        end_time=pl.coalesce("end_time", pl.when(has_ended).then(_c("start_time") + _c("elapsed_seconds"))),
        time_limit_seconds=positive(pl.coalesce("limit", limit_minutes * MINUTE)),
        exit_code=pl.when(~is_unfinished).then("exit_code"),
        exit_signal=pl.when(~is_unfinished).then("exit_signal"),
        is_unfinished=is_unfinished,
        # An array's waiting tasks go by the array's own id, which its last task then takes.
        raw_job_id=pl.when(is_unfinished & _c("raw_job_id").str.contains("_[", literal=True))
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
    agree = (asked_bytes - _c("allocated_bytes")).abs() < _c("allocated_bytes") / 200
    is_rounded = _c("allocated_bytes") % 1024**2 != 0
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
    frame = frame.with_columns(pl.when(_c("peak_memory_bytes") < LARGEST_NUMBER).then("peak_memory_bytes"))
    peak = _c("peak_memory_bytes")
    frame = frame.with_columns(
        peak_node_memory_bytes=pl.when(is_one_node | peak.is_null())
        .then(peak)
        .otherwise(pl.coalesce("jobstats_node_bytes", "steps_node_bytes")),
        own_exact=pl.when(sampled.is_null() & (_c("stated_tasks").fill_null(1) == 1)).then(peak),
    )
    was_killed = (_c("state") == State.FAILED.value) & (peak >= _c("requested_memory_bytes"))
    is_lower = (
        (_c("state") == State.OUT_OF_MEMORY.value)
        | _c("ran_out")
        | was_killed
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
    steps_cpu = pl.when((_c("steps_cpu") > 0) | ~(_c("is_unfinished") | _c(HAS_OPEN_STEP))).then("steps_cpu")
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
