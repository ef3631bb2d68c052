"""Advice on CPUs and GPUs that a job's like leave idle. Neither is ever cut."""

import math
from collections.abc import Sequence

from jobfit.core.records.decision import Reason
from jobfit.core.records.request import MemoryKind, Request

_FEWEST_RUNS = 3
# Accounting gives a run's mean, and its busiest stretch needs more.
_HEADROOM = 1.25
_ONE_THREAD = 1.02  # One busy thread may be measured at a little over one CPU.
_UNUSED_GPU = 0.02


def enough_for(busy: float) -> int:
    """The first needs no headroom: a program with one thread cannot use a second."""
    return max(1, math.ceil(1 + (busy - _ONE_THREAD) * _HEADROOM))


def idle_advice(
    request: Request, cpus_busy: Sequence[float], gpus_busy: Sequence[float]
) -> tuple[Reason, ...]:
    """From how many of each its like kept busy in their latest runs. Only where half as many would do."""
    advice = []
    if len(cpus_busy) >= _FEWEST_RUNS and request.nodes == 1:
        busy = max(cpus_busy)
        if (enough := enough_for(busy)) <= request.cpus / 2:
            text = f"its like kept at most {busy:.1f} of {request.cpus} CPUs busy, so {enough} may do"
            if request.memory and request.memory.kind is MemoryKind.PER_CPU:
                text += ", with the same memory in all"
            advice.append(Reason("idle_cpus", text))
    if len(gpus_busy) >= _FEWEST_RUNS and request.gpus:
        busy = max(gpus_busy)
        if busy < _UNUSED_GPU:
            advice.append(Reason("idle_gpus", "its like did not use their GPUs, so it may need none"))
        elif (enough := enough_for(busy)) <= request.gpus / 2:
            text = f"its like kept at most {busy:.1f} of {request.gpus} GPUs busy, so {enough} may do"
            advice.append(Reason("idle_gpus", text))
    return tuple(advice)
