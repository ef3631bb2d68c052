"""How many of its CPUs and GPUs a finished run kept busy."""

from jobfit.core.records.run import Run, State
from jobfit.units import MINUTE

# A shorter run is mostly start-up.
_SHORTEST_SECONDS = 2 * MINUTE


def busy_cpus(run: Run) -> float | None:
    """On average. Not for several nodes: accounting misses ranks that were not started by srun."""
    cpu_seconds = run.trusted_cpu_seconds
    seconds = _telling_seconds(run)
    return cpu_seconds / seconds if cpu_seconds and seconds and (run.nodes or 1) <= 1 else None


def busy_gpus(run: Run) -> float | None:
    if run.gpu_utilization is None or "gpu_utilization" in run.doubted:
        return None
    return run.gpu_utilization * run.gpus if run.gpus and _telling_seconds(run) else None


def _telling_seconds(run: Run) -> int | None:
    """Its runtime, unless it was cut short or too brief to show its use."""
    seconds = run.trusted_elapsed_seconds
    is_whole = run.state in (State.COMPLETED, State.TIMEOUT, None)
    return seconds if is_whole and seconds and seconds >= _SHORTEST_SECONDS else None
