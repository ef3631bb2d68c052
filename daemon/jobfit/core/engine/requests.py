"""What a run's user asked for, as far as accounting shows it."""

from jobfit.core.policy.traits import text_traits
from jobfit.core.records.request import Memory, MemoryKind, Request
from jobfit.core.records.run import Run
from jobfit.core.tag import Tag, without_tag
from jobfit.settings.policy import PatternSettings


def request_of(run: Run, tag: Tag | None, patterns: PatternSettings | None = None) -> Request:
    """The tag outranks accounting, which knows only what the job held. Traits need `patterns`."""
    nodes, cpus = run.nodes or 1, run.cpus or 1
    memory = tag.original if tag else None
    if memory is None and run.requested_memory_bytes and "requested_memory_bytes" not in run.doubted:
        kind = run.memory_kind or MemoryKind.PER_NODE
        units = cpus if kind is MemoryKind.PER_CPU else nodes
        memory = Memory(kind, -(-run.requested_memory_bytes // units))  # Rounded up.
    name = run.name or ""
    comment = run.comment and without_tag(run.comment)
    traits = text_traits(name, comment, None, patterns) if patterns else frozenset()
    return Request(
        user=run.user or "",
        account=run.account,
        partition=run.partition,
        qos=run.qos,
        name=name,
        comment=comment,
        nodes=nodes,
        cpus=cpus,
        tasks=run.tasks or 1,
        gpus=run.gpus or 0,
        memory=memory,
        disk_bytes=run.requested_disk_bytes,
        time_limit_seconds=run.time_limit_seconds or None,
        traits=traits,
    )
