"""The built-in profiles: what a finished run was like, where a site has adopted none of its own."""

from jobfit.core.records.run import Run
from jobfit.units import GIB, MIB, MINUTE

PROFILES = ("cpu_bound", "memory_heavy", "io_heavy", "idle", "short")
_CPU_BOUND, _MEMORY_HEAVY, _IO_HEAVY, _IDLE, _SHORT = range(len(PROFILES))

_SHORT_SECONDS = 2 * MINUTE
_HEAVY_BYTES_PER_CPU = 4 * GIB  # More than a usual node has for each of its cores.
_HEAVY_IO_BYTES_PER_SECOND = 10 * MIB
# In cores, not as a share of the request: one busy thread on 32 cores is wasteful, but still CPU-bound.
_BUSY_CORES = 0.75
_IDLE_CORES = 0.05


def profile_of(run: Run) -> int | None:
    """The index in PROFILES of what this run was. None where accounting cannot tell."""
    elapsed = run.trusted_elapsed_seconds
    if elapsed is None:
        return None
    if elapsed < _SHORT_SECONDS:
        return _SHORT
    peak = run.trusted_peak_memory_bytes
    if peak and peak >= _HEAVY_BYTES_PER_CPU * (run.cpus or 1):
        return _MEMORY_HEAVY
    if run.trusted_cpu_seconds is None:
        return None
    cores = run.trusted_cpu_seconds / elapsed
    if cores >= _BUSY_CORES:
        return _CPU_BOUND
    if run.disk_read_bytes is None and run.disk_write_bytes is None:
        # With no disk counters, a process that works but mostly waits is taken to wait for I/O.
        return _IDLE if cores < _IDLE_CORES else _IO_HEAVY
    if (run.disk_read_bytes or 0) + (run.disk_write_bytes or 0) >= _HEAVY_IO_BYTES_PER_SECOND * elapsed:
        return _IO_HEAVY
    return _IDLE if cores < _BUSY_CORES / 2 else _CPU_BOUND
