"""What `jobfit undo` has done, or would do."""

from collections.abc import Iterator

from jobfit.core.records.request import Memory, MemoryKind
from jobfit.render.wording import counted
from jobfit.schedulers.undo import Outcome
from jobfit.units import printable, show_bytes


def undo_object(outcomes: list[Outcome], *, dry_run: bool, paused: bool) -> dict[str, object]:
    return {"dry_run": dry_run, "paused": paused, "jobs": list(map(_job_object, outcomes))}


def undo_lines(outcomes: list[Outcome], *, dry_run: bool, paused: bool) -> Iterator[str]:
    for outcome in outcomes:
        job = outcome.update.job
        place = f" on {job.queue_name}" if job.queue_name else ""
        yield printable(f"{job.job_id + place:<16} {job.user:<12} {_describe(outcome)}")
    done = sum(outcome.update.job.tasks for outcome in outcomes if not outcome.refusal)
    refused = sum(outcome.update.job.tasks for outcome in outcomes if outcome.refusal)
    summary = f"{'Would restore' if dry_run else 'Restored'} {counted(done, 'waiting job')}"
    if refused:
        summary += f"; the scheduler refused {refused:,}"
    yield f"{summary}. Running jobs go on as they are."
    if paused:
        yield "jobfit is paused until `jobfit resume`."


def _job_object(outcome: Outcome) -> dict[str, object]:
    job, after = outcome.update.job, _memory_after(outcome)
    fields: dict[str, object] = {
        "job_id": job.job_id,
        "user": job.user,
        "tasks": job.tasks,
        "memory_kind": after.kind if after else None,
        "memory_before_bytes": job.memory.unit_bytes if job.memory else None,
        "memory_after_bytes": after.unit_bytes if after else None,
        "time_min_cleared": _clears_time_min(outcome),
        "error": outcome.refusal,
    }
    if job.queue_name:
        fields |= {"schedd": job.queue_name, "disk_restored": _restores_disk(outcome)}
    return fields


def _memory_after(outcome: Outcome) -> Memory | None:
    job, tag = outcome.update.job, outcome.update.tag
    return job.memory if job.memory_was_changed or outcome.refusal else tag.held or job.memory


def _clears_time_min(outcome: Outcome) -> bool:
    job = outcome.update.job
    return bool(job.time_min_minutes) and not job.time_min_was_changed and not outcome.refusal


def _restores_disk(outcome: Outcome) -> bool:
    return bool(outcome.update.job.cut_disk_bytes) and not outcome.refusal


def _describe(outcome: Outcome) -> str:
    if outcome.refusal:
        return f"NOT restored: {outcome.refusal}"
    job, after = outcome.update.job, _memory_after(outcome)
    parts = ["time_min cleared"] if _clears_time_min(outcome) else []
    parts += ["disk as requested"] if _restores_disk(outcome) else []
    if job.memory_was_changed:
        parts.insert(0, "memory left as someone else set it")
    elif job.memory and after and after != job.memory:
        unit = "CPU" if after.kind is MemoryKind.PER_CPU else "node"
        parts.insert(0, f"{show_bytes(job.memory.unit_bytes)} -> {show_bytes(after.unit_bytes)} per {unit}")
    return ", ".join(parts) or "time_min left as someone else set it"
