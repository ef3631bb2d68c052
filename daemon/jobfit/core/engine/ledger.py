"""The decisions whose outcome is still to come, and what each of them has at risk."""

from bisect import bisect_left, insort
from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass, field

from jobfit.core.engine.knowledge import Features
from jobfit.core.family import Kinship, limit_bytes
from jobfit.core.policy.budget import RiskBudget
from jobfit.core.policy.slow_start import Ramp
from jobfit.core.recent import Recent
from jobfit.core.records.decision import Placement
from jobfit.core.records.request import Memory, Request
from jobfit.units import MINUTE

_MOST_OPEN = 50_000
_MOST_RAMPS = 20_000
# Many looks at the queue fit into this, and a job that ends unseen is still known by its tag.
_UNCLAIMED_SECONDS = 15 * MINUTE
_EXPIRED_AT_ONCE = 50


@dataclass(slots=True, kw_only=True)
class OpenDecision:
    request: Request
    kin: Kinship
    tasks_left: int
    estimate_seconds: int | None = None
    features: Features
    placement: Placement | None = None

    enforcing: bool = False
    cut: Memory | None = None  # The size that fits, if smaller than the request, whether or not it was set.
    risk: float = 0.0
    ramp_key: str = ""
    admitted: bool = False  # Slow start did not stand in the way.
    was_resized: bool = False  # By any decision so far.
    slots: int = 0  # Its part of the ramp's cuts out.
    start_time: float | None = None

    @property
    def cut_bytes(self) -> int | None:
        return limit_bytes(self.cut, self.request.cpus) if self.cut else None

    @property
    def tasks_at_once(self) -> int:
        return min(self.tasks_left, self.request.array_throttle or self.tasks_left)


def ramp_key(circle_key: str, is_real: bool) -> str:
    """Cuts that are only scored have a ramp of their own: they prove nothing of a job under a real limit."""
    return ("cut:" if is_real else "dry:") + circle_key


def circle_of_ramp(key: str) -> str:
    return key.partition(":")[2]


def cut_ramp_key(kin: Kinship, opened: OpenDecision | None) -> str:
    """The ramp of a job that ran cut. It may have started before a later decision could restore it."""
    if opened is None or not opened.ramp_key:
        return ramp_key(kin.name, is_real=True)
    return ramp_key(circle_of_ramp(opened.ramp_key), is_real=True) if opened.was_resized else opened.ramp_key


@dataclass(slots=True)
class Ledger:
    open: OrderedDict[str, OpenDecision] = field(default_factory=OrderedDict)
    unclaimed: OrderedDict[str, float] = field(default_factory=OrderedDict)
    start_times: dict[str, list[float]] = field(default_factory=dict)  # Of running jobs, in order, by shape.
    ramps: Recent[Ramp] = field(default_factory=lambda: Recent(_MOST_RAMPS))
    budget: RiskBudget = field(default_factory=RiskBudget)

    def add(self, decision_id: str, opened: OpenDecision, now: float) -> None:
        self.open[decision_id] = opened
        self.unclaimed[decision_id] = now
        if len(self.open) > _MOST_OPEN:
            self.close(next(iter(self.open)))

    def claim(self, decision_id: str) -> OpenDecision | None:
        opened = self.open.get(decision_id)
        if opened:
            self.unclaimed.pop(decision_id, None)
            self.open.move_to_end(decision_id)
        return opened

    def close(self, decision_id: str) -> None:
        opened = self.open.pop(decision_id, None)
        if opened is None:
            return
        self.unclaimed.pop(decision_id, None)
        self.set_slots(decision_id, opened, 0)
        self.set_start(opened, None)

    def running_siblings(self, kin: Kinship) -> Sequence[float]:
        """Their start times, in order."""
        return self.start_times.get(kin.shape, ())

    def set_start(self, opened: OpenDecision, time: float | None) -> None:
        key = opened.kin.shape
        if opened.start_time is not None:
            times = self.start_times[key]
            del times[bisect_left(times, opened.start_time)]
            if not times:
                del self.start_times[key]
        if time is not None:
            insort(self.start_times.setdefault(key, []), time)
        opened.start_time = time

    def set_slots(self, decision_id: str, opened: OpenDecision, slots: int) -> None:
        if not slots and not opened.slots:
            return
        ramp = self.ramps.touch(opened.ramp_key, Ramp)
        ramp.cuts_out = max(0, ramp.cuts_out + slots - opened.slots)
        self.budget.expect(opened.risk, slots - opened.slots)
        opened.slots = slots

    def expire(self, now: float) -> None:
        """Only a few at a time, so that no one event takes long."""
        for _ in range(min(len(self.unclaimed), _EXPIRED_AT_ONCE)):
            decision_id, time = next(iter(self.unclaimed.items()))
            if abs(now - time) <= _UNCLAIMED_SECONDS:
                return
            self.close(decision_id)
