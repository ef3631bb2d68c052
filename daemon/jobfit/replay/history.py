"""What a history can and cannot show."""

from collections.abc import Iterable
from dataclasses import replace

from jobfit.core.records.run import Run

_ECHO_SHARE = 0.8
_ECHO_TOLERANCE = 0.001


def submit_time(run: Run) -> int:
    """A run with no times at all comes first, and so is decided from nothing."""
    if run.submit_time is not None:
        return run.submit_time
    if run.start_time is not None:
        return run.start_time
    return run.end_time - (run.elapsed_seconds or 0) if run.end_time is not None else 0


def peaks_repeat_requests(runs: Iterable[Run]) -> bool:
    """Some logs fill "used memory" with the request. Nothing is then known of what jobs used."""
    compared = repeated = 0
    for run in runs:
        if run.peak_memory_bytes and run.requested_memory_bytes:
            compared += 1
            repeated += abs(run.peak_memory_bytes / run.requested_memory_bytes - 1) <= _ECHO_TOLERANCE
    return repeated > _ECHO_SHARE * compared


def without_peak(run: Run) -> Run:
    if run.peak_memory_bytes is None and run.peak_node_memory_bytes is None:
        return run
    return replace(
        run, peak_memory_bytes=None, peak_node_memory_bytes=None, peak_kind=None, peak_node_kind=None
    )
