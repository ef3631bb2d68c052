"""sacct --json and slurmrestd's /slurmdb/*/jobs, from 21.08 on, as sacct's rows."""

import re
from collections.abc import Iterator
from itertools import islice
from typing import Any

import polars as pl

from jobfit.formats.columns import row_frames
from jobfit.formats.json_stream import JobStream
from jobfit.formats.reading import NotHistoryError, Reading
from jobfit.formats.source import Text
from jobfit.formats.values import NO_VAL
from jobfit.schedulers.slurm.formats.sacct_columns import LASTING_STEPS, RECOMMENDED

_COLUMNS = (*RECOMMENDED, "ReqCPUS", "Restarts")
_UNSET = (NO_VAL, NO_VAL + 1)
_STEP_NUMBER = re.compile(r"[0-9]{1,9}(\+[0-9]{1,4})?")  # Longer numbers stand for batch and extern.
_PER_CPU_FLAG = 2**63
_MAX_TASKS_LENGTH = 64  # Where sacct cuts the list of an array's waiting tasks.
# A state is a list of a base state and flags. sacct shows these flags in its place.
_FLAGS_THAT_WIN = ("REQUEUED", "RESIZING", "REVOKED")


def looks_like_json(head: str) -> bool:
    return re.match(r'\s*(\{\s*["}]|\[\s*[\[{\]])', head) is not None


def read_rows(text: Text, reading: Reading) -> Iterator[pl.DataFrame]:
    return row_frames(_rows(text, reading), _COLUMNS)


def _rows(text: Text, reading: Reading) -> Iterator[tuple[int, dict[str, object]]]:
    for line, job in JobStream(text, reading):
        if _number(job, "job_id") is None or not isinstance(job.get("time"), dict):
            if _get(job, "job_state") is not None:
                raise NotHistoryError(
                    f"{reading.source} is the controller's queue, which holds no usage; "
                    "use sacct --json, or slurmrestd's /slurmdb/ in place of /slurm/"
                )
            reading.report(line, "an item with no job_id or time is not a job of Slurm's accounting")
            continue
        row = _job_row(job)
        steps = _items(job, "steps")
        reading.rows += 1 + len(steps)
        yield line, row
        for step in steps:
            yield line, _step_row(step, row)


def _get(value: Any, path: str) -> Any:
    """What is at a dotted path, or None. From 23.02, numbers are wrapped with `set` and `infinite`."""
    for key in path.split("."):
        value = value.get(key) if isinstance(value, dict) else None
    if isinstance(value, dict) and "number" in value:
        return value["number"] if value.get("set", True) and not value.get("infinite") else None
    return value


def _number(value: Any, path: str) -> int | None:
    number = _whole(_get(value, path))
    return number if number is not None and number >= 0 and number not in _UNSET else None


def _whole(value: Any) -> int | None:
    """Tools such as jq may rewrite a number as 5.0 or "5"."""
    if isinstance(value, float) and value.is_integer():
        return int(value)
    if isinstance(value, str) and re.fullmatch(r"-?[0-9]{1,20}", value):
        return int(value)
    return value if type(value) is int else None


def _items(value: Any, path: str) -> list[Any]:
    items = _get(value, path)
    return items if isinstance(items, list) else []


def _job_row(job: dict[str, Any]) -> dict[str, object]:
    return _shared_columns(job, "state.current") | {
        "JobID": _job_id(job),
        "JobIDRaw": _number(job, "job_id"),
        "Cluster": _get(job, "cluster") or _get(job, "association.cluster"),
        "User": _get(job, "user") or _get(job, "association.user"),
        "Account": _get(job, "account") or _get(job, "association.account"),
        "Partition": _get(job, "partition"),
        "QOS": _get(job, "qos"),
        "JobName": _get(job, "name"),
        "Comment": _get(job, "comment.job"),
        "AdminComment": _get(job, "comment.administrator"),
        "ExitCode": _exit_code(job),
        "Submit": _get(job, "time.submission"),
        "Timelimit": _number(job, "time.limit"),
        "NodeList": _get(job, "nodes"),
        "ReqCPUS": _number(job, "required.CPUs"),
        "ReqMem": _memory_request(job),
        "ReqTRES": _tres(job, "tres.requested"),
        "AllocTRES": _tres(job, "tres.allocated"),
        "Restarts": _number(job, "restart_cnt"),
    }


def _step_row(step: Any, job_row: dict[str, object]) -> dict[str, object]:
    step_id = (
        _get(step, "step.id.step_id") if isinstance(_get(step, "step.id"), dict) else _get(step, "step.id")
    )
    name = str(step_id).rpartition(".")[2]
    if not _STEP_NUMBER.fullmatch(name) and name not in LASTING_STEPS:
        name = str(_get(step, "step.name"))
        name = name if name in LASTING_STEPS else "+"  # A launched step, whose number is unknown.
    # Slurm's names mislead: "requested" is TRESUsageIn, and "consumed" is TRESUsageOut.
    used, heaviest = _counts(step, "tres.requested.total"), _counts(step, "tres.requested.max")
    written = _counts(step, "tres.consumed.total")
    usage_in = {
        "mem": used.get("mem"),
        **{name: used.get(name) for name in ("fs/disk", "gres/gpumem", "gres/gpuutil")},
        "cpu": used["cpu"] / 1000 if "cpu" in used else None,
    }
    return _shared_columns(step, "state") | {
        "JobID": f"{job_row['JobID']}.{name}",
        "Cluster": job_row["Cluster"],
        "NNodes": _number(step, "nodes.count"),
        "AllocTRES": _tres(step, "tres.allocated"),
        "NTasks": _number(step, "tasks.count"),
        "MaxRSS": heaviest.get("mem"),
        "TRESUsageInTot": ",".join(f"{key}={value}" for key, value in usage_in.items() if value is not None),
        "TRESUsageOutTot": f"fs/disk={written['fs/disk']}" if "fs/disk" in written else None,
    }


def _shared_columns(record: Any, state_path: str) -> dict[str, object]:
    state = _get(record, state_path)
    if isinstance(state, list):
        state = next((flag for flag in _FLAGS_THAT_WIN if flag in state), state[0] if state else None)
    cpu_microseconds = {
        part: min(_number(record, f"time.{part}.seconds") or 0, 10**11) * 10**6
        + min(_number(record, f"time.{part}.microseconds") or 0, 10**15)
        for part in ("total", "user", "system")
    }
    used = cpu_microseconds["user"] + cpu_microseconds["system"] or cpu_microseconds["total"]
    return {
        "State": state,
        "Start": _number(record, "time.start"),
        "End": _number(record, "time.end"),
        "Elapsed": _number(record, "time.elapsed"),
        "TotalCPU": f"{used / 10**6:.3f}",
    }


def _job_id(job: dict[str, Any]) -> str:
    if array := _number(job, "array.job_id"):
        task, tasks = _number(job, "array.task_id"), _get(job, "array.task")
        if task is not None:
            return f"{array}_{task}"
        if isinstance(tasks, str) and re.fullmatch(r"0x[0-9A-Fa-f]{1,1000001}", tasks):
            tasks = _ranges_in_mask(int(tasks, 16))
        if isinstance(tasks, str) and re.fullmatch(r"[0-9,:%-]+", tasks):
            shown = tasks if len(tasks) <= _MAX_TASKS_LENGTH else tasks[: _MAX_TASKS_LENGTH - 3] + "..."
            return f"{array}_[{shown}]"
    if leader := _number(job, "het.job_id"):
        return f"{leader}+{_number(job, 'het.job_offset') or 0}"
    return str(_number(job, "job_id"))


def _ranges_in_mask(mask: int) -> str:
    """Older releases give an array's waiting tasks as a bit for each."""
    spans = (ones.span() for ones in islice(re.finditer("1+", f"{mask:b}"[::-1]), _MAX_TASKS_LENGTH))
    return ",".join(f"{first}-{end - 1}" if end > first + 1 else str(first) for first, end in spans)


def _exit_code(job: dict[str, Any]) -> str | None:
    signal = _number(job, "exit_code.signal.id") or _number(job, "exit_code.signal.signal_id")
    if signal and signal < 256:
        return f"0:{signal}"
    code = _number(job, "exit_code.return_code")
    # 22.05 gives every job, however it ended, a plain 0.
    is_blind = _get(job, "exit_code.status") == "SUCCESS" and _get(job, "state.current") != "COMPLETED"
    return None if code is None or is_blind else f"{code}:0"


def _memory_request(job: dict[str, Any]) -> str | None:
    if per_cpu := _number(job, "required.memory_per_cpu"):
        return f"{per_cpu}Mc"
    if per_node := _number(job, "required.memory_per_node"):
        return f"{per_node}Mn"
    # Before 23.02 there is one number, whose top bit, often printed as its sign, means per CPU.
    memory = _whole(_get(job, "required.memory"))
    if not memory:
        return None
    return f"{memory % _PER_CPU_FLAG}M{'n' if 0 < memory < _PER_CPU_FLAG else 'c'}"


def _counts(record: Any, path: str) -> dict[str, int]:
    return {
        "/".join(str(part) for part in (item.get("type"), item.get("name")) if part): count
        for item in _items(record, path)
        if (count := _whole(_get(item, "count"))) is not None and 0 <= count < _PER_CPU_FLAG
    }


def _tres(record: Any, path: str) -> str:
    return ",".join(f"{name}={count}" for name, count in _counts(record, path).items())
