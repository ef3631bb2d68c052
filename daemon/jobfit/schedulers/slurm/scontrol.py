"""Sending edits through scontrol, many to a process."""

import re
from collections.abc import Sequence

from jobfit.core.records.request import MemoryKind
from jobfit.schedulers.slurm.commands import complaint, run_process
from jobfit.schedulers.slurm.edits import Edit
from jobfit.schedulers.slurm.settings import SlurmSettings
from jobfit.schedulers.spans import task_ids_in
from jobfit.units import MIB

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
