"""How busy a job will keep its GPUs, and how much of their memory it will need, from similar jobs."""

import math
from bisect import insort
from dataclasses import dataclass, field
from statistics import fmean, median, stdev
from typing import NamedTuple

from jobfit.core.family import GroupKeys
from jobfit.core.groups import busy_gpus
from jobfit.core.recent import Recent
from jobfit.core.records.request import Request
from jobfit.core.records.run import FAILED_STATES, Run, State

_MAX_GROUPS = 10_000
_KEPT_RUNS = 30
_LATEST_USES = 8
_MIN_RUNS = 3
# GPU memory cannot be borrowed: a job that outgrows its GPU fails. So the bound is wide.
_MIN_MARGIN = 1.15
_STANDARD_DEVIATIONS = 3.5


class GpuRun(NamedTuple):
    end_time: int
    program: str  # Its family, and its arguments.
    state: State | None
    busy_gpus: float | None
    peak_bytes: int | None  # Of all its GPUs together.
    elapsed_seconds: int


class Estimate(NamedTuple):
    typical: float
    bound: float  # What it is unlikely to exceed.


class GpuPrediction(NamedTuple):
    busy_gpus: Estimate | None
    memory_bytes: Estimate | None
    longest_seconds: int
    has_just_failed: bool  # Perhaps for want of GPU memory, which its peak need not show.
    # Runs of its own script, arguments and request since the last failure, that completed with a known peak.
    successes: int


@dataclass(slots=True)
class GpuHistory:
    """By user, name and count of GPUs. Each list is oldest first."""

    groups: Recent[list[GpuRun]] = field(default_factory=lambda: Recent(_MAX_GROUPS))

    def add_run(self, request: Request, keys: GroupKeys, run: Run, end_time: int) -> None:
        runs = self.groups.touch(_key(request, keys), list)
        peak_bytes = None if "peak_gpu_memory_bytes" in run.doubted else run.peak_gpu_memory_bytes
        seconds = run.trusted_elapsed_seconds or 0
        new = GpuRun(
            end_time, _program(request, keys), run.state, busy_gpus(run), peak_bytes or None, seconds
        )
        insort(runs, new, key=lambda each: each.end_time)
        if len(runs) > _KEPT_RUNS:
            # The heaviest stays for good. So do the last that showed their use, since a slice reports none.
            kept = [each for each in runs if each.busy_gpus is not None][-_MIN_RUNS:]
            kept.append(max(reversed(runs), key=lambda each: each.peak_bytes or 0))
            del runs[next(at for at, each in enumerate(runs) if not any(each is other for other in kept))]

    def predict(self, request: Request, keys: GroupKeys) -> GpuPrediction | None:
        runs = self.groups.get(_key(request, keys))
        if not runs:
            return None
        uses = [run.busy_gpus for run in runs if run.busy_gpus is not None][-_LATEST_USES:]
        peaks = [run.peak_bytes for run in runs if run.peak_bytes]
        return GpuPrediction(
            Estimate(median(uses), max(uses)) if len(uses) >= _MIN_RUNS else None,
            _memory_estimate(peaks) if len(peaks) >= _MIN_RUNS else None,
            max(run.elapsed_seconds for run in runs),
            runs[-1].state in FAILED_STATES,
            _successes(runs, _program(request, keys), keys.shape),
        )


def _key(request: Request, keys: GroupKeys) -> str:
    return f"{keys.name}|{request.gpus}"


def _program(request: Request, keys: GroupKeys) -> str:
    return f"{keys.family}|{request.arguments_digest}" if request.arguments_digest else keys.family


def _memory_estimate(peaks_bytes: list[int]) -> Estimate:
    logs = list(map(math.log, peaks_bytes))
    by_spread = math.exp(fmean(logs) + _STANDARD_DEVIATIONS * stdev(logs) * math.sqrt(1 + 1 / len(logs)))
    return Estimate(median(peaks_bytes[-_MIN_RUNS:]), max(by_spread, _MIN_MARGIN * max(peaks_bytes)))


def _successes(runs: list[GpuRun], program: str, shape: str) -> int:
    """Imported runs have no script. They count for any, unless another script is known to have run since."""
    count, counted = 0, {program, shape}
    for run in reversed(runs):
        if run.state in FAILED_STATES:
            break
        if run.program in counted:
            count += run.state is State.COMPLETED and run.peak_bytes is not None
        elif run.program.startswith(shape):
            counted = {program}
    return count
