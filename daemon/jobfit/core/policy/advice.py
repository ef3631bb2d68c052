"""What is only said of a job and never done to it: warnings, and advice on CPUs and disk."""

import math
from collections.abc import Sequence

from jobfit.core.groups import DiskUse, JobGroup
from jobfit.core.policy.sizing import runs_short
from jobfit.core.prediction import Prediction
from jobfit.core.records.decision import Precedent, Reason
from jobfit.core.records.request import MemoryKind, Request
from jobfit.core.records.run import FAILED_STATES, State
from jobfit.units import GIB, show_bytes, show_seconds

_MIN_RUNS_FOR_FAILURE_WARNING = 5
_MIN_FAILED_SHARE = 0.6
# A run that timed out this near the limit is taken to need more than that.
_NEAR_LIMIT_SHARE = 0.9

_MIN_RUNS_FOR_IDLE_ADVICE = 3
# Accounting gives a run's mean, and its busiest stretch needs more.
HEADROOM = 1.25
_ONE_THREAD = 1.02  # One busy thread may be measured at a little over one CPU.

# Disk use is sampled rarely, so the margin is wide.
_DISK_MARGIN = 2
_MIN_DISK_SUCCESSES = 10


def warnings(request: Request, prediction: Prediction) -> tuple[Reason, ...]:
    found: tuple[Reason, ...] = ()
    if prediction.memory and runs_short(prediction.memory):
        limit = show_bytes(prediction.memory.limit_bytes)
        text = f"it may run out of memory: its latest runs needed more than {limit}"
        found = (Reason("may_run_out_of_memory", text),)
    if group := prediction.same_name:
        if short_of_time := _time_warning(group.latest, request.time_limit_seconds):
            return (*found, short_of_time)
        # Running short says why it would fail, so that needs no warning of its own.
        if not found and (fails := _failure_warning(group)):
            return (fails,)
    return found


def _time_warning(precedents: Sequence[Precedent], limit_seconds: int | None) -> Reason | None:
    """Two of the last three runs took this long, or were stopped about here."""
    if not limit_seconds:
        return None
    overruns = 0
    for earlier in precedents[:3]:
        elapsed = earlier.elapsed_seconds or 0
        was_stopped_here = earlier.state == State.TIMEOUT and elapsed > _NEAR_LIMIT_SHARE * limit_seconds
        overruns += elapsed > limit_seconds or was_stopped_here
    if overruns < 2:
        return None
    text = f"it may run out of time: its latest runs needed more than {show_seconds(limit_seconds)}"
    return Reason("may_run_out_of_time", text)


def _failure_warning(group: JobGroup) -> Reason | None:
    """Not once the latest has succeeded: its user has likely fixed it."""
    failed_share = 1 - group.success_share
    if group.runs < _MIN_RUNS_FOR_FAILURE_WARNING or failed_share < _MIN_FAILED_SHARE:
        return None
    if not group.latest or group.latest[0].state not in FAILED_STATES:
        return None
    text = f"it may fail: about {failed_share:.0%} of its latest runs failed or hit a limit"
    return Reason("likely_to_fail", text)


def enough_for(busy: float) -> int:
    """The first needs no headroom: a program with one thread cannot use a second."""
    return max(1, math.ceil(1 + (busy - _ONE_THREAD) * HEADROOM))


def idle_advice(request: Request, group: JobGroup | None) -> tuple[Reason, ...]:
    """From the latest runs of its name and request. Only where half as many would do."""
    if group is None or len(group.busy_cpus) < _MIN_RUNS_FOR_IDLE_ADVICE or request.nodes > 1:
        return ()
    busy = max(group.busy_cpus)
    if (enough := enough_for(busy)) > request.cpus / 2:
        return ()
    text = f"similar jobs used {busy:.1f} of their {request.cpus} CPUs, so {enough} may do"
    if request.memory and request.memory.kind is MemoryKind.PER_CPU:
        text += ", with the same memory in all"
    return (Reason("idle_cpus", text),)


def disk_advice(request: Request, use: DiskUse | None) -> tuple[int, Reason] | None:
    """A power of two GiB, and only where that is at most half of the request."""
    if use is None or use.successes < _MIN_DISK_SUCCESSES:
        return None
    highest_bytes = max(use.peaks_bytes)
    size_bytes = max(GIB, 1 << (_DISK_MARGIN * highest_bytes - 1).bit_length())
    if 2 * size_bytes > (request.disk_bytes or 0):
        return None
    text = f"{len(use.peaks_bytes)} similar jobs used at most {show_bytes(highest_bytes)} of disk"
    return size_bytes, Reason("disk", text)
