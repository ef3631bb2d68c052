"""A batch script as the request that sbatch would make of it."""

import math
import os
import shlex
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from jobfit.errors import JobfitError
from jobfit.formats.source import as_text
from jobfit.formats.values import (
    parse_array,
    parse_count,
    parse_duration_seconds,
    parse_size_bytes,
)
from jobfit.rpc.submission import SCRIPT_LIMIT_BYTES, UNLIMITED_MINUTES, script_mentions
from jobfit.units import MIB, MINUTE
from jobfit.v1.fit_pb2 import FitRequest

_MAX_SCRIPT_BYTES = 4 * MIB  # Slurm's own limit.
_MOST = 2**31  # Slurm's counts have 32 bits, whose highest values mean unset or unlimited.


def _bounded(number: float | None) -> int:
    if number is None or number > _MOST:
        raise ValueError("is not a number that Slurm takes")
    return math.ceil(number)


def _count(text: str) -> int:
    return _bounded(parse_count(text))


def _mib(text: str) -> int:
    size_bytes = parse_size_bytes(text)
    return _bounded(None if size_bytes is None else size_bytes / MIB)


def _minutes(text: str) -> int:
    seconds = None if text == "-1" else parse_duration_seconds(text)
    return _bounded(seconds / MINUTE) if seconds else UNLIMITED_MINUTES


def _array(text: str) -> bytes:
    parse_array(text)
    return text.encode()


def _gpus(text: str) -> bytes:
    return b"gres:gpu:" + os.fsencode(text)


# Each option that takes a value and bears on a decision: its letter, its field and its parser.
_OPTIONS: dict[str, tuple[str, str, Callable[[str], object]]] = {
    "account": ("A", "account", os.fsencode),
    "array": ("a", "array", _array),
    "comment": ("", "comment", os.fsencode),
    "constraint": ("C", "names_hardware", bool),
    "cpus-per-task": ("c", "cpus_per_task", _count),
    "deadline": ("", "has_deadline", bool),
    "dependency": ("d", "dependency", os.fsencode),
    "gpus": ("G", "tres_per_job", _gpus),
    "gpus-per-node": ("", "tres_per_node", _gpus),
    "gpus-per-task": ("", "tres_per_task", _gpus),
    "gres": ("", "tres_per_node", os.fsencode),
    "job-name": ("J", "name", os.fsencode),
    "mem": ("", "memory_per_node_mib", _mib),
    "mem-per-cpu": ("", "memory_per_cpu_mib", _mib),
    "mem-per-gpu": ("", "memory_per_tres", _gpus),
    "nodelist": ("w", "names_hardware", bool),
    "nodes": ("N", "nodes", lambda text: _count(text.partition("-")[0])),
    "ntasks": ("n", "tasks", _count),
    "ntasks-per-node": ("", "tasks_per_node", _count),
    "partition": ("p", "partition", os.fsencode),
    "qos": ("q", "qos", os.fsencode),
    "reservation": ("", "in_reservation", bool),
    "tasks-per-node": ("", "tasks_per_node", _count),
    "time": ("t", "time_limit_minutes", _minutes),
    "time-min": ("", "time_min_minutes", _minutes),
}
_NAME_OF_LETTER = {letter: name for name, (letter, _, _) in _OPTIONS.items() if letter}
_FLAGS = {
    "--exclusive": ("exclusive", True),
    "--requeue": ("requeue", True),
    "--no-requeue": ("requeue", False),
}


def read_batch_script(path: Path) -> bytes | None:
    """None for any other file, such as a history."""
    script = read_script(path) if path.is_file() else b""
    return script if script.lstrip().startswith((b"#!", b"#SBATCH")) else None


def read_script(path: Path) -> bytes:
    """One that was saved on Windows is read as it was meant."""
    try:
        with path.open("rb") as file, as_text(file, "surrogateescape") as text:
            return text.read(_MAX_SCRIPT_BYTES + 1).encode(errors="surrogateescape")
    except OSError as error:
        raise JobfitError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeError:
        raise JobfitError(f"{path} is not text; save it as UTF-8") from None


def script_request(path: Path | None, script: bytes, environment: Mapping[bytes, bytes]) -> FitRequest:
    """A dry run, with no user."""
    request = FitRequest(
        dry_run=True,
        name=os.fsencode(path.name) if path else b"",
        script=script[:SCRIPT_LIMIT_BYTES],
        script_size_bytes=len(script),
        script_mentions=script_mentions(script),
        modules=environment.get(b"LOADEDMODULES", b"")[:SCRIPT_LIMIT_BYTES],
        user_choice=environment.get(b"JOBFIT", b""),
    )
    for number, directive in _directives(script):
        try:
            words = shlex.split(directive, comments=True)
            if words[:1] in (["hetjob"], ["packjob"]):
                request.heterogeneous = True
                break
            _apply(request, iter(words))
        except ValueError as error:
            raise JobfitError(f"{path}, line {number}: {error}") from None
    if request.HasField("memory_per_node_mib") and request.HasField("memory_per_cpu_mib"):
        raise JobfitError(f"{path} has both --mem and --mem-per-cpu, which sbatch refuses")
    return request


def apply_flags(request: FitRequest, flags: Mapping[str, object]) -> None:
    """By sbatch's long names, with None for a flag not given. They outrank the script's, as in sbatch."""
    given = {name: str(value) for name, value in flags.items() if value is not None}
    if {"mem", "mem-per-cpu"} <= given.keys():
        raise JobfitError("give --mem or --mem-per-cpu, not both")
    if {"mem", "mem-per-cpu"} & given.keys():
        request.ClearField("memory_per_node_mib")
        request.ClearField("memory_per_cpu_mib")
        request.ClearField("memory_per_tres")
    try:
        for name, value in given.items():
            _set_option(request, name, value)
    except ValueError as error:
        raise JobfitError(str(error)) from None


def _directives(script: bytes) -> Iterator[tuple[int, str]]:
    """sbatch reads them only up to the first command."""
    for number, line in enumerate(os.fsdecode(script).split("\n"), start=1):
        if line.startswith("#SBATCH"):
            yield number, line.removeprefix("#SBATCH")
        elif line.strip() and not line.lstrip().startswith("#"):
            return


def _apply(request: FitRequest, words: Iterator[str]) -> None:
    for word in words:
        if word in _FLAGS:
            setattr(request, *_FLAGS[word])
            continue
        if word.startswith("--"):
            name, has_value, value = word[2:].partition("=")
        else:
            name = _NAME_OF_LETTER.get(word[1:2], "") if word.startswith("-") else ""
            has_value = value = word[2:]
        if name in _OPTIONS:
            _set_option(request, name, value if has_value else next(words, ""))


def _set_option(request: FitRequest, name: str, value: str) -> None:
    _, field, parse = _OPTIONS[name]
    try:
        setattr(request, field, parse(value))
    except ValueError as error:
        raise ValueError(f"--{name}: {value[:40]!r} {error}") from None
    if name == "nodes":
        request.node_count_is_range = len(set(value.split("-"))) > 1
