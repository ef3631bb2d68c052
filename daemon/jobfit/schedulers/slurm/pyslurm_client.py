"""Reading and changing jobs through pyslurm, with the same results as Slurm's commands give."""

import importlib.metadata
import json
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from jobfit.core.records.queue import QueuedJob
from jobfit.core.records.request import Memory, MemoryKind
from jobfit.core.tag import Tag, find_tag
from jobfit.schedulers.interface import SchedulerError
from jobfit.schedulers.slurm.commands import run_process
from jobfit.schedulers.slurm.configuration import release_of
from jobfit.schedulers.slurm.edits import Edit
from jobfit.schedulers.slurm.settings import SlurmSettings
from jobfit.schedulers.slurm.squeue import (
    array_address,
    memory_of,
    presumed_kind,
    state_of,
    traits_of,
)
from jobfit.schedulers.spans import task_ids_in
from jobfit.units import MIB

_CHILD = Path(__file__).with_name("pyslurm_child.py")
_MEMORY_KEYS = {MemoryKind.PER_NODE: "memory_per_node", MemoryKind.PER_CPU: "memory_per_cpu"}


class PyslurmFailed(SchedulerError):
    """pyslurm itself broke. A time-out is not this: the commands would only wait as long again."""


def installed_version() -> str | None:
    try:
        return importlib.metadata.version("pyslurm")
    except importlib.metadata.PackageNotFoundError:
        return None


def mismatch(slurm_version: str) -> str | None:
    """Why pyslurm cannot serve this controller, or None if it can."""
    version = installed_version()
    if version is None:
        return "pyslurm is not installed"
    if release_of(version) != release_of(slurm_version):
        return f"pyslurm {version} is not made for Slurm {slurm_version}"
    return None


def read_queue(settings: SlurmSettings) -> list[QueuedJob]:
    records = _ask({"tag_field": settings.tag_field}, settings)
    return [_job(record) for record in sorted(records, key=lambda record: record["id"])]


def can_send(edit: Edit) -> bool:
    """pyslurm names a job by a number, and an array's number stands for its running tasks too."""
    return edit.job_id.isdecimal() and edit.as_user is None and (edit.tag_field or "").isascii()


def send_edits(edits: Sequence[Edit], settings: SlurmSettings) -> list[str | None]:
    requests = []
    for edit in edits:
        fields: dict[str, Any] = {settings.tag_field: edit.tag_field, "time_limit_min": edit.time_min_minutes}
        if edit.memory:
            fields[_MEMORY_KEYS[edit.memory.kind]] = edit.memory.unit_bytes // MIB
        requests.append((int(edit.job_id), fields))
    return _ask({"modify": requests}, settings)


def _ask(request: dict[str, Any], settings: SlurmSettings) -> list[Any]:
    # -P keeps this folder, whose module names are also the standard library's, off the child's path.
    result = run_process([sys.executable, "-P", str(_CHILD)], settings, json.dumps(request).encode())
    if result.returncode == 0:
        try:
            return list(json.loads(result.stdout))
        except ValueError:
            pass
    last_line = result.stderr.decode(errors="replace").strip().rpartition("\n")[2]
    raise PyslurmFailed(f"pyslurm failed: {last_line or f'exit status {result.returncode}'}")


def _job(record: dict[str, Any]) -> QueuedJob:
    array_job_id = str(record["array_id"]) if record["array_id"] else None
    # pyslurm gives None for task 0.
    task_ids = task_ids_in(record["waiting_tasks"]) if record["waiting_tasks"] else [record["task_id"] or 0]
    tag = find_tag(record["tag_field"])
    return QueuedJob(
        job_id=array_address(array_job_id, task_ids) if array_job_id else str(record["id"]),
        array_job_id=array_job_id,
        tasks=len(task_ids),
        user=record["user"],
        state=state_of(record["state"]),
        priority=record["priority"],
        memory=_memory(record, tag),
        time_min_minutes=record["time_min_minutes"] or 0,
        tag_field=record["tag_field"] or "",
        tag=tag,
        account=record["account"],
        qos=record["qos"],
        partition=record["partition"],
        time_limit_minutes=record["time_limit_minutes"],
        cpus=record["cpus"],
        nodes=record["nodes"],
        traits=traits_of(**record["traits"]),
    )


def _memory(record: dict[str, Any], tag: Tag | None) -> Memory | None:
    kind = MemoryKind.PER_CPU if record["mib_per_cpu"] else MemoryKind.PER_NODE
    if record["cpus"] == record["nodes"]:
        kind = presumed_kind(tag)
    return memory_of(kind, (record["mib_per_cpu"] or record["mib_per_node"] or 0) * MIB)
