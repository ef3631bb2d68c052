"""Which earlier jobs are similar to this one."""

import math
import re
import zlib
from functools import lru_cache
from typing import NamedTuple

from jobfit.core.records.request import Memory, MemoryKind, Request
from jobfit.core.records.run import Run
from jobfit.units import MIB, MINUTE

# Keys are kept for long, so a user cannot make them large.
_MAX_NAME_LENGTH = 160
_CONTEXT_CODES = 4096
_UUID = r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
_RUN_NAME = re.compile(rf"(?:.*_)?{_UUID}")
_SNAKEMAKE_RULE = re.compile(r"\b(?:rule|group)_(\S+?)(?:_wildcards_|\s|$)")
# What follows the name of a Nextflow process or a Snakemake rule is its task's sample or number.
_WORKFLOW_STEP = re.compile(r"nf-[^(]*?(?=[_ ]?\(|$)|smk-[^\W\d]\w*(?=-|$)|snakejob\.\w+(?=\.)", re.DOTALL)
_NUMBERED_PROGRAM = re.compile(r"executable-\d+")  # SWF has only a number for a name.
_SERIAL = re.compile(rf"{_UUID}|(?<![0-9a-z])(?=[a-f]*[0-9])[0-9a-f]{{8,}}(?![0-9a-z])|[0-9]+")


class GroupKeys(NamedTuple):
    """Keys of ever wider groups of one user's jobs."""

    family: str  # Name, request and script. The same as `shape` where there is no script.
    shape: str  # Name and request: all that imported history can match.
    name: str
    user: str
    request: str  # The same request under any name.


def group_keys(request: Request) -> GroupKeys:
    user = request.user
    name = f"{user}/{name_family(request.name, request.comment)}"
    memory = request.memory
    memory_mib = limit_bytes(memory, request.cpus) // MIB if memory else 0
    minutes = (request.time_limit_seconds or 0) // MINUTE
    size = f"|{request.cpus}c,{request.gpus}g,{memory_mib}M,{minutes}m"
    shape = name + size
    family = f"{shape}|{request.script_digest}" if request.script_digest else shape
    return GroupKeys(family, shape, name, user, user + size)


def limit_bytes(memory: Memory, cpus: int) -> int:
    """The amount that is sized: one node's for a request per node, all CPUs' for one per CPU."""
    return memory.unit_bytes if memory.kind is MemoryKind.PER_NODE else memory.unit_bytes * cpus


def need_bytes(run: Run, kind: MemoryKind | None) -> int | None:
    """The least limit, as `limit_bytes` counts it, under which the run's heaviest node fits."""
    if run.peak_node_memory_bytes and "peak_node_memory_bytes" not in run.doubted:
        return run.peak_node_memory_bytes * ((run.nodes or 1) if kind is MemoryKind.PER_CPU else 1)
    return run.trusted_peak_memory_bytes or None


@lru_cache(maxsize=4096)
def context_codes(account: str | None, partition: str | None, modules: tuple[str, ...]) -> tuple[float, ...]:
    """Numbers by which trees can tell these apart."""
    texts = (account, partition, " ".join(modules))
    return tuple(
        zlib.crc32(text.encode(errors="replace")) % _CONTEXT_CODES if text else math.nan for text in texts
    )


def name_family(name: str, comment: str | None = None) -> str:
    """A job's name without what varies from one sibling to the next."""
    if comment and _RUN_NAME.fullmatch(name) and (rule := _SNAKEMAKE_RULE.search(comment)):
        return f"rule_{rule[1][:_MAX_NAME_LENGTH]}"
    return _without_serials(name[:_MAX_NAME_LENGTH])


@lru_cache(maxsize=4096)
def _without_serials(name: str) -> str:
    # Digits in a step's name tell steps apart: BOWTIE2, METABAT2.
    if step := _WORKFLOW_STEP.match(name):
        return step[0]
    if _NUMBERED_PROGRAM.fullmatch(name):
        return name
    return _SERIAL.sub("#", name)
