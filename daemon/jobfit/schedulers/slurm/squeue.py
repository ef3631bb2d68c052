"""Reading the queue with one call of squeue. pyslurm_client.py shares what its words mean."""

from collections.abc import Iterable, Sequence
from functools import lru_cache

from jobfit.core.policy.opt_out import OPT_OUT_WORDS, word_in_comment
from jobfit.core.records.queue import QueuedJob
from jobfit.core.records.request import Memory, MemoryKind, Trait
from jobfit.core.records.run import State
from jobfit.core.tag import Tag, find_tag
from jobfit.formats.values import (
    parse_count,
    parse_duration_seconds,
    parse_size_bytes,
    parse_tres,
)
from jobfit.schedulers.interface import SchedulerError
from jobfit.schedulers.slurm.commands import new_separator, read_bytes, run_command, split_records
from jobfit.schedulers.slurm.configuration import release_of
from jobfit.schedulers.slurm.settings import SlurmSettings
from jobfit.schedulers.spans import show_spans, spans_of
from jobfit.units import MINUTE

_FIELDS = (
    "JobID",
    "ArrayJobID",
    "UserName",
    "State",
    "PriorityLong",
    "MinMemory",
    "tres-alloc",
    "MinTime",
    "TimeLimit",
    "Account",
    "QOS",
    "Partition",
    "Deadline",
    "Reservation",
    "comment",
)
# Before this release, an exclusive job shows as OverSubscribe=NO. From it on, most jobs do.
_EXCLUSIVE_FIELD_RELEASE = (26, 5)
_WAITING = ("EXPEDITING", "REQUEUED", "REQUEUE_FED", "REQUEUE_HOLD", "RESV_DEL_HOLD", "SPECIAL_EXIT")
_STATES = {state.name: state for state in State if state is not State.RESIZING} | dict.fromkeys(
    _WAITING, State.PENDING
)


def read_queue(settings: SlurmSettings, job_ids: Sequence[str] = ()) -> list[QueuedJob]:
    """Every job, or else those named."""
    between, after = new_separator(), new_separator()
    is_split = release_of(run_command(["squeue", "--version"], settings)) >= _EXCLUSIVE_FIELD_RELEASE
    names = (*_FIELDS, "Exclusive" if is_split else "OverSubscribe")
    columns = [f"{field}:{between}" for field in ("ArrayTaskID", *names)]
    printed = read_bytes(
        [
            *("squeue", "--noheader", "--all", "--local", "--states=all", "--noconvert", "--sort=i"),
            # Without this, a task with a record of its own, such as a requeued one, is shown as part of
            # its array's remainder and under the remainder's memory and tag.
            "--array",
            *([f"--jobs={','.join(job_ids)}"] if job_ids else []),
            f"--Format={','.join(columns)},{settings.tag_field}:{after}",
        ],
        settings,
    )
    tasks_by_record: dict[str, list[str]] = {}
    try:
        # Bytes that are not UTF-8 must come back unchanged when the field is written again.
        for line in split_records(printed, f"{after}\n", "surrogateescape"):
            task_id, _, record = line.partition(between)
            tasks_by_record.setdefault(record, []).append(task_id)
        return [_job(names, record.split(between), task_ids) for record, task_ids in tasks_by_record.items()]
    except ValueError as error:
        raise SchedulerError(f"cannot read what squeue printed: {error}") from None


def _job(names: tuple[str, ...], values: list[str], task_ids: list[str]) -> QueuedJob:
    fields = {
        name: "" if value == "(null)" else value
        for name, value in zip((*names, "tag_field"), values, strict=True)
    }
    in_array = task_ids != ["N/A"]
    tag = find_tag(fields["tag_field"])
    memory, cpus, nodes = _sizes(fields["MinMemory"], fields["tres-alloc"], presumed_kind(tag))
    return QueuedJob(
        job_id=array_address(fields["ArrayJobID"], map(int, task_ids)) if in_array else fields["JobID"],
        array_job_id=fields["ArrayJobID"] if in_array else None,
        tasks=len(task_ids),
        user=fields["UserName"],
        state=state_of(fields["State"]),
        priority=int(fields["PriorityLong"]),
        memory=memory,
        time_min_minutes=_minutes(fields["MinTime"]) or 0,
        tag_field=fields["tag_field"],
        tag=tag,
        account=fields["Account"] or None,
        qos=fields["QOS"] or None,
        partition=fields["Partition"] or None,
        time_limit_minutes=_minutes(fields["TimeLimit"]),
        cpus=cpus,
        nodes=nodes,
        traits=traits_of(
            deadline=fields["Deadline"].isdecimal(),
            reservation=bool(fields["Reservation"]),
            exclusive=fields.get("OverSubscribe") == "NO" or fields.get("Exclusive") in ("NODE", "TOPO"),
            comment=fields["comment"],
        ),
    )


@lru_cache(maxsize=4096)
def _minutes(duration: str) -> int | None:
    seconds = parse_duration_seconds(duration)
    return None if seconds is None else int(seconds // MINUTE)


@lru_cache(maxsize=4096)
def _sizes(min_memory: str, tres: str, presumed: MemoryKind) -> tuple[Memory | None, int | None, int | None]:
    """Its memory, CPUs and nodes. squeue does not print the memory's kind, but the total gives it away."""
    unit_bytes, counts = parse_size_bytes(min_memory) or 0, parse_tres(tres)
    total_bytes = parse_size_bytes(counts.get("mem", "0"))
    cpus, nodes = parse_count(counts.get("cpu", "")), parse_count(counts.get("node", ""))
    kinds = [
        kind
        for kind, units in ((MemoryKind.PER_CPU, cpus), (MemoryKind.PER_NODE, nodes))
        if total_bytes == unit_bytes * (units or 0)
    ]
    return memory_of(kinds[0] if len(kinds) == 1 else presumed, unit_bytes), cpus, nodes


def state_of(word: str) -> State:
    """A job that is completing, or in a state that we do not know, counts as running: it is left alone."""
    return _STATES.get(word, State.RUNNING)


def array_address(array_job_id: str, task_ids: Iterable[int]) -> str:
    """Never the bare id, which stands for every task of the array, the running ones too."""
    return f"{array_job_id}_{show_spans(spans_of(task_ids))}"


@lru_cache(maxsize=4096)
def traits_of(*, deadline: bool, reservation: bool, exclusive: bool, comment: str) -> frozenset[Trait]:
    present = {
        Trait.DEADLINE: deadline,
        Trait.RESERVATION: reservation,
        Trait.EXCLUSIVE: exclusive,
        Trait.OPTED_OUT: word_in_comment(comment) in OPT_OUT_WORDS,
    }
    return frozenset(trait for trait, holds in present.items() if holds)


def presumed_kind(tag: Tag | None) -> MemoryKind:
    """For a job with one CPU on each node, whose memory is the same under either kind."""
    return tag.original.kind if tag and tag.original else MemoryKind.PER_NODE


def memory_of(kind: MemoryKind, unit_bytes: int) -> Memory | None:
    """A size of 0 asks for all of each node."""
    return Memory(kind, unit_bytes) if unit_bytes else None
