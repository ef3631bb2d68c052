"""From a FitRequest to a request, with the defaults that apply after the hook; and back from a decision."""

import re
from contextlib import suppress

from jobfit.core.policy.opt_out import (
    OPT_OUT_WORDS,
    strongest_word,
    word_in_comment,
    word_in_script,
    word_in_variable,
)
from jobfit.core.records.decision import Decision
from jobfit.core.records.request import Memory, MemoryKind, Request, Trait
from jobfit.core.records.site import Partition, Site
from jobfit.core.scripts import MAX_MODULES, arguments_digest, script_digest, script_modules, text_traits
from jobfit.formats.values import count_gres_gpus, parse_array
from jobfit.settings.policy import PatternSettings
from jobfit.units import MIB, MINUTE
from jobfit.v1.fit_pb2 import Decision as DecisionMessage
from jobfit.v1.fit_pb2 import FitRequest
from jobfit.v1.fit_pb2 import Reason as ReasonMessage

SCRIPT_LIMIT_BYTES = 16 * 1024
UNLIMITED_MINUTES = 0xFFFFFFFF
UNLIMITED_NODES = 0xFFFFFFFF
_TEXT_LIMIT_BYTES = 512
_ONE_GPU = re.compile(rb"gres[:/]gpu(?:[:=]1)?")
_GPU_TYPE = re.compile(r"\bgpu:(?![0-9]+(?:,|$))([^:=,]+)")
_STEP_ASKS_FOR_GPUS = re.compile(r"^(?!#).*(?:--gres|--gpu|--tres|-per-gpu|\s-G|SLURM_\w*GPU)", re.MULTILINE)


_TRAIT_OF_FLAG = {
    "interactive": Trait.INTERACTIVE,
    "exclusive": Trait.EXCLUSIVE,
    "in_reservation": Trait.RESERVATION,
    "has_deadline": Trait.DEADLINE,
    "from_scrontab": Trait.SCRONTAB,
    "heterogeneous": Trait.HETEROGENEOUS,
    "memory_per_tres": Trait.MEMORY_PER_GPU,
    "time_min_minutes": Trait.OWN_TIME_MIN,
}


def user_word(message: FitRequest) -> str:
    """What the user said to jobfit in the comment, the script or $JOBFIT."""
    script = message.script
    if message.script_size_bytes > len(script):  # Half a sentence could read as a command.
        script = message.script_mentions or script.rpartition(b"\n")[0]
    return strongest_word(
        (
            word_in_comment(message.comment.decode(errors="replace")),
            word_in_script(script.decode(errors="replace")),
            word_in_variable(to_text(message.user_choice)),
        )
    )


def script_mentions(script: bytes) -> bytes:
    """FitRequest.script_mentions, as the plugin makes it."""
    if len(script) <= SCRIPT_LIMIT_BYTES:
        return b""
    lines = b"\n".join(line for line in script.splitlines() if b"jobfit" in line.lower())
    if len(lines) > SCRIPT_LIMIT_BYTES:
        return f"#JOBFIT {word_in_script(lines.decode(errors='replace'))}".encode()
    return lines


def to_request(
    message: FitRequest, site: Site, patterns: PatternSettings, word: str | None = None
) -> Request:
    """`word` saves a second scan of the script, for a caller that has `user_word` already."""
    name = to_text(message.name)
    comment = to_text(message.comment) or None
    script = message.script[:SCRIPT_LIMIT_BYTES].decode(errors="replace")
    partition = to_text(message.partition) or site.default_partition
    defaults = [site.partitions.get(name, Partition()) for name in (partition or "").split(",")]

    nodes = message.nodes or 1
    tasks = message.tasks or nodes * (message.tasks_per_node or 1)
    if message.node_count_is_range:
        max_nodes = message.max_nodes or UNLIMITED_NODES
    else:
        max_nodes = message.nodes or tasks
    gpus = (
        _gpus(message.tres_per_job)
        or _gpus(message.tres_per_node) * nodes
        or _gpus(message.tres_per_task) * tasks
    )

    traits = {trait for flag, trait in _TRAIT_OF_FLAG.items() if getattr(message, flag)}
    traits |= text_traits(name, comment, script, patterns)
    if (user_word(message) if word is None else word) in OPT_OUT_WORDS:
        traits.add(Trait.OPTED_OUT)

    if message.HasField("memory_per_cpu_mib"):
        memory = _memory(MemoryKind.PER_CPU, message.memory_per_cpu_mib)
    elif message.HasField("memory_per_node_mib"):
        memory = _memory(MemoryKind.PER_NODE, message.memory_per_node_mib)
    elif message.memory_per_tres or (gpus and any(each.defaults_to_memory_per_gpu for each in defaults)):
        memory = None
        traits.add(Trait.MEMORY_PER_GPU)
    else:
        # With several partitions, the default is known only if they agree.
        choices = {each.default_memory for each in defaults}
        memory = choices.pop() if len(choices) == 1 else None

    array_tasks = array_throttle = None
    if message.array:
        with suppress(ValueError):  # Slurm refuses such a job itself.
            array_tasks, array_throttle = parse_array(message.array.decode())

    gpu_type = None
    if gpus:
        traits |= _gpu_traits(message, script)
        named = _GPU_TYPE.search(
            to_text(b",".join((message.tres_per_job, message.tres_per_node, message.tres_per_task)))
        )
        gpu_type = named[1] if named else None

    return Request(
        user=to_text(message.user),
        account=to_text(message.account) or None,
        partition=partition,
        qos=to_text(message.qos) or None,
        name=name,
        comment=comment,
        nodes=nodes,
        max_nodes=max_nodes if max_nodes > nodes else None,
        cpus=max(message.cpus, tasks * (message.cpus_per_task or 1)),
        tasks=tasks,
        gpus=gpus,
        gpu_type=gpu_type,
        memory=memory,
        time_limit_seconds=_time_limit_seconds(message, defaults),
        array_tasks=array_tasks,
        array_throttle=array_throttle,
        script_digest=script_digest(script) if script else None,
        arguments_digest=to_arguments_digest(message.arguments),
        modules=_modules(message.modules),
        script_modules=script_modules(script),
        traits=frozenset(traits),
    )


def _gpu_traits(message: FitRequest, script: str) -> set[Trait]:
    """What could stand in for its GPU. A dry run is answered as for today's plugin."""
    is_plain = (
        _ONE_GPU.fullmatch(message.tres_per_job + message.tres_per_node)
        and b"gres" not in message.tres_per_task
    )
    if not (is_plain and (message.takes_gres or message.dry_run)) or message.names_hardware:
        return set()
    takes_shards = message.takes_shards or (message.dry_run and message.tres_per_node)
    is_whole_script = message.script_size_bytes <= len(message.script)
    if takes_shards and is_whole_script and not _STEP_ASKS_FOR_GPUS.search(script):
        return {Trait.ANY_GPU, Trait.ANY_SHARD}
    return {Trait.ANY_GPU}


def placement_traits(message: FitRequest) -> set[Trait]:
    """What its user has settled about where it runs. Any generic resource counts, as it names a device."""
    traits = {Trait.OWN_PARTITION} if message.partition else set()
    # From 23.11, --cpus-per-task shows there too.
    per_task = any(item and not item.startswith(b"cpu") for item in message.tres_per_task.split(b","))
    if message.names_hardware or message.tres_per_node or message.tres_per_job or per_task:
        traits.add(Trait.OWN_PLACEMENT)
    return traits


def to_text(value: bytes) -> str:
    return value[:_TEXT_LIMIT_BYTES].decode(errors="replace").replace("\0", "")


def to_arguments_digest(arguments: bytes) -> str | None:
    return arguments_digest(arguments.decode(errors="replace"))


def _modules(loaded: bytes) -> tuple[str, ...]:
    if not loaded:
        return ()
    return tuple(sorted({to_text(module) for module in loaded.split(b":")[:MAX_MODULES] if module}))


def _gpus(tres: bytes) -> int:
    return count_gres_gpus(to_text(tres)) if tres else 0


def _memory(kind: MemoryKind, mib: int) -> Memory | None:
    return Memory(kind, mib * MIB) if mib else None


def _time_limit_seconds(message: FitRequest, defaults: list[Partition]) -> int | None:
    minutes = message.time_limit_minutes
    if minutes:
        return None if minutes == UNLIMITED_MINUTES else minutes * MINUTE
    # Not MaxTime: Slurm applies that only as the job starts, and a soft limit would displace it.
    choices = {each.default_time_seconds for each in defaults}
    return choices.pop() if len(choices) == 1 else None


def to_message(decision: Decision) -> DecisionMessage:
    reasons = (*decision.reasons, *decision.warnings, *decision.advice, *decision.exemptions, *decision.holds)
    return DecisionMessage(
        mode=decision.mode,
        family=decision.family,
        requested_memory_bytes=decision.request.memory_bytes,
        memory_bytes=decision.memory_bytes,
        enforceable=decision.enforceable,
        applied=decision.resize is not None,
        is_booking=decision.is_booking,
        estimate_seconds=decision.estimate_seconds,
        risk=decision.risk,
        profile_confidence=decision.profile_confidence,
        energy_joules=decision.energy_joules,
        gpu_utilization=decision.gpu_utilization,
        gpu_memory_bytes=decision.gpu_memory_bytes,
        steered_to=str(decision.placement) if decision.placement else None,
        reasons=[ReasonMessage(rule=reason.rule, text=reason.text) for reason in reasons],
    )
