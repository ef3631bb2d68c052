"""A job's profile: what a finished run was like, and what the next is likely to be."""

import math

import numpy as np
from numpy.typing import NDArray

from jobfit.prediction.circles import Circle, Circles
from jobfit.prediction.family import context_codes
from jobfit.prediction.recent import pack
from jobfit.prediction.trees import Trees, fit_trees, parse_trees
from jobfit.records.request import Request, Trait
from jobfit.records.run import Run
from jobfit.units import GIB, MIB, MINUTE

PROFILES = ("cpu_bound", "memory_heavy", "io_heavy", "idle", "short")
_CPU_BOUND, _MEMORY_HEAVY, _IO_HEAVY, _IDLE, _SHORT = range(len(PROFILES))

_SHORT_SECONDS = 2 * MINUTE
_HEAVY_BYTES_PER_CPU = 4 * GIB  # More than a usual node has for each of its cores.
_HEAVY_IO_BYTES_PER_SECOND = 10 * MIB
# In cores, not as a share of the request: one busy thread on 32 cores is wasteful, but still CPU-bound.
_BUSY_CORES = 0.75
_IDLE_CORES = 0.05

FEATURES = (
    *("cpus", "gpus", "memory", "time_limit", "account", "partition", "modules"),
    *("like_runs", "like_elapsed", "like_last", "is_family", "request_last", "user_last"),
    *(f"{circle}_{profile}" for circle in ("like", "request", "user") for profile in PROFILES),
)
ROW_WIDTH = len(FEATURES) + 1
FEWEST_ROWS = 300

_LIKE_LAST = FEATURES.index("like_last")
_USER_LAST = FEATURES.index("user_last")
_UNKNOWN = Circle(mean_seconds=math.nan, last_profile=-1, profile_shares=[math.nan] * len(PROFILES))
_PARAMS = {
    "objective": "multiclass",
    "num_class": len(PROFILES),
    "learning_rate": 0.3,
    "num_leaves": 8,
    "max_bin": 31,
    "min_data_in_leaf": 20,
    "lambda_l2": 10,
}
_ROUNDS = 10
_LEAD_RUNS = 100


def profile_of(run: Run) -> int | None:
    """The place in PROFILES of what this run was. None where accounting cannot tell."""
    elapsed = None if "elapsed_seconds" in run.doubted else run.elapsed_seconds
    if elapsed is None:
        return None
    if elapsed < _SHORT_SECONDS:
        return _SHORT
    peak = None if "peak_memory_bytes" in run.doubted else run.peak_memory_bytes
    if peak and peak >= _HEAVY_BYTES_PER_CPU * (run.cpus or 1):
        return _MEMORY_HEAVY
    if run.cpu_seconds is None or "cpu_seconds" in run.doubted:
        return None
    cores = run.cpu_seconds / elapsed
    if cores >= _BUSY_CORES:
        return _CPU_BOUND
    if run.disk_read_bytes is None and run.disk_write_bytes is None:
        # With no disk counters, a process that works but mostly waits is taken to wait for I/O.
        return _IDLE if cores < _IDLE_CORES else _IO_HEAVY
    if (run.disk_read_bytes or 0) + (run.disk_write_bytes or 0) >= _HEAVY_IO_BYTES_PER_SECOND * elapsed:
        return _IO_HEAVY
    return _IDLE if cores < _BUSY_CORES / 2 else _CPU_BOUND


def predict_profile(
    request: Request, circles: Circles, model: Trees | None, model_leads: bool
) -> tuple[str | None, bytes | None]:
    """The profile, and the features to train on. Unless the model leads, it is that of the last like job."""
    like = _profiled(circles.family, circles.shape, circles.name)
    same_request, user = _profiled(circles.request), _profiled(circles.user)
    if user is _UNKNOWN:
        return None, None
    row = pack(
        (
            request.cpus,
            request.gpus,
            request.memory_bytes or math.nan,
            request.time_limit_seconds or math.nan,
            *context_codes(request.account, request.partition, request.modules),
            like.profiled_runs,
            like.mean_seconds,
            like.last_profile,
            like is not circles.name and like is not _UNKNOWN,
            same_request.last_profile,
            user.last_profile,
            *_shares(like),
            *_shares(same_request),
            *_shares(user),
        )
    )
    if like is not _UNKNOWN:
        return PROFILES[_guess(model, row) if model and model_leads else like.last_profile], row
    # One step of a workflow says nothing of the next, which is another program.
    if model and user.profiled_runs >= 3 and Trait.WORKFLOW not in request.traits:
        return PROFILES[_guess(model, row)], row
    return None, row


def _guess(model: Trees, row: bytes) -> int:
    scores = model.predict_classes(row)
    return scores.index(max(scores))


def lead_after(lead: float, model: Trees, row: bytes, profile: int) -> float:
    """How much more often the model has lately been right than the last like job's profile."""
    last = memoryview(row).cast("f")[_LIKE_LAST]
    if last < 0:
        return lead
    return lead + ((_guess(model, row) == profile) - (last == profile) - lead) / _LEAD_RUNS


def _profiled(*circles: Circle | None) -> Circle:
    for circle in circles:
        if circle and circle.profiled_runs:
            return circle
    return _UNKNOWN


def _shares(circle: Circle) -> list[float]:
    shares = circle.profile_shares
    return shares + [0.0] * (len(PROFILES) - len(shares))


def train_profile(rows: NDArray[np.float32], held_out: int, current: str | None) -> str | None:
    """None unless the new model is right as often as what it would replace, on jobs that neither has seen."""
    earlier, recent = rows[:-held_out], rows[-held_out:]
    model = fit_trees(earlier[:, :-1], earlier[:, -1], FEATURES, _PARAMS, _ROUNDS)
    return model if _accuracy(model, recent) >= _accuracy(current, recent) else None


def _accuracy(model: str | None, rows: NDArray[np.float32]) -> float:
    if model:
        guesses = parse_trees(model, FEATURES).predict_many(rows[:, :-1]).argmax(axis=1)
    else:
        guesses = np.where(rows[:, _LIKE_LAST] >= 0, rows[:, _LIKE_LAST], rows[:, _USER_LAST])
    return float(np.mean(guesses == rows[:, -1]))
