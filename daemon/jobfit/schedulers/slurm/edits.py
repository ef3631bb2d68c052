"""Changing jobs: which fields an update sets, or why it must not be sent, and sending it by scontrol."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from jobfit.core.records.queue import QueuedJob, Update
from jobfit.core.records.request import Memory, MemoryKind
from jobfit.core.records.run import State
from jobfit.core.records.site import Site, partitions_of
from jobfit.core.tag import put_notes, put_tag
from jobfit.schedulers.slurm.commands import complaint, run_process
from jobfit.schedulers.slurm.settings import SlurmSettings
from jobfit.schedulers.spans import task_ids_in
from jobfit.units import MIB, MINUTE

_FIELD_KEYS = {"admin_comment": "AdminComment", "comment": "Comment"}
_MEMORY_KEYS = {MemoryKind.PER_NODE: "MinMemoryNode", MemoryKind.PER_CPU: "MinMemoryCPU"}
# On its standard input scontrol splits at spaces, has no way to escape, and lets readline act on control
# characters. Any other text goes as an argument, which it takes as it is.
_PLAIN_WORD = re.compile(r"[\w:=,.\[\]-]+", re.ASCII)
_MAX_LINE_LENGTH = 4000
# A word that is no command costs no call, and scontrol's complaint of it ends one edit's messages.
_END = "jobfit-end"
_END_MESSAGE = f"invalid keyword: {_END}\n"
_JOB_REFUSED = re.compile(r"^(.+) for job \d\S*$", re.MULTILINE)
_TASKS_REFUSED = re.compile(r"^\d+_([\d,:.\[\]-]+): (?!No error)(.+)$", re.MULTILINE)


@dataclass(frozen=True, slots=True, kw_only=True)
class Edit:
    """One call to the controller. A field that is None is left as it is."""

    job_id: str
    tag_field: str | None = None
    memory: Memory | None = None
    time_min_minutes: int | None = None
    as_user: str | None = None


def refusal(update: Update, site: Site | None) -> str | None:
    """The controller has no rollback: it would write the tag, and only then refuse the rest."""
    job, new = update.job, update.tag
    old = job.tag
    if update.notes:
        return None if job.state is State.RUNNING else "it is no longer running"
    if job.state is not State.PENDING:
        return "it is no longer waiting"
    if old is None or old.decision_id != new.decision_id or old.original != new.original:
        return "it does not carry this decision's tag"
    if job.memory_was_changed and not new.is_final:
        return "its user or an admin has changed its memory"
    if new.soft_limit_minutes not in (0, old.soft_limit_minutes):
        if job.time_min_was_changed:
            return "its user or an admin has set its time_min"
        if site is None or not site.time_min_is_soft:
            return "this controller may take a time_min as permission to lower the time limit"
        if job.time_limit_minutes is None or new.soft_limit_minutes > job.time_limit_minutes:
            return "its time limit is not finite, or is below the estimate"
        if job.time_limit_minutes * MINUTE > _max_time_seconds(job, site):
            return "a time_min would get it past a partition's, QOS's or association's time limit"
    if _new_memory(update) not in (None, new.original) and site is None:
        return "the limits that it is under cannot be read"
    return None


def edits_for(update: Update, site: Site | None) -> list[Edit]:
    """The calls to make, each only if the one before it worked.

    Memory that an operator sets is exempt from limits, even from one that the job is moved under later. So
    where there are any, it is set in the name of the job's owner, who may not write the tag. Between those
    calls the job has all that it asked for.
    """
    job, whole = update.job, single_edit(update)
    may_have_limits = site is None or site.qos_limits or site.account_limits or site.user_limits
    if whole.memory is None or not may_have_limits:
        return [whole]
    asked = update.tag.original
    edits = [replace(whole, memory=None)]
    if job.memory != asked:
        edits.insert(0, Edit(job_id=job.job_id, memory=asked, as_user=job.user))
    if whole.memory != asked:
        edits.append(Edit(job_id=job.job_id, memory=whole.memory, as_user=job.user))
    return edits


def single_edit(update: Update) -> Edit:
    job, new = update.job, update.tag
    if update.notes:
        return Edit(job_id=job.job_id, tag_field=put_notes(job.tag_field, update.notes))
    keeps_time_min = job.time_min_was_changed or new.soft_limit_minutes == job.time_min_minutes
    return Edit(
        job_id=job.job_id,
        tag_field=put_tag(job.tag_field, new),
        memory=_new_memory(update),
        time_min_minutes=None if keeps_time_min else new.soft_limit_minutes,
    )


def _max_time_seconds(job: QueuedJob, site: Site) -> float:
    maxima = [partition.max_time_seconds for partition in partitions_of(job, site) if partition]
    return min(filter(None, [*maxima, site.shortest_wall_limit_seconds]), default=math.inf)


def _new_memory(update: Update) -> Memory | None:
    wanted = update.tag.held
    return None if update.job.memory_was_changed or wanted == update.job.memory else wanted


def send_edits(edits: Sequence[Edit], settings: SlurmSettings) -> list[str | None]:
    """For each edit, None if it was made, else why not."""
    results: list[str | None] = [None] * len(edits)
    lines: dict[int, str] = {}
    for index, edit in enumerate(edits):
        words = _words(edit, settings)
        line = " ".join(words)
        if edit.as_user is None and len(line) < _MAX_LINE_LENGTH and all(map(_PLAIN_WORD.fullmatch, words)):
            lines[index] = line
        else:
            results[index] = _send_alone(edit, words, settings)
    if lines:
        script = "".join(f"{line}\n{_END}\n" for line in lines.values())
        result = run_process(["scontrol"], settings, script.encode())
        *messages, _ = result.stderr.decode(errors="replace").split(_END_MESSAGE)
        for position, index in enumerate(lines):
            if position < len(messages):
                results[index] = _refusal_in(messages[position], edits[index])
            else:
                results[index] = f"scontrol stopped early: {complaint(result)}"
    return results


def _send_alone(edit: Edit, words: list[str], settings: SlurmSettings) -> str | None:
    user = [f"--uid={edit.as_user}"] if edit.as_user else []
    result = run_process(["scontrol", *user, *words], settings)
    messages = result.stderr.decode(errors="replace")
    if result.returncode and not (_JOB_REFUSED.search(messages) or _TASKS_REFUSED.search(messages)):
        return None if "No error" in messages else complaint(result)
    return _refusal_in(messages, edit)


def _words(edit: Edit, settings: SlurmSettings) -> list[str]:
    words = ["update", f"JobId={edit.job_id}"]
    if edit.memory:
        words.append(f"{_MEMORY_KEYS[edit.memory.kind]}={edit.memory.unit_bytes // MIB}")
    if edit.time_min_minutes is not None:
        words.append(f"TimeMin={edit.time_min_minutes}")
    if edit.tag_field is not None:
        words.append(f"{_FIELD_KEYS[settings.tag_field]}={edit.tag_field}")
    return words


def _refusal_in(messages: str, edit: Edit) -> str | None:
    """An edit of an array's remainder is made if it reached any task: the others have started since."""
    if refused := _JOB_REFUSED.search(messages):
        return refused[1]
    refusals = _TASKS_REFUSED.findall(messages)
    if not refusals or "No error" in messages:
        return None
    if any(expression.endswith("...") for expression, _ in refusals):
        return str(refusals[0][1])  # Too many to list.
    refused_tasks = {task for expression, _ in refusals for task in task_ids_in(expression)}
    all_refused = refused_tasks.issuperset(task_ids_in(edit.job_id.partition("_")[2]))
    return str(refusals[0][1]) if all_refused else None
