"""Advice on CPUs and GPUs that a job's like leave idle. Neither is ever cut."""

import math
from collections.abc import Sequence

from jobfit.records.decision import Reason
from jobfit.records.request import MemoryKind, Request
from jobfit.records.run import Run, State
from jobfit.units import MINUTE

# A shorter run is mostly start-up.
_SHORTEST_SECONDS = 2 * MINUTE
_FEWEST_RUNS = 3
# Accounting gives a run's mean, and its busiest stretch needs more.
_HEADROOM = 1.25
_UNUSED_GPU = 0.02


def _shows_use(run: Run) -> bool:
    is_whole = run.state in (State.COMPLETED, State.TIMEOUT, None) and "elapsed_seconds" not in run.doubted
    return is_whole and (run.elapsed_seconds or 0) >= _SHORTEST_SECONDS


def busy_cpus(run: Run) -> float | None:
    """On average. Not for several nodes: accounting misses ranks that were not started by srun."""
    if not run.cpu_seconds or (run.nodes or 1) > 1 or "cpu_seconds" in run.doubted or not _shows_use(run):
        return None
    return run.cpu_seconds / (run.elapsed_seconds or 1)


def busy_gpus(run: Run) -> float | None:
    if run.gpu_utilization is None or not run.gpus or "gpu_utilization" in run.doubted or not _shows_use(run):
        return None
    return run.gpu_utilization * run.gpus


def enough_for(busy: float) -> int:
    """The first needs no headroom: a program with one thread cannot use a second."""
    return max(1, math.ceil(1 + (busy - 1.02) * _HEADROOM))


def idle_advice(
    request: Request, cpus_busy: Sequence[float], gpus_busy: Sequence[float]
) -> tuple[Reason, ...]:
    """From how many of each its like kept busy in their latest runs."""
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
