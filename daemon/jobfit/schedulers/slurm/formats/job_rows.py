"""What the jobs' own rows state, parsed and side by side. `jobs` chooses between the columns."""

import base64
import json
import re
import zlib
from typing import Any, TypedDict

import polars as pl

from jobfit.core.tag import find_tag, without_tag
from jobfit.formats.columns import Columns
from jobfit.formats.reading import MAX_EXPANSION, MAX_LINE_BYTES, MAX_NUMBER
from jobfit.formats.spreadsheet import plain_clock
from jobfit.formats.times import read_span, read_time
from jobfit.formats.values import (
    NO_NODES,
    count_gpus,
    count_gres_gpus,
    parse_count,
    parse_exit_code,
    parse_joules,
    parse_memory_request,
    parse_size_bytes,
    parse_state,
    parse_tres,
)
from jobfit.schedulers.slurm.formats.steps import read_cpu_seconds, read_elapsed_seconds

_JOBSTATS_MARK = "JS1:"
_JOBSTATS_SUMMARY = re.compile(rf"{_JOBSTATS_MARK}(H4sI[A-Za-z0-9+/=]*)")
_GZIP = 16 + zlib.MAX_WBITS


class _Jobstats(TypedDict):
    """What Jobstats leaves in AdminComment: its mark, and then JSON, gzipped, in base64."""

    jobstats_bytes: float | None
    jobstats_node_bytes: float | None  # The heaviest node's.
    jobstats_gpu_utilization: float | None
    jobstats_gpu_bytes: float | None


def _parse_jobstats(admin_comment: str) -> _Jobstats | None:
    """None for JS1:Short and JS1:None."""
    match = _JOBSTATS_SUMMARY.match(admin_comment)
    if match is None:
        return None
    try:
        text = zlib.decompressobj(_GZIP).decompress(
            base64.b64decode(match[1]), min(MAX_LINE_BYTES, MAX_EXPANSION * len(match[1]))
        )
        nodes = json.loads(text)["nodes"].values()
        used_bytes = [_amount(node.get("used_memory")) for node in nodes]
        percents = [_amount(use) for node in nodes for use in (node.get("gpu_utilization") or {}).values()]
        gpu_bytes = [_amount(size) for node in nodes for size in (node.get("gpu_used_memory") or {}).values()]
    except (ValueError, zlib.error, KeyError, TypeError, AttributeError, RecursionError):
        raise ValueError("is not a whole Jobstats summary") from None
    # One node that was never sampled leaves the job's total unknown.
    sampled = [size for size in used_bytes if size] if all(used_bytes) else []
    known = [percent for percent in percents if percent is not None]
    return {
        "jobstats_bytes": sum(sampled) or None,
        "jobstats_node_bytes": max(sampled, default=None),
        "jobstats_gpu_utilization": sum(known) / len(known) / 100 if known else None,
        "jobstats_gpu_bytes": sum(filter(None, gpu_bytes)) or None,
    }


def _amount(value: Any) -> float | None:
    is_sound = isinstance(value, int | float) and 0 <= value < MAX_NUMBER
    return float(value) if is_sound else None


_MIG_SLICE = r"gres/gpu:[^,=]*[0-9]g\.[0-9]+gb"
_EXIT = pl.Struct({"exit_code": pl.Int64, "exit_signal": pl.Int64})
_MEMORY = pl.Struct({"unit_bytes": pl.Float64, "memory_kind": pl.String})
_TRES = pl.Struct(dict.fromkeys(("cpus", "nodes", "gpus", "bytes", "billing"), pl.Int64))
_JOBSTATS = pl.Struct(dict.fromkeys(_Jobstats.__annotations__, pl.Float64))


def read_job_rows(jobs: Columns) -> pl.DataFrame:
    """A column that only stands in for another is parsed only where that one is unknown."""
    submit = read_time(jobs, "Submit")[0]
    elapsed = read_elapsed_seconds(jobs)
    start, end = read_span(jobs, submit, elapsed)
    for_start = jobs.only_where(start.is_null())
    for_elapsed = jobs.only_where(elapsed.is_null())
    allocated = _read_tres(jobs, "AllocTRES", "allocated_")
    unallocated = jobs.only_where(allocated["allocated_bytes"].is_null())
    cpus, nodes = jobs.count("AllocCPUS"), jobs.count("NNodes")
    exits = jobs.parsed("ExitCode", _exit_fields, _EXIT)
    memory = jobs.number("ReqMem", _memory_fields, _MEMORY)
    reserved_cpu = for_elapsed.count("CPUTimeRAW").cast(pl.Float64).fill_null(for_elapsed.seconds("CPUTime"))
    exact_energy = jobs.count("ConsumedEnergyRaw").cast(pl.Float64)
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
        never_placed=jobs.text("NodeList") == NO_NODES,
        submit_time=submit,
        start_time=start,
        end_time=end,
        elapsed_seconds=elapsed,
        suspended=for_elapsed.seconds("Suspended"),
        eligible=read_time(for_start, "Eligible")[0],
        planned=for_start.seconds("Planned"),
        planned_cpu=for_start.count("PlannedCPURAW"),
        reserved_cpu=reserved_cpu,
        limit=jobs.seconds("Timelimit"),
        limit_minutes=jobs.count("TimelimitRaw"),
        stated_cpus=cpus,
        stated_nodes=nodes.fill_null(jobs.only_where(nodes.is_null()).count("AllocNodes")),
        asked_cpus=jobs.only_where((cpus.fill_null(0) == 0) | start.is_null()).count("ReqCPUS"),
        asked_nodes=jobs.only_where(nodes.fill_null(0) == 0).count("ReqNodes"),
        stated_tasks=jobs.count("NTasks"),
        gres_gpus=jobs.parsed("AllocGRES", count_gres_gpus, pl.Int64),
        node_gres_gpus=jobs.parsed("ReqGRES", count_gres_gpus, pl.Int64),
        has_gpu_slice=jobs.text("AllocTRES").str.contains(_MIG_SLICE),
        node_list=jobs.text("NodeList"),
        has_bad_submit=jobs.unreadable("Submit"),
        stated_cpu=read_cpu_seconds(jobs),
        own_task_bytes=jobs.size_bytes("MaxRSS"),
        stated_energy=exact_energy.fill_null(jobs.number("ConsumedEnergy", parse_joules, pl.Float64)),
    )
    return frame.with_columns(array_job_id=pl.col("job_id").str.extract(r"^([0-9]+)_"))


def _word(jobs: Columns, name: str) -> pl.Series:
    words = jobs.text(name).str.strip_chars()
    return words.set(words.eq_missing(""), None)


def _exit_fields(text: str) -> dict[str, int | None]:
    # A spreadsheet takes 1:0 for a time of day.
    code = re.sub(r"^([0-9]+:[0-9]{2}):00$", r"\1", plain_clock(text))
    return dict(zip(("exit_code", "exit_signal"), parse_exit_code(code), strict=True))


def _memory_fields(text: str) -> dict[str, object]:
    return dict(zip(("unit_bytes", "memory_kind"), parse_memory_request(text), strict=True))


def _read_tres(jobs: Columns, column: str, prefix: str) -> pl.DataFrame:
    def fields(text: str) -> dict[str, int | None]:
        tres = parse_tres(text)
        is_whole = bool(tres) and not text.rstrip().endswith("+")
        return {
            "cpus": parse_count(tres.get("cpu", "")),
            "nodes": parse_count(tres.get("node", "")),
            "gpus": min(count_gpus(tres), MAX_NUMBER) or (0 if is_whole else None),
            "bytes": parse_size_bytes(tres.get("mem", "")) or None,
            "billing": parse_count(tres.get("billing", "")),
        }

    # Energy differs from job to job, and would make every list distinct.
    texts = jobs.text(column)
    energy = jobs.unknown(pl.Int64)
    if texts.str.contains("energy=", literal=True).any():
        energy, texts = jobs.size_bytes(column, "energy"), texts.str.replace(r"energy=[^,+]*", "")
    frame = jobs.parsed(column, fields, _TRES, texts=texts).struct.unnest().with_columns(energy=energy)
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
        _parse_jobstats,
        _JOBSTATS,
        texts=where_holding("AdminComment", _JOBSTATS_MARK),
    )
    return summaries.struct.unnest().with_columns(
        tag=pl.coalesce(tags),
        comment=comment.set(comment.eq_missing(""), None),
    )
