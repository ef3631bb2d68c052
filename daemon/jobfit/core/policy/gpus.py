"""A job with GPUs is advised to take fewer, none or a smaller type, and steered there by a site's rule."""

import math
from collections.abc import Iterator
from dataclasses import replace

from jobfit.core.gpu import GpuPrediction
from jobfit.core.policy.advice import HEADROOM, enough_for
from jobfit.core.policy.steering import has_room, tied_down, why_not_enforced
from jobfit.core.records.decision import Decision, Placement, Reason
from jobfit.core.records.request import Request, Trait
from jobfit.core.records.site import Site
from jobfit.settings.gpus import GpuSettings, GpuType
from jobfit.units import GIB, show_bytes

_UNUSED_GPU = 0.02
_UNUSED_BYTES = GIB  # A program that only opens a GPU takes some hundreds of MiB.
MIN_SUCCESSES = 10


def decide_gpus(
    decision: Decision, predicted: GpuPrediction, site: Site, settings: GpuSettings, *, is_new: bool
) -> Placement | None:
    """Adds its forecast and advice to the decision. A job is steered only at submit."""
    request = decision.request
    if predicted.busy_gpus:
        decision.gpu_utilization = predicted.busy_gpus.typical / request.gpus
    if predicted.memory_bytes:
        decision.gpu_memory_bytes = round(predicted.memory_bytes.typical)
    placement, reason = _steer(decision, predicted, site, settings) if is_new else (None, None)
    decision.reasons += _forecast(request, predicted) + ((reason,) if reason else ())
    if not placement:
        decision.advice += _advice(request, predicted, settings)
    return placement


def _forecast(request: Request, predicted: GpuPrediction) -> tuple[Reason, ...]:
    parts = []
    if use := predicted.busy_gpus:
        parts.append(
            f"keep {'its GPU' if request.gpus == 1 else 'its GPUs'} {use.typical / request.gpus:.0%} busy"
        )
    if memory := predicted.memory_bytes:
        typical, bound = (show_bytes(round(each)) for each in memory)
        parts.append(f"need {typical} of GPU memory, and hardly more than {bound}")
    return (Reason("gpu_history", f"it is likely to {' and '.join(parts)}"),) if parts else ()


def _advice(request: Request, predicted: GpuPrediction, settings: GpuSettings) -> tuple[Reason, ...]:
    """Fewer GPUs only where half as many would do, and another type only where one GPU would."""
    if not predicted.busy_gpus:
        return ()
    busy, memory = predicted.busy_gpus.bound, predicted.memory_bytes
    if busy < _UNUSED_GPU and not (memory and memory.typical > _UNUSED_BYTES * request.gpus):
        return (Reason("idle_gpus", "similar jobs did not use their GPUs, so it may need none"),)
    advice, enough, own = [], enough_for(busy), _own_type(request, settings)
    if memory and own:
        enough = max(enough, math.ceil(memory.bound / GIB / own.memory_gib))
    if enough <= request.gpus / 2:
        text = f"similar jobs used {busy:.1f} of their {request.gpus} GPUs, so {enough} may do"
        if memory and not own:
            text += f", if that holds {show_bytes(round(memory.bound))}"
        advice.append(Reason("idle_gpus", text))
    if enough == 1 and (name := next(_smaller_types(request, predicted, settings), None)):
        advice.append(Reason("smaller_gpu", "--gres={}:{} should do".format(*settings.gres(name))))
    return tuple(advice)


def _own_type(request: Request, settings: GpuSettings) -> GpuType | None:
    """The one that it names. With no name, it may get the largest."""
    if request.gpu_type:
        return settings.types.get(request.gpu_type)
    return max(settings.types.values(), key=_size, default=None)


def _size(kind: GpuType) -> tuple[float, float]:
    return kind.memory_gib, kind.speed


def _smaller_types(request: Request, predicted: GpuPrediction, settings: GpuSettings) -> Iterator[str]:
    """Those that would hold it, smallest first."""
    use, memory, own = predicted.busy_gpus, predicted.memory_bytes, _own_type(request, settings)
    if not (use and memory and own) or predicted.has_just_failed:
        return
    needed_speed = min(1.0, use.bound * HEADROOM) * (own.speed if request.gpu_type else 1)
    for name, kind in sorted(settings.types.items(), key=lambda item: _size(item[1])):
        holds = kind.memory_gib * GIB >= memory.bound and kind.speed >= needed_speed
        if holds and (_size(kind) < _size(own) or (len(settings.types) == 1 and not request.gpu_type)):
            yield name


def _steer(
    decision: Decision, predicted: GpuPrediction, site: Site, settings: GpuSettings
) -> tuple[Placement | None, Reason | None]:
    """To the smallest type that has a rule and no obstacle. Nothing at all where none would hold it."""
    first_refusal = None
    for name in _smaller_types(decision.request, predicted, settings):
        if not settings.types[name].steer:
            continue
        placement = Placement(gres="{}:{}".format(*settings.gres(name)))
        if obstacle := next(_obstacles(decision, predicted, name, site, settings), None):
            first_refusal = first_refusal or Reason(
                "not_steered", f"it is not steered to {placement}: {obstacle}"
            )
        elif why := why_not_enforced(decision):
            return None, Reason("would_steer", f"it would be steered to {placement}, but {why}")
        else:
            return placement, Reason("steered", f"the site steers jobs that fit there to {placement}")
    return None, first_refusal


def _obstacles(
    decision: Decision, predicted: GpuPrediction, name: str, site: Site, settings: GpuSettings
) -> Iterator[str]:
    request, kind = decision.request, settings.types[name]
    if request.gpu_type:
        yield "its user named a type"
    if request.gpus > 1 or request.may_spread:
        yield "it may get several GPUs"
    if Trait.ANY_GPU not in request.traits:
        yield "it is no batch job that asks only for a GPU, or the submit plugin is too old"
    if Trait.NOTEBOOK in request.traits:
        yield "a person works in it"
    # Its one GPU makes it count as having chosen its hardware.
    yield from tied_down(request.traits - {Trait.OWN_PLACEMENT}, site)
    # A mistake would fail every task of an array.
    if predicted.successes < (needed := max(MIN_SUCCESSES, request.array_tasks or 0)):
        yield f"only {predicted.successes} runs of this script and request have succeeded, not {needed}"
    busy = min(1.0, predicted.busy_gpus.bound) if predicted.busy_gpus else 1
    slowest_seconds = predicted.longest_seconds * (1 - busy + busy / kind.speed)
    if slowest_seconds * HEADROOM > (request.time_limit_seconds or 0):
        yield "it could run out of time there"
    if request.memory is None or Trait.EXCLUSIVE in request.traits:
        yield "its memory goes by its node or its GPU"
        return
    if kind.shards and Trait.ANY_SHARD not in request.traits:
        yield "its options or steps ask for a whole GPU"
    gres, count = settings.gres(name)
    for partition_name in (request.partition or site.default_partition or "").split(","):
        partition, destination = site.partitions.get(partition_name), site.destinations.get(partition_name)
        if not (partition and destination):
            yield f"the partition {partition_name} is not known"
            return
        if partition.exclusive or (kind.shards and (partition.qos or partition.defaults_to_cpus_per_gpu)):
            yield "its partition allots or limits by nodes or whole GPUs"
        nodes = tuple(each for each in destination.nodes if dict(each.gres).get(gres, 0) >= count)
        job_bytes = max(request.memory_bytes or 0, decision.memory_bytes or 0)
        if not has_room(request, job_bytes, replace(destination, nodes=nodes), None):
            yield "no working node of its partition has one, and is large enough"


def unreal_gpu_types(settings: GpuSettings, site: Site) -> list[str]:
    known = {name for each in site.destinations.values() for kind in each.nodes for name, _ in kind.gres}
    return [
        f"gpus.types.{name}: no node has the GRES {gres}"
        for name in settings.steered
        if (gres := settings.gres(name)[0]) not in known
    ]
